//! Turns a change set into a durable plan, with its old and new contents.

use super::store::{Body, Origin};
use super::writer::PlanWriter;
use super::{Plans, over_limit, storage};
use crate::changes::{ChangeSet, Entry};
use crate::node::{Node, Opened};
use crate::roots::Roots;
use crate::{conflict, failed};
use std::fs::File;
use std::io;
use std::path::Path;
use writ_ipc::fault;
use writ_protocol::Refusal;

const CANNOT_BE_UNDONE: &str =
    "The disk has no room to keep what this step removes or replaces, so its changes cannot be undone.";

#[derive(Clone, Copy, PartialEq, Eq)]
enum OldContents {
    Kept,
    LeftOut,
}

enum Failure {
    Storage(io::Error),
    Refused(Refusal),
}

impl Plans {
    /// Makes a change set durable. The workspace is not touched. Returns a warning if it cannot be undone.
    pub fn stage(&self, execution: &str, set: &ChangeSet, origin: Origin) -> Result<Option<String>, Refusal> {
        if set.entries.is_empty() {
            return Ok(None);
        }
        let (path, directory) = (self.path(execution)?, self.open_directory()?);
        let roots = Roots::open(&set.root, set.git.as_ref())?;
        let body = Body {
            job: set.job.clone(),
            origin: Some(origin),
            root: set.root.clone(),
            git: set.git.clone(),
            entries: set.entries.clone(),
        };
        let staging = Staging { directory: &directory, path: &path, roots: &roots, set, body: &body };
        let (mut written, mut warning) = (staging.write(OldContents::Kept), None);
        let is_full = matches!(&written, Err(Failure::Storage(error)) if is_out_of_space(error));
        // A full disk must not stop the very change that would free space on it.
        if is_full && frees_space(&set.entries) {
            written = staging.write(OldContents::LeftOut);
            warning = Some(CANNOT_BE_UNDONE.to_owned());
        }
        match written {
            Ok(()) => {
                fault::point("commit.staged");
                Ok(warning)
            }
            Err(Failure::Storage(error)) => Err(storage(&path)(error)),
            Err(Failure::Refused(refusal)) => Err(refusal),
        }
    }
}

struct Staging<'a> {
    directory: &'a File,
    path: &'a Path,
    roots: &'a Roots,
    set: &'a ChangeSet,
    body: &'a Body,
}

impl Staging<'_> {
    fn write(&self, old_contents: OldContents) -> Result<(), Failure> {
        let mut writer = PlanWriter::create(self.directory, self.path).map_err(Failure::Storage)?;
        for Entry { path, before, after } in self.set.entries.iter() {
            if let Some(node) = before
                && old_contents == OldContents::Kept
                && writer.lacks(node)
            {
                add(&mut writer, path, node, self.roots.open_at(path))?;
            }
            if let Some(node) = after
                && writer.lacks(node)
            {
                add(&mut writer, path, node, self.set.open_new(self.roots, path))?;
            }
            if writer.size() > self.set.disk {
                return Err(Failure::Refused(over_limit(&self.set.job, self.set.disk)));
            }
        }
        writer.finish(self.body).map_err(Failure::Storage)
    }
}

/// Stores the content of `node`, unless the file at `path` has changed since it was compared.
fn add(
    writer: &mut PlanWriter<'_>,
    path: &Path,
    node: &Node,
    opened: io::Result<Option<Opened>>,
) -> Result<(), Failure> {
    if let Some(opened) = opened.map_err(failed(path)).map_err(Failure::Refused)?
        && opened.content_size() == node.size
        && writer.add(node, opened.content()).map_err(Failure::Storage)?
    {
        return Ok(());
    }
    Err(Failure::Refused(conflict([path])))
}

fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

fn frees_space(entries: &[Entry]) -> bool {
    let old: u64 = entries.iter().flat_map(|entry| &entry.before).map(|node| node.size).sum();
    let new: u64 = entries.iter().flat_map(|entry| &entry.after).map(|node| node.size).sum();
    new < old
}
