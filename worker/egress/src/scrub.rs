//! Removing secrets from a stream, in the spellings in which servers and programs echo them.
//!
//! A secret is looked for as it is, in hex and in base64 at each alignment. In any of those, each
//! character may be in either case or escaped for a URL, JSON or HTML, and lines may be wrapped.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use std::sync::Arc;
use writ_protocol::digest::hex;
use writ_protocol::net::Address;

const MARK: &[u8] = b"[secret]";
/// Encodings and parts of a secret that are shorter than this would match ordinary text.
const SHORTEST: usize = 6;
/// A segment of a secret URL that is not its last must be this long to count as secret.
const SHORTEST_SEGMENT: usize = 10;
/// The most input that one byte of a form can take: an escaped line break, then an escape.
const LONGEST_SPELLING: usize = 4 + 6;
const BREAKS: [&[u8]; 4] = [b"\n", b"\r\n", b"\\n", b"\\r\\n"];

#[derive(Clone, Default)]
pub struct Scrubber {
    forms: Arc<Forms>,
    held: Vec<u8>,
    /// How much of `held` lies inside a match that is already marked.
    covered: usize,
}

#[derive(Default)]
struct Forms {
    /// Folded.
    all: Vec<Vec<u8>>,
    /// By byte, whether a match can start with it.
    starts: Vec<bool>,
    longest_match: usize,
    multiline: bool,
}

impl Scrubber {
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Self {
        let parts = secrets.into_iter().flat_map(parts).filter(|part| !part.is_empty());
        let mut all: Vec<Vec<u8>> =
            parts.flat_map(forms).map(|form| form.bytes().map(fold).collect()).collect();
        all.sort();
        all.dedup();
        let starts = |byte| is_escape(byte) || all.iter().any(|form| form[0] == fold(byte));
        let forms = Forms {
            starts: (0..=u8::MAX).map(starts).collect(),
            longest_match: all.iter().map(Vec::len).max().unwrap_or(0) * LONGEST_SPELLING,
            multiline: all.iter().flatten().any(|byte| b"\r\n".contains(byte)),
            all,
        };
        Self { forms: Arc::new(forms), ..Self::default() }
    }

    /// Returns what is safe to pass on so far.
    ///
    /// How much is held back does not depend on how nearly it matches, or a client that can have
    /// its guesses echoed would learn a secret byte by byte. A blank line releases all before it.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        if self.forms.all.is_empty() {
            return bytes.to_vec();
        }
        self.held.extend_from_slice(bytes);
        let sure = self.held.len().saturating_sub(self.forms.longest_match);
        let blank_line =
            |&end: &usize| self.held[..end].ends_with(b"\n\n") || self.held[..end].ends_with(b"\n\r\n");
        let pause = (sure..=self.held.len()).rev().find(blank_line).filter(|_| !self.forms.multiline);
        self.release(pause.unwrap_or(sure))
    }

    /// Returns the rest, at the end of the stream.
    pub fn finish(&mut self) -> Vec<u8> {
        self.release(self.held.len())
    }

    /// Returns the whole lines that are left of a stream that was cut. The rest may be half a secret.
    pub fn cut(&mut self) -> Vec<u8> {
        let lines = self.held.iter().rposition(|&byte| byte == b'\n').filter(|_| !self.forms.multiline);
        self.release(lines.map_or(0, |end| end + 1))
    }

    /// Scrubs something that is no part of the stream.
    pub fn whole(&self, bytes: &[u8]) -> Vec<u8> {
        let mut apart = Self { forms: self.forms.clone(), ..Self::default() };
        [apart.push(bytes), apart.finish()].concat()
    }

    pub fn text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.whole(text.as_bytes())).into_owned()
    }

    fn release(&mut self, end: usize) -> Vec<u8> {
        let mut safe = Vec::with_capacity(end);
        // Matches are sought inside matches too, so one secret cannot shield the end of another.
        for (at, &byte) in self.held[..end].iter().enumerate() {
            if self.forms.starts[usize::from(byte)] {
                let found =
                    self.forms.all.iter().filter_map(|form| match_length(&self.held[at..], form)).max();
                if let Some(length) = found {
                    if at >= self.covered {
                        safe.extend_from_slice(MARK);
                    }
                    self.covered = self.covered.max(at + length);
                }
            }
            if at >= self.covered {
                safe.push(byte);
            }
        }
        self.held.drain(..end);
        self.covered = self.covered.saturating_sub(end);
        safe
    }
}

