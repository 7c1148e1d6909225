//! An agent asks for a little more, and the operator's new grant adds just that.

use writ_testkit::*;

const JOB: &str = "j";
const FILE: &str = "id = 'j'\nworkspace = '.'\nwrite = ['src/**']\npin = ['tests/**']\nhide = ['.env']\nexpires = '2h'\n\
    limits.actions = 6\nchecks.ok.run = ['true']\nsteps.make.run = ['sh', '-c', 'mkdir -p out; date >out/made']";

pub fn tests() -> Vec<Test> {
    tests![
        a_refusal_carries_the_request_that_cures_it,
        no_request_is_offered_for_a_pinned_or_hidden_file,
        the_review_shows_only_the_difference_with_its_risks_first,
        an_amendment_prolongs_refills_and_blesses_nothing,
        the_operator_narrows_a_request_but_cannot_widen_it,
        a_rejection_comes_back_with_its_note_and_is_not_asked_again,
        a_request_is_refused_when_it_is_invalid_too_large_or_one_too_many,
        an_approval_holds_only_for_the_grant_that_was_shown,
        more_time_and_more_actions_can_be_asked_for,
        a_completion_grant_that_is_revoked_during_the_review_stays_revoked,
        a_request_that_is_slow_to_read_holds_up_no_revocation,
        the_review_names_a_risk_that_another_step_had_and_time_that_is_added,
        allow_adds_a_tool_and_a_step_unasked,
        status_and_try_suggest_one_command_that_works,
        an_amendment_waits_for_the_step_that_runs,
        a_request_needs_as_many_approvers_as_any_grant,
    ]
}

fn started() -> (Writ, Mcp) {
    let writ = Writ::start();
    writ.workspace.write("tests/t", "").write(".env", "").write("src/a", "");
    writ.grant(FILE);
    let mut agent = writ.mcp();
    agent.start(JOB).ok();
    (writ, agent)
}

fn write(agent: &mut Mcp, path: &str) -> Reply {
    agent.step(JOB, "file.write", json!({ "path": path, "content": "new" }))
}

fn asking(mut more: Value) -> Value {
    (more["job"], more["reason"]) = (json!(JOB), json!("It is needed"));
    more
}

/// Gives the request's id.
#[track_caller]
fn ask(agent: &mut Mcp, arguments: Value) -> String {
    agent.call("work_request", arguments).ok().has("status", "proposed").text("request").to_owned()
}

#[track_caller]
fn approve(writ: &Writ, id: &str, flags: &[&str]) {
    let shown = writ.json(&[&["inbox", id], flags].concat());
    writ.run(&[&["approve", id, "--digest", shown["digest"].as_str().unwrap()], flags].concat()).ok();
}

#[track_caller]
fn allow(writ: &Writ, flags: &[&str]) {
    let shown = writ.json(&[&["allow", JOB, "--show"], flags].concat());
    writ.run(&[&["allow", JOB, "--digest", shown["digest"].as_str().unwrap()], flags].concat()).ok();
}

fn granted(writ: &Writ) -> Value {
    writ.json(&["grants", "show", JOB])
}

fn a_refusal_carries_the_request_that_cures_it() {
    let (writ, mut agent) = started();
    let attempt = agent.status(JOB)["attempt"].clone();
    let mut request = write(&mut agent, "docs/[a].md").refused("path_denied")["request"].clone();
    let id = ask(&mut agent, request.clone());
    write(&mut agent, "docs/[a].md").refused("path_denied");

    request["wait"] = json!(60);
    let waiting = agent.send("work_request", request);
    let mut terminal = writ.terminal_as(rustix::process::geteuid().as_raw(), exe(), &["approve", &id]);
    assert_eq!(terminal.expect("Type AUTHORIZE").enter("AUTHORIZE").wait(), Some(0), "{}", terminal.screen());
    agent.read(waiting).has("status", "approved").has("request", id);
    write(&mut agent, "docs/[a].md").ok();
    write(&mut agent, "docs/a.md").refused("path_denied");

    let made = agent.step(JOB, "make", json!({})).has("discarded", json!(["out/made"]));
    approve(&writ, &ask(&mut agent, made["request"].clone()), &[]);
    agent.step(JOB, "make", json!({})).has("changed", json!(["out/made"]));
    agent.verify(JOB).has("passed", true);
    agent.finish(JOB).has("state", "completed").has("attempt", attempt);
    writ.run(&["audit", "verify"]).ok();
}

fn no_request_is_offered_for_a_pinned_or_hidden_file() {
    let (writ, mut agent) = started();
    for path in ["tests/t", ".env", "../outside"] {
        write(&mut agent, path).refused("path_denied").has("request", Value::Null);
    }
    approve(&writ, &ask(&mut agent, asking(json!({ "write": "**" }))), &[]);
    write(&mut agent, "tests/t").refused("path_denied");
    write(&mut agent, "other").ok();
}

