//! MCP to broker messages. It runs as the agent's user, and holds no state and no authority.

mod backlog;
mod broker;
mod catalog;
mod compat;
mod images;
mod input;
mod server;
mod stdio;

pub use broker::{Broker, Caller};
pub use catalog::{Listed, list};
pub use compat::Compat;
pub use server::{Options, serve};

/// Whether a tool's result says `ok`.
pub fn is_ok(result: &serde_json::Value) -> bool {
    result["ok"] == true
}
