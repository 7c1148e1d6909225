//! Grants, jobs, receipts and messages, and the checks on them. No I/O.

pub mod audit;
pub mod bounded;
pub mod builtin;
pub mod digest;
pub mod envelope;
pub mod grant;
pub mod ids;
pub mod instance;
pub mod issuing;
pub mod job;
pub mod jobfile;
pub mod keys;
pub mod launch;
pub mod net;
pub mod operator;
pub mod params;
pub mod receipt;
pub mod refusal;
pub mod report;
pub mod roles;
pub mod rules;
pub mod secret;
pub mod text;
pub mod tools;

pub use digest::Digest;
pub use jiff::Timestamp;
pub use refusal::{Code, Refusal};

/// `seconds` after `time`, or the end of time if that is sooner.
pub fn later(time: Timestamp, seconds: u64) -> Timestamp {
    time.checked_add(std::time::Duration::from_secs(seconds)).unwrap_or(Timestamp::MAX)
}

/// Whole seconds from `from` to `to`; zero when `to` is not later.
pub fn seconds_between(from: Timestamp, to: Timestamp) -> u64 {
    u64::try_from(to.duration_since(from).as_secs()).unwrap_or(0)
}
