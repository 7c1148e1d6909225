//! The `writ` executable: the operator's commands, the agent's side, and the start of each role.

mod agent;
mod context;
mod deploy;
mod jobs;
mod operate;
mod progress;
mod roles;
mod secrets;

use clap::{Parser, Subcommand};
use context::Context;
use std::process::ExitCode;

/// Hand an AI agent a bounded job and walk away.
///
/// You sign what the job may do, the kernel enforces it, every effect has a receipt, and "done"
/// needs proof. Try `writ demo` first. Commands find their instance through WRIT_DIR.
#[derive(Parser)]
#[command(name = "writ", version)]
struct Cli {
    /// Print data as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Jobs(jobs::Command),
    #[command(flatten)]
    Operate(operate::Command),
    #[command(flatten)]
    Secrets(secrets::Command),
    #[command(flatten)]
    Agent(agent::Command),
    #[command(flatten)]
    Deploy(deploy::Command),
    #[command(flatten)]
    Roles(roles::Command),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let context = Context { layout: writ_ipc::Layout::from_env(), json: cli.json };
    if cli.json {
        progress::hide();
    }
    let result = match cli.command {
        Command::Jobs(command) => command.run(&context),
        Command::Operate(command) => command.run(&context),
        Command::Secrets(command) => command.run(&context),
        Command::Agent(command) => command.run(&context),
        Command::Deploy(command) => command.run(&context),
        Command::Roles(command) => command.run(&context),
    };
    result.unwrap_or_else(|error| context.report(&error))
}
