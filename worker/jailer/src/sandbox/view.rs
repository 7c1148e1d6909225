//! The view wall: a copy-on-write overlay, so that a step never writes to a real file.

use super::blueprint::{Blueprint, View, by_descriptor, open_path};
use super::idmap::{self, IdMaps};
use super::mount;
use super::wall::Wall;
use crate::disk::own_directory;
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, Timespec, Timestamps};
use rustix::mount::MountAttrFlags;
use std::fs;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use writ_core::Refusal;

const WALL: Wall = Wall {
    name: "view",
    remedy: "The kernel needs overlayfs, and writ's own directory must be on a local filesystem that is \
             not an overlay itself. In single-user mode, the directory must have no mount inside it.",
};
pub const STORAGE: Wall =
    Wall { name: "view", remedy: "Free some space on the disk that holds writ's directory." };

/// Where one sandbox's views are put together.
pub struct Builder<'a> {
    pub blueprint: &'a Blueprint,
    pub idmaps: &'a IdMaps,
    /// On disk, and this sandbox's alone.
    pub directory: &'a Path,
    /// In memory, and gone from sight before the step starts.
    pub stage: &'a Path,
}

impl Builder<'_> {
    /// The view as a detached mount. Nothing may look inside until the step starts: from its first
    /// lookup of a name, an overlay no longer follows the real file.
    pub fn build(&self, number: usize, view: &View) -> Result<OwnedFd, Refusal> {
        let (identity, at) = (self.blueprint.identity, view.at.display());
        let lower = self.lower(number, view)?;
        let needs_cover = lower.is_none() || !view.hidden.is_empty() || !view.mirrored.is_empty();
        let cover = needs_cover
            .then(|| self.cover(&format!("cover{number}"), view))
            .transpose()
            .map_err(WALL.cannot(format!("place the hidden files and caches of {at}")))?;
        let mode = view.lower.as_ref().map_or(0o755, |lower| lower.mode & 0o7777);
        let upper =
            own_directory(&self.directory.join(&view.upper), mode, (identity.uid, Some(identity.gid)))
                .map_err(STORAGE.cannot(format!("make a place for changes to {at}")))?;
        let work = own_directory(&self.directory.join(format!("work{number}")), 0o700, (identity.uid, None))
            .map_err(STORAGE.cannot(format!("make a work directory for {at}")))?;
        let substitutes = view.substitute_layer.as_deref().map(open_path).transpose();
        let substitutes =
            substitutes.map_err(STORAGE.cannot(format!("find the substitutes for files in {at}")))?;

        let name = |layer: BorrowedFd| by_descriptor(layer).display().to_string();
        let layers = cover.iter().chain(&substitutes).chain(&lower).map(|layer| name(layer.as_fd()));
        let (layers, upper, work) =
            (layers.collect::<Vec<_>>().join(":"), name(upper.as_fd()), name(work.as_fd()));
        let mut options = vec![("lowerdir", layers.as_str()), ("upperdir", &upper), ("workdir", &work)];
        // `volatile`: what is kept is synced when it is staged, and an unmount must not flush the disk.
        if !view.is_durable {
            options.push(("volatile", ""));
        }
        options.push(("index", "off"));
        // With `metacopy`, a file that is only touched, renamed or given a mode keeps its content in the real file.
        // That will not do for a layer that outlives the step, or where the step sees other content than the real.
        let copies_content = identity.single_user || view.upper.is_absolute() || !view.substitutes.is_empty();
        options.push(("metacopy", if copies_content { "off" } else { "on" }));
        if identity.single_user {
            options.push(("userxattr", ""));
        } else {
            options.extend([("redirect_dir", "on"), ("xino", "auto")]);
        }
        mount::new("overlay", &options, mount::INERT)
            .map_err(WALL.cannot(format!("mount an overlay on {at}")))
    }

    /// A tool's directory, read-only. Unlike a bind mount, an overlay leads to none of its sockets or FIFOs.
    pub fn read_only(&self, number: usize, tool: &View, real: &OwnedFd) -> io::Result<OwnedFd> {
        let cover = self.cover(&format!("tool{number}"), tool)?;
        let layers = format!("{}:{}", by_descriptor(&cover).display(), by_descriptor(real).display());
        let mode = if self.blueprint.identity.single_user { ("userxattr", "") } else { ("xino", "auto") };
        mount::new("overlay", &[("lowerdir", &layers), mode], mount::READ_ONLY)
    }

    fn lower(&self, number: usize, view: &View) -> Result<Option<OwnedFd>, Refusal> {
        let (Some(source), at) = (&view.lower, view.at.display()) else { return Ok(None) };
        let real = source.open().map_err(WALL.cannot(format!("open {at}")))?;
        let Some(idmap) = view.owner.and_then(|owner| self.idmaps.get(owner, self.blueprint.identity)) else {
            return Ok(Some(real));
        };
        let tree = mount::copy_one(&real).map_err(WALL.cannot(format!("bind {at}")))?;
        mount::restrict(&tree, mount::INERT | MountAttrFlags::MOUNT_ATTR_RDONLY, Some(idmap))
            .map_err(idmap::WALL.cannot(format!("make an idmapped mount of {at}")))?;
        // Before Linux 6.15 a layer must be attached somewhere.
        let place = self.stage.join(format!("lower{number}"));
        let attached = fs::create_dir(&place).and_then(|()| mount::attach(&tree, open_path(&place)?));
        attached.map_err(WALL.cannot(format!("attach the idmapped mount of {at}")))?;
        Ok(Some(tree))
    }

    /// A layer over the real files, with a whiteout for each hidden path and a directory for each
    /// view inside this one. It keeps both out of the upper layer, and so out of the change set.
    fn cover(&self, name: &str, view: &View) -> io::Result<OwnedFd> {
        let (cover, step) = (self.stage.join(name), self.blueprint.identity);
        // A directory in the cover stands in for the real one, so it gets its owner and mode.
        for (path, real) in [(&PathBuf::new(), &view.lower)].into_iter().chain(&view.mirrored) {
            let owner = real
                .as_ref()
                .filter(|_| !step.single_user)
                .map(|real| idmap::seen(real.owner, view.owner, step));
            let mode = real.as_ref().map_or(0o755, |real| real.mode & 0o7777);
            let (uid, gid) = owner.unwrap_or((step.uid, step.gid));
            own_directory(&cover.join(path), mode, (uid, Some(gid)))?;
        }
        for path in &view.hidden {
            match rustix::fs::mknodat(CWD, cover.join(path), FileType::CharacterDevice, Mode::empty(), 0) {
                Err(rustix::io::Errno::EXIST) => {}
                made => made?,
            }
        }
        open_path(&cover)
    }
}

fn beneath(root: BorrowedFd, path: &Path) -> rustix::io::Result<OwnedFd> {
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    rustix::fs::openat2(root, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), resolve)
}

/// Makes files look newer than what a cache holds of them. Their contents stay as they are.
pub fn freshen(blueprint: &Blueprint) -> Result<(), Refusal> {
    let Some(workspace) = blueprint.views.first().filter(|_| !blueprint.freshen.is_empty()) else {
        return Ok(());
    };
    let root = open_path(&workspace.at).map_err(WALL.cannot("open the view of the workspace"))?;
    for (path, time) in &blueprint.freshen {
        // One that has gone, or has become a link, already looks changed.
        let Ok(file) = beneath(root.as_fd(), path) else { continue };
        let time = Timespec { tv_sec: time.as_second(), tv_nsec: time.subsec_nanosecond().into() };
        let times = Timestamps { last_access: time, last_modification: time };
        rustix::fs::utimensat(CWD, by_descriptor(&file), &times, AtFlags::empty())
            .map_err(STORAGE.cannot(format!("mark {} as newer than the caches", path.display())))?;
    }
    Ok(())
}
