//! The files that connecting a host would write: shown first, then written with backups.

use anyhow::{Context, Result};
use serde_json::Value;
use similar::TextDiff;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};
use writ_ipc::{clock, files};
use writ_protocol::text;

const SKILL: &str = include_str!("../../../plugins/portable/skills/durable-work/SKILL.md");

#[derive(Default)]
pub struct Edits {
    changes: Vec<Change>,
}

struct Change {
    path: PathBuf,
    old: Option<String>,
    new: String,
    /// A configuration is shown line by line; a file of writ's own only by name.
    is_config: bool,
}

impl Edits {
    /// Changes a configuration file, which is empty if it is not there.
    pub fn edit(&mut self, path: &Path, edit: impl FnOnce(&str) -> Result<String>) -> Result<()> {
        let old = read(path)?;
        let new = edit(old.as_deref().unwrap_or_default())
            .with_context(|| format!("Nothing was changed. {} cannot be edited", path.display()))?;
        self.add(Change { path: path.to_owned(), old, new, is_config: true });
        Ok(())
    }

    pub fn plugin(&mut self, folder: &Path, files: &[(&str, &str)], settings: &Value) -> Result<()> {
        for (name, content) in files {
            self.file(folder.join(name), content)?;
        }
        self.edit(&folder.join("settings.json"), |_| Ok(format!("{settings:#}\n")))
    }

    pub fn skill(&mut self, home: &Path) -> Result<()> {
        self.file(home.join("skills/durable-work/SKILL.md"), SKILL)
    }

    fn file(&mut self, path: PathBuf, content: &str) -> Result<()> {
        self.add(Change { old: read(&path)?, path, new: content.to_owned(), is_config: false });
        Ok(())
    }

    fn add(&mut self, change: Change) {
        if change.old.as_ref() != Some(&change.new) {
            self.changes.push(change);
        }
    }

    pub fn paths(&self) -> Vec<&Path> {
        self.changes.iter().map(|change| change.path.as_path()).collect()
    }

    pub fn describe(&self) -> String {
        let mut words = String::new();
        for Change { path, old, new, is_config } in &self.changes {
            let verb = if old.is_some() { "Change" } else { "Create" };
            words += &format!("{verb} {}\n", text::visible(&path.to_string_lossy()));
            if *is_config {
                // No context lines: a host's configuration often holds API keys.
                let diff = TextDiff::from_lines(old.as_deref().unwrap_or_default(), new);
                for line in diff.iter_all_changes().filter(|line| line.tag() != similar::ChangeTag::Equal) {
                    words += &format!("    {} {}\n", line.tag(), text::visible(line.value().trim_end()));
                }
            }
        }
        words
    }

    /// Returns the backups. A host's configuration comes last in a plan, so it never names a missing file.
    pub fn apply(&self) -> Result<Vec<PathBuf>> {
        for Change { path, old, .. } in &self.changes {
            let unchanged = read(path)? == *old;
            anyhow::ensure!(unchanged, "{} was changed meanwhile. Run this again.", path.display());
        }
        let mut backups = Vec::new();
        for Change { path, old, new, .. } in &self.changes {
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

fn read(path: &Path) -> io::Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(files::at(path)),
    }
}
