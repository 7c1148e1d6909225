//! Proposals and questions.

use crate::{approve, events, inbox};
use writ_ipc::client::Door;
use writ_protocol::{Code, operator::Request};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_proposal_runs_only_once_signed_and_archiving_ends_its_grant,
        other_content_under_an_approved_title_is_not_approved,
        a_revision_replaces_what_the_operator_was_about_to_approve,
        nothing_on_the_agents_socket_approves,
        all_faults_come_back_at_once_and_none_is_about_a_file,
        an_advisory_proposal_says_so_needs_its_approvers_and_expires,
        a_rejection_reaches_the_agent_with_its_reason,
        a_question_is_asked_once_and_answered,
        a_flood_meets_its_limits_and_the_inbox_stays_usable,
    ]
}

fn job(writ: &Writ, write: &str) -> String {
    format!(
        "id = 'j'\ntitle = 'A job'\nworkspace = {:?}\nwrite = ['{write}']\nchecks.ok.run = ['true']",
        writ.workspace.root
    )
}

#[track_caller]
fn propose(agent: &mut Mcp, title: &str, job: &str) -> Reply {
    agent.call(
        "contract_propose",
        json!({ "type": "external_action", "title": title, "reason": "needed", "job": job }),
    )
}

#[track_caller]
fn advise(agent: &mut Mcp, title: &str, payload: Value) -> Reply {
    agent.call(
        "contract_propose",
        json!({ "type": "research", "title": title, "reason": "needed", "payload": payload }),
    )
}

#[track_caller]
fn about(agent: &mut Mcp, tool: &str, contract: &Reply) -> Reply {
    agent.call(tool, json!({ "contract": contract["contract"] }))
}

fn a_proposal_runs_only_once_signed_and_archiving_ends_its_grant() {
    let writ = Writ::start();
    let mut agent = writ.mcp();
    let contract =
        propose(&mut agent, "Fix", &job(&writ, "a")).has("status", "proposed").has("advisory", false);
    propose(&mut agent, "Fix", &job(&writ, "a")).has("contract", contract.text("contract"));
    agent.start("j").refused("unknown_job");

    let poll = agent.send("contract_get", json!({ "contract": contract["contract"], "wait": 100 }));
    approve(&writ, writ.operator, contract.text("contract"), &["--complete"]).ok();
    assert_eq!(agent.read(poll).has("status", "approved")["constraints"]["write"], json!(["a"]));
    agent.start("j").ok();
    about(&mut agent, "contract_archive", &contract).refused("busy");
    agent.verify("j").has("passed", true);
    agent.finish("j").has("state", "completed");
    about(&mut agent, "contract_archive", &contract).has("status", "archived");
    agent.start("j").refused("grant_revoked");
    for kind in ["contract_proposed", "contract_approved", "contract_archived"] {
        assert_eq!(events(&writ, kind).len(), 1, "{kind}");
    }
}

fn other_content_under_an_approved_title_is_not_approved() {
    let writ = Writ::start();
    let mut agent = writ.mcp();
    let first = propose(&mut agent, "Fix", &job(&writ, "a"));
    approve(&writ, writ.operator, first.text("contract"), &[]).ok();
    about(&mut agent, "contract_archive", &first).has("status", "archived");

    for write in ["**", "a"] {
        let again = propose(&mut agent, "Fix", &job(&writ, write)).has("status", "proposed");
        assert_ne!(again["contract"], first["contract"]);
        agent.start("j").refused("grant_revoked");
    }
}

fn a_revision_replaces_what_the_operator_was_about_to_approve() {
    let writ = Writ::start();
    let mut agent = writ.mcp();
    let first = propose(&mut agent, "Fix", &job(&writ, "a"));
    let seen = writ.json(&["inbox", first.text("contract")])["digest"].as_str().unwrap().to_owned();
    let second = propose(&mut agent, "Fix", &job(&writ, "**"));
    for contract in [&first, &second] {
        assert_eq!(writ.run(&["approve", contract.text("contract"), "--digest", &seen]).code, Some(1));
    }
    assert_eq!(writ.json(&["grants", "list"]), json!([]));
    assert_eq!(inbox(&writ).len(), 1);
    assert_eq!(inbox(&writ)[0]["waiting"]["proposal"]["revises"]["job"], job(&writ, "a"));
}

fn nothing_on_the_agents_socket_approves() {
    let writ = Writ::start();
    let mut agent = writ.mcp();
    let contract = advise(&mut agent, "Look", json!({ "status": "approved" })).has("status", "proposed");
    let item = json!({ "id": contract["contract"], "digest": inbox(&writ)[0]["digest"] });
    let request = Request::Approve {
        item: serde_json::from_value(item).unwrap(),
        acceptance: None,
        note: None,
        landing: Default::default(),
    };
    let refusal = writ.connect_as(writ.agent, Door::Agent).call::<Value>(&request).unwrap_err();
    assert_eq!(refusal.code, Code::InvalidRequest);
    for tool in ["contract_approve", "approve"] {
        let call = json!({ "tool": tool, "arguments": { "contract": contract["contract"] }, "call_id": null, "mode": "full" });
        assert_eq!(
            writ.connect_as(writ.agent, Door::Agent).call::<Value>(&call).unwrap()["code"],
            "unknown_tool"
        );
    }
    about(&mut agent, "contract_get", &contract).has("status", "proposed");

    // The very same request does approve on the operator's socket.
    writ.connect_as(writ.operator, Door::Operator).call::<Value>(&request).unwrap();
    about(&mut agent, "contract_get", &contract).has("status", "approved");
}