fn the_review_shows_only_the_difference_with_its_risks_first() {
    let (writ, mut agent) = started();
    let more = json!({ "job": JOB, "reason": "Trust\u{1b}[2J me", "net": ["example.com:443"], "step": "make", "write": ["docs/**"] });
    let id = ask(&mut agent, more);
    writ.run(&["inbox", "--list"]).ok().says("request");
    let review = writ.run(&["inbox", &id]).ok().stdout;
    let mut rest = review.as_str();
    for words in ["Trust", "New risks", "example.com:443", "may edit", "docs/**", "before", "digest"] {
        rest = rest.split_once(words).unwrap_or_else(|| panic!("no {words} in its place in {review}")).1;
    }
    for unchanged in ["\u{1b}", "Check ok", "tests/**", "mkdir", "limits"] {
        assert!(!review.contains(unchanged), "{review}");
    }
}

fn an_amendment_prolongs_refills_and_blesses_nothing() {
    let (writ, mut agent) = started();
    write(&mut agent, "src/a").ok();
    let (before, left) = (granted(&writ), agent.status(JOB)["remaining"]["actions"].clone());
    assert_eq!(left, 5);
    writ.workspace.write("tests/t", "gutted");
    writ.shift_clock(600);
    approve(
        &writ,
        &ask(&mut agent, asking(json!({ "steps": "[steps.new]\nrun = ['cat', '.gitignore']" }))),
        &[],
    );

    let after = granted(&writ);
    assert_ne!(after["id"], before["id"]);
    assert_eq!(after["expires_at"], before["expires_at"]);
    assert_eq!(after["payload"]["job"]["workspace"]["pin"], before["payload"]["job"]["workspace"]["pin"]);
    assert_eq!(agent.status(JOB)["remaining"]["actions"], left);
    agent.step(JOB, "new", json!({})).refused("pin_changed");
}

fn the_operator_narrows_a_request_but_cannot_widen_it() {
    let (writ, mut agent) = started();
    let before = granted(&writ);
    let more = json!({
        "write": ["docs/**"], "net": ["a.example:443", "b.example:443"], "step": "make", "limits": { "memory": "9GiB" },
        "steps": "steps.one.run = ['true']\nsteps.two.run = ['true']", "expires": "4h",
    });
    let id = ask(&mut agent, asking(more));
    for wider in
        [["--write", "lib/**"], ["--net", "c.example:443"], ["--expires", "5h"], ["--without", "make"]]
    {
        assert_eq!(writ.run(&[&["inbox", &id], &wider[..]].concat()).code, Some(1), "{wider:?}");
    }
    let narrowing =
        ["--write", "docs/api", "--net", "a.example:443", "--without", "two", "--drop", "limits,expires"];
    approve(&writ, &id, &narrowing);

    let after = granted(&writ);
    let job = &after["payload"]["job"];
    assert_eq!(job["workspace"]["write"], json!(["src/**", "docs/api"]));
    assert_eq!(job["steps"]["make"]["action"]["reach"]["net"], json!(["a.example:443"]));
    assert!(job["steps"]["one"].is_object() && job["steps"]["two"].is_null());
    assert_eq!(
        [&job["limits"], &after["expires_at"]],
        [&before["payload"]["job"]["limits"], &before["expires_at"]]
    );
}

fn a_rejection_comes_back_with_its_note_and_is_not_asked_again() {
    let (writ, mut agent) = started();
    let more = asking(json!({ "write": ["docs/**"] }));
    let id = ask(&mut agent, more.clone());
    writ.run(&["reject", &id, "--reason", "Not now"]).ok();
    agent.call("work_request", more).has("status", "rejected").has("note", "Not now");
    assert_eq!(writ.json(&["inbox"]), json!([]));
    write(&mut agent, "docs/a").refused("path_denied");
}

