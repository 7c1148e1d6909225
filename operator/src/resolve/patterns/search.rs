//! Looking for the files that a pattern matches, with a bound on the work.

use std::collections::{HashMap, VecDeque};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use writ_protocol::job::Job;
use writ_protocol::rules;
use writ_workspace::pattern::Patterns;

/// The most names that are read from disk for one job.
const MAX_READ: usize = 500_000;
/// The most names that are compared, over all of a job's patterns.
const MAX_COMPARED: usize = 5_000_000;
/// No pattern reaches into these.
const VIRTUAL: [&str; 3] = ["/proc", "/sys", "/dev"];

/// A file or directory. Its path is relative to the workspace if the pattern that found it is.
pub struct Found {
    pub path: PathBuf,
    pub is_dir: bool,
}

impl Found {
    pub fn name(&self) -> String {
        self.path.to_string_lossy().into_owned()
    }
}

pub struct Search {
    workspace: Option<PathBuf>,
    /// The names in each directory that was read, and whether each is a directory.
    listings: HashMap<PathBuf, Vec<(OsString, bool)>>,
    read: usize,
    compared: usize,
}

impl Search {
    pub fn new(job: &Job) -> Self {
        let workspace = job.workspace.as_ref().map(|workspace| PathBuf::from(&workspace.root.path));
        Self { workspace, listings: HashMap::new(), read: 0, compared: 0 }
    }

    /// Whether a search may have ended early, so that finding nothing proves nothing.
    pub fn is_exhausted(&self) -> bool {
        self.read > MAX_READ || self.compared > MAX_COMPARED
    }

    pub fn first(&mut self, pattern: &str) -> Option<Found> {
        self.find(pattern, |_| true)
    }

    /// The shallowest path that `pattern` covers and that `is_wanted`. An invalid pattern covers nothing.
    pub fn find(&mut self, pattern: &str, is_wanted: impl Fn(&Found) -> bool) -> Option<Found> {
        self.find_skipping(pattern, |_| false, is_wanted)
    }

    /// Like [`Self::find`], but a path that `is_skipped` is neither found nor entered.
    pub fn find_skipping(
        &mut self,
        pattern: &str,
        is_skipped: impl Fn(&Found) -> bool,
        is_wanted: impl Fn(&Found) -> bool,
    ) -> Option<Found> {
        let patterns = Patterns::new([pattern]).ok()?;
        let is_absolute = pattern.starts_with('/');
        let base = if is_absolute { PathBuf::from("/") } else { self.workspace.clone()? };
        let mut start = PathBuf::from(rules::fixed_start(pattern));
        if is_absolute {
            start = base.join(start);
        }
        // In the workspace a pattern matches a link itself, and never what lies behind one.
        if !is_absolute && start.ancestors().skip(1).any(|parent| base.join(parent).is_symlink()) {
            return None;
        }
        let on_disk = base.join(&start);
        let status = if is_absolute { on_disk.metadata() } else { on_disk.symlink_metadata() };
        let first = Found { path: start, is_dir: status.ok()?.is_dir() };

        let pruning = Patterns::new([pattern.trim_start_matches('/')]).ok()?;
        let mut queue = VecDeque::from([(first, false)]);
        while let Some((found, is_in_match)) = queue.pop_front() {
            let is_root = found.path.as_os_str().is_empty();
            if !is_root && is_skipped(&found) {
                continue;
            }
            let is_covered = is_in_match || (!is_root && patterns.matches(&found.path, found.is_dir));
            if is_covered && is_wanted(&found) {
                return Some(found);
            }
            let relative = found.path.strip_prefix("/").unwrap_or(&found.path);
            if found.is_dir && (is_covered || pruning.may_match_beneath(relative)) {
                for (name, is_dir) in self.list(base.join(&found.path)) {
                    queue.push_back((Found { path: found.path.join(name), is_dir: *is_dir }, is_covered));
                }
            }
        }
        None
    }

    /// A directory that cannot be read counts as empty.
    fn list(&mut self, directory: PathBuf) -> &[(OsString, bool)] {
        let is_skipped =
            directory.ends_with(".git/objects") || VIRTUAL.iter().any(|path| directory == Path::new(path));
        if is_skipped || self.is_exhausted() {
            return &[];
        }
        let listing = self.listings.entry(directory).or_insert_with_key(|directory| {
            let mut listing = Vec::new();
            for entry in fs::read_dir(directory).into_iter().flatten().flatten().take(MAX_READ + 1) {
                listing.push((entry.file_name(), entry.file_type().is_ok_and(|kind| kind.is_dir())));
            }
            listing.sort();
            self.read += listing.len();
            listing
        });
        self.compared += listing.len();
        listing
    }
}
