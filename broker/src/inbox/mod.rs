//! What waits for a person: proposals, requests, questions, reviews, held steps and unknown outcomes.

mod approvals;
pub mod contracts;
mod flood;
mod items;
mod questions;
mod requests;

pub use items::not_waiting;

use crate::authority::Authority;
use crate::journal::Journal;
use crate::notices::Notices;
use crate::work::Work;

pub struct Inbox {
    journal: &'static Journal,
    authority: &'static Authority,
    notices: &'static Notices,
    work: &'static Work,
}

impl Inbox {
    pub fn new(
        journal: &'static Journal,
        authority: &'static Authority,
        notices: &'static Notices,
        work: &'static Work,
    ) -> Self {
        Self { journal, authority, notices, work }
    }
}