fn a_request_is_refused_when_it_is_invalid_too_large_or_one_too_many() {
    let (writ, mut agent) = started();
    for (more, words) in [
        (json!({}), "not complete"),
        (json!({ "write": ["src/**"] }), "already"),
        (json!({ "write": ["../up"] }), "write"),
        (json!({ "write": [7] }), "a list of"),
        (json!({ "net": ["example.com:443"] }), "no shell"),
        (json!({ "net": ["no port"], "step": "make" }), "net"),
        (json!({ "steps": "[steps.make]\nrun = ['true']" }), "already"),
        (json!({ "limits": { "actions": 1 } }), "only raise"),
    ] {
        agent.call("work_request", asking(more)).refused("invalid_params").says(words);
    }
    let long: Vec<_> = (0..50).map(|number| format!("{number:01000}")).collect();
    agent.call("work_request", asking(json!({ "write": long }))).refused("limit_reached");
    let one = |number: u32| asking(json!({ "write": [format!("file{number}")] }));
    writ.mcp_as(writ.agent, &["--mode", "runner"]).call("work_request", one(0)).refused("not_permitted");

    for number in 0..20 {
        ask(&mut agent, one(number));
    }
    agent.call("work_request", one(20)).refused("limit_reached");
    writ.run(&["grants", "revoke", JOB]).ok();
    agent.call("work_request", one(20)).refused("grant_revoked");
    assert_eq!(writ.json(&["inbox"]), json!([]));
}

fn an_approval_holds_only_for_the_grant_that_was_shown() {
    use writ_ipc::client::Door;
    use writ_protocol::issuing::{self, Signing};
    use writ_protocol::operator::Request;

    let (writ, mut agent) = started();
    let [first, second] = ["one", "two"].map(|path| ask(&mut agent, asking(json!({ "write": [path] }))));
    let shown = writ.json(&["inbox", &second]);
    approve(&writ, &first, &[]);
    writ.run(&["approve", &second, "--digest", shown["digest"].as_str().unwrap()]).fails("Review it again");

    // Signed all the same, it would take back what the first request added, or outlive a revocation.
    let me = rustix::process::geteuid().as_raw();
    let job: writ_protocol::job::Job = serde_json::from_value(shown["job"].clone()).unwrap();
    let sign = issuing::Request::Sign { digest: job.digest(), job: Box::new(job), complete: false };
    let Signing::Signed { grant, completion } = writ.connect_as(me, Door::Issuer).call(&sign).unwrap() else {
        panic!("it was not signed")
    };
    let registered = writ.connect_as(me, Door::Operator).call::<Value>(&Request::Register {
        grant,
        completion,
        proposal: None,
    });
    assert!(registered.unwrap_err().message.contains("replaced since"));

    approve(&writ, &second, &[]);
    assert_eq!(granted(&writ)["payload"]["job"]["workspace"]["write"], json!(["src/**", "one", "two"]));
    agent.call("contract_archive", json!({ "contract": second })).ok();
    write(&mut agent, "two").ok();
}

fn more_time_and_more_actions_can_be_asked_for() {
    let (writ, mut agent) = started();
    for number in 0..6 {
        write(&mut agent, &format!("src/{number}")).ok();
    }
    let spent = write(&mut agent, "src/a").refused("limit_reached");
    approve(&writ, &ask(&mut agent, spent["request"].clone()), &[]);
    write(&mut agent, "src/a").ok();

    let ends = || granted(&writ)["expires_at"].as_str().unwrap().parse::<writ_protocol::Timestamp>().unwrap();
    let before = ends();
    approve(&writ, &ask(&mut agent, asking(json!({ "expires": "1h" }))), &[]);
    assert_eq!(ends(), writ_protocol::later(before, 3600));

    writ.shift_clock(4 * 3600);
    let expired = write(&mut agent, "src/b").refused("grant_expired");
    approve(&writ, &ask(&mut agent, expired["request"].clone()), &[]);
    agent.start(JOB).ok();
    write(&mut agent, "src/b").ok();
}

fn allow_adds_a_tool_and_a_step_unasked() {
    let (writ, mut agent) = started();
    let tools = writ.new_workspace("tools");
    tools.script("hello", "#!/bin/sh\necho hello\n");
    tools.write("steps.toml", format!("[steps.greet]\nrun = [{:?}]", tools.path("hello")));
    let steps = tools.path("steps.toml").display().to_string();
    writ.run(&["allow", JOB]).fails("say what to allow");
    writ.run(&["allow", JOB, "--show", "--steps", &steps]).fails("tools");
    allow(&writ, &["--steps", &steps, "--tool", tools.root.to_str().unwrap(), "--limit", "actions=9"]);
    agent.step(JOB, "greet", json!({})).ok().says("hello");

    writ.run(&["grants", "renew", JOB, "--show"]).ok().says("Nothing has changed");
    writ.run(&["grants", "revoke", JOB]).ok();
    writ.run(&["allow", JOB, "--show", "--expires", "1h"]).fails("revoked");
}

