//! File names as text. A name is any bytes; JSON and people need Unicode.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use writ_protocol::text;

/// Writes each byte that is not UTF-8 as `\xNN`. [`parse`] gives the exact name back.
pub fn show(path: &Path) -> String {
    show_escaping(path, |_| false)
}

/// Like [`show`], and also writes as bytes the characters that `wanted` picks, if they have escapes.
pub fn show_escaping(path: &Path, wanted: impl Fn(char) -> bool) -> String {
    encode(path, has_escape, |c| wanted(c) && (!c.is_ascii() || has_escape(c as u8)))
}

pub fn parse(shown: &str) -> PathBuf {
    decode(shown, has_escape)
}

/// No escape stands for NUL, `/` or `.`, and systemd's `\x2d` names read as they are.
fn has_escape(byte: u8) -> bool {
    byte == b'\\' || !byte.is_ascii() || (byte.is_ascii_control() && byte != 0)
}

fn encode(path: &Path, has_escape: fn(u8) -> bool, wanted: impl Fn(char) -> bool) -> String {
    let escaped = |byte: &u8| format!("\\x{byte:02x}");
    let mut shown = String::new();
    for chunk in path.as_os_str().as_bytes().utf8_chunks() {
        for (at, c) in chunk.valid().char_indices() {
            let rest = &chunk.valid().as_bytes()[at..];
            if wanted(c) || escape(rest).is_some_and(has_escape) {
                shown.extend(rest[..c.len_utf8()].iter().map(escaped));
            } else {
                shown.push(c);
            }
        }
        shown.extend(chunk.invalid().iter().map(escaped));
    }
    shown
}

fn decode(shown: &str, has_escape: fn(u8) -> bool) -> PathBuf {
    let (mut bytes, mut rest) = (Vec::new(), shown.as_bytes());
    while let Some(&first) = rest.first() {
        let (byte, length) =
            escape(rest).filter(|&byte| has_escape(byte)).map_or((first, 1), |byte| (byte, 4));
        bytes.push(byte);
        rest = &rest[length..];
    }
    OsString::from_vec(bytes).into()
}

/// The byte of the `\xNN` with which `text` starts.
fn escape(text: &[u8]) -> Option<u8> {
    let [b'\\', b'x', high, low, ..] = *text else { return None };
    Some((char::from(high).to_digit(16)? << 4 | char::from(low).to_digit(16)?) as u8)
}

/// A name for a message. It is safe to print and, unless it is cut for its length, can be given back.
pub fn quote(path: &Path) -> String {
    if path.as_os_str().is_empty() {
        "`.`".to_owned()
    } else {
        text::quote(&show_escaping(path, text::deceives))
    }
}

/// The first few names, and how many more there are.
pub fn list<'a>(paths: impl IntoIterator<Item = &'a Path>) -> String {
    let mut paths = paths.into_iter();
    let first = paths.by_ref().take(10).map(quote).collect::<Vec<_>>().join(", ");
    match paths.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

/// For `#[serde(with)]`.
pub mod stored {
    use serde::{Deserialize, Deserializer, Serializer};
    use std::path::{Path, PathBuf};

    /// The stored formats have no escapes for control characters, so `\x0a` in them is four bytes of a name.
    fn has_escape(byte: u8) -> bool {
        byte == b'\\' || !byte.is_ascii()
    }

    pub fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&super::encode(path, has_escape, |_| false))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
        Ok(super::decode(&String::deserialize(from)?, has_escape))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::ffi::OsStr;

    #[test]
    fn every_name_reads_back_and_common_ones_are_unchanged() {
        let cases: [(&[u8], &str); 5] = [
            (b"caf\xe9", "caf\\xe9"),
            ("café".as_bytes(), "café"),
            (b"dev\\x2ddisk.mount", "dev\\x2ddisk.mount"),
            (b"a\\xe9", "a\\x5cxe9"),
            (b"\\\xff\\x5c", "\\\\xff\\x5cx5c"),
        ];
        for (bytes, shown) in cases {
            assert_eq!(show(Path::new(OsStr::from_bytes(bytes))), shown);
            assert_eq!(parse(shown).as_os_str().as_bytes(), bytes);
        }
    }

    #[test]
    fn a_quoted_name_reads_back() {
        for name in ["a\nb", "a\\nb", "a\\x0ab", "\\\n", "a\u{202f}b", "\x1b[2J\x7f"] {
            assert_eq!(parse(quote(Path::new(name)).trim_matches('`')), Path::new(name));
        }
    }

    #[test]
    fn a_stored_name_has_no_escapes_for_control_characters() {
        let stored = serde_json::Value::from("a\\x0a\n\\xe9");
        let name = stored::deserialize(&stored).unwrap();
        assert_eq!(name.as_os_str().as_bytes(), b"a\\x0a\n\xe9");
        assert_eq!(stored::serialize(&name, serde_json::value::Serializer).unwrap(), stored);
    }
}
