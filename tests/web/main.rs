//! The owner's page and passkeys: in a real browser, and against whoever would go around them.

mod assertions;
mod browser;
mod http;
mod journeys;
mod passkeys;
mod required;
mod reviewer;
mod text;

use std::process::ExitCode;
use writ_testkit::*;

const JOB: &str = "j";
const FILE: &str = "id = 'j'\nworkspace = '.'\nwrite = ['src/**']\nchecks.ok.run = ['true']";

fn main() -> ExitCode {
    let modules = [
        journeys::tests(),
        assertions::tests(),
        http::tests(),
        passkeys::tests(),
        required::tests(),
        reviewer::tests(),
        text::tests(),
    ];
    run(env!("CARGO_BIN_EXE_writ"), modules)
}

/// An instance with its page, an operator who has signed in, and an agent at work on [`JOB`].
fn at_work() -> (Writ, Visitor, Mcp) {
    let writ = Writ::start();
    writ.enable_page();
    writ.grant(FILE);
    let (owner, mut agent) = (writ.enrol(writ.operator, "phone"), writ.mcp());
    agent.start(JOB).ok();
    (writ, owner, agent)
}

/// Gives the id of a request to write at `path`.
#[track_caller]
fn request(agent: &mut Mcp, path: &str) -> String {
    let asked = agent.call("work_request", json!({ "job": JOB, "reason": "It is needed", "write": [path] }));
    asked.ok().text("request").to_owned()
}

#[track_caller]
fn propose(agent: &mut Mcp, job: &str) -> String {
    let proposal =
        json!({ "type": "external_action", "title": "A job", "reason": "It is needed", "job": job });
    agent.call("contract_propose", proposal).ok().text("contract").to_owned()
}

#[track_caller]
fn ask(agent: &mut Mcp, question: &str) -> String {
    agent.call("ask_owner", json!({ "question": question, "wait": 0 })).ok().text("question").to_owned()
}

fn write(agent: &mut Mcp, path: &str) -> Reply {
    agent.step(JOB, "file.write", json!({ "path": path, "content": "new" }))
}

fn inbox(writ: &Writ) -> Vec<Value> {
    writ.run_as(writ.owner(), &["--json", "inbox"]).ok().json().as_array().unwrap().clone()
}

/// How many grants, acceptances and decisions the issuer has ever signed.
fn signed(writ: &Writ) -> usize {
    let record =
        std::fs::read_to_string(writ.layout.issuer_private().join("signed.jsonl")).unwrap_or_default();
    let kinds = record.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["kind"].take());
    kinds.filter(|kind| ["grant", "acceptance", "confirmation"].iter().any(|signed| kind == signed)).count()
}

fn pages_uid(writ: &Writ) -> u32 {
    writ.layout.instance().unwrap().web.unwrap().account.uid
}

/// Each request with which an operator has the issuer sign or change something.
fn to_the_issuer(writ: &Writ, operator: u32) -> Vec<Value> {
    let grant = writ.run_as(0, &["--json", "grants", "show", JOB]).ok().json();
    let (job, digest) = (&grant["payload"]["job"], &grant["digest"]);
    vec![
        json!({ "sign": { "job": job, "digest": digest, "complete": true } }),
        json!({ "sign_trial": { "job": job, "live": false } }),
        json!({ "accept": { "attempt": "a-1", "digest": digest } }),
        json!("rotate"),
        json!({ "invite": { "operator": operator } }),
        json!({ "remove_passkey": { "id": writ.layout.passkeys().unwrap().passkeys[0].id } }),
    ]
}

/// Each request with which an operator has the broker do more than show or stop something. An item must be waiting.
fn to_the_broker(writ: &Writ) -> Vec<Value> {
    let grant = writ.run_as(0, &["grants", "show", JOB, "--envelope"]).ok().json();
    let job = writ.run_as(0, &["--json", "grants", "show", JOB]).ok().json()["payload"]["job"].take();
    let (item, name) = (inbox(writ).remove(0), writ.agent.to_string());
    let change = |change: Value| json!({ "change_agent": { "name": name, "change": change } });
    vec![
        json!({ "prepare": { "job": job } }),
        json!({ "register": { "grant": grant, "completion": null, "proposal": null } }),
        json!({ "try": { "grant": grant, "target": { "check": "ok" }, "params": {} } }),
        json!({ "undo": { "id": JOB } }),
        json!({ "resolve": { "execution": "x-1", "applied": false } }),
        json!({ "give_up": { "execution": "x-1" } }),
        json!({ "release": { "job": JOB } }),
        json!({ "pause": { "job": null, "paused": false } }),
        json!({ "approve": { "item": { "id": item["id"], "digest": item["digest"] }, "acceptance": null, "note": "yes" } }),
        json!({ "reject": { "id": item["id"], "reason": "no" } }),
        change(json!("resume")),
        change(json!("rotate")),
        change(json!({ "mode": "full" })),
        json!({ "preset_mode": { "name": "new", "mode": "full" } }),
        json!({ "set_secret": { "name": "s", "value": "a secret value", "receivers": [] } }),
        json!({ "remove_secret": { "name": "s" } }),
        json!({ "logout": { "name": "s", "ca": null } }),
        json!({ "run": { "job": JOB } }),
        json!({ "forget": { "job": JOB } }),
        json!("rotate_key"),
        json!("backup"),
        json!("test_notification"),
    ]
}
