//! What a session does about git, before a step and after it. The git reader does all the parsing.

mod guard;
mod indexes;
mod settings;

use super::scratch::Prepared;
use crate::GitReader;
use crate::git_reader::WALL;
use guard::GuardCache;
use indexes::{AtStart, Marked};
use std::cell::RefCell;
use std::path::{Component, Path, PathBuf};
use writ_jailer::requests::BuildOptions;
use writ_protocol::job::{Job, Task};
use writ_protocol::receipt::{End, Ran};
use writ_protocol::{Code, Refusal};
use writ_workspace::git::{self, Files, Question, Stamp, Subject};
use writ_workspace::scope::{GIT, is_git};
use writ_workspace::{Began, ChangeSet, GitFacts, Tree, Uppers, name};

/// The reader's answers are kept until a file that they were made from changes, so most steps start none.
pub struct Git {
    /// `None` for a job without a workspace.
    subject: Option<Subject>,
    scratch: PathBuf,
    agent: String,
    /// The settings that hold nothing of the owner's.
    plain_settings: Prepared,
    settings: Option<(Prepared, Vec<Stamp>)>,
    marked: Option<Marked>,
    guard: RefCell<GuardCache>,
    at_start: AtStart,
}

/// A step whose processes are all dead.
pub struct Finished<'a> {
    pub task: Task<'a>,
    pub began: &'a Began,
    pub upper: &'a Path,
    pub git_upper: Option<&'a Path>,
    pub is_in_draft: bool,
}

impl Git {
    pub fn open(job: &Job, owners_home: Option<&Path>, scratch: PathBuf) -> Result<Self, Refusal> {
        Ok(Self {
            subject: job.workspace.as_ref().map(|workspace| Subject::with_home(job, workspace, owners_home)),
            plain_settings: settings::prepare(&scratch, &job.agent.name, &Files::new())?,
            scratch,
            agent: job.agent.name.clone(),
            settings: None,
            marked: None,
            guard: RefCell::default(),
            at_start: AtStart::default(),
        })
    }

    /// For a draft: the workspace's indexes, with marks that have git skip the hidden files.
    pub fn marked_indexes(&self, workspace: &mut Tree) -> Result<Files, Refusal> {
        let hidden = workspace.hidden()?;
        match &self.subject {
            Some(subject) if !hidden.is_empty() => Ok(indexes::marked(&GitReader::new(subject), &hidden)?.0),
            _ => Ok(Files::new()),
        }
    }

    /// Lets `compare` ask which places git takes code from.
    pub fn with_guard<T>(&self, compare: impl FnOnce(&GitFacts) -> Result<T, Refusal>) -> Result<T, Refusal> {
        let reader = GitReader::new(self.subject.as_ref().ok_or_else(|| super::misuse("has no workspace"))?);
        let find_guard = || Ok(self.guard.borrow_mut().get(&reader)?.guard.clone());
        compare(&GitFacts { find_guard: &find_guard, refreshed: Default::default() })
    }

    /// Says whether a change lies in a repository that was not known, so that it must be judged again.
    pub fn learn(&self, tree: &Tree, set: &ChangeSet) -> bool {
        self.guard.borrow_mut().learn(tree.repositories_above(set))
    }

    /// Adds git's settings to the options for a sandbox, and indexes in which git skips the hidden files.
    /// A draft has such indexes of its own, and comes with no `workspace`.
    pub fn prepare(
        &mut self,
        workspace: Option<&Tree>,
        task: Task,
        hidden: &[PathBuf],
        options: &mut BuildOptions,
    ) -> Result<(), Refusal> {
        options.git_settings = self.plain_settings.name.clone();
        let Some(subject) = &self.subject else { return Ok(()) };
        self.settings.take_if(|(_, sources)| !hold(sources));
        self.marked.take_if(|marked| marked.hidden != hidden || !hold(&marked.sources));
        self.at_start = AtStart::default();

        // A built-in step runs no git. It gets what is at hand, so that a sandbox built ahead still fits.
        if task.action().is_some() {
            let reader = GitReader::new(subject);
            if self.settings.is_none() {
                let (files, sources) = read_settings(&reader)?;
                self.settings = Some((settings::prepare(&self.scratch, &self.agent, &files)?, sources));
            }
            if let Some(tree) = workspace
                && self.marked.is_none()
                && !hidden.is_empty()
            {
                self.marked = Some(Marked::read(&reader, subject, tree, hidden, &self.scratch)?);
            }
            if let Some(tree) = workspace
                && task.write().iter().any(|pattern| pattern.contains(GIT))
            {
                // Config that cannot be read refuses the step only if it changes something.
                let indexes = self.guard.get_mut().get(&reader).map(|found| &found.indexes[..]);
                self.at_start = AtStart::hold(tree, indexes.unwrap_or_default());
            }
        }
        // The owner's config must not steer a program that has a secret, or that runs as another user.
        let owner = subject.workspace.root.uid;
        let is_privileged = task.action().is_some_and(|action| {
            let is_other_user =
                action.reach.user.as_ref().is_some_and(|user| owner != 0 && owner != user.uid);
            is_other_user || !action.reach.secrets.is_empty()
        });
        if !is_privileged && let Some((settings, _)) = &self.settings {
            options.git_settings = settings.name.clone();
        }
        if let Some(marked) = &self.marked {
            marked.substitute(options);
        }
        Ok(())
    }

