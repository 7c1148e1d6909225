//! The identity wall: a uid of its own, no groups, no capabilities and no way to gain any.

use super::wall::Wall;
use nix::unistd::setfsuid;
use rustix::process::{DumpableBehavior, Gid, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use writ_core::Refusal;

const WALL: Wall = Wall {
    name: "identity",
    remedy: "Start writ as root with all its capabilities, or as an ordinary user for single-user mode.",
};

/// What a `user = "root"` step keeps: enough to look after a service's files, processes and ports,
/// and nothing that reaches the kernel or the mounts.
const ROOT_KEEPS: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::NET_BIND_SERVICE);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub uid: u32,
    pub gid: u32,
    /// These are the launcher's own ids: it has no others to give.
    pub single_user: bool,
}

impl Identity {
    /// For good.
    pub fn assume(self, groups: &[u32]) -> Result<(), Refusal> {
        let keep = if self.uid == 0 && !self.single_user { ROOT_KEEPS } else { CapabilitySet::empty() };
        keep_only(self.change_ids(groups, keep)?)
    }

    /// The same, but the kernel goes by the uid `owner` in all that concerns files.
    pub fn assume_with_files_of(
        self,
        owner: u32,
        groups: &[u32],
        keep: CapabilitySet,
    ) -> Result<(), Refusal> {
        thread::set_keep_capabilities(true).map_err(WALL.cannot("keep a capability for the next call"))?;
        let keep = self.change_ids(groups, keep)?;
        set_capabilities(keep | CapabilitySet::SETUID)?;
        // The call reports no error, only the uid that held before it.
        setfsuid(owner.into());
        if setfsuid(owner.into()).as_raw() != owner {
            return Err(WALL.cannot(format!("take the file access of uid {owner}"))("it is not permitted"));
        }
        keep_only(keep)
    }

    /// Gives those of the capabilities to `keep` that the process had.
    fn change_ids(self, groups: &[u32], keep: CapabilitySet) -> Result<CapabilitySet, Refusal> {
        let held = thread::capabilities(None).map_err(WALL.cannot("read its capabilities"))?.effective;
        if held.contains(CapabilitySet::SETPCAP) {
            // By number, so that capabilities newer than this program go too.
            let unwanted = (0..64).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
            for capability in unwanted.filter(|capability| !keep.contains(*capability)) {
                match thread::remove_capability_from_bounding_set(capability) {
                    Err(rustix::io::Errno::INVAL) => break,
                    dropped => dropped.map_err(WALL.cannot("empty the bounding set"))?,
                }
            }
        }
        if !self.single_user {
            let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
            let groups: Vec<_> = groups.iter().map(|&gid| Gid::from_raw(gid)).collect();
            thread::set_thread_groups(&groups).map_err(WALL.cannot("set the groups"))?;
            thread::set_thread_res_gid(gid, gid, gid)
                .map_err(WALL.cannot(format!("become gid {}", self.gid)))?;
            thread::set_thread_res_uid(uid, uid, uid)
                .map_err(WALL.cannot(format!("become uid {}", self.uid)))?;
        }
        Ok(keep & held)
    }
}

fn set_capabilities(set: CapabilitySet) -> Result<(), Refusal> {
    let sets = CapabilitySets { effective: set, permitted: set, inheritable: CapabilitySet::empty() };
    thread::set_capabilities(None, sets).map_err(WALL.cannot("drop its capabilities"))
}

/// Gives up every other capability, and keeps other processes out of this one's memory.
pub fn keep_only(keep: CapabilitySet) -> Result<(), Refusal> {
    set_capabilities(keep)?;
    thread::set_no_new_privs(true).map_err(WALL.cannot("set no_new_privs"))?;
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .map_err(WALL.cannot("make itself undumpable"))
}
