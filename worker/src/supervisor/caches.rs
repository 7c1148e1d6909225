//! A job's caches: upper layers that outlive their sandbox, and what it takes to go on trusting them.
//!
//! Build tools compare modification times. When a step edits a source, builds, and its edit is
//! discarded, the cache is newer than the real source and wrong. Such a source is *stale*: later
//! views give it the time at which that step ended.

use super::meter::Usage;
use super::scratch::unusable;
use super::shadowed::{self, Originals};
use super::step::View;
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;
use writ_ipc::{files, random};
use writ_jailer::requests::{Request, layer_name};
use writ_protocol::{Code, Digest, Refusal, Timestamp, text};
use writ_workspace::{ChangeSet, Touched, moment};

const FORMAT: u32 = 1;
/// Each stale file is copied into each view. Past these, starting afresh is cheaper.
const MAX_STALE_FILES: usize = 1000;
const MAX_STALE_BYTES: u64 = 64 << 20;
/// The coarse clock moves on at least this often.
const CLOCK_TICK: Duration = Duration::from_millis(10);

static BOOT: LazyLock<String> =
    LazyLock::new(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default());

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct State {
    format: u32,
    /// Caches are never synced, so they do not outlive the kernel that holds their pages.
    boot: String,
    /// The directory of the layers. A new one starts the caches afresh.
    generation: String,
    /// For a job with drafts: that of the drafts which they were built from.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    lineage: String,
    /// For a draft's checks: the digest of the changes that the draft had when they last ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    changes: Option<Digest>,
    /// A step is using them. Found set, nobody knows what that step edited.
    in_use: bool,
    warm: bool,
    usage: Usage,
    stale: BTreeMap<String, Stale>,
    /// When the layers were last compared with the real directories.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    compared: Option<Timestamp>,
    /// What each layer stood in for when the last step ended, by the layer's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    originals: BTreeMap<String, Originals>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Stale {
    /// Later than all that the step wrote.
    time: Timestamp,
    /// The same moment by the coarse clock: no later than any change to the real file after it.
    until: Timestamp,
}

/// What a draft's step, check or shell builds from. Without a draft, it is the default.
#[derive(Clone, Copy, Default)]
pub struct Sources<'a> {
    /// The times of files of another lineage say nothing of these.
    pub lineage: &'a str,
    /// For a check: the digests of the draft's changes, and of those that landed before it. Any other changes will not
    /// land, so no check may meet what their code wrote.
    pub changes: Option<Digest>,
    pub landed: Option<Digest>,
}

impl Sources<'_> {
    fn may_use(&self, state: &State) -> bool {
        state.lineage == self.lineage && [None, self.changes, self.landed].contains(&state.changes)
    }
}

pub struct Caches {
    /// The uid of the steps that use them.
    uid: u32,
    /// Their directory's name among that uid's caches, and a path to it.
    name: PathBuf,
    directory: PathBuf,
    state: State,
    /// Where a step sees each cache that starts from a real directory, and a path to that directory.
    seeded: Vec<(PathBuf, PathBuf)>,
    _lock: File,
}

impl Caches {
    /// Opens those with this `name` in `all`, the directory of the caches of the steps with this `uid`.
    /// They start afresh if what they were built from does not fit these `sources`.
    pub fn open(
        uid: u32,
        all: &Path,
        name: PathBuf,
        workspace: Option<&Path>,
        sources: Sources,
    ) -> Result<Self, Refusal> {
        let directory = all.join(&name);
        let lock = fs::create_dir_all(&directory).and_then(|()| File::open(&directory));
        let lock = lock.map_err(unusable)?;
        if lock.try_lock().is_err() {
            return Err(Refusal::new(
                Code::Busy,
                "An earlier step still holds the job's caches.",
                "Try again.",
            ));
        }
        // Caches that go unused for long are deleted.
        let _ = File::open(all).and_then(|all| all.set_modified(std::time::SystemTime::now()));
        let state = files::read_versioned::<State>(&directory.join("state.json"), FORMAT).ok();
        let sound = state.filter(|state| state.boot == *BOOT && !state.in_use && sources.may_use(state));
        let is_new = sound.is_none();
        let fresh = || State {
            format: FORMAT,
            boot: BOOT.clone(),
            generation: random::id('c'),
            lineage: sources.lineage.to_owned(),
            ..State::default()
        };
        let mut caches = Self {
            uid,
            name,
            directory,
            state: State { changes: sources.changes, ..sound.unwrap_or_else(fresh) },
            seeded: Vec::new(),
            _lock: lock,
        };
        if is_new {
            let entries = fs::read_dir(&caches.directory).into_iter().flatten().flatten();
            for old in entries.filter(|entry| entry.path().is_dir()) {
                caches.discard(old.file_name().as_ref());
            }
            let made = fs::create_dir(caches.layers()).and_then(|()| caches.save());
            made.map_err(unusable)?;
        }
        let real = |path: &str| workspace.and_then(|folder| status(folder, path.as_ref()));
        caches
            .state
            .stale
            .retain(|path, stale| real(path).is_some_and(|(modified, _)| modified < stale.until));
        Ok(caches)
    }

