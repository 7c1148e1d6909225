//! An instance in a temporary directory, which ends and is removed when it is dropped.

use anyhow::{Context as _, Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use writ_ipc::Layout;

pub struct Throwaway {
    root: PathBuf,
    exe: PathBuf,
    up: Option<Child>,
}

impl Throwaway {
    /// Its directory's name starts with `prefix`. Without an `agent`, that is the caller's own user.
    pub fn start(prefix: &str, agent: Option<u32>) -> Result<Self> {
        let open_to_all =
            |path: &Path| path.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o001 != 0);
        let parent = std::env::temp_dir();
        let parent =
            if agent.is_none() || parent.ancestors().all(open_to_all) { parent } else { "/tmp".into() };
        let directory = tempfile::Builder::new().prefix(prefix).tempdir_in(&parent)?;
        let root = directory.path().canonicalize()?;
        // This name runs the executable even when it lies in a directory that the agent cannot enter.
        let mut instance = Self { root, exe: "/proc/self/exe".into(), up: None };
        drop(directory.keep());

        if agent.is_some() {
            fs::set_permissions(&instance.root, Permissions::from_mode(0o755))?;
            if !open_to_all(&instance.exe) {
                fs::copy(&instance.exe, instance.root.join("writ"))?;
                instance.exe = instance.root.join("writ");
                fs::set_permissions(&instance.exe, Permissions::from_mode(0o755))?;
            }
        }
        let mut up = instance.command(&["up"]);
        up.args(agent.map(|uid| format!("--agent={uid}")));
        let up = instance.up.insert(up.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?);
        let mut line = String::new();
        BufReader::new(up.stdout.take().context("no pipe from `writ up`")?).read_line(&mut line)?;
        if !line.starts_with("ready") {
            up.stderr.as_mut().context("no pipe from `writ up`")?.read_to_string(&mut line)?;
            bail!("A temporary instance did not start. `writ doctor` checks this machine.\n{line}");
        }
        Ok(instance)
    }

    /// The directory that holds the instance's, and has room for other files.
    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn layout(&self) -> Layout {
        Layout::new(self.root.join("instance"))
    }

    /// A command of writ's for this instance.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.exe);
        command.arg0("writ").args(args).current_dir(&self.root).stdin(Stdio::null());
        command.env("WRIT_DIR", self.layout().root()).env_remove("SUDO_UID").env_remove("SUDO_USER");
        command
    }
}

impl Drop for Throwaway {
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
