//! The launcher, the sandbox, built-in steps, digests and the commit.

mod files;
mod launcher;
mod outside;
mod sandbox;
mod supervisor;
mod sys;

pub use files::{changeable_part, survey};
pub use launcher::launch;
pub use sandbox::SYSTEM;
pub use supervisor::PATH;
pub use sys::landlock_abi;
