//! `writ mcp --compat`. OpenFunction's tools are mostly tested with its import.

use crate::project::{self, JOB, names};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        both_forms_of_propose_are_accepted_for_all_three_types,
        the_servers_form_gets_all_its_faults_at_once,
        only_an_operator_approves_a_change_and_approval_does_not_follow_its_id,
        gather_evidence_runs_a_granted_check_and_refuses_one_more_argument,
        gather_evidence_stops_a_check_at_its_timeout_and_keeps_the_end_of_long_output,
        omh_state_keeps_instances_cancels_and_locks_apart,
        a_call_that_names_no_job_is_refused_when_two_attempts_are_open,
    ]
}

fn payload(kind: &str) -> Value {
    match kind {
        "scheduled_task" => json!({
            "objective": "Tidy", "trigger": { "mode": "cron", "schedule": "0 3 * * *", "timezone": "UTC" },
            "preconditions": [], "actions": [{ "id": "a", "description": "Tidy", "allowed_tools": ["terminal"] }],
            "idempotency": {}, "rollback": {}, "alerting": {}, "acceptance": ["Tidy"],
        }),
        "external_action" => json!({
            "objective": "Tell", "action": { "type": "send", "target": "#ops", "description": "Post" },
            "audience": "team", "channel": "chat", "approval": { "required": true },
            "constraints": ["Once"], "rollback": {}, "acceptance": ["Posted"],
        }),
        _ => json!({
            "objective": "Learn", "scope": { "included": ["a"], "excluded": [] },
            "sources": [{ "type": "doc", "identifier": "d" }],
            "methodology": { "approach": "Read", "allowed_tools": [] },
            "deliverable": { "format": "markdown", "location": "out.md" }, "acceptance": ["Written"],
        }),
    }
}

fn servers_form(kind: &str) -> Value {
    json!({ "payload": { "title": kind, "description": "Needed", "type": kind, "payload": payload(kind) } })
}

fn both_forms_of_propose_are_accepted_for_all_three_types() {
    let writ = Writ::start();
    let mut agent = writ.mcp_as(writ.agent, &["--compat", "hermespec"]);
    for kind in ["scheduled_task", "external_action", "research"] {
        let id =
            agent.call("openspec.propose", servers_form(kind)).has("status", "proposed")["change_id"].clone();
        let change = agent.call("openspec.get_change", json!({ "change_id": id }));
        change.has("type", kind).has("advisory", true).has("payload", payload(kind));

        let readme = json!({
            "change_type": kind, "title": format!("Another {kind}"),
            "artifacts": [{ "path": "notes.md", "purpose": "The plan" }],
            "payload": { "action": "send", "channel": "chat", "message": "Hello" },
        });
        let id = agent.call("openspec.propose", readme).has("status", "proposed")["change_id"].clone();
        agent
            .call("openspec.get_change", json!({ "id": id }))
            .has("type", kind)
            .says("notes.md")
            .says("Hello");
        agent.call("openspec.archive", json!({ "id": id })).has("status", "archived");
    }
    let listed = agent.call("openspec.list_changes", json!({})).ok();
    assert_eq!(
        listed["changes"].as_array().unwrap().iter().filter(|it| it["change_id"].is_string()).count(),
        6
    );
}

fn the_servers_form_gets_all_its_faults_at_once() {
    let writ = Writ::start();
    let mut agent = writ.mcp_as(writ.agent, &["--compat", "hermespec"]);
    let mut form = servers_form("scheduled_task");
    form["payload"]["description"].take();
    form["payload"]["payload"]["trigger"]["timezone"].take();
    form["payload"]["payload"]["actions"] = json!([{ "id": "a" }, 1]);
    let mut refusal = agent.call("openspec.propose", form).refused("invalid_params");
    for fault in [
        "payload.description",
        "trigger.timezone",
        "actions[0].allowed_tools",
        "actions[1]` must be an object",
    ] {
        refusal = refusal.says(fault);
    }
    for form in [json!({}), json!({ "payload": { "type": "research", "payload": 1, "change_id": "x" } })] {
        agent.call("openspec.propose", form).refused("invalid_params");
    }
    agent.call("openspec.list_changes", json!({})).has("changes", json!([]));
}

fn only_an_operator_approves_a_change_and_approval_does_not_follow_its_id() {
    let writ = Writ::start();
    let mut agent = writ.mcp_as(writ.agent, &["--compat", "hermespec"]);
    let listed = agent.request("tools/list", json!({}));
    assert!(
        !names(listed["result"]["tools"].as_array().unwrap()).iter().any(|name| name.contains("approve"))
    );

    let (mut form, own_id) = (servers_form("external_action"), json!({ "change_id": "tell-ops" }));
    form["payload"]["change_id"] = json!("tell-ops");
    let id = agent.call("openspec.propose", form.clone()).ok().text("change_id").to_owned();
    agent.call("openspec.approve", own_id.clone()).refused("not_permitted").says("writ approve");
    agent.call("openspec.reject", own_id.clone()).refused("not_permitted").says("writ reject");
    let change = agent.call("openspec.get_change", own_id.clone()).has("status", "proposed");
    assert!(change["approval"]["latest_event"].is_null());

    writ.terminal(&["approve", &id]).expect("[y/N]").enter("y").wait();
    let change = agent.call("openspec.get_change", own_id.clone()).has("status", "approved");
    let event = &change["approval"]["latest_event"];
    assert!(
        event["type"] == "approval" && event["change_id"] == id && event["timestamp"].is_string(),
        "{event}"
    );
    assert!(event["constraints"].to_string().contains("Once") && event["actor"] != "", "{event}");

    let archive = json!({ "payload": { "change_id": "tell-ops", "actor": "agent" } });
    agent.call("openspec.archive", archive).has("status", "archived");
    form["payload"]["payload"]["audience"] = json!("everyone");
    agent.call("openspec.propose", form).ok();
    agent.call("openspec.get_change", own_id).has("status", "proposed").says("everyone");
}

