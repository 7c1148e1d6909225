//! What `writ connect` keeps in a host's directory, so that it can be run again, or taken back.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::io;
use std::path::{Path, PathBuf};
use writ_ipc::files;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Record {
    format: u32,
    pub terminal: Option<Terminal>,
    /// The host's configuration, where that is not in its usual file.
    pub config: Option<PathBuf>,
    replaced: Vec<Replaced>,
}

/// The job in whose shell the host's own terminal and file tools run.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Terminal {
    pub job: String,
    pub workspace: String,
}

/// A setting of the user's that writ changed.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Replaced {
    pub key: String,
    pub before: Option<Value>,
    pub after: Value,
}

impl Record {
    pub fn path(home: &Path) -> PathBuf {
        home.join("writ-connection.json")
    }

    /// It is empty if the host has none.
    pub fn read(home: &Path) -> Result<Self> {
        match files::read_versioned(&Self::path(home), FORMAT) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Ok(Self { format: FORMAT, terminal: None, config: None, replaced: Vec::new() })
            }
            read => read.context("Nothing was changed. Restore or remove the record of the connection"),
        }
    }

    pub fn replaced(&self, key: &str) -> Option<&Replaced> {
        self.replaced.iter().find(|replaced| replaced.key == key)
    }

    /// Where writ replaces a value of its own, the user's from before that is the one to keep.
    pub fn note(&mut self, new: Replaced) {
        match self.replaced.iter_mut().find(|earlier| earlier.key == new.key) {
            Some(earlier) if new.before.as_ref() == Some(&earlier.after) => earlier.after = new.after,
            Some(earlier) => *earlier = new,
            None => self.replaced.push(new),
        }
    }
}
