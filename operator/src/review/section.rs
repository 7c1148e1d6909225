//! The parts of a review. Their text is as the job wrote it, so whatever shows them must escape it for its medium.

use crate::words;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Section {
    pub heading: String,
    pub entries: Entries,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    /// A term of the job. A row with an empty label continues the one before.
    Row { label: String, text: String },
    /// The author's own prose. It grants nothing, and must not be able to pass for a row.
    Quote(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entries(pub Vec<Entry>);

impl Entries {
    pub(super) fn row(&mut self, label: &str, text: impl Into<String>) {
        self.0.push(Entry::Row { label: label.to_owned(), text: text.into() });
    }

    /// Adds a row of words, unless there are none.
    pub(super) fn list<'a>(&mut self, label: &str, items: impl IntoIterator<Item = &'a String>) {
        let items = words::list(items);
        if !items.is_empty() {
            self.row(label, items);
        }
    }

    pub(super) fn quote(&mut self, prose: &str) {
        if !prose.is_empty() {
            self.0.push(Entry::Quote(prose.to_owned()));
        }
    }

    pub(super) fn under(self, heading: impl Into<String>) -> Section {
        Section { heading: heading.into(), entries: self }
    }
}
