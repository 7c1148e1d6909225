//! What writ's processes share: framing, peer identity, the instance directory and the clock.

pub mod client;
pub mod files;
pub mod layout;
pub mod link;
mod namespace;
pub mod session;
pub mod socket;
pub mod wire;

pub use layout::Layout;
pub use writ_core::{clock, fault, random};
