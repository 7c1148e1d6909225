//! Patterns that do not mean what they seem to.
//!
//! They are refused, and never corrected: an agent can choose the names in a workspace, so a name must
//! not be able to change what a pattern means.

use super::search::Search;
use super::{Entry, List, entries};
use std::path::Path;
use writ_protocol::job::Job;
use writ_protocol::rules::{self, Fault};
use writ_protocol::text::quote;
use writ_workspace::pattern::{self, Patterns};

pub fn faults(job: &Job) -> Vec<Fault> {
    let mut search = Search::new(job);
    let mut faults = Vec::new();
    for entry in entries(job) {
        let fault = real_name(&entry, &mut search)
            .or_else(|| loose_alternative(&entry))
            .or_else(|| alternatives_across_directories(&entry))
            .or_else(|| meant_for_workspace(job, &entry, &mut search));
        faults.extend(fault);
    }
    faults.extend(job.cache.iter().filter_map(|cache| escaped_cache(job, cache)));
    faults
}

/// A cache is a path, so the escapes of a pattern would become part of a new directory's name.
fn escaped_cache(job: &Job, cache: &str) -> Option<Fault> {
    let meant = rules::literal_path(cache).filter(|meant| meant != cache)?;
    let base = job.workspace.as_ref().map_or("/", |workspace| &workspace.root.path);
    if Path::new(base).join(cache).exists() {
        return None;
    }
    let cause = format!("{} is spelt as a pattern, but a cache is a plain path.", quote(cache));
    Some(Fault::new("cache", cause, format!("Write {}.", quote(&meant))))
}

/// A real name that a pattern would take for wildcards, such as a web framework's `app/[id]`.
fn real_name(entry: &Entry<'_>, search: &mut Search) -> Option<Fault> {
    let mut parts: Vec<String> = entry.pattern.split('/').map(str::to_owned).collect();
    let mut clash = None;
    for at in 0..parts.len() {
        let written = parts[..=at].join("/");
        let part = parts[at].clone();
        for reading in literal_readings(entry.list, &part) {
            let meant = [&parts[..at], std::slice::from_ref(&reading)].concat().join("/");
            let is_whole_name = reading == rules::literal(&part);
            let found = if is_whole_name {
                search.first(&meant).map(|found| found.name())
            } else {
                missed(&meant, &written, search)
            };
            if let Some(name) = found {
                clash = Some((name, part));
                parts[at] = reading;
                break;
            }
        }
    }

    let shown = quote(entry.pattern);
    if let Some((name, part)) = clash {
        let cause = format!("{} exists, but {shown} reads {} as a wildcard.", quote(&name), quote(&part));
        let meant = quote(&parts.join("/"));
        let fix = format!("To mean that name, write {meant}. To mean the wildcard, rename that file.");
        return Some(Fault::new(&entry.key, cause, fix));
    }
    // Alternatives that hold a `/`, as in `{app/[id],lib}/**`, cannot be taken name by name.
    if entry.pattern.contains('{') && entry.pattern.contains('[') && !has_escapes(entry.pattern) {
        let meant = rules::escape(entry.pattern, &['[', ']']);
        let name = missed(&meant, entry.pattern, search)?;
        let cause = format!("{} exists, but {shown} reads its brackets as a wildcard.", quote(&name));
        return Some(Fault::new(&entry.key, cause, format!("To mean that name, write {}.", quote(&meant))));
    }
    None
}

/// The ways to take one name of a pattern more literally than it is written, the most literal first.
fn literal_readings(list: List, part: &str) -> Vec<String> {
    if !part.contains(['[', '{']) {
        // `?` and `*` match themselves too, so the name is covered. Only `write` must not cover more.
        let may_be_name = part.contains(['?', '*']) && !matches!(part, "*" | "**");
        return if list == List::Write && may_be_name { vec![rules::literal(part)] } else { Vec::new() };
    }
    let mut readings = vec![rules::literal(part)];
    if !has_escapes(part) {
        readings.push(rules::escape(part, &['[', ']']));
        readings.push(rules::escape(part, &['[', ']', '{', '}']));
    }
    readings.dedup();
    readings.retain(|reading| reading != part);
    readings
}

/// Whoever wrote an escape knows what square brackets mean.
pub(super) fn has_escapes(pattern: &str) -> bool {
    ["[[]", "[{]", "[*]", "[?]", "[\\]", "[ ]"].iter().any(|escape| pattern.contains(escape))
}

/// A path that `meant` covers, and `written` does not.
fn missed(meant: &str, written: &str, search: &mut Search) -> Option<String> {
    let written = Patterns::new([written]).ok()?;
    Some(search.find(meant, |found| !written.covers(&found.path, found.is_dir))?.name())
}

/// A shell reads `.env{,.local}` as two names, but a pattern drops the empty alternative.
fn loose_alternative(entry: &Entry<'_>) -> Option<Fault> {
    // Without its escapes, each brace of a pattern opens or closes alternatives.
    let bare = entry.pattern.replace("[{]", "_").replace("[}]", "_");
    let (mut depth, mut previous) = (0_usize, ' ');
    for character in bare.chars() {
        let starts_alternative = depth > 0 && matches!(previous, '{' | ',');
        let fault = |cause: &str, fix: &str| {
            Some(Fault::new(&entry.key, format!("{} has {cause}.", quote(entry.pattern)), fix))
        };
        match character {
            ',' | '}' if starts_alternative => {
                let fix = "List each name as a pattern of its own. `[{][}]` is a pair of braces in a name.";
                return fault("an empty alternative, which is ignored", fix);
            }
            ' ' if starts_alternative => {
                return fault("an alternative that starts with a space", "Remove it, or write it as `[ ]`.");
            }
            '{' => depth += 1,
            '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        previous = character;
    }
    None
}

/// Outside the workspace a pattern is matched name by name, and this one would stop every step.
fn alternatives_across_directories(entry: &Entry<'_>) -> Option<Fault> {
    if !entry.pattern.starts_with('/') || entry.pattern.split('/').all(|part| rules::glob(part).is_ok()) {
        return None;
    }
    let cause = format!("{} is absolute, so its alternatives cannot hold a `/`.", quote(entry.pattern));
    Some(Fault::new(&entry.key, cause, "List each path as a pattern of its own."))
}

/// In a `.gitignore`, `/secrets` is at the top of the project. Here it is at the top of the machine.
fn meant_for_workspace(job: &Job, entry: &Entry<'_>, search: &mut Search) -> Option<Fault> {
    let name = visible_namesake(job, entry.pattern, search)?;
    if search.first(entry.pattern).is_some() {
        return None;
    }
    let cause = format!(
        "{} is an absolute path, so it does not hide the workspace's {}.",
        quote(entry.pattern),
        quote(&name)
    );
    let fix = format!("Write {}.", quote(entry.pattern.trim_start_matches('/')));
    Some(Fault::new(&entry.key, cause, fix))
}

/// A path that an absolute `hide` pattern would cover if it started at the workspace, and that nothing hides.
pub(super) fn visible_namesake(job: &Job, absolute: &str, search: &mut Search) -> Option<String> {
    let (workspace, relative) = (job.workspace.as_ref()?, absolute.strip_prefix('/')?);
    let reaching_in = job.hide.iter().flat_map(|hide| pattern::beneath(hide, &workspace.root.path));
    let hidden = Patterns::new(workspace.hide.iter().cloned().chain(reaching_in)).ok()?;
    Some(search.find(relative, |found| !hidden.covers(&found.path, found.is_dir))?.name())
}
