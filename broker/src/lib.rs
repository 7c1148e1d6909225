//! Admission, attempts, evidence and the journal.

pub mod secrets;
