//! From a job file to a grant, and all else that needs a person's approval.

mod authorize;
mod grants;
mod keys;
pub mod page;
pub mod resolve;
mod review;
pub mod terminal;
mod trial;

use crate::context::Context;
use anyhow::Result;
use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a job's steps on a throwaway view, and explain what was denied
    Try(trial::Try),
    /// Resolve a job file into a preview, and list the job as not yet granted
    Prepare(authorize::Prepare),
    /// Review a job and sign its grant
    Authorize(authorize::Authorize),
    /// List, show, revoke and renew grants
    #[command(subcommand)]
    Grants(grants::Command),
    /// Show or replace the signing keys
    #[command(subcommand)]
    Keys(keys::Command),
}

impl Command {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        match self {
            Self::Try(command) => command.run(context),
            Self::Prepare(command) => command.run(context),
            Self::Authorize(command) => command.run(context),
            Self::Grants(command) => command.run(context),
            Self::Keys(command) => command.run(context),
        }
    }
}
