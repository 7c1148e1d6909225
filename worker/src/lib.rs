//! The launcher, the sandbox, built-in steps, digests and the commit.

pub mod files;

pub use files::survey;
