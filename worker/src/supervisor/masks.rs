//! Finding what a job's absolute `hide` patterns match on the machine.

use globset::GlobBuilder;
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use writ_protocol::{Code, Refusal, text};

/// Links are resolved: what a hidden link leads to is hidden under any name.
pub fn matches(patterns: &[String]) -> Result<BTreeSet<PathBuf>, Refusal> {
    let mut found = BTreeSet::new();
    for pattern in patterns {
        let parts: Vec<_> = pattern.split('/').filter(|it| !it.is_empty()).collect();
        expand(Path::new("/"), &parts, &mut found).map_err(|error| {
            let message = format!("{} in `hide` is not a pattern: {error}.", text::quote(pattern));
            Refusal::new(Code::InvalidJob, message, "Correct it, and authorize the job again.")
        })?;
    }
    Ok(found)
}

fn expand(at: &Path, parts: &[&str], found: &mut BTreeSet<PathBuf>) -> Result<(), globset::Error> {
    let entries = || fs::read_dir(at).into_iter().flatten().flatten();
    match parts {
        [] | ["**"] => found.extend(at.canonicalize()),
        ["**", rest @ ..] => {
            expand(at, rest, found)?;
            for directory in entries().filter(|it| it.file_type().is_ok_and(|it| it.is_dir())) {
                expand(&directory.path(), parts, found)?;
            }
        }
        [name, rest @ ..] if !name.contains(['*', '?', '[', '{']) => expand(&at.join(name), rest, found)?,
        [glob, rest @ ..] => {
            let glob = GlobBuilder::new(glob).build()?.compile_matcher();
            for entry in entries().filter(|it| glob.is_match(it.file_name())) {
                expand(&entry.path(), rest, found)?;
            }
        }
    }
    Ok(())
}
