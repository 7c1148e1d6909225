//! What waits for a person.

pub mod contracts;
pub mod questions;
