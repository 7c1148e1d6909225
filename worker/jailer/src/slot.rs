//! A job's slot: its two uids, and the directory of its caches. It keeps them until slots run out.

use crate::disk;
use crate::inspect::entries;
use crate::launcher::Paths;
use crate::sandbox::identity::Identity;
use crate::terms::{Instance, Job};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use writ_core::instance::Users;
use writ_core::{Code, Digest, Refusal};

/// Single-user mode has no uids to run out of.
const SINGLE_USER_SLOTS: u32 = 4096;

pub struct Slot {
    pub step: Identity,
    pub egress: Identity,
    /// Named `NUMBER-KEY`, where the key stands for the agent and the job.
    pub directory: PathBuf,
    /// A shared lock, which keeps the slot from being given to another job.
    _in_use: File,
}

/// The uid of the supervisors, plan helpers and git readers. It is the last of the range, which no slot has.
pub fn helpers(instance: &Instance) -> Identity {
    identity(instance, |count| count - 1)
}

/// `choose` picks a number below that of the instance's uids for workers.
fn identity(instance: &Instance, choose: impl FnOnce(u32) -> u32) -> Identity {
    match instance.users {
        Users::Single { uid, gid } => Identity { uid, gid, single_user: true },
        Users::Separate { first_worker, workers, .. } => {
            let uid = first_worker + choose(workers);
            Identity { uid, gid: uid, single_user: false }
        }
    }
}

impl Slot {
    pub fn of_job(paths: &Paths, instance: &Instance, job: &Job) -> Result<Self, Refusal> {
        Self::claim(
            paths,
            instance,
            Digest::of_json(&(&instance.id, &job.agent.name, job.agent.uid, &job.id)),
        )
    }

    pub fn of_couriers(paths: &Paths, instance: &Instance) -> Result<Self, Refusal> {
        Self::claim(paths, instance, Digest::of_json(&(&instance.id, "couriers")))
    }

    fn claim(paths: &Paths, instance: &Instance, key: Digest) -> Result<Self, Refusal> {
        let count = match instance.users {
            Users::Single { .. } => SINGLE_USER_SLOTS,
            Users::Separate { workers, .. } => (workers - 1) / 2,
        };
        let found = find(&paths.slots(), key, count).map_err(disk::unusable(paths.slots().display()))?;
        let Some((number, directory, _in_use)) = found else {
            let message = format!("Each of the {count} uids that writ has for jobs is in use.");
            return Err(Refusal::new(
                Code::LimitReached,
                message,
                "Try again when another job has finished.",
            ));
        };
        let [step, egress] = [0, 1].map(|offset| identity(instance, |_| 2 * number + offset));
        Ok(Self { step, egress, directory, _in_use })
    }
}

/// The job's own slot, or a free one, or the one that has been unused for longest.
fn find(all: &Path, key: Digest, count: u32) -> io::Result<Option<(u32, PathBuf, File)>> {
    let turn = File::open(all)?;
    turn.lock()?;
    let parse =
        |path: PathBuf| Some((path.file_name()?.to_str()?.split_once('-')?.0.parse::<u32>().ok()?, path));
    let mut taken: Vec<_> = fs::read_dir(all)?.filter_map(|entry| parse(entry.ok()?.path())).collect();
    taken.retain(|(number, _)| *number < count);
    let path = |number| all.join(format!("{number}-{}", key.hex()));
    let own = taken.iter().find(|(number, found)| *found == path(*number)).map(|(number, _)| *number);
    // Instances on one machine may share a range of uids, so each job starts somewhere else in it.
    let start = u32::from_le_bytes([key.0[0], key.0[1], key.0[2], 0]);
    let free = || {
        (0..count).map(|step| (start + step) % count).find(|next| taken.iter().all(|(used, _)| used != next))
    };
    let Some(number) = own.or_else(free).or_else(|| evict(&taken)) else { return Ok(None) };
    fs::create_dir_all(path(number))?;
    let held = File::open(path(number))?;
    held.lock_shared()?;
    held.set_modified(SystemTime::now())?;
    Ok(Some((number, path(number), held)))
}

fn evict(taken: &[(u32, PathBuf)]) -> Option<u32> {
    let mut oldest_first: Vec<_> = taken.iter().collect();
    oldest_first.sort_by_cached_key(|(_, path)| path.metadata().and_then(|status| status.modified()).ok());
    let is_idle = |path: &Path| File::open(path).is_ok_and(|slot| slot.try_lock().is_ok());
    let (number, path) = oldest_first.into_iter().find(|(_, path)| is_idle(path))?;
    entries(path).iter().for_each(|caches| remove_caches(caches));
    disk::remove(path);
    (!path.exists()).then_some(*number)
}

/// Only while no session is open.
pub fn forget_old_caches(paths: &Paths, retention: u64) {
    for caches in entries(&paths.slots()).iter().flat_map(|slot| entries(slot)) {
        let age =
            caches.metadata().and_then(|status| status.modified()).ok().and_then(|time| time.elapsed().ok());
        if age.is_some_and(|age| age > Duration::from_secs(retention)) {
            remove_caches(&caches);
        }
    }
}

/// They first lose their name, so that a crash cannot leave half of a shell's layer to be taken for the whole.
fn remove_caches(caches: &Path) {
    let doomed = caches.with_added_extension("old");
    if fs::rename(caches, &doomed).is_ok() {
        disk::remove(&doomed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_is_stable_and_is_emptied_before_another_job_gets_it() {
        let all = std::env::temp_dir().join(writ_core::random::id('t'));
        fs::create_dir(&all).unwrap();
        let claim = |job: &str| find(&all, Digest::of(job), 2).unwrap();
        let (a, b) = (claim("a").unwrap(), claim("b").unwrap());
        fs::write(a.1.join("cache"), "a's").unwrap();
        assert_ne!(a.0, b.0);
        assert_eq!(claim("a").unwrap().0, a.0);
        assert!(claim("c").is_none());

        drop(a.2);
        let c = claim("c").unwrap();
        assert_eq!((c.0, fs::read_dir(&c.1).unwrap().count(), a.1.exists()), (a.0, 0, false));
        disk::remove(&all);
    }
}
