//! The places from which git takes code, kept from one step to the next.

use super::hold;
use crate::GitReader;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};
use writ_protocol::Refusal;
use writ_workspace::git::{self, Files, Name, Places, Question, Stamp};
use writ_workspace::hooks::Guard;

/// How long it is until the workspace is searched again for repositories that hold no changed file.
const SEARCH_AGAIN: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct GuardCache {
    found: Option<Found>,
    /// The directories that the reader has looked at as repositories, or must look at next time.
    repositories: BTreeSet<PathBuf>,
}

pub struct Found {
    pub guard: Rc<Guard>,
    pub indexes: Vec<PathBuf>,
    sources: Vec<Stamp>,
    at: Instant,
}

impl GuardCache {
    pub fn get(&mut self, reader: &GitReader) -> Result<&Found, Refusal> {
        let is_current = |found: &Found| found.at.elapsed() < SEARCH_AGAIN && hold(&found.sources);
        if let Some(found) = self.found.take().filter(is_current) {
            return Ok(self.found.insert(found));
        }
        let question =
            Question::Places { repositories: self.repositories.iter().cloned().map(Name).collect() };
        let (answer, _) = reader.ask(&question, &Files::new())?;
        let Places { places, repositories, indexes } = answer.value;
        self.repositories.extend(git::paths(repositories));
        let (guard, indexes) = (Guard::new(places).into(), git::paths(indexes));
        Ok(self.found.insert(Found { guard, indexes, sources: answer.sources, at: Instant::now() }))
    }

    /// Says whether any of these repositories is new, in which case the reader must be asked again.
    pub fn learn(&mut self, repositories: Vec<PathBuf>) -> bool {
        let known = self.repositories.len();
        self.repositories.extend(repositories);
        self.found.take_if(|_| self.repositories.len() > known).is_some()
    }
}
