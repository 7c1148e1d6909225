//! How the shell's view and the candidate follow each other.
//!
//! The shell sees its own layer over the first base, so it keeps all that it writes. *Gathering* compares that view with
//! the candidate, and gives the changes that the grant allows. What reaches the candidate in any other way, from a step
//! or a merge, is *shown* to the shell before it next gathers, or that would take it back.

use super::{BASE_RECORD, BaseRecord, CANDIDATE, Draft, FORMAT, PARTS, differences, unusable};
use crate::changes::{ChangeSet, Diverged, Entry, GitFacts, Lower, Seen, Uppers};
use crate::git::Name;
use crate::plan::SyncBatch;
use crate::roots::Roots;
use crate::scope::GIT;
use crate::shown::{self, Shown};
use crate::{Plans, Tree, failed};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use writ_ipc::files;
use writ_protocol::launch::FIRST_BASE;
use writ_protocol::{Code, Refusal, text};

/// The file that lists the paths which the shell has yet to be shown.
const UNSHOWN: &str = "unshown.json";

/// What a shell's supervisor knows of its layer.
pub struct Following {
    upper: PathBuf,
    git_upper: Option<PathBuf>,
    base: Rc<Roots>,
    candidate: Roots,
    /// Wherever the candidate may differ from the first base.
    diverged: Diverged,
    /// The size of the candidate's file at each of those paths. The layer's own size is no guide, because a link or a
    /// hole there becomes a whole copy here.
    sizes: BTreeMap<PathBuf, u64>,
    seen: Seen,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Unshown {
    format: u32,
    paths: Vec<Name>,
}

impl Draft {
    /// Notes durably, before a plan is committed to the candidate, that the shell must be shown its paths.
    pub fn note_for_shell(&self, plans: &Plans, execution: &str) -> Result<(), Refusal> {
        let mut paths = self.unshown()?;
        paths.extend(plans.paths(execution)?);
        let unshown = Unshown { format: FORMAT, paths: paths.into_iter().map(Name).collect() };
        files::write_json(&self.directory.join(UNSHOWN), &unshown, 0o600).map_err(unusable)
    }

    fn unshown(&self) -> Result<BTreeSet<PathBuf>, Refusal> {
        match files::read_versioned::<Unshown>(&self.directory.join(UNSHOWN), FORMAT) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(BTreeSet::new()),
            read => Ok(read.map_err(unusable)?.paths.into_iter().map(|name| name.0).collect()),
        }
    }

    /// `layers` is the directory that holds the shell's upper layers.
    pub fn follow(&self, layers: &Path) -> Result<Following, Refusal> {
        let (base, candidate) = (self.tree(FIRST_BASE)?, self.tree(CANDIDATE)?);
        let first: BaseRecord =
            files::read_versioned(&self.directory.join(FIRST_BASE).join(BASE_RECORD), FORMAT)
                .map_err(unusable)?;
        let (mut diverged, mut sizes) = (Diverged::default(), BTreeMap::new());
        for path in differences::of_copies(&base, &candidate, first.taken, &|_, _| false)? {
            diverged.add(&path);
            let file = candidate.status(&path).map_err(failed(&path))?.filter(|status| !status.is_dir());
            sizes.extend(file.map(|status| (path, status.size)));
        }
        let [upper, git_upper] = PARTS.map(|part| layers.join(part));
        let git_upper = candidate.git.as_ref().map(|_| git_upper);
        Ok(Following {
            upper,
            git_upper,
            base: base.into(),
            candidate,
            diverged,
            sizes,
            seen: Seen::default(),
        })
    }
}

