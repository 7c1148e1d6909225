//! Git's index: which files it tracks, and with what content.

use crate::config;
use crate::disk::{Disk, unreadable};
use crate::repository::Repository;
use filetime::FileTime;
use gix_hash::{Kind, ObjectId};
use gix_index::entry::{Flags, Mode};
use gix_index::write::Extensions;
use gix_index::{State, decode};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use writ_protocol::Refusal;
use writ_workspace::git::{Files, MAX_INDEX};

/// An index, whole even if its file is split.
pub struct Index(pub State);

/// What an index records of one path: an entry, or one for each side of a conflict.
pub type Recorded = Vec<(u32, Mode, ObjectId)>;

impl Index {
    /// The real index of a repository. Where there is none, it is empty.
    pub fn read(disk: &Disk, repository: &Repository) -> Result<Self, Refusal> {
        let file = repository.own.join("index");
        match disk.read(&file, MAX_INDEX).map_err(unreadable(&file))? {
            Some(content) => Self::parse(disk, repository, &content, &Files::new()),
            None => Ok(Self(State::new(hash_kind(disk, repository)?))),
        }
    }

    /// A version of a repository's index. If it is split, its shared part may be among `written`.
    pub fn parse(
        disk: &Disk,
        repository: &Repository,
        content: &[u8],
        written: &Files,
    ) -> Result<Self, Refusal> {
        let (kind, file) = (hash_kind(disk, repository)?, repository.own.join("index"));
        let state = decode(content, kind).map_err(unreadable(&file))?;
        let Some(link) = state.link().filter(|link| !link.shared_index_checksum.is_null()) else {
            return Ok(Self(state));
        };
        let name = format!("sharedindex.{}", link.shared_index_checksum);
        let file = repository.own.join(&name);
        let shared = match repository.own_file(disk, &name).and_then(|path| written.get(&path)) {
            Some(shared) => shared.clone(),
            None => disk.read(&file, MAX_INDEX).map_err(unreadable(&file))?.unwrap_or_default(),
        };
        let shared = decode(&shared, kind).map_err(unreadable(&file))?;
        join(&state, &shared).map(Self).ok_or_else(|| unreadable(&file)("it does not fit the index"))
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>, Refusal> {
        // The cache of untracked files is of a tree that holds the hidden ones.
        let extensions =
            Extensions::Given { tree_cache: true, untracked_cache: false, end_of_index_entry: false };
        let (file, mut bytes) = (gix_index::File::from_state(self.0.clone(), "index"), Vec::new());
        let written = file.write_to(&mut bytes, gix_index::write::Options { extensions, skip_hash: false });
        written.map_err(unreadable(file.path()))?;
        Ok(bytes)
    }

    /// What it records at or beneath any of `paths`. All paths start at the top of the work tree.
    pub fn beneath(&self, paths: &BTreeSet<&Path>) -> BTreeMap<&Path, Recorded> {
        let mut found: BTreeMap<&Path, Recorded> = BTreeMap::new();
        for entry in self.0.entries() {
            let path = as_path(entry.path(&self.0));
            if is_beneath(path, paths) {
                found.entry(path).or_default().push((entry.stage_raw(), entry.mode, entry.id));
            }
        }
        found
    }

    /// All that a person can stage or mark, without the times and sizes that `git status` refreshes.
    fn meaning(&self) -> impl Iterator<Item = (&Path, Mode, ObjectId, Flags)> {
        let marks = Flags::STAGE_MASK | Flags::ASSUME_VALID | Flags::INTENT_TO_ADD | Flags::SKIP_WORKTREE;
        self.0
            .entries()
            .iter()
            .map(move |entry| (as_path(entry.path(&self.0)), entry.mode, entry.id, entry.flags & marks))
    }
}

/// Whether all `versions` of the index at `path` hold the same entries.
pub fn have_same_entries(disk: &Disk, path: &Path, versions: &Files) -> Result<bool, Refusal> {
    let own = disk.absolute(path.parent().unwrap_or(path));
    let repository = Repository::with_git_directory(disk, &own, own.clone())?;
    let parsed = versions.values().map(|content| Index::parse(disk, &repository, content, &Files::new()));
    let parsed: Vec<Index> = parsed.collect::<Result<_, _>>()?;
    Ok(parsed.windows(2).all(|pair| pair[0].meaning().eq(pair[1].meaning())))
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn is_beneath(path: &Path, tops: &BTreeSet<&Path>) -> bool {
    !tops.is_empty() && path.ancestors().any(|above| tops.contains(above))
}

/// Those of `paths` that are in the work tree `top`, as its index spells them.
pub fn within<'a>(top: &Path, paths: &'a [impl AsRef<Path>]) -> BTreeSet<&'a Path> {
    paths.iter().filter_map(|path| path.as_ref().strip_prefix(top).ok()).collect()
}

fn hash_kind(disk: &Disk, repository: &Repository) -> Result<Kind, Refusal> {
    let settings = config::read(disk, &repository.common.join("config"))?;
    let format = settings.iter().rfind(|setting| setting.is("extensions", "objectformat"));
    let is_sha256 = format.is_some_and(|setting| setting.value.as_deref() == Some(b"sha256"));
    Ok(if is_sha256 { Kind::Sha256 } else { Kind::Sha1 })
}

fn decode(content: &[u8], kind: Kind) -> Result<State, &'static str> {
    let options = decode::Options { thread_limit: Some(1), ..decode::Options::default() };
    let decoded = State::from_bytes(content, FileTime::zero(), kind, options);
    decoded.map(|(state, _)| state).map_err(|_| "it is damaged, or of a kind that writ does not know")
}

/// A split index lists the entries that replace shared ones first, without their paths, and then its own.
/// The library joins the two only from files on disk, and a step's are not there yet.
fn join(split: &State, shared: &State) -> Option<State> {
    let (mut replaced, mut deleted) = (BTreeSet::new(), BTreeSet::new());
    if let Some(bitmaps) = &split.link()?.bitmaps {
        for (bitmap, numbers) in [(&bitmaps.replace, &mut replaced), (&bitmaps.delete, &mut deleted)] {
            bitmap.for_each_set_bit(|number| {
                numbers.insert(number);
                (number < shared.entries().len()).then_some(())
            })?;
        }
    }
    let (mut joined, mut own) = (State::new(split.object_hash()), split.entries().iter());
    for (number, old) in shared.entries().iter().enumerate() {
        let entry = if replaced.contains(&number) { own.next()? } else { old };
        if !deleted.contains(&number) {
            joined.dangerously_push_entry(entry.stat, entry.id, entry.flags, entry.mode, old.path(shared));
        }
    }
    for entry in own {
        joined.dangerously_push_entry(entry.stat, entry.id, entry.flags, entry.mode, entry.path(split));
    }
    joined.sort_entries();
    Some(joined)
}
