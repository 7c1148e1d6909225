//! A plan on disk: one file with a head line, every old and new content, then the entries as JSON.
//!
//! Its state is one byte of the head line. Changing that is atomic and needs no free space.

use super::git::SameEntries;
use crate::changes::Entry;
use crate::node::{self, Node};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::{File, OpenOptions};
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use writ_ipc::{fault, files};
use writ_protocol::job::Directory;
use writ_protocol::{Digest, Timestamp};

const MAGIC: &str = "writ-plan";
/// Format 1 differs only in having no `origin`, and no state `GivenUp`.
const FORMAT: u32 = 2;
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
    pub entries: Vec<Entry>,
}

/// Where each content starts.
type Offsets = BTreeMap<Digest, u64>;

#[derive(Debug)]
pub struct Plan {
    /// When it was read.
    pub state: State,
    pub body: Body,
    pub same_entries: SameEntries,
    offsets: Offsets,
    file: File,
}

fn head(state: State, body_at: u64) -> String {
    format!("{MAGIC} {FORMAT} {} {body_at:020}\n", char::from(state as u8))
}

impl Plan {
    /// `None` for an empty file, which marks a name as dead.
    pub fn read(file: File, same_entries: SameEntries) -> io::Result<Option<Self>> {
        let mut line = String::new();
        (&file).take(head(State::Staged, 0).len() as u64).read_to_string(&mut line)?;
        let damaged = || io::Error::other("the plan is damaged");
        let (state, body_at) = match line.split_ascii_whitespace().collect::<Vec<_>>()[..] {
            [] => return Ok(None),
            [MAGIC, format, ..] if !format.parse().is_ok_and(|format| (1..=FORMAT).contains(&format)) => {
                let why = format!("the plan has format {format}, and this writ reads {FORMAT}; upgrade writ");
                return Err(io::Error::other(why));
            }
            [MAGIC, _, state, body_at] => (state, body_at.parse().map_err(|_| damaged())?),
            _ => return Err(damaged()),
        };
        let states =
            [State::Staged, State::Applying, State::RollingBack, State::Applied, State::Dead, State::GivenUp];
        let state = states.into_iter().find(|&it| state.as_bytes() == [it as u8]).ok_or_else(damaged)?;
        (&file).seek(SeekFrom::Start(body_at))?;
        let (body, offsets) = serde_json::from_reader(BufReader::new(&file)).map_err(|_| damaged())?;
        Ok(Some(Self { state, body, same_entries, offsets, file }))
    }

    pub fn set_state(&self, state: State) -> io::Result<()> {
        self.file.write_all_at(&[state as u8], STATE_AT)?;
        self.file.sync_data()
    }

    /// Copies out a file's content or a link's target, and fails if it is not what was stored.
    pub fn copy(&self, node: &Node, to: impl Write) -> io::Result<()> {
        let at = self.offsets.get(&node.digest).copied().unwrap_or_default();
        (&self.file).seek(SeekFrom::Start(at))?;
        match node::copy((&self.file).take(node.size), to)? {
            (_, digest) if digest == node.digest => Ok(()),
            _ => Err(io::Error::other("its copy in the plan is damaged")),
        }
    }

    pub fn content(&self, node: &Node) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.copy(node, &mut bytes).map(|()| bytes)
    }
}

/// A plan that is being written. It has its name only once it is whole and durable.
pub struct Draft {
    path: PathBuf,
    out: BufWriter<File>,
    written: u64,
    offsets: Offsets,
}

pub fn draft_path(path: &Path) -> PathBuf {
    path.with_added_extension("new")
}

impl Draft {
    pub fn create(path: &Path) -> io::Result<Self> {
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(draft_path(path))?;
        let head = head(State::Staged, 0);
        let (out, written) = (BufWriter::new(file), head.len() as u64);
        let mut draft = Self { path: path.to_owned(), out, written, offsets: Offsets::new() };
        draft.out.write_all(head.as_bytes())?;
        Ok(draft)
    }

    /// Has `write` supply the content of `node`, unless it has none or the plan holds it already.
    pub fn add<E>(
        &mut self,
        node: &Node,
        write: impl FnOnce(&mut dyn Write) -> Result<(), E>,
    ) -> Result<(), E> {
        if node.size > 0 && !self.offsets.contains_key(&node.digest) {
            write(&mut self.out)?;
            self.offsets.insert(node.digest, self.written);
            self.written += node.size;
        }
        Ok(())
    }

    pub fn finish(mut self, body: &Body) -> io::Result<()> {
        fault::point("commit.staging");
        serde_json::to_writer(&mut self.out, &(body, &self.offsets))?;
        self.out.flush()?;
        self.out.get_ref().write_all_at(head(State::Staged, self.written).as_bytes(), 0)?;
        self.out.get_ref().sync_all()?;
        renameat_with(CWD, draft_path(&self.path), CWD, &self.path, RenameFlags::NOREPLACE)?;
        files::sync_parent(&self.path)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // Forgetting the plan removes what this cannot.
        let _ = files::remove(&draft_path(&self.path));
    }
}
