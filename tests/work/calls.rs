//! Listing, arguments, long steps, cancel and artifacts.

use crate::{begin, job, prove, write};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_whole_job_runs_and_leaves_a_receipt_for_each_execution,
        a_prepared_job_is_listed_and_runs_nothing,
        a_long_list_of_jobs_comes_in_pages_with_the_granted_first,
        wrong_arguments_say_what_was_expected_and_cost_nothing,
        arguments_work_as_models_send_them,
        a_long_step_answers_running_and_is_polled_to_its_end,
        cancel_ends_a_step_and_drops_its_changes,
        long_output_keeps_its_ends_and_can_be_read_whole,
        binary_output_is_read_as_base64,
        a_long_list_of_changes_is_summarised,
    ]
}

fn a_whole_job_runs_and_leaves_a_receipt_for_each_execution() {
    let writ = Writ::start();
    let mut agent = begin(&writ, "");
    agent.call("work_prepare", json!({ "job": "j" })).has("granted", true).says("file.edit").says("src/**");
    agent.verify("j").ok().has("passed", false);
    write(&mut agent, "README", "x").refused("path_denied");
    prove(&mut agent);
    agent.finish("j").ok().has("state", "completed");
    agent.finish("j").ok().has("state", "completed");

    writ.run(&["diff", "j"]).ok().says("-bad\n+good");
    let receipts = writ.receipts();
    let outcomes: Vec<_> = receipts.iter().map(|it| it["outcome"].as_str().unwrap()).collect();
    assert_eq!(outcomes, ["failed", "failed", "succeeded", "succeeded"]);
    assert_eq!(receipts[2]["ran"]["changes"][0]["path"], "src/a");
    assert_eq!(receipts[2]["params"]["content"], "good\n");
    assert!(receipts[2]["ran"]["walls"].to_string().contains("landlock"), "{}", receipts[2]);
    assert_eq!(receipts[2]["single_user"], !needs::is_root());
}

fn a_prepared_job_is_listed_and_runs_nothing() {
    let writ = Writ::start();
    let file = writ.workspace.job_file(&job(""));
    let preview = writ.home(writ.operator).path("preview");
    writ.run(&["prepare", file.to_str().unwrap(), "--out", preview.to_str().unwrap()]).ok();
    let mut agent = writ.mcp();
    assert_eq!(agent.call("work_list", json!({}))["jobs"][0]["granted"], false);
    agent.call("work_prepare", json!({ "job": "j" })).ok().has("granted", false);
    agent.start("j").refused("grant_missing");
    write(&mut agent, "src/a", "x").refused("grant_missing");
    assert!(writ.receipts().is_empty());
}

fn wrong_arguments_say_what_was_expected_and_cost_nothing() {
    let writ = Writ::start();
    let mut agent = begin(
        &writ,
        "[steps.say]\nrun = ['echo', '{word}']\nparams.word = { type = 'string', pattern = '[a-z-]+' }",
    );
    agent.call("work_step", json!({ "job": "j" })).refused("invalid_params").says("`step` is missing");
    agent
        .call("work_finish", json!({ "job": "j", "disposition": "done" }))
        .refused("invalid_params")
        .says("release");
    agent.step("jj", "say", json!({})).refused("unknown_job");
    agent.step("j", "sya", json!({})).refused("unknown_step").says("say");
    agent.step("j", "good", json!({})).refused("unknown_step").says("work_verify");
    for params in
        [json!({}), json!({ "word": "A" }), json!({ "word": "-n" }), json!({ "word": "a", "more": 1 })]
    {
        agent.step("j", "say", params).refused("invalid_params").says("[a-z-]+");
    }
    write(&mut agent, "../a", "x").refused("path_denied");
    assert!(writ.receipts().is_empty());
    assert_eq!(agent.status("j")["remaining"]["actions"], 500);
    agent.step("j", "say", json!({ "word": "a-b" })).ok().has("output", "a-b\n").has("exit_code", 0);
}

fn arguments_work_as_models_send_them() {
    let writ = Writ::start();
    let mut agent = begin(&writ, "");
    let params = json!({ "path": writ.workspace.path("src/a"), "limit": "1", "offset": null }).to_string();
    let call = json!({ "job": "j", "step": "file.read", "params": params, "key": null, "wait": "30" });
    agent.call("work_step", call).ok().says("bad");
}

