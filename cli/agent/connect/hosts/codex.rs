//! Codex: an MCP server whose tools need no approval.

use super::{Executable, other_servers, read};
use crate::agent::connect::formats::Format;
use crate::agent::connect::setup::{Entry, Setup};
use crate::agent::connect::survey::Exposure;
use anyhow::Result;
use serde_json::json;
use std::path::Path;
use writ_protocol::report::Mode;
use writ_protocol::tools::MAX_WAIT;

const CONFIG: &str = "config.toml";

pub fn setup(home: &Path, writ: &Executable, mode: Mode) -> Setup {
    let mut server = writ.server(&[], mode);
    // The grant is the approval. Without this, `codex exec` cancels each call that changes something.
    server["default_tools_approval_mode"] = json!("approve");
    server["tool_timeout_sec"] = json!(MAX_WAIT + 60);
    Setup::new(home).config(
        home.join(CONFIG),
        Format::Toml,
        vec![Entry::Own(&["mcp_servers", "writ"], server)],
    )
}

pub fn exposure(home: &Path) -> Result<Option<Exposure>> {
    let servers = &read(&home.join(CONFIG), Format::Toml)?["mcp_servers"];
    let mut around =
        vec!["its shell and apply_patch, in Codex's own sandbox".to_owned(), "web search".to_owned()];
    around.extend(other_servers(servers));
    Ok(servers.get("writ").map(|_| Exposure { around, faults: Vec::new() }))
}
