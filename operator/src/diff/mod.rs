//! What a job changed, file by file.

mod files;
mod unified;

pub use files::{File, Files};
pub use unified::{LineKind, Lines, Unified};
