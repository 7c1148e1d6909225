//! What the demo runs on: a temporary directory, an instance in it, and the users who play the parts.

use anyhow::{Context as _, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Uid, User};
use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use writ_ipc::files;

const PROJECT: &str = "project";
const EXAMPLE: [(&str, &str); 3] = [
    ("writ.toml", include_str!("example/writ.toml")),
    ("src/leap.sh", include_str!("example/src/leap.sh")),
    ("tests/run.sh", include_str!("example/tests/run.sh")),
];

pub struct Stage {
    root: PathBuf,
    exe: PathBuf,
    /// Under root, the agent's own uid.
    pub agent: Option<u32>,
    up: Option<Child>,
}

impl Stage {
    pub fn build() -> Result<Self> {
        let no_account = |&uid: &u32| matches!(User::from_uid(Uid::from_raw(uid)), Ok(None));
        let agent = Uid::effective().is_root().then(|| (60_600..61_000).find(no_account).unwrap_or(65_533));
        let open_to_all =
            |path: &Path| path.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o001 != 0);
        let parent = std::env::temp_dir();
        let parent =
            if agent.is_none() || parent.ancestors().all(open_to_all) { parent } else { "/tmp".into() };
        let directory = tempfile::Builder::new().prefix("writ-demo-").tempdir_in(&parent)?;
        let root = directory.path().canonicalize()?;
        // This name runs the executable even when it lies in a directory that the agent cannot enter.
        let mut stage = Self { root, exe: "/proc/self/exe".into(), agent, up: None };
        drop(directory.keep());

        if agent.is_some() {
            fs::set_permissions(&stage.root, Permissions::from_mode(0o755))?;
            if !open_to_all(&stage.exe) {
                fs::copy(&stage.exe, stage.root.join("writ"))?;
                stage.exe = stage.root.join("writ");
                fs::set_permissions(&stage.exe, Permissions::from_mode(0o755))?;
            }
        }
        stage.add_project(PROJECT)?;
        stage.start()?;
        Ok(stage)
    }

    /// Makes a copy of the example, and gives its directory.
    pub fn add_project(&self, name: &str) -> Result<PathBuf> {
        let project = self.root.join(name);
        for (name, content) in EXAMPLE {
            let path = project.join(name);
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::write(&path, content).map_err(files::at(&path))?;
        }
        Ok(project)
    }

    fn start(&mut self) -> Result<()> {
        let mut up = self.command(&["up"]);
        up.args(self.agent.map(|uid| format!("--agent={uid}")));
        let up = self.up.insert(up.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?);
        let mut line = String::new();
        BufReader::new(up.stdout.take().context("no pipe from `writ up`")?).read_line(&mut line)?;
        if !line.starts_with("ready") {
            up.stderr.as_mut().context("no pipe from `writ up`")?.read_to_string(&mut line)?;
            anyhow::bail!("The demo's instance did not start. `writ doctor` checks this machine.\n{line}");
        }
        Ok(())
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn workspace(&self) -> PathBuf {
        self.root.join(PROJECT)
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.exe);
        command.arg0("writ").args(args).current_dir(self.workspace()).stdin(Stdio::null());
        command.env("WRIT_DIR", self.root.join("instance")).env_remove("SUDO_UID").env_remove("SUDO_USER");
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

impl Drop for Stage {
    fn drop(&mut self) {
        if let Some(up) = &mut self.up {
            let _ = kill(Pid::from_raw(up.id().cast_signed()), Signal::SIGTERM);
            let _ = up.wait();
        }
        if let Err(error) = remove(&self.root) {
            eprintln!("writ: {} could not be removed: {error}", self.root.display());
        }
    }
}

/// overlayfs leaves directories of mode 000, which even their owner must open up first.
fn remove(path: &Path) -> std::io::Result<()> {
    if !path.symlink_metadata()?.is_dir() {
        return fs::remove_file(path);
    }
    fs::set_permissions(path, Permissions::from_mode(0o700))?;
    fs::read_dir(path)?.try_for_each(|entry| remove(&entry?.path()))?;
    fs::remove_dir(path)
}
