//! Opening what a job names on the machine. A grant reaches no further than each of its approvers
//! could, and never into writ's own directory.

use crate::launcher::Paths;
use crate::sandbox::blueprint::{Source, by_descriptor, open_path};
use nix::unistd::{Gid, Uid, User, getegid, getgrouplist, getgroups, setegid, seteuid, setgroups};
use rustix::fs::{Access, AtFlags, CWD};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::CString;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use writ_core::{Code, Refusal, text};

/// For a user who has no account.
pub const NO_GROUP: u32 = 65534;

pub struct Reach {
    /// Each with their groups, less root, who bounds nothing. None in single-user mode, where the kernel checks the only user.
    approvers: Vec<(u32, Vec<u32>)>,
    /// This instance's directory, and the installed one's.
    pub own: Vec<PathBuf>,
    /// The groups of the directories' owners, looked up once.
    owners: RefCell<BTreeMap<u32, Option<Vec<u32>>>>,
}

impl Reach {
    pub fn new(approvers: &[u32], paths: &Paths) -> Self {
        let others = approvers.iter().filter(|&&uid| uid != 0 && Uid::effective().is_root());
        let approvers = others.map(|&uid| (uid, groups(uid).unwrap_or_else(|| vec![NO_GROUP]))).collect();
        Self { approvers, owners: RefCell::default(), own: paths.own_directories() }
    }

    pub fn tool(&self, path: &Path) -> Result<Source, Refusal> {
        let source = self.open("tools", path, Access::READ_OK)?.ok_or_else(|| missing("tools", path))?;
        if !source.kind().is_dir() && !source.kind().is_file() {
            return Err(unusable("tools", path, "it is neither a file nor a directory"));
        }
        Ok(source)
    }

    /// `None` when there is nothing there yet.
    pub fn cache(&self, path: &Path) -> Result<Option<Source>, Refusal> {
        self.keep_apart("cache", path)?;
        match self.open("cache", path, Access::READ_OK)? {
            Some(source) if !source.kind().is_dir() => Err(unusable("cache", path, "it is not a directory")),
            source => Ok(source),
        }
    }

    pub fn socket(&self, path: &Path) -> Result<Source, Refusal> {
        let source = self.open("sockets", &through_root_links(path), Access::WRITE_OK)?;
        let source = source.ok_or_else(|| missing("sockets", path))?;
        if !source.kind().is_socket() {
            return Err(unusable("sockets", path, "it is not a socket"));
        }
        Ok(source)
    }

    /// A view cannot mask writ's directory, where its own upper layer is.
    pub fn keep_apart(&self, key: &str, path: &Path) -> Result<(), Refusal> {
        match self.own.iter().find(|own| own.starts_with(path) || path.starts_with(own)) {
            Some(own) => Err(reaches_writ(key, path, own)),
            None => Ok(()),
        }
    }

    /// Whether a step may see this owner's files as its own.
    pub fn may_act_as(&self, owner: u32) -> bool {
        self.approvers.iter().all(|(uid, _)| *uid == owner)
    }

    /// The ids that a step takes over from a directory. Its group counts only if the owner is in it.
    pub fn own_ids(&self, (uid, gid): (u32, u32)) -> (u32, u32) {
        match self.owners.borrow_mut().entry(uid).or_insert_with(|| groups(uid)) {
            Some(groups) if uid != 0 && !groups.contains(&gid) => (uid, groups[0]),
            _ => (uid, gid),
        }
    }

    fn open(&self, key: &str, path: &Path, access: Access) -> Result<Option<Source>, Refusal> {
        if let Some(own) = self.own.iter().find(|own| path.starts_with(own)) {
            return Err(reaches_writ(key, path, own));
        }
        if !path.is_absolute() || path.components().any(|part| part == Component::ParentDir) {
            return Err(unusable(key, path, "it is not a plain absolute path"));
        }
        let check = || {
            let opened = open_path(path)?;
            let source = Source::of(path, &opened)?;
            let access = if source.kind().is_dir() { access | Access::EXEC_OK } else { access };
            rustix::fs::accessat(CWD, by_descriptor(&opened), access, AtFlags::EACCESS)?;
            io::Result::Ok((source, opened))
        };
        let (source, _held) = match check() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) if error.raw_os_error() == Some(libc::ELOOP) => {
                return Err(unusable(key, path, "it now leads through a link"));
            }
            found => found.map_err(|error| unusable(key, path, error))?,
        };
        for (uid, groups) in &self.approvers {
            if !acting_as(*uid, groups, check).is_ok_and(|seen| seen.0 == source) {
                let path = quote(path);
                let message =
                    format!("{path} in the job's `{key}` is out of reach of uid {uid}, who approved it.");
                return Err(Refusal::new(
                    Code::NotPermitted,
                    message,
                    "Have root approve the job, or take the path out.",
                ));
            }
        }
        Ok(Some(source))
    }
}

/// A user's groups, the primary one first, and home. `None` without an account.
pub fn account(uid: u32) -> Option<(Vec<u32>, PathBuf)> {
    let user = User::from_uid(uid.into()).ok()??;
    let others = getgrouplist(&CString::new(user.name).ok()?, user.gid).ok()?;
    Some((std::iter::once(user.gid).chain(others).map(Gid::as_raw).collect(), user.dir))
}

fn groups(uid: u32) -> Option<Vec<u32>> {
    account(uid).map(|(groups, _)| groups)
}

fn acting_as<T>(uid: u32, groups: &[u32], action: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let (own_group, own_groups) = (getegid(), getgroups()?);
    let groups: Vec<_> = groups.iter().copied().map(Gid::from_raw).collect();
    let became = setgroups(&groups).and_then(|()| setegid(groups[0])).and_then(|()| seteuid(uid.into()));
    let result = became.map_err(io::Error::from).and_then(|()| action());
    let back = seteuid(0.into()).and_then(|()| setegid(own_group)).and_then(|()| setgroups(&own_groups));
    back.expect("the saved uid is root's");
    result
}

/// `/var/run` is a link. One that anyone else made could be turned to any socket at all.
fn through_root_links(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |real, part| {
        let next = real.join(part);
        let is_roots = next.symlink_metadata().is_ok_and(|status| status.is_symlink() && status.uid() == 0);
        is_roots.then(|| next.canonicalize().ok()).flatten().unwrap_or(next)
    })
}

fn quote(path: &Path) -> String {
    text::quote(&path.to_string_lossy())
}

fn missing(key: &str, path: &Path) -> Refusal {
    unusable(key, path, "it does not exist")
}

fn unusable(key: &str, path: &Path, why: impl std::fmt::Display) -> Refusal {
    let message = format!("{} in the job's `{key}` cannot be used: {why}.", quote(path));
    let next = "Ask the operator to put it back, or to authorize the job without it.";
    Refusal::new(Code::SandboxUnavailable, message, next)
}

fn reaches_writ(key: &str, path: &Path, own: &Path) -> Refusal {
    let message =
        format!("{} in the job's `{key}` overlaps writ's own directory, {}.", quote(path), quote(own));
    let next = "No job may reach that. Keep the two apart, and authorize the job again.";
    Refusal::new(Code::NotPermitted, message, next)
}
