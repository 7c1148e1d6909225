//! The `state` tool: an agent's own small notes, cancel flags and locks. They carry no authority.

use crate::Result;
use crate::journal::record;
use crate::records::check_data;
use crate::sockets::Broker;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use writ_ipc::clock;
use writ_protocol::report::name_of;
use writ_protocol::tools::arguments::{State, StateAction};
use writ_protocol::tools::results::{Lock, StateAnswer, StateResult, StateSummary, ToolResult};
use writ_protocol::{Code, Refusal, Timestamp, roles, seconds_between, text};

const MAX_ENTRIES: u32 = 256;

/// Seconds after which an entry is stale and a lock can be taken over.
const STALE_AFTER: u64 = 2 * 3600;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Entry {
    id: String,
    agent: String,
    name: String,
    data: Option<(Value, Timestamp)>,
    /// The reason. A write leaves it alone; only `clear` lifts it.
    cancel: Option<(String, Timestamp)>,
    /// The owner.
    lock: Option<(String, Timestamp)>,
}

record!(Entry, "entries", |record| id: str = record.id, parent = record.agent);

pub fn serve(broker: &Broker, agent: &str, arguments: State) -> Result<ToolResult> {
    let answer = answer(broker, agent, arguments)?;
    Ok(ToolResult::State(StateResult { ok: true, answer }))
}

fn answer(broker: &Broker, agent: &str, arguments: State) -> Result<StateAnswer> {
    let State { action, name, data } = arguments;
    let now = clock::now();
    let name = || name.as_deref().filter(|name| !name.is_empty()).ok_or_else(|| missing(action, "name"));
    let word = |field: &str| {
        let word = data.as_ref().and_then(|data| data.get(field)?.as_str());
        text::clip(word.unwrap_or_default(), 500)
    };
    match action {
        StateAction::List => {
            let entries = broker.journal.under::<Entry>(agent)?;
            Ok(StateAnswer::List { states: entries.iter().map(|entry| entry.summary(now)).collect() })
        }
        StateAction::LoadRole => load_role(name()?),
        StateAction::Read => {
            let entry = load(broker, agent, name()?)?;
            let (data, age_seconds) = entry.data_and_age(now);
            let stale = age_seconds >= Some(STALE_AFTER);
            Ok(StateAnswer::Read { exists: data.is_some(), data: data.cloned(), stale, age_seconds })
        }
        StateAction::Check => Ok(StateAnswer::Check(Box::new(load(broker, agent, name()?)?.summary(now)))),
        StateAction::CancelCheck => {
            let (reason, requested_at) = load(broker, agent, name()?)?.cancel.unzip();
            Ok(StateAnswer::CancelCheck { cancelled: reason.is_some(), reason, requested_at })
        }
        StateAction::LockCheck => Ok(StateAnswer::Lock(load(broker, agent, name()?)?.lock_report(now))),
        StateAction::Write => change(broker, agent, name()?, |entry| {
            let data = Value::Object(data.ok_or_else(|| missing(action, "data"))?);
            check_data(&data)?;
            entry.data = Some((data, now));
            Ok(StateAnswer::Write { written: true })
        }),
        StateAction::Clear => change(broker, agent, name()?, |entry| {
            let (data, cancel) = (entry.data.take(), entry.cancel.take());
            Ok(StateAnswer::Clear { cleared: data.is_some() || cancel.is_some() })
        }),
        StateAction::Cancel => change(broker, agent, name()?, |entry| {
            let reason = word("reason");
            entry.cancel = Some((reason.clone(), now));
            Ok(StateAnswer::Cancel { cancelled: true, reason })
        }),
        StateAction::Lock | StateAction::Unlock => change(broker, agent, name()?, |entry| {
            let owner = word("owner");
            if owner.is_empty() {
                return Err(missing(action, "data.owner"));
            }
            Ok(StateAnswer::Lock(entry.set_lock(action == StateAction::Lock, owner, now)))
        }),
    }
}

fn missing(action: StateAction, what: &str) -> Refusal {
    let message = format!("`{}` needs `{what}`.", name_of(action));
    Refusal::new(Code::InvalidParams, message, "Send it again with that.")
}

/// The entry, which is empty if none is stored.
fn load(broker: &Broker, agent: &str, name: &str) -> Result<Entry> {
    let id = text::json(&(agent, name));
    let found = broker.journal.find::<Entry>(&id)?;
    Ok(found.unwrap_or(Entry { id, agent: agent.to_owned(), name: name.to_owned(), ..Entry::default() }))
}

/// Edits an entry and stores it. One that is left empty is deleted.
fn change(
    broker: &Broker,
    agent: &str,
    name: &str,
    edit: impl FnOnce(&mut Entry) -> Result<StateAnswer>,
) -> Result<StateAnswer> {
    let mut entry = load(broker, agent, name)?;
    let is_new = entry.is_empty();
    let answer = edit(&mut entry)?;
    if entry.is_empty() {
        broker.journal.delete::<Entry>(&entry.id)?;
    } else if is_new && broker.journal.count::<Entry>(agent)? >= MAX_ENTRIES {
        let message = format!("An agent may keep {MAX_ENTRIES} entries.");
        return Err(Refusal::new(Code::LimitReached, message, "`clear` one that you no longer need."));
    } else {
        broker.journal.put(&entry)?;
    }
    Ok(answer)
}

fn load_role(name: &str) -> Result<StateAnswer> {
    let role = roles::find(name).ok_or_else(|| {
        let next = text::choices(name, roles::ALL.iter().map(|role| role.name));
        Refusal::new(Code::NotFound, format!("There is no role {}.", text::quote(name)), next)
    })?;
    Ok(StateAnswer::Role { role: role.name, prompt: role.prompt, read_only: role.read_only })
}

impl Entry {
    fn data_and_age(&self, now: Timestamp) -> (Option<&Value>, Option<u64>) {
        self.data.as_ref().map(|(data, at)| (data, seconds_between(*at, now))).unzip()
    }

    fn is_empty(&self) -> bool {
        self.data.is_none() && self.cancel.is_none() && self.lock.is_none()
    }

    fn summary(&self, now: Timestamp) -> StateSummary {
        let (data, age_seconds) = self.data_and_age(now);
        let field = |name: &str| data.map(|data| data[name].clone());
        StateSummary {
            name: self.name.clone(),
            exists: data.is_some(),
            active: field("active") == Some(Value::Bool(true)),
            stale: age_seconds >= Some(STALE_AFTER),
            phase: field("phase"),
            iteration: field("iteration"),
            age_seconds,
            cancelled: self.cancel.is_some(),
        }
    }

    fn holder(&self, now: Timestamp) -> Option<&(String, Timestamp)> {
        self.lock.as_ref().filter(|(_, at)| seconds_between(*at, now) < STALE_AFTER)
    }

    fn lock_report(&self, now: Timestamp) -> Lock {
        let (owner, since) = self.holder(now).cloned().unzip();
        Lock { held: owner.is_some(), owner, since, acquired: None, released: None }
    }

    /// Takes or gives up the lock, unless another owner holds it.
    fn set_lock(&mut self, take: bool, owner: String, now: Timestamp) -> Lock {
        let allowed = self.holder(now).is_none_or(|(holder, _)| *holder == owner);
        if allowed {
            self.lock = take.then_some((owner, now));
        }
        let mut report = self.lock_report(now);
        if take {
            report.acquired = Some(allowed);
        } else {
            report.released = Some(allowed);
        }
        report
    }
}
