//! A session's sandboxes. The next are built ahead and the last is torn down, both after the answer.

use super::broker::Broker;
use super::{Place, disk};
use crate::sandbox::blueprint::Blueprint;
use crate::sandbox::cgroup::Cgroup;
use crate::sandbox::idmap::IdMaps;
use crate::sandbox::{Plot, Sandbox, Site};
use crate::sys::{Child, Fork};
use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use writ_ipc::Layout;
use writ_protocol::Refusal;
use writ_protocol::job::{Job, Limits};

/// A view with more entries than this is removed by a child, so that no request waits for it.
const SMALL_VIEW: u64 = 64;
/// A broker that never pauses waits once this many sandboxes are still to be cleared away.
const MAX_ENDING: usize = 4;
/// After an answer the processors are left to the broker for this long, to record it and pass it on.
const ANSWER_TIME: Duration = Duration::from_millis(3);
/// A step that follows the last this closely is one of a burst, which leaves no idle time to build in.
const BURST_GAP: Duration = Duration::from_millis(10);
/// Built ahead. Hosts send several calls at once, and building one takes longer than a short step does.
const SPARES: usize = 2;

pub struct Sandboxes {
    pub site: Site,
    pub directory: PathBuf,
    built: u64,
    last_ended: Option<Instant>,
    in_burst: bool,
    /// Whether the last one could stand beside no other.
    alone: bool,
    /// The guess for the next one: the same again.
    wanted: Option<Blueprint>,
    spares: VecDeque<Sandbox>,
    ending: Vec<Sandbox>,
    cleaners: Vec<Child>,
}

impl Sandboxes {
    pub fn new(layout: &Layout, place: &Place, limits: &Limits) -> Result<Self, Refusal> {
        std::fs::create_dir_all(&place.views).map_err(disk::unusable(&place.views))?;
        disk::spread(&place.views);
        let cgroup = place.cgroup.as_ref().map(|it| Cgroup::make(it, limits)).transpose()?;
        Ok(Self {
            site: Site { stage: Place::stage(layout), cgroup, idmaps: IdMaps::default() },
            directory: place.views.clone(),
            built: 0,
            last_ended: None,
            in_burst: false,
            alone: false,
            wanted: None,
            spares: VecDeque::new(),
            ending: Vec::new(),
            cleaners: Vec::new(),
        })
    }

    /// One with all its walls standing, which nothing has used. With `all_new`, nor has any step had its network.
    pub fn take(&mut self, blueprint: Blueprint, job: &Job, all_new: bool) -> Result<Sandbox, Refusal> {
        self.wanted = None;
        let fits = |it: &Sandbox| it.blueprint == blueprint && !(all_new && it.second_hand);
        if !self.spares.front().is_some_and(fits) {
            self.ending.extend(self.spares.drain(..));
        }
        self.ending.iter().for_each(Sandbox::dismiss);
        // A waiting worker counts against the cgroup's limits, which a low limit would notice.
        self.alone = shares_layers(&blueprint) || (self.site.cgroup.is_some() && job.limits.processes < 64);
        self.in_burst = !self.alone && self.last_ended.is_some_and(|it| it.elapsed() < BURST_GAP);
        if let Some(Ok(sandbox)) = self.spares.pop_front().map(|it| self.when_ready(it)) {
            return Ok(sandbox);
        }
        if self.alone {
            std::mem::take(&mut self.ending).into_iter().for_each(|it| self.bury(it));
        }
        let plot = self.new_plot();
        Sandbox::build(blueprint, job, plot, &mut self.site).and_then(|it| self.when_ready(it))
    }

    fn when_ready(&mut self, mut sandbox: Sandbox) -> Result<Sandbox, Refusal> {
        let Err(refusal) = sandbox.ready() else { return Ok(sandbox) };
        self.ending.push(sandbox);
        Err(refusal)
    }

    /// With `again`, another like it is built ahead.
    pub fn retire(&mut self, sandbox: Sandbox, again: bool) {
        self.wanted = again.then(|| sandbox.blueprint.clone());
        self.last_ended = Some(Instant::now());
        self.ending.push(sandbox);
    }

    /// Returns as soon as the broker speaks, or when nothing is left to do.
    pub fn use_idle_time(&mut self, job: &Job, broker: &Broker) {
        if let Some(blueprint) = self.wanted.take_if(|_| self.in_burst) {
            self.ending.last_mut().map(Sandbox::hold_network);
            self.build_ahead(&blueprint, job);
        }
        while self.ending.len() > MAX_ENDING {
            let oldest = self.ending.remove(0);
            self.bury(oldest);
        }
        broker.wait(&[], Some(if self.in_burst { BURST_GAP } else { ANSWER_TIME }));
        while !broker.has_spoken() {
            self.ending.iter().for_each(Sandbox::dismiss);
            self.cleaners.retain(|it| !it.ends_within(Duration::ZERO));
            if let Some(blueprint) = self.wanted.take_if(|it| self.ending.is_empty() || !shares_layers(it)) {
                self.build_ahead(&blueprint, job);
            }
            let gone = self.ending.iter().map(Sandbox::gone);
            let watched: Vec<_> = gone.chain(self.cleaners.iter().map(Child::as_fd)).collect();
            if watched.is_empty() {
                return;
            }
            let (spoken, ready) = broker.wait(&watched, None);
            if let Some(ended) = ready[..self.ending.len()].iter().position(|&it| it && !spoken) {
                let sandbox = self.ending.remove(ended);
                self.bury(sandbox);
            }
        }
    }

    fn build_ahead(&mut self, blueprint: &Blueprint, job: &Job) {
        let wanted = if self.alone { 1 } else { SPARES };
        for _ in self.spares.len()..wanted {
            let plot = match self.ending.iter().position(|it| it.blueprint == *blueprint && it.left_nothing())
            {
                Some(at) => self.ending.remove(at).into_plot(),
                None => self.new_plot(),
            };
            self.spares.extend(Sandbox::build(blueprint.clone(), job, plot, &mut self.site));
        }
    }

    fn new_plot(&mut self) -> Plot {
        self.built += 1;
        Plot::new(self.directory.join(self.built.to_string()))
    }

    /// Removes a tree that nothing uses any more.
    pub fn discard(&mut self, tree: PathBuf) {
        if disk::remove_some(&tree, SMALL_VIEW) {
            return;
        }
        // Moved here, it goes with the session even if the child does not finish.
        let here = self.directory.join(writ_ipc::random::id('d'));
        let tree = std::fs::rename(&tree, &here).map_or(tree, |()| here);
        match Fork::default().run(|| i32::from(!disk::remove_some(&tree, u64::MAX))) {
            Ok(cleaner) => self.cleaners.push(cleaner),
            Err(_) => disk::remove(&tree),
        }
    }

    fn bury(&mut self, sandbox: Sandbox) {
        let directory = sandbox.directory.clone();
        drop(sandbox);
        self.discard(directory);
    }
}

/// An upper layer must not be in two overlays at once.
fn shares_layers(blueprint: &Blueprint) -> bool {
    blueprint.views.iter().any(|view| view.upper.is_absolute())
}
