//! Secrets, sign-ins and the notifier.

mod callback;
mod copies;
mod host_keys;
mod login;
mod notify;
mod store;

use crate::context::{Context, say};
use anyhow::Result;
use std::process::ExitCode;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Keep credentials that steps can use and agents cannot see
    #[command(subcommand)]
    Secret(Secret),
    /// Be told when a job waits for you, fails or is missed
    #[command(subcommand)]
    Notify(notify::Command),
}

#[derive(clap::Subcommand)]
pub enum Secret {
    /// Store or rotate a secret, read from standard input
    ///
    /// Jobs that use it need no new grant. Without --for, it keeps the receivers that it has.
    Set(store::Set),
    /// List secrets, without their values
    #[command(alias = "ls")]
    List,
    /// Delete a secret
    #[command(alias = "remove")]
    Rm { name: String },
    /// Get a secret by signing in with a browser (OAuth 2 with PKCE)
    ///
    /// It lasts at most 30 days. To sign in again, give only its name.
    Login(Box<login::SignIn>),
    /// Stop using a sign-in, and delete it once the server confirms that it is revoked
    Logout(login::SignOut),
}

impl Command {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        match self {
            Self::Secret(Secret::Set(set)) => set.run(context),
            Self::Secret(Secret::List) => store::list(context),
            Self::Secret(Secret::Rm { name }) => store::remove(context, name),
            Self::Secret(Secret::Login(sign_in)) => sign_in.run(context),
            Self::Secret(Secret::Logout(sign_out)) => sign_out.run(context),
            Self::Notify(command) => command.run(context),
        }
    }
}
