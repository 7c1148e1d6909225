//! What may be done at all: grants, stops and secrets.

pub mod grants;
pub mod secrets;
pub mod stops;
pub mod trust;
