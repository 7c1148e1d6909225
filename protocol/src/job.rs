//! A resolved job: all that a grant allows, with no default, link or lookup left open.
//!
//! Durations are seconds and sizes are bytes. Patterns are globs relative to the workspace.

use crate::builtin::Builtin;
use crate::mcp::Mcp;
use crate::params::Param;
use crate::{Code, Digest, Refusal, Timestamp, text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
pub use writ_core::directory::Directory;
pub use writ_core::terms::{BUILTIN_TIMEOUT, Grantee, Limits, Reach, SHELL, SystemUser, Target};

/// In `on_failure`, takes back the attempt's commits instead of naming a step.
pub const UNDO: &str = "undo";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Job {
    pub id: String,
    pub title: String,
    pub agent: Grantee,
    /// The job file, when there is one.
    pub source: Option<String>,
    pub workspace: Option<Workspace>,
    /// An attempt works on a private copy of the workspace, which lands when it is finished.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub draft: bool,
    /// The step [`SHELL`] takes any command line, and has one sandbox for the whole attempt.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shell: bool,
    /// Absolute paths, or paths relative to the workspace.
    pub cache: Vec<String>,
    /// Absolute paths, read-only.
    pub tools: Vec<String>,
    /// Links on the way to what a step sees, each with where it leads. They are made anew in the sandbox.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub links: BTreeMap<String, String>,
    /// Absolute paths to keep out of sight inside `tools`, caches and system directories.
    pub hide: Vec<String>,
    /// The home directory that `~` stood for. Steps get an empty one at this path.
    pub home: String,
    pub env: BTreeMap<String, String>,
    pub lifetime: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub amends: Option<Amends>,
    pub limits: Limits,
    pub review: bool,
    /// Distinct operators that must approve; the instance may ask for more.
    pub approvers: u32,
    pub after: Vec<String>,
    pub schedule: Option<Schedule>,
    /// That of `{now:…}`, in a job that has no schedule.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timezone: Option<String>,
    pub on_failure: Vec<String>,
    pub services: BTreeMap<String, Service>,
    pub steps: BTreeMap<String, Step>,
    pub checks: BTreeMap<String, Check>,
}

/// Marks a job that is an earlier grant's with an amendment. It can take the place of that grant alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Amends {
    pub grant: String,
    /// It ends no later than this, so that an amendment prolongs nothing by the way.
    pub until: Option<Timestamp>,
    /// That grant's completion grant, if it has one. The new grant then gets one too, unless that is revoked first.
    pub completion: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Workspace {
    pub root: Directory,
    /// The main repository's git directory, when the workspace is a linked worktree.
    pub git: Option<Directory>,
    /// The variables by which the owner's environment told git where its config is.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub git_env: BTreeMap<String, String>,
    /// What the built-in steps may change.
    pub write: Vec<String>,
    pub hide: Vec<String>,
    /// Those of `pin` and of `pin_existing`.
    pub pin: Vec<Pin>,
}

impl Workspace {
    /// The root, and a linked worktree's git directory.
    pub fn directories(&self) -> impl Iterator<Item = &Directory> {
        std::iter::once(&self.root).chain(&self.git)
    }

    /// The patterns of the job file's `pin`.
    pub fn pin_patterns(&self) -> Vec<&String> {
        self.pin.iter().filter(|pin| pin.existing.is_none()).map(|pin| &pin.pattern).collect()
    }

    /// The patterns of the job file's `pin_existing`.
    pub fn pin_existing_patterns(&self) -> Vec<&String> {
        self.pin.iter().filter(|pin| pin.existing.is_some()).map(|pin| &pin.pattern).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    pub pattern: String,
    pub files: u64,
    /// Over the names and contents of all that matched.
    pub digest: Digest,
    /// For `pin_existing`: the paths that matched, written as in a receipt. Only these are pinned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub existing: Option<Vec<String>>,
}

impl Pin {
    /// A pin of all that `pattern` will ever match, which is yet to be bound to the files.
    pub fn of_all(pattern: String) -> Self {
        Self { pattern, files: 0, digest: Digest([0; 32]), existing: None }
    }

    /// The same for only what it matches when it is bound.
    pub fn of_existing(pattern: String) -> Self {
        Self { existing: Some(Vec::new()), ..Self::of_all(pattern) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Schedule {
    pub cron: String,
    pub timezone: String,
    /// What the broker runs by itself at each occurrence; when empty, the agent does the work.
    pub steps: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Service {
    /// An origin with an optional base path, or `{secret}`.
    pub url: String,
    pub secret: Option<String>,
    /// `Name: text with {secret}`.
    pub header: Option<String>,
    pub basic_user: Option<String>,
    /// `METHOD /path`, where the path may be a glob.
    pub allow: Vec<String>,
    /// PEM certificates to trust for this origin, read when the job was prepared.
    pub ca: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    pub description: String,
    pub action: Action,
    pub params: BTreeMap<String, Param>,
    pub write: Vec<String>,
    /// Checks that must have passed, or steps that must have succeeded, on the files as they are.
    pub requires: Vec<String>,
    pub required: bool,
    pub rate: Option<Rate>,
    pub hold: bool,
    pub read_only: bool,
    /// Runs with the step's parameters and reach, and commits nothing.
    pub readback: Option<Command>,
    /// The workspace file that gets its standard output. `write` has a pattern for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stdout: Option<String>,
    /// The job file's `undo = false`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub irreversible: bool,
    /// For a server's tool. `params` are then the job's limits on some of its arguments.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mcp: Option<Box<Mcp>>,
}

impl Step {
    /// Whether it can have an effect that writ cannot take back. What a server does in its own memory is one.
    pub fn is_outside(&self) -> bool {
        self.action.reach.is_outside() || self.mcp.is_some()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Check {
    pub description: String,
    pub action: Action,
    /// When empty, the workspace less its caches and `.git`.
    pub inputs: Vec<String>,
    pub required: bool,
    pub max_age: Option<u64>,
    pub share_cache: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rate {
    pub count: u64,
    pub per: u64,
}

impl Rate {
    /// As a job file has it.
    pub fn words(self) -> String {
        format!("{}/{}", self.count, text::duration(self.per))
    }
}

/// What a step or check does, and what it can reach while it does.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Action {
    pub work: Work,
    /// Relative to the workspace.
    pub cwd: Option<String>,
    /// Laid over the job's.
    pub env: BTreeMap<String, String>,
    pub ok_exit: Vec<i32>,
    pub timeout: u64,
    pub reach: Reach,
    /// The workspace file that is its standard input.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stdin: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Work {
    Run(Command),
    Http(Box<Http>),
}

impl Work {
    pub fn command(&self) -> Option<&Command> {
        match self {
            Self::Run(command) => Some(command),
            Self::Http(_) => None,
        }
    }
}

impl Default for Work {
    fn default() -> Self {
        Self::Run(Command::default())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Command {
    /// Absolute, as invoked: links are not followed.
    pub program: String,
    /// Templates for the arguments after the program.
    pub args: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Http {
    pub service: String,
    pub method: String,
    pub path: String,
    pub query: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    /// At most one of these three is the body.
    pub json: Option<serde_json::Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub form: Option<BTreeMap<String, String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    /// When empty, any 2xx.
    pub ok_status: Vec<u16>,
    /// JSON pointers into the reply, and the values that they must have.
    pub ok_json: BTreeMap<String, serde_json::Value>,
}

/// A target, looked up in its job.
#[derive(Clone, Copy, Debug)]
pub enum Task<'a> {
    Builtin(Builtin, &'a Workspace),
    Step(&'a Step),
    Check(&'a Check),
    Readback(&'a Step, &'a Command),
}

impl Job {
    /// False also for a workspace that was made afresh at the same path.
    pub fn has_same_workspace(&self, other: &Self) -> bool {
        let ours: Vec<_> = self.workspace.iter().flat_map(Workspace::directories).collect();
        let theirs: Vec<_> = other.workspace.iter().flat_map(Workspace::directories).collect();
        ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(ours, theirs)| ours.is_same(theirs))
    }

    pub fn pins(&self) -> &[Pin] {
        self.workspace.as_ref().map_or(&[], |workspace| &workspace.pin)
    }

    /// Names this exact content. Approval binds to it.
    pub fn digest(&self) -> Digest {
        Digest::of_json(self)
    }

    /// The built-in steps that this job offers.
    pub fn builtins(&self) -> impl Iterator<Item = Builtin> {
        let workspace = self.workspace.as_ref();
        let offered = move |builtin: &Builtin| {
            workspace.is_some_and(|at| !builtin.changes_files() || !at.write.is_empty())
        };
        Builtin::ALL.into_iter().filter(offered)
    }

    /// The actions of all steps and checks, by name.
    pub fn actions(&self) -> impl Iterator<Item = (&str, &Action)> {
        let steps = self.steps.iter().map(|(name, step)| (name.as_str(), &step.action));
        steps.chain(self.checks.iter().map(|(name, check)| (name.as_str(), &check.action)))
    }

    /// Each `run` and `readback`, with the action that it belongs to.
    pub fn commands(&self) -> impl Iterator<Item = (&Action, &Command)> {
        let runs = self.actions().filter_map(|(_, action)| Some((action, action.work.command()?)));
        runs.chain(self.steps.values().filter_map(|step| Some((&step.action, step.readback.as_ref()?))))
    }

    /// What steps see besides the system: the workspace, `tools` and caches.
    pub fn trees(&self) -> impl Iterator<Item = &String> {
        self.workspace.iter().map(|workspace| &workspace.root.path).chain(&self.tools).chain(&self.cache)
    }

    /// Without `[shell]`, a step of that name is one like any other.
    pub fn is_shell(&self, target: &Target) -> bool {
        self.shell && matches!(target, Target::Step(name) if name == SHELL)
    }

    /// The patterns within which any of its steps may change files.
    pub fn all_writes(&self) -> Vec<String> {
        let of_steps = self.steps.values().flat_map(|step| &step.write);
        let all = self.workspace.iter().flat_map(|workspace| &workspace.write).chain(of_steps);
        all.cloned().collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// The patterns of what a program with a secret may save, and of what other steps may make of that. No built-in
    /// step sees those files.
    pub fn saved_with_secrets(&self) -> Vec<String> {
        let saves = |step: &Step| !step.action.reach.secrets.is_empty() && !step.write.is_empty();
        if self.steps.values().any(saves) { self.all_writes() } else { Vec::new() }
    }

    /// Whether this is a step that another one `requires`.
    pub fn is_required_step(&self, target: &Target) -> bool {
        matches!(target, Target::Step(name) if self.steps.values().any(|step| step.requires.contains(name)))
    }

    /// Whether `on_failure` runs this: one of its steps, or a check that one of them requires.
    pub fn is_cleanup(&self, target: &Target) -> bool {
        let mut steps = self.on_failure.iter().filter_map(|name| self.steps.get_key_value(name));
        steps.any(|(step_name, step)| match target {
            Target::Step(name) => name == step_name,
            Target::Check(name) => step.requires.contains(name),
            Target::Readback(_) => false,
        })
    }

    pub fn task(&self, target: &Target) -> Result<Task<'_>, Refusal> {
        let name = target.name();
        let step = self.steps.get(name);
        let found = match target {
            Target::Step(_) => match Builtin::named(name).zip(self.workspace.as_ref()) {
                Some((builtin, workspace)) if builtin.changes_files() && workspace.write.is_empty() => {
                    let message = format!("`{}` may change no file: its `write` is empty.", self.id);
                    return Err(Refusal::new(
                        Code::PathDenied,
                        message,
                        "Ask for `write` with work_request.",
                    ));
                }
                Some((builtin, workspace)) => Some(Task::Builtin(builtin, workspace)),
                None => step.map(Task::Step),
            },
            Target::Check(_) => self.checks.get(name).map(Task::Check),
            Target::Readback(_) => step.and_then(|step| Some(Task::Readback(step, step.readback.as_ref()?))),
        };
        found.ok_or_else(|| self.no_such(target))
    }

    fn no_such(&self, target: &Target) -> Refusal {
        let name = target.name();
        let steps = self.steps.keys().map(String::as_str);
        let (kind, next) = match target {
            Target::Check(_) => ("check", text::choices(name, self.checks.keys().map(String::as_str))),
            Target::Step(_) if self.checks.contains_key(name) => {
                ("step", "It is a check: run it with work_verify.".to_owned())
            }
            Target::Step(_) => {
                ("step", text::choices(name, steps.chain(self.builtins().map(|builtin| builtin.name()))))
            }
            Target::Readback(_) => ("readback for", "Ask the operator to run `writ resolve`.".to_owned()),
        };
        Refusal::new(Code::UnknownStep, format!("`{}` has no {kind} {}.", self.id, text::quote(name)), next)
    }
}

impl<'a> Task<'a> {
    /// `None` for a built-in step.
    pub fn action(self) -> Option<&'a Action> {
        match self {
            Self::Builtin(..) => None,
            Self::Step(step) | Self::Readback(step, _) => Some(&step.action),
            Self::Check(check) => Some(&check.action),
        }
    }

    /// `None` for a built-in step and for an `http` action.
    pub fn command(self) -> Option<&'a Command> {
        match self {
            Self::Readback(_, command) => Some(command),
            _ => self.action()?.work.command(),
        }
    }

    pub fn params(self) -> Cow<'a, BTreeMap<String, Param>> {
        match self {
            Self::Builtin(builtin, _) => Cow::Owned(builtin.params()),
            Self::Step(step) | Self::Readback(step, _) => Cow::Borrowed(&step.params),
            Self::Check(_) => Cow::Owned(BTreeMap::new()),
        }
    }

    /// The patterns within which its changes are committed.
    pub fn write(self) -> &'a [String] {
        match self {
            Self::Builtin(builtin, workspace) if builtin.changes_files() => &workspace.write,
            Self::Step(step) => &step.write,
            _ => &[],
        }
    }

    /// The file that gets its standard output. That of a readback goes to none.
    pub fn stdout(self) -> Option<&'a String> {
        if let Self::Step(step) = self { step.stdout.as_ref() } else { None }
    }

    pub fn stdin(self) -> Option<&'a String> {
        if let Self::Readback(..) = self { None } else { self.action()?.stdin.as_ref() }
    }

    /// The server whose tool it is.
    pub fn server(self) -> Option<&'a str> {
        if let Self::Step(step) = self { step.server() } else { None }
    }

    /// The names that a call may give values for.
    pub fn param_names(self) -> Vec<String> {
        match self {
            Self::Step(step) if let Some(tool) = step.tool() => tool.arguments(),
            _ => self.params().keys().cloned().collect(),
        }
    }

    pub fn is_builtin_read(self) -> bool {
        matches!(self, Self::Builtin(builtin, _) if !builtin.changes_files())
    }

    /// Whether it is a step that may write nothing, or is `read_only`, and waits for no approval.
    pub fn only_reads(self) -> bool {
        match self {
            Self::Builtin(..) => self.is_builtin_read(),
            Self::Step(step) if step.hold => false,
            Self::Step(step) => step.read_only || (step.write.is_empty() && !self.reaches_outside()),
            Self::Check(_) | Self::Readback(..) => false,
        }
    }

    /// Whether it can have an effect that writ cannot take back, and so can end unknown.
    pub fn reaches_outside(self) -> bool {
        matches!(self, Self::Step(step) if step.is_outside() && !step.read_only)
    }
}
