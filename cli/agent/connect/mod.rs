//! `writ connect` and `writ disconnect`: each shows a change to a host's configuration, and makes it on a yes.

mod edits;
mod formats;
mod hosts;
mod record;
mod setup;
mod survey;
mod user;

pub use hosts::hermes::Config as HermesConfig;
pub use survey::{Connection, Connections};

use crate::context::Context;
use anyhow::{Context as _, Result, ensure};
use edits::Edits;
use hosts::{Executable, Host, claude, codex, hermes, openclaw, pi};
use nix::unistd::{self, AccessFlags};
use record::{Record, Terminal};
use serde_json::{Value, json};
use setup::Setup;
use std::io::{self, Write};
use std::path::{Path, PathBuf, absolute};
use std::process::ExitCode;
use survey::Elsewhere;
use tokio_util::sync::CancellationToken;
use user::User;
use writ_mcp_front::{Broker, Caller, is_ok};
use writ_protocol::job::SHELL;
use writ_protocol::report::{Mode, name_of};
use writ_protocol::text;

// What both commands take.
#[derive(clap::Args)]
struct Common {
    /// Under sudo, whose host it is, when there are several agents
    #[arg(long, global = true, value_name = "NAME")]
    agent: Option<String>,
    /// The host's own directory, when it is not in its usual place
    #[arg(long, global = true, value_name = "DIR")]
    home: Option<PathBuf>,
    /// Make the change without asking
    #[arg(short, long, global = true)]
    yes: bool,
}

#[derive(clap::Args)]
#[command(subcommand_value_name = "HOST", subcommand_help_heading = "Hosts", disable_help_subcommand = true)]
pub struct Connect {
    #[command(subcommand)]
    choice: Choice,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Subcommand)]
enum Choice {
    /// Hermes Agent: an MCP server, a skill and a plugin of hooks
    Hermes {
        #[command(flatten)]
        options: hermes::Options,
        #[command(flatten)]
        shell: Shell,
    },
    /// Pi: a package of native tools, and a skill
    Pi(Native),
    /// OpenClaw: a plugin of native tools, and a skill
    Openclaw(Native),
    /// Codex: an MCP server whose tools need no approval, and a skill
    Codex(Narrowed),
    /// Claude Code: an MCP server whose tools need no approval, and a skill
    Claude(Narrowed),
}

#[derive(Default, clap::Args)]
struct Narrowed {
    /// Narrow what the host may do: full, runner or observer
    #[arg(long, default_value = "full")]
    mode: Mode,
}

#[derive(Default, clap::Args)]
struct Shell {
    /// Run the host's own terminal and file tools in this job's shell, until `writ disconnect`
    #[arg(long, value_name = "JOB")]
    terminal: Option<String>,
}

#[derive(Default, clap::Args)]
struct Native {
    #[command(flatten)]
    narrowed: Narrowed,
    #[command(flatten)]
    shell: Shell,
}

impl Choice {
    fn plain(host: Host) -> Self {
        match host {
            Host::Hermes => Self::Hermes { options: hermes::Options::default(), shell: Shell::default() },
            Host::Pi => Self::Pi(Native::default()),
            Host::Openclaw => Self::Openclaw(Native::default()),
            Host::Codex => Self::Codex(Narrowed::default()),
            Host::Claude => Self::Claude(Narrowed::default()),
        }
    }

    fn host(&self) -> Host {
        match self {
            Self::Hermes { .. } => Host::Hermes,
            Self::Pi(_) => Host::Pi,
            Self::Openclaw(_) => Host::Openclaw,
            Self::Codex(_) => Host::Codex,
            Self::Claude(_) => Host::Claude,
        }
    }

    fn mode(&self) -> Mode {
        match self {
            Self::Hermes { options, .. } => options.config.offer.mode,
            Self::Pi(native) | Self::Openclaw(native) => native.narrowed.mode,
            Self::Codex(narrowed) | Self::Claude(narrowed) => narrowed.mode,
        }
    }

    fn terminal(&self) -> Option<&str> {
        match self {
            Self::Hermes { shell, .. }
            | Self::Pi(Native { shell, .. })
            | Self::Openclaw(Native { shell, .. }) => shell.terminal.as_deref(),
            Self::Codex(_) | Self::Claude(_) => None,
        }
    }

