//! Text for a person who is about to decide. It is made safe here, once, as it is laid out.
//!
//! Only headings start at the margin and only labels start at the indent, so no text in a job
//! can pass for either. Long text is wrapped, not cut.

use crate::operate::style::Paint;
use unicode_width::UnicodeWidthChar;
use writ_protocol::text;

/// Where the text beside a label starts.
const COLUMN: usize = 16;
/// A longer run of spaces is counted instead of printed.
const MAX_SPACES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Strong,
    Risk,
    Added,
    Removed,
}

#[derive(Clone, Debug)]
struct Line {
    /// What stands before the first row, and before each further one.
    lead: (String, String),
    text: String,
    tone: Tone,
}

#[derive(Clone, Debug, Default)]
pub struct Page(Vec<Line>);

/// The room that a page has.
#[derive(Clone, Copy, Debug)]
pub struct Look {
    pub width: usize,
    pub colour: bool,
}

impl Page {
    /// A sentence of writ's own, at the margin.
    pub fn say(&mut self, tone: Tone, text: impl Into<String>) {
        self.marked("", "  ", tone, text);
    }

    pub fn gap(&mut self) {
        if !self.0.is_empty() {
            self.say(Tone::Plain, "");
        }
    }

    pub fn heading(&mut self, text: impl Into<String>) {
        self.gap();
        self.say(Tone::Strong, text);
    }

    pub fn row(&mut self, label: &str, text: impl Into<String>) {
        let lead = format!("{:COLUMN$}", format!("  {} ", text::visible(label)));
        if lead.len() > COLUMN {
            self.marked("  ", "  ", Tone::Plain, label);
            return self.row("", text);
        }
        self.marked(&lead, &" ".repeat(COLUMN), Tone::Plain, text);
    }

    /// Someone else's prose, behind a bar.
    pub fn quoted(&mut self, prose: &str) {
        for line in prose.lines().filter(|line| !line.trim_ascii().is_empty()) {
            self.marked("  | ", "  | ", Tone::Plain, line);
        }
    }

    pub fn marked(&mut self, first: &str, further: &str, tone: Tone, text: impl Into<String>) {
        self.0.push(Line { lead: (first.to_owned(), further.to_owned()), text: text.into(), tone });
    }

    pub fn append(&mut self, other: Self) {
        self.gap();
        self.extend(other);
    }

    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Keeps only the start, for words that grant nothing. Answers whether anything was lost.
    pub fn shorten(&mut self, lines: usize, bytes: usize) -> bool {
        let is_long = self.0.len() > lines || self.0.iter().any(|line| line.text.len() > bytes);
        self.0.truncate(lines);
        self.0.iter_mut().for_each(|line| line.text = text::clip(&line.text, bytes));
        is_long
    }

    /// The lines that differ between two texts.
    pub fn changes(&mut self, old: &str, new: &str) {
        let diff = similar::TextDiff::from_lines(old, new);
        for change in diff.iter_all_changes() {
            let line = change.value().trim_end_matches('\n');
            match change.tag() {
                similar::ChangeTag::Delete => self.marked("  - ", "    ", Tone::Removed, line),
                similar::ChangeTag::Insert => self.marked("  + ", "    ", Tone::Added, line),
                similar::ChangeTag::Equal => {}
            }
        }
    }

    /// The rows of the screen.
    pub fn rows(&self, look: Look) -> Vec<String> {
        let mut rows = Vec::new();
        for Line { lead, text, tone } in &self.0 {
            let room = look.width.saturating_sub(lead.0.len() + 1).max(10);
            for (at, row) in wrap(&count_spaces(&text::visible(text)), room).into_iter().enumerate() {
                let row = format!("{}{row}", if at == 0 { &lead.0 } else { &lead.1 });
                rows.push(paint(row.trim_end(), *tone, look));
            }
        }
        rows
    }

    pub fn render(&self, look: Look) -> String {
        self.rows(look).into_iter().map(|row| row + "\n").collect()
    }
}

fn paint(row: &str, tone: Tone, look: Look) -> String {
    if !look.colour || row.is_empty() {
        return row.to_owned();
    }
    match tone {
        Tone::Plain => row.to_owned(),
        Tone::Strong => Paint::Bold.on(row, true),
        // Bold and yellow in one sequence, which anstyle would write as two.
        Tone::Risk => format!("\x1b[1;33m{row}{}", anstyle::Reset),
        Tone::Added => Paint::Green.on(row, true),
        Tone::Removed => Paint::Red.on(row, true),
    }
}

fn count_spaces(text: &str) -> String {
    let (mut shown, mut rest) = (String::new(), text);
    while let Some(at) = rest.find(&" ".repeat(MAX_SPACES + 1)) {
        let after = rest[at..].trim_start_matches(' ');
        shown += &format!("{}<{} spaces>", &rest[..at], rest.len() - at - after.len());
        rest = after;
    }
    shown + rest
}

/// As much as fits in `width` columns. Every character counts, so that marks piled on a letter end.
pub fn fit(text: &str, width: usize) -> &str {
    let mut used = 0;
    let overflow = text.char_indices().find(|&(at, c)| {
        used += c.width().unwrap_or(1).max(1);
        used > width && at > 0
    });
    overflow.map_or(text, |(end, _)| &text[..end])
}

/// Breaks after a space where it can.
fn wrap(text: &str, width: usize) -> Vec<&str> {
    let (mut rows, mut rest) = (Vec::new(), text);
    loop {
        let end = fit(rest, width).len();
        if end == rest.len() {
            rows.push(rest);
            return rows;
        }
        let (row, after) = rest.split_at(rest[..end].rfind(' ').map_or(end, |space| space + 1));
        rows.push(row);
        rest = after;
    }
}

/// Rows in columns under their headings.
pub fn table(headings: &[&str], rows: impl Iterator<Item = Vec<String>>) -> Vec<String> {
    let headings = headings.iter().map(|&heading| heading.to_owned()).collect();
    let safe = |row: Vec<String>| row.iter().map(|cell| text::visible(cell)).collect::<Vec<_>>();
    let rows: Vec<_> = std::iter::once(headings).chain(rows.map(safe)).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows[0].len()).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells: String =
            row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}  ")).collect();
        cells.trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}
