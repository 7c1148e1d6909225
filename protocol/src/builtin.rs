//! The file steps that every job with a workspace has.

use crate::params::{Kind, Param};
use std::collections::BTreeMap;

/// The most text that one parameter of a built-in step can carry, in characters.
pub const MAX_CONTENT: u64 = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Builtin {
    Read,
    List,
    Search,
    Write,
    Edit,
    Patch,
    Move,
    Delete,
}

impl Builtin {
    pub const ALL: [Self; 8] = [
        Self::Read,
        Self::List,
        Self::Search,
        Self::Write,
        Self::Edit,
        Self::Patch,
        Self::Move,
        Self::Delete,
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|builtin| builtin.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "file.read",
            Self::List => "file.list",
            Self::Search => "file.search",
            Self::Write => "file.write",
            Self::Edit => "file.edit",
            Self::Patch => "file.patch",
            Self::Move => "file.move",
            Self::Delete => "file.delete",
        }
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::Read => {
                "Read a file, with its digest. offset is the first line, from 1; limit counts lines."
            }
            Self::List => "List the files under a directory, or those that match a glob.",
            Self::Search => "Find the lines that match a regular expression.",
            Self::Write => "Create or replace a file.",
            Self::Edit => "Replace the one place where a file has the text `old`.",
            Self::Patch => "Apply a unified diff, whole or not at all.",
            Self::Move => "Rename a file or directory.",
            Self::Delete => "Delete a file or directory.",
        }
    }

    pub fn changes_files(self) -> bool {
        !matches!(self, Self::Read | Self::List | Self::Search)
    }

    pub fn params(self) -> BTreeMap<String, Param> {
        let path = || Param::new(Kind::Path);
        let text = |max_length| Param::new(Kind::String { pattern: None, max_length });
        let count = || Param::new(Kind::Integer { min: Some(0), max: None }).optional();
        let mut params = match self {
            Self::Read => vec![("path", path()), ("offset", count()), ("limit", count())],
            Self::List => vec![("path", path().optional()), ("glob", text(1024).optional())],
            Self::Search => vec![("pattern", text(1024)), ("path", path().optional())],
            Self::Write => vec![("path", path()), ("content", text(MAX_CONTENT))],
            Self::Edit => vec![("path", path()), ("old", text(MAX_CONTENT)), ("new", text(MAX_CONTENT))],
            Self::Patch => vec![("patch", text(MAX_CONTENT))],
            Self::Move => vec![("from", path()), ("to", path())],
            Self::Delete => vec![("path", path())],
        };
        if self.changes_files() {
            params.push(("expected_digest", text(80).optional()));
        }
        params.into_iter().map(|(name, param)| (name.to_owned(), param)).collect()
    }
}
