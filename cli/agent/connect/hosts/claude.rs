//! Claude Code: an MCP server, and a rule that allows its tools.

use super::{Executable, other_servers, read};
use crate::agent::connect::formats::Format;
use crate::agent::connect::setup::{Entry, Setup};
use crate::agent::connect::survey::Exposure;
use crate::agent::connect::user::variable;
use anyhow::Result;
use serde_json::json;
use std::path::{Path, PathBuf};
use writ_protocol::report::Mode;

pub const USUAL_HOME: &str = ".claude";
pub const HOME_VARIABLE: &str = "CLAUDE_CONFIG_DIR";

/// The file with the user's MCP servers is beside the usual directory, but inside one that the variable names.
fn servers_file(home: &Path) -> PathBuf {
    let is_usual = home.ends_with(USUAL_HOME) && variable(HOME_VARIABLE).is_none_or(|named| named != home);
    if is_usual { home.with_file_name(".claude.json") } else { home.join(".claude.json") }
}

pub fn setup(home: &Path, writ: &Executable, mode: Mode) -> Setup {
    let mut server = writ.server(&[], mode);
    server["type"] = json!("stdio");
    let allowed = Entry::Listed(&["permissions", "allow"], "mcp__writ".to_owned());
    Setup::new(home).config(home.join("settings.json"), Format::Json, vec![allowed]).config(
        servers_file(home),
        Format::Json,
        vec![Entry::Own(&["mcpServers", "writ"], server)],
    )
}

pub fn exposure(home: &Path) -> Result<Option<Exposure>> {
    let servers = &read(&servers_file(home), Format::Json)?["mcpServers"];
    let own = "Bash, Read, Write, Edit, the web tools and hooks, under Claude Code's own permissions";
    let mut around = vec![own.to_owned()];
    around.extend(other_servers(servers));
    Ok(servers.get("writ").map(|_| Exposure { around, faults: Vec::new() }))
}
