//! What writ's processes share: framing, peer identity, the instance directory and the clock.

pub mod client;
pub mod clock;
pub mod fault;
pub mod files;
pub mod layout;
pub mod link;
pub mod random;
pub mod session;
pub mod socket;
pub mod wire;

pub use layout::Layout;
