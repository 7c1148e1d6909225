//! Changing text by a diff or a replacement, as models write them. Pure.
//!
//! Line numbers and counts are taken as hints, since models get them wrong. The lines themselves
//! must be there, and a change that could fit two places is refused. Untouched lines keep every byte.

mod apply;
mod parse;

pub use apply::{apply, replace};
pub use parse::parse;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FilePatch {
    /// `None` for a new file.
    from: Option<String>,
    /// `None` for a deleted one.
    to: Option<String>,
    /// Whether two names mean a rename or a copy. In a plain diff, one is a backup of the other.
    renames: bool,
    pub copies: bool,
    pub executable: Option<bool>,
    pub hunks: Vec<Hunk>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hunk {
    /// As its header says, from 1.
    start: Option<usize>,
    /// What follows `@@`: a line that comes before it.
    heading: String,
    lines: Vec<Line>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Line {
    /// A space, `-` or `+`.
    sign: char,
    /// With its `\r`, if it has one.
    text: String,
    /// Marked as the last line, with no newline.
    unended: bool,
}

impl FilePatch {
    /// The file to start from and the file to end with, without git's `a/` and `b/`.
    pub fn paths(&self, exists: impl Fn(&str) -> bool) -> (Option<&str>, Option<&str>) {
        let (from, to) = (self.from.as_deref(), self.to.as_deref());
        if self.renames {
            return (from, to);
        }
        let Some((from, to)) = from.zip(to) else {
            return (
                from.map(|it| it.strip_prefix("a/").unwrap_or(it)),
                to.map(|it| it.strip_prefix("b/").unwrap_or(it)),
            );
        };
        let candidates = match from.split_once('/').zip(to.split_once('/')) {
            Some((("a", from), ("b", to))) => vec![to, from],
            Some(((_, inside), (_, same))) if inside == same && from != to => vec![inside, to, from],
            _ => vec![to, from, to.strip_prefix("b/").or(to.strip_prefix("a/")).unwrap_or(to)],
        };
        let adds_only = self.hunks.iter().all(|hunk| hunk.lines.iter().all(|line| line.sign == '+'));
        match candidates.iter().find(|it| exists(it)) {
            Some(path) => (Some(path), Some(path)),
            None => ((!adds_only || self.hunks.is_empty()).then_some(candidates[0]), Some(candidates[0])),
        }
    }
}

#[cfg(test)]
mod tests;
