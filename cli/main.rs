//! The `writ` executable: the operator's commands, the agent's side, and the start of each role.

mod agent;
mod context;
mod deploy;
mod jobs;
mod logging;
mod operate;
mod pager;
mod progress;
mod roles;
mod secrets;
mod signals;
mod throwaway;
mod web;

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
    Web(web::Command),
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
    run(cli.command, &context).unwrap_or_else(|error| context.report(&error))
}

fn run(command: Command, context: &Context) -> anyhow::Result<ExitCode> {
    // The roles that `writ up` or a service manager starts set their signals up by themselves.
    if matches!(command, Command::Roles(roles::Command::Up(_))) || !matches!(command, Command::Roles(_)) {
        signals::restore()?;
    }
    match command {
        Command::Jobs(command) => command.run(context),
        Command::Operate(command) => command.run(context),
        Command::Secrets(command) => command.run(context),
        Command::Web(command) => command.run(context),
        Command::Agent(command) => command.run(context),
        Command::Deploy(command) => command.run(context),
        Command::Roles(command) => command.run(context),
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    /// A command's arguments are added only when it is called, and clap then takes a doc comment on
    /// their struct, or on one flattened into it, for the command's description.
    #[test]
    fn each_command_describes_itself_as_the_list_of_commands_does() {
        for listed in super::Cli::command().get_subcommands().filter(|command| !command.is_hide_set()) {
            let mut called = listed.clone();
            called.build();
            assert!(listed.get_about().is_some(), "{}", listed.get_name());
            assert_eq!(called.get_about(), listed.get_about(), "{}", listed.get_name());
        }
    }
}
