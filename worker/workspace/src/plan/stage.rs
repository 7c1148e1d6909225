//! Turns a change set into a durable plan, with its old and new contents.

use super::store::{Body, Origin};
use super::writer::PlanWriter;
use super::{Plans, over_limit, storage};
use crate::changes::{ChangeSet, Entry};
use crate::node::{Node, Opened};
use crate::roots::Roots;
use crate::{conflict, failed};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use writ_ipc::fault;
use writ_protocol::Refusal;
use writ_protocol::job::Directory;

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

/// Changes to a tree that are yet to be staged.
pub struct Proposed<'a> {
    pub job: &'a str,
    /// The most that their contents may take.
    pub disk: u64,
    pub root: &'a Directory,
    pub git: Option<&'a Directory>,
    pub entries: Arc<Vec<Entry>>,
    pub irreversible: bool,
}

/// Opens the new version of a path.
type OpenNew<'a> = &'a dyn Fn(&Path) -> io::Result<Option<Opened>>;

impl Plans {
    /// Makes a change set durable. The workspace is not touched. Returns a warning if it cannot be undone.
    pub fn stage(&self, execution: &str, set: &ChangeSet, origin: Origin) -> Result<Option<String>, Refusal> {
        self.stage_set(execution, set, origin, false)
    }

    /// The same for a step with `undo = false`.
    pub fn stage_irreversible(
        &self,
        execution: &str,
        set: &ChangeSet,
        origin: Origin,
    ) -> Result<(), Refusal> {
        self.stage_set(execution, set, origin, true).map(drop)
    }

    fn stage_set(
        &self,
        execution: &str,
        set: &ChangeSet,
        origin: Origin,
        irreversible: bool,
    ) -> Result<Option<String>, Refusal> {
        if set.entries.is_empty() {
            return Ok(None);
        }
        let ChangeSet { job, disk, root, git, entries, .. } = set;
        let roots = Roots::open(root, git.as_ref())?;
        let proposed =
            Proposed { job, disk: *disk, root, git: git.as_ref(), entries: entries.clone(), irreversible };
        self.stage_entries(execution, proposed, origin, &|path| set.open_new(&roots, path))
    }

    pub(crate) fn stage_entries(
        &self,
        execution: &str,
        Proposed { job, disk, root, git, entries, irreversible }: Proposed<'_>,
        origin: Origin,
        open_new: OpenNew<'_>,
    ) -> Result<Option<String>, Refusal> {
        if entries.is_empty() {
            return Ok(None);
        }
        let (path, directory) = (self.path(execution)?, self.open_directory()?);
        let roots = Roots::open(root, git)?;
        let body = Body {
            job: job.to_owned(),
            origin: Some(origin),
            root: root.clone(),
            git: git.cloned(),
            entries,
            irreversible,
        };
        let staging =
            Staging { directory: &directory, path: &path, roots: &roots, open_new, disk, body: &body };
        let old_contents = if irreversible { OldContents::LeftOut } else { OldContents::Kept };
        let (mut written, mut warning) = (staging.write(old_contents), None);
        let is_full = matches!(&written, Err(Failure::Storage(error)) if is_out_of_space(error));
        // A full disk must not stop the very change that would free space on it.
        if is_full && !irreversible && frees_space(&body.entries) {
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
    open_new: OpenNew<'a>,
    disk: u64,
    body: &'a Body,
}

impl Staging<'_> {
    fn write(&self, old_contents: OldContents) -> Result<(), Failure> {
        let mut writer = PlanWriter::create(self.directory, self.path).map_err(Failure::Storage)?;
        for Entry { path, before, after } in self.body.entries.iter() {
            if let Some(node) = before
                && old_contents == OldContents::Kept
                && writer.lacks(node)
            {
                add(&mut writer, path, node, self.roots.open_at(path))?;
            }
            if let Some(node) = after
                && writer.lacks(node)
            {
                add(&mut writer, path, node, (self.open_new)(path))?;
            }
            if writer.size() > self.disk {
                return Err(Failure::Refused(over_limit(&self.body.job, self.disk)));
            }
        }
        writer.finish(self.body).map_err(Failure::Storage)
    }
}

/// Stores the content of `node`, unless the file at `path` has lost it since it was compared. A log that a shell's
/// process goes on adding to still has it, and a real file that has grown is a conflict at the commit.
fn add(
    writer: &mut PlanWriter<'_>,
    path: &Path,
    node: &Node,
    opened: io::Result<Option<Opened>>,
) -> Result<(), Failure> {
    if let Some(opened) = opened.map_err(failed(path)).map_err(Failure::Refused)?
        && opened.content_size() >= node.size
        && writer.add(node, opened.content().take(node.size)).map_err(Failure::Storage)?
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