    /// The directory of the upper layers, as the jailer is told of it.
    pub fn name_of_layers(&self) -> PathBuf {
        self.name.join(&self.state.generation)
    }

    /// Has the jailer remove a tree, since a step may have left files in it that are not the owner's.
    fn discard(&self, name: &Path) {
        let _ = crate::jailer::ask::<()>(&Request::Discard { uid: self.uid, tree: self.name.join(name) });
    }

    pub fn upper(&self, at: &Path) -> PathBuf {
        self.layers().join(layer_name(at))
    }

    /// Drops each entry at the top of a layer that hides a change to the real directory. Such an entry is a
    /// package or a build's directory, and half of one would be of no use. Returns a note for each such cache.
    /// A sandbox that waits has not looked into its views yet, so it sees the result too.
    pub fn follow_real(&mut self, views: &[View]) -> Result<Vec<String>, Refusal> {
        // What an earlier writ left was never compared, so all in it that has an original is dropped.
        let since = self.state.compared.unwrap_or_default();
        self.state.compared = clock(ClockId::Realtime);
        let mut notes = Vec::new();
        for View { at, upper, real, .. } in views.iter().filter(|view| view.is_cache) {
            let real = real.as_deref();
            self.seeded.extend(real.map(|real| (at.clone(), real.to_owned())));
            let before = self.state.originals.get(&layer_name(at));
            let outdated = shadowed::outdated(upper, real, before, since);
            if outdated.is_empty() {
                continue;
            }
            let name = random::id('d');
            let dropped = self.directory.join(&name);
            let moved = fs::create_dir(&dropped).and_then(|()| {
                outdated.iter().try_for_each(|name| drop_entry(&upper.join(name), &dropped.join(name)))
            });
            self.discard(name.as_ref());
            if let Err(error) = moved {
                // This has the next step start afresh.
                self.begin()?;
                return Err(unusable(error));
            }
            notes.push(format!(
                "The real {} has changed. Where it did, it replaces what earlier runs wrote to that cache.",
                text::quote(&at.to_string_lossy())
            ));
        }
        Ok(notes)
    }

    pub fn stale(&self) -> Vec<(PathBuf, Timestamp)> {
        self.state.stale.iter().map(|(path, stale)| (path.into(), stale.time)).collect()
    }

    pub fn is_warm(&self) -> bool {
        self.state.warm
    }

    pub fn usage(&self) -> Usage {
        self.state.usage
    }

    /// Unless [`Self::keep`] follows, the next step starts afresh.
    pub fn begin(&mut self) -> Result<(), Refusal> {
        self.state.in_use = true;
        self.save().map_err(unusable)
    }

