//! What a host needs in order to use writ, as data, and the edits that make it so or take it back.

use super::edits::Edits;
use super::formats::Format;
use super::record::{Record, Replaced};
use anyhow::Result;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

const SKILL: &str = include_str!("../../../plugins/portable/skills/durable-work/SKILL.md");

/// The names that lead to a value in a configuration.
pub type Key = &'static [&'static str];

pub enum Entry {
    /// An entry that is writ's alone.
    Own(Key, Value),
    /// A setting of the user's. What it was is recorded, and put back on disconnecting.
    Setting(Key, Value),
    /// An item that the list must have.
    Listed(Key, String),
    /// The same, in a list that would allow everything if it were empty. So the item never leaves it as its last.
    Allowed(Key, String),
    /// An item that the list must not have.
    Unlisted(Key, String),
}

struct Config {
    path: PathBuf,
    format: Format,
    entries: Vec<Entry>,
}

pub struct Setup {
    home: PathBuf,
    /// writ's own, with their contents.
    files: Vec<(PathBuf, &'static str)>,
    plugin_settings: Option<(PathBuf, Value)>,
    configs: Vec<Config>,
}

impl Setup {
    /// Every host gets the skill.
    pub fn new(home: &Path) -> Self {
        let files = vec![(home.join("skills/durable-work/SKILL.md"), SKILL)];
        Self { home: home.to_owned(), files, plugin_settings: None, configs: Vec::new() }
    }

    pub fn file(mut self, path: PathBuf, content: &'static str) -> Self {
        self.files.push((path, content));
        self
    }

    pub fn plugin(mut self, folder: &Path, files: &[(&str, &'static str)], settings: Value) -> Self {
        self.files.extend(files.iter().map(|(name, content)| (folder.join(name), *content)));
        self.plugin_settings = Some((folder.join("settings.json"), settings));
        self
    }

    pub fn config(mut self, path: PathBuf, format: Format, entries: Vec<Entry>) -> Self {
        self.configs.push(Config { path, format, entries });
        self
    }

    /// The record is written before the settings that it can restore, and a configuration after the files that it names.
    pub fn connect(&self, mut record: Record) -> Result<Edits> {
        let (mut edits, mut configs) = (Edits::default(), Edits::default());
        for (path, content) in &self.files {
            edits.write(path, content)?;
        }
        if let Some((path, settings)) = &self.plugin_settings {
            edits.edit(path, |_| Ok(format!("{settings:#}\n")))?;
        }
        for config in &self.configs {
            configs.edit(&config.path, |old| config.connect(old, &mut record))?;
        }
        edits.write(&Record::path(&self.home), &format!("{:#}\n", serde_json::to_value(&record)?))?;
        Ok(edits.followed_by(configs))
    }

    pub fn disconnect(&self, record: &Record) -> Result<Edits> {
        let mut edits = Edits::default();
        for config in self.configs.iter().rev() {
            edits.edit(&config.path, |old| config.disconnect(old, record))?;
        }
        let settings = self.plugin_settings.iter().map(|(path, _)| path);
        for path in self.files.iter().map(|(path, _)| path).chain(settings) {
            edits.remove(path)?;
        }
        edits.remove(&Record::path(&self.home))?;
        Ok(edits)
    }
}

impl Config {
    fn connect(&self, old: &str, record: &mut Record) -> Result<String> {
        let (format, mut text) = (self.format, old.to_owned());
        for entry in &self.entries {
            text = match entry {
                Entry::Own(key, value) => format.set(&text, key, value)?,
                Entry::Setting(key, value) => {
                    let before = format.get(&text, key)?;
                    if before.as_ref() != Some(value) {
                        record.note(Replaced { key: key.join("."), before, after: value.clone() });
                    }
                    format.set(&text, key, value)?
                }
                Entry::Listed(key, item) | Entry::Allowed(key, item) => format.include(&text, key, item)?,
                Entry::Unlisted(key, item) => format.exclude(&text, key, item)?,
            };
        }
        Ok(text)
    }

    fn disconnect(&self, old: &str, record: &Record) -> Result<String> {
        let (format, mut text) = (self.format, old.to_owned());
        for entry in self.entries.iter().rev() {
            text = match entry {
                Entry::Own(key, _) => format.remove(&text, key)?,
                Entry::Setting(key, _) => match record.replaced(&key.join(".")) {
                    // A setting that the user has changed since stays theirs.
                    Some(replaced) if format.get(&text, key)?.as_ref() == Some(&replaced.after) => {
                        match &replaced.before {
                            Some(before) => format.set(&text, key, before)?,
                            None => format.remove(&text, key)?,
                        }
                    }
                    _ => text,
                },
                Entry::Allowed(key, item) if format.get(&text, key)? == Some(json!([item])) => text,
                Entry::Listed(key, item) | Entry::Allowed(key, item) => format.exclude(&text, key, item)?,
                Entry::Unlisted(..) => text,
            };
        }
        Ok(text)
    }
}