    /// What the step changed, less what git would run. The step fails if git would record what is discarded.
    pub fn changes(
        &mut self,
        tree: &mut Tree,
        step: &Finished,
        is_trial: bool,
        ran: &mut Ran,
    ) -> Result<ChangeSet, Refusal> {
        let subject = self.subject.as_ref().ok_or_else(|| super::misuse("has no workspace"))?;
        let reader = GitReader::new(subject);
        // A trial commits nothing, and its next step goes on with the same view.
        if let Some(marked) = self.marked.as_ref().filter(|_| ran.succeeded && !is_trial) {
            marked.unmark(&reader, tree, &Uppers::open(step.upper, step.git_upper)?)?;
        }
        let find_guard = || Ok(self.guard.borrow_mut().get(&reader)?.guard.clone());
        let refreshed = std::mem::take(&mut self.at_start).refreshed(&reader, tree);
        let (facts, write) = (GitFacts { find_guard: &find_guard, refreshed }, step.task.write());
        let mut set = tree.changes(step.began, write, step.upper, step.git_upper, &facts)?;
        if self.learn(tree, &set) {
            // Two change sets of the largest size would double the memory that a step needs.
            drop(set);
            set = tree.changes(step.began, write, step.upper, step.git_upper, &facts)?;
        }
        if !ran.succeeded {
            return Ok(set);
        }

        // A built-in step is all or nothing, and cannot know from inside what git's config guards.
        if let (Task::Builtin(..), Some((path, why))) = (step.task, &set.guarded) {
            *ran = Ran { end: End::Refused, ..Ran::default() };
            let message = format!("{} may not be changed: {}.", name::quote(path), why.reason());
            let next = format!(
                "The job may write: {}. For more, ask the operator, or use contract_propose.",
                write.join(", ")
            );
            return Err(Refusal::new(Code::PathDenied, message, next));
        }
        // A draft's history never lands, so it may record what it likes.
        if !step.is_in_draft
            && let Err(refusal) = Self::check_history(&reader, subject, tree, &set, step.began)
        {
            ran.succeeded = false;
            ran.problem.get_or_insert(refusal);
        }
        Ok(set)
    }

    fn check_history(
        reader: &GitReader,
        subject: &Subject,
        tree: &Tree,
        set: &ChangeSet,
        began: &Began,
    ) -> Result<(), Refusal> {
        let changed = set.git_paths();
        let keeps_all = set.discarded_total == 0 && began.hidden.is_empty() && subject.caches.is_empty();
        if changed.is_empty() || keeps_all {
            return Ok(());
        }
        let Some(lost) = &set.lost else {
            let message = "The step changed git's state beside more discarded files than writ can look up \
                           in git's index, so nothing was applied.";
            let next = "Run git in a step of its own. Build output belongs in `cache`.";
            return Err(Refusal::new(Code::LimitReached, message, next));
        };
        let in_work_tree: Vec<_> = lost.iter().filter(|path| !path.iter().any(is_git)).cloned().collect();
        let question = Question::CheckHistory {
            changed: git::names(&changed),
            hidden: git::names(&began.hidden),
            discarded: git::names(&in_work_tree),
        };
        reader.ask::<()>(&question, &set.written_indexes(tree)?).map(drop)
    }
}

fn read_settings(reader: &GitReader) -> Result<(Files, Vec<Stamp>), Refusal> {
    let (answer, files) = reader.ask::<()>(&Question::Settings, &Files::new())?;
    if !files.keys().all(|name| is_plain(name) && name.iter().count() == 1) {
        return Err(WALL.cannot("use its answer")("it names a file outside the settings"));
    }
    Ok((files, answer.sources))
}

/// Whether none of the files that an answer was made from has changed.
fn hold(sources: &[Stamp]) -> bool {
    sources.iter().all(Stamp::holds)
}

/// Whether it stays beneath the directory that it is joined to.
fn is_plain(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_)))
}
