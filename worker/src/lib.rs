//! The launcher, its supervisors and the sandbox.

mod git_reader;
mod launcher;
mod outside;
mod sandbox;
mod supervisor;
mod sys;
mod trusted;

pub use git_reader::GitReader;
pub use launcher::launch;
pub use sandbox::reader::confine as confine_git_reader;
pub use sandbox::{SYSTEM, cgroup};
pub use supervisor::PATH;
pub use sys::landlock_abi;
pub use trusted::{changeable_part, links_on_the_way};
