//! Drafts: private copies of a workspace, on which an attempt works until it lands.
//!
//! A draft is a directory among its job's plans, named for its attempt. It holds whole trees:
//!
//! - A *base* is the workspace as it once was, and never changes. The first is taken when the draft is made, and each
//!   merge takes another, which is named for that merge's execution.
//! - The *candidate* is the latest base with those changes that the grant allows. For steps, checks and their plans it
//!   stands in for the workspace, so all that holds for a commit holds for a change to it.
//!
//! The shell has a layer of its own over the first base. `shell` tells how that and the candidate follow each other.

mod copy;
mod differences;
mod landing;
mod merge;
mod report;
mod shell;
mod times;

pub use shell::Following;

use crate::folder::{Folder, path_of};
use crate::git::Files;
use crate::roots::Roots;
use crate::scope::is_git;
use crate::{Plans, Tree, failed};
use copy::{Copier, Earlier};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use writ_ipc::{fault, files, random};
use writ_protocol::job::{Directory, Job};
use writ_protocol::launch::{DraftName, EarlierDraft, FIRST_BASE};
use writ_protocol::{Code, Digest, Refusal};

const FORMAT: u32 = 1;
const RECORD: &str = "draft.json";
const BASE_RECORD: &str = "base.json";
const CANDIDATE: &str = "candidate";
/// The directories of a tree: the workspace, and a linked worktree's git directory.
const PARTS: [&str; 2] = ["workspace", "git"];

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Record {
    format: u32,
    /// Stays the same when a later attempt takes the draft over.
    key: String,
    /// Shared by drafts whose files' times follow on from one another, so that they can share caches.
    lineage: String,
    /// The digest of the changes with which the draft before it landed.
    landed_before: Option<Digest>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct BaseRecord {
    format: u32,
    /// A file of the workspace that changed after it was copied has this ctime or a later one.
    taken: i64,
}

pub struct Draft {
    name: DraftName,
    directory: PathBuf,
    record: Record,
    /// When its present base was taken.
    taken: i64,
}

impl Draft {
    /// Copies the workspace durably, unless the draft is there. `indexes` replace the files at their paths.
    pub fn create(
        plans: &Plans,
        id: &str,
        previous: Option<&EarlierDraft>,
        workspace: &mut Tree,
        indexes: &Files,
    ) -> Result<(), Refusal> {
        let (directory, _locked) = (plans.path(id)?, plans.lock_directory()?);
        if directory.exists() {
            return Ok(());
        }
        let previous =
            previous.and_then(|earlier| Some((Self::open(plans, &earlier.name).ok()?, earlier.was_proven)));
        let landed_before = match &previous {
            Some((previous, true)) => previous.digest_of(&previous.changed()?)?,
            _ => None,
        };
        let previous = previous.map(|(draft, _)| draft);
        let partial = directory.with_added_extension("new");
        let made =
            Self::fill(&partial, previous.as_ref(), landed_before, workspace, indexes).and_then(|()| {
                fault::point("draft.copied");
                fs::rename(&partial, &directory)
                    .and_then(|()| files::sync_parent(&directory))
                    .map_err(unusable)
            });
        if made.is_err() {
            let _ = remove(&partial);
        }
        made
    }

    fn fill(
        directory: &Path,
        previous: Option<&Self>,
        landed_before: Option<Digest>,
        workspace: &mut Tree,
        indexes: &Files,
    ) -> Result<(), Refusal> {
        remove(directory).and_then(|()| fs::create_dir(directory)).map_err(unusable)?;
        let filesystem = File::open(directory).map_err(unusable)?;
        let began = workspace.begin()?;
        workspace.check_pins()?;
        let earlier = previous.map(|previous| previous.tree(CANDIDATE)).transpose()?;
        let trees = [FIRST_BASE, CANDIDATE].map(|tree| directory.join(tree));
        let earlier = earlier.as_ref().map_or(Earlier::None, Earlier::Candidate);
        Copier::new(workspace, earlier, indexes).copy(&trees)?;
        workspace.check_pins_since(began.at)?;

        let lineage = previous.map_or_else(|| random::id('l'), |previous| previous.record.lineage.clone());
        let record = Record { format: FORMAT, key: random::id('k'), lineage, landed_before };
        files::write_json(&directory.join(RECORD), &record, 0o600).map_err(unusable)?;
        seal_base(&trees[0], began.at, &filesystem)
    }

    /// Gives the draft of the attempt `previous` to the attempt `id`, unless that has been done.
    pub fn take_over(plans: &Plans, id: &str, previous: &str) -> Result<(), Refusal> {
        let (from, to) = (plans.path(previous)?, plans.path(id)?);
        if to.exists() {
            return Ok(());
        }
        fs::rename(from, &to).and_then(|()| files::sync_parent(&to)).map_err(unusable)
    }

    pub fn open(plans: &Plans, name: &DraftName) -> Result<Self, Refusal> {
        let directory = plans.path(&name.id)?;
        plans.path(&name.base)?;
        if !directory.exists() {
            let message = format!("The draft of {} is no longer kept.", name.id);
            let next = "If a later attempt took it over, that one shows it. Otherwise release the attempt.";
            return Err(Refusal::new(Code::NotFound, message, next));
        }
        let record = files::read_versioned(&directory.join(RECORD), FORMAT).map_err(unusable)?;
        let base: BaseRecord =
            files::read_versioned(&directory.join(&name.base).join(BASE_RECORD), FORMAT).map_err(unusable)?;
        Ok(Self { name: name.clone(), directory, record, taken: base.taken })
    }

    pub fn id(&self) -> &str {
        &self.name.id
    }

    pub fn key(&self) -> &str {
        &self.record.key
    }

    pub fn lineage(&self) -> &str {
        &self.record.lineage
    }

    pub fn landed_before(&self) -> Option<Digest> {
        self.record.landed_before
    }

    /// The candidate, as steps work on it.
    pub fn candidate(&self, job: &Job) -> Result<Tree, Refusal> {
        let (root, git) = self.directories(CANDIDATE)?;
        Tree::of_candidate(job, root, git)
    }

    /// A path to the candidate's top directory.
    pub fn path_to_candidate(&self) -> PathBuf {
        self.directory.join(CANDIDATE).join(PARTS[0])
    }

    /// The lower layers of a step's views, named from the directory of the plans.
    pub fn layers_for_steps(&self) -> [PathBuf; 2] {
        self.layers(CANDIDATE)
    }

    pub fn layers_for_the_shell(&self) -> [PathBuf; 2] {
        self.layers(FIRST_BASE)
    }

    /// The directory that a check sees as git's. The draft's own never lands, so this is the base's.
    pub fn git_for_checks(&self) -> Option<PathBuf> {
        let [workspace, linked] = self.layers(&self.name.base);
        let is_directory = |path: &PathBuf| {
            self.directory.with_file_name(path).symlink_metadata().is_ok_and(|status| status.is_dir())
        };
        [linked, workspace.join(crate::scope::GIT)].into_iter().find(is_directory)
    }

    fn layers(&self, tree: &str) -> [PathBuf; 2] {
        PARTS.map(|part| Path::new(&self.name.id).join(tree).join(part))
    }

    /// A plan names these as it names a workspace, but by paths that start in the directory of the plans.
    fn directories(&self, tree: &str) -> Result<(Directory, Option<Directory>), Refusal> {
        let [root, git] = self.layers(tree).map(|path| {
            let opened = File::open(self.directory.with_file_name(&path))?;
            Directory::of(&path.to_string_lossy(), &opened.into())
        });
        let git = match git {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            git => Some(git.map_err(unusable)?),
        };
        Ok((root.map_err(unusable)?, git))
    }

    fn tree(&self, tree: &str) -> Result<Roots, Refusal> {
        let (root, git) = self.directories(tree)?;
        Roots::open(&root, git.as_ref())
    }

    /// The paths at which the candidate differs from its base. Git's own files are not among them.
    fn changed(&self) -> Result<BTreeSet<PathBuf>, Refusal> {
        differences::of_copies(&self.tree(&self.name.base)?, &self.tree(CANDIDATE)?, self.taken, &in_git)
    }
}

fn in_git(path: &Path, _is_dir: bool) -> bool {
    path.iter().any(is_git)
}

/// Makes a base durable, with all else that was written through `filesystem`'s since that was opened.
fn seal_base(base: &Path, taken: i64, filesystem: &File) -> Result<(), Refusal> {
    files::write_json(&base.join(BASE_RECORD), &BaseRecord { format: FORMAT, taken }, 0o600)
        .map_err(unusable)?;
    rustix::fs::syncfs(filesystem).map_err(|error| unusable(error.into()))
}

/// Removes a draft or one of its trees, in which directories may be read-only. Only writ ever writes there.
pub(crate) fn remove(directory: &Path) -> io::Result<()> {
    if files::unless_absent(fs::remove_dir_all(directory)).is_ok() {
        return Ok(());
    }
    open_up(&Folder(File::open(directory)?.into()))?;
    fs::remove_dir_all(directory)
}

fn open_up(folder: &Folder) -> io::Result<()> {
    fs::set_permissions(path_of(folder), Permissions::from_mode(0o700))?;
    for entry in folder.names()? {
        if let (name, true) = entry?
            && let Some(inner) = folder.folder(name)?
        {
            open_up(&inner)?;
        }
    }
    Ok(())
}

fn unusable(error: io::Error) -> Refusal {
    let next = "Ask the operator to run `writ doctor`, and to free space if the disk is full.";
    Refusal::new(Code::StorageUnavailable, format!("The draft cannot be stored or read: {error}."), next)
}

fn node_at(tree: &Roots, path: &Path) -> Result<Option<crate::node::Node>, Refusal> {
    tree.node_at(path).map_err(failed(path))
}
