//! An instance on a filesystem that no other test changes.

use crate::{Setup, Writ, needs};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use std::path::PathBuf;

/// A tmpfs under an instance. Drop it before the instance.
pub struct Tmpfs(pub PathBuf);

impl Drop for Tmpfs {
    fn drop(&mut self) {
        let _ = umount2(&self.0, MntFlags::MNT_DETACH);
    }
}

/// Runs on a thread with a mount namespace of its own, which the instance inherits.
pub fn on_a_tmpfs(size: &str, test: impl FnOnce(Writ, Tmpfs) + Send + 'static) {
    const NONE: Option<&str> = None;
    needs::root();
    let options = format!("size={size},mode=755");
    let thread = std::thread::spawn(move || {
        nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNS).unwrap();
        mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE).unwrap();
        let writ = Setup::default().stopped();
        let root = writ.layout.root().to_owned();
        mount(Some("own"), &root, Some("tmpfs"), MsFlags::empty(), Some(&*options)).unwrap();
        writ.restart();
        test(writ, Tmpfs(root));
    });
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}
