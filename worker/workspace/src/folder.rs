//! An open directory, from which nothing is reached through a link or across a mount.

use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, ResolveFlags, StatxFlags, StatxTimestamp};
use rustix::io::Errno;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

/// The most directories above a file that writ commits or digests. Each costs descriptors and stack.
pub const MAX_DEPTH: usize = 128;

#[derive(Debug)]
pub struct Folder(pub OwnedFd);

/// What `statx` says of a file. If it is equal at two times, nobody wrote to the file in between.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// Each Btrfs subvolume has one of its own, and numbers its inodes afresh.
    pub device: (u32, u32),
    pub inode: u64,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub links: u32,
    pub size: u64,
    /// Nanoseconds.
    pub modified: i64,
    pub changed: i64,
    pub is_whiteout: bool,
}

impl Status {
    pub fn of(file: impl AsFd) -> io::Result<Self> {
        Ok(Self::at(file.as_fd(), "".as_ref(), AtFlags::EMPTY_PATH)?)
    }

    fn at(folder: BorrowedFd<'_>, name: &OsStr, flags: AtFlags) -> Result<Self, Errno> {
        let found = fs::statx(folder, name, flags, StatxFlags::BASIC_STATS)?;
        let mode = u32::from(found.stx_mode);
        let is_device = FileType::from_raw_mode(mode) == FileType::CharacterDevice;
        Ok(Self {
            device: (found.stx_dev_major, found.stx_dev_minor),
            inode: found.stx_ino,
            mode,
            uid: found.stx_uid,
            gid: found.stx_gid,
            links: found.stx_nlink,
            size: found.stx_size,
            modified: nanoseconds(found.stx_mtime),
            changed: nanoseconds(found.stx_ctime),
            is_whiteout: is_device && (found.stx_rdev_major, found.stx_rdev_minor) == (0, 0),
        })
    }

    pub fn file_type(&self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }

    pub fn is_dir(&self) -> bool {
        self.file_type() == FileType::Directory
    }
}

pub fn nanoseconds(time: StatxTimestamp) -> i64 {
    time.tv_sec.saturating_mul(1_000_000_000).saturating_add(time.tv_nsec.into())
}

/// A path for calls that take no descriptor.
pub fn path_of(file: impl AsFd) -> String {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd())
}

pub fn is_mount(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::CrossesDevices
}

impl Folder {
    /// `None` where there is no directory, or only a link to one.
    pub fn folder(&self, path: impl AsRef<Path>) -> io::Result<Option<Self>> {
        Ok(self.open(path.as_ref(), OFlags::DIRECTORY)?.map(Self))
    }

    /// `None` where there is no regular file.
    pub fn file(&self, path: impl AsRef<Path>) -> io::Result<Option<(File, Status)>> {
        // Without NONBLOCK, a FIFO put in the file's place would hang the supervisor.
        let Some(file) = self.open(path.as_ref(), OFlags::NONBLOCK | OFlags::NOCTTY)? else {
            return Ok(None);
        };
        let status = Status::of(&file)?;
        Ok((status.file_type() == FileType::RegularFile).then(|| (file.into(), status)))
    }

    fn open(&self, path: &Path, flags: OFlags) -> io::Result<Option<OwnedFd>> {
        let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
        match fs::openat2(self, path, flags | OFlags::CLOEXEC, Mode::empty(), resolve) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NXIO) => Ok(None),
            opened => Ok(Some(opened?)),
        }
    }

    pub fn status(&self, name: &OsStr) -> io::Result<Option<Status>> {
        match Status::at(self.as_fd(), name, AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT) {
            Err(Errno::NOENT) => Ok(None),
            status => Ok(Some(status?)),
        }
    }

    /// `None` where there is no link.
    pub fn link(&self, name: &OsStr) -> io::Result<Option<PathBuf>> {
        match fs::readlinkat(self, name, Vec::new()) {
            Err(Errno::NOENT | Errno::INVAL) => Ok(None),
            target => Ok(Some(OsString::from_vec(target?.into_bytes()).into())),
        }
    }

    /// Each name and whether it is a directory, read as it is needed: there may be millions.
    pub fn names(&self) -> io::Result<impl Iterator<Item = io::Result<(OsString, bool)>>> {
        let entries = Dir::read_from(self)?;
        let entries = entries.filter(|read| {
            !read.as_ref().is_ok_and(|entry| matches!(entry.file_name().to_bytes(), b"." | b".."))
        });
        Ok(entries.map(|entry| {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let is_dir = match entry.file_type() {
                FileType::Unknown => self.status(name)?.is_some_and(|status| status.is_dir()),
                known => known == FileType::Directory,
            };
            Ok((name.to_owned(), is_dir))
        }))
    }
}

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