    fn profile(&self) -> Option<&str> {
        if let Self::Hermes { options, .. } = self { options.profile.as_deref() } else { None }
    }

    fn setup(&self, home: &Path, writ: &Executable, record: &Record) -> Result<Setup> {
        let terminal = record.terminal.as_ref();
        Ok(match self {
            Self::Hermes { options, .. } => hermes::setup(home, writ, options, terminal),
            Self::Pi(_) => pi::setup(home, writ, self.mode(), terminal)?,
            Self::Openclaw(_) => openclaw::setup(home, writ, self.mode(), record)?,
            Self::Codex(_) => codex::setup(home, writ, self.mode()),
            Self::Claude(_) => claude::setup(home, writ, self.mode()),
        })
    }
}

impl Connect {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let (writ, host) = (Executable::this(context)?, self.choice.host());
        let user = User::assume(context, self.common.agent.as_deref())?;
        unistd::access(writ.command.as_str(), AccessFlags::X_OK).with_context(|| {
            format!(
                "Nothing was changed. Copy writ to /usr/local/bin and run that: `{}` cannot run {}",
                user.name, writ.command
            )
        })?;
        let home = self.common.home_of(host, &user, self.choice.profile())?;
        let edits = self.edits(context, &home, &writ)?;
        let backups = self.common.apply(context, &edits)?;
        let mut words = list_backups(&backups);
        if let Err(error) = Elsewhere::remember(&user, host, &home) {
            words += &format!("`writ doctor` will not find this host: {error:#}.\n");
        }

        let listed = call(context, "work_list", json!({}))
            .with_context(|| format!("{words}The host is configured, but the test call failed"))?;
        let connection =
            Connection::find(host, &home).context("The host's configuration has changed meanwhile.")?;
        let prompt = first_prompt(&listed["jobs"], connection.terminal.as_deref());
        words += if edits.paths().is_empty() { "Already connected." } else { "Connected." };
        words += &format!(" A test call as `{}` worked.\n\n{}\n", user.name, connection.describe());
        words += &format!("`writ disconnect {}` takes it all back.\n\n", name_of(host));
        words += &format!("Restart the host, and tell it:\n\n    {prompt}\n");
        let data = json!({
            "ok": true, "changed": edits.paths(), "backups": backups, "prompt": prompt,
            "terminal": connection.terminal, "around": connection.exposure.around,
        });
        context.show(&data, || text::visible_lines(&words))
    }

    /// A terminal that is connected stays so, since without it the host's commands would run unconfined.
    fn edits(&self, context: &Context, home: &Path, writ: &Executable) -> Result<Edits> {
        let mut record = Record::read(home)?;
        if self.choice.host() == Host::Openclaw {
            record.config = openclaw::config_from_environment().or(record.config);
        }
        if let Some(job) = self.choice.terminal() {
            record.terminal = Some(terminal(context, job)?);
        }
        ensure!(
            record.terminal.is_none() || self.choice.mode() != Mode::Observer,
            "Nothing was changed. An observer runs no commands, so it cannot have a terminal. Use --mode runner."
        );
        let edits = self.choice.setup(home, writ, &record)?.connect(record);
        match edits {
            Err(error) if self.choice.host() == Host::Hermes => {
                anyhow::bail!("{error:#}.\n`writ hermes-config` prints the lines to add by hand.")
            }
            edits => edits,
        }
    }
}

#[derive(clap::Args)]
pub struct Disconnect {
    host: Host,
    /// Disconnect this Hermes profile instead of the active one
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    #[command(flatten)]
    common: Common,
}

impl Disconnect {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        ensure!(
            self.profile.is_none() || self.host == Host::Hermes,
            "Only Hermes has profiles. Leave --profile out."
        );
        let user = User::assume(context, self.common.agent.as_deref())?;
        let home = self.common.home_of(self.host, &user, self.profile.as_deref())?;
        let record = Record::read(&home)?;
        let setup = Choice::plain(self.host).setup(&home, &Executable::this(context)?, &record)?;
        let edits = setup.disconnect(&record)?;
        let backups = self.common.apply(context, &edits)?;
        let outcome = if edits.paths().is_empty() {
            format!("{} in {} is not connected.", self.host.title(), home.display())
        } else {
            format!(
                "Disconnected. Restart {}. Its jobs, grants and drafts stay as they are.",
                self.host.title()
            )
        };
        let data = json!({ "ok": true, "changed": edits.paths(), "backups": backups });
        context.show(&data, || text::visible_lines(&(list_backups(&backups) + &outcome)))
    }
}

