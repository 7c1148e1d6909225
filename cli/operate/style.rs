//! Colour, times and quoting, for a person at a terminal.

use anstream::stream::RawStream;
use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use jiff::tz::TimeZone;
use writ_protocol::{Timestamp, seconds_between, text};

#[derive(Clone, Copy)]
pub enum Paint {
    Bold,
    Inverted,
    Red,
    Green,
    Yellow,
    Cyan,
}

/// Whether to colour what goes to `stream`. This heeds `NO_COLOR`, `CLICOLOR`, `CLICOLOR_FORCE` and `TERM`.
pub fn colour(stream: &impl RawStream) -> bool {
    AutoStream::choice(stream) != ColorChoice::Never
}

impl Paint {
    pub fn on(self, words: &str, colour: bool) -> String {
        let style = match self {
            _ if !colour => Style::new(),
            Self::Bold => Style::new().bold(),
            Self::Inverted => Style::new().invert(),
            Self::Red => AnsiColor::Red.on_default(),
            Self::Green => AnsiColor::Green.on_default(),
            Self::Yellow => AnsiColor::Yellow.on_default(),
            Self::Cyan => AnsiColor::Cyan.on_default(),
        };
        format!("{style}{words}{style:#}")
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
    match shlex::try_quote(&word) {
        Ok(quoted) if !word.contains('\'') => quoted.into_owned(),
        // shlex would change to double quotes, in which a reader has to check what the shell expands.
        _ => format!("'{}'", word.replace('\'', r"'\''")),
    }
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
