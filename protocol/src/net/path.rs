//! Request paths in one spelling, and a service's `allow` lines.
//!
//! Servers disagree on what `..`, `//`, `;` and `%2F` mean. A path that any of them could read as
//! another path is refused rather than resolved, and the spelling that was judged is the one sent.

use crate::text;
use std::fmt::{self, Write};

const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
const MAX_PATH: usize = 8192;
const ENCODED_SLASH: &str = "%2F";

/// Starts with `/`, and has no segment that leads up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Path(String);

impl Path {
    /// The error finishes the sentence "the path …".
    pub fn parse(raw: &str) -> Result<Self, &'static str> {
        normalise(raw, b"").map(Self)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

fn normalise(raw: &str, also_plain: &[u8]) -> Result<String, &'static str> {
    if !raw.starts_with('/') {
        return Err("must start with `/`");
    }
    if raw.len() > MAX_PATH {
        return Err("is longer than 8192 bytes");
    }
    if raw.contains(['?', '#']) {
        return Err("must not hold `?` or `#`");
    }
    // Decoded until nothing changes, as a chain of careless servers would.
    let mut plain = raw.as_bytes().to_vec();
    for _ in 0..3 {
        plain = decode(&plain);
    }
    if plain != decode(&plain) {
        return Err("is encoded too many times");
    }
    let plain = String::from_utf8(plain).map_err(|_| "is not UTF-8")?;
    if plain.contains(|c: char| c.is_control() || c == '\\') {
        return Err("must not hold a control character or a backslash");
    }
    let only_dots = |name: &str| !name.is_empty() && name.chars().all(|c| c == '.' || c == ' ');
    if plain.contains("//") || plain.split(['/', ';', '?', '#']).any(only_dots) {
        return Err("must not have an empty, `.` or `..` segment");
    }
    if plain.matches('/').count() != decode(raw.as_bytes()).iter().filter(|&&byte| byte == b'/').count() {
        return Err("is encoded too many times");
    }
    let mut path = String::new();
    for (byte, escaped) in units(raw.as_bytes()) {
        let delimiter = b"/:@,=+!$&'()".contains(&byte) || also_plain.contains(&byte);
        push(&mut path, byte, delimiter && !escaped);
    }
    Ok(path)
}

/// Each byte, and whether it was written as `%XX`.
fn units(mut rest: &[u8]) -> impl Iterator<Item = (u8, bool)> {
    std::iter::from_fn(move || {
        let digit = |at: usize| char::from(*rest.get(at)?).to_digit(16);
        let (byte, length) = match (*rest.first()?, digit(1), digit(2)) {
            (b'%', Some(high), Some(low)) => ((high << 4 | low) as u8, 3),
            (byte, ..) => (byte, 1),
        };
        rest = &rest[length..];
        Some((byte, length == 3))
    })
}

pub fn percent_decode(text: &str) -> String {
    String::from_utf8_lossy(&decode(text.as_bytes())).into_owned()
}

fn decode(bytes: &[u8]) -> Vec<u8> {
    units(bytes).map(|(byte, _)| byte).collect()
}

/// `text` with no character left that means anything in a URL.
pub(super) fn encode(text: &str) -> String {
    let mut encoded = String::new();
    text.bytes().for_each(|byte| push(&mut encoded, byte, false));
    encoded
}

fn push(to: &mut String, byte: u8, plain: bool) {
    if plain || byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
        to.push(byte.into());
    } else {
        let _ = write!(to, "%{byte:02X}");
    }
}

/// The requests that a service lets through.
#[derive(Clone, Debug)]
pub struct Allow(Vec<(String, regex::Regex)>);

impl Allow {
    /// Reads lines of `METHOD /path`. A `*` stands for part of one segment and `**` for any number
    /// of segments; neither matches an encoded slash.
    pub fn parse(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, String> {
        let rule = |line: &str| {
            let (method, glob) = line.split_once(' ').ok_or("the method or the path is missing")?;
            check_method(method)?;
            let glob = normalise(glob.trim_start(), b"*").map_err(|why| format!("the path {why}"))?;
            let pattern = regex::Regex::new(&pattern(&glob)).map_err(|_| "the path is too long")?;
            Ok::<_, String>((method.to_owned(), pattern))
        };
        let explained = |line: &str| rule(line).map_err(|why| format!("{}: {why}", text::quote(line)));
        lines.into_iter().map(|line| explained(line.as_ref())).collect::<Result<_, _>>().map(Self)
    }

    pub fn allows(&self, method: &str, path: &Path) -> bool {
        let path = mark_slashes(&path.0);
        self.0.iter().any(|(allowed, pattern)| allowed == method && pattern.is_match(&path))
    }
}

pub(super) fn check_method(method: &str) -> Result<(), String> {
    let known = METHODS.contains(&method).then_some(());
    known.ok_or_else(|| format!("the method must be one of {}", METHODS.join(", ")))
}

/// A normalised path has no space, so one can stand for the encoded slash that wildcards skip.
fn mark_slashes(path: &str) -> String {
    path.replace(ENCODED_SLASH, " ")
}

fn pattern(glob: &str) -> String {
    let segment = |segment: &str| match segment {
        "**" => "(?:/[^/ ]*)*".to_owned(),
        "*" => "/[^/ ]+".to_owned(),
        _ => format!("/{}", segment.split('*').map(regex::escape).collect::<Vec<_>>().join("[^/ ]*")),
    };
    format!(r"\A{}\z", mark_slashes(glob).split('/').skip(1).map(segment).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(line: &str, path: &str) -> bool {
        Path::parse(path).is_ok_and(|path| Allow::parse([line]).unwrap().allows("GET", &path))
    }

    #[test]
    fn no_spelling_of_a_parent_segment_gets_through() {
        let paths = r"/a/../b /a/%2e%2E/b /a/.%2e /a/%252e%252e/b /a/..;x/b /a/..%2fb /a/..%5cb /a\..\b /a//b
            /a/./b /a/%00 /a/%0d%0a /a/%c0%ae%c0%ae/b /a/..%20/b /a/..%3f /a/x%252fy /a/%2525252e a/b";
        for path in paths.split_whitespace() {
            assert!(Path::parse(path).is_err(), "{path}");
        }
    }

    #[test]
    fn a_path_has_one_spelling() {
        let path = Path::parse("/%61%2f b;c*/é%/a+%2B/").unwrap();
        assert_eq!(path.as_str(), "/a%2F%20b%3Bc%2A/%C3%A9%25/a+%2B/");
        assert_eq!(Path::parse(path.as_str()), Ok(path));
    }

    #[test]
    fn wildcards_keep_to_their_segments() {
        for (line, yes, no) in [
            ("GET /a", "/%61", "/a/"),
            ("GET /a/*", "/a/b", "/a/b/c"),
            ("GET /a/*", "/a/.b", "/a/"),
            ("GET /a/*.json", "/a/b.json", "/a/bxjson"),
            ("GET /a/**", "/a", "/ab"),
            ("GET /a/**/z", "/a/b/c/z", "/a/b/cz"),
            ("GET /**", "/", "/a%2Fb"),
            ("GET /p/team%2f*", "/p/team%2Fapp", "/p/team%2Fapp%2Fx"),
        ] {
            assert!(allows(line, yes) && !allows(line, no), "{line}");
        }
        assert!(!allows("POST /a", "/a"));
    }

    #[test]
    fn a_wrong_line_is_refused() {
        for line in ["/a", "get /a", "TRACE /a", "CONNECT /a", "GET a", "GET /a?b", "GET /../a"] {
            assert!(Allow::parse([line]).is_err(), "{line}");
        }
    }
}
