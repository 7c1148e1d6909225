//! Workspace identity, until the worker's survey takes its place. It refuses every pin.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use writ_protocol::job::{Directory, Job, Pin};
use writ_protocol::{Code, Refusal};

pub fn directory(path: &Path) -> io::Result<Directory> {
    let path = path.canonicalize()?;
    let it = path.metadata()?;
    let born = it
        .created()
        .ok()
        .and_then(|it| it.duration_since(std::time::UNIX_EPOCH).ok()?.as_nanos().try_into().ok());
    Ok(Directory { path: path.display().to_string(), inode: it.ino(), born, uid: it.uid(), gid: it.gid() })
}

pub fn pin(_: &Job, _: &str) -> Result<Pin, Refusal> {
    Err(Refusal::new(Code::InvalidJob, "This build cannot pin files.", "Remove `pin`."))
}

pub fn covers(_: &Job, write: &[String], path: &str) -> bool {
    super::pins::matches(write, path)
}

pub fn literal(path: &str) -> String {
    path.to_owned()
}

pub fn warnings(_: &Job) -> Vec<String> {
    Vec::new()
}