fn all_faults_come_back_at_once_and_none_is_about_a_file() {
    let writ = Writ::start();
    let mut agent = writ.mcp();
    let wrong = "id = 'j'\ntitle = 't'\nworkspace = '/w'\nwrit = []\nexpires = 'soon'\nsteps.a.run = []";
    propose(&mut agent, "Fix", wrong).refused("invalid_job").says("line 4").says("line 5").says("line 6");
    let research = json!({ "type": "research", "title": "t", "reason": "r", "job": job(&writ, "src/**") });
    agent.call("contract_propose", research).refused("invalid_job").says("deliverable");
    assert!(inbox(&writ).is_empty());

    let mut answer = |path: &std::path::Path| {
        let mut body =
            propose(&mut agent, "Fix", &format!("id = 'j'\ntitle = 't'\nworkspace = {path:?}")).ok().body;
        body.as_object_mut()
            .unwrap()
            .retain(|name, _| !["contract", "proposed_at", "expiration"].contains(&name.as_str()));
        body
    };
    assert_eq!(answer(&writ.layout.issuer_private()), answer(&writ.scratch.join("nothing")));
}

fn an_advisory_proposal_says_so_needs_its_approvers_and_expires() {
    needs::root();
    let writ = Setup { operators: 2, ..Setup::default() }.start();
    let mut agent = writ.mcp();
    let contract =
        advise(&mut agent, "Look", json!({ "approval": { "minimum_approvers": 2 } })).has("advisory", true);
    writ.run(&["inbox"]).ok().says("advisory");
    for _ in 0..2 {
        approve(&writ, writ.operators[0], contract.text("contract"), &[]).ok();
        about(&mut agent, "contract_get", &contract).has("status", "proposed");
    }
    approve(&writ, writ.operators[1], contract.text("contract"), &[]).ok();
    about(&mut agent, "contract_get", &contract).has("status", "approved").has("advisory", true);
    assert_eq!(events(&writ, "contract_approved")[0]["data"]["advisory"], true);
    assert_eq!(writ.json(&["grants", "list"]), json!([]));
    writ.shift_clock(7 * 86_400);
    about(&mut agent, "contract_get", &contract).has("status", "expired");
}

fn a_rejection_reaches_the_agent_with_its_reason() {
    let writ = Writ::start();
    let mut agent = writ.mcp();
    let contract = propose(&mut agent, "Fix", &job(&writ, "**"));
    writ.run(&["reject", contract.text("contract"), "--reason", "too wide"]).ok();
    about(&mut agent, "contract_get", &contract).has("status", "rejected").has("note", "too wide");
    assert_eq!(agent.call("contract_list", json!({}))["contracts"][0]["status"], "rejected");
}

fn a_question_is_asked_once_and_answered() {
    let writ = Writ::start();
    let mut agent = writ.mcp();
    let asked = agent.call("ask_owner", json!({ "question": "Which?", "wait": 0 })).has("status", "waiting");
    writ.restart();
    let poll = agent.send("ask_owner", json!({ "question": "Which?", "wait": 100 }));
    approve(&writ, writ.operator, asked.text("question"), &["--answer", "The first"]).ok();
    agent.read(poll).has("status", "answered").has("answer", "The first");
    assert_eq!(events(&writ, "question_asked").len(), 1);
}

fn a_flood_meets_its_limits_and_the_inbox_stays_usable() {
    let writ = Writ::start();
    let mut agent = writ.mcp();
    let mut taken = (0, 0);
    for n in 0..200 {
        taken.0 += u32::from(advise(&mut agent, &format!("Look {n}"), json!({ "n": n }))["ok"] == true);
        taken.1 += u32::from(
            agent.call("ask_owner", json!({ "question": format!("{n}?"), "wait": 0 }))["ok"] == true,
        );
    }
    assert_eq!((taken, inbox(&writ).len()), ((20, 20), 40));
    advise(&mut agent, "One more", json!({ "n": 0 })).refused("limit_reached").says("20");

    // Revising takes no place in the inbox, and has a limit of its own.
    let revised =
        (0..100).filter(|n| advise(&mut agent, "Look 0", json!({ "revision": n }))["ok"] == true).count();
    assert_eq!((revised, inbox(&writ).len()), (40, 40));
    assert!(events(&writ, "refused").len() < 400, "refusals are recorded without limit");

    writ.run(&["reject", "--from", inbox(&writ)[0]["agent"].as_str().unwrap(), "--reason", "stop"]).ok();
    assert!(inbox(&writ).is_empty());
}
