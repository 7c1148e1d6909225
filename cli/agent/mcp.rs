//! `writ mcp`.

use crate::context::Context;
use anyhow::Result;
use std::io::IsTerminal;
use std::process::ExitCode;
use writ_mcp_front::Options;
use writ_protocol::report::Mode;

#[derive(clap::Args)]
pub struct Mcp {
    /// Never set MCP's isError; Hermes needs this, or three refusals lock its tools for a minute
    #[arg(long)]
    soft_errors: bool,
    /// Narrow what this connection may do: full, runner or observer
    #[arg(long, value_name = "MODE", default_value = "full")]
    mode: Mode,
}

impl Mcp {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        if std::io::stdin().is_terminal() {
            eprintln!("writ: waiting for an MCP client. To call a tool by hand, use `writ call work_list`.");
        }
        let options = Options { soft_errors: self.soft_errors, mode: self.mode };
        super::block_on(async { Ok(writ_mcp_front::serve(context.layout.clone(), options).await?) })?;
        Ok(ExitCode::SUCCESS)
    }
}
