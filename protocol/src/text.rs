//! Turning untrusted text and plain numbers into words that are safe to show.

pub use writ_core::text::{clip, deceives, json, quote, visible};

/// Like [`visible`], but keeps line breaks and tabs: for output and diffs.
pub fn visible_lines(text: &str) -> String {
    let line = |line: &str| line.split('\t').map(visible).collect::<Vec<_>>().join("\t");
    text.split('\n').map(line).collect::<Vec<_>>().join("\n")
}

/// Compact JSON with the same meaning, in which those characters are `\u` escapes.
pub fn visible_json(json: &str) -> String {
    let mut shown = String::with_capacity(json.len());
    for c in json.chars() {
        if deceives(c) {
            shown.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            shown.push(c);
        }
    }
    shown
}

/// The known name that `given` was probably meant to be.
pub fn nearest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let given = clip(given, 64).to_lowercase();
    let scored = known.into_iter().map(|name| (strsim::jaro_winkler(&given, name), name));
    let close = scored.filter(|(score, _)| *score > 0.8);
    close.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

/// What to say after a wrong name: the likely one, and all that exist.
pub fn choices<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    let all = clip(&known.join(", "), 2000);
    match nearest(given, known.iter().copied()) {
        _ if known.is_empty() => "There are none.".to_owned(),
        Some(name) => format!("Did you mean `{name}`? There are: {all}."),
        None => format!("There are: {all}."),
    }
}

/// A duration as a job file would write it: `90s` is `1m30s`.
pub fn duration(seconds: u64) -> String {
    let mut left = seconds;
    let mut words = String::new();
    for (size, unit) in [(86_400, 'd'), (3_600, 'h'), (60, 'm'), (1, 's')] {
        if left >= size {
            words += &format!("{}{unit}", left / size);
            left %= size;
        }
    }
    if words.is_empty() { "0s".to_owned() } else { words }
}

/// A size in the largest binary unit that fits.
pub fn size(bytes: u64) -> String {
    let units = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
    match units.into_iter().find(|(size, _)| bytes >= *size) {
        Some((size, unit)) if bytes.is_multiple_of(size) => format!("{} {unit}", bytes / size),
        Some((size, unit)) => format!("{:.1} {unit}", bytes as f64 / size as f64),
        None => format!("{bytes} bytes"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_direction_marks_become_visible() {
        assert_eq!(visible("a\x1b[2J\u{202e}é\n"), "a\\u{1b}[2J\\u{202e}é\\n");
        assert_eq!(visible_lines("a\tb\r\n\u{9b}"), "a\tb\\r\n\\u{9b}");
    }

    #[test]
    fn clipping_never_splits_a_character() {
        assert_eq!(clip("aé", 2), "a…");
    }

    #[test]
    fn numbers_read_as_a_job_file_writes_them() {
        assert_eq!([duration(5400), duration(0), size(64 << 20)], ["1h30m", "0s", "64 MiB"]);
    }
}
