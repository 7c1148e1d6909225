//! The work: attempts, executions and schedules.

pub mod admission;
pub mod attempts;
pub mod chores;
pub mod discards;
pub mod execution;
pub mod finish;
pub mod held;
pub mod pins;
pub mod proof;
pub mod receipts;
pub mod recovery;
pub mod repeats;
pub mod retention;
pub mod schedule;
pub mod slot;
pub mod transition;