fn gather_evidence_runs_a_granted_check_and_refuses_one_more_argument() {
    let writ = project::granted();
    let mut agent = writ.mcp_as(writ.agent, &["--compat", "omh"]);
    let gather = |agent: &mut Mcp, commands: &[&str]| {
        agent.call("omh_gather_evidence", json!({ "commands": commands }))
    };
    for other in ["sh check.sh other", "sh", "sh check.sh; id"] {
        gather(&mut agent, &["sh check.sh", other]).refused("unknown_step").says(other);
    }
    gather(&mut agent, &[]).refused("invalid_params");
    gather(&mut agent, &["sh check.sh"; 11]).refused("invalid_params");
    assert_eq!(writ.receipts().len(), 0);

    assert_eq!(
        gather(&mut agent, &["sh check.sh"]).ok().has("all_pass", false)["results"][0]["exit_code"],
        1
    );
    agent.call("work_step", project::fix()).ok();
    let result = json!({ "command": "sh check.sh", "exit_code": 0, "output": "checking\n42\n", "truncated": false, "passed": true });
    gather(&mut agent, &["sh check.sh"]).has("all_pass", true).has("results", json!([result]));
    agent.finish(JOB).has("state", "completed");
}

fn gather_evidence_stops_a_check_at_its_timeout_and_keeps_the_end_of_long_output() {
    let writ = Writ::start();
    writ.grant(
        &(project::job(&writ, "")
            + "[checks.wait]\nrun = ['sleep', '999']\n[checks.loud]\nrun = ['seq', '99999']\n"),
    );
    let mut agent = writ.mcp_as(writ.agent, &["--compat", "omh"]);
    let timed = json!({ "commands": ["sleep 999"], "timeout": 1 });
    agent.call("omh_gather_evidence", timed).has("all_pass", false).says("Stopped after");

    let loud =
        agent.call("omh_gather_evidence", json!({ "commands": vec!["seq 99999"; 10], "truncate": 50_000 }));
    assert!(loud.body.to_string().len() <= writ_protocol::tools::MAX_RESULT);
    let last = &loud.has("all_pass", true)["results"][9];
    assert!(last["truncated"] == true && last["output"].as_str().unwrap().ends_with("\n99999\n"), "{last}");
}

fn omh_state_keeps_instances_cancels_and_locks_apart() {
    let writ = Writ::start();
    let mut agent = writ.mcp_as(writ.agent, &["--compat", "omh"]);
    let mut state = |action: &str, instance: &str, mut more: Value| {
        (more["action"], more["mode"], more["instance_id"]) =
            (json!(action), json!("ralph"), json!(instance));
        agent.call("omh_state", more)
    };
    let data = json!({ "active": true, "phase": "fix", "iteration": 2 });
    state("write", "a", json!({ "data": data })).ok();
    state("read", "a", json!({})).has("exists", true).has("data", data).has("stale", false);
    state("read", "b", json!({})).has("exists", false);
    state("check", "a", json!({})).has("active", true).has("phase", "fix").has("iteration", 2);
    state("cancel", "a", json!({ "reason": "Enough" })).ok();
    state("cancel_check", "a", json!({})).has("cancelled", true).has("reason", "Enough");
    state("cancel_check", "b", json!({})).has("cancelled", false);
    state("lock", "a", json!({ "session_id": "one" })).ok();
    state("lock_check", "a", json!({})).says("one");
    state("clear", "a", json!({})).ok();
    state("read", "a", json!({})).has("exists", false);

    for role in writ_protocol::roles::ALL {
        agent
            .call("omh_state", json!({ "action": "load_role", "role": role.name }))
            .has("prompt", role.prompt);
    }
    agent
        .call("omh_state", json!({ "action": "read", "name": "ralph" }))
        .refused("invalid_params")
        .says("mode");
}

fn a_call_that_names_no_job_is_refused_when_two_attempts_are_open() {
    let writ = project::granted();
    writ.grant_in(&writ.new_workspace("other"), "id = 'other'\nworkspace = '.'\nchecks.ok.run = ['true']");
    let mut agent = writ.mcp_as(writ.agent, &["--compat", "openfunction"]);
    agent.start(JOB).ok();
    agent.start("other").ok();
    agent
        .call("of_work_finish", json!({ "disposition": "release" }))
        .refused("invalid_params")
        .says("workItemId");
    agent
        .call("of_work_finish", json!({ "disposition": "release", "workItemId": "other" }))
        .has("state", "released");
    agent.call("of_work_status", json!({})).has("job", JOB).has("state", "running");
}