fn status_and_try_suggest_one_command_that_works() {
    let (writ, mut agent) = started();
    let file = writ.workspace.job_file(FILE).display().to_string();
    writ.run(&["try", &file, "make"]).ok().says("writ allow j --write out/made --step make");

    agent.step(JOB, "make", json!({})).ok();
    write(&mut agent, "-my notes").refused("path_denied");
    let status = writ.run(&["status", JOB]).ok().stdout;
    let words = shlex::split(status.split_once("writ allow j").unwrap().1.lines().next().unwrap()).unwrap();
    allow(&writ, &words.iter().map(String::as_str).collect::<Vec<_>>());
    assert!(!writ.run(&["status", JOB]).ok().stdout.contains("writ allow"));
    write(&mut agent, "-my notes").ok();
    agent.step(JOB, "make", json!({})).has("discarded", json!([]));
}

fn an_amendment_waits_for_the_step_that_runs() {
    let writ = Writ::start();
    let effects = writ.effects();
    writ.grant(&format!("{}\n{FILE}\n{}", effects.tools(), effects.step("send")));
    let mut agent = writ.mcp();
    agent.start(JOB).ok();
    effects.withhold_answers();
    let call = agent.send_step(JOB, "send", json!({ "word": "once" }));
    eventually("the effect happens", || effects.count("once") == 1);
    let (before, shown) = (granted(&writ), writ.json(&["allow", JOB, "--show", "--write", "docs/**"]));
    let allow = ["allow", JOB, "--write", "docs/**", "--digest", shown["digest"].as_str().unwrap()];
    let mut allowing =
        writ.writ_as(writ.operator, &allow).stdout(std::process::Stdio::null()).spawn().unwrap();
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert_eq!(granted(&writ)["id"], before["id"]);
    effects.answer();
    agent.read(call).has("outcome", "succeeded");
    assert!(allowing.wait().unwrap().success());
    agent.step(JOB, "send", json!({ "word": "once" })).has("replayed", true);
    assert_eq!(effects.count("once"), 1);
    write(&mut agent, "docs/a").ok();
}

fn a_request_needs_as_many_approvers_as_any_grant() {
    needs::root();
    let writ = Setup { approvers: 2, ..Setup::default() }.start();
    let file = writ.workspace.job_file(FILE);
    let preview = writ.workspace.path("preview").display().to_string();
    let prepared = writ.json(&["prepare", file.to_str().unwrap(), "--out", &preview]);
    for uid in [0, writ.operator] {
        writ.run_as(
            uid,
            &["authorize", "--preview", &preview, "--digest", prepared["digest"].as_str().unwrap()],
        )
        .ok();
    }
    let (mut agent, more) = (writ.mcp(), asking(json!({ "write": ["docs/**"] })));
    let id = ask(&mut agent, more.clone());
    let digest = writ.json(&["inbox", &id])["digest"].as_str().unwrap().to_owned();
    writ.run_as(0, &["approve", &id, "--digest", &digest]).ok().says("1 of 2");
    agent.call("work_request", more.clone()).has("status", "proposed");
    writ.shift_clock(60);
    writ.run_as(writ.operator, &["approve", &id, "--digest", &digest]).ok();
    agent.call("work_request", more).has("status", "approved");
}

fn a_completion_grant_that_is_revoked_during_the_review_stays_revoked() {
    let (writ, _) = started();
    let mut terminal = writ.terminal_as(writ.operator, exe(), &["allow", JOB, "--write", "docs/**"]);
    terminal.expect("Type AUTHORIZE");
    writ.run(&["grants", "revoke", granted(&writ)["completion_grant"].as_str().unwrap()]).ok();
    assert_eq!(terminal.enter("AUTHORIZE").wait(), Some(1), "{}", terminal.screen());
    allow(&writ, &["--write", "docs/**"]);
    assert!(granted(&writ)["completion_grant"].is_null());
}

fn a_request_that_is_slow_to_read_holds_up_no_revocation() {
    let (writ, mut agent) = started();
    let reading = writ.pause_at("broker.reading_proposal");
    let call = agent.send("work_request", asking(json!({ "write": ["docs/**"] })));
    reading.wait();
    writ.run(&["grants", "revoke", JOB]).ok();
    drop(reading);
    agent.read(call).refused("grant_revoked");
}

fn the_review_names_a_risk_that_another_step_had_and_time_that_is_added() {
    let writ = Writ::start();
    writ.grant(&format!(
        "{FILE}\nsteps.hook = {{ run = ['true'], write = ['.husky/**'], net = ['a.example:443'] }}"
    ));
    let review = |flags: &[&str]| writ.run(&[&["allow", JOB, "--show"], flags].concat());
    review(&["--write", ".husky/**"]).ok().says("run its own code");
    assert!(!review(&["--expires", "3h"]).ok().says("3h longer").stdout.contains("a.example"));
    review(&["--expires", "30d"]).fails("Ask for less time");
    writ.shift_clock(3 * 3600);
    review(&["--expires", "30d"]).ok().says("had expired").says("a.example:443");
}
