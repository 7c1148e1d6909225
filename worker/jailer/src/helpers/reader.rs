//! The walls of the git reader. It can read what the workspace's owner can, except in writ's own directory.

use super::{Owner, WALL};
use crate::inspect::entries;
use crate::launcher::Paths;
use crate::sandbox::identity::Identity;
use crate::sandbox::landlock::Access;
use crate::sys::Child;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use writ_core::Refusal;

/// The uid of a reader that root's own command starts.
const NOBODY: u32 = 65_534;

/// Its working directory is the workspace, which the owner may be unable to reach by name.
pub fn start(
    paths: &Paths,
    identity: Identity,
    owner: &Owner,
    workspace: &OwnedFd,
    program: fn(&UnixStream) -> i32,
) -> Result<(Child, UnixStream), Refusal> {
    let build_walls = |_: &UnixStream| {
        rustix::process::fchdir(workspace).map_err(WALL.cannot("enter the workspace"))?;
        super::confine(identity, Some(owner), &all_but_writ(paths))
    };
    super::start(c"writ-git-reader", &[workspace.as_fd()], build_walls, |socket, ()| program(socket))
}

/// The same walls around the calling process, for a reader that an operator's command has started in the workspace.
pub fn confine_in_command(paths: &Paths) -> Result<(), Refusal> {
    let workspace = rustix::fs::stat(".").map_err(WALL.cannot("look at the workspace"))?;
    let identity = Identity { uid: NOBODY, gid: NOBODY, single_user: !rustix::process::geteuid().is_root() };
    let owner = Owner::of(workspace.st_uid, Some(workspace.st_gid));
    super::confine(identity, Some(&owner), &all_but_writ(paths))
}

pub fn all_but_writ(paths: &Paths) -> Vec<(PathBuf, Access)> {
    all_but(Path::new("/"), &paths.own_directories())
}

/// An include in git's config can name any file. Landlock can only allow, so all beside the way to `kept_out` is named.
fn all_but(path: &Path, kept_out: &[PathBuf]) -> Vec<(PathBuf, Access)> {
    if path.is_symlink() || kept_out.iter().any(|own| own == path) {
        Vec::new()
    } else if kept_out.iter().any(|own| own.starts_with(path)) {
        entries(path).iter().flat_map(|entry| all_but(entry, kept_out)).collect()
    } else {
        vec![(path.to_owned(), Access::Read)]
    }
}
