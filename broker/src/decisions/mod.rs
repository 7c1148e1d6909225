//! The broker's rules, as pure functions over plain data. The caller reads the clock and the journal, and stores
//! what these functions change.

pub mod access;
pub mod admission;
pub mod attempts;
pub mod attention;
pub mod chores;
pub mod drafts;
pub mod explain;
pub mod grants;
pub mod proof;
pub mod receipts;
pub mod repeats;
pub mod schedule;
pub mod transition;
