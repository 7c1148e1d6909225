//! The broker's dealings with the launcher: sessions, and the output that comes through them.

pub mod descriptors;
pub mod output;
pub mod session;
pub mod terminal;
