//! The instance and a grant, as far as they decide walls.
//!
//! The supervisor reads the whole grant, and refuses one with a key that it does not know.

use serde::Deserialize;
use serde::de::IgnoredAny;
use std::collections::BTreeMap;
use writ_core::Timestamp;
use writ_core::directory::Directory;
use writ_core::envelope::Payload;
use writ_core::instance::{Agent, Users};
use writ_core::keys::PublicKey;
use writ_core::terms::{
    ACCEPTANCE_TYPE, GRANT_TYPE, Grantee, Limits, Reach, SHELL, SIGN_IN_TYPE, Target, Trial,
};

#[derive(Deserialize)]
pub struct Instance {
    pub id: String,
    pub users: Users,
    pub agents: Vec<Agent>,
    pub retention: u64,
    pub proxy: Option<String>,
}

/// A retired key verifies what was signed with it, but opens no session.
#[derive(Deserialize)]
pub struct IssuerKeys {
    pub current: PublicKey,
}

#[derive(Deserialize)]
pub struct Grant {
    pub instance: String,
    pub approvers: Vec<u32>,
    pub issued_at: Timestamp,
    pub expires_at: Timestamp,
    pub trial: Option<Trial>,
    pub job: Job,
}

impl Payload for Grant {
    const TYPE: &'static str = GRANT_TYPE;
}

#[derive(Deserialize)]
pub struct Acceptance {
    pub instance: String,
}

impl Payload for Acceptance {
    const TYPE: &'static str = ACCEPTANCE_TYPE;
}

#[derive(Deserialize)]
pub struct SignIn {
    pub instance: String,
    pub operator: u32,
    pub expires_at: Timestamp,
}

impl Payload for SignIn {
    const TYPE: &'static str = SIGN_IN_TYPE;
}

#[derive(Deserialize)]
pub struct Job {
    pub id: String,
    pub agent: Grantee,
    pub workspace: Option<Workspace>,
    #[serde(default)]
    shell: bool,
    pub cache: Vec<String>,
    pub tools: Vec<String>,
    #[serde(default)]
    pub links: BTreeMap<String, String>,
    pub hide: Vec<String>,
    pub home: String,
    pub limits: Limits,
    on_failure: Vec<String>,
    steps: BTreeMap<String, Task>,
    checks: BTreeMap<String, Task>,
}

#[derive(Deserialize)]
pub struct Workspace {
    root: Directory,
    git: Option<Directory>,
}

/// A step or a check.
#[derive(Deserialize)]
pub struct Task {
    pub action: Action,
    #[serde(default)]
    requires: Vec<String>,
    pub readback: Option<Command>,
    mcp: Option<IgnoredAny>,
}

#[derive(Deserialize)]
pub struct Action {
    pub work: Work,
    pub timeout: u64,
    pub reach: Reach,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Run(Command),
    Http(IgnoredAny),
}

#[derive(Deserialize)]
pub struct Command {
    pub program: String,
}

impl Job {
    /// The workspace, and then a linked worktree's git directory.
    pub fn directories(&self) -> impl Iterator<Item = &Directory> {
        self.workspace.iter().flat_map(|workspace| std::iter::once(&workspace.root).chain(&workspace.git))
    }

    /// `None` for a built-in step, and for a name that the job does not have. Neither reaches anything.
    pub fn task(&self, target: &Target) -> Option<&Task> {
        match target {
            Target::Step(name) | Target::Readback(name) => self.steps.get(name),
            Target::Check(name) => self.checks.get(name),
        }
    }

    pub fn is_shell(&self, target: &Target) -> bool {
        self.shell && matches!(target, Target::Step(name) if name == SHELL)
    }

    /// Whether its sandbox is a shell's or a server's, which outlasts one execution.
    pub fn keeps_sandbox(&self, target: &Target) -> bool {
        self.is_shell(target) || self.task(target).is_some_and(|task| task.mcp.is_some())
    }

    pub fn has_network(&self, target: &Target) -> bool {
        self.task(target).is_some_and(|task| task.action.reach.needs_egress())
    }

    /// The uids that steps and checks run as in place of the job's own, with their gids.
    pub fn users(&self) -> impl Iterator<Item = (u32, u32)> {
        let tasks = self.steps.values().chain(self.checks.values());
        tasks.filter_map(|task| task.action.reach.user.as_ref()).map(|user| (user.uid, user.gid))
    }

    /// Whether `on_failure` runs this: one of its steps, or a check that one of them requires.
    pub fn is_cleanup(&self, target: &Target) -> bool {
        let requires =
            |step: &String, check| self.steps.get(step).is_some_and(|step| step.requires.contains(check));
        match target {
            Target::Step(name) => self.on_failure.contains(name),
            Target::Check(name) => self.on_failure.iter().any(|step| requires(step, name)),
            Target::Readback(_) => false,
        }
    }
}
