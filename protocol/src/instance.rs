//! Who is who on one instance. Only root can change it (in single-user mode, that user).

use crate::job::Job;
use crate::{Code, Refusal};
use serde::{Deserialize, Serialize};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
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
    /// The owner's page, if it is enabled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub web: Option<Web>,
    /// No uid alone can have anything signed or approved. An agent's user may then be among the operators.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub require_passkey: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Web {
    /// As browsers write it, such as `https://writ.example.com`.
    pub origin: String,
    /// On loopback.
    pub listen: SocketAddr,
    pub account: Account,
}

impl Web {
    /// `localhost` names two addresses. Both are held, or another user could answer on the second.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        let both: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        let mut addresses = vec![self.listen];
        if both.contains(&self.listen.ip()) {
            let other = both.into_iter().filter(|ip| *ip != self.listen.ip());
            addresses.extend(other.map(|ip| SocketAddr::new(ip, self.listen.port())));
        }
        addresses
    }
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
        Self {
            format: Self::FORMAT,
            id,
            users,
            agents,
            operators,
            approvers: 1,
            retention,
            proxy: None,
            web: None,
            require_passkey: false,
        }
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

    /// Whether this uid's passkeys count. That includes an operator whose login an agent shares, and whose uid
    /// therefore proves nothing.
    pub fn is_approver(&self, uid: u32) -> bool {
        self.is_operator(uid) || (self.require_passkey && self.operators.contains(&uid))
    }

    pub fn is_page(&self, uid: u32) -> bool {
        self.web.as_ref().is_some_and(|web| web.account.uid == uid)
    }

    /// The URL of `path` on the owner's page, if that is enabled.
    pub fn link(&self, path: &str) -> Option<String> {
        self.web.as_ref().map(|web| format!("{}{path}", web.origin))
    }

    /// Refuses if approvals need a passkey. `path` is where on the page this one can be given.
    pub fn check_no_passkey_required(&self, path: &str) -> Result<(), Refusal> {
        if !self.require_passkey {
            return Ok(());
        }
        let next = match self.link(path) {
            Some(link) => format!("Decide it at {link}"),
            None => "The page is off. Root can turn it on with `writ web enable`.".to_owned(),
        };
        Err(Refusal::new(Code::NotPermitted, "On this instance, only a passkey can approve.", next))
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
