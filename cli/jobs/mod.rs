//! From a job file to a grant, and all else that needs a person's approval.

pub mod allow;
mod apply;
mod authorize;
mod batch;
mod grants;
mod inbox;
mod init;
mod keys;
mod listing;
pub mod page;
mod review;
pub mod terminal;
mod trial;

use crate::context::Context;
use anyhow::Result;
use std::process::ExitCode;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Write a job file that fits the project in this folder, or one from a template
    Init(init::Init),
    /// Run a job's steps on a throwaway view, and explain what was denied
    Try(trial::Try),
    /// Resolve a job file into a preview, and list the job as not yet granted
    Prepare(authorize::Prepare),
    /// Review a job and sign its grant
    Authorize(authorize::Authorize),
    /// Review and sign, at once, those job files in a folder that differ from their grants
    Apply(apply::Apply),
    /// Add a little to a job's grant: a path, a host, a tool, a step, a limit or time
    Allow(Box<allow::Allow>),
    /// List, show, revoke and renew grants
    #[command(subcommand)]
    Grants(grants::Command),
    /// Show or replace the signing keys
    #[command(subcommand)]
    Keys(keys::Command),
    /// Show all that waits for you: proposals, requests, reviews, held steps, unknown outcomes and questions
    Inbox(Box<inbox::Inbox>),
    /// Approve or answer an item in the inbox; a proposal or a request can be narrowed first
    Approve(Box<inbox::Approve>),
    /// Turn down an item in the inbox, and tell the agent why
    Reject(inbox::Reject),
}

impl Command {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        match self {
            Self::Init(command) => command.run(context),
            Self::Inbox(command) => command.run(context),
            Self::Approve(command) => command.run(context),
            Self::Reject(command) => command.run(context),
            Self::Try(command) => command.run(context),
            Self::Prepare(command) => command.run(context),
            Self::Authorize(command) => command.run(context),
            Self::Apply(command) => command.run(context),
            Self::Allow(command) => command.run(context),
            Self::Grants(command) => command.run(context),
            Self::Keys(command) => command.run(context),
        }
    }
}
