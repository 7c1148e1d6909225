//! What a terminal would show of a program's output, as plain text and while the output streams.
//!
//! Memory is bounded by the screen's size, and time by a multiple of the output's length.

mod screen;

use screen::Screen;

/// Plain output that is kept back from the screen, in case a later code moves the cursor up into it.
const BACKLOG: usize = 32 << 10;
/// Ends whatever sequence the parser is in.
const CANCEL: u8 = 0x18;

#[derive(Default)]
pub struct Terminal {
    parser: vte::Parser,
    screen: Screen,
    /// Most output has no code at all. Until the first, it only passes through `pending`.
    has_codes: bool,
    /// The backlog before the first code, and after it the start of a character that a chunk ended in.
    pending: Vec<u8>,
}

#[derive(Default)]
pub struct Text {
    /// What has scrolled off the screen, and can change no more.
    pub shown: Vec<u8>,
    /// Every character in the order in which it came, also if it was overwritten or erased.
    pub printed: Vec<u8>,
}

/// Bell, backspace, carriage return, shift out and in, cancel, substitute and escape. Other control
/// characters stay in the text, since programs separate records with them, as `find -print0` does.
fn is_code(byte: u8) -> bool {
    matches!(byte, 0x07 | 0x08 | b'\r' | 0x0e | 0x0f | CANCEL | 0x1a | 0x1b)
}

impl Terminal {
    /// Whether the output so far is shown just as it came.
    pub fn is_plain(&self) -> bool {
        !self.has_codes
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.has_codes = self.has_codes || bytes.iter().copied().any(is_code);
        self.pending.extend_from_slice(bytes);
        if self.has_codes {
            self.parse(false);
        } else if self.pending.len() > 2 * BACKLOG {
            let start = self.pending.len() - BACKLOG;
            let inside_character =
                self.pending[start..].iter().take(3).take_while(|&&byte| byte & 0xc0 == 0x80);
            let end = start + inside_character.count();
            self.screen.text.shown.extend_from_slice(&self.pending[..end]);
            self.screen.text.printed.extend(self.pending.drain(..end));
        }
    }

    /// Scrolls all that is left off the screen.
    pub fn finish(&mut self) {
        self.parse(true);
        self.screen.finish();
    }

    /// The text that has come since the last call.
    pub fn take_text(&mut self) -> Text {
        std::mem::take(&mut self.screen.text)
    }

    /// The parser gets only whole, valid characters. It would search the rest of its input again after each
    /// invalid byte, and it can lose what follows a character that is split between two calls.
    fn parse(&mut self, is_last: bool) {
        let bytes = std::mem::take(&mut self.pending);
        self.screen.earn(bytes.len());
        let mut chunks = bytes.utf8_chunks().peekable();
        while let Some(chunk) = chunks.next() {
            for piece in chunk.valid().split_inclusive('\n') {
                let line = piece.strip_suffix('\n');
                self.parser.advance(&mut self.screen, line.unwrap_or(piece).as_bytes());
                if line.is_some() {
                    // A sequence that is never ended must not swallow the lines that follow it.
                    self.parser.advance(&mut self.screen, &[CANCEL, b'\n']);
                }
            }
            if !is_last && chunks.peek().is_none() {
                self.pending = chunk.invalid().to_vec();
            } else if !chunk.invalid().is_empty() {
                self.parser.advance(&mut self.screen, "\u{fffd}".as_bytes());
            }
        }
    }
}

#[cfg(test)]
mod tests;
