//! What every interface for operators shares: resolving, narrowing and reviewing a job, putting diffs and events in
//! words, and verifying an audit.
//!
//! This code runs as the operator, and reads the files that a job names. It opens no socket of the instance, prints
//! nothing and asks nothing: the caller passes in what the broker knows, and decides how to show the result.

#![deny(clippy::print_stdout, clippy::print_stderr)]

pub mod audit;
pub mod diff;
pub mod events;
pub mod inbox;
pub mod narrow;
pub mod resolve;
pub mod review;
pub mod reviewer;
pub mod words;
