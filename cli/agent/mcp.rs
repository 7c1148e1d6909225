//! `writ mcp`.

use crate::context::Context;
use anyhow::{Context as _, Result};
use serde::Deserialize;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use writ_ipc::Layout;
use writ_mcp_front::{Compat, Options};
use writ_protocol::report::Mode;

// Which tools a connection has.
#[derive(Clone, Copy, Default, clap::Args)]
pub struct Offer {
    /// Narrow what the agent may do here: full, runner or observer
    #[arg(long, default_value = "full")]
    pub mode: Mode,
    /// Add an older system's tool names: openfunction, hermespec or omh
    #[arg(long, value_name = "NAME")]
    pub compat: Option<Compat>,
}

#[derive(clap::Args)]
pub struct Mcp {
    /// Never set MCP's isError; Hermes needs this, or three refusals lock its tools for a minute
    #[arg(long)]
    soft_errors: bool,
    /// Let a host's cancellation end only its wait; work_cancel still stops the step
    #[arg(long)]
    detach_on_cancel: bool,
    #[command(flatten)]
    offer: Offer,
    /// Take `dir`, `mode` and `compat` from this JSON file, if it exists
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
}

/// For the portable plugin, whose command line is the same in every profile.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    dir: Option<PathBuf>,
    mode: Mode,
    compat: Option<Compat>,
}

impl Mcp {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let settings = self.settings.as_deref().map(read).transpose()?.unwrap_or_default();
        let layout = settings.dir.map_or_else(|| context.layout.clone(), Layout::new);
        let options = Options {
            soft_errors: self.soft_errors,
            detach_on_cancel: self.detach_on_cancel,
            mode: if self.offer.mode == Mode::Full { settings.mode } else { self.offer.mode },
            compat: self.offer.compat.or(settings.compat),
        };
        if io::stdin().is_terminal() {
            eprintln!("writ: waiting for an MCP client. To call a tool by hand, use `writ call work_list`.");
        }
        super::block_on(async { Ok(writ_mcp_front::serve(layout, options).await?) })?;
        Ok(ExitCode::SUCCESS)
    }
}

fn read(path: &Path) -> Result<Settings> {
    let settings = match std::fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Settings::default()),
        text => text.and_then(|text| Ok(serde_json::from_str(text.trim_start_matches('\u{feff}'))?)),
    };
    settings.with_context(|| format!("The settings in {} cannot be read", path.display()))
}
