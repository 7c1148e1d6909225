//! Notifications: queued with the event that causes them, and sent at least once. They carry no authority,
//! and none of an agent's own words.

mod delivery;

use crate::Result;
use crate::authority::Authority;
use crate::decisions::grants::expiry_warning_time;
use crate::journal::{Journal, Subject, record};
use crate::launcher::Launcher;
use crate::records::{Attempt, Commit, Execution, GrantRecord};
use delivery::Failure;
use serde::{Deserialize, Serialize};
use writ_ipc::{Layout, clock, random};
use writ_protocol::audit::Audit;
use writ_protocol::grant::Grant;
use writ_protocol::ids::JobKey;
use writ_protocol::report::{AttemptState, name_of};
use writ_protocol::secret::EXPIRY_WARNING;
use writ_protocol::{Digest, Timestamp, page, seconds_between, text};

/// Past this many, the oldest is dropped.
const MAX_QUEUED: u32 = 1000;
/// Bytes of a notification with its link. The notifier's parameters take a little more.
const MAX_TEXT: usize = 1900;
/// Lines of a failed step's output in a notification.
const QUOTED_LINES: usize = 4;
/// After this many failures, about a day's worth, a notification is given up.
const MAX_TRIES: u32 = 35;

#[derive(Clone, Serialize, Deserialize)]
pub struct Notice {
    id: String,
    event: String,
    job: String,
    text: String,
    /// Where the page shows what it is about. The text ends with this too.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    link: String,
    tries: u32,
    tried_at: Option<Timestamp>,
    /// Names the notifier's settings at the last try.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tried_with: Option<Digest>,
    error: Option<String>,
    /// The kind of `error`.
    #[serde(default)]
    failure: Failure,
    /// The seconds that the receiver asked for at the last try.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    retry_after: Option<u64>,
}

record!(Notice, "notices", |record| id: str = record.id, open = record.tries < MAX_TRIES);

/// What a notification is about. The notifier gets this as its `event`.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    Waiting,
    Failed,
    OutcomeUnknown,
    Missed,
    Discarded,
    Expiring,
    Test,
}

pub struct Notices {
    layout: &'static Layout,
    journal: &'static Journal,
    launcher: &'static Launcher,
    authority: &'static Authority,
}

impl Notices {
    pub fn new(
        layout: &'static Layout,
        journal: &'static Journal,
        launcher: &'static Launcher,
        authority: &'static Authority,
    ) -> Self {
        Self { layout, journal, launcher, authority }
    }

    /// Queues a notification, if the operator has set a notifier. `about` is a job's key, or an agent.
    pub fn notify(&self, topic: Topic, about: &str, text: &str) -> Result<()> {
        let path = JobKey::new(about).parts().map_or("/".to_owned(), |(agent, job)| page::job(agent, job));
        self.queue(topic, about, text, &path)
    }

    /// The same for an item of the inbox.
    pub fn notify_of_item(&self, topic: Topic, about: &str, text: &str, item: &str) -> Result<()> {
        self.queue(topic, about, text, &page::item(item))
    }

    /// `path` is where the page shows it.
    fn queue(&self, topic: Topic, about: &str, text: &str, path: &str) -> Result<()> {
        if !self.layout.notifier_file().exists() {
            return Ok(());
        }
        if self.journal.count::<Notice>("")? >= MAX_QUEUED
            && let Some(oldest) = self.journal.oldest_open::<Notice>()?
        {
            self.journal.delete::<Notice>(&oldest.id)?;
        }
        let text = if about.is_empty() { format!("writ: {text}") } else { format!("writ: {about}: {text}") };
        let link = self.authority.trust()?.instance.link(path).unwrap_or_default();
        let text = text::clip(&text::visible(&text), MAX_TEXT.saturating_sub(link.len()));
        self.journal.put(&Notice {
            id: random::id('n'),
            event: name_of(topic),
            job: JobKey::new(about).parts().map(|(_, job)| job.to_owned()).unwrap_or_default(),
            text: if link.is_empty() { text } else { format!("{text} {link}") },
            link,
            tries: 0,
            tried_at: None,
            tried_with: None,
            error: None,
            failure: Failure::default(),
            retry_after: None,
        })
    }

