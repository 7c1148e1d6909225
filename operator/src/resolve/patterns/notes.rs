//! What the review says of patterns that do less than they seem to.

use super::search::{Found, Search};
use super::spelling::{has_escapes, visible_namesake};
use super::{Entry, List, entries};
use std::path::{Path, PathBuf};
use unicode_normalization::UnicodeNormalization;
use writ_protocol::job::Job;
use writ_protocol::rules;
use writ_protocol::text::quote;
use writ_workspace::pattern::Patterns;
use writ_workspace::scope::{Denial, Kind, Scope};

pub fn notes(job: &Job) -> Vec<String> {
    let scope = job.workspace.as_ref().and_then(|workspace| Scope::new(job, workspace).ok());
    let mut checker = Checker { job, scope, search: Search::new(job), idle_hides: Vec::new() };
    let mut notes = Vec::new();
    for entry in entries(job) {
        let remark = checker.remark(&entry);
        if checker.search.is_exhausted() {
            notes.push("There are too many files to check that every pattern matches something.".to_owned());
            return notes;
        }
        if let Some(remark) = remark {
            notes.push(format!("{} in `{}` {remark}", quote(entry.pattern), entry.key));
        }
    }
    // The review of a job with a shell must fit one screen, and this is the least of its notes.
    if !checker.idle_hides.is_empty() && !job.shell {
        let each = if checker.idle_hides.len() == 1 { "" } else { "Each of " };
        let patterns = checker.idle_hides.join(", ");
        notes.push(format!(
            "{each}{patterns} in `hide` matches nothing now, and hides only what is made later."
        ));
    }
    notes
}

struct Checker<'a> {
    job: &'a Job,
    scope: Option<Scope>,
    search: Search,
    /// The `hide` patterns that match nothing. Most jobs have some as a precaution, so they share one note.
    idle_hides: Vec<String>,
}

