//! What the page has a reviewer do. The page can read none of the files that a job names, and the reviewer, which
//! has the operator's access to them, can do nothing but read.

use crate::narrow::Narrowing;
use crate::resolve::{Person, Resolver};
use crate::review::{self, Circumstances};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use writ_protocol::job::{Job, Pin};
use writ_protocol::report::{GrantReport, InboxItem, Waiting};
use writ_protocol::{Code, Refusal};

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub item: InboxItem,
    pub narrowing: Narrowing,
    /// The grant that the item adds to, if it does.
    pub amended: Option<(GrantReport, Job)>,
    /// For an unsigned job that amends a grant, the pins of that grant.
    pub signed_pins: Vec<Pin>,
    pub resolver: Resolver,
    pub circumstances: Circumstances,
}

#[derive(Serialize, Deserialize)]
pub struct Reviewed {
    /// What approving the item would sign.
    pub job: Job,
    pub notes: Vec<String>,
}

impl Order {
    pub fn carry_out(&self, author: &Person) -> Result<Reviewed, Refusal> {
        let job = self.job(author).map_err(|error| {
            let other =
                |error| Refusal::new(Code::InvalidParams, format!("{error:#}."), "Nothing was signed.");
            error.downcast().unwrap_or_else(other)
        })?;
        let notes = match &self.amended {
            Some((_, signed)) => review::new_notes(&job, signed, &self.circumstances),
            None => review::notes(&job, &self.circumstances),
        };
        Ok(Reviewed { job, notes })
    }

    fn job(&self, author: &Person) -> Result<Job> {
        let Self { item, narrowing, amended, signed_pins, resolver, circumstances } = self;
        match (&item.waiting, amended) {
            (Waiting::Request { amendment, .. }, Some((grant, signed))) => {
                resolver.amendment(signed, grant, amendment, narrowing, circumstances.now)
            }
            (Waiting::Unsigned { job, by }, _) => resolver.submission(job, *by, author, signed_pins),
            _ => resolver.proposal(item, author, narrowing),
        }
    }
}
