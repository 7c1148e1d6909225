//! Rules for paths and patterns.

use super::{Faults, spelling, steps};
use crate::job::{Job, Workspace};
use crate::text::{self, quote};
use globset::{Glob, GlobBuilder};

const MAX_PATH: usize = 4096;
const MAX_PATTERN: usize = 1024;
/// The sandbox has its own of each, which nothing may replace.
const PRIVATE: [&str; 3] = ["/proc", "/sys", "/dev"];

/// Under `.git`, the names from which git takes code to run, or that tell it where to look for some.
pub const GIT_CONTROLS: [&str; 7] =
    ["hooks", "config", "config.worktree", "commondir", "gitdir", "alternates", "git-rebase-todo"];

/// Compiles a path pattern, in which `*` stops at `/`.
pub fn glob(pattern: &str) -> Result<Glob, String> {
    let built = GlobBuilder::new(pattern).literal_separator(true).build();
    built.map_err(|error| text::visible(&error.kind().to_string()))
}

/// Whether a pattern names just one path.
pub fn is_literal(pattern: &str) -> bool {
    !pattern.contains(['*', '?', '[', '{'])
}

/// The whole parts of a pattern, also among alternatives. To have a guarded name among them unlocks it.
pub fn parts(pattern: &str) -> impl Iterator<Item = &str> {
    pattern.split('/').chain(pattern.split(['/', '{', ',', '}']))
}

/// Whether `name` is among the [`parts`], in either case.
pub fn spells_out(pattern: &str, name: &str) -> bool {
    parts(pattern).any(|part| part.eq_ignore_ascii_case(name))
}

/// What is left of `path` below `directory`, if it is there. The directory itself leaves nothing.
pub fn below<'a>(path: &'a str, directory: &str) -> Option<&'a str> {
    let rest = path.strip_prefix(directory)?;
    if rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
}

/// Checks all that is relative to the workspace.
pub(super) fn relative(job: &Job, found: &mut Faults) {
    let mut patterns = Vec::new();
    if let Some(workspace) = &job.workspace {
        patterns.extend(found.each("write", &workspace.write));
        patterns.extend(found.each("hide", &workspace.hide));
        patterns
            .extend(found.each("pin", &workspace.pin_patterns()).into_iter().map(|(key, pin)| (key, *pin)));
        for (key, pin) in found.each("pin_existing", &workspace.pin_existing_patterns()) {
            if spells_out(pin, ".git") {
                found.add(
                    &key,
                    "It names .git, where a new file can overrule an old one.",
                    "Move it to `pin`.",
                );
            }
            patterns.push((key, *pin));
        }
    }
    for (key, cache) in found.each("cache", &job.cache) {
        // A cache is a path, so brackets and braces in it are part of a name.
        if !cache.starts_with(['/', '~']) && stays_inside(job, &key, cache, found) {
            pattern(&key, &spelling::escape(cache, &['[', ']', '{', '}']), found);
        }
    }
    for (name, step) in &job.steps {
        patterns.extend(found.each(&format!("steps.{name}.write"), &step.write));
    }
    for (name, check) in &job.checks {
        patterns.extend(found.each(&format!("checks.{name}.inputs"), &check.inputs));
    }
    for (key, it) in patterns {
        if stays_inside(job, &key, it, found) {
            pattern(&key, it, found);
        }
    }
    for (key, action) in steps::actions(job) {
        if let Some(cwd) = &action.cwd {
            stays_inside(job, &format!("{key}.cwd"), cwd, found);
        }
    }
    for (key, cache) in found.each("cache", &job.cache) {
        if cache.contains('*') {
            found.add(key, "A cache is one directory, not a pattern.", "Name each, as in \"target\".");
        } else if cache.split('/').any(|part| part == ".git") {
            found.add(
                key,
                "`.git` cannot be a cache.",
                "To let a step commit, give it write = [\".git/**\"].",
            );
        }
    }
    for (key, it) in found.each("hide", &job.hide) {
        pattern(&key, it, found);
    }
}

pub(super) fn stays_inside(job: &Job, key: &str, path: &str, found: &mut Faults) -> bool {
    let shown = quote(path);
    if job.workspace.is_none() {
        found.add(key, "The job has no workspace.", "Add workspace = \".\" at the top, or remove this.");
    } else if path.starts_with('/') || path.starts_with("~/") || path.split('/').any(|part| part == "..") {
        let fix = "Write it relative to the workspace, with no `..`, as in \"src/**\".";
        found.add(key, format!("{shown} may lead outside the workspace."), fix);
    } else if path.len() > MAX_PATH {
        too_long(key, found);
    } else if !is_clean(path) {
        found.add(key, format!("{shown} is not a path."), "Write one such as \"src\" or \"src/**\".");
    } else {
        return true;
    }
    false
}

