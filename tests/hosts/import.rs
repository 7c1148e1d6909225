//! `writ import openfunction`, and the imported job under `--compat openfunction`.

use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        an_imported_fixture_is_corrected_and_completed_through_the_older_tools,
        a_verifier_is_bound_by_content_inside_the_workspace_and_outside,
        a_module_catalog_gives_the_rest_of_the_job_and_says_what_is_missing,
        a_wrong_profile_or_an_existing_file_writes_nothing,
    ]
}

const CORRECTED: &str = r#"{"status": "corrected", "value": 1}"#;
const VERIFIER: &str = "const it = JSON.parse(require('fs').readFileSync(process.argv[2]));
process.exit(it.status === 'corrected' && it.value === 1 ? 0 : 1);\n";

fn profile(writ: &Writ) -> Value {
    writ.workspace.write("data/fixture.json", r#"{"status": "needs_correction", "value": 0, "kept": "yes"}"#);
    writ.workspace.write("verify.cjs", VERIFIER);
    let contract = json!({
        "version": 1, "profile": "local", "actions": ["inspect", "correct"], "roots": ["."],
        "include": ["data/**"], "exclude": [".env"], "acceptanceCriteria": ["The \"fixture\"\nis corrected"],
    });
    let check = json!({
        "id": "fixture-check", "kind": "test", "specDigest": "d", "environment": "local",
        "required": true, "timeoutMs": 90_500,
    });
    let plan = json!({ "id": "p", "version": 1, "state": "approved", "steps": [check] });
    let item = json!({ "workItemId": "WI-1", "contract": contract, "plan": plan });
    json!({
        "schemaVersion": 1, "workspaceRoot": writ.workspace.root, "dataDir": "/unused", "grantDir": "/unused",
        "backend": { "kind": "local", "backendId": "b", "workspaceId": "w", "workItems": [item] },
        "stepCatalog": { "kind": "fixture", "fixturePath": "data/fixture.json", "verifierPath": "verify.cjs" },
        "limits": { "maxAttempts": 2, "maxDurationMs": 600_000, "maxActions": 20, "maxOutputBytes": 65_536 },
        "grantTtlMs": 3_600_000, "leaseSeconds": 300,
    })
}

fn import(writ: &Writ, profile: &Value) -> Output {
    writ.workspace.write("profile.json", profile.to_string());
    writ.run(&["import", "openfunction", "profile.json"])
}

/// An instance whose commands find a Node that is outside the system directories.
fn with_node() -> Writ {
    let mut path = crate::host::installed("node/bin").into_os_string();
    path.push(":/usr/bin:/bin");
    Setup { env: vec![("PATH".into(), path)], ..Setup::default() }.start()
}

fn started(writ: &Writ, profile: &Value) -> Mcp {
    import(writ, profile).ok().says("WI-1.toml");
    writ.authorize(writ.operator, &writ.workspace.path("WI-1.toml"), true).ok();
    let mut agent = writ.mcp_as(writ.agent, &["--compat", "openfunction"]);
    agent.call("of_work_status", json!({})).refused("not_running");
    agent.call("of_work_prepare", json!({ "workItemId": "WI-1" })).has("granted", true);
    agent.call("of_work_start", json!({ "workItemId": "WI-1" })).has("state", "running");
    agent
}

fn verify(agent: &mut Mcp) -> Reply {
    agent.call("of_work_verify", json!({ "stepId": "fixture-check" }))
}

fn an_imported_fixture_is_corrected_and_completed_through_the_older_tools() {
    let writ = with_node();
    let mut agent = started(&writ, &profile(&writ));
    let job = writ.workspace.read("WI-1.toml");
    for line in
        ["expires = \"1h\"", "attempts = 2", "duration = \"10m\"", "lease = \"5m\"", "timeout = \"1m31s\""]
    {
        assert!(job.contains(line), "no {line} in {job}");
    }
    verify(&mut agent).has("passed", false);

    let inspected = agent.call("of_work_step", json!({ "stepKey": "inspect" })).ok();
    assert_eq!(inspected["result"]["fixture"]["status"], "needs_correction");
    let mut correct = |digest: &Value| {
        agent.call("of_work_step", json!({ "stepKey": "correct", "params": { "expectedDigest": digest } }))
    };
    correct(&json!("0".repeat(64))).has("outcome", "failed").says("stale");
    correct(&inspected["result"]["expectedDigest"]).ok().has("changed", json!(["data/fixture.json"]));
    let fixture: Value = serde_json::from_str(&writ.workspace.read("data/fixture.json")).unwrap();
    assert_eq!(fixture, json!({ "status": "corrected", "value": 1, "kept": "yes" }));

    // The current attempt is the broker's to know, so a new front end finds it.
    writ.restart();
    let mut agent = writ.mcp_as(writ.agent, &["--compat", "openfunction"]);
    agent.call("of_work_reconcile", json!({})).has("state", "running");
    agent.call("of_work_artifact_read", json!({ "artifactId": "none" })).refused("not_found");
    verify(&mut agent).has("passed", true);
    agent.call("of_work_finish", json!({})).has("state", "completed");
    agent.call("of_work_status", json!({})).has("state", "completed");
}

fn a_verifier_is_bound_by_content_inside_the_workspace_and_outside() {
    let writ = with_node();
    let mut excluding = profile(&writ);
    excluding["backend"]["workItems"][0]["contract"]["exclude"] = json!(["*.cjs"]);
    excluding["backend"]["workItems"][0]["plan"]["steps"] = json!([]);
    let mut agent = started(&writ, &excluding);
    writ.workspace.write("data/fixture.json", CORRECTED);
    verify(&mut agent).has("passed", true);
    writ.workspace.write("verify.cjs", "");
    verify(&mut agent).refused("pin_changed");

    let writ = with_node();
    let (mut profile, elsewhere) = (profile(&writ), writ.new_workspace("elsewhere"));
    profile["stepCatalog"]["verifierPath"] =
        json!(elsewhere.write("verify.cjs", VERIFIER).path("verify.cjs"));
    let mut agent = started(&writ, &profile);
    writ.workspace.write("data/fixture.json", CORRECTED);
    verify(&mut agent).has("passed", true);
    elsewhere.write("verify.cjs", "");
    verify(&mut agent).has("passed", false).says("FAILED");
}

fn a_module_catalog_gives_the_rest_of_the_job_and_says_what_is_missing() {
    let writ = Writ::start();
    let mut profile = profile(&writ);
    profile["stepCatalog"] = json!({ "kind": "module", "modulePath": "steps.mjs" });
    profile["backend"]["workItems"][0]["humanReviewRequired"] = json!(true);
    import(&writ, &profile).ok().says("cannot be imported").says("`fixture-check` needs its `run`");
    writ.run(&["prepare", "WI-1.toml"]).fails("fixture-check");

    let job = writ.workspace.read("WI-1.toml");
    assert!(job.contains("review = true") && job.contains(r#"hide = [".env"]"#), "{job}");
    writ.workspace.write("WI-1.toml", job.replace("run = []", "run = ['true']"));
    writ.run(&["prepare", "WI-1.toml"]).ok();
}

fn a_wrong_profile_or_an_existing_file_writes_nothing() {
    let writ = Setup::default().stopped();
    let wrong = [
        ("/schemaVersion", json!(2), "schemaVersion is 2"),
        ("/backend/kind", json!("remote"), "expected `local`"),
        ("/backend/workItems/0/workItemId", json!("../WI-1"), "cannot be a job's id"),
        ("/stepCatalog/fixturePath", json!("gone.json"), "gone.json"),
        ("/stepCatalog/fixturePath", json!(exe()), "outside the workspace"),
    ];
    for (pointer, value, words) in wrong {
        let mut profile = profile(&writ);
        *profile.pointer_mut(pointer).unwrap() = value;
        import(&writ, &profile).fails(words);
        assert!(!writ.workspace.exists("WI-1.toml"));
    }
    writ.workspace.write("WI-1.toml", "mine");
    import(&writ, &profile(&writ)).fails("exists");
    assert_eq!(writ.workspace.read("WI-1.toml"), "mine");
}
