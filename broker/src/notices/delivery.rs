//! Sending the queue of notifications, and deciding when one that failed is tried again.

use super::{MAX_TRIES, Notice};
use crate::Result;
use crate::journal::Subject;
use crate::launcher::output::Capture;
use crate::notices::{Notices, Topic};
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::os::unix::fs::MetadataExt;
use writ_ipc::{clock, files, random};
use writ_protocol::audit::{Audit, Notification};
use writ_protocol::instance::Notifier;
use writ_protocol::job::{Job, Target};
use writ_protocol::launch::{Request, Run};
use writ_protocol::receipt::{Effect, End, Ran};
use writ_protocol::{Code, Digest, Refusal, Timestamp, later, seconds_between, text};

/// The wait after a failure doubles, up to this many seconds.
const LONGEST_WAIT: u64 = 3600;
/// Under this name the journal keeps the last notification that was given up, until another gets through.
const GIVEN_UP: &str = "notification given up";

/// Why a notification did not get through, as far as that decides what comes next.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    /// The receiver is away or busy. Later notifications wait behind this one, and keep their order.
    #[default]
    Unavailable,
    /// The command failed, which may or may not pass. Later notifications go on.
    CommandFailed,
    /// Trying again will not help until someone corrects something. Later notifications go on.
    Rejected,
}

impl Failure {
    fn of(ran: &Ran) -> Self {
        match ran.end {
            End::Replied(_) if ran.was_declined() => Self::Unavailable,
            End::Replied(500..) if ran.effect == Some(Effect::Open) => Self::Unavailable,
            End::Replied(_) => Self::Rejected,
            End::Exited(_) | End::Signalled(_) => Self::CommandFailed,
            _ => Self::Unavailable,
        }
    }
}

/// A try that failed.
struct Undelivered {
    failure: Failure,
    error: String,
    /// The seconds that the receiver asked for.
    retry_after: Option<u64>,
}

impl Undelivered {
    fn new(failure: Failure, error: String) -> Self {
        Self { failure, error, retry_after: None }
    }
}

/// The seconds from now that a `Retry-After` stands for. It is a number of them, or a date.
fn seconds_to_wait(retry_after: &str) -> Option<u64> {
    if let Ok(seconds) = retry_after.parse() {
        return Some(seconds);
    }
    let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(retry_after).ok()?;
    Some(seconds_between(clock::now(), date))
}

impl Notice {
    fn is_waiting(&self, now: Timestamp) -> bool {
        let wait = match self.failure {
            Failure::Rejected => LONGEST_WAIT,
            Failure::Unavailable | Failure::CommandFailed => 1 << self.tries.min(12),
        };
        let wait = wait.max(self.retry_after.unwrap_or(0)).min(LONGEST_WAIT);
        self.tried_at.is_some_and(|at| (at..later(at, wait)).contains(&now))
    }
}

impl Notices {
    /// Sends each notification that is due, oldest first.
    pub async fn send_notices(&self) -> Result<()> {
        let queue = self.journal.open_ones::<Notice>()?;
        if queue.is_empty() {
            return Ok(());
        }
        let settings = self.notifier_settings();
        for mut notice in queue {
            if notice.tried_with != Some(settings) {
                // The notifier has been changed, so what the old one did says nothing about the new one.
                (notice.tries, notice.tried_at) = (0, None);
            }
            let is_waiting = notice.is_waiting(clock::now());
            let failure =
                if is_waiting { Some(notice.failure) } else { self.deliver(notice, settings).await? };
            if failure == Some(Failure::Unavailable) {
                break;
            }
        }
        Ok(())
    }

    /// Queues a test, and ends every wait: whoever asks for one has probably just mended something.
    pub fn test_notifier(&self) -> Result<()> {
        self.journal.write(|| {
            self.end_waits()?;
            self.notify(Topic::Test, "", "This is a test of the notifier.")
        })
    }

    /// Why notifications are not getting through, if that is so.
    pub fn delivery_error(&self) -> Result<Option<String>> {
        let queue = self.journal.open_ones::<Notice>()?;
        if let Some(error) = queue.into_iter().find_map(|notice| notice.error) {
            return Ok(Some(error));
        }
        let given_up = self.journal.meta(GIVEN_UP)?.unwrap_or_default();
        let Ok(notice) = serde_json::from_str::<Notice>(&given_up) else { return Ok(None) };
        Ok(if notice.tried_with == Some(self.notifier_settings()) { notice.error } else { None })
    }

    /// Tries once. Returns why the notification is still in the queue, if it is.
    async fn deliver(&self, mut notice: Notice, settings: Digest) -> Result<Option<Failure>> {
        // A full queue may have dropped it while an earlier one was being sent.
        if self.journal.find::<Notice>(&notice.id)?.is_none() {
            return Ok(None);
        }
        (notice.tried_at, notice.tried_with) = (Some(clock::now()), Some(settings));
        notice.tries += 1;
        let is_last_try = notice.tries >= MAX_TRIES;
        if !is_last_try {
            self.journal.put(&notice)?;
        }
        let Err(Undelivered { failure, error, retry_after }) = self.send(&notice).await else {
            notice.error = None;
            self.close(&notice, Audit::NotificationSent)?;
            return Ok(None);
        };
        (notice.failure, notice.error, notice.retry_after) = (failure, Some(error), retry_after);
        if is_last_try || !self.layout.notifier_file().exists() {
            self.close(&notice, Audit::NotificationDropped)?;
            return Ok(None);
        }
        self.journal.put(&notice)?;
        Ok(Some(failure))
    }

