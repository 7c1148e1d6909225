//! All of writ that runs with privilege once the roles have started.
//!
//! The *launcher* forks one *jailer* for each session of the broker's. The jailer verifies the grant and starts a
//! *supervisor*, which has no privilege and does the session's work. From then on the jailer only answers the
//! supervisor's [requests](requests::Request). It passes descriptors, and reads no workspace file and no output.
//!
//! Start with `session.rs` and the table in `requests.rs`. Each wall has a file in `sandbox/`.

mod authority;
mod bound;
pub mod channel;
mod design;
pub mod disk;
mod helpers;
mod hidden;
mod inspect;
mod launcher;
mod reach;
pub mod requests;
pub mod sandbox;
mod sandboxes;
mod session;
mod slot;
pub mod store;
mod sys;
mod terms;
mod trusted;

pub use authority::Authorization;
pub use helpers::reader::confine_in_command as confine_git_reader;
pub use helpers::workspace::{NOT_OPENED, Storage, Supervision, WorkspaceAccess};
pub use launcher::{Paths, Programs, launch};
pub use sys::{landlock_abi, readable};
pub use trusted::{changeable_part, links_on_the_way};
