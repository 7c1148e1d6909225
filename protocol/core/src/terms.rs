//! The parts of a grant that the jailer reads just as the rest of writ does.

use crate::instance::Agent;
use crate::{Code, Refusal};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

pub const GRANT_TYPE: &str = "application/vnd.writ.grant.v1+json";
pub const ACCEPTANCE_TYPE: &str = "application/vnd.writ.acceptance.v1+json";
pub const SIGN_IN_TYPE: &str = "application/vnd.writ.sign-in.v1+json";
/// The name of the step that `[shell]` gives a job.
pub const SHELL: &str = "shell";
/// Seconds that a built-in step may take.
pub const BUILTIN_TIMEOUT: u64 = 120;
/// Seconds after expiry in which a job's `on_failure` steps may still run.
pub const GRACE: u64 = 5 * 60;
/// How far the clock may be behind a grant's signing before the grant stops working.
pub const CLOCK_SLACK: u64 = 5 * 60;

/// Marks a grant for `writ try`: operators only, and nothing is ever committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Trial {
    /// Whether steps may reach anything outside the sandbox.
    pub live: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Grantee {
    pub name: String,
    pub uid: u32,
    pub generation: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    /// For each grant, or each scheduled occurrence.
    pub attempts: u64,
    /// Steps in one attempt.
    pub actions: u64,
    /// Of one attempt.
    pub duration: u64,
    pub lease: u64,
    /// The rest hold for each execution.
    pub output: u64,
    pub memory: u64,
    pub processes: u64,
    pub disk: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            attempts: 3,
            actions: 500,
            duration: 8 * 3600,
            lease: 30 * 60,
            output: 16 << 20,
            memory: 4 << 30,
            processes: 1024,
            disk: 10 << 30,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reach {
    /// `host:port`, where the host may start with `*.`.
    pub net: Vec<String>,
    /// Includes the service of an `http` step.
    pub services: Vec<String>,
    /// Environment variable to secret name.
    pub secrets: BTreeMap<String, String>,
    pub sockets: Vec<String>,
    /// Shares the machine's processes, network and `/run`.
    pub system: bool,
    /// With `system`, who to run as instead of the job's own uid.
    pub user: Option<SystemUser>,
    /// The secret whose ssh key it may use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ssh: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SystemUser {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

impl Reach {
    pub fn is_outside(&self) -> bool {
        *self != Self::default()
    }

    pub fn needs_egress(&self) -> bool {
        !self.net.is_empty() || !self.services.is_empty() || self.ssh.is_some()
    }
}

/// One thing in a job that can be run. Built-in steps are steps.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Target {
    Step(String),
    Check(String),
    /// The readback of the step with this name.
    Readback(String),
}

impl Target {
    pub fn name(&self) -> &str {
        let (Self::Step(name) | Self::Check(name) | Self::Readback(name)) = self;
        name
    }
}

/// Whether a signed grant is for this instance and one of its agents, and whether anyone approved it.
pub fn check_parties(
    (instance, agents): (&str, &[Agent]),
    made_for: &str,
    agent: &Grantee,
    approvers: &[u32],
) -> Result<(), &'static str> {
    if made_for != instance {
        Err("it was made for another instance")
    } else if !agents.iter().any(|known| known.uid == agent.uid && known.name == agent.name) {
        Err("it was made for an agent that this instance does not have")
    } else if approvers.is_empty() {
        Err("nobody approved it")
    } else {
        Ok(())
    }
}

pub fn invalid(fault: String) -> Refusal {
    let next = "Ask the operator for a new one: `writ authorize JOB.toml`.";
    Refusal::new(Code::GrantInvalid, format!("The grant is not valid: {fault}."), next)
}
