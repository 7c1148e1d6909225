//! Arguments, parameters and rates.

use super::{MIB, assert_serving, begin, capped};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        each_text_is_taken_at_its_limit_and_refused_past_it,
        a_pattern_or_glob_that_would_explode_is_refused_or_harmless,
        floods_of_held_steps_questions_proposals_and_entries_meet_their_limits,
    ]
}

fn each_text_is_taken_at_its_limit_and_refused_past_it() {
    let writ = capped();
    let mut agent = begin(&writ, "steps.say = { run = ['true', '{a}'], params.a.type = 'string' }");
    fn step(step: &str, params: Value) -> (&'static str, Value) {
        ("work_step", json!({ "job": "j", "step": step, "params": params, "wait": 110 }))
    }
    fn propose(title: &str, reason: &str, job: Option<String>) -> (&'static str, Value) {
        (
            "contract_propose",
            json!({ "type": "external_action", "title": title, "reason": reason, "job": job, "payload": { "a": 1 } }),
        )
    }
    type Call = fn(&str) -> (&'static str, Value);
    let cases: [(usize, Call); 10] = [
        (200, |key| ("work_step", json!({ "job": "j", "step": "file.list", "key": key }))),
        (4096, |text| step("say", json!({ "a": text }))),
        (2 * MIB, |text| step("file.write", json!({ "path": "out", "content": text }))),
        (1024, |text| step("file.search", json!({ "pattern": text, "path": "j.toml" }))),
        (1024, |text| step("file.list", json!({ "glob": text }))),
        (4000, |text| ("ask_owner", json!({ "question": text, "wait": 0 }))),
        (200, |text| propose(text, "why", None)),
        (4000, |text| propose("what", text, None)),
        (32_768, |text| {
            let job = "id = 'p'\nchecks.ok.run = ['true']\n#";
            propose("a job", "why", Some(job.chars().chain(text.chars().skip(job.len())).collect()))
        }),
        (4000, |text| ("work_finish", json!({ "job": "j", "disposition": "release", "note": text }))),
    ];
    for (limit, call) in cases {
        for (letter, length) in [("é", limit + 1), ("x", (100 * limit).min(3 * MIB))] {
            let (tool, arguments) = call(&letter.repeat(length));
            agent
                .call(tool, arguments)
                .refused("invalid_params")
                .says(&format!("at most {limit} characters"));
        }
        let (tool, arguments) = call(&"é".repeat(limit));
        agent.call(tool, arguments).ok();
    }
    assert_serving(&writ, &mut agent);
}

fn a_pattern_or_glob_that_would_explode_is_refused_or_harmless() {
    let writ = capped();
    writ.workspace.write("a".repeat(200), "a".repeat(10_000));
    let mut agent = begin(
        &writ,
        r"steps.wide = { run = ['true', '{a}'], params.a = { type = 'string', pattern = '\w{1,900}' } }
          steps.slow = { run = ['true', '{a}'], params.a = { type = 'string', pattern = '(a+)+b' } }",
    );
    agent.step("j", "wide", json!({ "a": "é".repeat(900) })).ok();
    agent.step("j", "slow", json!({ "a": "a".repeat(4096) })).refused("invalid_params");

    let mut search = |pattern: &str| agent.step("j", "file.search", json!({ "pattern": pattern }));
    search("^(a+)+b$").has("matches", 0);
    search("((a{1000}){1000}){1000}").refused("invalid_params").says("size limit");
    search(&format!("{}{}", "(".repeat(500), ")".repeat(500))).refused("invalid_params").says("nested");
    let mut list = |glob: &str| agent.step("j", "file.list", json!({ "glob": glob }));
    list(&"{a,b}".repeat(200)).says("aaaa");
    list(&format!("{}b", "*a".repeat(100))).says("No files");
    list(&format!("{}{}", "{a,".repeat(255), "}".repeat(255))).refused("invalid_params").says("glob");
    assert_serving(&writ, &mut agent);
}

fn floods_of_held_steps_questions_proposals_and_entries_meet_their_limits() {
    let writ = capped();
    let mut agent = begin(
        &writ,
        "steps.rated = { run = ['true'], rate = '3/1h' }\n\
         steps.held = { run = ['sh', '-c', 'echo $0 > out', '{n}'], params.n.type = 'integer', hold = true }",
    );
    type Arguments = fn(usize) -> Value;
    let floods: [(usize, &str, Arguments); 5] = [
        (3, "work_step", |_| json!({ "job": "j", "step": "rated" })),
        (10, "work_step", |n| json!({ "job": "j", "step": "held", "params": { "n": n } })),
        (20, "ask_owner", |n| json!({ "question": format!("{n:04000}"), "wait": 0 })),
        (20, "contract_propose", |n| {
            let payload = json!({ "a": n });
            json!({ "type": "research", "title": n, "reason": format!("{n:04000}"), "payload": payload })
        }),
        (256, "state", |n| json!({ "action": "write", "name": n, "data": { "a": n } })),
    ];
    for (limit, tool, arguments) in floods {
        (0..limit).for_each(|n| drop(agent.call(tool, arguments(n)).ok()));
        for n in limit..limit + 20 {
            let refusal = agent.call(tool, arguments(n)).refused("limit_reached");
            assert!(refusal.text("message").contains(&limit.to_string()), "{refusal}");
        }
    }
    assert_eq!(writ.json(&["inbox"]).as_array().unwrap().len(), 50);
    assert_serving(&writ, &mut agent);
}
