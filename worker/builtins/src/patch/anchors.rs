//! Finds the lines that `@@` headers name, and the blocks that those lines open.

use std::ops::Range;
use writ_protocol::text;

/// The lines in `range` that are `anchor`, apart from white space around them. Failing that, the
/// one line that starts with its words.
pub fn find(lines: &[&str], range: Range<usize>, anchor: &str) -> Vec<usize> {
    let anchor = anchor.trim();
    let whole: Vec<usize> = range.clone().filter(|&at| lines[at].trim() == anchor).collect();
    if !whole.is_empty() {
        return whole;
    }
    let starts = |line: &str| {
        let rest = line.trim_start().strip_prefix(anchor);
        rest.is_some_and(|rest| !(anchor.ends_with(is_in_word) && rest.starts_with(is_in_word)))
    };
    Vec::from_iter(only(range.filter(|&at| starts(lines[at]))))
}

/// The one line in `range` that has `hint` in it.
pub fn containing(lines: &[&str], range: Range<usize>, hint: &str) -> Option<usize> {
    only(range.filter(|&at| lines[at].contains(hint.trim())))
}

/// The blocks that the last anchor opens, where each anchor is inside a block of the one before.
pub fn nested(lines: &[&str], anchors: &[String]) -> Result<Vec<Range<usize>>, String> {
    let mut blocks = Vec::from_iter(Some(0..lines.len()));
    let mut outer: Option<&str> = None;
    for anchor in anchors {
        let mut inner = Vec::new();
        for range in blocks {
            let inside = range.start + usize::from(outer.is_some())..range.end;
            let mut found = find(lines, inside.clone(), anchor);
            if found.is_empty() {
                found.extend(containing(lines, inside, anchor));
            }
            inner.extend(found.into_iter().map(|at| block(&lines[..range.end], at)));
        }
        if inner.is_empty() {
            let place = outer.map_or("the file".to_owned(), |outer| text::quote(outer.trim()));
            return Err(format!("is under {}, which is not one line of {place}", text::quote(anchor.trim())));
        }
        inner.sort_by_key(|block| block.start);
        inner.dedup_by_key(|block| block.start);
        (blocks, outer) = (inner, Some(anchor.as_str()));
    }
    Ok(blocks)
}

/// The line at `start` and what belongs to it, judged by indentation.
///
/// It ends at a line that is indented no further, if that starts with the same word, as the next
/// `class` or `##` does, or is a statement after an indented body. Brackets and labels end nothing.
pub fn block(lines: &[&str], start: usize) -> Range<usize> {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let (depth, first_word) = (indent(lines[start]), lines[start].split_whitespace().next());
    let mut has_body = false;
    for (at, line) in lines.iter().enumerate().skip(start + 1) {
        let words = line.trim();
        if words.is_empty() {
            continue;
        }
        let is_statement = words.starts_with(is_in_word) && words.contains([' ', '(']);
        if indent(line) > depth {
            has_body = true;
        } else if words.split_whitespace().next() == first_word || (has_body && is_statement) {
            return start..at;
        }
    }
    start..lines.len()
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

pub fn only<T>(items: impl IntoIterator<Item = T>) -> Option<T> {
    let mut items = items.into_iter();
    items.next().filter(|_| items.next().is_none())
}
