//! The hosts that writ can connect. Each module says what its host needs, and what goes around writ there.

pub mod claude;
pub mod codex;
pub mod hermes;
pub mod openclaw;
pub mod pi;

use super::edits;
use super::formats::Format;
use super::record::{Record, Terminal};
use super::survey::Exposure;
use super::user::{User, variable};
use crate::context::Context;
use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::path::{Path, PathBuf, absolute};
use writ_ipc::layout::INSTALLED;
use writ_protocol::report::{Mode, name_of};

/// What the model is told in a host whose terminal is writ's. `JOB` stands for the job.
const BRIEFING: &str = "Your terminal and file tools work on a private draft, in the sandbox of the writ job `JOB`. \
    The owner's files change only when it lands. When the work is done, call work_verify and then work_finish, with \
    that job. Lines that begin with `writ:` say what was refused or will not land.";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Host {
    Hermes,
    Pi,
    Openclaw,
    Codex,
    Claude,
}

impl Host {
    pub fn title(self) -> &'static str {
        match self {
            Self::Hermes => "Hermes",
            Self::Pi => "Pi",
            Self::Openclaw => "OpenClaw",
            Self::Codex => "Codex",
            Self::Claude => "Claude Code",
        }
    }

    pub fn can_take_a_terminal(self) -> bool {
        matches!(self, Self::Hermes | Self::Pi | Self::Openclaw)
    }

    pub fn usual_home(self, user: &User) -> Option<PathBuf> {
        Some(user.home.as_ref()?.join(match self {
            Self::Hermes => ".hermes",
            Self::Pi => ".pi/agent",
            Self::Openclaw => ".openclaw",
            Self::Codex => ".codex",
            Self::Claude => claude::USUAL_HOME,
        }))
    }

    pub fn home_from_environment(self) -> Option<PathBuf> {
        variable(match self {
            Self::Hermes => "HERMES_HOME",
            Self::Pi => "PI_CODING_AGENT_DIR",
            Self::Openclaw => "OPENCLAW_STATE_DIR",
            Self::Codex => "CODEX_HOME",
            Self::Claude => claude::HOME_VARIABLE,
        })
    }

    /// The directories in `home` that are connected one by one, and `home` itself.
    pub fn profiles(self, home: &Path) -> Vec<PathBuf> {
        let mut profiles = vec![home.to_owned()];
        if self == Self::Hermes {
            let entries = std::fs::read_dir(home.join("profiles")).into_iter().flatten().flatten();
            profiles.extend(entries.map(|entry| entry.path()));
        }
        profiles
    }

    /// `None` if the configuration in `home` does not name writ.
    pub fn exposure(self, home: &Path, record: &Record) -> Result<Option<Exposure>> {
        let has_terminal = record.terminal.is_some();
        match self {
            Self::Hermes => hermes::exposure(home, has_terminal),
            Self::Pi => pi::exposure(home, has_terminal),
            Self::Openclaw => openclaw::exposure(home, record),
            Self::Codex => codex::exposure(home),
            Self::Claude => claude::exposure(home),
        }
    }
}

/// How a host starts this writ, and reaches this instance.
pub struct Executable {
    pub command: String,
    dir: Option<String>,
}

impl Executable {
    pub fn this(context: &Context) -> Result<Self> {
        let text = |path: &Path| {
            let text = path.to_str().with_context(|| format!("{} is not UTF-8.", path.display()))?;
            anyhow::Ok(text.to_owned())
        };
        let dir = text(&absolute(context.layout.root())?)?;
        Ok(Self { command: text(&std::env::current_exe()?)?, dir: (dir != INSTALLED).then_some(dir) })
    }

    /// For a plugin's `settings.json`.
    fn settings(&self, mode: Mode, terminal: Option<&Terminal>) -> Value {
        let dir = self.dir.as_deref().unwrap_or(INSTALLED);
        let mut settings = json!({ "command": self.command, "dir": dir, "mode": mode });
        if let Some(Terminal { job, workspace }) = terminal {
            let briefing = BRIEFING.replace("JOB", job);
            settings["terminal"] = json!({ "job": job, "workspace": workspace, "briefing": briefing });
        }
        settings
    }

    /// The `command`, `args` and `env` of an MCP server. These hosts cancel a call for reasons of their own, such as
    /// a timeout or a new message, and a step with outside effects that was stopped for that would end as unknown.
    fn server(&self, flags: &[&str], mode: Mode) -> Value {
        let mut args: Vec<String> = ["mcp"].iter().chain(flags).map(|&word| word.to_owned()).collect();
        args.push(DETACH.to_owned());
        if mode != Mode::Full {
            args.extend(["--mode".to_owned(), name_of(mode)]);
        }
        let mut server = json!({ "command": self.command, "args": args });
        if let Some(dir) = &self.dir {
            server["env"] = json!({ "WRIT_DIR": dir });
        }
        server
    }
}

const DETACH: &str = "--detach-on-cancel";

/// A configuration that is not there is empty.
fn read(path: &Path, format: Format) -> Result<Value> {
    let text = edits::read(path)?.unwrap_or_default();
    format.parse(&text).with_context(|| format!("{} cannot be read", path.display()))
}

fn has(list: &Value, item: &str) -> bool {
    list.as_array().is_some_and(|items| items.iter().any(|listed| listed == item))
}

/// Names the MCP servers beside writ's, if there are any.
fn other_servers(servers: &Value) -> Option<String> {
    let others =
        servers.as_object()?.iter().filter(|(name, server)| *name != "writ" && server["enabled"] != false);
    let names: Vec<_> = others.map(|(name, _)| name.as_str()).collect();
    (!names.is_empty()).then(|| format!("other MCP servers ({})", names.join(", ")))
}
