//! The agent's side: the MCP server, and connecting hosts to it.

mod call;
mod connect;
mod demo;
mod import;
mod mcp;
mod sh;

pub use connect::Connection;

use crate::context::Context;
use anyhow::Result;
use std::process::ExitCode;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Watch one job go from review to diff, in a temporary instance
    Demo {
        /// Instead, leave the instance running with its page, and something of each kind in its inbox
        #[arg(long)]
        web: bool,
    },
    /// Give an agent's host writ's tools: shows the change, asks, keeps a backup, and tests it
    Connect(connect::Connect),
    /// Take back all that `writ connect` did to a host
    Disconnect(connect::Disconnect),
    /// List an agent's connected hosts, and which of their tools go around writ
    Connections(connect::Connections),
    /// Print the lines that give Hermes writ's tools, for its config.yaml
    HermesConfig(connect::HermesConfig),
    /// Serve the agent's tools over MCP, on standard input and output
    Mcp(mcp::Mcp),
    /// Call one of the agent's tools and print its result
    ///
    /// Exits with 1 when the result's `ok` is false. Ctrl-C stops the step or check that the call started.
    Call(call::Call),
    /// Run one command in a job's shell, as the agent
    ///
    /// Standard input, the output and the exit status pass through. 125 means that writ refused the command, or ended
    /// it at a limit. This starts an attempt if none is open.
    Sh(sh::Sh),
    /// List the agent's tools; with --json, their schemas and the subagent roles too
    Tools(call::Tools),
    /// Turn another system's configuration into job files
    #[command(subcommand)]
    Import(import::Import),
}

impl Command {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        match self {
            Self::Demo { web: false } => demo::run(context),
            Self::Demo { web: true } => demo::web::run(context),
            Self::Connect(command) => command.run(context),
            Self::Disconnect(command) => command.run(context),
            Self::Connections(command) => command.run(context),
            Self::HermesConfig(command) => command.run(context),
            Self::Import(command) => command.run(context),
            Self::Mcp(command) => command.run(context),
            Self::Call(command) => command.run(context),
            Self::Sh(command) => command.run(context),
            Self::Tools(command) => command.run(context),
        }
    }
}

/// Runs `work` on this thread, and leaves at once when it is done: a read of standard input
/// cannot be interrupted, and a task that ran on would take the shutdown for a cancellation.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}
