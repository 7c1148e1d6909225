//! HermeSpec's `openspec.*` tools, over contracts. Its server and its README spell the arguments
//! differently, and both spellings are in use.

use super::{Alias, Arg, Reply, ask, items, word};
use crate::Caller;
use serde_json::{Value, json};
use writ_protocol::{Code, Refusal, text};

const CHANGE: [Arg; 3] = [
    Arg("change_id", "string", false, "The change's id"),
    Arg("id", "string", false, "The same as change_id"),
    Arg("payload", "object", false, "The same as {change_id}"),
];

pub const ALIASES: &[Alias] = &[
    Alias {
        name: "openspec.propose",
        description: "Propose a change for the operator to approve. Give either {payload: {title, description, \
            type, payload}} or {change_type, title, artifacts, payload}. Without `job` it is only advisory.",
        tool: "contract_propose",
        args: &[
            Arg("payload", "object", false, "The whole proposal; or, beside change_type, its details"),
            Arg("change_type", "string", false, "external_action, scheduled_task or research"),
            Arg("title", "string", false, "One line"),
            Arg("artifacts", "objects", false, "Each is {path, purpose}"),
            Arg("job", "string", false, "A job file, as for contract_propose: what writ is to enforce"),
        ],
    },
    Alias {
        name: "openspec.get_change",
        description: "Show a change. Act only when status is `approved`, within approval.latest_event's constraints.",
        tool: "contract_get",
        args: &CHANGE,
    },
    Alias {
        name: "openspec.list_changes",
        description: "List your changes.",
        tool: "contract_list",
        args: &[],
    },
    Alias {
        name: "openspec.archive",
        description: "Withdraw a change, or close one whose work is over.",
        tool: "contract_archive",
        args: &CHANGE,
    },
];

/// What the server's form requires in each type's payload. `[]` stands for every item of a list.
const REQUIRED: [(&str, &str); 3] = [
    (
        "scheduled_task",
        "objective trigger.mode trigger.schedule trigger.timezone preconditions actions.[].id \
        actions.[].description actions.[].allowed_tools idempotency rollback alerting acceptance",
    ),
    (
        "external_action",
        "objective action.type action.target action.description audience channel approval.required \
        constraints rollback acceptance",
    ),
    (
        "research",
        "objective scope.included scope.excluded sources.[].type sources.[].identifier methodology.approach \
        methodology.allowed_tools deliverable.format deliverable.location acceptance",
    ),
];

/// How many of the newest changes are searched for an id that the proposer chose.
const MAX_SEARCHED: usize = 50;

pub fn operators_only(name: &str) -> Option<Value> {
    let verb = name.strip_prefix("openspec.").filter(|verb| matches!(*verb, "approve" | "reject"))?;
    let next = format!("Ask the operator to run `writ inbox`, then `writ {verb} ID`.");
    Some(Refusal::new(Code::NotPermitted, format!("Only an operator can {verb} a change."), next).to_result())
}

pub async fn call(caller: &Caller<'_>, alias: &Alias, arguments: &Value) -> Reply {
    match alias.tool {
        "contract_propose" => {
            let proposal = proposal(arguments).map_err(|faults| alias.wrong(&faults))?;
            ask(caller, alias.tool, proposal).await.map(with_change_id)
        }
        "contract_list" => ask(caller, alias.tool, json!({})).await.map(changes),
        _ => {
            let ids = [&arguments["change_id"], &arguments["id"], &arguments["payload"]["change_id"]];
            let id = ids.into_iter().find_map(Value::as_str);
            let contract =
                find(caller, id.ok_or_else(|| alias.wrong(&["`change_id` is missing".to_owned()]))?).await?;
            if alias.tool == "contract_get" {
                return Ok(with_approval(contract));
            }
            ask(caller, alias.tool, json!({ "contract": contract["contract"] })).await.map(with_change_id)
        }
    }
}

