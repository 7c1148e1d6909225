//! Proving a new installation: a signed grant, a sandboxed step, and each agent's way in.

use super::doctor::access::Person;
use super::system;
use anyhow::{Context, Result};
use std::os::unix::process::CommandExt;
use std::path::Path;

/// Reads the workspace, writes to its view, and must be neither root nor able to see the instance.
const STEP: &str = r#"test "$(id -u)" != 0 && test ! -e /var/lib/writ/instance.json && cp given copy"#;

/// Uses a trial grant, which commits nothing and leaves no job behind.
pub fn run_step(executable: &Path, agent: &str) -> Result<()> {
    // Not /tmp: before Linux 6.3, a tmpfs cannot be a workspace.
    let workspace = tempfile::Builder::new().prefix("writ-self-test.").tempdir_in("/var/tmp")?;
    let job = toml::toml! {
        id = "self-test"
        title = "Test the installation"
        agent = agent
        workspace = "."
        [checks.sandbox]
        run = ["/bin/sh", "-c", STEP]
    };
    let file = workspace.path().join("writ.toml");
    std::fs::write(&file, job.to_string())?;
    std::fs::write(workspace.path().join("given"), "")?;
    system::output(system::command(executable).env("HOME", "/root").arg("try").arg(&file).arg("sandbox"))
        .context("writ is installed, but could not run a step; `sudo writ doctor` may say why")?;
    Ok(())
}

pub fn call_as(executable: &Path, agent: &Person) -> Result<()> {
    let mut call = system::command(executable);
    system::output(call.uid(agent.uid).gid(agent.gid).args(["call", "work_list"]))
        .with_context(|| format!("writ is installed, but {} cannot use it", agent.name))?;
    Ok(())
}
