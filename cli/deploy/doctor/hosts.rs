//! Which tools of each connected host go around writ.
//!
//! The hosts' files are the agent's, so `writ connections` reads them, as that agent.

use super::finding::Finding;
use crate::agent::Connection;
use crate::deploy::system;
use crate::operate::style::shell_word;
use anyhow::{Context, Result};
use std::io::Read;
use std::process::Stdio;
use std::sync::mpsc;
use std::time::Duration;
use writ_ipc::Layout;
use writ_protocol::instance::Agent;
use writ_protocol::report::name_of;

const SUBJECT: &str = "hosts";
/// The agent can make its files as slow or as long as it likes.
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_ANSWER: u64 = 1 << 20;

pub fn examine(layout: &Layout, agent: &Agent) -> Vec<Finding> {
    let me = nix::unistd::geteuid();
    if !me.is_root() && me.as_raw() != agent.uid {
        return vec![Finding::note(
            SUBJECT,
            format!("not checked for {}", agent.name),
            "Run `writ doctor` as root.",
        )];
    }
    match connections(layout, agent) {
        Ok(connections) => connections.iter().flat_map(judge).collect(),
        Err(error) => {
            let remedy = format!("Run `writ connections --agent {}` to see why.", shell_word(&agent.name));
            vec![Finding::note(SUBJECT, format!("not checked for {}: {error}", agent.name), remedy)]
        }
    }
}

fn connections(layout: &Layout, agent: &Agent) -> Result<Vec<Connection>> {
    let mut command = system::command("/proc/self/exe");
    command.args(["connections", "--json", &format!("--agent={}", agent.name)]);
    command.env("WRIT_DIR", std::path::absolute(layout.root())?);
    command.envs(std::env::var_os("HOME").map(|home| ("HOME", home)));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let output = child.stdout.take().context("it has no output")?;
    let (sender, answer) = mpsc::channel();
    std::thread::Builder::new()
        .spawn(move || sender.send(serde_json::from_reader(output.take(MAX_ANSWER))))?;
    let answer = answer.recv_timeout(PATIENCE);
    child.kill()?;
    child.wait()?;
    answer.ok().and_then(Result::ok).context("its hosts' files cannot be read")
}

fn judge(connection: &Connection) -> Vec<Finding> {
    let (host, home) = (connection.host, &connection.home);
    let connect = format!("writ connect {} --home {}", name_of(host), shell_word(home));
    let remedy = if connection.terminal.is_none() && host.can_take_a_terminal() {
        format!("To confine its terminal and file tools, run: {connect} --terminal JOB")
    } else {
        "Turn off in the host those that the agent does not need.".to_owned()
    };
    let mut findings = vec![Finding::note(SUBJECT, connection.describe(), remedy)];
    // Only someone who asked for a terminal counts on the host's tools being confined.
    let report = if connection.terminal.is_some() { Finding::problem } else { Finding::note };
    for fault in &connection.exposure.faults {
        let message = format!("{} in {}: {fault}", host.title(), home.display());
        findings.push(report(
            SUBJECT,
            message,
            format!("Run `{connect}` again, with the options that it had."),
        ));
    }
    findings
}