fn pattern(key: &str, pattern: &str, found: &mut Faults) {
    let shown = quote(pattern);
    if pattern.len() > MAX_PATTERN || pattern.matches(['*', '{']).count() > 32 {
        let fix = format!("Use at most {MAX_PATTERN} bytes, and 32 of `*` and `{{`.");
        found.add(key, "The pattern is too long.", fix);
    } else if pattern.replace("[\\]", "").contains('\\') {
        let (meant, name) = (spelling::without_backslashes(pattern), spelling::escape(pattern, &['\\']));
        let fix = format!("Write {}, or {} if it is part of a name.", quote(&meant), quote(&name));
        found.add(key, format!("{shown} has a backslash, which neither escapes nor separates."), fix);
    } else if pattern.starts_with('!') {
        let fix = "Carve paths out of `write` with `pin` or `hide`. `{!}` is a `!` that starts a name.";
        found.add(key, "A pattern cannot be negated.", fix);
    } else if pattern.trim() != pattern {
        found.add(key, format!("{shown} starts or ends with a space."), "Remove it, or write it as `[ ]`.");
    } else if let Err(why) = glob(pattern) {
        let mut meant = spelling::escape(pattern, &['[', ']']);
        if glob(&meant).is_err() {
            meant = spelling::escape(pattern, &['[', ']', '{', '}']);
        }
        let fix = format!("If its brackets are part of a name, write {}.", quote(&meant));
        found.add(key, format!("{shown} is not a valid pattern: {why}."), fix);
    }
}

fn too_long(key: &str, found: &mut Faults) {
    found.add(key, format!("A path may be at most {MAX_PATH} bytes."), "Shorten it.");
}

fn is_clean(relative: &str) -> bool {
    !relative.contains('\0') && relative.split('/').all(|part| !matches!(part, "" | "." | ".."))
}

/// Checks all that resolving a job has made absolute.
pub(super) fn absolute(job: &Job, found: &mut Faults) {
    let mut mounted = found.each("tools", &job.tools);
    mounted
        .extend(found.each("cache", &job.cache).into_iter().filter(|(_, path)| path.starts_with(['/', '~'])));
    let directories = job.workspace.iter().flat_map(Workspace::directories);
    mounted.extend(directories.map(|directory| ("workspace".to_owned(), &directory.path)));
    for (key, path) in &mounted {
        let private = PRIVATE.into_iter().find(|directory| below(path, directory).is_some());
        if let Some(private) = private.filter(|_| !path.starts_with("/dev/shm/")) {
            let cause = format!("{} is in {private}, and a step has its own.", quote(path));
            found.add(key, cause, "Name an ordinary directory.");
        }
    }
    for (key, cache) in found.each("cache", &job.cache) {
        if job.workspace.as_ref().is_some_and(|workspace| below(&workspace.root.path, cache).is_some()) {
            found.add(key, format!("{} holds the whole workspace.", quote(cache)), "Name a narrower cache.");
        }
    }

    let mut paths = mounted;
    paths.push((String::new(), &job.home));
    paths.extend(job.source.iter().map(|source| (String::new(), source)));
    paths.extend(found.each("hide", &job.hide));
    if job.links.len() > super::MAX_LINKS {
        found.add(
            "tools",
            format!("More than {} links lead to them.", super::MAX_LINKS),
            "Name fewer tools.",
        );
    }
    paths.extend(
        job.links.iter().flat_map(|(link, target)| [link, target]).map(|path| ("tools".to_owned(), path)),
    );
    for (key, action) in steps::actions(job) {
        paths.extend(found.each(&format!("{key}.sockets"), &action.reach.sockets));
    }
    paths.extend(steps::commands(job).map(|(key, _, command)| (format!("{key}[0]"), &command.program)));
    for (key, path) in paths {
        if path == "/" {
            found.add(key, "A job cannot name the whole file system.", "Name a directory in it.");
        } else if path.len() > MAX_PATH {
            too_long(&key, found);
        } else if !path.strip_prefix('/').is_some_and(is_clean) {
            found.add(key, format!("{} is not a plain absolute path.", quote(path)), "Write it out in full.");
        }
    }

    for (key, action, command) in steps::commands(job) {
        let mut changeable = job.workspace.iter().map(|workspace| &workspace.root.path).chain(&job.cache);
        if !action.reach.secrets.is_empty()
            && changeable.any(|directory| below(&command.program, directory).is_some())
        {
            let cause = "A program in the workspace or a cache cannot be given `secrets`.";
            found.add(format!("{key}[0]"), cause, "Use a program that root installed, or a service.");
        }
    }
}
