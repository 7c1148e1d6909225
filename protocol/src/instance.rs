//! Who is who on one instance. Only root can change it (in single-user mode, that user).

use crate::job::Job;
use serde::{Deserialize, Serialize};
pub use writ_core::instance::{Account, Agent, Users};

/// What single-user mode says about itself, wherever it shows.
pub const SINGLE_USER_WARNING: &str = "single-user mode: steps are sandboxed, but the keys and the journal \
    belong to the agent's own user, so this is no boundary against an agent that has a shell";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Instance {
    pub format: u32,
    pub id: String,
    pub users: Users,
    pub agents: Vec<Agent>,
    /// Operators besides root.
    pub operators: Vec<u32>,
    /// How many distinct operators must approve each grant.
    pub approvers: u32,
    /// Seconds for which output and undo data outlive their attempt.
    pub retention: u64,
    /// An HTTP proxy through which all egress goes.
    pub proxy: Option<String>,
}

/// The job that delivers notifications. It has no grant: only root can store it.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Notifier {
    pub format: u32,
    pub job: Job,
}

impl Notifier {
    pub const FORMAT: u32 = 1;
    /// The name of its one step.
    pub const STEP: &str = "notify";
}

impl Instance {
    pub const FORMAT: u32 = writ_core::instance::FORMAT;

    /// With no agent and no operator yet, and each setting at its default.
    pub fn new(id: String, users: Users) -> Self {
        let (agents, operators, retention) = (Vec::new(), Vec::new(), 30 * 86_400);
        Self { format: Self::FORMAT, id, users, agents, operators, approvers: 1, retention, proxy: None }
    }

    pub fn is_single_user(&self) -> bool {
        matches!(self.users, Users::Single { .. })
    }

    pub fn agent(&self, uid: u32) -> Option<&Agent> {
        self.agents.iter().find(|agent| agent.uid == uid)
    }

    /// An agent's uid is never an operator's. Root is the exception: nothing could hold it.
    pub fn is_operator(&self, uid: u32) -> bool {
        match self.users {
            Users::Single { uid: only, .. } => uid == only || uid == 0,
            Users::Separate { .. } => {
                uid == 0 || (self.operators.contains(&uid) && self.agent(uid).is_none())
            }
        }
    }

    pub fn issuer(&self) -> Account {
        match self.users {
            Users::Single { uid, gid } => Account { uid, gid },
            Users::Separate { issuer, .. } => issuer,
        }
    }

    pub fn broker(&self) -> Account {
        match self.users {
            Users::Single { uid, gid } => Account { uid, gid },
            Users::Separate { broker, .. } => broker,
        }
    }

    /// Why this instance does not keep its agents from its keys, if it does not.
    pub fn warning(&self) -> Option<&'static str> {
        if self.is_single_user() {
            Some(SINGLE_USER_WARNING)
        } else if self.agent(0).is_some() {
            Some("root is an agent: steps are sandboxed, but root can approve its own jobs; use --agent USER")
        } else {
            None
        }
    }
}
