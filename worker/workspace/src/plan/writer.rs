//! Writes a plan, which gets its name only once it is whole and durable.

use super::chunks::{self, CHUNK_BYTES};
use super::store::{self, Body, Location, Locations, State, partial_path};
use super::sync::SyncBatch;
use crate::node::{self, Node};
use rustix::fs::{CWD, RenameFlags, fstatvfs, renameat_with};
use std::collections::BTreeSet;
use std::fs::{File, OpenOptions};
use std::io::{self, BufWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};
use writ_ipc::{fault, files};
use writ_protocol::Digest;

/// A smaller content goes into the plan's own file, as a file of its own would cost more than sharing saves.
const CHUNKED_FROM: u64 = 128 << 10;
/// So much may be written without a look at the free space.
const UNCHECKED_BYTES: u64 = 1 << 20;
/// Contents leave this much of the disk free, so that the broker can still record the result.
const RESERVE: u64 = 4 << 20;
/// How long the broker gets to drop old undo data, which it does when it sees the disk fill up.
const WAIT_FOR_SPACE: Duration = Duration::from_secs(3);

pub struct PlanWriter<'a> {
    path: &'a Path,
    directory: &'a File,
    out: BufWriter<File>,
    written: u64,
    locations: Locations,
    chunks: BTreeSet<Digest>,
    chunk_bytes: u64,
    unsynced: SyncBatch<'a>,
    unchecked_bytes: u64,
    is_finished: bool,
}

impl<'a> PlanWriter<'a> {
    /// `directory` is the one that holds `path`.
    pub fn create(directory: &'a File, path: &'a Path) -> io::Result<Self> {
        let _locked = chunks::lock(directory_of(path))?;
        if path.try_exists()? {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(partial_path(path))?;
        let head = store::head(State::Staged, 0);
        let mut writer = Self {
            path,
            directory,
            out: BufWriter::with_capacity(64 << 10, file),
            written: head.len() as u64,
            locations: Locations::new(),
            chunks: BTreeSet::new(),
            chunk_bytes: 0,
            unsynced: SyncBatch::new([directory.as_fd()]),
            unchecked_bytes: 0,
            is_finished: false,
        };
        writer.out.write_all(head.as_bytes())?;
        Ok(writer)
    }

    /// Whether `node` has a content that the plan does not hold yet.
    pub fn lacks(&self, node: &Node) -> bool {
        node.size > 0 && !self.locations.contains_key(&node.digest)
    }

    /// The bytes of all its contents so far, whether or not another plan shares them.
    pub fn size(&self) -> u64 {
        self.written + self.chunk_bytes
    }

    /// Stores `content` as that of `node`, and says whether it had the node's digest.
    /// If it had not, the plan must not be finished.
    pub fn add(&mut self, node: &Node, content: impl Read) -> io::Result<bool> {
        let (location, digest) = if node.size < CHUNKED_FROM {
            self.wait_for_space(node.size)?;
            let (size, digest) = node::copy(content, &mut self.out)?;
            let location = Location::Offset(self.written);
            self.written += size;
            (location, digest)
        } else {
            let mut chunker = Chunker { writer: self, pending: Vec::new(), digests: Vec::new() };
            let (_, digest) = node::copy(content, &mut chunker)?;
            chunker.flush()?;
            (Location::Chunks(chunker.digests.into()), digest)
        };
        self.locations.insert(node.digest, location);
        Ok(digest == node.digest)
    }

    /// Takes a content from the plan at `source`. Its chunks are shared without being read.
    pub fn add_from(&mut self, node: &Node, source: &Path, location: &Location) -> io::Result<()> {
        match location {
            Location::Offset(offset) => {
                if !self.add(node, store::read_at(&File::open(source)?, *offset, node.size)?)? {
                    return Err(store::damaged_content());
                }
            }
            Location::Chunks(digests) => {
                for digest in digests {
                    if self.chunks.insert(*digest) {
                        std::fs::hard_link(chunks::path(source, digest), chunks::path(self.path, digest))?;
                    }
                }
                self.locations.insert(node.digest, location.clone());
            }
        }
        Ok(())
    }

    pub fn finish(mut self, body: &Body) -> io::Result<()> {
        fault::point("commit.staging");
        serde_json::to_writer(&mut self.out, &(body, &self.locations))?;
        self.out.flush()?;
        self.out.get_ref().write_all_at(store::head(State::Staged, self.written).as_bytes(), 0)?;
        self.out.get_ref().sync_all()?;
        if !self.chunks.is_empty() {
            self.unsynced.sync()?;
            for digest in &self.chunks {
                chunks::offer(self.path, digest);
            }
            // The names of the chunks must be durable before that of the plan can be.
            self.directory.sync_all()?;
        }
        renameat_with(CWD, partial_path(self.path), CWD, self.path, RenameFlags::NOREPLACE)?;
        self.is_finished = true;
        self.directory.sync_all()
    }

    fn add_chunk(&mut self, bytes: &[u8]) -> io::Result<Digest> {
        let digest = Digest::of(bytes);
        if !self.chunks.insert(digest) {
            return Ok(digest);
        }
        self.chunk_bytes += bytes.len() as u64;
        if !chunks::share(self.path, &digest, bytes)? {
            self.wait_for_space(bytes.len() as u64)?;
            self.unsynced.add(chunks::write(self.path, &digest, bytes)?)?;
        }
        Ok(digest)
    }

    /// Fails as a full disk does if `bytes` more would eat into the reserve, and no space is freed in time.
    fn wait_for_space(&mut self, bytes: u64) -> io::Result<()> {
        self.unchecked_bytes += bytes;
        if self.unchecked_bytes < UNCHECKED_BYTES {
            return Ok(());
        }
        self.unchecked_bytes = 0;
        let deadline = Instant::now() + WAIT_FOR_SPACE;
        loop {
            let filesystem = fstatvfs(self.directory)?;
            // A filesystem with no fixed size, such as ramfs, reports no blocks at all.
            if filesystem.f_blocks == 0 || filesystem.f_bavail * filesystem.f_frsize >= bytes + RESERVE {
                return Ok(());
            }
            if Instant::now() >= deadline {
                return Err(rustix::io::Errno::NOSPC.into());
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Drop for PlanWriter<'_> {
    /// Forgetting the plan removes whatever this cannot.
    fn drop(&mut self) {
        if self.is_finished {
            return;
        }
        let _ = files::remove(&partial_path(self.path));
        if !self.chunks.is_empty() {
            let _ = chunks::collect_garbage(directory_of(self.path));
        }
    }
}

fn directory_of(plan: &Path) -> &Path {
    plan.parent().unwrap_or(plan)
}

/// Cuts one content into chunks. Flushing ends the last one.
struct Chunker<'a, 'b> {
    writer: &'a mut PlanWriter<'b>,
    pending: Vec<u8>,
    digests: Vec<Digest>,
}

impl Write for Chunker<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.len().min(CHUNK_BYTES - self.pending.len());
        self.pending.extend_from_slice(&bytes[..taken]);
        if self.pending.len() == CHUNK_BYTES {
            self.flush()?;
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        if !self.pending.is_empty() {
            self.digests.push(self.writer.add_chunk(&self.pending)?);
            self.pending.clear();
        }
        Ok(())
    }
}
