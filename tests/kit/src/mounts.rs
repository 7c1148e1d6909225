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

/// A mount under an instance. Drop it before the instance.
pub struct Mounted(pub PathBuf);

impl Drop for Mounted {
    fn drop(&mut self) {
        let _ = umount2(&self.0, MntFlags::MNT_DETACH);
    }
}

/// Runs with an instance on a filesystem that can be resized, and that no other test changes. It needs Linux 6.3.
pub fn on_a_tmpfs(size: &str, test: impl FnOnce(Writ, Mounted) + Send) {
    let options = format!("size={size},mode=755");
    in_own_mounts(|| {
        let writ = Setup::default().stopped();
        let root = writ.layout.root().to_owned();
        mount(Some("own"), &root, Some("tmpfs"), MsFlags::empty(), Some(&*options)).unwrap();
        writ.restart();
        test(writ, Mounted(root));
    });
}

/// The same on any kernel, on an ext4 of a fixed size.
pub fn on_an_ext4(size: &str, test: impl FnOnce(Writ, Mounted) + Send) {
    in_own_mounts(|| {
        let writ = Setup::default().stopped();
        let disk = mount_ext4(&writ, writ.layout.root(), size, &["-N", "4000"]);
        writ.restart();
        test(writ, disk);
    });
}

/// Mounts an empty ext4 that keeps no space for a journal or for root. `options` are for `mkfs.ext4`.
pub fn mount_ext4(writ: &Writ, at: &Path, size: &str, options: &[&str]) -> Mounted {
    let (mkfs, mount) = (needs::program("mkfs.ext4"), needs::program("mount"));
    needs::that(Path::new("/dev/loop-control").exists(), "needs loop devices");
    let (image, lean) =
        (writ.scratch.join("disk.img"), ["-q", "-m", "0", "-O", "^has_journal,^resize_inode"]);
    Command::new(mkfs).args(lean).args(options).arg(&image).arg(size).run().ok();
    Command::new(mount).args(["-o", "loop"]).arg(&image).arg(at).run().ok();
    std::fs::remove_dir(at.join("lost+found")).unwrap();
    Mounted(at.to_owned())
}

/// Runs with a workspace on an ext4 whose inodes are too small for nanoseconds or a birth time.
pub fn with_whole_second_times(test: impl FnOnce(&Writ) + Send) {
    in_own_mounts(|| {
        let mut writ = Setup::default().stopped();
        let _mounted = mount_ext4(&writ, &writ.workspace_of(0, "disk").root, "16M", &["-I", "128"]);
        writ.workspace = writ.new_workspace("disk/workspace");
        writ.restart();
        test(&writ);
        writ.stop();
    });
}
