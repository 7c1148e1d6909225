//! One session of the broker's. The jailer reads from the broker only until a supervisor has taken over.

use crate::authority::{self, Authority};
use crate::bound::Bound;
use crate::helpers::egress;
use crate::helpers::workspace::{self, NOT_OPENED};
use crate::launcher::{Paths, Programs, Resources};
use crate::requests::State;
use crate::slot::Slot;
use crate::store::Store;
use crate::sys::readable;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;
use writ_core::envelope::Envelope;
use writ_core::{Code, Refusal};

/// The longest line that the broker sends.
const MAX_FRAME: u64 = 16 << 20;
/// Longer than a courier waits for its server.
const COURIER_LIFETIME: Duration = Duration::from_secs(90);

#[derive(Deserialize)]
struct Frame {
    id: u64,
    body: FromBroker,
}

/// The broker's requests, as far as they say who is to answer.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum FromBroker {
    Open {
        grant: Envelope,
    },
    OpenNotifier,
    OpenCourier,
    Review {
        sign_in: Envelope,
    },
    #[serde(alias = "undo", alias = "diff", alias = "forget")]
    AboutPlans {
        plans: Vec<String>,
    },
    #[serde(alias = "recover", alias = "intact", alias = "diff_draft", alias = "measure_draft")]
    AboutOnePlan {
        #[serde(alias = "draft")]
        execution: String,
    },
    #[serde(alias = "run", alias = "digest", alias = "digest_result", alias = "commit")]
    NeedsGrant(IgnoredAny),
    #[serde(alias = "go", alias = "kill")]
    NeedsNoAnswer,
}

pub struct Session<'a> {
    pub paths: &'a Paths,
    pub programs: &'a Programs,
    pub resources: &'a Resources,
    pub broker: &'a UnixStream,
    /// Readable once the launcher has ended.
    pub lifeline: BorrowedFd<'a>,
}

impl Session<'_> {
    /// Returns once the broker, the launcher or a helper is gone.
    pub fn serve(&self) -> io::Result<()> {
        let mut lines = BufReader::new(self.broker);
        loop {
            while lines.buffer().is_empty() {
                match readable(&[self.lifeline, self.broker.as_fd()], None)[..] {
                    [true, _] => return Ok(()),
                    [_, true] => break,
                    _ => {}
                }
            }
            let mut line = String::new();
            if (&mut lines).take(MAX_FRAME).read_line(&mut line)? == 0 {
                return Ok(());
            }
            let Frame { id, body } = serde_json::from_str(&line)?;
            let served = match body {
                FromBroker::NeedsNoAnswer => Ok(true),
                FromBroker::NeedsGrant(_) => Err(misuse("has no grant")),
                FromBroker::AboutPlans { .. } | FromBroker::AboutOnePlan { .. } => {
                    self.work_on_plans(&line, None)
                }
                FromBroker::Review { sign_in } => self.review(&sign_in, &line),
                // The supervisor would never see what has been read ahead.
                _ if !lines.buffer().is_empty() => Err(misuse("is not open yet")),
                FromBroker::Open { grant } => self.supervise(id, Authority::granted(self.paths, grant)),
                FromBroker::OpenNotifier => self.supervise(id, Authority::notifier(self.paths)),
                FromBroker::OpenCourier => self.courier(id),
            };
            match served {
                Ok(true) => {}
                Ok(false) => return Ok(()),
                Err(refusal) => self.answer(id, json!({ "refused": refusal }))?,
            }
        }
    }

    fn answer(&self, id: u64, body: Value) -> io::Result<()> {
        { self.broker }.write_all(format!("{}\n", json!({ "v": 1, "id": id, "body": body })).as_bytes())
    }

    /// The broker's next request holds a secret, so the jailer reads no more.
    fn courier(&self, request: u64) -> Result<bool, Refusal> {
        let slot = Slot::of_couriers(self.paths, &self.paths.instance()?)?;
        let courier = egress::start_courier(slot.egress, self.broker)?;
        if self.answer(request, "done".into()).is_ok() {
            courier.ends_within(COURIER_LIFETIME);
        }
        Ok(false)
    }

    /// Gives whether the session goes on, which it does only if the supervisor has refused the grant.
    fn supervise(&self, request: u64, authority: Result<Authority, Refusal>) -> Result<bool, Refusal> {
        Ok(Bound::open(self, authority?)?.supervise(request)? == Some(NOT_OPENED))
    }

    /// Has a new plan helper answer `frame`, and gives whether it did. With `job`, it gets only a store of that job.
    pub fn work_on_plans(&self, frame: &str, job: Option<&str>) -> Result<bool, Refusal> {
        let plans = match serde_json::from_str(frame) {
            Ok(Frame { body: FromBroker::AboutPlans { plans }, .. }) => plans,
            Ok(Frame { body: FromBroker::AboutOnePlan { execution }, .. }) => vec![execution],
            _ => return Err(misuse("got no request about plans")),
        };
        let store = Store::find(self.paths, &plans, job).map_err(crate::disk::unreadable)?;
        Ok(workspace::start_plan_helper(self, store, frame)?.serve_to_its_end(State::Plans))
    }

    /// Has a new reviewer answer `frame`, and gives whether it did.
    fn review(&self, sign_in: &Envelope, frame: &str) -> Result<bool, Refusal> {
        let operator = authority::signed_in(self.paths, sign_in)?;
        Ok(workspace::start_reviewer(self, operator, frame)?.serve_to_its_end(State::Reviewing))
    }
}

pub fn misuse(state: &str) -> Refusal {
    let message = format!("The broker's session with the launcher {state}.");
    Refusal::new(Code::InvalidRequest, message, "Ask the operator to restart writ.")
}
