//! Colour and quoting, for a person at a terminal.

use anstream::stream::RawStream;
use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};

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

/// A word for a command line that the reader will paste into a shell, perhaps root's.
pub fn shell_word(word: impl AsRef<std::ffi::OsStr>) -> String {
    let word = word.as_ref().to_string_lossy();
    match shlex::try_quote(&word) {
        Ok(quoted) if !word.contains('\'') => quoted.into_owned(),
        // shlex would change to double quotes, in which a reader has to check what the shell expands.
        _ => format!("'{}'", word.replace('\'', r"'\''")),
    }
}
