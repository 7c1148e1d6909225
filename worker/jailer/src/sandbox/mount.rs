//! Mounts as descriptors: made or copied first, attached later.

use crate::sys;
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// No set-id programs and no devices.
pub const INERT: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
pub const READ_ONLY: MountAttrFlags = INERT.union(MountAttrFlags::MOUNT_ATTR_RDONLY);

const COPY: OpenTreeFlags = OpenTreeFlags::OPEN_TREE_CLONE
    .union(OpenTreeFlags::OPEN_TREE_CLOEXEC)
    .union(OpenTreeFlags::AT_EMPTY_PATH);

/// A new filesystem. An option with an empty value is a flag.
pub fn new(kind: &str, options: &[(&str, &str)], attributes: MountAttrFlags) -> io::Result<OwnedFd> {
    let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    mount::fsconfig_set_string(&context, "source", kind)?;
    for &(key, value) in options {
        match value {
            "" => mount::fsconfig_set_flag(&context, key)?,
            _ => mount::fsconfig_set_string(&context, key, value)?,
        }
    }
    mount::fsconfig_create(&context)?;
    Ok(mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?)
}

/// A bind mount of `source` and of all that is mounted below it.
pub fn copy(source: impl AsFd) -> io::Result<OwnedFd> {
    Ok(mount::open_tree(source, "", COPY | OpenTreeFlags::AT_RECURSIVE)?)
}

pub fn copy_one(source: impl AsFd) -> io::Result<OwnedFd> {
    Ok(mount::open_tree(source, "", COPY)?)
}

pub fn restrict(tree: impl AsFd, attributes: MountAttrFlags, idmap: Option<BorrowedFd>) -> io::Result<()> {
    sys::set_mount_attributes(tree.as_fd(), attributes.bits().into(), idmap)
}

pub fn attach(tree: impl AsFd, place: impl AsFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(mount::move_mount(tree, "", place, "", flags)?)
}