    pub fn announce_state(&self, attempt: &Attempt, operator: Option<u32>) -> Result<()> {
        let (topic, text) = match attempt.state {
            _ if operator.is_some() => return Ok(()),
            AttemptState::NeedsReview => (Topic::Waiting, "Its work waits for review. See `writ inbox`."),
            AttemptState::Blocked => (Topic::Waiting, "The agent is blocked. See `writ inbox`."),
            AttemptState::Released => (Topic::Failed, "The agent gave it up. See `writ status`."),
            AttemptState::Failed => return self.notify(Topic::Failed, &attempt.key, &self.failure(attempt)?),
            _ => return Ok(()),
        };
        match topic {
            Topic::Waiting => self.notify_of_item(topic, &attempt.key, text, &attempt.id),
            _ => self.notify(topic, &attempt.key, text),
        }
    }

    /// Only of a run with no agent does it quote the output, since an agent could choose that.
    fn failure(&self, attempt: &Attempt) -> Result<String> {
        let Some(failed) = attempt.failed.as_ref().filter(|_| attempt.unattended) else {
            return Ok("It failed. See `writ status`.".to_owned());
        };
        let execution: Execution = self.journal.get(&failed.execution)?;
        let (step, end, lines) =
            (&failed.step, &execution.receipt.ran.end, execution.last_lines(QUOTED_LINES));
        let said: String = lines.iter().map(|line| format!(" | {}", line.trim())).collect();
        Ok(format!("It failed. See `writ status`. `{step}` ended with {end}.{said}"))
    }

    /// Nobody reads the results of a scheduled run, so one that ends well with nothing kept would go unnoticed.
    /// The notification names no path, as a step chooses those.
    pub fn announce_discards(&self, attempt: &Attempt, operator: Option<u32>) -> Result<()> {
        let ended_well = matches!(attempt.state, AttemptState::Completed | AttemptState::NeedsReview);
        if !ended_well || operator.is_some() || attempt.occurrence.is_none() || attempt.discards.is_empty() {
            return Ok(());
        }
        let has_yet_to_land = attempt.draft.as_ref().is_some_and(|draft| !draft.has_landed());
        if has_yet_to_land || self.journal.count::<Commit>(&attempt.id)? > 0 {
            return Ok(());
        }
        let text = "Its scheduled run kept nothing: all that it wrote was discarded. See `writ status`, and \
                    the job's `write`.";
        self.notify(Topic::Discarded, &attempt.key, text)
    }

    /// Warns the operator of a live grant's expiry, if the time for that has come.
    pub fn warn_of_expiry(&self, mut record: GrantRecord, grant: &Grant, now: Timestamp) -> Result<()> {
        let attempt = self.journal.attempt_of(&self.journal.get(&record.key)?)?;
        if expiry_warning_time(&record, grant, attempt.as_ref()).is_none_or(|time| now <= time) {
            return Ok(());
        }
        record.expiry_warned = true;
        self.journal.write(|| {
            self.journal.put(&record)?;
            let audit = Audit::GrantExpiring { id: record.report.id.clone(), expires_at: grant.expires_at };
            self.journal.event(Subject::job(&record.key), audit)?;
            self.notify(Topic::Expiring, &record.key, &expiry_warning(&record))
        })
    }

    /// A warning for each sign-in that is in its last week or has expired. With each comes the name under which
    /// the journal notes that it was given.
    pub fn secret_warnings(&self) -> Result<Vec<(String, String)>> {
        let now = clock::now();
        let mut warnings = Vec::new();
        for secret in self.authority.secrets.list()? {
            let Some(login) = &secret.login else { continue };
            let (name, at) = (&secret.name, login.expires_at);
            if secret.disabled || seconds_between(now, at) >= EXPIRY_WARNING {
                continue;
            }
            let verb = if at > now { "expires" } else { "expired" };
            let cause = login.lapse.as_ref().map(|lapse| format!(", as {}", lapse.cause)).unwrap_or_default();
            let text = format!(
                "The secret `{name}` {verb} at {at:.0}{cause}. Sign in again with `writ secret login {name}`."
            );
            warnings.push((format!("warned {name} {at}"), text));
        }
        Ok(warnings)
    }

    pub fn warn_of_secrets(&self) -> Result<()> {
        for (fact, text) in self.secret_warnings()? {
            if self.journal.meta(&fact)?.is_none() {
                self.journal.write(|| {
                    self.journal.set_meta(&fact, "")?;
                    self.journal
                        .event(Subject::default(), Audit::SecretExpiring { warning: text.clone() })?;
                    self.notify(Topic::Expiring, "", &text)
                })?;
            }
        }
        Ok(())
    }
}

pub fn expiry_warning(grant: &GrantRecord) -> String {
    let (job, at) = (&grant.report.job, grant.report.expires_at);
    format!("The grant for `{job}` expires at {at:.0}. Renew it with `writ grants renew {job}`.")
}
