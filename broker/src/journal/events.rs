//! Events: append-only, each naming the hash of the one before, under a signed head.

use super::Journal;
use crate::Result;
use rusqlite::OptionalExtension;
use writ_ipc::clock;
use writ_protocol::audit::Audit;
use writ_protocol::envelope::Envelope;
use writ_protocol::ids::JobKey;
use writ_protocol::keys::{KeyRing, PrivateKey};
use writ_protocol::receipt::{Event, Head};
use writ_protocol::report::Events;
use writ_protocol::{Digest, Timestamp, text};

/// One page reads at most this many events and about this many bytes, so others are not kept waiting.
const PAGE_EVENTS: i64 = 5_000;
const PAGE_BYTES: usize = 1 << 20;
/// A clock can be set back, so the earliest time need not belong to the first event.
pub(super) const FIRST_SINCE: &str = "SELECT min(seq) FROM events INDEXED BY events_at WHERE at >= ?1";

/// Whom an event is about, and who caused it.
#[derive(Clone, Copy, Default)]
pub struct Subject<'a> {
    agent: Option<&'a str>,
    job: Option<&'a str>,
    operator: Option<u32>,
}

impl<'a> Subject<'a> {
    pub fn agent(name: &'a str) -> Self {
        Self { agent: Some(name), ..Self::default() }
    }

    pub fn job(key: &'a JobKey) -> Self {
        let (agent, job) = key.parts().unzip();
        Self { agent, job, operator: None }
    }

    pub fn agent_or_its_job(agent: &'a str, job: Option<&'a str>) -> Self {
        Self { job, ..Self::agent(agent) }
    }

    pub fn by(self, operator: impl Into<Option<u32>>) -> Self {
        Self { operator: operator.into(), ..self }
    }
}

impl Journal {
    pub fn event(&self, subject: Subject<'_>, audit: Audit) -> Result<()> {
        let (kind, data) = audit.encode();
        self.write(|| {
            let (last, prev) = self.last()?;
            let event = Event {
                seq: last + 1,
                prev,
                at: clock::now(),
                kind,
                agent: subject.agent.map(str::to_owned),
                job: subject.job.map(str::to_owned),
                operator: subject.operator,
                data,
            };
            let body = text::json(&event);
            let hash = Digest::of(&body);
            let job = subject.agent.zip(subject.job).map(|(agent, job)| JobKey::of(agent, job));
            let row = (event.seq.cast_signed(), event.at.as_millisecond(), job.as_deref(), hash.0, body);
            self.execute("INSERT INTO events VALUES (?1, ?2, ?3, ?4, ?5)", row)?;
            self.unsigned.set(Some((event.seq, hash)));
            log(&event);
            Ok(())
        })
    }

    /// The matching events that follow `after`. The page may be empty although its cursor moved.
    pub fn page(&self, after: u64, job: Option<&str>, since: Option<Timestamp>) -> Result<Events> {
        let last = self.last()?.0.cast_signed();
        let mut after = i64::try_from(after).unwrap_or(last).min(last);
        if after == 0
            && let Some(since) = since
        {
            let first =
                self.db.query_row(FIRST_SINCE, [since.as_millisecond()], |row| row.get::<_, Option<i64>>(0));
            after = first.map_err(|error| self.failed(error))?.map_or(last, |first| first - 1);
        }
        let mut cursor = last.min(after + PAGE_EVENTS);
        let mut read = || -> rusqlite::Result<Vec<String>> {
            let mut query = self.db.prepare_cached(
                "SELECT seq, body FROM events
                 WHERE seq > ?1 AND seq <= ?2 AND (?3 IS NULL OR job = ?3) AND (?4 IS NULL OR at >= ?4) ORDER BY seq",
            )?;
            let mut rows = query.query((after, cursor, job, since.map(|time| time.as_millisecond())))?;
            let (mut lines, mut bytes) = (Vec::new(), 0);
            while let Some(row) = rows.next()? {
                let line: String = row.get(1)?;
                bytes += line.len();
                lines.push(line);
                if bytes >= PAGE_BYTES {
                    cursor = row.get(0)?;
                    break;
                }
            }
            Ok(lines)
        };
        let lines = read().map_err(|error| self.failed(error))?;
        let head = self.head()?.ok_or_else(|| self.failed("it has no signed head"))?;
        Ok(Events { lines, cursor: cursor.cast_unsigned(), head })
    }

    /// Heads are signed with `key` from the next event on.
    pub fn use_key(&self, key: PrivateKey) {
        self.key.replace(key);
    }

    pub(super) fn sign_head(&self) -> Result<()> {
        let Some((seq, hash)) = self.unsigned.take() else { return Ok(()) };
        let head = Head { instance: self.instance.clone(), seq, hash };
        self.set_meta("head", &text::json(&Envelope::seal(&head, &*self.key.borrow())))
    }

    /// Refuses a journal that does not end where its signed head says, or that is another instance's.
    pub(super) fn check_head(&self, keys: &KeyRing) -> Result<()> {
        let (seq, hash) = self.last()?;
        let signed = self.head()?.map(|head| head.open::<Head>(keys.all())).transpose();
        let signed = signed.map_err(|why| self.failed(format!("its head is not valid: {why}")))?;
        if signed != (seq > 0).then(|| Head { instance: self.instance.clone(), seq, hash }) {
            return Err(
                self.failed("it is corrupt: its last event is not the one that its signed head names")
            );
        }
        Ok(())
    }

    fn head(&self) -> Result<Option<Envelope>> {
        let parse = |json: String| serde_json::from_str(&json).map_err(|error| self.failed(error));
        self.meta("head")?.map(parse).transpose()
    }

    fn last(&self) -> Result<(u64, Digest)> {
        let query = self.db.prepare_cached("SELECT seq, hash FROM events ORDER BY seq DESC LIMIT 1");
        let row = |row: &rusqlite::Row<'_>| Ok((row.get::<_, i64>(0)?.cast_unsigned(), Digest(row.get(1)?)));
        let last = query.and_then(|mut query| query.query_row((), row).optional());
        Ok(last.map_err(|error| self.failed(error))?.unwrap_or_else(|| (0, Digest::of(&self.instance))))
    }
}

/// An event's data can hold parameters and an agent's prose, so the log gets only its ids and codes.
fn log(event: &Event) {
    let Event { seq, kind, agent, job, operator, data, .. } = event;
    let [execution, outcome, code] = ["execution", "outcome", "code"].map(|name| data[name].as_str());
    tracing::info!(seq, agent, job, operator, execution, outcome, code, "{kind}");
}
