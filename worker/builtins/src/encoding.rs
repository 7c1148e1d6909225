//! A file's bytes as text, in a way that gives the same bytes back.

pub const NAMES: [&str; 4] = ["utf-16le", "utf-16be", "latin-1", "utf-8 with stray bytes"];
const BOM: &str = "\u{feff}";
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
}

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
    let bom = text.starts_with(BOM);
    (!text.contains('\0'))
        .then(|| (if bom { text[BOM.len()..].to_owned() } else { text }, Encoding { charset, bom }))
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

    /// Fails with the first character that the encoding lacks.
    pub fn encode(self, text: &str) -> Result<Vec<u8>, char> {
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
                assert_eq!(encoding.encode(&text), Ok(bytes));
            }
        }
    }
}
