//! Finding a secret in plain text in an agent's host configuration, and taking it out.
//!
//! Those directories are the agent's, and so is every link in them. Root therefore touches them with
//! the agent's file permissions only, and never hands the secret to a process of the agent's.

use super::say;
use crate::context::Context;
use crate::jobs::terminal::Terminal;
use anyhow::{Result, anyhow};
use nix::unistd::{self, Gid, Uid, User};
use rustix::fs::{Mode, OFlags};
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use writ_protocol::secret::SecretValue;
use writ_protocol::text;
use zeroize::Zeroizing;

/// Below a home: where Hermes, Pi and OpenClaw keep their configuration.
const HOST_DIRECTORIES: [&str; 3] = [".hermes", ".pi/agent", ".openclaw"];
const HERMES_PROFILES: &str = ".hermes/profiles";
const MAX_ENTRIES: usize = 500;
const MAX_FILE: u64 = 1 << 20;
/// A shorter value would be found inside unrelated words.
const SHORTEST: usize = 8;
/// Needs no quoting in YAML, JSON or a `.env` file.
const IN_ITS_PLACE: &str = "moved-to-writ";

#[derive(clap::Args)]
pub struct Search {
    /// If the agent's host configuration has the value in plain text, remove it there without asking
    #[arg(long)]
    remove_copies: bool,
    /// Look for such copies below this home directory too
    #[arg(long, value_name = "DIR")]
    agent_home: Option<PathBuf>,
}

impl Search {
    pub fn run(&self, context: &Context, value: &SecretValue) -> Result<()> {
        let value = value.expose();
        for agent in context.layout.instance()?.agents.iter().filter(|_| value.len() >= SHORTEST) {
            let uid = Uid::from_raw(agent.uid);
            let account = User::from_uid(uid).ok().flatten();
            let gid = account.as_ref().map_or(Gid::from_raw(agent.uid), |account| account.gid);
            let own = std::env::home_dir().filter(|_| uid == Uid::effective());
            let homes =
                [account.map(|account| account.dir), own, self.agent_home.clone()].into_iter().flatten();
            let holds = |file: &PathBuf| read(file, uid).is_ok_and(|(text, _)| text.contains(value));
            let search = || homes.flat_map(|home| files(&home)).filter(holds).collect::<BTreeSet<_>>();
            for file in with_permissions_of(uid, gid, search)? {
                let shown = text::visible(&file.to_string_lossy());
                say(&format!("warning: the same value is in {shown}, where `{}` can read it.", agent.name));
                if !self.agrees()? {
                    say("It was left there. To take it out, set the secret again with --remove-copies.");
                } else if let Err(error) = with_permissions_of(uid, gid, || remove(&file, uid, value))? {
                    say(&format!(
                        "It could not be removed ({error}). Try again with sudo, or edit the file."
                    ));
                } else {
                    say(&format!(
                        "Replaced it with `{IN_ITS_PLACE}`. The agent may have seen it: get a new one soon."
                    ));
                }
            }
        }
        Ok(())
    }

    fn agrees(&self) -> Result<bool> {
        match Terminal::open() {
            Some(mut terminal) if !self.remove_copies => terminal.agrees("Remove it from that file?"),
            _ => Ok(self.remove_copies),
        }
    }
}

/// Only the file-system ids change, so the agent can neither signal nor trace this process.
fn with_permissions_of<T>(uid: Uid, gid: Gid, work: impl FnOnce() -> T) -> Result<T> {
    if !Uid::effective().is_root() || uid.is_root() {
        return Ok(work());
    }
    unistd::setgroups(&[])?;
    let (old_gid, old_uid) = (unistd::setfsgid(gid), unistd::setfsuid(uid));
    // These calls report no failure; asking again returns what is now in force.
    let result = (unistd::setfsgid(gid) == gid && unistd::setfsuid(uid) == uid).then(work);
    unistd::setfsuid(old_uid);
    unistd::setfsgid(old_gid);
    result.ok_or_else(|| {
        anyhow!("The secret is stored, but uid {uid}'s files could not be searched for copies.")
    })
}

fn files(home: &Path) -> Vec<PathBuf> {
    let entries = |directory: PathBuf| {
        fs::read_dir(directory).into_iter().flatten().take(MAX_ENTRIES).flatten().map(|entry| entry.path())
    };
    let directories =
        HOST_DIRECTORIES.iter().map(|name| home.join(name)).chain(entries(home.join(HERMES_PROFILES)));
    directories.flat_map(entries).filter_map(|file| fs::canonicalize(file).ok()).collect()
}

/// The text and mode of an ordinary file of the agent's own.
fn read(path: &Path, owner: Uid) -> io::Result<(Zeroizing<String>, u32)> {
    let is_theirs = |metadata: &fs::Metadata| {
        metadata.is_file() && metadata.uid() == owner.as_raw() && metadata.len() <= MAX_FILE
    };
    let not_theirs = || io::Error::other("it is not a small file of the agent's");
    fs::symlink_metadata(path)
        .and_then(|metadata| is_theirs(&metadata).then_some(()).ok_or_else(not_theirs))?;
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    let mode = Some(file.metadata()?).filter(is_theirs).ok_or_else(not_theirs)?.mode();
    let mut text = Zeroizing::new(String::new());
    file.take(MAX_FILE).read_to_string(&mut text)?;
    Ok((text, mode & 0o777))
}

fn remove(path: &Path, owner: Uid, value: &str) -> io::Result<()> {
    if !Uid::effective().is_root() && Uid::effective() != owner {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let (text, mode) = read(path, owner)?;
    writ_ipc::files::replace(path, text.replace(value, IN_ITS_PLACE).as_bytes(), mode)
}
