//! Large contents, cut into chunks that plans share.
//!
//! A plan holds each of its chunks by a hard link named `EXECUTION.DIGEST`. One more link, `DIGEST.chunk`,
//! lets later plans find the chunk. So the link count says whether any plan still needs it.

use super::store::partial_path;
use std::collections::{HashMap, HashSet};
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use writ_ipc::files;
use writ_protocol::Digest;

pub const CHUNK_BYTES: usize = 4 << 20;
const SHARED: &str = "chunk";

/// Where the plan at `plan` holds a chunk.
pub fn path(plan: &Path, digest: &Digest) -> PathBuf {
    plan.with_added_extension(digest.hex())
}

fn shared_path(plan: &Path, digest: &Digest) -> PathBuf {
    plan.with_file_name(format!("{}.{SHARED}", digest.hex()))
}

/// Gives a plan the chunk with these bytes, if another plan has it. A damaged copy is no longer offered.
pub fn share(plan: &Path, digest: &Digest, bytes: &[u8]) -> io::Result<bool> {
    let (shared, own) = (shared_path(plan, digest), path(plan, digest));
    if fs::hard_link(&shared, &own).is_err() {
        return Ok(false);
    }
    if fs::read(&own).is_ok_and(|stored| stored == bytes) {
        return Ok(true);
    }
    files::remove(&shared)?;
    files::remove(&own)?;
    Ok(false)
}

/// The caller must sync the file that this returns.
pub fn write(plan: &Path, digest: &Digest, bytes: &[u8]) -> io::Result<File> {
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path(plan, digest))?;
    file.write_all(bytes)?;
    Ok(file)
}

/// Offers a durable chunk to later plans. If that fails, they write a copy of their own.
pub fn offer(plan: &Path, digest: &Digest) {
    let _ = fs::hard_link(path(plan, digest), shared_path(plan, digest));
}

/// Keeps a plan from being begun while another process decides which chunks have no plan.
pub fn lock(directory: &Path) -> io::Result<File> {
    let directory = File::open(directory)?;
    directory.lock()?;
    Ok(directory)
}

/// Deletes the chunks that no plan holds, including those of a plan whose writer was killed.
pub fn collect_garbage(directory: &Path) -> io::Result<()> {
    let _locked = lock(directory)?;
    let (mut shared, mut exists) = (Vec::new(), HashMap::new());
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        let Some(extension) = path.extension().and_then(|extension| extension.to_str()) else { continue };
        if extension == SHARED {
            shared.push(path);
        } else if extension.parse::<Digest>().is_ok() {
            let has_plan = exists.entry(path.with_extension("")).or_insert_with_key(|plan| may_exist(plan));
            if !*has_plan {
                files::remove(&path)?;
            }
        }
    }
    for path in shared {
        if path.metadata().is_ok_and(|chunk| chunk.nlink() == 1) {
            files::remove(&path)?;
        }
    }
    Ok(())
}

/// Deletes the chunks of a plan that no longer names any.
pub fn release(plan: &Path) -> io::Result<()> {
    let directory = plan.parent().unwrap_or(plan);
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path != plan && path.with_extension("") == plan {
            files::remove(&path)?;
        }
    }
    collect_garbage(directory)
}

/// Looks for the partial file first, since its writer may rename it between the two looks.
fn may_exist(plan: &Path) -> bool {
    partial_path(plan).try_exists().unwrap_or(true) || plan.try_exists().unwrap_or(true)
}

/// The bytes that all the plans in `directory` take, with each chunk counted once.
pub fn usage(directory: &Path) -> io::Result<u64> {
    let (mut inodes, mut bytes) = (HashSet::new(), 0);
    for entry in fs::read_dir(directory)? {
        if let Ok(file) = entry?.metadata()
            && inodes.insert(file.ino())
        {
            bytes += file.len();
        }
    }
    Ok(bytes)
}
