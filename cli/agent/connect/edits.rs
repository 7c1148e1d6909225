//! The files that connecting or disconnecting a host would change: shown first, then written with backups.

use anyhow::{Context, Result};
use similar::TextDiff;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};
use writ_ipc::{clock, files};
use writ_protocol::text;

#[derive(Default)]
pub struct Edits {
    changes: Vec<Change>,
}

struct Change {
    path: PathBuf,
    old: Option<String>,
    /// `None` removes the file.
    new: Option<String>,
    /// A configuration is shown line by line; a file of writ's own only by name.
    is_config: bool,
}

impl Edits {
    /// Changes a configuration file, which is empty if it is not there.
    pub fn edit(&mut self, path: &Path, edit: impl FnOnce(&str) -> Result<String>) -> Result<()> {
        let old = read(path)?;
        let new = edit(old.as_deref().unwrap_or_default())
            .with_context(|| format!("Nothing was changed. {} cannot be edited", path.display()))?;
        if old.is_some() || !new.is_empty() {
            self.add(Change { path: path.to_owned(), old, new: Some(new), is_config: true });
        }
        Ok(())
    }

    pub fn write(&mut self, path: &Path, content: &str) -> Result<()> {
        let new = Some(content.to_owned());
        self.add(Change { path: path.to_owned(), old: read(path)?, new, is_config: false });
        Ok(())
    }

    pub fn remove(&mut self, path: &Path) -> Result<()> {
        self.add(Change { path: path.to_owned(), old: read(path)?, new: None, is_config: false });
        Ok(())
    }

    pub fn followed_by(mut self, later: Self) -> Self {
        self.changes.extend(later.changes);
        self
    }

    fn add(&mut self, change: Change) {
        if change.old != change.new {
            self.changes.push(change);
        }
    }

    pub fn paths(&self) -> Vec<&Path> {
        self.changes.iter().map(|change| change.path.as_path()).collect()
    }

    pub fn describe(&self) -> String {
        let mut words = String::new();
        for Change { path, old, new, is_config } in &self.changes {
            let verb = match (old, new) {
                (_, None) => "Remove",
                (None, _) => "Create",
                _ => "Change",
            };
            words += &format!("{verb} {}\n", text::visible(&path.to_string_lossy()));
            if *is_config && let Some(new) = new {
                // No context lines: a host's configuration often holds API keys.
                let diff = TextDiff::from_lines(old.as_deref().unwrap_or_default(), new);
                for line in diff.iter_all_changes().filter(|line| line.tag() != similar::ChangeTag::Equal) {
                    words += &format!("    {} {}\n", line.tag(), text::visible(line.value().trim_end()));
                }
            }
        }
        words
    }

    /// Makes the changes in their order, and returns the backups.
    pub fn apply(&self) -> Result<Vec<PathBuf>> {
        for Change { path, old, .. } in &self.changes {
            let unchanged = read(path)? == *old;
            anyhow::ensure!(unchanged, "{} was changed meanwhile. Run this again.", path.display());
        }
        let mut backups = Vec::new();
        for Change { path, old, new, .. } in &self.changes {
            let Some(new) = new else {
                fs::remove_file(path).map_err(files::at(path))?;
                // Its folder goes too, once that is empty.
                let _ = fs::remove_dir(path.with_file_name(""));
                continue;
            };
            if let Some(parent) = path.parent() {
                fs::create_dir_all(parent).map_err(files::at(parent))?;
            }
            let mode = fs::metadata(path).map_or(0o600, |metadata| metadata.permissions().mode() & 0o777);
            if let Some(old) = old {
                let stamp = clock::now().strftime("before-writ-%Y%m%dT%H%M%S%.3f").to_string();
                let backup = path.with_added_extension(stamp);
                files::replace(&backup, old.as_bytes(), mode)?;
                backups.push(backup);
            }
            // A configuration that is a link into someone's dotfiles stays a link.
            files::replace(&fs::canonicalize(path).unwrap_or_else(|_| path.clone()), new.as_bytes(), mode)?;
        }
        Ok(backups)
    }
}

pub fn read(path: &Path) -> io::Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(files::at(path)),
    }
}
