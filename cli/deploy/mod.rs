//! Installing writ on a machine, and checking that it is sound.

mod accounts;
mod doctor;
mod install;
mod package;
pub mod page_units;
mod self_test;
pub mod system;
mod uninstall;

use crate::context::{Context, print};
use anyhow::Result;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Set writ up as a hardened system service, or upgrade it
    ///
    /// Makes the accounts writ-issuer, writ-broker and writ-web, the keys and /var/lib/writ, starts both
    /// services, and runs a step to prove that they work. An executable that did not come from a
    /// package is copied to /usr/local/bin. Running it again keeps keys, grants and the journal,
    /// and restarts the services only if they changed. Needs root.
    Install(install::Install),
    /// Stop the installed services and remove what `writ install` added
    ///
    /// Keys, journal and secrets stay in /var/lib/writ, unless --purge. Workspaces are never touched.
    Uninstall {
        /// Also delete /var/lib/writ and writ's accounts
        #[arg(long)]
        purge: bool,
    },
    /// Check the kernel, the instance, and whatever would let an agent around writ
    ///
    /// Changes nothing. Each finding has its remedy, and the exit status is 1 when something needs
    /// attention. Any user can run it; root sees the most.
    Doctor {
        /// Also judge this user as an agent, as before installing
        #[arg(long, value_name = "USER")]
        agent: Option<String>,
    },
    /// Print completions for a shell
    #[command(hide = true)]
    Completions { shell: clap_complete::Shell },
    /// Write the executable, units, man pages and completions under a prefix
    #[command(hide = true)]
    Package { prefix: PathBuf },
    /// Try to make a sandbox's namespaces, for `writ doctor`
    #[command(hide = true)]
    ProbeNamespaces,
}

impl Command {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        match self {
            Self::Install(install) => return install.run(context),
            Self::Uninstall { purge } => return uninstall::run(context, purge),
            Self::Doctor { agent } => return doctor::run(context, agent.as_deref()),
            Self::Completions { shell } => print(&String::from_utf8(package::completions(shell))?)?,
            Self::Package { prefix } => drop(package::write(&prefix)?),
            Self::ProbeNamespaces => doctor::kernel::enter_namespaces()?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
