//! A session that holds a draft's shell.
//!
//! This thread answers the broker: it shows the shell what has reached the candidate in other ways, and gathers what the
//! shell has changed. The `warden` has a thread that holds the sandbox to its limits, and each `command` has another.

mod amend;
mod command;
mod layer;
mod warden;

use super::broker::Broker;
use super::caches::Caches;
use super::draft::{has_linked_git, no_draft};
use super::live::{self, Live};
use super::meter::Meter;
use super::processes::Watched;
use super::sandbox::Sandbox;
use super::step::{CacheSet, Execution, cache_name};
use super::{Session, masks, misuse};
use crate::jailer::{self, WALL};
use crate::step::{Order, ShellRequest};
use layer::Layer;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use warden::{Warden, report_network};
use writ_ipc::fault;
use writ_jailer::requests::{DraftLayers, Request};
use writ_protocol::job::{Job, SHELL, Target};
use writ_protocol::launch::{Reply, Run};
use writ_protocol::params::Values;
use writ_protocol::receipt::{End, Ran};
use writ_protocol::secret::SecretValue;
use writ_protocol::{Code, Digest, Refusal};
use writ_workspace::{Draft, Following, Tree};

/// How often changes are gathered again if a process changes a file while it is being stored.
const GATHERINGS: usize = 3;

pub struct Shell {
    warden: Arc<Warden>,
    /// The warden's thread, and the control socket that it listens on.
    thread: Option<(JoinHandle<()>, UnixStream)>,
    following: Following,
    hidden: HiddenOutside,
    /// For the next result.
    notes: Vec<String>,
    caches: Option<Caches>,
    /// Last, since its lock keeps the next shell waiting until all else is let go.
    layer: Layer,
}

/// What `hide` matches among the real files that a shell's sandbox shows. Its masks cannot change once it is built.
#[derive(PartialEq)]
struct HiddenOutside {
    elsewhere: Option<Digest>,
    in_caches: Vec<PathBuf>,
}

impl HiddenOutside {
    fn find(job: &Job, workspace: &mut Tree) -> Result<Self, Refusal> {
        let digest = || jailer::ask(&Request::DigestHidden(masks::candidates(&job.hide)?));
        let caches: Vec<_> = job.cache.iter().map(Path::new).filter(|cache| cache.is_relative()).collect();
        let mut in_caches = if caches.is_empty() { Vec::new() } else { workspace.hidden()? };
        in_caches.retain(|path| caches.iter().any(|cache| path.starts_with(cache)));
        Ok(Self { elsewhere: (!job.hide.is_empty()).then(digest).transpose()?, in_caches })
    }
}

fn target() -> Target {
    Target::Step(SHELL.to_owned())
}

/// The shell itself is no execution, so it has no id, no parameters and no key.
fn run_of_the_shell(secrets: BTreeMap<String, SecretValue>) -> Run {
    Run { secrets, ..Run::new("", target(), writ_ipc::clock::now()) }
}

