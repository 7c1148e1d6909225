//! Grants, jobs, receipts and messages, and the checks on them. No I/O.

pub mod amendment;
pub mod audit;
pub mod bounded;
pub mod builtin;
pub mod grant;
pub mod ids;
pub mod instance;
pub mod issuing;
pub mod job;
pub mod jobfile;
pub mod keys;
pub mod launch;
pub mod mcp;
pub mod net;
pub mod now;
pub mod operator;
pub mod page;
pub mod params;
pub mod passkey;
pub mod receipt;
pub mod report;
pub mod roles;
pub mod rules;
pub mod secret;
pub mod shell;
pub mod text;
pub mod tools;

pub use writ_core::{Code, Digest, Refusal, Timestamp, digest, envelope, later, refusal};

/// Whole seconds from `from` to `to`; zero when `to` is not later.
pub fn seconds_between(from: Timestamp, to: Timestamp) -> u64 {
    u64::try_from(to.duration_since(from).as_secs()).unwrap_or(0)
}
