//! The code of the processes that the jailer starts. None of it has any privilege of its own.
//!
//! A job's supervisor serves the broker: `supervisor/step.rs` tells the life of a step from top to bottom.
//! `step/` is what runs inside the sandbox, just before the step's program.

mod authority;
pub mod cgroup;
mod git_reader;
mod jailer;
mod outside;
mod plans;
pub mod seccomp;
mod step;
mod supervisor;

pub use git_reader::GitReader;
pub use jailer::connect_reviewer;
pub use plans::{answer as answer_about_plans, move_into_stores as move_plans_into_stores};
pub use step::{PATH, run as run_step};
pub use supervisor::serve as supervise;
pub use writ_jailer::sandbox::SYSTEM;
pub use writ_jailer::{changeable_part, landlock_abi, links_on_the_way};

use writ_ipc::Layout;

/// What the jailer needs to know of an instance.
pub fn paths(layout: &Layout) -> writ_jailer::Paths {
    let layout = Layout::new(layout.root().canonicalize().unwrap_or_else(|_| layout.root().to_owned()));
    let installed = std::fs::canonicalize(writ_ipc::layout::INSTALLED).ok();
    writ_jailer::Paths {
        root: layout.root().to_owned(),
        installed: installed.filter(|installed| installed != layout.root()),
        instance: layout.instance_file(),
        issuer_keys: layout.issuer_keys_file(),
        notifier: layout.notifier_file(),
        private: layout.launcher_private(),
    }
}
