//! A job's caches: upper layers that outlive their sandbox, and what it takes to go on trusting them.
//!
//! Build tools compare modification times. When a step edits a source, builds, and its edit is
//! discarded, the cache is newer than the real source and wrong. Such a source is *stale*: later
//! views give it the time at which that step ended.

use super::disk::{self, Usage};
use super::shadowed::{self, Originals};
use crate::sandbox::blueprint::{View, open_path};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;
use writ_ipc::{files, random};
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

pub struct Caches {
    directory: PathBuf,
    state: State,
    /// The path of each cache that starts from a real directory.
    seeded: Vec<PathBuf>,
    _lock: File,
}

impl Caches {
    /// Returns also the generations that are of no more use.
    pub fn open(directory: PathBuf, workspace: Option<&Path>) -> Result<(Self, Vec<PathBuf>), Refusal> {
        let lock = fs::create_dir_all(&directory).and_then(|()| File::open(&directory));
        let lock = lock.map_err(disk::unusable(&directory))?;
        if lock.try_lock().is_err() {
            return Err(Refusal::new(
                Code::Busy,
                "An earlier step still holds the job's caches.",
                "Try again.",
            ));
        }
        // Caches that go unused for long are deleted.
        let _ = lock.set_modified(std::time::SystemTime::now());
        let state = files::read_versioned::<State>(&directory.join("state.json"), FORMAT).ok();
        let sound = state.filter(|it| it.boot == *BOOT && !it.in_use);
        let is_new = sound.is_none();
        let fresh =
            || State { format: FORMAT, boot: BOOT.clone(), generation: random::id('c'), ..State::default() };
        let mut caches =
            Self { directory, state: sound.unwrap_or_else(fresh), seeded: Vec::new(), _lock: lock };
        let mut old = Vec::new();
        if is_new {
            let entries = fs::read_dir(&caches.directory).into_iter().flatten().flatten();
            old.extend(entries.map(|it| it.path()).filter(|it| it.is_dir()));
            let made = fs::create_dir(caches.layers()).and_then(|()| caches.save());
            made.map_err(disk::unusable(&caches.directory))?;
        }
        let real = |path: &str| workspace.and_then(|it| status(&it.join(path)));
        caches
            .state
            .stale
            .retain(|path, stale| real(path).is_some_and(|(modified, _)| modified < stale.until));
        Ok((caches, old))
    }

    pub fn upper(&self, at: &Path) -> PathBuf {
        self.layers().join(layer_name(at))
    }

    /// Drops each entry at the top of a layer that hides a change to the real directory. Such an entry is a
    /// package or a build's directory, and half of one would be of no use. Returns a note for each such cache.
    /// A sandbox that waits has not looked into its views yet, so it sees the result too.
    pub fn follow_real(
        &mut self,
        views: &[View],
        mut discard: impl FnMut(PathBuf),
    ) -> Result<Vec<String>, Refusal> {
        // What an earlier writ left was never compared, so all in it that has an original is dropped.
        let since = self.state.compared.unwrap_or_default();
        self.state.compared = clock(ClockId::Realtime);
        let mut notes = Vec::new();
        for View { at, upper, lower, .. } in views.iter().filter(|view| view.is_cache) {
            let real = lower.is_some().then_some(at.as_path());
            self.seeded.extend(real.map(Path::to_owned));
            let before = self.state.originals.get(&layer_name(at));
            let outdated = shadowed::outdated(upper, real, before, since);
            if outdated.is_empty() {
                continue;
            }
            let dropped = self.directory.join(random::id('d'));
            let moved = fs::create_dir(&dropped).and_then(|()| {
                outdated.iter().try_for_each(|name| fs::rename(upper.join(name), dropped.join(name)))
            });
            discard(dropped);
            if let Err(error) = moved {
                // This has the next step start afresh.
                self.begin()?;
                return Err(disk::unusable(upper)(error));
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
        self.save().map_err(disk::unusable(&self.directory))
    }

    /// Notes the real files that the step edited in its view. `None` when they cannot all be noted.
    pub fn note_edits(mut self, workspace: &Path, upper: &Path, set: &ChangeSet) -> Option<Self> {
        let Touched::Files(discarded) = &set.touched else { return None };
        // Whether these will be committed is not known here. If they are, they will be newer still.
        let staged = set.changes().into_iter().filter(|it| it.before.is_some()).map(|it| it.path.into());
        // With coarse times, a source that is edited just after the step would look no newer than its build.
        let now = match moment::outlast_writes(&[workspace, &self.directory]).ok()? {
            Some(time) => {
                let time = Timestamp::from_nanosecond(time.into()).ok()?;
                Stale { time, until: time }
            }
            None => Stale { time: clock(ClockId::Realtime)?, until: clock(ClockId::RealtimeCoarse)? },
        };
        for path in discarded.iter().cloned().chain(staged).filter(|it| !it.starts_with(".git")) {
            let known = self.state.stale.get(path.to_str()?).map(|it| it.time);
            if known.is_none() || known != status(&upper.join(&path)).map(|it| it.0) {
                self.state.stale.insert(path.to_str()?.to_owned(), now);
            }
        }
        let sizes = self.state.stale.keys().filter_map(|it| Some(status(&workspace.join(it))?.1));
        let is_few = self.state.stale.len() <= MAX_STALE_FILES;
        (is_few && sizes.fold(0, u64::saturating_add) <= MAX_STALE_BYTES).then_some(self)
    }

    pub fn keep(mut self, usage: Usage) {
        (self.state.in_use, self.state.warm, self.state.usage) = (false, true, usage);
        let originals = |at: &PathBuf| (layer_name(at), shadowed::originals(&self.upper(at), at));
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

fn layer_name(at: &Path) -> String {
    Digest::of(at.as_os_str().as_encoded_bytes()).hex()[..32].to_owned()
}

fn clock(id: ClockId) -> Option<Timestamp> {
    let now = clock_gettime(id);
    Timestamp::new(now.tv_sec, now.tv_nsec as i32).ok()
}

/// A file's modification time and size.
fn status(path: &Path) -> Option<(Timestamp, u64)> {
    let it = File::from(open_path(path).ok()?).metadata().ok().filter(fs::Metadata::is_file)?;
    Some((it.modified().ok()?.try_into().ok()?, it.len()))
}
