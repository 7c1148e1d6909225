//! What the demo runs on: a temporary directory, an instance in it, and the users who play the parts.

use crate::throwaway::Throwaway;
use anyhow::{Result, ensure};
use nix::unistd::{Uid, User};
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use writ_ipc::files;

const PROJECT: &str = "project";
const EXAMPLE: [(&str, &str); 3] = [
    ("writ.toml", include_str!("example/writ.toml")),
    ("src/leap.sh", include_str!("example/src/leap.sh")),
    ("tests/run.sh", include_str!("example/tests/run.sh")),
];

pub struct Stage {
    instance: Throwaway,
    /// Under root, the agent's own uid.
    pub agent: Option<u32>,
}

impl Stage {
    pub fn build() -> Result<Self> {
        let no_account = |&uid: &u32| matches!(User::from_uid(Uid::from_raw(uid)), Ok(None));
        let agent = Uid::effective().is_root().then(|| (60_600..61_000).find(no_account).unwrap_or(65_533));
        let stage = Self { instance: Throwaway::start("writ-demo-", agent)?, agent };
        stage.add_project(PROJECT)?;
        Ok(stage)
    }

    /// Makes a copy of the example, and gives its directory.
    pub fn add_project(&self, name: &str) -> Result<PathBuf> {
        let project = self.root().join(name);
        for (name, content) in EXAMPLE {
            let path = project.join(name);
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::write(&path, content).map_err(files::at(&path))?;
        }
        Ok(project)
    }

    pub fn root(&self) -> &Path {
        self.instance.root()
    }

    pub fn workspace(&self) -> PathBuf {
        self.root().join(PROJECT)
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = self.instance.command(args);
        command.current_dir(self.workspace());
        command
    }

    /// Runs a command as the operator, and returns what it printed.
    pub fn operator(&self, args: &[&str]) -> Result<String> {
        let output = self.command(args).output()?;
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`writ {}` failed:\n{errors}", args.join(" "));
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    /// A command of the agent's, with pipes to it.
    pub fn as_the_agent(&self, args: &[&str]) -> Command {
        let mut command = self.command(args);
        if let Some(uid) = self.agent {
            command.uid(uid).gid(uid);
        }
        command.current_dir("/").stdin(Stdio::piped()).stdout(Stdio::piped());
        command
    }
}
