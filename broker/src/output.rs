//! A run's output: its head and tail in memory, and all of it in an artifact when it is long.

use sha2::{Digest as _, Sha256};
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use writ_protocol::Digest;
use writ_protocol::tools::MAX_INLINE_OUTPUT;

pub struct Capture {
    head: Vec<u8>,
    tail: Vec<u8>,
    total: u64,
    hash: Sha256,
    /// Where an artifact may go, until one is made or fails.
    path: Option<PathBuf>,
    file: Option<File>,
}

pub struct Output {
    pub text: String,
    /// Whether `text` is less than the exact output.
    pub cut: bool,
    pub bytes: u64,
    pub digest: Digest,
}

impl Capture {
    pub fn new(artifact: Option<PathBuf>) -> Self {
        Self { head: Vec::new(), tail: Vec::new(), total: 0, hash: Sha256::new(), path: artifact, file: None }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        self.hash.update(bytes);
        let (head, rest) = bytes.split_at(bytes.len().min(MAX_INLINE_OUTPUT - self.head.len()));
        self.head.extend_from_slice(head);
        if !rest.is_empty() {
            self.spill();
            // A full disk shortens the artifact. The step and its receipt do not depend on it.
            self.file = self.file.take().filter(|mut file| file.write_all(rest).is_ok());
            self.tail.extend_from_slice(rest);
            self.tail.drain(..self.tail.len().saturating_sub(MAX_INLINE_OUTPUT));
        }
    }

    pub fn finish(mut self) -> Output {
        let kept = [self.head.as_slice(), self.tail.as_slice()].concat();
        let text = excerpt(&String::from_utf8_lossy(&kept), self.total, MAX_INLINE_OUTPUT);
        let cut = text.as_bytes() != kept;
        if cut {
            self.spill();
        }
        if let Some(file) = &self.file {
            let _ = file.sync_data();
        }
        Output { text, cut, bytes: self.total, digest: Digest(self.hash.finalize().into()) }
    }

    fn spill(&mut self) {
        let Some(path) = self.path.take() else { return };
        let created = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create(&path));
        self.file = created.ok().filter(|mut file| file.write_all(&self.head).is_ok());
    }
}

/// `text` if it takes at most `budget` bytes in JSON, and otherwise its head and tail.
pub fn excerpt(text: &str, total: u64, budget: usize) -> String {
    if fitting(text.chars(), budget) == text.len() {
        return text.to_owned();
    }
    let marker = format!("\n[… cut; the whole is {total} bytes …]\n");
    let room = budget.saturating_sub(marker.len() + 2);
    // The end gets more: that is where a test run says what failed.
    let (head, tail) = (fitting(text.chars(), room / 3), fitting(text.chars().rev(), room - room / 3));
    format!("{}{marker}{}", &text[..head], &text[text.len() - tail..])
}

/// How many bytes of these characters fit in `budget` bytes of JSON.
pub fn fitting(chars: impl Iterator<Item = char>, mut budget: usize) -> usize {
    let fits = |c: &char| {
        let size = match c {
            '"' | '\\' | '\n' | '\r' | '\t' => 2,
            '\0'..='\x1f' => 6,
            _ => c.len_utf8(),
        };
        budget.checked_sub(size).map(|left| budget = left).is_some()
    };
    chars.take_while(fits).map(char::len_utf8).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn captured(bytes: &[u8]) -> Output {
        let mut capture = Capture::new(None);
        bytes.chunks(777).for_each(|chunk| capture.push(chunk));
        capture.finish()
    }

    #[test]
    fn short_text_is_kept_whole() {
        let output = captured("é".repeat(MAX_INLINE_OUTPUT / 2).as_bytes());
        assert_eq!((output.text.len(), output.cut), (MAX_INLINE_OUTPUT, false));
        assert!(captured(b"\xff").cut);
    }

    #[test]
    fn long_output_keeps_both_ends_within_the_budget_however_it_escapes() {
        for (filler, count) in [("a", MAX_INLINE_OUTPUT), ("\x01", 3000), ("\"", 50_000), ("😀", 50_000)] {
            let whole = format!("start{}end", filler.repeat(count));
            let output = captured(whole.as_bytes());
            assert!(output.cut && output.text.starts_with("start") && output.text.ends_with("end"));
            assert!(writ_protocol::text::json(&output.text).len() <= MAX_INLINE_OUTPUT + 2);
            assert_eq!((output.bytes, output.digest), (whole.len() as u64, Digest::of(&whole)));
        }
    }
}
