//! All that touches workspace files.
//!
//! A [`Tree`] knows the workspace between steps. After a step it reads the view's upper layer into a
//! [`ChangeSet`], which [`Plans`] stages, commits and can undo. A [`Draft`] is a private copy of a workspace.

mod changes;
mod draft;
mod folder;
pub mod git;
pub mod hooks;
pub mod links;
mod merge;
pub mod moment;
pub mod name;
pub mod node;
pub mod pattern;
mod plan;
pub mod privileged;
mod roots;
pub mod scope;
mod shown;
pub mod survey;
mod tree;

pub use changes::{ChangeSet, GitFacts, Touched, Uppers};
pub use draft::{Draft, Following};
pub use plan::{Origin, Plans};
pub use roots::open_directory;
pub use shown::Shown;
pub use tree::{Began, Mirror, Tree};

use std::io;
use std::path::Path;
use writ_protocol::{Code, Refusal};

/// The refusal for a failure to read or write `path` in the workspace.
fn failed<E: Into<io::Error>>(path: &Path) -> impl Fn(E) -> Refusal {
    move |error| {
        let message = format!("{}: {}.", name::quote(path), error.into());
        Refusal::new(Code::StorageUnavailable, message, "Ask the operator to mend the cause, then try again.")
    }
}

/// The refusal for files that someone else has changed.
fn conflict<'a>(paths: impl IntoIterator<Item = &'a Path>) -> Refusal {
    let message = format!("Someone else changed {} meanwhile, so nothing was applied.", name::list(paths));
    Refusal::new(Code::Conflict, message, "Look at the files as they are now, then try again.")
}
