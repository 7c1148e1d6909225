//! The tools that a connection offers. The list needs no broker and never changes.

use crate::Compat;
use serde::Serialize;
use serde_json::Value;
use writ_protocol::report::Mode;
use writ_protocol::tools::{CATALOG, Tool};

#[derive(Clone, Debug, Serialize)]
pub struct Listed {
    pub name: &'static str,
    pub description: &'static str,
    pub schema: Value,
    pub read_only: bool,
}

/// An older system's names come beside writ's own.
pub fn list(mode: Mode, compat: Option<Compat>) -> Vec<Listed> {
    let listed = |tool: &Tool| Listed {
        name: tool.name,
        description: tool.description,
        schema: tool.schema(),
        read_only: only_reads(tool.name),
    };
    let older = compat.into_iter().flat_map(|compat| compat.list(mode));
    CATALOG.iter().filter(|tool| tool.allows(mode)).map(listed).chain(older).collect()
}

/// `state` is open to observers for its reading actions, but it has others.
pub fn only_reads(name: &str) -> bool {
    name != "state" && CATALOG.iter().any(|tool| tool.name == name && tool.mode == Mode::Observer)
}
