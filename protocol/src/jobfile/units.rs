//! Durations, sizes, rates and paths as people type them. An error says what to write instead.

use crate::job::Rate;
use jiff::{Span, SpanRelativeTo};

/// Seconds, from `90s`, `1h30m`, `8 hours` or `1.5h`.
pub fn duration(text: &str) -> Result<u64, String> {
    let wrong = || "Write a number and a unit, as in \"90s\", \"10m\", \"1h30m\" or \"7d\".".to_owned();
    let (mut rest, mut total) = (text.trim(), 0u64);
    loop {
        let (number, unit, after) = quantity(rest);
        // `M` is months to systemd, and minutes to others.
        if unit == "M" {
            return Err("Write `m` for minutes, or give months in days.".to_owned());
        }
        let term = seconds_in(unit).and_then(|seconds| scale(number, seconds));
        total = term.and_then(|term| total.checked_add(term)).ok_or_else(wrong)?;
        rest = after.strip_prefix(", ").unwrap_or(after).trim_start();
        if rest.is_empty() {
            return Ok(total);
        }
    }
}

/// The length of a unit from a second to a week, in any of jiff's spellings.
///
/// jiff reads only the unit, since a job file may also have a fraction of a day, or terms in any order.
fn seconds_in(unit: &str) -> Option<u64> {
    let one: Span = format!("1 {}", unit.to_lowercase()).parse().ok()?;
    let length = one.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
    u64::try_from(length.as_secs()).ok().filter(|&seconds| seconds > 0)
}

/// Like [`duration`], where a bare number can only mean seconds.
pub fn seconds(text: &str) -> Result<u64, String> {
    text.parse().or_else(|_| duration(text))
}

/// Bytes, from `64MB`, `64 MiB` or `1.5g`. Every unit is a power of 1024.
pub fn size(text: &str) -> Result<u64, String> {
    let (number, unit, rest) = quantity(text.trim());
    let shift = match unit.to_lowercase().as_str() {
        "" | "b" | "byte" | "bytes" => Some(0),
        "k" | "kb" | "ki" | "kib" => Some(10),
        "m" | "mb" | "mi" | "mib" => Some(20),
        "g" | "gb" | "gi" | "gib" => Some(30),
        "t" | "tb" | "ti" | "tib" => Some(40),
        _ => None,
    };
    let bytes = shift.filter(|_| rest.is_empty()).and_then(|shift| scale(number, 1 << shift));
    bytes.ok_or_else(|| "Write a number and a unit, as in \"64MiB\" or \"2GiB\".".to_owned())
}

/// From `3/1h`, `3/hour` or `3 per day`.
pub fn rate(text: &str) -> Result<Rate, String> {
    let read = || {
        let (count, period) = text.split_once('/').or_else(|| text.split_once(" per "))?;
        let per = duration(period).or_else(|_| duration(&format!("1 {}", period.trim()))).ok()?;
        Some(Rate { count: count.trim().parse().ok()?, per })
    };
    read().ok_or_else(|| "Write a count and a period, as in \"3/1h\".".to_owned())
}

/// Splits off a leading number and its unit.
fn quantity(text: &str) -> (&str, &str, &str) {
    let (number, rest) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let rest = rest.trim_start();
    let (unit, rest) = rest.split_at(rest.find(|c: char| !c.is_alphabetic()).unwrap_or(rest.len()));
    (number, unit, rest)
}

/// A decimal number of units, rounded down.
fn scale(number: &str, unit: u64) -> Option<u64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    (digits.checked_mul(unit.into())? / divisor).try_into().ok()
}

/// A path with no `.` parts and no doubled or trailing slash.
pub fn path(text: &str) -> String {
    let parts: Vec<_> = text.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    match (text.starts_with('/'), parts.join("/")) {
        (true, path) => format!("/{path}"),
        (false, path) if path.is_empty() && !text.is_empty() => ".".to_owned(),
        (false, path) => path,
    }
}

/// A pattern in its one spelling: `./src/` is `src/**`, and `.` is `**`.
pub fn path_pattern(text: &str) -> String {
    match path(text) {
        whole if whole == "." => "**".to_owned(),
        directory if text.ends_with('/') && !directory.ends_with("**") => format!("{directory}/**"),
        pattern => pattern,
    }
}

/// A directory, also when it was written as all that is in it.
pub fn directory(text: &str) -> String {
    let path = path(text);
    path.strip_suffix("/**").map_or_else(|| path.clone(), str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_write_them() {
        for text in ["90m", "1h30m", "1h 30m", "1.5 hours", "1 Hour, 30 minutes", " 5400s ", "1.5\u{a0}H"] {
            assert_eq!(duration(text), Ok(5400), "{text}");
        }
        for text in ["", "8", "h", "1h30", "1M", "-1h", "1,5h", "1.2.3h", "500ms", "99999999999999999999d"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn each_unit_has_its_short_and_long_spellings() {
        for (units, seconds) in [
            ("s sec secs second seconds S", 1),
            ("m min mins minute minutes MIN", 60),
            ("h hr hrs hour hours", 3_600),
            ("d day days Days", 86_400),
            ("w week weeks", 604_800),
        ] {
            for unit in units.split(' ') {
                assert_eq!(duration(&format!("2{unit}")), Ok(2 * seconds), "{unit}");
            }
        }
        for text in ["1.5d", "12h 1d", "1d 6h 6h", ".5d 1.d", "1.5000000000001d"] {
            assert_eq!(duration(text), Ok(129_600), "{text}");
        }
        for text in ["1mo", "1y", "1h ago", "1 ago", "PT1H", "01:30:00"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_binary_in_every_spelling() {
        for text in ["64MB", "64 MiB", "64m", "65536 kB", "0.0625GiB", "67108864"] {
            assert_eq!(size(text), Ok(64 << 20), "{text}");
        }
        for text in ["", "MB", "64 MB more", "1,024MB", "64XB", "99999999999TB"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_rate_needs_a_count_and_a_period() {
        for text in ["3/1h", "3/h", "3 / 60m", "3 per hour"] {
            assert_eq!(rate(text), Ok(Rate { count: 3, per: 3600 }), "{text}");
        }
        for text in ["3", "3/", "3/1", "x/1h", "-3/1h"] {
            assert!(rate(text).is_err(), "{text}");
        }
    }
}
