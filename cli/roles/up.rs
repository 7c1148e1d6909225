//! `writ up`: an instance in the foreground.

use super::page::keeper::Keeper;
use super::{directory, lock, process, scope, users};
use crate::context::print;
use crate::operate::style::shell_word;
use anyhow::{Context as _, Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getegid, geteuid};
use std::io::{BufRead, BufReader, PipeWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::Receiver;
use std::time::Duration;
use tokio::io::AsyncReadExt;
use tokio::process::Child;
use tokio::signal::unix::{SignalKind, signal};
use writ_ipc::{Layout, random};
use writ_protocol::instance::{Agent, Instance, Users};
use writ_protocol::text;

/// How long a role has to stop by itself.
const STOP_PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Up {
    /// Where the instance keeps its keys and journal; an existing instance is reopened
    #[arg(long, env = "WRIT_DIR")]
    dir: PathBuf,
    /// A user that an agent runs as [default: whoever ran sudo, or else you]
    #[arg(long, value_name = "USER_OR_UID")]
    agent: Vec<String>,
    /// A user besides root who may approve jobs
    #[arg(long, value_name = "USER_OR_UID")]
    operator: Vec<String>,
    /// How many distinct operators must approve each grant
    #[arg(long, value_name = "N")]
    approvers: Option<u32>,
    /// How much to log: off, error, warn, info, debug or trace [default: WRIT_LOG, or else warn]
    #[arg(long, value_name = "LEVEL", value_parser = crate::logging::parse_level)]
    log: Option<tracing::level_filters::LevelFilter>,
}

impl Up {
    pub fn run(self) -> Result<()> {
        if let Some(level) = self.log {
            crate::logging::choose(level);
        }
        let layout = Layout::new(&self.dir);
        // Made before the directory, so that a wrong option leaves nothing behind.
        let new = if directory::load(&layout)?.is_none() { Some(self.new_instance()?) } else { None };
        directory::claim(&layout)?;
        let layout = Layout::new(self.dir.canonicalize()?);
        let shown = text::visible(&layout.root().to_string_lossy());
        if new.is_none() && !geteuid().is_root() && !layout.instance()?.is_single_user() {
            bail!("The instance in {shown} has separate users. Start it with sudo.");
        }
        // One that was just killed may take a moment to let go.
        let _only_one =
            lock::take(&layout.root().join("up.lock"), Duration::from_secs(2))?.with_context(|| {
                format!("An instance is already running in {shown}. Use it with WRIT_DIR={shown}.")
            })?;
        if let (Some(new), None) = (new, directory::load(&layout)?) {
            directory::ensure(&layout, &new)?;
        }
        let instance = directory::change(&layout, |instance| self.apply(instance))?;

        instance.warning().inspect(|warning| warn(warning));
        let needs_a_way_in =
            instance.agents.iter().any(|agent| agent.uid != 0) || !instance.operators.is_empty();
        if let Some(closed) =
            directory::closed_ancestor(layout.root()).filter(|_| needs_a_way_in && geteuid().is_root())
        {
            warn(&format!(
                "only root can reach this instance, since other users cannot enter {}",
                closed.display()
            ));
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (complaints, relayed) = relay_complaints()?;
        let ended = runtime.block_on(supervise(&layout, &instance, &complaints));
        // A role's last words come before ours.
        drop(complaints);
        let _ = relayed.recv_timeout(Duration::from_millis(500));
        ended
    }

    fn new_instance(&self) -> Result<Instance> {
        let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
        let users = if uid == 0 { users::choose_separate()? } else { Users::Single { uid, gid } };
        let mut instance = Instance::new(random::id('i'), users);
        if self.agent.is_empty() {
            let uid = users::sudoer().unwrap_or(uid);
            instance.agents.push(Agent { name: users::name(uid), uid });
        }
        self.apply(&mut instance)?;
        users::check(&instance)?;
        Ok(instance)
    }

    fn apply(&self, instance: &mut Instance) -> Result<()> {
        for agent in &self.agent {
            users::add_agent(instance, users::find(agent)?);
        }
        for operator in &self.operator {
            users::add_operator(instance, users::find(operator)?.uid);
        }
        instance.approvers = self.approvers.unwrap_or(instance.approvers);
        Ok(())
    }
}

/// The roles' standard error. With the terminal itself, they could read what the operator types.
/// The receiver is disconnected once all has been passed on.
fn relay_complaints() -> Result<(PipeWriter, Receiver<()>)> {
    let ((reader, writer), (busy, relayed)) = (std::io::pipe()?, std::sync::mpsc::channel());
    std::thread::Builder::new().spawn(move || {
        let (_busy, mut reader, mut line) = (busy, BufReader::new(reader), Vec::new());
        while let Ok(1..) = Read::take(&mut reader, 64 << 10).read_until(b'\n', &mut line) {
            let _ =
                std::io::stderr().write_all(text::visible_lines(&String::from_utf8_lossy(&line)).as_bytes());
            line.clear();
        }
    })?;
    Ok((writer, relayed))
}

async fn supervise(layout: &Layout, instance: &Instance, stderr: &PipeWriter) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (mut roles, mut page) = (Vec::new(), Keeper::new(layout, stderr)?);
    let ended = tokio::select! {
        ended = run(layout, instance, stderr, &mut roles, &mut page) => ended,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    page.stop().await;
    for role in roles.iter_mut().rev() {
        stop(role).await;
    }
    if ended.is_ok() {
        // The launcher and its supervisors hold this until they have ended.
        lock::role(&layout.launcher_private())?;
    }
    ended
}

/// Returns only with the reason why the instance cannot go on.
async fn run(
    layout: &Layout,
    instance: &Instance,
    stderr: &PipeWriter,
    roles: &mut Vec<Child>,
    page: &mut Keeper<'_>,
) -> Result<()> {
    // The issuer first: the broker needs its public key.
    start("issuer", layout, stderr, roles).await?;
    start("broker", layout, stderr, roles).await?;
    if let Err(error) = page.apply().await {
        warn(&format!("{error:#}"));
    }
    // Whoever reads the first line may then close the pipe, which is no reason to stop.
    let _ = print(&greeting(layout.root(), instance));
    let [issuer, broker] = roles.as_mut_slice() else { unreachable!("two roles were started") };
    let warn_of_the_issuer = async {
        if let Ok(status) = issuer.wait().await {
            warn(&format!(
                "the issuer ended ({status}); grants go on working, but nothing can be signed until you restart `writ up`"
            ));
        }
    };
    let status = tokio::select! {
        status = broker.wait() => status?,
        _ = async { tokio::join!(warn_of_the_issuer, page.keep()) } => unreachable!("the page is kept for ever"),
    };
    bail!("The broker ended ({status}).\n{}", layout.how_to_start())
}

async fn start(role: &str, layout: &Layout, stderr: &PipeWriter, roles: &mut Vec<Child>) -> Result<()> {
    let mut command = process::command(role, layout);
    command.stdin(Stdio::null());
    if role == "broker" && !scope::is_a_service() {
        command.arg("--scope");
    }
    wait_until_ready(roles.push_mut(spawn(command, role, stderr)?), role).await
}

pub(super) fn spawn(mut command: Command, role: &str, stderr: &PipeWriter) -> Result<Child> {
    command
        .arg(format!("--parent={}", std::process::id()))
        .stdout(Stdio::piped())
        .stderr(stderr.try_clone()?);
    tokio::process::Command::from(command).spawn().with_context(|| format!("cannot start the {role}"))
}

pub(super) async fn wait_until_ready(child: &mut Child, role: &str) -> Result<()> {
    if let Some(stdout) = &mut child.stdout
        && stdout.read_u8().await.is_err()
    {
        bail!("The {role} did not start ({}).", child.wait().await?);
    }
    Ok(())
}

async fn stop(role: &mut Child) {
    if let Some(pid) = role.id() {
        let _ = kill(Pid::from_raw(pid.cast_signed()), Signal::SIGTERM);
    }
    if tokio::time::timeout(STOP_PATIENCE, role.wait()).await.is_err() {
        let _ = role.kill().await;
    }
}

fn greeting(root: &Path, instance: &Instance) -> String {
    let mode = if instance.is_single_user() { "single-user mode" } else { "separate users" };
    let agents: Vec<&str> = instance.agents.iter().map(|agent| agent.name.as_str()).collect();
    let path = root.to_string_lossy();
    let word = shell_word(root);
    let mut lines = format!("ready {path} ({mode}; agent: {})\n", agents.join(", "));
    lines += &format!("In another terminal, and for the agent: export WRIT_DIR={word}\n");
    if !instance.is_single_user() && instance.operators.is_empty() && instance.agent(0).is_none() {
        lines += &format!("Approve as root: sudo WRIT_DIR={word} writ authorize JOB.toml\n");
    }
    if let Some(link) = instance.link("") {
        lines += &format!("The page: {link}\n");
    }
    text::visible_lines(&lines)
}

pub(super) fn warn(warning: &str) {
    let _ = writeln!(std::io::stderr(), "writ: warning: {}", text::visible(warning));
}
