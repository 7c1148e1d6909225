//! Changing text by a diff or a replacement. Pure.
//!
//! A diff that git or diff made is applied as they would apply it, byte for byte. In one that a model
//! wrote, line numbers and counts are hints, and line ends follow the file. Either way the lines must
//! be there, a change that could mean two places is refused, and untouched lines keep every byte.

mod anchors;
mod apply;
mod names;
mod parse;
mod place;
mod replace;

pub use apply::apply;
pub use parse::parse;
pub use replace::{Replaced, replace};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FilePatch {
    pub form: Form,
    /// `None` for a new file.
    from: Option<String>,
    /// `None` for a deleted one.
    to: Option<String>,
    /// What stands before each name, such as `a/` and `b/`, if the patch shows that.
    prefixes: Option<(String, String)>,
    /// Whether two names mean a rename or a copy. In a plain diff, one is a backup of the other.
    pub renames: bool,
    pub copies: bool,
    /// Whether its header has git's `index` line or diff's time stamps.
    stamped: bool,
    /// Whether git's `index` line says that the file was empty.
    was_empty: bool,
    /// Which commit it belongs to, in a patch of several.
    pub commit: usize,
    pub executable: Option<bool>,
    hunks: Vec<Hunk>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Form {
    /// Starts with `---` and `+++`.
    #[default]
    Unified,
    /// Starts with `diff --git`.
    Git,
    /// Starts with a line such as `*** Update File:`, as the patches of Codex and Hermes do.
    Directive,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Hunk {
    position: Position,
    /// Followed by `*** End of File`.
    ends_file: bool,
    lines: Vec<Line>,
}

/// What a hunk's `@@` lines say about its place.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Position {
    Unstated,
    /// `@@ -START,COUNT +START,COUNT @@ HEADING`. `counted` says that both counts are right.
    Numbered {
        start: usize,
        counted: bool,
        heading: String,
    },
    /// Codex's `@@ LINE`: a line that comes before the hunk.
    Anchor(String),
    /// Hermes's `@@ TEXT @@`: a part of a line near the hunk.
    Hint(String),
    /// Several `@@` lines, each of which names something inside the one before.
    Nested(Vec<String>),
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
    /// Whether git or diff made it, so that each of its numbers and bytes is meant.
    pub fn is_verbatim(&self) -> bool {
        self.stamped && self.hunks.iter().all(Hunk::is_counted)
    }

    pub fn has_hunks(&self) -> bool {
        !self.hunks.is_empty()
    }

    /// Whether a line that it keeps or removes starts with a byte order mark.
    pub fn expects_bom(&self) -> bool {
        self.hunks.iter().flat_map(Hunk::old_lines).any(|line| line.text.starts_with('\u{feff}'))
    }
}

impl Hunk {
    /// The lines that the file must have.
    fn old_lines(&self) -> impl Iterator<Item = &Line> {
        self.lines.iter().filter(|line| line.sign != '+')
    }

    fn only_adds(&self) -> bool {
        self.old_lines().next().is_none()
    }

    fn is_counted(&self) -> bool {
        matches!(self.position, Position::Numbered { counted: true, .. })
    }

    /// How many lines of context come before its first change, and after its last.
    fn context(&self) -> (usize, usize) {
        let is_context = |line: &&Line| line.sign == ' ';
        (
            self.lines.iter().take_while(is_context).count(),
            self.lines.iter().rev().take_while(is_context).count(),
        )
    }
}

impl Line {
    fn has_return(&self) -> bool {
        self.text.ends_with('\r')
    }
}

#[cfg(test)]
mod tests;
