//! What the broker holds in memory for a job: its session, and whose turn it is.
//!
//! A job does one thing at a time. Whoever holds its [`Turn`] may run, commit, undo or finish.

use crate::launcher::{Session, Shell};
use crate::work::servers::Servers;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout_at};
use writ_protocol::ids::{GrantId, JobKey};
use writ_protocol::tools::results::ToolResult;
use writ_protocol::{Code, Digest, Refusal};

#[derive(Default)]
pub struct Slot {
    pub session: RefCell<Option<IdleSession>>,
    pub servers: Servers,
    /// A chore that could not get on is not tried again before this.
    pub chores_after: Cell<Option<Instant>>,
    activity: RefCell<Option<Rc<Activity>>>,
    shell: RefCell<Option<Rc<Shell>>>,
    /// The shell's commands, which run without the turn.
    commands: RefCell<Vec<Rc<Activity>>>,
    /// Operators who wait for the turn. No step or check of the agent's goes before them.
    operators: Cell<usize>,
    pub changed: Notify,
}

pub struct IdleSession {
    pub session: Session,
    /// The grant that it was opened with.
    pub grant: Option<GrantId>,
    pub since: Instant,
}

/// By this, a call that is sent again recognises itself in the one that is running.
#[derive(Clone)]
pub struct CallIdentity {
    pub digest: Digest,
    pub key: Option<String>,
}

/// What the callers who wait for an activity are told.
#[derive(Clone)]
pub enum Answer {
    Result(ToolResult),
    /// It ran, and the journal has not taken its end yet, for this reason.
    Unrecorded(Refusal),
}

/// What the holder of a turn, or a command, is doing, as others see it.
pub struct Activity {
    /// The agent's call that it serves, if it serves one.
    pub call: Option<CallIdentity>,
    pub answer: watch::Sender<Option<Answer>>,
    pub stop: watch::Sender<Option<Refusal>>,
    /// Why a result that is in hand cannot be recorded yet.
    pub stalled: RefCell<Option<Refusal>>,
    /// It is `on_failure`, which a spent duration or an expiry does not cut short.
    pub is_cleanup: Cell<bool>,
}

pub struct Turn {
    pub key: JobKey,
    pub slot: Rc<Slot>,
    pub activity: Rc<Activity>,
}

impl Slot {
    pub fn activity(&self) -> Option<Rc<Activity>> {
        self.activity.borrow().clone()
    }

    /// The turn, if nobody has it.
    pub fn try_turn(self: &Rc<Self>, key: &JobKey, call: Option<CallIdentity>) -> Option<Turn> {
        let mut current = self.activity.borrow_mut();
        if current.is_some() || (call.is_some() && self.operators.get() > 0) {
            return None;
        }
        let activity = Activity::new(call);
        *current = Some(activity.clone());
        Some(Turn { key: key.clone(), slot: self.clone(), activity })
    }

    /// Waits until a job's turn is given up. Refuses if that cannot happen in time.
    pub async fn wait_for_change(&self, deadline: Instant) -> Result<(), Refusal> {
        if let Some(stalled) = self.activity().and_then(|activity| activity.stalled.borrow().clone()) {
            return Err(stalled);
        }
        timeout_at(deadline, self.changed.notified()).await.map_err(|_| {
            let next = "Wait for it with work_status and `wait`, or stop it with work_cancel.";
            Refusal::new(Code::Busy, "The job is running something else.", next)
        })
    }

    /// Like [`Slot::stop`], for when time has run out.
    pub fn stop_unless_cleanup(&self, why: &Refusal) {
        if !self.activity().is_some_and(|activity| activity.is_cleanup.get()) {
            self.stop(why);
        }
    }

    /// Ends the run in progress, the shell and the servers, and keeps the holder of the turn from starting another.
    pub fn stop(&self, why: &Refusal) {
        if let Some(activity) = self.activity() {
            activity.ask_to_stop(why);
        }
        self.end_shell(why);
        self.servers.end();
    }

    pub fn shell(&self) -> Option<Rc<Shell>> {
        self.shell.borrow().clone()
    }

    pub fn keep_shell(&self, shell: &Rc<Shell>) {
        self.shell.replace(Some(shell.clone()));
    }

    /// Kills every process of the shell. Its commands are told `why`.
    pub fn end_shell(&self, why: &Refusal) {
        for command in self.commands() {
            command.ask_to_stop(why);
        }
        self.drop_shell();
    }

    /// The same for a shell that has ended by itself, whose commands have a reason of their own.
    pub fn drop_shell(&self) {
        if let Some(shell) = self.shell.take() {
            shell.end();
        }
    }

    pub fn commands(&self) -> Vec<Rc<Activity>> {
        self.commands.borrow().clone()
    }

    pub fn add_command(&self, command: &Rc<Activity>) {
        self.commands.borrow_mut().push(command.clone());
    }

    pub fn remove_command(&self, command: &Rc<Activity>) {
        self.commands.borrow_mut().retain(|other| !Rc::ptr_eq(other, command));
    }
}

impl Activity {
    pub fn new(call: Option<CallIdentity>) -> Rc<Self> {
        Rc::new(Self {
            call,
            answer: watch::Sender::new(None),
            stop: watch::Sender::new(None),
            stalled: RefCell::default(),
            is_cleanup: Cell::new(false),
        })
    }

    pub fn reason_to_stop(&self) -> Option<Refusal> {
        self.stop.borrow().clone()
    }

    pub async fn stopped(&self) {
        let _ = self.stop.subscribe().wait_for(Option::is_some).await;
    }

    /// Only the first reason to stop is kept. Returns whether this is the first.
    pub fn ask_to_stop(&self, why: &Refusal) -> bool {
        let is_first = self.stop.borrow().is_none();
        if is_first {
            self.stop.send_replace(Some(why.clone()));
        }
        is_first
    }
}

/// An operator's place at the head of the queue for a job's turn.
pub struct Precedence(Rc<Slot>);

impl Precedence {
    pub fn take(slot: Rc<Slot>) -> Self {
        slot.operators.update(|count| count + 1);
        Self(slot)
    }
}

impl Drop for Precedence {
    fn drop(&mut self) {
        self.0.operators.update(|count| count - 1);
        self.0.changed.notify_waiters();
    }
}

impl Turn {
    /// Refuses with the reason, once the work has been stopped.
    pub fn check_not_stopped(&self) -> Result<(), Refusal> {
        self.activity.reason_to_stop().map_or(Ok(()), Err)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.slot.activity.take();
        self.slot.changed.notify_waiters();
    }
}
