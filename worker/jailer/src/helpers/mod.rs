//! The confined processes that work beside the sandboxes, and what they have in common.

pub mod egress;
pub mod reader;
pub mod workspace;

use crate::channel;
use crate::reach::{NO_GROUP, account};
use crate::sandbox::identity::{self, Identity};
use crate::sandbox::landlock::{self, Access};
use crate::sandbox::wall::Wall;
use crate::sys::{Child, Fork, close_inherited};
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};
use rustix::thread::CapabilitySet;
use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use writ_core::Refusal;

pub const WALL: Wall =
    Wall { name: "helper", remedy: "Try again, or ask the operator to run `writ doctor`." };

/// What root needs beyond its uid to reach the files of other users.
const ROOT_ACCESS: CapabilitySet = CapabilitySet::DAC_OVERRIDE.union(CapabilitySet::FOWNER);

/// Whose access to files a helper has. Its real, effective and saved uids are its own, so that the
/// owner, who may be the agent, can neither trace nor signal it.
#[derive(Clone)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub home: Option<PathBuf>,
    /// The owner is root, and a step with `user` can change files in the workspace that are not root's.
    pub has_root_access: bool,
}

impl Owner {
    /// The workspace's group is the first only if its owner is a member, or has no account to say so.
    pub fn of(uid: u32, workspace_group: Option<u32>) -> Self {
        let (mut groups, home) = account(uid).unzip();
        let is_member = |gid: &u32| groups.as_ref().is_none_or(|groups| groups.contains(gid));
        let primary = groups.as_ref().map_or(NO_GROUP, |groups| groups[0]);
        let gid = workspace_group.filter(is_member).unwrap_or(primary);
        // A step has the group of root's workspace as its own, whichever that is.
        groups.get_or_insert_default().extend(workspace_group.filter(|_| uid == 0));
        Self { uid, gid, groups: groups.unwrap_or_default(), home, has_root_access: false }
    }

    /// For a job without a workspace, whose only files are those that its steps make.
    pub fn of_steps(Identity { uid, gid, .. }: Identity) -> Self {
        Self { uid, gid, groups: Vec::new(), home: None, has_root_access: false }
    }
}

/// Builds the walls of a helper around the calling process, which dies with its parent from then on.
fn confine(identity: Identity, owner: Option<&Owner>, rules: &[(PathBuf, Access)]) -> Result<(), Refusal> {
    landlock::restrict(rules, true)?;
    match owner {
        Some(owner) if !identity.single_user => {
            let keep = if owner.has_root_access { ROOT_ACCESS } else { CapabilitySet::empty() };
            Identity { gid: owner.gid, ..identity }.assume_with_files_of(owner.uid, &owner.groups, keep)?;
        }
        _ if identity.single_user => identity::keep_only(CapabilitySet::empty())?,
        _ => identity.assume(&[])?,
    }
    // Only now, since a change of uid clears it.
    set_parent_process_death_signal(Some(Signal::KILL)).map_err(WALL.cannot("tie it to its parent"))
}

/// Forks a process with a socket to its parent. It runs `work` only if `build_walls` succeeds, and until then
/// the parent waits. Neither the launcher nor a jailer ever holds a secret, so the copy has none.
fn start<T>(
    name: &CStr,
    keep: &[BorrowedFd],
    build_walls: impl FnOnce(&UnixStream) -> Result<T, Refusal>,
    work: impl FnOnce(&UnixStream, T) -> i32,
) -> Result<(Child, UnixStream), Refusal> {
    let pair = || UnixStream::pair().map_err(WALL.cannot("make a socket pair"));
    let ((ours, theirs), (failure, report), parent) = (pair()?, pair()?, getpid());
    let keep = [keep, &[theirs.as_fd(), report.as_fd()]].concat();
    let body = || {
        let _ = rustix::thread::set_name(name);
        match build_walls(&theirs) {
            Ok(built) if getppid() == Some(parent) => {
                close_inherited(&report);
                work(&theirs, built)
            }
            Ok(_) => 1,
            Err(refusal) => channel::send(&report, &refusal, &[]).map_or(2, |()| 1),
        }
    };
    let child = Fork { keep: &keep, ..Fork::default() }.run(body).map_err(WALL.cannot("fork"))?;
    drop(report);
    channel::receive(&failure).map_or(Ok((child, ours)), |(refusal, _)| Err(refusal))
}
