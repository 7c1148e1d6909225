//! A plan on disk: one file with a head line, the small contents, and then the entries as JSON.
//! Large contents are beside it, in [`chunks`].
//!
//! Its state is one byte of the head line. Changing that is atomic and needs no free space.

use super::chunks;
use super::git::{SameEntries, StoredVersions};
use crate::changes::Entry;
use crate::node::{self, Node};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use writ_ipc::files;
use writ_protocol::job::Directory;
use writ_protocol::{Digest, Timestamp};

const MAGIC: &str = "writ-plan";
/// Format 2 has no chunks, and holds every old content. Format 1 also has no `origin` and no state `GivenUp`.
const FORMAT: u32 = 3;
const STATE_AT: u64 = "writ-plan 1 ".len() as u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum State {
    Staged = b'S',
    Applying = b'P',
    RollingBack = b'R',
    Applied = b'A',
    /// Recovery has said that the workspace is untouched, so it must stay so.
    Dead = b'D',
    /// Half applied, and the operator has chosen to leave it so.
    GivenUp = b'G',
}

/// What a plan was made for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Origin {
    /// Its commit may begin only under this grant, and before this time.
    Step {
        grant: String,
        expires_at: Timestamp,
    },
    /// The landing of a draft that an operator has accepted, or the merge before it. The grant may have expired.
    Accepted {
        grant: String,
        until: Timestamp,
    },
    Undo,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Body {
    pub job: String,
    #[serde(default)]
    pub origin: Option<Origin>,
    pub root: Directory,
    pub git: Option<Directory>,
    /// Shared with the change set that the plan is made from, as there may be very many.
    #[serde(with = "shared")]
    pub entries: Arc<Vec<Entry>>,
    /// It never holds old contents, and gives up the new ones once it is applied.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub irreversible: bool,
}

mod shared {
    use super::{Arc, Deserialize, Entry, Serialize};

    pub fn serialize<S: serde::Serializer>(entries: &[Entry], to: S) -> Result<S::Ok, S::Error> {
        entries.serialize(to)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Arc<Vec<Entry>>, D::Error> {
        Vec::deserialize(from).map(Arc::new)
    }
}

/// Where a plan keeps one content.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Location {
    /// In the plan's own file.
    Offset(u64),
    Chunks(Box<[Digest]>),
}

pub type Locations = BTreeMap<Digest, Location>;

#[derive(Debug)]
pub struct Plan {
    /// The state that it had when it was read.
    pub state: State,
    pub body: Body,
    pub locations: Locations,
    same_entries: SameEntries,
    path: PathBuf,
    file: File,
    /// Where the JSON starts in the file.
    body_at: u64,
}

pub fn head(state: State, body_at: u64) -> String {
    format!("{MAGIC} {FORMAT} {} {body_at:020}\n", char::from(state as u8))
}

/// The name that a plan has while it is being written.
pub fn partial_path(path: &Path) -> PathBuf {
    path.with_added_extension("new")
}

/// A plan's state and where its JSON starts. `None` for an empty file, which marks a name as dead.
pub fn read_head(file: &File) -> io::Result<Option<(State, u64)>> {
    let mut line = String::new();
    read_at(file, 0, head(State::Staged, 0).len() as u64)?.read_to_string(&mut line)?;
    let (letter, body_at) = match line.split_ascii_whitespace().collect::<Vec<_>>()[..] {
        [] => return Ok(None),
        [MAGIC, format, ..] if !format.parse().is_ok_and(|format| (1..=FORMAT).contains(&format)) => {
            let why = format!("the plan has format {format}, and this writ reads {FORMAT}; upgrade writ");
            return Err(io::Error::other(why));
        }
        [MAGIC, _, letter, body_at] => (letter, body_at.parse().map_err(|_| damaged_plan())?),
        _ => return Err(damaged_plan()),
    };
    let states =
        [State::Staged, State::Applying, State::RollingBack, State::Applied, State::Dead, State::GivenUp];
    let state = states.into_iter().find(|&state| letter.as_bytes() == [state as u8]);
    Ok(Some((state.ok_or_else(damaged_plan)?, body_at)))
}

