//! What waits for a person: proposals, requests, questions, reviews, held steps and unknown outcomes.

mod approvals;
pub mod contracts;
mod flood;
mod items;
mod questions;
mod requests;
mod submissions;

pub use items::not_waiting;

use crate::authority::Authority;
use crate::journal::Journal;
use crate::notices::Notices;
use crate::work::Work;
use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use writ_protocol::Timestamp;

pub struct Inbox {
    journal: &'static Journal,
    authority: &'static Authority,
    notices: &'static Notices,
    work: &'static Work,
    /// When each uid last submitted jobs, newest first.
    submitted: RefCell<HashMap<u32, VecDeque<Timestamp>>>,
}

impl Inbox {
    pub fn new(
        journal: &'static Journal,
        authority: &'static Authority,
        notices: &'static Notices,
        work: &'static Work,
    ) -> Self {
        Self { journal, authority, notices, work, submitted: RefCell::default() }
    }
}
