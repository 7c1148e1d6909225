//! Id maps that let a step see an owner's files as its own.

use super::identity::Identity;
use super::wall::Wall;
use crate::sys::Fork;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use writ_core::Refusal;

pub const WALL: Wall = Wall {
    name: "idmap",
    remedy: "Move it to a filesystem with idmapped mounts: ext4, XFS, Btrfs or, from Linux 6.3, tmpfs. \
             In a container, mount it as a volume.",
};

/// An owner's uid and gid, and the step's.
type Pair = ((u32, u32), (u32, u32));

/// The kernel takes an id map in the form of a user namespace, so these are kept for the session.
#[derive(Default)]
pub struct IdMaps(BTreeMap<Pair, File>);

impl IdMaps {
    pub fn prepare(&mut self, owner: (u32, u32), step: Identity) -> Result<(), Refusal> {
        let pair = (owner, (step.uid, step.gid));
        if !step.single_user && owner.0 != step.uid && !self.0.contains_key(&pair) {
            let wall =
                Wall { remedy: "Allow user namespaces: `sysctl user.max_user_namespaces=15000`.", ..WALL };
            self.0
                .insert(pair, namespace(pair).map_err(wall.cannot("make the user namespace for an id map"))?);
        }
        Ok(())
    }

    /// `None` where the step is the owner already.
    pub fn get(&self, owner: (u32, u32), step: Identity) -> Option<BorrowedFd<'_>> {
        self.0.get(&(owner, (step.uid, step.gid))).map(File::as_fd)
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.0.values().map(File::as_fd)
    }
}

fn namespace((owner, step): Pair) -> io::Result<File> {
    let (waiting, _held) = io::pipe()?;
    let fork = Fork { namespaces: libc::CLONE_NEWUSER, keep: &[waiting.as_fd()], cgroup: None };
    let child = fork.run(|| rustix::io::read(&waiting, &mut [0]).map_or(1, |_| 0))?;
    let pid = child.pid().as_raw_pid();
    for (file, a, b) in [("uid_map", owner.0, step.0), ("gid_map", owner.1, step.1)] {
        let ours = fs::read_to_string(format!("/proc/self/{file}"))?;
        fs::write(format!("/proc/{pid}/{file}"), swapping(&ours, a, b))?;
    }
    File::open(format!("/proc/{pid}/ns/user"))
}

/// The ids that a step sees on a file, in a view that gives it the files of `owner`.
pub fn seen(file: (u32, u32), owner: Option<(u32, u32)>, step: Identity) -> (u32, u32) {
    let swapped = |owner: (u32, u32)| (swap(file.0, owner.0, step.uid), swap(file.1, owner.1, step.gid));
    owner.filter(|owner| owner.0 != step.uid).map_or(file, swapped)
}

/// `id`, with `a` and `b` exchanged.
fn swap(id: u32, a: u32, b: u32) -> u32 {
    match id {
        _ if id == a => b,
        _ if id == b => a,
        _ => id,
    }
}

/// A map that exchanges `a` and `b` and leaves alone every other id in `ours`. An id left out
/// would make its files impossible to copy up or rename.
fn swapping(ours: &str, a: u32, b: u32) -> String {
    let numbers: Vec<u64> = ours.split_whitespace().filter_map(|word| word.parse().ok()).collect();
    let mut map = String::new();
    for extent in numbers.chunks_exact(3) {
        let (start, end) = (extent[0], extent[0] + extent[2]);
        let around = [a, b].into_iter().flat_map(|id| [u64::from(id), u64::from(id) + 1]);
        let mut cuts: Vec<_> = around.filter(|id| (start..end).contains(id)).chain([start, end]).collect();
        cuts.sort_unstable();
        cuts.dedup();
        for piece in cuts.windows(2) {
            map += &format!("{} {} {}\n", piece[0], swap(piece[0] as u32, a, b), piece[1] - piece[0]);
        }
    }
    map
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_ids_change_places_and_all_others_stay() {
        assert_eq!(swapping("0 0 4294967295", 0, 70), "0 70 1\n1 1 69\n70 0 1\n71 71 4294967224\n");
        assert_eq!(swapping("0 1000 1\n1 100000 9", 5, 6), "0 0 1\n1 1 4\n5 6 1\n6 5 1\n7 7 3\n");
    }
}
