//! All of writ that the jailer links. The other crates get it through `writ-protocol` and `writ-ipc`.
//!
//! This runs as root, so nothing belongs here that the jailer could do without.

pub mod clock;
pub mod digest;
pub mod directory;
pub mod envelope;
pub mod fault;
pub mod files;
pub mod instance;
pub mod keys;
pub mod random;
pub mod refusal;
pub mod terms;
pub mod text;

pub use digest::Digest;
pub use jiff::Timestamp;
pub use refusal::{Code, Refusal};

/// `seconds` after `time`, or the end of time if that is sooner.
pub fn later(time: Timestamp, seconds: u64) -> Timestamp {
    time.checked_add(std::time::Duration::from_secs(seconds)).unwrap_or(Timestamp::MAX)
}
