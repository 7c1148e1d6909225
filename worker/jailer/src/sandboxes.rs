//! A session's sandboxes: the one in use, and one that is built ahead.

use crate::authority::Authorization;
use crate::disk;
use crate::launcher::Programs;
use crate::sandbox::blueprint::{Blueprint, open_path};
use crate::sandbox::{Sandbox, Shared};
use crate::sys::{Child, Fork};
use std::path::{Path, PathBuf};
use std::time::Duration;
use writ_core::{Refusal, random};

/// A tree with more entries than this is removed by a child, so that no request waits for it.
const SMALL_TREE: u64 = 64;

pub struct Sandboxes {
    /// The session's, which only root can write to.
    directory: PathBuf,
    running: Option<Sandbox>,
    spare: Option<Sandbox>,
    /// One that is still to be cleared away, and whether to build another like it.
    retired: Option<(Sandbox, bool)>,
    cleaners: Vec<Child>,
}

impl Sandboxes {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, running: None, spare: None, retired: None, cleaners: Vec::new() }
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// One with all its walls standing, which nothing has used.
    pub fn take(
        &mut self,
        blueprint: Blueprint,
        shared: &mut Shared,
        programs: &Programs,
        authorization: &Authorization,
    ) -> Result<&mut Sandbox, Refusal> {
        if let Some(spare) = self.spare.take() {
            if spare.blueprint == blueprint && spare.ready().is_ok() {
                return Ok(self.running.insert(spare));
            }
            self.clear_away(spare);
        }
        let sandbox = Sandbox::build(blueprint, self.new_path(), shared, programs, authorization)?;
        if let Err(refusal) = sandbox.ready() {
            self.clear_away(sandbox);
            return Err(refusal);
        }
        Ok(self.running.insert(sandbox))
    }

    pub fn kill(&self, shared: &Shared) {
        if let Some(sandbox) = &self.running {
            sandbox.kill(shared);
        }
    }

    pub fn retire(&mut self, again: bool) {
        self.retired = self.running.take().map(|sandbox| (sandbox, again));
    }

    /// Does what a request has left to do, once the supervisor has its answer.
    pub fn tidy_up(&mut self, shared: &mut Shared, programs: &Programs, authorization: &Authorization) {
        // One that could not be handed over is of no use to anyone.
        if let Some(sandbox) = self.running.take_if(|sandbox| !sandbox.is_handed_over()) {
            self.clear_away(sandbox);
        }
        if let Some((sandbox, again)) = self.retired.take() {
            let blueprint = sandbox.blueprint.clone();
            // First, since the upper layer of a cache must not be in two overlays at once.
            self.clear_away(sandbox);
            if again {
                self.spare = Sandbox::build(blueprint, self.new_path(), shared, programs, authorization).ok();
            }
        }
        self.cleaners.retain(|cleaner| !cleaner.ends_within(Duration::ZERO));
    }

    /// Removes a tree that nothing uses any more. It is first moved out of the supervisor's reach, where
    /// it goes with the session if it is not gone by then.
    pub fn discard(&mut self, tree: &Path) {
        let (Some(parent), Some(name), moved) = (tree.parent(), tree.file_name(), self.new_path()) else {
            return;
        };
        let rename = |parent| Ok(rustix::fs::renameat(parent, name, rustix::fs::CWD, &moved)?);
        if open_path(parent).and_then(rename).is_ok() && !disk::remove_some(&moved, SMALL_TREE) {
            self.cleaners.extend(Fork::default().run(|| i32::from(!disk::remove_some(&moved, u64::MAX))));
        }
    }

    fn clear_away(&mut self, sandbox: Sandbox) {
        let directory = sandbox.directory.clone();
        drop(sandbox);
        self.discard(&directory);
    }

    fn new_path(&self) -> PathBuf {
        self.directory.join(random::id('d'))
    }
}
