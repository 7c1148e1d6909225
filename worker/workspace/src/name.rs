//! File names as text. A name is any bytes; JSON and people need Unicode.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use writ_protocol::text;

/// Writes each byte that is not UTF-8 as `\xNN`. [`parse`] gives the exact name back.
pub fn show(path: &Path) -> String {
    let mut shown = String::new();
    for chunk in path.as_os_str().as_bytes().utf8_chunks() {
        for (at, c) in chunk.valid().char_indices() {
            match escape(&chunk.valid().as_bytes()[at..]) {
                Some(_) => shown.push_str("\\x5c"),
                None => shown.push(c),
            }
        }
        shown.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    shown
}

pub fn parse(shown: &str) -> PathBuf {
    let (mut bytes, mut rest) = (Vec::new(), shown.as_bytes());
    while let Some(&first) = rest.first() {
        let (byte, length) = escape(rest).map_or((first, 1), |byte| (byte, 4));
        bytes.push(byte);
        rest = &rest[length..];
    }
    OsString::from_vec(bytes).into()
}

/// No escape stands for `/` or `.`, and systemd's `\x2d` names read as they are.
fn escape(text: &[u8]) -> Option<u8> {
    let [b'\\', b'x', high, low, ..] = *text else { return None };
    let byte = (char::from(high).to_digit(16)? << 4 | char::from(low).to_digit(16)?) as u8;
    (byte == b'\\' || !byte.is_ascii()).then_some(byte)
}

pub fn quote(path: &Path) -> String {
    if path.as_os_str().is_empty() { "`.`".to_owned() } else { text::quote(&show(path)) }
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

    pub fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&super::show(path))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
        Ok(super::parse(&String::deserialize(from)?))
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
}
