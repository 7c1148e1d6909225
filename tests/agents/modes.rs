//! Several agents on one machine, and what each may ask for.

use writ_ipc::client::Door;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        agents_are_blind_to_each_other,
        the_broker_enforces_a_mode_and_a_flag_only_narrows_it,
        an_agent_is_paused_revoked_and_rotated,
    ]
}

const JOB: &str = "id = 'j'\ntitle = 'A job'\nworkspace = '.'\nsteps.say.run = ['echo', 'private']\n";

fn name(writ: &Writ, uid: u32) -> String {
    let agents = writ.json(&["agents", "list"]);
    let agent = agents.as_array().unwrap().iter().find(|agent| agent["uid"] == uid).unwrap();
    agent["name"].as_str().unwrap().to_owned()
}

fn proposal() -> Value {
    json!({ "type": "research", "title": "t", "reason": "r", "payload": { "a": 1 } })
}

fn note(action: &str) -> Value {
    json!({ "action": action, "name": "n", "data": { "a": 1 } })
}

fn agents_are_blind_to_each_other() {
    needs::root();
    let writ = Setup { agents: 2, ..Setup::default() }.start();
    let names = [name(&writ, writ.agents[0]), name(&writ, writ.agents[1])];
    let (mut one, mut two) = (writ.mcp_as(writ.agents[0], &[]), writ.mcp_as(writ.agents[1], &[]));
    writ.grant(&format!("agent = '{}'\n{JOB}", names[0]));
    one.start("j").ok();
    let said = one.step("j", "say", json!({})).ok();
    let contract = one.call("contract_propose", proposal()).ok();
    one.call("state", note("write")).ok();

    two.call("work_list", json!({})).has("jobs", json!([]));
    two.start("j").refused("unknown_job");
    two.start(&format!("../{}/j", names[0])).refused("unknown_job");
    two.call("contract_list", json!({})).has("contracts", json!([]));
    two.call("contract_archive", json!({ "contract": contract["contract"] })).refused("not_found");
    two.call("state", note("read")).has("exists", false);

    // The same id names another job for the second agent.
    writ.grant_in(&writ.new_workspace("other"), &format!("agent = '{}'\n{JOB}", names[1]));
    let artifact = json!({ "job": "j", "artifact": said["execution"] });
    two.call("work_artifact_read", artifact.clone()).refused("not_found");
    one.call("work_artifact_read", artifact).has("text", "private\n");
    writ.run(&["pause", "j"]).fails("Several agents");
    writ.run(&["pause", &format!("{}/j", names[1])]).ok();
    two.start("j").refused("paused");
    one.step("j", "say", json!({})).ok();
}

fn the_broker_enforces_a_mode_and_a_flag_only_narrows_it() {
    let writ = Writ::start();
    writ.grant(JOB);
    // Whether it may: look, run, ask, propose, read state, write state.
    let allowed = |flag: &str| {
        let mut agent = writ.mcp_as(writ.agent, &["--mode", flag]);
        let calls = [
            ("work_list", json!({})),
            ("work_start", json!({ "job": "j" })),
            ("ask_owner", json!({ "question": "?", "wait": 0 })),
            ("contract_propose", proposal()),
            ("state", note("read")),
            ("state", note("write")),
        ];
        calls.map(|(tool, arguments)| u8::from(agent.call(tool, arguments)["ok"] == true))
    };
    assert_eq!(allowed("full"), [1, 1, 1, 1, 1, 1]);
    assert_eq!(allowed("observer"), [1, 0, 0, 0, 1, 0]);
    writ.run(&["agents", "mode", &name(&writ, writ.agent), "runner"]).ok();
    assert_eq!(allowed("full"), [1, 1, 1, 0, 0, 0]);
    assert_eq!(allowed("observer"), [1, 0, 0, 0, 0, 0]);
    writ.run(&["agents", "mode", &name(&writ, writ.agent), "observer"]).ok();
    assert_eq!(allowed("full"), [1, 0, 0, 0, 1, 0]);

    assert_eq!(writ.run_as(writ.agent, &["mcp", "--mode", "root"]).code, Some(2));
    let call = json!({ "tool": "work_list", "arguments": {}, "call_id": null, "mode": "root" });
    writ.connect_as(writ.agent, Door::Agent).call::<Value>(&call).unwrap_err();
}

fn an_agent_is_paused_revoked_and_rotated() {
    let writ = Writ::start();
    let change = |verb: &str| writ.run(&["agents", verb, &name(&writ, writ.agent)]).ok();
    let mut agent = writ.mcp();
    writ.grant(JOB);
    agent.start("j").ok();
    let listed = writ.json(&["agents", "list"])[0].clone();
    assert!(
        listed["live_grants"] == 1 && listed["last_seen"].is_string() && listed["next_expiry"].is_string()
    );

    change("pause");
    agent.step("j", "say", json!({})).refused("paused");
    agent.call("contract_propose", proposal()).refused("paused");
    change("resume");
    agent.step("j", "say", json!({})).ok();

    let (file, preview) = (writ.workspace.job_file(JOB), writ.home(writ.operator).path("preview"));
    let prepared = writ.json(&["prepare", file.to_str().unwrap(), "--out", preview.to_str().unwrap()]);
    change("rotate");
    agent.step("j", "say", json!({})).refused("grant_revoked").says("generation");
    let digest = prepared["digest"].as_str().unwrap();
    writ.run(&["authorize", "--preview", preview.to_str().unwrap(), "--digest", digest]).fails("generation");
    writ.grant(JOB);
    agent.start("j").ok();

    change("revoke");
    change("revoke");
    agent.call("work_list", json!({})).refused("grant_revoked");
    change("rotate");
    agent.start("j").refused("grant_revoked");
    agent.call("work_list", json!({})).ok();
}
