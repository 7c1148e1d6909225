//! A file's bytes as text, in a way that gives the same bytes back.
//!
//! A file that is not UTF-8 and has no byte order mark does not say what its encoding is. It is still
//! shown, as Latin-1 or as UTF-8 with stray bytes, and ASCII can be added to it. Other text is added
//! only if nothing in the file speaks against the way that it is shown.

use std::collections::HashMap;

pub const NAMES: [&str; 4] = ["utf-16le", "utf-16be", "latin-1", "utf-8 with stray bytes"];
pub const BOM: &str = "\u{feff}";
/// A stray byte is carried as this private-use character plus its value.
const STRAY: u32 = 0x10_fe00;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Charset {
    #[default]
    Utf8,
    Utf16Le,
    Utf16Be,
    /// Stands for any encoding of one byte a character: each byte is kept.
    Latin1,
    Utf8WithStrays,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Encoding {
    charset: Charset,
    bom: bool,
    /// The file may well be in another encoding than `charset`, such as Shift-JIS or KOI8-R.
    unknown: bool,
}

/// Text that a file's encoding lacks, or is not known to have.
#[derive(Debug, PartialEq, Eq)]
pub struct Unwritable(pub String);

/// `None` for a binary file.
pub fn decode(bytes: &[u8]) -> Option<(String, Encoding)> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let (pairs, []) = bytes.as_chunks() else { return None };
        String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    let (text, charset) = match (bytes, str::from_utf8(bytes)) {
        ([0xff, 0xfe, ..], _) => (utf16(u16::from_le_bytes)?, Charset::Utf16Le),
        ([0xfe, 0xff, ..], _) => (utf16(u16::from_be_bytes)?, Charset::Utf16Be),
        (_, Ok(text)) => (text.to_owned(), Charset::Utf8),
        _ => match with_strays(bytes) {
            Some(text) => (text, Charset::Utf8WithStrays),
            None => (bytes.iter().copied().map(char::from).collect(), Charset::Latin1),
        },
    };
    if text.contains('\0') {
        return None;
    }
    let bom = text.starts_with(BOM);
    let unknown = match charset {
        _ if bom => false,
        // ISO-2022 is all ASCII, and changes to its other characters with this sequence.
        Charset::Utf8 => text.is_ascii() && text.contains("\x1b$"),
        Charset::Utf16Le | Charset::Utf16Be => false,
        Charset::Latin1 => !reads_as_latin1(bytes),
        Charset::Utf8WithStrays => !has_only_lone_strays(&text),
    };
    Some((if bom { text[BOM.len()..].to_owned() } else { text }, Encoding { charset, bom, unknown }))
}

/// Latin-1 has no text from 0x80 to 0x9f. Its other bytes stand alone among ASCII, or in twos within
/// a word, where other scripts and encodings of several bytes make runs of them.
fn reads_as_latin1(bytes: &[u8]) -> bool {
    bytes.split(|byte| byte.is_ascii() && !byte.is_ascii_alphabetic()).all(|word| {
        let longest_run = word.split(u8::is_ascii).map(<[u8]>::len).max().unwrap_or(0);
        let allowed_run = if word.iter().any(u8::is_ascii) { 2 } else { 1 };
        longest_run <= allowed_run && !word.iter().any(|byte| (0x80..0xa0).contains(byte))
    })
}

/// In another encoding, the few sequences that happen to be UTF-8 are amid stray bytes.
fn has_only_lone_strays(text: &str) -> bool {
    let is_stray = |c: char| stray(c).is_some();
    let strays = text.matches(is_stray).count();
    let others = text.chars().filter(|c| !c.is_ascii()).count() - strays;
    strays <= others && runs(text).all(|run| run.chars().count() == 1 || !run.contains(is_stray))
}

/// The stretches of `text` that are not ASCII.
fn runs(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_ascii()).filter(|run| !run.is_empty())
}

fn with_strays(bytes: &[u8]) -> Option<String> {
    let (mut text, mut is_utf8) = (String::new(), false);
    for chunk in bytes.utf8_chunks() {
        is_utf8 |= !chunk.valid().is_ascii();
        chunk.valid().chars().all(|c| stray(c).is_none()).then(|| text.push_str(chunk.valid()))?;
        text.extend(chunk.invalid().iter().filter_map(|&byte| char::from_u32(STRAY + u32::from(byte))));
    }
    is_utf8.then_some(text)
}

