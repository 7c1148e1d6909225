//! `writ connections`: each connected host of an agent, and which of its tools go around writ.

use super::hosts::Host;
use super::record::Record;
use super::user::User;
use crate::context::Context;
use anyhow::Result;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use writ_ipc::files;
use writ_protocol::text;

#[derive(clap::Args)]
pub struct Connections {
    /// Under sudo, whose hosts, when there are several agents
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Connection {
    pub host: Host,
    pub home: PathBuf,
    /// The job in whose shell the host's terminal should run.
    pub terminal: Option<String>,
    #[serde(flatten)]
    pub exposure: Exposure,
}

/// What a host's configuration says of it.
#[derive(Default, Serialize, Deserialize)]
pub struct Exposure {
    /// The tools that writ neither bounds nor records.
    pub around: Vec<String>,
    /// Where the configuration no longer is as `writ connect` leaves it.
    pub faults: Vec<String>,
}

impl Connection {
    /// `None` if the host in `home` is not connected.
    pub fn find(host: Host, home: &Path) -> Option<Self> {
        let mut terminal = None;
        let exposure = Record::read(home).and_then(|record| {
            terminal = record.terminal.as_ref().map(|terminal| terminal.job.clone());
            host.exposure(home, &record)
        });
        let was_connected = Record::path(home).exists();
        let exposure = match exposure {
            Ok(Some(exposure)) => exposure,
            _ if !was_connected => return None,
            Ok(None) => Exposure::unknown("its configuration no longer names writ".to_owned()),
            Err(error) => Exposure::unknown(format!("{error:#}")),
        };
        Some(Self { host, home: home.to_owned(), terminal, exposure })
    }

    /// Not safe for a terminal yet.
    pub fn describe(&self) -> String {
        let confined = self.terminal.as_ref().filter(|_| self.exposure.faults.is_empty());
        let confined = confined.map(|job| format!("Its terminal and file tools run in the job `{job}`. "));
        let around = match self.exposure.around.as_slice() {
            [] => "No tool that writ knows of goes around it.".to_owned(),
            around => format!("These run on the host, around writ: {}.", around.join("; ")),
        };
        format!("{} in {}: {}{around}", self.host.title(), self.home.display(), confined.unwrap_or_default())
    }
}

impl Exposure {
    fn unknown(fault: String) -> Self {
        Self { around: vec!["perhaps all of its tools".to_owned()], faults: vec![fault] }
    }
}

impl Connections {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let user = User::assume(context, self.agent.as_deref())?;
        let mut homes = Elsewhere::read(&user).homes;
        for &host in Host::value_variants() {
            for home in [host.usual_home(&user), host.home_from_environment()].into_iter().flatten() {
                homes.extend(host.profiles(&home).into_iter().map(|home| (host, home)));
            }
        }
        let connections: Vec<_> =
            homes.iter().filter_map(|(host, home)| Connection::find(*host, home)).collect();
        context.show(&connections, || {
            let mut words = String::new();
            for connection in &connections {
                words += &format!("{}\n", text::visible(&connection.describe()));
                for fault in &connection.exposure.faults {
                    words += &format!("    Run `writ connect` again: {}.\n", text::visible(fault));
                }
            }
            if connections.is_empty() {
                words = format!(
                    "`{}` has no connected host. `writ connect` connects one.",
                    text::visible(&user.name)
                );
            }
            words
        })
    }
}

/// The hosts that were connected outside their usual directories.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Elsewhere {
    format: u32,
    homes: BTreeSet<(Host, PathBuf)>,
}

impl Elsewhere {
    const FORMAT: u32 = 1;

    fn path(user: &User) -> Option<PathBuf> {
        Some(user.home.as_ref()?.join(".local/state/writ/hosts.json"))
    }

    fn read(user: &User) -> Self {
        let read = Self::path(user).and_then(|path| files::read_versioned(&path, Self::FORMAT).ok());
        read.unwrap_or(Self { format: Self::FORMAT, homes: BTreeSet::new() })
    }

    pub fn remember(user: &User, host: Host, home: &Path) -> Result<()> {
        let (mut list, Some(path)) = (Self::read(user), Self::path(user)) else { return Ok(()) };
        let is_usual =
            host.usual_home(user).is_some_and(|usual| host.profiles(&usual).iter().any(|at| at == home));
        if !is_usual && list.homes.insert((host, home.to_owned())) {
            std::fs::create_dir_all(path.with_file_name("")).map_err(files::at(&path))?;
            files::replace(&path, &serde_json::to_vec(&list)?, 0o600)?;
        }
        Ok(())
    }
}
