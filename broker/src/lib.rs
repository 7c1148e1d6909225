//! Admission, attempts, evidence and the journal.
