//! Giving up root, for good.

use super::directory;
use anyhow::{Context as _, Result, ensure};
use caps::CapSet;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::{prctl, stat};
use nix::unistd::{self, Gid, Uid};
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::Path;
use writ_ipc::Layout;
use writ_protocol::instance::Account;

/// Becomes `account`, unless the process was started as it. Comes before any thread.
pub fn drop_to(account: Account, layout: &Layout) -> Result<()> {
    let (uid, gid) = (Uid::from_raw(account.uid), Gid::from_raw(account.gid));
    if unistd::geteuid().is_root() {
        if let Some(closed) = directory::closed_ancestor(layout.root()) {
            let failed = || format!("cannot reach the instance through {}", closed.display());
            reach_through(closed, layout.root()).with_context(failed)?;
        }
        empty_bounding_set().context("cannot empty the bounding set")?;
        unistd::setgroups(&[]).context("cannot drop groups")?;
        unistd::setresgid(gid, gid, gid).with_context(|| format!("cannot become gid {gid}"))?;
        unistd::setresuid(uid, uid, uid).with_context(|| format!("cannot become uid {uid}"))?;
    }
    let now = unistd::getresuid()?;
    ensure!([now.real, now.effective, now.saved] == [uid; 3], "it must be started as root or as uid {uid}");
    for set in [CapSet::Ambient, CapSet::Inheritable, CapSet::Permitted] {
        caps::clear(None, set)?;
    }
    ensure!(unistd::setuid(Uid::from_raw(0)).is_err(), "it could become root again");
    prctl::set_no_new_privs()?;
    prctl::set_dumpable(false)?;
    stat::umask(stat::Mode::from_bits_truncate(0o077));
    Ok(())
}

/// Goes by number, to include capabilities that are newer than this program.
fn empty_bounding_set() -> rustix::io::Result<()> {
    for number in 0..64 {
        match remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << number)) {
            Err(rustix::io::Errno::INVAL) => break,
            removed => removed?,
        }
    }
    Ok(())
}

/// An instance below a directory such as /root is out of an ordinary uid's reach. In a mount
/// namespace of its own, this covers that directory with one that holds only the instance.
fn reach_through(closed: &Path, instance: &Path) -> Result<()> {
    const NONE: Option<&str> = None;
    unshare(CloneFlags::CLONE_NEWNS)?;
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)?;
    let kept = File::open(instance)?;
    mount(Some("writ"), closed, Some("tmpfs"), MsFlags::MS_NOSUID | MsFlags::MS_NODEV, Some("mode=755"))?;
    fs::create_dir_all(instance)?;
    let source = format!("/proc/self/fd/{}", kept.as_raw_fd());
    Ok(mount(Some(source.as_str()), instance, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)?)
}
