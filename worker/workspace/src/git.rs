//! What is asked of the git reader, and how. It is a confined process, which alone parses git's files.
//!
//! A message is a JSON value and any number of whole files, each after its length.

use super::hooks::GuardedPath;
use super::scope::is_git;
use super::{moment, name};
use nix::unistd::User;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::Metadata;
use std::io::{self, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use writ_protocol::job::{Job, Workspace};

/// The most bytes in one message, with its files.
pub const MAX_MESSAGE: u64 = 512 << 20;
/// The largest index that is read. It holds about two million files.
pub const MAX_INDEX: u64 = 200 << 20;
/// The variables that tell git where the owner's config is.
pub const VARIABLES: [&str; 3] = ["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "XDG_CONFIG_HOME"];
/// The directory of a sandbox that holds the owner's settings.
pub const SETTINGS: &str = "/.gitconfig.d";
/// The files there that git reads before the machine's config, and after it.
pub const DEFAULTS: &str = "defaults";
pub const OWNERS: &str = "owner";

/// Contents by path.
pub type Files = BTreeMap<PathBuf, Vec<u8>>;

/// A path in a message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Name(#[serde(with = "name::stored")] pub PathBuf);

pub fn names(paths: &[PathBuf]) -> Vec<Name> {
    paths.iter().cloned().map(Name).collect()
}

pub fn paths(names: Vec<Name>) -> Vec<PathBuf> {
    names.into_iter().map(|name| name.0).collect()
}

/// Whether git keeps an index at `path`: in a `.git`, or in that of a linked worktree or a submodule.
pub fn is_index(path: &Path) -> bool {
    let mut inside = path.iter().skip_while(|name| !is_git(name)).peekable();
    // A branch may be called `index`.
    path.ends_with("index") && inside.peek().is_some() && inside.all(|name| name != "refs")
}

/// What a reader's questions are about.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subject {
    pub workspace: Workspace,
    /// The owner's home directories. The first is the one whose settings a step gets.
    pub homes: Vec<Name>,
    /// Those in the workspace, relative to it.
    pub caches: Vec<Name>,
}

impl Subject {
    /// The job's own home counts only if it is the owner's: in a proposal it is the agent's.
    pub fn of(job: &Job, workspace: &Workspace) -> Self {
        let account = User::from_uid(workspace.root.uid.into()).ok().flatten();
        Self::with_home(job, workspace, account.as_ref().map(|account| account.dir.as_path()))
    }

    /// The same, for a process that cannot look up the home of the owner's account.
    pub fn with_home(job: &Job, workspace: &Workspace, account_home: Option<&Path>) -> Self {
        let mut homes = Vec::new();
        if Path::new(&job.home).metadata().is_ok_and(|home| home.uid() == workspace.root.uid) {
            homes.push(Name(job.home.clone().into()));
        }
        homes.extend(account_home.map(|home| Name(home.to_owned())));
        homes.dedup();
        let caches = job.cache.iter().filter(|cache| !cache.starts_with('/'));
        Self { workspace: workspace.clone(), homes, caches: caches.map(|cache| Name(cache.into())).collect() }
    }

    /// A path that the owner's environment gave git when the job was prepared.
    pub fn variable(&self, name: &str) -> Option<PathBuf> {
        self.workspace.git_env.get(name).map(PathBuf::from).filter(|path| path.is_absolute())
    }

    /// A file in the owner's directory of git's settings: `config`, `attributes` or `ignore`.
    pub fn owners_file(&self, name: &str) -> Option<PathBuf> {
        let in_home = self.homes.first().map(|home| home.0.join(".config"));
        Some(self.variable("XDG_CONFIG_HOME").or(in_home)?.join("git").join(name))
    }

    /// The owner's own config files, in the order in which git reads them.
    pub fn owners_configs(&self) -> Vec<PathBuf> {
        let mut configs = Vec::from_iter(self.variable("GIT_CONFIG_SYSTEM"));
        if let Some(global) = self.variable("GIT_CONFIG_GLOBAL") {
            configs.push(global);
        } else {
            configs.extend(self.owners_file("config"));
            configs.extend(self.homes.first().map(|home| home.0.join(".gitconfig")));
        }
        configs
    }

    /// Also those that git reads when it is run in another environment, and the machine's.
    pub fn all_configs(&self) -> Vec<PathBuf> {
        let mut configs = self.owners_configs();
        configs.extend(self.owners_file("config"));
        for home in &self.homes {
            configs.extend([home.0.join(".gitconfig"), home.0.join(".config/git/config")]);
        }
        configs.push("/etc/gitconfig".into());
        configs
    }
}

/// Paths are relative to the workspace, in which `.git/` stands for a linked worktree's main repository.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Question {
    /// Where git takes code from, in these repositories and in all that can be found. Gives [`Places`].
    Places { repositories: Vec<Name> },
    /// How the owner's git treats files. Gives the files for [`SETTINGS`].
    Settings,
    /// Gives a copy of each index that tracks a hidden file, in which git skips that file.
    MarkHidden { hidden: Vec<Name> },
    /// Comes with the indexes that a step made from those copies. They come back without the marks.
    UnmarkHidden { hidden: Vec<Name> },
    /// Comes with the indexes that a step wrote. It is refused if git would record what is not committed.
    CheckHistory { changed: Vec<Name>, hidden: Vec<Name>, discarded: Vec<Name> },
    /// Comes with two versions of one index. Gives whether they differ only as `git status` makes them.
    SameEntries { index: Name },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Answer<T> {
    pub value: T,
    /// The answer holds for as long as these do.
    pub sources: Vec<Stamp>,
    /// For the review.
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Places {
    pub places: Vec<GuardedPath>,
    /// The directories that were looked at because they hold a `.git` or a `HEAD`.
    pub repositories: Vec<Name>,
    /// The indexes of those repositories.
    pub indexes: Vec<Name>,
}

/// What was at a path, by which to tell later that it has not changed. No link is followed.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stamp {
    path: Name,
    state: State,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
enum State {
    Absent,
    /// Only its name was used, so it matters only what it is and who may pass it.
    Present {
        mode: u32,
        uid: u32,
    },
    /// The ctime is in nanoseconds.
    Read {
        inode: u64,
        size: u64,
        changed: i64,
    },
    /// It changed so lately that another change might leave it the same ctime.
    Unsettled,
}

impl Stamp {
    pub fn of_name(path: &Path, status: Option<&Metadata>) -> Self {
        let state = match status {
            None => State::Absent,
            Some(link) if link.is_symlink() => return Self::of_content(path, link),
            Some(status) => State::Present { mode: status.mode(), uid: status.uid() },
        };
        Self { path: Name(path.to_owned()), state }
    }

    pub fn of_content(path: &Path, status: &Metadata) -> Self {
        const SECOND: i64 = 1_000_000_000;
        let changed = status.ctime().saturating_mul(SECOND).saturating_add(status.ctime_nsec());
        // File times move with the kernel's tick, or on some filesystems by whole seconds.
        let step = if status.ctime_nsec() == 0 { 2 * SECOND } else { SECOND / 50 };
        let state = match moment::now().abs_diff(changed) > step.unsigned_abs() {
            true => State::Read { inode: status.ino(), size: status.size(), changed },
            false => State::Unsettled,
        };
        Self { path: Name(path.to_owned()), state }
    }

    pub fn is_of_content(&self) -> bool {
        matches!(self.state, State::Read { .. } | State::Unsettled)
    }

    pub fn holds(&self) -> bool {
        let (path, status) = (&self.path.0, self.path.0.symlink_metadata().ok());
        let now = match &status {
            Some(status) if self.is_of_content() => Self::of_content(path, status),
            _ => Self::of_name(path, status.as_ref()),
        };
        self.state != State::Unsettled && self.state == now.state
    }
}

pub fn send(to: impl Write, body: &impl Serialize, files: &Files) -> io::Result<()> {
    let mut to = io::BufWriter::new(to);
    let mut part = |bytes: &[u8]| {
        to.write_all(&(bytes.len() as u64).to_le_bytes())?;
        to.write_all(bytes)
    };
    part(&serde_json::to_vec(&(body, files.len()))?)?;
    for (path, content) in files {
        part(path.as_os_str().as_bytes())?;
        part(content)?;
    }
    to.flush()
}

pub fn receive<T: DeserializeOwned>(mut from: impl Read) -> io::Result<(T, Files)> {
    let mut left = MAX_MESSAGE;
    let mut part = || {
        let mut length = [0; 8];
        from.read_exact(&mut length)?;
        let length = u64::from_le_bytes(length);
        left = left.checked_sub(length.saturating_add(8)).ok_or(io::ErrorKind::FileTooLarge)?;
        let mut bytes = vec![0; length as usize];
        from.read_exact(&mut bytes)?;
        io::Result::Ok(bytes)
    };
    let (body, count): (T, usize) = serde_json::from_slice(&part()?)?;
    let mut files = Files::new();
    for _ in 0..count {
        files.insert(OsString::from_vec(part()?).into(), part()?);
    }
    Ok((body, files))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_reads_back_and_one_past_the_limit_is_refused_unread() {
        let (files, mut bytes) = (Files::from([("a".into(), b"\0\n".to_vec())]), Vec::new());
        send(&mut bytes, &"body", &files).unwrap();
        assert_eq!(receive(&bytes[..]).unwrap(), ("body".to_owned(), files));
        let refused = receive::<String>(&MAX_MESSAGE.to_le_bytes()[..]).unwrap_err();
        assert_eq!(refused.kind(), io::ErrorKind::FileTooLarge);
    }
}
