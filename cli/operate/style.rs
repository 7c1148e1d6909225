//! Colour, times and quoting, for a person at a terminal.

use jiff::tz::TimeZone;
use std::io::IsTerminal;
use writ_protocol::{Timestamp, seconds_between, text};

#[derive(Clone, Copy)]
pub enum Paint {
    Bold = 1,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
}

pub fn takes_escapes(stream: impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("TERM").is_none_or(|it| it != "dumb")
}

pub fn colour(stream: impl IsTerminal) -> bool {
    takes_escapes(stream) && std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty())
}

impl Paint {
    pub fn on(self, words: &str, colour: bool) -> String {
        if colour { format!("\x1b[{}m{words}\x1b[0m", self as u8) } else { words.to_owned() }
    }
}

/// In the machine's time zone.
pub fn time(at: Timestamp) -> String {
    TimeZone::system().to_datetime(at).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// Such as `3h12m ago` or `in 29d23h`.
pub fn relative(at: Timestamp, now: Timestamp) -> String {
    let seconds = seconds_between(at.min(now), at.max(now));
    let unit = match seconds {
        0 => return "just now".to_owned(),
        1..60 => 1,
        60..86_400 => 60,
        _ => 3600,
    };
    let span = text::duration(seconds / unit * unit);
    if at > now { format!("in {span}") } else { format!("{span} ago") }
}

/// A word for a command line that the reader will paste into a shell, perhaps root's.
pub fn shell_word(word: impl AsRef<std::ffi::OsStr>) -> String {
    let word = word.as_ref().to_string_lossy();
    if word.chars().all(|c| c.is_ascii_alphanumeric() || "/._-+".contains(c)) {
        return word.into_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_keeps_its_two_largest_units() {
        let at = |seconds| Timestamp::from_second(seconds).unwrap();
        assert_eq!(relative(at(0), at(3 * 3600 + 125)), "3h2m ago");
        assert_eq!(relative(at(2 * 86_400 + 3700), at(0)), "in 2d1h");
    }
}