impl Common {
    fn home_of(&self, host: Host, user: &User, profile: Option<&str>) -> Result<PathBuf> {
        let home =
            self.home.clone().or_else(|| host.home_from_environment()).or_else(|| host.usual_home(user));
        let home = absolute(home.context("The agent has no home. Name the host's directory with --home.")?)?;
        if host == Host::Hermes { hermes::profile_home(&home, profile) } else { Ok(home) }
    }

    /// Shows the edits, asks, and makes them. Returns the backups.
    fn apply(&self, context: &Context, edits: &Edits) -> Result<Vec<PathBuf>> {
        if edits.paths().is_empty() {
            return Ok(Vec::new());
        }
        let mut screen: Box<dyn Write> =
            if context.json { Box::new(io::stderr()) } else { Box::new(io::stdout()) };
        writeln!(screen, "{}", edits.describe())?;
        if !self.yes {
            crate::signals::end_on_interrupt()?;
            write!(screen, "Make these changes? [y/N] ")?;
            screen.flush()?;
            let mut answer = String::new();
            io::stdin().read_line(&mut answer)?;
            writeln!(screen)?;
            let agreed = matches!(answer.trim().to_lowercase().as_str(), "y" | "yes");
            ensure!(agreed, "Nothing was changed. To make the changes, answer `y` or pass --yes.");
        }
        edits.apply()
    }
}

fn list_backups(backups: &[PathBuf]) -> String {
    backups.iter().map(|backup| format!("Backup: {}\n", backup.display())).collect()
}

/// Calls a tool as the host will. It starts no process: under sudo, the agent's other processes
/// could trace that one, and it would share root's terminal.
fn call(context: &Context, tool: &str, arguments: Value) -> Result<Value> {
    let broker = Broker::new(context.layout.clone(), Mode::Observer);
    let caller = Caller { broker: &broker, call_id: None, cancelled: CancellationToken::new() };
    let result = super::block_on(async { Ok(caller.call(tool, arguments).await) })?;
    let said = |field: &str| result[field].as_str().unwrap_or_default();
    ensure!(is_ok(&result), "{}\n{}", said("message"), said("next"));
    Ok(result)
}

/// The job need not have a grant just now.
fn terminal(context: &Context, job: &str) -> Result<Terminal> {
    let how =
        "Nothing was changed. `writ init --shell` writes a job with a shell, and `writ authorize` grants it.";
    let described = call(context, "work_prepare", json!({ "job": job }))
        .map_err(|why| anyhow::anyhow!("{why}\n{how}"))?;
    let mut steps = described["steps"].as_array().into_iter().flatten();
    let is_cut_short = described["artifact"].is_string();
    let has_shell = described["draft"] == true && (is_cut_short || steps.any(|step| step["name"] == SHELL));
    let workspace = described["scope"]["workspace"].as_str().filter(|_| has_shell);
    let workspace = workspace.with_context(|| format!("{} has no [shell].\n{how}", text::quote(job)))?;
    Ok(Terminal { job: job.to_owned(), workspace: workspace.to_owned() })
}

fn first_prompt(jobs: &Value, terminal: Option<&str>) -> String {
    let waiting = |job: &&Value| job["granted"] == true && job["state"] != "completed";
    let waiting = jobs.as_array().into_iter().flatten().find(waiting).and_then(|job| job["job"].as_str());
    match (terminal, waiting) {
        (Some(job), _) => format!("Do what the writ job `{job}` asks, finish it, and tell me how it ended."),
        (None, Some(job)) => {
            format!("Use the durable-work skill to do the writ job `{job}`, and tell me how it ended.")
        }
        (None, None) => "Call work_list, and tell me which writ jobs you have.".to_owned(),
    }
}
