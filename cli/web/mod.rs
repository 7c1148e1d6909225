//! Setting up the owner's page, and the passkeys that decide on it.

mod enable;
mod passkey;

pub use enable::free_port_warning;

use crate::context::Context;
use anyhow::Result;
use std::process::ExitCode;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Turn the owner's page on or off (needs root)
    #[command(subcommand)]
    Web(enable::Command),
    /// Enrol, list and remove the passkeys that sign in to the page and approve there
    #[command(subcommand)]
    Passkey(passkey::Command),
}

impl Command {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        match self {
            Self::Web(command) => command.run(context),
            Self::Passkey(command) => command.run(context),
        }
    }
}
