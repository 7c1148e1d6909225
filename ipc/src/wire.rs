//! The frame: one line of JSON with a version, a correlation id and a body.

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::io;
use writ_protocol::Refusal;
use writ_protocol::tools::MAX_VALUES;
pub use writ_protocol::tools::has_too_many_values;

pub const VERSION: u32 = 1;
/// The longest line, in bytes.
pub const MAX_FRAME: usize = 16 << 20;
/// The longest answer to an operator. A list of all that waits, or of all jobs, must not be out of reach
/// because it is long, and the operator trusts the broker that sends it.
pub const MAX_REPORT: usize = 1 << 30;
/// Sent after a call on the agent's socket, it takes that call back. It is the connection's last line.
pub const WITHDRAW: &[u8] = b"withdraw\n";

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Frame<T> {
    pub v: u32,
    /// An answer has the id of its request.
    pub id: u64,
    pub body: T,
}

/// The body of an answer on the issuer's socket and on both of the broker's.
pub type Answer<T> = Result<T, Refusal>;

pub fn encode(id: u64, body: &impl Serialize) -> io::Result<Vec<u8>> {
    encode_within(MAX_FRAME, id, body)
}

pub fn encode_within(limit: usize, id: u64, body: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(&Frame { v: VERSION, id, body })?;
    if line.len() >= limit {
        return Err(too_long(limit));
    }
    line.push(b'\n');
    Ok(line)
}

pub fn decode<T: DeserializeOwned>(line: &[u8]) -> io::Result<Frame<T>> {
    if has_too_many_values(line) {
        return Err(invalid(format!("a message may hold at most {MAX_VALUES} values")));
    }
    parse(line)
}

fn parse<T: DeserializeOwned>(line: &[u8]) -> io::Result<Frame<T>> {
    #[derive(Deserialize)]
    struct Versioned {
        v: u32,
    }
    match serde_json::from_slice::<Frame<T>>(line) {
        Ok(frame) if frame.v == VERSION => Ok(frame),
        Ok(frame) => Err(other_version(frame.v)),
        Err(error) => match serde_json::from_slice(line) {
            Ok(Versioned { v }) if v != VERSION => Err(other_version(v)),
            _ => Err(invalid(writ_protocol::text::clip(&format!("malformed message: {error}"), 1000))),
        },
    }
}

/// Bytes read so far, from which whole lines are taken.
#[derive(Debug, Default)]
pub struct Lines {
    bytes: Vec<u8>,
    /// How much of `bytes` is known to hold no line break.
    searched: usize,
    /// Whether the lines are the broker's answers to an operator.
    are_reports: bool,
}

impl Lines {
    /// Takes lines of up to [`MAX_REPORT`], with any number of values.
    pub fn for_reports() -> Self {
        Self { are_reports: true, ..Self::default() }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Whether a whole line, or at least `size` bytes of one, has come.
    pub fn has_line_or(&self, size: usize) -> bool {
        self.bytes.len() >= size || self.bytes[self.searched..].contains(&b'\n')
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The next frame, if all of it has come.
    pub fn take<T: DeserializeOwned>(&mut self) -> io::Result<Option<Frame<T>>> {
        let found = self.bytes[self.searched..].iter().position(|&byte| byte == b'\n');
        self.searched = found.map_or(self.bytes.len(), |at| self.searched + at);
        let limit = if self.are_reports { MAX_REPORT } else { MAX_FRAME };
        if self.searched >= limit {
            return Err(too_long(limit));
        }
        if found.is_none() {
            return Ok(None);
        }
        let rest = self.bytes.split_off(self.searched + 1);
        self.searched = 0;
        let line = std::mem::replace(&mut self.bytes, rest);
        if self.are_reports { parse(&line).map(Some) } else { decode(&line).map(Some) }
    }

    /// What the end of the stream means: nothing between frames, an error inside one.
    pub fn end<T>(&self) -> io::Result<Option<T>> {
        if self.is_empty() { Ok(None) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }
}

fn invalid(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message)
}

fn too_long(limit: usize) -> io::Error {
    invalid(format!("a message may be at most {}", writ_protocol::text::size(limit as u64)))
}

fn other_version(theirs: u32) -> io::Error {
    invalid(format!("the peer speaks version {theirs} and this writ speaks {VERSION}; restart the older one"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_survive_any_split() {
        let bytes = [encode(1, &"a\nb").unwrap(), encode(2, &"c").unwrap()].concat();
        for size in 1..bytes.len() {
            let (mut lines, mut seen) = (Lines::default(), Vec::new());
            for chunk in bytes.chunks(size) {
                lines.push(chunk);
                while let Some(frame) = lines.take::<String>().unwrap() {
                    seen.push((frame.id, frame.body));
                }
            }
            assert_eq!(seen, [(1, "a\nb".to_owned()), (2, "c".to_owned())]);
        }
    }

    #[test]
    fn an_endless_line_an_unknown_field_and_another_version_are_refused() {
        let mut lines = Lines::default();
        lines.push(&vec![b' '; MAX_FRAME]);
        assert!(lines.take::<u8>().unwrap_err().to_string().contains("at most 16 MiB"));
        let many = encode(1, &vec![0; MAX_VALUES]).unwrap();
        assert!(decode::<Vec<u8>>(&many).unwrap_err().to_string().contains("values"));
        assert!(decode::<String>(&encode(1, &"\",".repeat(MAX_VALUES)).unwrap()).is_ok());
        assert!(decode::<u8>(br#"{"v":1,"id":1,"body":1,"x":1}"#).is_err());
        assert!(decode::<u8>(br#"{"v":2,"new":1}"#).unwrap_err().to_string().contains("version 2"));
    }
}
