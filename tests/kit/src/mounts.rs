//! Mounts that no other test sees.

use crate::{Run, Setup, Writ, needs};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use std::path::{Path, PathBuf};
use std::process::Command;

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

/// A tmpfs, or any other mount, under an instance. Drop it before the instance.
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

/// Runs with a workspace on an ext4 whose inodes are too small for nanoseconds or a birth time.
pub fn with_whole_second_times(test: impl FnOnce(&Writ) + Send) {
    let (mkfs, mount) = (needs::program("mkfs.ext4"), needs::program("mount"));
    needs::that(Path::new("/dev/loop-control").exists(), "needs loop devices");
    in_own_mounts(|| {
        let mut writ = Setup::default().stopped();
        let (image, disk) = (writ.scratch.join("disk.img"), writ.workspace_of(0, "disk").root);
        Command::new(mkfs).args(["-q", "-I", "128"]).arg(&image).arg("16M").run().ok();
        Command::new(mount).args(["-o", "loop"]).arg(&image).arg(&disk).run().ok();
        let _mounted = Tmpfs(disk);
        writ.workspace = writ.new_workspace("disk/workspace");
        writ.restart();
        test(&writ);
        writ.stop();
    });
}
