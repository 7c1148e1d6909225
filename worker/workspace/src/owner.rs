//! Acting as the workspace's owner, so that the kernel decides what the owner could have done.

use nix::unistd::{User, getgrouplist};
use rustix::process::{Gid, Uid, getegid, geteuid, getgroups};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use std::ffi::CString;
use std::io;
use writ_protocol::job::Directory;

#[derive(Clone, Debug)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<Gid>,
}

impl Owner {
    /// The directory's group counts only if its owner is a member, or has no account to say so.
    pub fn of(directory: &Directory) -> io::Result<Self> {
        let mut owner = Self { uid: directory.uid, gid: directory.gid, groups: Vec::new() };
        if geteuid().is_root()
            && let Some(user) = User::from_uid(directory.uid.into())?
        {
            let groups = getgrouplist(&CString::new(user.name)?, user.gid)?;
            if !groups.contains(&directory.gid.into()) {
                owner.gid = user.gid.as_raw();
            }
            owner.groups = groups.iter().map(|gid| Gid::from_raw(gid.as_raw())).collect();
        }
        Ok(owner)
    }

    /// Whether the owner may do anything at all to a file of this uid.
    pub fn controls(&self, uid: u32) -> bool {
        self.uid == uid || self.uid == 0
    }

    /// Runs `action` with the owner's rights and no capabilities. Without root it just runs.
    pub fn act<T>(&self, action: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        if !geteuid().is_root() || self.uid == 0 {
            return action();
        }
        let _root = Root { gid: getegid(), groups: getgroups()? };
        set_thread_groups(&self.groups)?;
        set_thread_res_gid(None, Gid::from_raw(self.gid), None)?;
        set_thread_res_uid(None, Uid::from_raw(self.uid), None)?;
        action()
    }
}

/// Gives root's identity back when dropped.
struct Root {
    gid: Gid,
    groups: Vec<Gid>,
}

impl Drop for Root {
    fn drop(&mut self) {
        let restored = set_thread_res_uid(None, Uid::ROOT, None)
            .and_then(|()| set_thread_res_gid(None, self.gid, None))
            .and_then(|()| set_thread_groups(&self.groups));
        restored.expect("the saved uid is root's, so root's identity can be taken back");
    }
}
