//! `writ connect`: shows a change to a host's configuration, makes it on a yes, and tests it.

mod edits;
mod hermes;
mod node;
mod yaml;

pub use hermes::Config as HermesConfig;

use crate::context::Context;
use anyhow::{Context as _, Result, bail, ensure};
use edits::Edits;
use nix::unistd::{self, AccessFlags, Gid, Uid, User};
use serde_json::{Value, json};
use std::io::{self, Write};
use std::path::{Path, PathBuf, absolute};
use std::process::ExitCode;
use tokio_util::sync::CancellationToken;
use writ_ipc::layout::INSTALLED;
use writ_mcp_front::{Broker, Caller, is_ok};
use writ_protocol::instance::{Agent, Instance};
use writ_protocol::report::Mode;
use writ_protocol::text;

#[derive(clap::Args)]
#[command(subcommand_value_name = "HOST", subcommand_help_heading = "Hosts", disable_help_subcommand = true)]
pub struct Connect {
    #[command(subcommand)]
    host: Host,
    /// Under sudo, whose host to connect, when there are several agents
    #[arg(long, global = true, value_name = "NAME")]
    agent: Option<String>,
    /// The host's own directory, when it is not in its usual place
    #[arg(long, global = true, value_name = "DIR")]
    home: Option<PathBuf>,
    /// Make the change without asking
    #[arg(short, long, global = true)]
    yes: bool,
}

#[derive(clap::Subcommand)]
enum Host {
    /// Hermes Agent: an MCP server, a skill and a plugin of hooks
    Hermes(hermes::Hermes),
    /// Pi: a package of native tools, and a skill
    Pi(Native),
    /// OpenClaw: a plugin of native tools, and a skill
    Openclaw(Native),
}

#[derive(clap::Args)]
struct Native {
    /// Narrow what the host may do: full, runner or observer
    #[arg(long, default_value = "full")]
    mode: Mode,
}

/// How a host starts this writ, and reaches this instance.
struct Executable {
    command: String,
    dir: Option<String>,
}

impl Executable {
    fn this(context: &Context) -> Result<Self> {
        let text = |path: &Path| {
            let text = path.to_str().with_context(|| format!("{} is not UTF-8.", path.display()))?;
            anyhow::Ok(text.to_owned())
        };
        let dir = text(&absolute(context.layout.root())?)?;
        Ok(Self { command: text(&std::env::current_exe()?)?, dir: (dir != INSTALLED).then_some(dir) })
    }

    fn settings(&self, mode: Mode) -> Value {
        json!({ "command": self.command, "dir": self.dir.as_deref().unwrap_or(INSTALLED), "mode": mode })
    }
}

impl Connect {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let writ = Executable::this(context)?;
        let instance = context.layout.instance()?;
        let agent = self.agent(&instance)?;
        let user_home = become_agent(agent)?;
        unistd::access(writ.command.as_str(), AccessFlags::X_OK).with_context(|| {
            format!(
                "Nothing was changed. Copy writ to /usr/local/bin and run that: `{}` cannot run {}",
                agent.name, writ.command
            )
        })?;

