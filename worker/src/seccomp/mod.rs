//! The seccomp wall. It takes no privilege, so each confined process installs its own, before it reads any input.

mod helpers;
mod syscalls;
mod tree;

pub use helpers::for_git_reader;
pub(crate) use helpers::for_workspace_helper;
pub use tree::{compile_ahead, for_programs};

use writ_jailer::sandbox::wall::Wall;

const WALL: Wall = Wall { name: "seccomp", remedy: "writ needs a kernel built with CONFIG_SECCOMP_FILTER." };