impl Session<'_> {
    /// A command can leave a layer in which no sandbox can be built, as with a link where a cache is to be mounted.
    /// The shell then starts again from the candidate.
    pub(super) fn open_shell(&mut self, secrets: BTreeMap<String, SecretValue>) -> Result<Shell, Refusal> {
        let shell = self.start_shell(secrets.clone())?;
        if shell.send(&BTreeSet::new()).is_ok() {
            return Ok(shell);
        }
        let mut live = shell.warden.live();
        let never_started = live.sandbox.stop().err();
        live.throw_away();
        drop(live);
        if shell.layer.is_new || shell.layer.path.exists() {
            return Err(
                never_started.unwrap_or_else(|| WALL.cannot("start the shell")("its server has died"))
            );
        }
        drop(shell);
        let mut shell = self.open_shell(secrets)?;
        shell.notes.push(
            "The shell's files that will not land are gone, as no sandbox could be built on them.".into(),
        );
        Ok(shell)
    }

    fn start_shell(&mut self, secrets: BTreeMap<String, SecretValue>) -> Result<Shell, Refusal> {
        let authority = self.authority.clone();
        let (job, task) = (authority.job(), authority.allow(&target())?);
        let (Some(drafting), Some(candidate), true) = (&mut self.drafting, &mut self.tree, job.shell) else {
            return Err(misuse("has no shell"));
        };
        let hidden_outside = HiddenOutside::find(job, &mut drafting.workspace)?;
        let hidden = [drafting.workspace.hidden()?, candidate.hidden()?].concat();
        let (draft, uid) = (&drafting.draft, self.given.uid);
        let all = jailer::path_of(&self.given.storage[&uid].caches);
        let layer = Layer::open(uid, &all, draft.key())?;
        let following = draft.follow(&layer.path)?;
        let name = cache_name(job, CacheSet::Shell);
        let open_caches = || Caches::open(uid, &all, name, None, drafting.sources_for(CacheSet::Shell));
        let mut caches = (!job.cache.is_empty()).then(open_caches).transpose()?;
        let [workspace, linked] = draft.layers_for_the_shell();
        let git = has_linked_git(job).then_some(linked);
        let layers = DraftLayers { workspace, git, lasting: Some(layer.name.clone()) };

        let run = &run_of_the_shell(secrets);
        let execution =
            Execution { run, job, task, values: Values::new(), authority: &authority, began: None };
        let mut options = self.options(&execution, &hidden, caches.as_ref())?;
        options.draft = Some(layers);
        let mut sandbox = Sandbox::request(options)?;
        self.has_sandbox = true;
        let views = self.views(&execution, &sandbox.built, caches.as_ref())?;
        let notes = caches.as_mut().map_or(Ok(Vec::new()), |caches| caches.follow_real(&views))?;
        caches.as_mut().map_or(Ok(()), Caches::begin)?;
        let cache_uppers = views.into_iter().filter(|view| view.is_cache).map(|view| view.upper);
        let written = std::iter::once(layer.path.clone()).chain(cache_uppers).collect();
        let (first_process, usage) = (sandbox.built.first_process, caches.as_ref().map(Caches::usage));
        let meter = Meter::start(
            written,
            first_process,
            job.limits.disk,
            usage.unwrap_or_default(),
            self.given.is_single_user,
        );

        let outside = execution.outside(&mut |wanted| sandbox.socket(wanted))?;
        let watched = Watched { ancestor: first_process, uid, limits: job.limits, is_shell: true };
        let watched = (self.given.cgroup.is_none() && watched.is_visible()).then_some(watched);
        sandbox.prepare(&Order::for_the_shell(&outside, watched.is_some()))?;
        let trees = std::iter::once(layer.name.clone()).chain(caches.as_ref().map(Caches::name_of_layers));
        let mut live = Live::new(sandbox, outside, meter, self.given.cgroup, trees.collect());
        live.sandbox.start(watched)?;
        let warden = Warden::new(live, authority.clone(), self.given.lifeline);
        let warden = Arc::new(warden.map_err(WALL.cannot("keep the shell's descriptors"))?);
        self.has_sandbox = false;
        Ok(Shell { warden, thread: None, following, hidden: hidden_outside, notes, caches, layer })
    }

    pub(super) fn show_shell(&mut self) -> Result<Reply, Refusal> {
        let (shell, drafting) = self.shell.as_mut().zip(self.drafting.as_mut()).ok_or_else(no_draft)?;
        if HiddenOutside::find(self.authority.job(), &mut drafting.workspace)? != shell.hidden {
            shell.warden.live().stop(None);
        }
        shell.show(&drafting.draft)?;
        Ok(shell.warden.live().end().map_or(Reply::Done, Reply::ShellEnded))
    }

    pub(super) fn gather(&mut self, execution: &str) -> Result<Reply, Refusal> {
        let (Some(shell), Some(drafting), Some(candidate), Some(plans)) =
            (&mut self.shell, &self.drafting, &mut self.tree, &self.plans)
        else {
            return Err(no_draft());
        };
        let write = self.authority.allow(&target())?.write();
        let mut ran = Ran { warnings: std::mem::take(&mut shell.notes), ..Ran::done() };
        report_network(&mut shell.warden.live(), &mut ran);
        if !shell.show(&drafting.draft)? {
            return Ok(Reply::Ran(Box::new(ran)));
        }
        for tries_left in (0..GATHERINGS).rev() {
            let set = self.git.with_guard(|git| shell.following.gather(candidate, write, git));
            let staged = set.and_then(|set| {
                ran.discarded.extend(set.discarded.iter().cloned());
                ran.discarded_total += set.discarded_total;
                ran.warnings.extend(plans.stage(execution, &set, self.authority.origin(&target())?)?);
                Ok(set.listed_changes())
            });
            match staged {
                Err(refusal) if refusal.code == Code::Conflict && tries_left > 0 => continue,
                Err(refusal) => ran.problem = Some(not_gathered(refusal)),
                Ok(listed) => (ran.changes, ran.unlisted_changes) = listed,
            }
            break;
        }
        fault::point("shell.gathered");
        Ok(Reply::Ran(Box::new(ran)))
    }
}

