//! Where a service is, and how its credential is added to a request.

use super::Origin;
use super::path::{self, Allow, Path};
use crate::job::Service;
use crate::rules::Fault;
use base64::{Engine, prelude::BASE64_STANDARD};

/// Stands for the secret in a service's `header`, or as the whole of its `url`.
pub const SECRET_SLOT: &str = "{secret}";

/// An `http` or `https` URL, taken apart. It may be a secret, so it cannot be printed.
#[derive(Clone)]
pub struct Address {
    pub origin: Origin,
    pub path: String,
    pub query: Option<String>,
    /// `user:password`, decoded.
    pub login: Option<String>,
}

impl Address {
    pub fn parse(text: &str) -> Option<Self> {
        // The parser would drop these, and a reader would see another URL than the one that is used.
        if text.contains(|c: char| c.is_control() || c.is_whitespace() || c == '\\') {
            return None;
        }
        let url = url::Url::parse(text).ok()?;
        let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let login = path::percent_decode(&login);
        Some(Self {
            origin: Origin::of(&url)?,
            path: url.path().to_owned(),
            query: url.query().map(str::to_owned),
            login: (login != ":").then_some(login),
        })
    }

    /// Where `service` is, given its secret's value.
    pub fn of(service: &Service, secret: Option<&str>) -> Option<Self> {
        Self::parse(if service.url == SECRET_SLOT { secret? } else { &service.url })
    }

    /// The request target for a path below this address. `/` is the address itself.
    pub fn target(&self, path: &Path, query: Option<&str>) -> String {
        let mut target = match path.as_str() {
            "/" => self.path.clone(),
            below => format!("{}{below}", self.path.trim_end_matches('/')),
        };
        for (part, separator) in self.query.as_deref().into_iter().chain(query).zip(['?', '&']) {
            target.push(separator);
            target.push_str(part);
        }
        target
    }

    /// The value of an `Authorization` header for the URL's own user and password.
    pub fn basic(&self) -> Option<String> {
        self.login.as_deref().map(basic)
    }
}

fn basic(login: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(login))
}

/// The lower-case name and the value of the header that carries `service`'s secret.
pub fn credential_header(service: &Service, secret: &str) -> Option<(String, String)> {
    if let Some(user) = &service.basic_user {
        return Some(("authorization".to_owned(), basic(&format!("{user}:{secret}"))));
    }
    let (name, value) = service.header.as_ref()?.split_once(':')?;
    Some((name.to_ascii_lowercase(), value.trim().replace(SECRET_SLOT, secret)))
}