impl Checker<'_> {
    /// The rest of a sentence that starts with the pattern.
    fn remark(&mut self, entry: &Entry<'_>) -> Option<String> {
        // A linked worktree's `.git` is a file that stands for a directory elsewhere.
        let is_worktree = self.job.workspace.as_ref().is_some_and(|workspace| workspace.git.is_some());
        if is_worktree && entry.pattern.starts_with(".git/") {
            return None;
        }
        if let Some(remark) = self.cancellation(entry) {
            return Some(remark);
        }
        if self.search.first(entry.pattern).is_some() {
            // To miss a file is to show it, so `hide` is checked even when it matches others.
            return match entry.list {
                List::Hide => Some(format!("leaves something visible. {}", self.near_miss(entry)?)),
                _ => None,
            };
        }
        if let Some(near_miss) = self.near_miss(entry) {
            return Some(format!("matches nothing now. {near_miss}"));
        }
        if entry.pattern.contains('[') && !has_escapes(entry.pattern) {
            let meant = quote(&rules::escape(entry.pattern, &['[', ']']));
            return Some(format!("matches nothing now. If its brackets are part of a name, write {meant}."));
        }
        let remark = match entry.list {
            List::Write => "matches nothing now. That is right only if the job is to create it.",
            List::Inputs => "matches nothing now, so no edit to an existing file makes the evidence stale.",
            List::Hide => {
                self.idle_hides.push(quote(entry.pattern));
                return None;
            }
            // The review's row for a pin already says that it matches no file.
            List::Pin => return None,
        };
        Some(remark.to_owned())
    }

    /// Says so if `pin`, `hide` or `cache` takes away all that the pattern gives.
    fn cancellation(&mut self, entry: &Entry<'_>) -> Option<String> {
        if entry.list == List::Hide {
            return None;
        }
        let (scope, own) = (self.scope.as_ref()?, Patterns::new([entry.pattern]).ok()?);
        let cancelled_by = |path: &Path| match (entry.list, scope.allows(&own, path, Kind::File)) {
            (_, Err(Denial::Hidden)) => Some("hide"),
            (_, Err(Denial::Cache)) => Some("cache"),
            (List::Write, Err(Denial::Pinned)) => Some("pin"),
            (List::Write, Err(Denial::PinnedExisting)) if rules::is_literal(entry.pattern) => {
                Some("pin_existing")
            }
            _ => None,
        };
        let takes_effect = |found: &Found| !found.is_dir && cancelled_by(&found.path).is_none();
        if self.search.find(entry.pattern, takes_effect).is_some() {
            return None;
        }
        let new_file = example(entry.pattern).filter(|path| own.covers(path, false));
        let existing = self.search.find(entry.pattern, |found| !found.is_dir);
        let path = existing.map(|found| found.path).or(new_file)?;
        let key = cancelled_by(&path)?;
        let effect = match entry.list {
            List::Write => "No change to them is committed.",
            List::Inputs => "No change to them makes the evidence stale.",
            List::Pin | List::Hide => "They are not pinned.",
        };
        Some(format!("is cancelled by `{key}`, which covers the files that it matches. {effect}"))
    }

    /// A path that was probably meant and is not covered, with the pattern that would cover it.
    fn near_miss(&mut self, entry: &Entry<'_>) -> Option<String> {
        if entry.pattern.starts_with('/') {
            let name = visible_namesake(self.job, entry.pattern, &mut self.search)?;
            let relative = quote(entry.pattern.trim_start_matches('/'));
            return Some(format!(
                "It is an absolute path: for the workspace's {}, write {relative}.",
                quote(&name)
            ));
        }
        let scope = self.scope.as_ref()?;
        let is_settled = |found: &Found| {
            scope.hide.covers(&found.path, found.is_dir)
                || scope.is_cache(&found.path)
                || found.path.starts_with(".git")
        };
        let mut missed = |pattern: &str| self.search.find_skipping(pattern, is_settled, |_| true);

        // In a `.gitignore`, a pattern with no `/` inside it matches at any depth.
        let name = entry.pattern.trim_end_matches("/**");
        if !name.contains('/') {
            let everywhere = format!("**/{}", entry.pattern);
            if let Some(found) = missed(&everywhere) {
                let (path, everywhere) = (quote(&found.name()), quote(&everywhere));
                return Some(format!("It matches only at the top: for {path}, write {everywhere}."));
            }
        }
        // `**` crosses directories only as a whole name.
        if let Some((start, end)) = entry.pattern.split_once("**")
            && (start.is_empty() || start.ends_with('/'))
            && !end.is_empty()
            && !end.starts_with('/')
        {
            let recursive = format!("{start}**/*{end}");
            if let Some(found) = missed(&recursive) {
                let (path, recursive) = (quote(&found.name()), quote(&recursive));
                return Some(format!("Within a name, `**` is only `*`: for {path}, write {recursive}."));
            }
        }
        if let Some(meant) = behind_links(self.job, entry.pattern)
            && missed(&meant).is_some()
        {
            return Some(format!("A pattern does not follow links: write {}.", quote(&meant)));
        }
        let folded = Patterns::new([fold(entry.pattern)]).ok()?;
        let looks_alike = |found: &Found| folded.matches(Path::new(&fold(&found.name())), found.is_dir);
        let found = self.search.find_skipping("**", is_settled, looks_alike)?;
        Some(format!(
            "{} differs from it only in case, or in how its accents are encoded: copy the name from `ls`.",
            quote(&found.name())
        ))
    }
}

/// A file that a step might create under `pattern`. The caller checks that the pattern covers it.
fn example(pattern: &str) -> Option<PathBuf> {
    let mut path = PathBuf::new();
    for part in pattern.split('/') {
        path.push(rules::literal_path(part).unwrap_or_else(|| part.replace(['*', '?'], "x")));
    }
    path.is_relative().then_some(path)
}

/// The same pattern, starting from where the links in its fixed start lead.
fn behind_links(job: &Job, pattern: &str) -> Option<String> {
    let root = Path::new(&job.workspace.as_ref()?.root.path);
    let start = rules::fixed_start(pattern);
    let real = root.join(&start).canonicalize().ok()?;
    let real = real.strip_prefix(root).ok()?.to_str()?;
    if real == start || real.is_empty() {
        return None;
    }
    let mut parts = vec![rules::literal(real)];
    parts.extend(pattern.split('/').skip(start.split('/').count()).map(str::to_owned));
    Some(parts.join("/"))
}

/// One form for the names that look alike to a person.
fn fold(text: &str) -> String {
    if text.is_ascii() { text.to_ascii_lowercase() } else { text.to_lowercase().nfc().collect() }
}
