//! The paths that a person asked to see.

use anyhow::{Result, bail};
use std::path::{Component, Path, PathBuf};
use writ_protocol::text;
use writ_workspace::name;
use writ_workspace::pattern::Patterns;

/// As in git, each word is tried both as a path and as a pattern, so `app/[id]` needs no escapes.
#[derive(Default)]
pub struct Selection {
    paths: Vec<PathBuf>,
    patterns: Vec<Patterns>,
}

impl Selection {
    pub fn new(words: &[PathBuf]) -> Result<Self> {
        let mut selection = Self::default();
        for word in words {
            if word.is_absolute() || word.components().any(|part| part == Component::ParentDir) {
                let word = text::quote(&word.to_string_lossy());
                bail!(
                    "{word} is not a path inside the workspace. Write it from the workspace's top, as in `src/main.rs`."
                );
            }
            let path: PathBuf = word.components().filter(|part| *part != Component::CurDir).collect();
            selection.patterns.extend(path.to_str().and_then(|pattern| Patterns::new([pattern]).ok()));
            selection.paths.push(path);
        }
        Ok(selection)
    }

    pub fn is_everything(&self) -> bool {
        self.paths.is_empty()
    }

    /// `shown` is a path as a receipt has it.
    pub fn covers(&self, shown: &str) -> bool {
        let path: &Path = &name::parse(shown);
        self.is_everything()
            || self.paths.iter().any(|chosen| path.starts_with(chosen))
            || self.patterns.iter().any(|pattern| pattern.covers(path, false))
    }
}
