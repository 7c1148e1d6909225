//! One version of a file, link or directory: all that a commit must compare or keep.

use super::folder::{Folder, Status};
use super::scope::Kind;
use rustix::fs::{self, FileType};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Cursor, Read, Write};
use std::os::unix::ffi::OsStringExt;
use writ_protocol::Digest;

pub const SET_ID: u32 = 0o6000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Node {
    /// With the type bits.
    pub mode: u32,
    /// Of a file's content or a link's target. A directory has neither.
    pub size: u64,
    pub digest: Digest,
    /// `None` for something new, which gets what its owner and its directory give it.
    pub kept: Option<Kept>,
}

/// What stays with a file when its content is replaced.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kept {
    pub uid: u32,
    pub gid: u32,
    /// Names and values, the ACL among them.
    pub xattrs: Vec<(Vec<u8>, Vec<u8>)>,
}

/// A file, link or directory, held open so that all that is read of it is of one thing.
pub struct Opened {
    pub status: Status,
    /// `None` for a link.
    pub file: Option<File>,
    target: Vec<u8>,
}

pub fn kind_of(mode: u32) -> Option<Kind> {
    match FileType::from_raw_mode(mode) {
        FileType::RegularFile => Some(Kind::File),
        FileType::Symlink => Some(Kind::Link),
        FileType::Directory => Some(Kind::Directory),
        _ => None,
    }
}

impl Opened {
    /// `None` where there is nothing. A special file is an error.
    pub fn at(folder: &Folder, name: &OsStr) -> io::Result<Option<Self>> {
        let Some(status) = folder.status(name)? else { return Ok(None) };
        let opened = |(file, status)| Self { status, file: Some(file), target: Vec::new() };
        Ok(match kind_of(status.mode) {
            Some(Kind::File) => folder.file(name)?.map(opened),
            Some(Kind::Directory) => folder.folder(name)?.map(|folder| opened((folder.0.into(), status))),
            Some(Kind::Link) => folder.link(name)?.map(|target| Self {
                status,
                file: None,
                target: target.into_os_string().into_vec(),
            }),
            None => return Err(io::Error::new(io::ErrorKind::Unsupported, "it is a special file")),
        })
    }

    /// Stands for a file that has yet to be written.
    pub fn in_memory(content: Vec<u8>) -> Self {
        Self { status: Status::default(), file: None, target: content }
    }

    /// Never more than it had when it was opened, so a file that grows cannot hold the reader.
    pub fn content(&self) -> Box<dyn Read + '_> {
        match &self.file {
            Some(file) if !self.status.is_dir() => Box::new(file.take(self.status.size)),
            _ => Box::new(Cursor::new(&self.target)),
        }
    }

    pub fn content_size(&self) -> u64 {
        match &self.file {
            Some(_) if !self.status.is_dir() => self.status.size,
            _ => self.target.len() as u64,
        }
    }

    pub fn node(&self) -> io::Result<Node> {
        let (size, digest) = copy(self.content(), io::sink())?;
        let xattrs = self.file.as_ref().map_or(Ok(Vec::new()), xattrs)?;
        let kept = Kept { uid: self.status.uid, gid: self.status.gid, xattrs };
        Ok(Node { mode: self.status.mode, size, digest, kept: Some(kept) })
    }
}

impl Node {
    pub fn is_dir(&self) -> bool {
        kind_of(self.mode) == Some(Kind::Directory)
    }

    pub fn is_link(&self) -> bool {
        kind_of(self.mode) == Some(Kind::Link)
    }

    /// The same type, permissions and content. Set-id bits come and go by the kernel's own rules.
    pub fn same(&self, other: &Self) -> bool {
        self.mode & !SET_ID == other.mode & !SET_ID && self.digest == other.digest
    }
}

pub fn alike(one: &Option<Node>, other: &Option<Node>) -> bool {
    match (one, other) {
        (Some(one), Some(other)) => one.same(other),
        _ => one.is_none() && other.is_none(),
    }
}

/// Copies all of `from`, and gives its size and digest.
pub fn copy(mut from: impl Read, mut to: impl Write) -> io::Result<(u64, Digest)> {
    let (mut hasher, mut size, mut buffer) = (Sha256::new(), 0, [0; 32 << 10]);
    loop {
        let read = match from.read(&mut buffer) {
            Ok(0) => return Ok((size, Digest(hasher.finalize().into()))),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            read => read?,
        };
        hasher.update(&buffer[..read]);
        to.write_all(&buffer[..read])?;
        size += read as u64;
    }
}

fn xattrs(file: &File) -> io::Result<Vec<(Vec<u8>, Vec<u8>)>> {
    // These vouch for one content, or give it privilege.
    const DROPPED: [&[u8]; 4] = [b"", b"security.capability", b"security.ima", b"security.evm"];
    let mut names = match fs::flistxattr_query(file) {
        Ok(0) | Err(Errno::NOTSUP) => return Ok(Vec::new()),
        size => vec![0; size?],
    };
    let size = fs::flistxattr(file, &mut names[..])?;
    let (mut found, mut value) = (Vec::new(), vec![0; 64 << 10]);
    for name in names[..size].split(|&byte| byte == 0).filter(|name| !DROPPED.contains(name)) {
        let size = fs::fgetxattr(file, name, &mut value[..])?;
        found.push((name.to_vec(), value[..size].to_vec()));
    }
    found.sort();
    Ok(found)
}