/// The arguments of `contract_propose`, from either form.
fn proposal(arguments: &Value) -> Result<Value, Vec<String>> {
    let given = &arguments["payload"];
    let job = if arguments["job"].is_null() { &given["job"] } else { &arguments["job"] };
    if !arguments["change_type"].is_null() || !arguments["title"].is_null() {
        let mut payload = given.clone();
        if !arguments["artifacts"].is_null() {
            payload["artifacts"] = arguments["artifacts"].clone();
        }
        let purposes: Vec<_> = items(&arguments["artifacts"])
            .iter()
            .filter_map(|artifact| artifact["purpose"].as_str())
            .collect();
        let (kind, title) = (&arguments["change_type"], &arguments["title"]);
        let reason =
            if purposes.is_empty() { word(title).to_owned() } else { text::clip(&purposes.join("; "), 3900) };
        return Ok(json!({ "type": kind, "title": title, "reason": reason, "job": job, "payload": payload }));
    }

    let mut faults = Vec::new();
    for key in ["title", "description", "type", "payload"] {
        missing(given, "payload", &[key], &mut faults);
    }
    match REQUIRED.iter().find(|(kind, _)| given["type"] == *kind) {
        Some((_, paths)) => paths.split_whitespace().for_each(|path| {
            missing(&given["payload"], "payload.payload", &path.split('.').collect::<Vec<_>>(), &mut faults);
        }),
        None => faults.push("`payload.type` must be scheduled_task, external_action or research".to_owned()),
    }
    let mut payload = given["payload"].clone();
    if given["type"] == "external_action" && payload["approval"]["required"] == false {
        faults.push("`payload.payload.approval.required` must be true".to_owned());
    }
    if !faults.is_empty() {
        return Err(faults);
    }
    if given["change_id"].is_string() {
        payload["change_id"] = given["change_id"].clone();
    }
    let (kind, title, reason) = (&given["type"], &given["title"], &given["description"]);
    Ok(json!({ "type": kind, "title": title, "reason": reason, "job": job, "payload": payload }))
}

/// Notes, once, the first place along `path` at which `value` falls short. `at` is its own name.
fn missing(value: &Value, at: &str, path: &[&str], faults: &mut Vec<String>) {
    let fault = match (value, path) {
        (Value::Null, _) => format!("`{at}` is missing"),
        (_, []) => return,
        (Value::Array(items), ["[]", rest @ ..]) => {
            let each = items.iter().take(100).enumerate();
            return each.for_each(|(index, item)| missing(item, &format!("{at}[{index}]"), rest, faults));
        }
        (_, ["[]", ..]) => format!("`{at}` must be a list"),
        (Value::Object(_), [key, rest @ ..]) => {
            return missing(&value[key], &format!("{at}.{key}"), rest, faults);
        }
        _ => format!("`{at}` must be an object"),
    };
    if !faults.contains(&fault) {
        faults.push(fault);
    }
}

/// By writ's id, or else by the proposer's own. That one names the newest proposal that gave it,
/// so new content under an old id is not approved.
async fn find(caller: &Caller<'_>, id: &str) -> Reply {
    let unknown = match ask(caller, "contract_get", json!({ "contract": id })).await {
        Err(refusal) if refusal["code"] == "not_found" => refusal,
        found => return found,
    };
    let listed = ask(caller, "contract_list", json!({})).await?;
    for entry in items(&listed["contracts"]).iter().take(MAX_SEARCHED) {
        let contract = ask(caller, "contract_get", json!({ "contract": entry["contract"] })).await?;
        if contract["payload"]["change_id"] == id {
            return Ok(contract);
        }
    }
    Err(unknown)
}

fn with_change_id(mut contract: Value) -> Value {
    contract["change_id"] = contract["contract"].clone();
    contract
}

fn changes(mut listed: Value) -> Value {
    let contracts = listed.as_object_mut().and_then(|all| all.remove("contracts")).unwrap_or_default();
    let rename = |mut entry: Value| {
        entry["change_id"] = entry.as_object_mut().and_then(|all| all.remove("contract")).unwrap_or_default();
        entry
    };
    listed["changes"] = items(&contracts).iter().cloned().map(rename).collect();
    listed
}

/// Adds the event that HermeSpec's skill reads before it acts.
fn with_approval(contract: Value) -> Value {
    let mut change = with_change_id(contract);
    let kind = match word(&change["status"]) {
        "approved" => Some("approval"),
        "rejected" => Some("rejection"),
        _ => None,
    };
    let approvers: Vec<_> = items(&change["approvers"]).iter().map(writ_protocol::params::word).collect();
    let event = kind.map(|kind| {
        json!({
            "type": kind,
            "event_id": format!("{}-{kind}", word(&change["contract"])),
            "change_id": change["contract"],
            "actor": approvers.join(", "),
            "channel": "writ",
            "timestamp": change["decided_at"],
            "scope": change["job"],
            "reason": change["note"],
            "constraints": change["constraints"],
            "expiration": change["expiration"],
        })
    });
    change["approval"] = json!({ "latest_event": event });
    // The payload is the proposer's own, so it is what can best be spared.
    for spared in ["payload", "constraints", "note"] {
        if change.to_string().len() > writ_protocol::tools::MAX_RESULT {
            change[spared] = Value::Null;
        }
    }
    change
}