impl Following {
    /// What the shell has changed, as a step's changes to the `candidate`. Only new discards are listed.
    /// All that the shell has written is durable on return, whether or not it is allowed.
    pub fn gather(
        &mut self,
        candidate: &mut Tree,
        write: &[String],
        git: &GitFacts<'_>,
    ) -> Result<ChangeSet, Refusal> {
        let uppers = Uppers::open(&self.upper, self.git_upper.as_deref())?;
        let write: Vec<_> = write.iter().cloned().chain([format!("{GIT}/**")]).collect();
        let lower = Lower { roots: self.base.clone(), diverged: &self.diverged };
        let set = candidate.compare(&write, &lower, Some((uppers, &self.seen)), git);
        let set = set.and_then(|set| self.note_sizes(&set, candidate.disk).map(|()| set));
        let uppers = Uppers::open(&self.upper, self.git_upper.as_deref())?;
        let mut set = match set {
            Ok(set) => set,
            Err(refusal) => {
                rustix::fs::syncfs(&uppers.workspace).map_err(|error| unusable(error.into()))?;
                return Err(refusal);
            }
        };
        let seen = std::mem::take(&mut set.seen);
        sync(&uppers, seen.news().chain(set.entries.iter().map(|entry| entry.path.as_path())))
            .map_err(unusable)?;
        self.seen = seen;
        set.entries.iter().for_each(|entry| self.diverged.add(&entry.path));
        Ok(set)
    }

    /// For when `write` has grown: the next gathering looks again at what was discarded.
    pub fn judge_afresh(&mut self) {
        self.seen = Seen::default();
    }

    /// Refuses if the set would make the candidate's own files larger, and larger than `limit`.
    fn note_sizes(&mut self, set: &ChangeSet, limit: u64) -> Result<(), Refusal> {
        let new_size = |entry: &Entry| entry.after.as_ref().map_or(0, |node| node.size);
        let added: u64 = set.entries.iter().map(new_size).sum();
        let removed: u64 = set.entries.iter().filter_map(|entry| self.sizes.get(&entry.path)).sum();
        if added > removed && self.sizes.values().sum::<u64>() + added - removed > limit {
            let message =
                format!("The draft's changed files would exceed {} (`limits.disk`).", text::size(limit));
            return Err(Refusal::new(Code::LimitReached, message, "Remove some."));
        }
        self.sizes.extend(set.entries.iter().map(|entry| (entry.path.clone(), new_size(entry))));
        Ok(())
    }

    /// The paths that the shell has yet to be shown. For a layer that `is_new`, all that has changed in the candidate.
    pub fn paths_to_show(&mut self, draft: &Draft, is_new: bool) -> Result<BTreeSet<PathBuf>, Refusal> {
        let unshown = draft.unshown()?;
        unshown.iter().for_each(|path| self.diverged.add(path));
        Ok(if is_new { self.diverged.paths().collect() } else { unshown })
    }

    /// Gives `send` each of the paths, in an order in which they can be applied.
    pub fn show(
        &self,
        paths: &BTreeSet<PathBuf>,
        send: &mut dyn FnMut(&Shown, &mut dyn Read) -> io::Result<()>,
    ) -> Result<(), Refusal> {
        shown::show(&self.candidate, paths, &|_| true, send)
    }

    /// Makes durable what the shell has been shown, and strikes it off.
    pub fn note_shown(&self, draft: &Draft, paths: &BTreeSet<PathBuf>) -> Result<(), Refusal> {
        let uppers = Uppers::open(&self.upper, self.git_upper.as_deref())?;
        sync(&uppers, paths.iter().map(PathBuf::as_path)).map_err(unusable)?;
        files::remove(&draft.directory.join(UNSHOWN)).map_err(unusable)
    }
}

/// Syncs what the layers have at these paths, and the directories above.
fn sync<'a>(uppers: &Uppers, paths: impl Iterator<Item = &'a Path>) -> io::Result<()> {
    let mut unsynced = SyncBatch::new([uppers.workspace.as_fd()]);
    for path in paths.flat_map(Path::ancestors).collect::<BTreeSet<_>>() {
        let (layer, inside) = uppers.locate(path);
        // What cannot be opened is a link, a whiteout or a special file, which its directory holds whole.
        if let Ok(Some(folder)) = layer.folder(inside) {
            unsynced.add(folder.0)?;
        } else if let Ok(Some((file, _))) = layer.file(inside) {
            unsynced.add(file)?;
        }
    }
    unsynced.sync()
}
