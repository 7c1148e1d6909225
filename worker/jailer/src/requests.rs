//! All that a confined process can ask of the jailer, and when. Each request gets one answer, or a refusal.
//!
//! The jailer believes none of it. A request can choose among what the grant allows, or narrow that.

use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::path::PathBuf;
use writ_core::Timestamp;
use writ_core::directory::Directory;
use writ_core::envelope::Envelope;
use writ_core::terms::Target;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// A plan helper is at work. It has no grant.
    Plans,
    /// A reviewer is resolving a job for the page. It has no grant and no workspace.
    Reviewing,
    /// A supervisor has a grant, and no sandbox.
    Idle,
    /// A supervisor has a sandbox.
    Running,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Request {
    /// Refuses unless this very directory of the workspace is still at its path. The owner may be unable to look.
    CheckDirectory(Directory),
    /// Gives a socket to a new git reader, in place of any earlier one. A reviewer passes the workspace's directory.
    StartGitReader,
    /// Comes with a file that the caller has made in the workspace, and gives it the ids of the one that it replaces.
    GiveBack {
        uid: u32,
        gid: u32,
    },
    /// Comes with such a file that has no name yet, and a directory. The kernel lets only those who may write it do this.
    Link(String),
    /// Has a plan helper answer this frame of the broker's, which must be about a plan of the same job.
    Plans(String),
    /// Refuses unless this instance's issuer has signed this acceptance.
    VerifyAcceptance(Envelope),
    /// Refuses unless this is a grant for the same job. It then decides which steps get an egress process, and nothing else.
    Amend(Envelope),
    /// Gives each name in a directory that an absolute `hide` pattern reaches, and whether it is a directory.
    List {
        pattern: usize,
        directory: OsString,
    },
    /// Gives a digest that changes when one of these paths appears, goes or is replaced. Each follows its pattern's number.
    DigestHidden(Vec<(usize, OsString)>),
    /// Gives [`Built`], with the sockets of `init` and the worker, the output, and with a network, the loopback's.
    Build(BuildOptions),
    /// Gives the instance's proxy, with a socket to a new egress process.
    StartEgress(Target),
    StopEgress,
    /// Gives the [`HeldFiles`] of a process.
    HeldFiles {
        pid: u32,
        by_thread: bool,
    },
    /// Kills the sandbox's `init`, which has not reported, and returns when no process is left.
    KillStep,
    /// Comes with files or directories of an upper layer, and gives the [`Marks`] of each.
    ReadMarks,
    /// Removes a tree, named from the directory that holds the caches of the steps with this uid.
    Discard {
        uid: u32,
        tree: PathBuf,
    },
    /// The sandbox is of no more use. With `again`, one like it is built ahead.
    Retire {
        again: bool,
    },
}

impl Request {
    pub fn is_allowed_in(&self, state: State) -> bool {
        use State::{Idle, Plans, Reviewing, Running};
        let states: &[State] = match self {
            Self::CheckDirectory(_) => &[Plans, Idle, Running],
            Self::StartGitReader => &[Plans, Reviewing, Idle, Running],
            Self::GiveBack { .. } | Self::Link(_) => &[Plans, Idle],
            Self::Plans(_) | Self::VerifyAcceptance(_) | Self::Build(_) => &[Idle],
            Self::List { .. } | Self::DigestHidden(_) => &[Idle, Running],
            Self::StartEgress(_) | Self::StopEgress | Self::Discard { .. } => &[Idle, Running],
            Self::Amend(_) => &[Running],
            Self::HeldFiles { .. } | Self::KillStep | Self::ReadMarks | Self::Retire { .. } => &[Running],
        };
        states.contains(&state)
    }
}

/// What a supervisor adds to the grant's own description of a sandbox.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BuildOptions {
    pub target: Target,
    /// What `hide` matches in the workspace, relative to it.
    pub hidden: Vec<OsString>,
    /// What the absolute `hide` patterns may match, each after the number of its pattern.
    pub hidden_elsewhere: Vec<(usize, OsString)>,
    /// The directory of the caches' upper layers, named from the one that holds the caches.
    pub cache_layers: Option<PathBuf>,
    /// Workspace files to be given a later modification time, for the sake of the caches.
    pub freshen: Vec<(PathBuf, Timestamp)>,
    /// A directory of the supervisor's scratch space, which the step sees as git's settings.
    pub git_settings: PathBuf,
    /// Files to show in place of the real ones: the number of their view, and their path in it.
    pub substitutes: Vec<(usize, OsString)>,
    /// A directory of the scratch space that holds them, under the number of their view.
    pub substitute_layers: PathBuf,
    pub draft: Option<DraftLayers>,
}

/// The directories of a draft that stand in for the workspace's, named from the directory of the job's plans.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DraftLayers {
    pub workspace: PathBuf,
    /// Shown as a linked worktree's git directory, or else as the workspace's `.git`.
    pub git: Option<PathBuf>,
    /// For the shell: the directory of its upper layers, named from the one that holds the caches.
    pub lasting: Option<PathBuf>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Built {
    /// The step's.
    pub uid: u32,
    /// The process that all of the step's descend from.
    pub first_process: u32,
    pub views: Vec<BuiltView>,
    /// For the receipt.
    pub walls: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct BuiltView {
    pub at: PathBuf,
    pub is_cache: bool,
    /// Whether it starts from a real directory.
    pub has_lower: bool,
    /// Named from the session's directory. That of a cache is its [`layer_name`] in [`BuildOptions::cache_layers`].
    pub upper: PathBuf,
}

/// What an overlay has noted of a file. Under root these are `trusted.*` attributes, which no step can forge.
#[derive(Debug, Serialize, Deserialize)]
pub struct Marks {
    pub opaque: Option<Vec<u8>>,
    pub redirect: Option<Vec<u8>>,
    pub origin: Option<Vec<u8>>,
    pub metacopy: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct HeldFiles {
    /// The device, inode and bytes of each file of a view that is open or mapped, and has no name any more.
    pub deleted: Vec<(u64, u64, u64)>,
    pub shows_descriptors: bool,
    /// Whether descriptors wait in one of its sockets. This is looked at only `by_thread`.
    pub has_some_in_flight: bool,
}

/// The name, in the session's directory, of the supervisor's scratch space for the steps with this uid.
pub fn scratch_name(uid: u32) -> String {
    format!("scratch-{uid}")
}

/// The name of the upper layer of the cache at `at`.
pub fn layer_name(at: &std::path::Path) -> String {
    writ_core::Digest::of(at.as_os_str().as_encoded_bytes()).hex()[..32].to_owned()
}
