//! The links in the headers of a service's reply, rewritten so that they lead back through its door. No I/O.

use hyper::HeaderMap;
use hyper::header::HeaderValue;
use url::{Position, Url};
use writ_protocol::net::{Address, percent_decode};

/// Headers whose whole value is one URL.
const SINGLE_LINKS: [&str; 3] = ["location", "content-location", "operation-location"];
/// Stands in for a link that would give away part of a secret URL. It leads nowhere.
const WITHHELD: &str = "about:invalid";

/// The links of one reply.
pub struct Links<'a> {
    service: &'a Address,
    is_secret: bool,
    /// The port of the service's door, on the sandbox's loopback.
    door: u16,
    /// What the server was asked for. A relative link starts from here.
    asked: Url,
}

impl<'a> Links<'a> {
    /// `target` is the path and query that the server was sent.
    pub fn new(service: &'a Address, is_secret: bool, door: u16, target: &str) -> Option<Self> {
        let asked = Url::parse(&format!("{}{target}", service.origin)).ok()?;
        Some(Self { service, is_secret, door, asked })
    }

    pub fn rewrite(&self, headers: &mut HeaderMap) {
        for (name, value) in headers.iter_mut() {
            let Ok(text) = str::from_utf8(value.as_bytes()) else { continue };
            let rewritten = match name.as_str() {
                "link" => self.in_link_header(text),
                "refresh" => self.in_refresh_header(text),
                name if SINGLE_LINKS.contains(&name) => self.link(text),
                _ => continue,
            };
            *value = HeaderValue::try_from(rewritten).unwrap_or(HeaderValue::from_static(WITHHELD));
        }
    }

    /// Whether `location` sends a request for the service's own URL to that URL with its last slash added or
    /// taken away. At the door both are `/`, so the client alone could never follow it.
    pub fn moves_root(&self, location: &str) -> bool {
        let Ok(url) = self.asked.join(location) else { return false };
        self.is_at_server(&url)
            && self.path_below(&self.asked).as_deref() == Some("/")
            && self.path_below(&url).as_deref() == Some("/")
            && url.path().ends_with('/') != self.asked.path().ends_with('/')
    }

    /// Each link stands between `<` and `>`. Those characters mean nothing inside a quoted parameter.
    fn in_link_header(&self, header: &str) -> String {
        let (mut rewritten, mut is_quoted) = (String::new(), false);
        let mut rest = header.chars();
        while let Some(character) = rest.next() {
            rewritten.push(character);
            match character {
                '"' => is_quoted = !is_quoted,
                '\\' if is_quoted => rewritten.extend(rest.next()),
                '<' if !is_quoted => {
                    let Some((link, after)) = rest.as_str().split_once('>') else { break };
                    rewritten += &self.link(link);
                    rewritten.push('>');
                    rest = after.chars();
                }
                _ => {}
            }
        }
        rewritten + rest.as_str()
    }

    /// The header reads `SECONDS; url=LINK`. Browsers also take it without `url=`, and with the link in quotes.
    fn in_refresh_header(&self, header: &str) -> String {
        let Some((seconds, rest)) = header.split_once([';', ',']) else { return header.to_owned() };
        let link = match rest.split_once('=') {
            Some((name, link)) if name.trim().eq_ignore_ascii_case("url") => link,
            _ => rest,
        };
        format!("{seconds}; url={}", self.link(link.trim().trim_matches(['\'', '"'])))
    }

    fn link(&self, link: &str) -> String {
        // Resolving turns a backslash into a slash and drops a tab, which could hide a secret from the scrubber.
        if link.contains(['\\', '\t']) {
            return link.to_owned();
        }
        let Ok(url) = self.asked.join(link) else { return link.to_owned() };
        if !self.is_at_server(&url) {
            return link.to_owned();
        }
        let Some(path) = self.path_below(&url) else {
            // It leaves the service. In full, it is not mistaken for a path below the door.
            return if self.is_secret { WITHHELD.to_owned() } else { url.into() };
        };
        let names_host = Url::parse(link).is_ok() || link.starts_with("//");
        let door = match names_host || path.starts_with("//") {
            true => format!("http://127.0.0.1:{}", self.door),
            false => String::new(),
        };
        format!("{door}{path}{}{}", self.own_query(&url), &url[Position::AfterQuery..])
    }

