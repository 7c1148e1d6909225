//! The way to a file: the links on it, and whether someone who is not trusted with the file can change it.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

const MAX_LINKS: u32 = 40;

/// The first directory, link or file on the way to `path` that anyone but root and `also` can change.
pub fn changeable_part(path: &Path, also: Option<u32>) -> io::Result<Option<PathBuf>> {
    // In a user namespace, root's files show other ids: those of `/`.
    let root = fs::metadata("/")?;
    let (mut real, mut links) = (PathBuf::new(), 0);
    let mut left: Vec<PathBuf> = path.iter().rev().map(Into::into).collect();
    while let Some(part) = left.pop() {
        if part.as_os_str() == Component::ParentDir.as_os_str() {
            real.pop();
            continue;
        }
        let next = real.join(part);
        let found = fs::symlink_metadata(&next).map_err(writ_core::files::at(&next))?;
        // With an ACL, the group's bits are a mask over whoever else it names.
        let has_acl = || rustix::fs::lgetxattr(&next, "system.posix_acl_access", &mut [0_u8; 0]).is_ok();
        let group_writes =
            found.mode() & 0o020 != 0 && (![0, root.gid()].contains(&found.gid()) || has_acl());
        let writable = found.mode() & 0o002 != 0 || group_writes;
        let sticky = found.is_dir() && found.mode() & 0o1000 != 0;
        let trusted = [Some(0), Some(root.uid()), also].contains(&Some(found.uid()));
        if !trusted || (writable && !sticky && !found.is_symlink()) {
            return Ok(Some(next));
        }
        if !found.is_symlink() {
            real = next;
            continue;
        }
        links += 1;
        if links > MAX_LINKS {
            return Err(writ_core::files::at(path)(rustix::io::Errno::LOOP.into()));
        }
        left.extend(fs::read_link(&next)?.iter().rev().map(Into::into));
    }
    Ok(None)
}

/// Each link that is followed on the way to `path`, with where it leads in the end. Neither has other links in it.
pub fn links_on_the_way(path: &Path) -> BTreeMap<PathBuf, PathBuf> {
    let (mut found, mut pending) = (BTreeMap::new(), vec![path.to_owned()]);
    while let Some(path) = pending.pop() {
        for link in path.ancestors() {
            if let (Ok(next), Some(parent), Some(name)) =
                (fs::read_link(link), link.parent(), link.file_name())
                && let (Ok(parent), Ok(target)) = (fs::canonicalize(parent), fs::canonicalize(link))
                && found.len() < MAX_LINKS as usize
                && found.insert(parent.join(name), target).is_none()
            {
                pending.push(parent.join(next));
            }
        }
    }
    found
}
