//! Mounts that no other test sees.

use crate::{Setup, Writ, needs};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use std::path::PathBuf;

/// Runs on a thread with a mount namespace of its own, which an instance started there inherits.
pub fn in_own_mounts<T: Send>(test: impl FnOnce() -> T + Send) -> T {
    const NONE: Option<&str> = None;
    needs::root();
    let apart = || {
        nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNS).unwrap();
        mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE).unwrap();
        test()
    };
    std::thread::scope(|scope| scope.spawn(apart).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// A tmpfs under an instance. Drop it before the instance.
pub struct Tmpfs(pub PathBuf);

impl Drop for Tmpfs {
    fn drop(&mut self) {
        let _ = umount2(&self.0, MntFlags::MNT_DETACH);
    }
}

/// Runs with an instance on a filesystem that no other test changes.
pub fn on_a_tmpfs(size: &str, test: impl FnOnce(Writ, Tmpfs) + Send) {
    let options = format!("size={size},mode=755");
    in_own_mounts(|| {
        let writ = Setup::default().stopped();
        let root = writ.layout.root().to_owned();
        mount(Some("own"), &root, Some("tmpfs"), MsFlags::empty(), Some(&*options)).unwrap();
        writ.restart();
        test(writ, Tmpfs(root));
    });
}
