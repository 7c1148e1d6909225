//! Who may ask what on the operators' socket.

use crate::Result;
use writ_protocol::instance::Instance;
use writ_protocol::operator::{AgentChange, Request};
use writ_protocol::{Code, Refusal};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Peer {
    Operator,
    /// An operator whose login an agent shares. Whatever this uid sends may be the agent's.
    SharedLogin,
    /// It acts for whoever has signed in.
    Page,
}

enum Kind {
    Reads,
    Stops,
    /// Asks for a passkey's approval.
    Submits,
    Approves,
    Administers,
    OfThePage,
}

impl Peer {
    pub fn of(instance: &Instance, uid: u32) -> Result<Self> {
        if instance.is_operator(uid) {
            Ok(Self::Operator)
        } else if instance.is_approver(uid) {
            Ok(Self::SharedLogin)
        } else if instance.is_page(uid) {
            Ok(Self::Page)
        } else {
            let next = "Run this with sudo, or as an operator. An agent's user can never be one.";
            Err(Refusal::new(
                Code::NotPermitted,
                format!("uid {uid} is not an operator of this instance."),
                next,
            ))
        }
    }
}

pub fn check(instance: &Instance, uid: u32, request: &Request) -> Result<()> {
    let refuse = |message: &str, next: &str| Err(Refusal::new(Code::NotPermitted, message, next));
    match (kind(request), Peer::of(instance, uid)?) {
        (Kind::Reads | Kind::Stops, _) => Ok(()),
        // In single-user mode the page has the operator's uid.
        (Kind::OfThePage, _) if instance.is_page(uid) => Ok(()),
        (Kind::OfThePage, _) => refuse("Only the page may ask that.", "Use the page."),
        (_, Peer::Page) => refuse("The page's user can decide nothing.", "Use a passkey."),
        (Kind::Submits, _) => Ok(()),
        (Kind::Approves, _) => instance.check_no_passkey_required("/"),
        (Kind::Administers, Peer::Operator) => Ok(()),
        (Kind::Administers, Peer::SharedLogin) => refuse(
            "An agent runs as this user too, so it can only look at things and stop them.",
            "Use the page, or run the command with sudo.",
        ),
    }
}

fn kind(request: &Request) -> Kind {
    match request {
        Request::Grants
        | Request::Grant { .. }
        | Request::Status { .. }
        | Request::Steps { .. }
        | Request::Output { .. }
        | Request::OutputFrom { .. }
        | Request::Log { .. }
        | Request::Diff { .. }
        | Request::DiffPage
        | Request::Inbox
        | Request::Agents
        | Request::Secrets => Kind::Reads,

        Request::Revoke { .. }
        | Request::Pause { paused: true, .. }
        | Request::ChangeAgent { change: AgentChange::Pause | AgentChange::Revoke, .. } => Kind::Stops,

        Request::Submit { .. } => Kind::Submits,
        Request::Register { .. } | Request::Try { .. } | Request::Approve { .. } => Kind::Approves,

        // A rejection sends work on, or settles an unknown outcome, so it is more than a stop.
        Request::Reject { .. }
        | Request::Prepare { .. }
        | Request::Undo { .. }
        | Request::Resolve { .. }
        | Request::GiveUp { .. }
        | Request::Release { .. }
        | Request::Run { .. }
        | Request::Forget { .. }
        | Request::Pause { paused: false, .. }
        | Request::ChangeAgent { .. }
        | Request::PresetMode { .. }
        | Request::SetSecret { .. }
        | Request::RemoveSecret { .. }
        | Request::Redeem(_)
        | Request::Logout { .. }
        | Request::RotateKey
        | Request::Backup
        | Request::TestNotification => Kind::Administers,

        Request::SignIn { .. } | Request::Review { .. } | Request::Decide(_) => Kind::OfThePage,
    }
}