fn not_gathered(why: Refusal) -> Refusal {
    let message =
        format!("The shell keeps its changes, but they cannot go into the draft yet. {}", why.message);
    let next = match why.code {
        Code::Conflict => "Stop the process that goes on writing there, or have it write to /tmp.",
        Code::LimitReached => {
            "Remove what is too much with another command. Build output belongs in `cache` or /tmp."
        }
        _ => &why.next,
    };
    Refusal::new(why.code, message, next)
}

impl Shell {
    /// Takes the control socket that the broker passes next, and serves commands from then on.
    pub(super) fn listen(&mut self, broker: &Broker) -> io::Result<()> {
        let control = broker.receive_socket()?;
        let (warden, theirs) = (self.warden.clone(), control.try_clone()?);
        self.thread = Some((std::thread::Builder::new().spawn(move || warden.watch(&theirs))?, control));
        Ok(())
    }

    /// Gives whether the shell's view follows the candidate. If it cannot be made to, its layer is thrown away.
    fn show(&mut self, draft: &Draft) -> Result<bool, Refusal> {
        let paths = self.following.paths_to_show(draft, self.layer.is_new)?;
        let live = self.warden.live();
        if live.is_thrown_away || (live.end().is_some() && !paths.is_empty()) {
            return Ok(false);
        }
        drop(live);
        if !paths.is_empty() {
            if let Err(why) = self.send(&paths) {
                let mut live = self.warden.live();
                let end = live.stop(None);
                // A shell that met a limit meanwhile is shown these paths when it is next opened.
                if !matches!(end, End::Limit(_)) {
                    live.throw_away();
                }
                let message = format!("The shell could not be shown the draft's changes: {why}.");
                return Err(Refusal::new(Code::SandboxUnavailable, message, "The draft is kept. Try again."));
            }
            fault::point("shell.shown");
            self.following.note_shown(draft, &paths)?;
        }
        self.layer.mark_whole()?;
        Ok(true)
    }

    fn send(&self, paths: &BTreeSet<PathBuf>) -> io::Result<()> {
        live::show(&self.warden.ask(&ShellRequest::Show)?, |send| self.following.show(paths, send))
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        if let Some((thread, control)) = self.thread.take() {
            let _ = control.shutdown(Shutdown::Both);
            let _ = thread.join();
        }
        let mut live = self.warden.live();
        let is_sound = live.stop(None) != End::Lost && !live.is_thrown_away;
        if let Some(caches) = self.caches.take().filter(|_| is_sound) {
            caches.keep(live.meter.usage);
        }
    }
}
