//! Counts, names, times and lists as an operator reads them.

use jiff::tz::TimeZone;
use nix::unistd::{Uid, User};
use writ_protocol::{Timestamp, seconds_between, text};

pub fn count(number: u64, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}

/// One argument, path or pattern, in quotes unless it is plain where it starts and ends.
pub fn word(text: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_./:=@%+~*{}[]?".contains(c);
    if !text.is_empty() && text.chars().all(plain) {
        return text.to_owned();
    }
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

pub fn list<'a>(items: impl IntoIterator<Item = &'a String>) -> String {
    items.into_iter().map(|item| word(item)).collect::<Vec<_>>().join(", ")
}

/// A user with no account is named after its uid.
pub fn user(uid: u32) -> String {
    User::from_uid(Uid::from_raw(uid)).ok().flatten().map_or_else(|| uid.to_string(), |account| account.name)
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