    fn close(&self, notice: &Notice, audit: fn(Notification) -> Audit) -> Result<()> {
        self.journal.write(|| {
            self.journal.delete::<Notice>(&notice.id)?;
            if notice.error.is_none() {
                // The receiver takes notifications again, so perhaps also those that it turned away.
                self.end_waits()?;
                self.journal.set_meta(GIVEN_UP, "")?;
            } else if self.layout.notifier_file().exists() {
                self.journal.set_meta(GIVEN_UP, &text::json(notice))?;
            }
            let Notice { event, text, error, .. } = notice.clone();
            self.journal.event(Subject::default(), audit(Notification { event, text, error }))
        })
    }

    fn end_waits(&self) -> Result<()> {
        for mut notice in self.journal.open_ones::<Notice>()? {
            if notice.tried_at.take().is_some() {
                self.journal.put(&notice)?;
            }
        }
        Ok(())
    }

    fn notifier(&self) -> std::io::Result<Job> {
        Ok(files::read_versioned::<Notifier>(&self.layout.notifier_file(), Notifier::FORMAT)?.job)
    }

    /// Changes whenever the operator sets the notifier, its secret or the proxy. It says nothing of a secret's value.
    fn notifier_settings(&self) -> Digest {
        let file = self.layout.notifier_file().metadata().ok();
        let written = file.map(|file| (file.ino(), file.mtime(), file.mtime_nsec()));
        let services = self.notifier().map(|job| job.services).unwrap_or_default();
        let mut secrets = self.authority.secrets.list().unwrap_or_default();
        secrets
            .retain(|secret| services.values().any(|service| service.secret.as_ref() == Some(&secret.name)));
        let proxy = self.layout.instance().ok().and_then(|instance| instance.proxy);
        Digest::of_json(&(written, secrets, proxy))
    }

    async fn send(&self, notice: &Notice) -> std::result::Result<(), Undelivered> {
        let job = self.notifier().map_err(|error| Undelivered::new(Failure::Rejected, error.to_string()))?;
        let mut output = Capture::new(None);
        let ran =
            self.run_notifier(&job, notice, &mut output).await.map_err(|why: Refusal| match why.code {
                Code::SecretUnavailable | Code::InvalidParams => {
                    Undelivered::new(Failure::Rejected, why.message)
                }
                _ => Undelivered::new(Failure::Unavailable, why.message),
            })?;
        if ran.succeeded {
            return Ok(());
        }
        let said = text::clip(output.finish().text.trim(), 300);
        Err(Undelivered {
            failure: Failure::of(&ran),
            error: format!("it ended with {}. {said}", ran.end),
            retry_after: ran.retry_after.as_deref().and_then(seconds_to_wait),
        })
    }

    async fn run_notifier(&self, job: &Job, notice: &Notice, output: &mut Capture) -> Result<Ran> {
        let target = Target::Step(Notifier::STEP.into());
        let mut params = vec![("event", &notice.event), ("job", &notice.job), ("text", &notice.text)];
        if job.steps.get(Notifier::STEP).is_some_and(|step| step.params.contains_key("link")) {
            params.push(("link", &notice.link));
        }
        let task = job.task(&target)?;
        self.authority.renew_tokens(job, task, &[0]).await?;
        let run = Run {
            secrets: self.authority.secrets.release(job, task, &[0], clock::now())?,
            params: params.into_iter().map(|(name, value)| (name.to_owned(), json!(value))).collect(),
            idempotency_key: notice.id.clone(),
            ..Run::new(&random::id('x'), target, clock::now())
        };
        let mut session = self.launcher.open_session()?;
        session.tell(&Request::OpenNotifier).await?;
        session.prepare(run)?;
        session.run(output, std::future::pending()).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_receiver_can_lengthen_the_wait_up_to_an_hour() {
        let tried_at = clock::now();
        for (retry_after, wait) in
            [("600", 600), ("Sun, 06 Nov 1994 08:49:37 GMT", 2), ("Fri, 31 Dec 2100 23:59:59 GMT", 3600)]
        {
            let stored = json!({ "id": "n", "event": "test", "job": "", "text": "", "tries": 1, "tried_at": tried_at });
            let mut notice: Notice = serde_json::from_value(stored).unwrap();
            notice.retry_after = seconds_to_wait(retry_after);
            assert!(notice.is_waiting(later(tried_at, wait - 1)), "{retry_after}");
            assert!(!notice.is_waiting(later(tried_at, wait)), "{retry_after}");
        }
    }
}
