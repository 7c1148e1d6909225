//! Finding what a job's absolute `hide` patterns match on the machine.

use crate::sandbox::blueprint::View;
use globset::GlobBuilder;
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use writ_protocol::{Code, Refusal, text};

pub fn covers(hidden: &BTreeSet<PathBuf>, path: &Path) -> bool {
    path.ancestors().any(|it| hidden.contains(it))
}

/// Links are resolved: what a hidden link leads to is hidden under any name. In the workspace, a match
/// must be among those that are `guarded` by its own patterns, which are all that a commit knows of.
pub fn matches(
    patterns: &[String],
    workspace: &[View],
    guarded: &BTreeSet<PathBuf>,
) -> Result<BTreeSet<PathBuf>, Refusal> {
    let mut search = Search { workspace, found: BTreeSet::new() };
    for pattern in patterns {
        let (parts, shown): (Vec<_>, _) =
            (pattern.split('/').filter(|it| !it.is_empty()).collect(), text::quote(pattern));
        search.expand(Path::new("/"), &parts).map_err(|error| {
            let message = format!("{shown} in `hide` is not a pattern: {error}.");
            Refusal::new(Code::InvalidJob, message, "Correct it, and authorize the job again.")
        })?;
        if let Some(path) = search.found.iter().find(|it| search.in_workspace(it) && !covers(guarded, it)) {
            let message = format!(
                "{shown} in `hide` matches {}, in the workspace.",
                text::quote(&path.to_string_lossy())
            );
            let next = "Ask the operator to add it to `hide` by a pattern that is relative to the workspace.";
            return Err(Refusal::new(Code::InvalidJob, message, next));
        }
    }
    Ok(search.found)
}

struct Search<'a> {
    workspace: &'a [View],
    found: BTreeSet<PathBuf>,
}

impl Search<'_> {
    fn in_workspace(&self, path: &Path) -> bool {
        self.workspace.iter().any(|view| path.starts_with(&view.at))
    }

    /// `at` has no link in it, but perhaps at its end.
    fn expand(&mut self, at: &Path, parts: &[&str]) -> Result<(), globset::Error> {
        let Ok(status) = at.symlink_metadata() else { return Ok(()) };
        let entries = || fs::read_dir(at).into_iter().flatten().flatten();
        match parts {
            _ if status.is_symlink() && !self.in_workspace(at) => {
                at.canonicalize().map_or(Ok(()), |real| self.expand(&real, parts))?;
            }
            [] | ["**"] => self.found.extend([at.to_owned()]),
            // A step can make a link in the workspace, and so choose what to hide from a check.
            _ if status.is_symlink() => {}
            ["**", rest @ ..] => {
                self.expand(at, rest)?;
                for directory in entries().filter(|it| it.file_type().is_ok_and(|it| it.is_dir())) {
                    self.expand(&directory.path(), parts)?;
                }
            }
            ["..", rest @ ..] => self.expand(at.parent().unwrap_or(at), rest)?,
            [name, rest @ ..] if !name.contains(['*', '?', '[', '{']) => self.expand(&at.join(name), rest)?,
            [glob, rest @ ..] => {
                let glob = GlobBuilder::new(glob).build()?.compile_matcher();
                for entry in entries().filter(|it| glob.is_match(it.file_name())) {
                    self.expand(&entry.path(), rest)?;
                }
            }
        }
        Ok(())
    }
}