fn a_long_step_answers_running_and_is_polled_to_its_end() {
    let writ = Writ::start();
    let effects = writ.effects();
    let mut agent = begin(&writ, &format!("{}\n{}", effects.tools(), effects.step("post")));
    effects.withhold_answers();
    let call = json!({ "job": "j", "step": "post", "params": { "word": "a" }, "wait": 0 });
    let first = agent.call("work_step", call.clone()).ok().has("outcome", "running");
    eventually("the effect", || effects.count("a") == 1);
    agent.call("work_step", call).has("outcome", "running").has("execution", first.text("execution"));
    assert_eq!(agent.status("j")["running"]["execution"], first["execution"]);
    agent.start("j").ok();
    agent.call("work_step", json!({ "job": "j", "step": "file.list", "wait": 0 })).refused("busy");

    let poll = agent.send("work_status", json!({ "job": "j", "wait": 100 }));
    effects.answer();
    let last = agent.read(poll).has("running", json!(null))["last"].clone();
    assert_eq!((&last["outcome"], &last["execution"]), (&json!("succeeded"), &first["execution"]));
    assert_eq!(effects.count("a"), 1);
}

fn cancel_ends_a_step_and_drops_its_changes() {
    let writ = Writ::start();
    let mut agent = begin(&writ, "[steps.slow]\nrun = ['sh', '-c', 'echo x > src/b; exec sleep 987']");
    agent.call("work_cancel", json!({ "job": "j" })).ok().has("cancelled", false);
    let call = agent.send_step("j", "slow", json!({}));
    let sleeper = writ.worker("987");
    agent.call("work_cancel", json!({ "job": "j" })).ok().has("cancelled", true);
    agent.read(call).has("outcome", "failed").has("code", "cancelled").has("changed", json!([]));
    assert!(!sleeper.is_alive() && !writ.workspace.exists("src/b"));
    write(&mut agent, "src/b", "x").ok();
}

fn long_output_keeps_its_ends_and_can_be_read_whole() {
    let writ = Writ::start();
    let mut agent = begin(&writ, "[steps.count]\nrun = ['seq', '-f', 'é%.0f', '20000']");
    let result = agent.step("j", "count", json!({})).ok();
    assert!(result.to_string().len() <= 16 * 1024);
    assert!(result.text("output").starts_with("é1\né2\n") && result.text("output").ends_with("é20000\n"));

    let (mut whole, mut offset) = (String::new(), json!(0));
    while !offset.is_null() {
        let call = json!({ "job": "j", "artifact": result["artifact"], "offset": offset, "length": 9999 });
        let piece = agent.call("work_artifact_read", call).ok();
        whole += piece.text("text");
        offset = piece["next_offset"].clone();
    }
    assert!(whole == (1..=20000).map(|n| format!("é{n}\n")).collect::<String>());
    agent
        .call("work_artifact_read", json!({ "job": "j", "artifact": "../../journal.db" }))
        .refused("not_found");
}

fn binary_output_is_read_as_base64() {
    let writ = Writ::start();
    let mut agent = begin(&writ, r"steps.bytes.run = ['printf', '\377\376']");
    let result = agent.step("j", "bytes", json!({})).ok();
    agent
        .call("work_artifact_read", json!({ "job": "j", "artifact": result["artifact"] }))
        .has("base64", "//4=");
}

fn a_long_list_of_changes_is_summarised() {
    let writ = Writ::start();
    let mut agent = begin(
        &writ,
        "steps.many.run = ['sh', '-c', 'seq 20000; for n in $(seq 400); do : > src/f$n; : > f$n; done']",
    );
    let result = agent.step("j", "many", json!({})).ok().has("truncated", json!(null));
    for list in ["changed", "discarded"] {
        let paths = result[list].as_array().unwrap();
        assert_eq!(paths.last().unwrap(), &format!("… and {} more", 400 - (paths.len() - 1)));
    }
    assert!(writ.workspace.exists("src/f400") && !writ.workspace.exists("f400"));
}

fn a_long_list_of_jobs_comes_in_pages_with_the_granted_first() {
    let writ = Writ::start();
    writ.grant(&job(""));
    let mut expected = vec!["j".to_owned()];
    for number in 0..120 {
        let id = format!("prepared-{number}");
        let file = writ
            .workspace
            .job_file(&job("").replace("'j'", &format!("'{id}'")).replace("A job", &"Long. ".repeat(15)));
        let preview = writ.home(writ.operator).path(&id);
        writ.run(&["prepare", file.to_str().unwrap(), "--out", preview.to_str().unwrap()]).ok();
        expected.insert(1, id);
    }
    let mut agent = writ.mcp();
    let mut list = |offset: &Value| agent.call("work_list", json!({ "offset": offset })).ok().body;
    let ids = |page: &Value| -> Vec<String> {
        page["jobs"].as_array().unwrap().iter().map(|job| job["job"].as_str().unwrap().to_owned()).collect()
    };
    let first = list(&Value::Null);
    assert_eq!((&first["truncated"], &first["next_offset"]), (&json!(true), &json!(ids(&first).len())));
    assert!(first["next"].as_str().unwrap().contains("call work_list with `offset`"), "{first}");
    let second = list(&first["next_offset"]);
    assert!(second.get("next_offset").is_none() && second.get("truncated").is_none(), "{second}");
    assert_eq!([ids(&first), ids(&second)].concat(), expected);
    assert!(ids(&list(&json!(i64::MAX))).is_empty());
}