/// A secret, and the parts of it that are secret by themselves when it is a URL.
fn parts(secret: &str) -> Vec<String> {
    let mut parts = Vec::new();
    if let Some(Address { path, query, login, .. }) = Address::parse(secret) {
        let long = path.split('/').filter(|segment| segment.len() >= SHORTEST_SEGMENT);
        parts.extend(long.chain(path.rsplit('/').find(|segment| !segment.is_empty())).map(str::to_owned));
        let values =
            query.iter().flat_map(|query| query.split('&')).filter_map(|pair| pair.splitn(2, '=').last());
        parts.extend(values.chain(login.iter().flat_map(|login| login.split(':'))).map(str::to_owned));
        parts.extend([Some(path), query, login].into_iter().flatten());
        let decoded: Vec<_> = parts.iter().map(|part| writ_protocol::net::percent_decode(part)).collect();
        parts.extend(decoded);
    }
    parts.push(secret.trim().to_owned());
    parts.retain(|part| part.len() >= SHORTEST);
    parts.push(secret.to_owned());
    parts
}

fn forms(secret: String) -> Vec<String> {
    let json = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    let mut forms = vec![secret.encode_utf16().map(json).collect(), hex(secret.as_bytes())];
    forms.push(BASE64_STANDARD.encode(&secret));
    // Inside longer base64, only the characters that no neighbouring byte has a share in.
    for before in 0..3 {
        let encoded = BASE64_STANDARD_NO_PAD.encode([&[0, 0][..before], secret.as_bytes()].concat());
        forms.push(encoded[(before * 8).div_ceil(6)..(before + secret.len()) * 8 / 6].to_owned());
    }
    forms.retain(|form| form.len() >= SHORTEST);
    forms.push(secret);
    forms
}

/// Makes one of both cases, of both base64 alphabets, and of a space and its form encoding.
fn fold(byte: u8) -> u8 {
    match byte {
        b'-' | b' ' => b'+',
        b'_' => b'/',
        _ => byte.to_ascii_lowercase(),
    }
}

fn is_escape(byte: u8) -> bool {
    matches!(byte, b'%' | b'\\' | b'&')
}

/// The longest start of `input` that spells `form`.
fn match_length(input: &[u8], form: &[u8]) -> Option<usize> {
    // Nearly every attempt ends here, before anything is allocated.
    let plain = input.iter().zip(form).take_while(|(byte, _)| !is_escape(**byte) && !b"\r\n".contains(byte));
    if plain.take(4).any(|(&byte, &wanted)| fold(byte) != wanted) {
        return None;
    }
    // `%25` may be one byte of the form or three, so every reading is followed at once.
    let (mut ends, mut next) = (vec![0], Vec::new());
    for (index, &wanted) in form.iter().enumerate() {
        for end in ends.drain(..) {
            let wrapped =
                BREAKS.iter().filter(|line_break| index > 0 && input[end..].starts_with(line_break));
            for start in std::iter::once(end).chain(wrapped.map(|line_break| end + line_break.len())) {
                let spelled = readings(&input[start..]).filter(|&(byte, _)| fold(byte) == wanted);
                next.extend(spelled.map(|(_, length)| start + length));
            }
        }
        next.sort_unstable();
        next.dedup();
        std::mem::swap(&mut ends, &mut next);
        ends.last()?;
    }
    ends.pop()
}