        let edits = self.edits(user_home, &writ)?;
        let mut backups = Vec::new();
        if !edits.paths().is_empty() {
            self.confirm(context, &edits)?;
            backups = edits.apply()?;
        }
        let mut words: String =
            backups.iter().map(|backup| format!("Backup: {}\n", backup.display())).collect();
        let jobs = test(context)
            .with_context(|| format!("{words}The host is configured, but the test call failed"))?;
        let prompt = first_prompt(&jobs);
        words += if edits.paths().is_empty() { "Already connected." } else { "Connected." };
        words += &format!(
            " A test call as `{}` worked. Restart the host, and tell it:\n\n    {prompt}\n",
            agent.name
        );
        let data = json!({ "ok": true, "changed": edits.paths(), "backups": backups, "prompt": prompt });
        context.show(&data, || text::visible_lines(&words))
    }

    fn agent<'a>(&self, instance: &'a Instance) -> Result<&'a Agent> {
        let names = || instance.agents.iter().map(|agent| agent.name.as_str());
        let me = Uid::effective();
        let agent = match (&self.agent, instance.agent(me.as_raw()), instance.agents.as_slice()) {
            (Some(name), _, agents) => {
                agents.iter().find(|agent| agent.name == *name).with_context(|| {
                    format!("There is no agent {}. {}", text::quote(name), text::choices(name, names()))
                })?
            }
            (None, Some(agent), _) | (None, None, [agent]) => agent,
            _ => bail!("Say whose host to connect, with --agent NAME. {}", text::choices("", names())),
        };
        ensure!(
            me.is_root() || me.as_raw() == agent.uid,
            "The host's files belong to the agent. Run this as `{}`, or with sudo.",
            agent.name
        );
        Ok(agent)
    }

    fn edits(&self, user_home: Option<PathBuf>, writ: &Executable) -> Result<Edits> {
        let home = |name: &str, usual: &str| {
            let home =
                self.home.clone().or_else(|| variable(name)).or(user_home.map(|home| home.join(usual)));
            anyhow::Ok(absolute(
                home.context("The agent has no home. Name the host's directory with --home.")?,
            )?)
        };
        match &self.host {
            Host::Hermes(hermes) => hermes.edits(&home("HERMES_HOME", ".hermes")?, writ),
            Host::Pi(it) => node::pi(&home("PI_CODING_AGENT_DIR", ".pi/agent")?, &writ.settings(it.mode)),
            Host::Openclaw(it) => {
                let home = home("OPENCLAW_STATE_DIR", ".openclaw")?;
                let config = variable("OPENCLAW_CONFIG_PATH").unwrap_or_else(|| home.join("openclaw.json"));
                node::openclaw(&home, &config, &writ.settings(it.mode))
            }
        }
    }

    fn confirm(&self, context: &Context, edits: &Edits) -> Result<()> {
        let mut screen: Box<dyn Write> =
            if context.json { Box::new(io::stderr()) } else { Box::new(io::stdout()) };
        writeln!(screen, "{}", edits.describe())?;
        if self.yes {
            return Ok(());
        }
        crate::signals::end_on_interrupt()?;
        write!(screen, "Make these changes? [y/N] ")?;
        screen.flush()?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        writeln!(screen)?;
        let agreed = matches!(answer.trim().to_lowercase().as_str(), "y" | "yes");
        ensure!(agreed, "Nothing was changed. To make the changes, answer `y` or pass --yes.");
        Ok(())
    }
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Gives up root for good, and returns the agent's home. The agent controls every path below that,
/// so root must not follow its links.
fn become_agent(agent: &Agent) -> Result<Option<PathBuf>> {
    let uid = Uid::from_raw(agent.uid);
    let account = User::from_uid(uid).ok().flatten();
    if Uid::effective() == uid {
        return Ok(variable("HOME").or(account.map(|account| account.dir)));
    }
    let gid = account.as_ref().map_or(Gid::from_raw(agent.uid), |account| account.gid);
    let change = || {
        match account.as_ref().and_then(|account| std::ffi::CString::new(account.name.as_str()).ok()) {
            Some(name) => unistd::initgroups(&name, gid)?,
            None => unistd::setgroups(&[])?,
        }
        unistd::setgid(gid).and_then(|()| unistd::setuid(uid))
    };
    change().with_context(|| format!("Cannot become `{}`", agent.name))?;
    let theirs = |home: &PathBuf| nix::sys::stat::stat(home).is_ok_and(|status| status.st_uid == agent.uid);
    Ok(account.map(|account| account.dir).or_else(|| variable("HOME").filter(theirs)))
}

/// Makes the call that the host will make first. It starts no process: under sudo, the agent's
/// other processes could trace that one, and it would share root's terminal.
fn test(context: &Context) -> Result<Value> {
    let broker = Broker::new(context.layout.clone(), Mode::Observer);
    let caller = Caller { broker: &broker, call_id: None, cancelled: CancellationToken::new() };
    let mut listed = super::block_on(async { Ok(caller.call("work_list", json!({})).await) })?;
    let said = |field: &str| listed[field].as_str().unwrap_or_default();
    ensure!(is_ok(&listed), "{}\n{}", said("message"), said("next"));
    Ok(listed["jobs"].take())
}

fn first_prompt(jobs: &Value) -> String {
    let waiting = |job: &&Value| job["granted"] == true && job["state"] != "completed";
    match jobs.as_array().into_iter().flatten().find(waiting).and_then(|job| job["job"].as_str()) {
        Some(job) => {
            format!("Use the durable-work skill to do the writ job `{job}`, and tell me how it ended.")
        }
        None => "Call work_list, and tell me which writ jobs you have.".to_owned(),
    }
}