/// Whether a header, named in lower case, describes one connection and so is never passed on.
pub fn belongs_to_connection(name: &str) -> bool {
    let hop = ["connection", "expect", "host", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"];
    hop.contains(&name) || name.starts_with("proxy-")
}

/// Whether a header could change the method, host or path that a server acts on, or have it
/// send an echoed secret in pieces or in a form that the scrubber cannot read.
pub fn misleads(name: &str) -> bool {
    let starts = ["x-forwarded-", "x-http-method", "x-method", "x-original-", "x-rewrite-"];
    ["accept-charset", "forwarded", "if-range", "range", "request-range", "x-host"].contains(&name)
        || starts.iter().any(|start| name.starts_with(start))
}

pub(super) fn is_header_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

pub(super) fn faults(service: &Service) -> Vec<Fault> {
    let secret_url = service.url == SECRET_SLOT;
    let in_header = service.header.as_ref().is_some_and(|header| header.contains(SECRET_SLOT));
    let uses_secret = secret_url || in_header || service.basic_user.is_some();
    let address = Address::parse(&service.url);
    let plain_url =
        address.as_ref().is_some_and(|address| address.login.is_none() && address.query.is_none());
    let odd_user = |user: &String| user.contains(|c: char| c == ':' || c.is_control());
    let mut faults = Vec::new();
    let mut add = |key, cause: &str, fix: &str| faults.push(Fault::new(key, cause, fix));
    if !secret_url && (!plain_url || service.url.contains(['{', '#'])) {
        let fix = "Write \"https://host/base\", with no user or query, or \"{secret}\" alone.";
        add("url", "It is not a plain http or https URL.", fix);
    }
    if uses_secret && service.secret.is_none() {
        add("url", "The service names no secret to send.", "Add secret = \"NAME\".");
    }
    if !uses_secret && service.secret.is_some() {
        let fix =
            "Add header = \"Authorization: Bearer {secret}\", or `basic_user`, or make `url` \"{secret}\".";
        add("secret", "Nothing says how the secret is sent.", fix);
    }
    if service.header.is_some() && service.basic_user.is_some() {
        add("basic_user", "A service takes `header` or `basic_user`, not both.", "Remove one of them.");
    }
    if service.basic_user.as_ref().is_some_and(odd_user) {
        add("basic_user", "It holds `:` or a control character.", "Give the user's name alone.");
    }
    if let Some(cause) = service.header.as_deref().and_then(header_fault) {
        add("header", &cause, "Write it like \"Authorization: Bearer {secret}\".");
    }
    if service.ca.as_ref().is_some_and(|pem| !pem.contains("-----BEGIN CERTIFICATE-----")) {
        add("ca", "The file holds no certificate.", "Name a file of PEM certificates.");
    }
    if service.ca.is_some() && address.is_some_and(|address| !address.origin.tls) {
        add("ca", "It has no use with an http URL.", "Use https, or remove it.");
    }
    for (at, line) in service.allow.iter().enumerate() {
        if let Err(why) = Allow::parse([line]) {
            let fix = "Write it like \"POST /api/messages\" or \"GET /files/**\".";
            faults.push(Fault::new(format!("allow[{at}]"), format!("In {why}."), fix));
        }
    }
    faults
}

fn header_fault(header: &str) -> Option<String> {
    let (name, value) = header.split_once(':').unwrap_or_default();
    if !is_header_name(name) || !value.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        return Some("It is not a name and a value on one line of ASCII.".to_owned());
    }
    // Servers parse these and quote pieces of them, or show them to others.
    let lower = name.to_ascii_lowercase();
    let unfit = ["from", "idempotency-key", "origin", "range", "referer", "user-agent"].contains(&&*lower)
        || (value.contains(SECRET_SLOT) && lower.starts_with("accept"))
        || lower.starts_with("content-");
    (unfit || belongs_to_connection(&lower)).then(|| format!("A service cannot set `{name}`."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_goes_below_the_address_and_the_root_is_the_address_itself() {
        let target =
            |url, path, query| Address::parse(url).unwrap().target(&Path::parse(path).unwrap(), query);
        assert_eq!(target("https://a.example", "/x", None), "/x");
        assert_eq!(target("https://a.example/base/", "/x", Some("q=1")), "/base/x?q=1");
        assert_eq!(target("https://a.example/hook/T0?key=k", "/", Some("q=1")), "/hook/T0?key=k&q=1");
    }

    #[test]
    fn a_service_that_could_misplace_its_secret_is_refused() {
        let service = |url: &str, header: &str| Service {
            url: url.into(),
            secret: Some("token".into()),
            header: Some(header.into()),
            ..Service::default()
        };
        assert_eq!(faults(&service("https://a.example/v1", "X-Key: {secret}")), []);
        for url in
            ["https://{secret}.example", "https://a.example/{secret}", "https://a@b.example", "ftp://a"]
        {
            assert_eq!(faults(&service(url, "X-Key: {secret}")).len(), 1, "{url}");
        }
        for header in ["Host: {secret}", "User-Agent: {secret}", "A: {secret}\r\nB: c", "{secret}: a", "A: b"]
        {
            assert_eq!(faults(&service("https://a.example", header)).len(), 1, "{header}");
        }
    }
}
