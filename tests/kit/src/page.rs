//! The owner's page, over HTTP and with no browser.

use crate::{Device, Writ, eventually_some};
use serde_json::Value;
use std::net::TcpListener;
use ureq::http::{HeaderMap, Request};

pub type Form = Vec<(String, String)>;

#[derive(Debug)]
pub struct Http {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Http {
    /// `headers` take the place of any with the same name.
    pub fn send(method: &str, url: &str, headers: &[(&str, &str)], body: &str) -> Self {
        let client =
            ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().new_agent();
        let mut request = Request::builder().method(method).uri(url).body(body).unwrap();
        for (name, value) in headers {
            request
                .headers_mut()
                .insert(name.parse::<ureq::http::HeaderName>().unwrap(), value.parse().unwrap());
        }
        let (head, mut body) =
            client.run(request).unwrap_or_else(|error| panic!("{url}: {error}")).into_parts();
        let body = body.with_config().limit(u64::MAX).read_to_string().unwrap();
        Self { status: head.status.as_u16(), headers: head.headers, body }
    }

    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.body);
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.is(200)
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.body.contains(words), "no {words:?} in {}", self.body);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

/// Someone with a device, who may have signed in.
#[derive(Clone)]
pub struct Visitor {
    pub origin: String,
    pub device: Device,
    pub cookie: String,
}

impl Writ {
    /// Turns the page on at a free port, and gives its origin.
    pub fn enable_page(&self) -> String {
        eventually_some("the page has a port", || {
            let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            let origin = format!("http://localhost:{port}");
            let enabled = self.run_as(self.owner(), &["web", "enable", "--origin", &origin]);
            // Another test may have taken it meanwhile.
            (!enabled.stderr.contains("in use")).then(|| enabled.ok()).map(|_| origin)
        })
    }

    /// The link that enrols a passkey for `operator`.
    pub fn invite(&self, operator: u32) -> String {
        let added =
            self.run_as(self.owner(), &["--json", "passkey", "add", "--operator", &operator.to_string()]);
        added.ok().json()["link"].as_str().unwrap().to_owned()
    }

    /// Enrols a new device, which signs it in. The page must be on.
    pub fn enrol(&self, operator: u32, name: &str) -> Visitor {
        let link = self.invite(operator);
        let mut visitor = Visitor::new(link.split_once("/enrol").unwrap().0);
        visitor.enrol(&link, name).ok();
        visitor
    }
}

pub fn form(fields: &[(&str, &str)]) -> Form {
    fields.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect()
}

impl Visitor {
    pub fn new(origin: &str) -> Self {
        Self { origin: origin.to_owned(), device: Device::new(origin), cookie: String::new() }
    }

    pub fn get(&self, path: &str) -> Http {
        Http::send("GET", &format!("{}{path}", self.origin), &[("Cookie", &self.cookie)], "")
    }

    pub fn post(&self, path: &str, fields: &Form) -> Http {
        let headers =
            [("Cookie", self.cookie.as_str()), ("Origin", &self.origin), ("Accept", "application/json")];
        let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        Http::send("POST", &format!("{}{path}", self.origin), &headers, &body)
    }

    pub fn enrol(&mut self, link: &str, name: &str) -> Http {
        let token = link.split_once('#').unwrap().1;
        let begun = self.post("/enrol/challenge", &form(&[("token", token)]));
        if begun.status != 200 {
            return begun;
        }
        let credential = self.device.create(&begun.json()["options"]).to_string();
        self.keep_cookie(
            self.post("/enrol", &form(&[("token", token), ("name", name), ("credential", &credential)])),
        )
    }

    pub fn sign_in(&mut self) -> Http {
        let response = self.device.answer(&self.post("/sign-in/challenge", &Form::new()).ok().json());
        self.keep_cookie(self.post("/sign-in", &form(&[("response", &response.to_string())])))
    }

    fn keep_cookie(&mut self, answer: Http) -> Http {
        if let Some(cookie) = answer.headers.get("set-cookie") {
            self.cookie = cookie.to_str().unwrap().split(';').next().unwrap().to_owned();
        }
        answer
    }

    /// Opens an item, and gives what the browser would send for the button with this action.
    #[track_caller]
    pub fn open(&self, item: &str, action: &str) -> Form {
        let page = self.get(&format!("/inbox/{item}")).ok().says(&format!("value=\"{action}\"")).body;
        let mut fields = form(&[("action", action)]);
        for hidden in page.split_once("id=\"decision\"").unwrap().1.split("type=\"hidden\"").skip(1) {
            let quoted: Vec<_> = hidden.split('"').collect();
            fields.push((quoted[1].to_owned(), quoted[3].replace("&#38;", "&")));
        }
        fields
    }

    /// Has the device answer the challenge for a decision, and sends the answer nowhere.
    #[track_caller]
    pub fn touch(&self, decision: &Form) -> Value {
        self.device.answer(&self.post("/decide/challenge", decision).ok().json())
    }

    pub fn send(&self, response: &Value, decision: &Form) -> Http {
        self.post("/decide", &[form(&[("response", &response.to_string())]), decision.clone()].concat())
    }

    #[track_caller]
    pub fn decide(&self, decision: &Form) -> Http {
        self.send(&self.touch(decision), decision)
    }
}
