//! The `state` tool: an agent's own small notes, cancel flags and locks. They carry no authority.

use crate::Result;
use crate::journal::record;
use crate::records::check_data;
use crate::sockets::Broker;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use writ_ipc::clock;
use writ_protocol::tools::Arguments;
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

record!(Entry, "entries", |record| id = record.id, parent = record.agent);

pub fn only_reads(arguments: &Arguments) -> bool {
    matches!(
        arguments.required("action"),
        "read" | "check" | "list" | "cancel_check" | "load_role" | "lock_check"
    )
}

pub fn serve(broker: &Broker, agent: &str, arguments: &Arguments) -> Result<Value> {
    let (action, now) = (arguments.required("action"), clock::now());
    if action == "list" {
        let entries = broker.journal.under::<Entry>(agent)?;
        return Ok(
            json!({ "ok": true, "states": entries.iter().map(|it| it.summary(now)).collect::<Vec<_>>() }),
        );
    }
    let missing = |what: &str| {
        Refusal::new(Code::InvalidParams, format!("`{action}` needs `{what}`."), "Send it again with that.")
    };
    let name = arguments.text("name").filter(|name| !name.is_empty()).ok_or_else(|| missing("name"))?;
    if action == "load_role" {
        return load_role(name);
    }
    let id = text::json(&(agent, name));
    let found = broker.journal.find::<Entry>(&id)?;
    let is_new = found.is_none();
    let mut entry =
        found.unwrap_or(Entry { id, agent: agent.to_owned(), name: name.to_owned(), ..Entry::default() });
    let word = |field: &str| {
        text::clip(arguments.object("data").and_then(|it| it.get(field)?.as_str()).unwrap_or_default(), 500)
    };
    let mut result = match action {
        "read" => {
            let (data, age) = entry.data_and_age(now);
            json!({ "exists": data.is_some(), "data": data, "stale": age >= Some(STALE_AFTER), "age_seconds": age })
        }
        "check" => entry.summary(now),
        "cancel_check" => {
            let (reason, at) = entry.cancel.clone().unzip();
            json!({ "cancelled": at.is_some(), "reason": reason, "requested_at": at })
        }
        "lock_check" => entry.lock_report(now),
        "write" => {
            let data = json!(arguments.object("data").ok_or_else(|| missing("data"))?);
            check_data(&data)?;
            entry.data = Some((data, now));
            json!({ "written": true })
        }
        "clear" => json!({ "cleared": entry.data.take().is_some() | entry.cancel.take().is_some() }),
        "cancel" => json!({ "cancelled": true, "reason": entry.cancel.insert((word("reason"), now)).0 }),
        _ => entry.turn_lock(action == "lock", word("owner"), now).ok_or_else(|| missing("data.owner"))?,
    };
    result["ok"] = json!(true);
    if only_reads(arguments) {
        return Ok(result);
    }
    if entry.data.is_none() && entry.cancel.is_none() && entry.lock.is_none() {
        broker.journal.delete::<Entry>(&entry.id)?;
    } else if is_new && broker.journal.count::<Entry>(agent)? >= MAX_ENTRIES {
        let message = format!("An agent may keep {MAX_ENTRIES} entries.");
        return Err(Refusal::new(Code::LimitReached, message, "`clear` one that you no longer need."));
    } else {
        broker.journal.put(&entry)?;
    }
    Ok(result)
}

fn load_role(name: &str) -> Result<Value> {
    let role = roles::find(name).ok_or_else(|| {
        let next = text::choices(name, roles::ALL.iter().map(|role| role.name));
        Refusal::new(Code::NotFound, format!("There is no role {}.", text::quote(name)), next)
    })?;
    Ok(json!({ "ok": true, "role": role.name, "prompt": role.prompt, "read_only": role.read_only }))
}

impl Entry {
    fn data_and_age(&self, now: Timestamp) -> (Option<&Value>, Option<u64>) {
        self.data.as_ref().map(|(data, at)| (data, seconds_between(*at, now))).unzip()
    }

    fn summary(&self, now: Timestamp) -> Value {
        let (data, age) = self.data_and_age(now);
        let field = |name: &str| data.map(|data| &data[name]);
        json!({
            "name": self.name, "exists": data.is_some(), "active": field("active") == Some(&json!(true)),
            "stale": age >= Some(STALE_AFTER), "phase": field("phase"), "iteration": field("iteration"),
            "age_seconds": age, "cancelled": self.cancel.is_some(),
        })
    }

    fn holder(&self, now: Timestamp) -> Option<&(String, Timestamp)> {
        self.lock.as_ref().filter(|(_, at)| seconds_between(*at, now) < STALE_AFTER)
    }

    fn lock_report(&self, now: Timestamp) -> Value {
        let (owner, since) = self.holder(now).cloned().unzip();
        json!({ "held": owner.is_some(), "owner": owner, "since": since })
    }

    /// Takes or gives up the lock, unless another owner holds it. `None` without an owner.
    fn turn_lock(&mut self, take: bool, owner: String, now: Timestamp) -> Option<Value> {
        if owner.is_empty() {
            return None;
        }
        let allowed = self.holder(now).is_none_or(|(holder, _)| *holder == owner);
        if allowed {
            self.lock = take.then_some((owner, now));
        }
        let mut report = self.lock_report(now);
        report[if take { "acquired" } else { "released" }] = json!(allowed);
        Some(report)
    }
}