    /// A server behind a TLS terminator often writes its own address with `http`.
    fn is_at_server(&self, url: &Url) -> bool {
        let is_same_scheme = url.scheme() == self.asked.scheme();
        (is_same_scheme || url.scheme() == "http")
            && url.host() == self.asked.host()
            && url.port() == self.asked.port()
    }

    /// The path at the door, if `url` is the service's own or lies below it.
    fn path_below(&self, url: &Url) -> Option<String> {
        let mut segments = url.path().split('/');
        for wanted in self.service.path.trim_end_matches('/').split('/') {
            if percent_decode(segments.next()?) != percent_decode(wanted) {
                return None;
            }
        }
        Some(format!("/{}", segments.collect::<Vec<_>>().join("/")))
    }

    /// The query without the pairs of the service's own URL, which are secret and are added to each request.
    fn own_query(&self, url: &Url) -> String {
        let Some(query) = url.query() else { return String::new() };
        let added: Vec<_> =
            self.service.query.iter().flat_map(|own| own.split('&')).map(percent_decode).collect();
        let kept: Vec<_> = query.split('&').filter(|pair| !added.contains(&percent_decode(pair))).collect();
        if kept.is_empty() { String::new() } else { format!("?{}", kept.join("&")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(service: &str, is_secret: bool, target: &str, name: &'static str, value: &str) -> String {
        let service = Address::parse(service).unwrap();
        let mut headers = HeaderMap::new();
        headers.insert(name, value.parse().unwrap());
        Links::new(&service, is_secret, 7000, target).unwrap().rewrite(&mut headers);
        headers[name].to_str().unwrap().to_owned()
    }

    #[test]
    fn a_link_below_the_service_leads_to_its_door_and_no_other_does() {
        for (link, expected) in [
            ("/base/new?a=1#top", "/new?a=1#top"),
            ("/b%61se", "/"),
            ("next", "/dir/next"),
            ("../../base/up", "/up"),
            ("?page=2", "/dir/page?page=2"),
            ("https://A.example:443/base/new", "http://127.0.0.1:7000/new"),
            ("http://a.example/base/new", "http://127.0.0.1:7000/new"),
            ("//a.example/base/new", "http://127.0.0.1:7000/new"),
            ("/base//b.example/x", "http://127.0.0.1:7000//b.example/x"),
            ("/basement", "https://a.example/basement"),
            ("/base/../login", "https://a.example/login"),
            ("https://a.example:8443/base/new", "https://a.example:8443/base/new"),
            ("https://b.example/base/new", "https://b.example/base/new"),
            ("http://[", "http://["),
        ] {
            assert_eq!(
                rewritten("https://a.example/base", false, "/base/dir/page", "location", link),
                expected
            );
        }
    }

    #[test]
    fn links_are_found_inside_link_and_refresh() {
        let rewrite = |name, value| rewritten("https://a.example/base/", false, "/base/a", name, value);
        assert_eq!(
            rewrite("link", r#"</base/a?p=1,2>; title="\"</base/b>", </base/c>; rel=last, <cut"#),
            r#"</a?p=1,2>; title="\"</base/b>", </c>; rel=last, <cut"#
        );
        assert_eq!(rewrite("refresh", "0;URL='/base/b?x=1'"), "0; url=/b?x=1");
        assert_eq!(rewrite("refresh", "0; /base/b?x=1"), "0; url=/b?x=1");
        assert_eq!(rewrite("refresh", "5"), "5");
    }

    #[test]
    fn no_link_shows_a_part_of_a_secret_url() {
        for (link, expected) in [
            ("", "/"),
            ("/T1/key/next?page=2&sig=s%31g", "/next?page=2"),
            ("https://a.example/T1/key?sig=s1g", "http://127.0.0.1:7000/"),
            ("sibling", WITHHELD),
            ("/login", WITHHELD),
        ] {
            let service = "https://user:pass@a.example/T1/key?sig=s1g";
            assert_eq!(rewritten(service, true, "/T1/key?sig=s1g", "location", link), expected);
        }
    }
}