impl Plan {
    /// `None` for an empty file.
    pub fn read(path: PathBuf, file: File, same_entries: SameEntries) -> io::Result<Option<Self>> {
        let Some((state, body_at)) = read_head(&file)? else { return Ok(None) };
        let json = BufReader::with_capacity(64 << 10, read_at(&file, body_at, u64::MAX)?);
        let (body, locations) = serde_json::from_reader(json).map_err(|_| damaged_plan())?;
        Ok(Some(Self { state, body, locations, same_entries, path, file, body_at }))
    }

    pub fn set_state(&self, state: State) -> io::Result<()> {
        self.file.write_all_at(&[state as u8], STATE_AT)?;
        self.file.sync_data()
    }

    /// Puts a plan that is applied, and has no contents, in this one's place.
    pub fn drop_contents(&self) -> io::Result<()> {
        let head = head(State::Applied, head(State::Applied, 0).len() as u64);
        let bare = [head.into_bytes(), serde_json::to_vec(&(&self.body, Locations::new()))?].concat();
        let mut file = File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(partial_path(&self.path))?;
        file.write_all(&bare).and_then(|()| file.sync_all())?;
        std::fs::rename(partial_path(&self.path), &self.path)?;
        files::sync_parent(&self.path)?;
        chunks::release(&self.path)
    }

    /// False for an old content that was left out, because the disk was full or the plan is irreversible.
    pub fn holds(&self, node: &Node) -> bool {
        node.size == 0 || self.locations.contains_key(&node.digest)
    }

    /// The bytes of its contents, whether or not another plan shares them.
    pub fn size(&self) -> u64 {
        let mut chunked = BTreeMap::new();
        for node in self.body.entries.iter().flat_map(Entry::nodes) {
            if let Some(Location::Chunks(_)) = self.locations.get(&node.digest) {
                chunked.insert(node.digest, node.size);
            }
        }
        self.body_at + chunked.values().sum::<u64>()
    }

    /// Copies out a file's content or a link's target, and fails if it is not what was stored.
    pub fn copy(&self, node: &Node, to: impl Write) -> io::Result<()> {
        match self.locations.get(&node.digest) {
            Some(location) => location.copy(&self.path, &self.file, node, to),
            None if node.size == 0 => Ok(()),
            None => Err(damaged_content()),
        }
    }

    pub fn content(&self, node: &Node) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.copy(node, &mut bytes)?;
        Ok(bytes)
    }
}

impl StoredVersions for Plan {
    fn body(&self) -> &Body {
        &self.body
    }

    fn same_entries(&self) -> SameEntries {
        self.same_entries
    }

    fn read(&self, node: &Node) -> io::Result<Vec<u8>> {
        self.content(node)
    }
}

impl Location {
    /// Copies the content of `node` out of the plan at `path`, which is open as `file`.
    pub fn copy(&self, path: &Path, file: &File, node: &Node, to: impl Write) -> io::Result<()> {
        let (_, digest) = match self {
            Self::Offset(offset) => node::copy(read_at(file, *offset, node.size)?, to)?,
            Self::Chunks(digests) => {
                let chunks = ChunkReader { plan: path, unread: digests.iter(), current: None };
                node::copy(chunks.take(node.size), to)?
            }
        };
        if digest == node.digest { Ok(()) } else { Err(damaged_content()) }
    }
}

/// Reads the chunks of one content as if they were one file.
struct ChunkReader<'a> {
    plan: &'a Path,
    unread: std::slice::Iter<'a, Digest>,
    current: Option<File>,
}

impl Read for ChunkReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if let Some(chunk) = &mut self.current {
                let read = chunk.read(buffer)?;
                if read > 0 {
                    return Ok(read);
                }
            }
            let Some(digest) = self.unread.next() else { return Ok(0) };
            self.current = Some(File::open(chunks::path(self.plan, digest))?);
        }
    }
}

pub fn read_at(mut file: &File, offset: u64, size: u64) -> io::Result<impl Read> {
    file.seek(SeekFrom::Start(offset))?;
    Ok(file.take(size))
}

fn damaged_plan() -> io::Error {
    io::Error::other("the plan is damaged")
}

pub fn damaged_content() -> io::Error {
    io::Error::other("its copy in the plan is damaged")
}