fn stray(c: char) -> Option<u8> {
    u32::from(c).checked_sub(STRAY).and_then(|byte| byte.try_into().ok())
}

impl Encoding {
    /// `None` for UTF-8.
    pub fn name(self) -> Option<&'static str> {
        NAMES.get((self.charset as usize).checked_sub(1)?).copied()
    }

    /// What to add to a message that says that some text is not in the file.
    pub fn caveat(self) -> &'static str {
        if self.unknown {
            "; the file is not UTF-8 and its encoding is unknown, so only its ASCII reads right"
        } else {
            ""
        }
    }

    /// Puts UTF-8's byte order mark back into `text`, for a patch that may keep, move or remove it.
    pub fn with_bom_in(self, text: &mut String) -> Self {
        if !self.bom || matches!(self.charset, Charset::Utf16Le | Charset::Utf16Be) {
            return self;
        }
        text.insert_str(0, BOM);
        Self { bom: false, ..self }
    }

    /// The lines of a diff by git or diff are bytes of UTF-8, which are not to be turned into Latin-1.
    pub fn for_verbatim_text(self) -> Self {
        Self { unknown: self.unknown || self.charset == Charset::Latin1, ..self }
    }

    /// In Shift-JIS, GBK and Big5, the second byte of a character can read as ASCII from `0` up.
    pub fn may_split_character(self, text: &str, offset: usize) -> bool {
        let (before, after) = text.split_at(offset);
        let width =
            |c: char| if self.charset == Charset::Latin1 || stray(c).is_some() { 1 } else { c.len_utf8() };
        let run: usize = before.chars().rev().take_while(|c| !c.is_ascii()).map(width).sum();
        self.unknown && run % 2 == 1 && after.starts_with(|c| c >= '0')
    }

    /// Encodes `new`, which was made from `old`. In an unknown encoding, what is not ASCII may be kept,
    /// moved or removed, but not added.
    pub fn encode_change(self, old: &str, new: &str) -> Result<Vec<u8>, Unwritable> {
        if self.unknown {
            let mut left: HashMap<&str, usize> = HashMap::new();
            for run in runs(old) {
                *left.entry(run).or_default() += 1;
            }
            for run in runs(new) {
                let count = left.entry(run).or_default();
                *count = count.checked_sub(1).ok_or_else(|| Unwritable(run.to_owned()))?;
            }
        }
        // A mark that the new text brings takes the place of the file's own.
        let new = if self.bom && !old.starts_with(BOM) { new.strip_prefix(BOM).unwrap_or(new) } else { new };
        self.encode(new).map_err(|lacking| Unwritable(lacking.to_string()))
    }

    /// Fails with the first character that the encoding lacks.
    fn encode(self, text: &str) -> Result<Vec<u8>, char> {
        let text = if self.bom { &format!("{BOM}{text}") } else { text };
        let mut bytes = Vec::with_capacity(text.len());
        match self.charset {
            Charset::Utf8 => bytes.extend(text.as_bytes()),
            Charset::Utf16Le => bytes.extend(text.encode_utf16().flat_map(u16::to_le_bytes)),
            Charset::Utf16Be => bytes.extend(text.encode_utf16().flat_map(u16::to_be_bytes)),
            Charset::Latin1 => return text.chars().map(|c| u8::try_from(c).map_err(|_| c)).collect(),
            Charset::Utf8WithStrays => text.chars().for_each(|c| match stray(c) {
                Some(byte) => bytes.push(byte),
                None => bytes.extend(c.encode_utf8(&mut [0; 4]).as_bytes()),
            }),
        }
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_is_taken_for_text_encodes_back_to_the_same_bytes() {
        let alphabet = [0, b'a', 0xff, 0xfe, 0xc3, 0xa9, 0xef, 0xbb, 0xbf, 0xd8];
        for number in 0..100_000_usize {
            let bytes: Vec<u8> =
                number.to_string().bytes().map(|digit| alphabet[usize::from(digit - b'0')]).collect();
            if let Some((text, encoding)) = decode(&bytes) {
                assert_eq!(encoding.encode_change(&text, &text), Ok(bytes));
            }
        }
    }
}