    /// Notes the real files that the step edited in its view. `None` when they cannot all be noted.
    pub fn note_edits(mut self, workspace: &Path, upper: &Path, set: &ChangeSet) -> Option<Self> {
        let Touched::Files(discarded) = &set.touched else { return None };
        // Whether these will be committed is not known here. If they are, they will be newer still.
        let staged = set.changes().filter(|change| change.before.is_some()).map(|change| change.path.into());
        // With coarse times, a source that is edited just after the step would look no newer than its build.
        let now = match moment::outlast_writes(&[workspace, &self.directory]).ok()? {
            Some(time) => {
                let time = Timestamp::from_nanosecond(time.into()).ok()?;
                Stale { time, until: time }
            }
            None => Stale { time: clock(ClockId::Realtime)?, until: clock(ClockId::RealtimeCoarse)? },
        };
        for path in discarded.iter().cloned().chain(staged).filter(|path| !path.starts_with(".git")) {
            let known = self.state.stale.get(path.to_str()?).map(|stale| stale.time);
            if known.is_none() || known != status(upper, &path).map(|status| status.0) {
                self.state.stale.insert(path.to_str()?.to_owned(), now);
            }
        }
        let sizes = self.state.stale.keys().filter_map(|path| Some(status(workspace, path.as_ref())?.1));
        let is_few = self.state.stale.len() <= MAX_STALE_FILES;
        (is_few && sizes.fold(0, u64::saturating_add) <= MAX_STALE_BYTES).then_some(self)
    }

    pub fn keep(mut self, usage: Usage) {
        (self.state.in_use, self.state.warm, self.state.usage) = (false, true, usage);
        let originals =
            |(at, real): &(PathBuf, PathBuf)| (layer_name(at), shadowed::originals(&self.upper(at), real));
        self.state.originals = self.seeded.iter().map(originals).collect();
        // Files are stamped by the coarse clock, and a change after this step must look later than the comparison.
        let hides_something = self.state.originals.values().any(|originals| !originals.is_empty());
        if hides_something && clock(ClockId::RealtimeCoarse) <= self.state.compared {
            std::thread::sleep(CLOCK_TICK);
        }
        // If this fails they are still marked as in use.
        let _ = self.save();
    }

    fn layers(&self) -> PathBuf {
        self.directory.join(&self.state.generation)
    }

    /// Not synced, like the caches. It writes over the file, since a rename would make ext4 flush it.
    fn save(&self) -> io::Result<()> {
        let json = serde_json::to_vec(&self.state)?;
        let path = self.directory.join("state.json");
        let mut file = File::options().write(true).create(true).truncate(false).open(path)?;
        file.write_all(&json)?;
        file.set_len(json.len() as u64)
    }
}

/// For a check that failed with `views`: a note, if the steps' caches in `directory` have something that its own lack.
pub fn unshared(directory: &Path, views: &[View]) -> Option<String> {
    let state = files::read_versioned::<State>(&directory.join("state.json"), FORMAT).ok()?;
    if state.boot != *BOOT || state.in_use {
        return None;
    }
    let mut examples = Vec::new();
    for view in views.iter().filter(|view| view.is_cache) {
        let layer = directory.join(&state.generation).join(layer_name(&view.at));
        if let Some(path) = shadowed::first_missing(&layer, &view.upper) {
            examples.push(text::quote(&view.at.join(path).to_string_lossy()));
        }
    }
    if examples.is_empty() {
        return None;
    }
    Some(format!(
        "A check has caches of its own, and does not see what steps wrote to theirs. If it needs that, ask the \
         operator to give it `share_cache = true`, or to update the real directory. Steps wrote, for example, {}.",
        text::clip(&examples.join(", "), 300)
    ))
}

/// Moves a directory `aside`, for the jailer to remove, and removes anything else. A whiteout could not be moved:
/// to Landlock on some kernels, that is making a device.
fn drop_entry(entry: &Path, aside: &Path) -> io::Result<()> {
    if entry.symlink_metadata()?.is_dir() { fs::rename(entry, aside) } else { fs::remove_file(entry) }
}

fn clock(id: ClockId) -> Option<Timestamp> {
    let now = clock_gettime(id);
    Timestamp::new(now.tv_sec, now.tv_nsec as i32).ok()
}

/// The modification time and size of a file in `directory`, reached through no link.
fn status(directory: &Path, path: &Path) -> Option<(Timestamp, u64)> {
    let (flags, resolve) =
        (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS);
    let directory = rustix::fs::open(directory, flags, Mode::empty()).ok()?;
    let file = File::from(rustix::fs::openat2(directory, path, flags, Mode::empty(), resolve).ok()?);
    let status = file.metadata().ok().filter(fs::Metadata::is_file)?;
    Some((status.modified().ok()?.try_into().ok()?, status.len()))
}
