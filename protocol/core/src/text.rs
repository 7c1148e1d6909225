//! Turning untrusted text into words that are safe to show.

use serde::Serialize;

/// Makes every character that could move the cursor, reorder text or show nothing into a
/// visible escape. Line breaks and tabs are escaped too, so the result is one line.
pub fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' | '\r' | '\t' => shown.extend(c.escape_default()),
            _ if deceives(c) => shown.extend(c.escape_unicode()),
            _ => shown.push(c),
        }
    }
    shown
}

/// Whether a character could move the cursor, reorder text, or show as nothing or as a plain space.
pub fn deceives(c: char) -> bool {
    c.is_control()
        || (c.is_whitespace() && c != ' ')
        || matches!(c,
            '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}'
            | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{2800}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}'
            | '\u{feff}' | '\u{ffa0}' | '\u{fff0}'..='\u{fffb}' | '\u{1bca0}'..='\u{1bca3}'
            | '\u{1d173}'..='\u{1d17a}' | '\u{e0000}'..='\u{e0fff}')
}

/// At most `bytes` of `text`, with an ellipsis where it was cut.
pub fn clip(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(bytes)])
}

/// Someone's word, short and harmless enough to put in a message.
pub fn quote(text: &str) -> String {
    format!("`{}`", visible(&clip(text, 200)))
}

/// Compact JSON for one of writ's own types.
pub fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("writ's types hold only strings, numbers and string keys")
}