/// Each byte that the start of `input` may stand for, and the length of that spelling.
fn readings(input: &[u8]) -> impl Iterator<Item = (u8, usize)> {
    let number = |from: usize, to: usize, radix| {
        u8::from_str_radix(str::from_utf8(input.get(from..to)?).ok()?, radix).ok()
    };
    let hex = |from, to| number(from, to, 16).map(|byte| (byte, to));
    let entity = || {
        let end = input.iter().take(6).position(|&byte| byte == b';')?;
        let byte = match &input[1..end] {
            b"amp" => b'&',
            b"apos" => b'\'',
            b"gt" => b'>',
            b"lt" => b'<',
            b"quot" => b'"',
            [b'#', b'x' | b'X', ..] => number(3, end, 16)?,
            [b'#', ..] => number(2, end, 10)?,
            _ => return None,
        };
        Some((byte, end + 1))
    };
    let (escaped, twice) = match input {
        [b'%', b'2', b'5', ..] => (hex(1, 3), hex(3, 5)),
        [b'%', ..] => (hex(1, 3), None),
        [b'\\', b'u', ..] => (hex(2, 6), None),
        [b'\\', b'x', ..] => (hex(2, 4), None),
        [b'\\', b'n', ..] => (Some((b'\n', 2)), None),
        [b'\\', b'r', ..] => (Some((b'\r', 2)), None),
        [b'\\', b't', ..] => (Some((b'\t', 2)), None),
        [b'\\', b'\\', b'\\', byte, ..] => (Some((b'\\', 2)), Some((*byte, 4))),
        [b'\\', byte, ..] => (Some((*byte, 2)), None),
        [b'&', ..] => (entity(), None),
        _ => (None, None),
    };
    [input.first().map(|&byte| (byte, 1)), escaped, twice].into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;
    use base64::prelude::BASE64_URL_SAFE_NO_PAD;

    const SECRET: &str = "tok/9+Z \"é\\&%41>>>???~x7";

    fn in_chunks(scrubber: &Scrubber, input: &str, size: usize) -> String {
        let mut scrubber = scrubber.clone();
        let mut output: Vec<u8> =
            input.as_bytes().chunks(size).flat_map(|chunk| scrubber.push(chunk)).collect();
        output.extend(scrubber.finish());
        String::from_utf8(output).unwrap()
    }

    fn percent(text: &str) -> String {
        let byte = |byte: u8| {
            if byte.is_ascii_alphanumeric() { char::from(byte).into() } else { format!("%{byte:02X}") }
        };
        text.bytes().map(byte).collect()
    }

    #[test]
    fn each_spelling_is_removed_however_the_stream_is_split() {
        let json = serde_json::to_string(SECRET).unwrap();
        let json = &json[1..json.len() - 1];
        let base64 = BASE64_STANDARD.encode(SECRET);
        let spellings = [
            SECRET.to_owned(),
            SECRET.to_ascii_uppercase(),
            percent(SECRET),
            percent(&percent(SECRET)),
            percent(SECRET).replace("%20", "+").to_lowercase(),
            json.to_owned(),
            json.replace('/', "\\/").replace('é', "\\u00e9").replace('>', "\\u003e"),
            SECRET.replace('&', "&amp;").replace('"', "&#34;").replace('>', "&gt;").replace('/', "&#x2F;"),
            hex(SECRET.as_bytes()),
            percent(&base64),
            format!("{}\r\n{}", &base64[..9], &base64[9..]),
            base64,
        ];
        let (scrubber, padding) = (Scrubber::new([SECRET]), ".".repeat(600));
        for spelling in spellings {
            for size in [1, 2, 7, 599, 610, 5000] {
                let scrubbed = in_chunks(&scrubber, &format!("{padding}{spelling}{padding}"), size);
                assert_eq!(scrubbed, format!("{padding}[secret]{padding}"), "{spelling} by {size}");
            }
        }
    }

    #[test]
    fn it_is_found_at_each_alignment_inside_longer_base64() {
        for user in ["", "a", "ab"] {
            let encoded = BASE64_URL_SAFE_NO_PAD.encode(format!("{user}{SECRET}!"));
            let left = Scrubber::new([SECRET]).text(&encoded).replace("[secret]", "");
            assert!(left.len() <= 6, "{left}");
        }
    }

    #[test]
    fn the_parts_of_a_secret_url_are_secrets_too() {
        let scrubber = Scrubber::new(["https://hooks.example/api/T0/k3y%40value?sig=s1gnature"]);
        let scrubbed = scrubber.text("no /api/T0/k3y%40value, k3y@value or s1gnature at hooks.example/api");
        assert_eq!(scrubbed, "no [secret], [secret] or [secret] at hooks.example/api");
    }

    #[test]
    fn overlapping_secrets_leave_nothing_of_either() {
        assert_eq!(Scrubber::new(["abcdefgh", "ghijklmn"]).text("<abcdefghijklmn>"), "<[secret]>");
    }

    #[test]
    fn a_near_match_is_held_back_no_longer_than_other_text() {
        let released =
            |text: &str| Scrubber::new([SECRET]).push(format!("{:.<900}{text}", "").as_bytes()).len();
        assert_eq!(released("tok/9"), released("other"));
        assert_eq!(released("event\n\n"), 907);
    }

    #[test]
    fn a_stream_that_is_cut_inside_a_secret_shows_none_of_it() {
        let mut scrubber = Scrubber::new([SECRET]);
        assert_eq!([scrubber.push(b"one\ntwo tok/9+Z"), scrubber.cut()].concat(), b"one\n");
    }

    #[test]
    fn other_bytes_pass_unchanged() {
        let bytes: Vec<u8> = (0..20_000u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
        assert_eq!(Scrubber::new([SECRET]).whole(&bytes), bytes);
        assert_eq!(Scrubber::new(["a\n\nb-line"]).text("%2 \\ &#; a\n\nb-line %"), "%2 \\ &#; [secret] %");
    }
}
