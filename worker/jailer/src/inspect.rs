//! Two things about a step that only root can see: the overlay's marks, and the files that its processes hold.

use crate::requests::{HeldFiles, Marks};
use crate::sandbox::view::STORAGE;
use rustix::fs;
use rustix::io::Errno;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use writ_core::Refusal;

/// Only the namespace that the overlay itself uses counts: under root, a step can set `user.*` freely.
pub fn marks(file: &OwnedFd, single_user: bool) -> Result<Marks, Refusal> {
    let namespace = if single_user { "user" } else { "trusted" };
    let read = |name: &str| {
        let mut value = [0; 4096];
        match fs::fgetxattr(file, format!("{namespace}.overlay.{name}"), &mut value) {
            Ok(length) => Ok(Some(value[..length].to_vec())),
            Err(Errno::NODATA | Errno::NOTSUP) => Ok(None),
            Err(error) => Err(STORAGE.cannot("read the overlay's marks")(error)),
        }
    };
    // An unprivileged overlay follows no redirect.
    let redirect = if single_user { None } else { read("redirect")? };
    let metacopy = !single_user && read("metacopy")?.is_some();
    Ok(Marks { opaque: read("opaque")?, redirect, origin: read("origin")?, metacopy })
}

/// Threads nearly always share their descriptors, so it is slow to look `by_thread`, and seldom finds more.
pub fn held_files(pid: u32, by_thread: bool) -> HeldFiles {
    let process = PathBuf::from(format!("/proc/{pid}"));
    let mut files = entries(&process.join("fd"));
    let mut held = HeldFiles { shows_descriptors: !files.is_empty(), ..HeldFiles::default() };
    files.extend(entries(&process.join("map_files")));
    for thread in if by_thread { entries(&process.join("task")) } else { Vec::new() } {
        files.extend(entries(&thread.join("fd")));
        for description in entries(&thread.join("fdinfo")) {
            let text = std::fs::read_to_string(description).unwrap_or_default();
            held.has_some_in_flight |= text.contains("scm_fds: ") && !text.contains("scm_fds: 0\n");
        }
    }
    for file in files {
        if let Ok(status) = fs::stat(&file)
            && status.st_nlink == 0
            && fs::statfs(&file).is_ok_and(|filesystem| filesystem.f_type == libc::OVERLAYFS_SUPER_MAGIC)
        {
            held.deleted.push((status.st_dev, status.st_ino, status.st_blocks as u64 * 512));
        }
    }
    held
}

pub fn entries(directory: &Path) -> Vec<PathBuf> {
    std::fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}
