//! What the broker holds in memory for a job: its session, and whose turn it is.
//!
//! A job does one thing at a time. Whoever holds its [`Turn`] may run, commit, undo or finish.

use crate::authority::trust::Trust;
use crate::launcher::session::Session;
use serde_json::Value;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use writ_protocol::grant::VerifiedGrant;
use writ_protocol::{Digest, Refusal};

#[derive(Default)]
pub struct Slot {
    pub grant: RefCell<Option<LoadedGrant>>,
    pub session: RefCell<Option<IdleSession>>,
    /// A chore that could not get on is not tried again before this.
    pub chores_after: Cell<Option<Instant>>,
    work: RefCell<Option<Rc<Work>>>,
    /// Operators who wait for the turn. No step or check of the agent's goes before them.
    operators: Cell<usize>,
    pub changed: Notify,
}

pub struct LoadedGrant {
    pub grant: Rc<VerifiedGrant>,
    pub verified_with: Rc<Trust>,
    /// Its expiry on a clock that nobody can set back.
    pub ends: Instant,
}

pub struct IdleSession {
    pub session: Session,
    /// The grant that it was opened with.
    pub grant: Option<String>,
    pub since: Instant,
}

/// What the holder of a turn is doing, as others see it.
pub struct Work {
    /// The call and its key, for a repeat to recognise.
    pub call: Option<(Digest, Option<String>)>,
    pub answer: watch::Sender<Option<Value>>,
    pub stop: watch::Sender<Option<Refusal>>,
    /// Why a result that is in hand cannot be recorded yet.
    pub stalled: RefCell<Option<Refusal>>,
    /// It is `on_failure`, which a spent duration or an expiry does not cut short.
    pub is_cleanup: Cell<bool>,
}

pub struct Turn {
    pub key: String,
    pub slot: Rc<Slot>,
    pub work: Rc<Work>,
}

impl Slot {
    pub fn work(&self) -> Option<Rc<Work>> {
        self.work.borrow().clone()
    }

    /// The turn, if nobody has it.
    pub fn try_turn(self: &Rc<Self>, key: &str, call: Option<(Digest, Option<String>)>) -> Option<Turn> {
        let mut current = self.work.borrow_mut();
        if current.is_some() || (call.is_some() && self.operators.get() > 0) {
            return None;
        }
        let (answer, stop) = (watch::Sender::new(None), watch::Sender::new(None));
        let work = current
            .insert(Rc::new(Work {
                call,
                answer,
                stop,
                stalled: RefCell::default(),
                is_cleanup: Cell::new(false),
            }))
            .clone();
        Some(Turn { key: key.to_owned(), slot: self.clone(), work })
    }

    /// Like [`Slot::stop`], for when time has run out.
    pub fn stop_unless_cleanup(&self, why: &Refusal) {
        if !self.work().is_some_and(|work| work.is_cleanup.get()) {
            self.stop(why);
        }
    }

    /// Ends the run in progress, and keeps the holder of the turn from starting another.
    pub fn stop(&self, why: &Refusal) {
        if let Some(work) = self.work() {
            work.ask_to_stop(why);
        }
    }
}

impl Work {
    /// The first reason stands. Returns whether this is it.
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
    pub fn go_on(&self) -> Result<(), Refusal> {
        self.work.stop.borrow().clone().map_or(Ok(()), Err)
    }

    pub async fn stopped(&self) {
        let _ = self.work.stop.subscribe().wait_for(Option::is_some).await;
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.slot.work.take();
        self.slot.changed.notify_waiters();
    }
}
