//! The review, and the words that sign.

use crate::{SIMPLE, assert_no_grants, prepare, unwrapped};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        typing_both_words_grants_the_job_and_its_completion,
        without_complete_the_result_waits_for_a_person,
        anything_but_authorize_signs_nothing,
        a_pipe_cannot_authorize,
        a_preview_is_never_written_through_a_link,
        the_review_says_which_grant_a_job_replaces,
        a_prepared_job_is_listed_but_does_not_run,
        a_script_signs_only_the_digest_that_it_names,
        what_is_signed_is_what_was_shown_though_the_file_changes,
        the_review_shows_every_power_with_the_risks_first,
        two_operators_must_approve_the_same_content,
    ]
}

fn typing_both_words_grants_the_job_and_its_completion() {
    let writ = Writ::start();
    writ.workspace.job_file(SIMPLE);
    let mut terminal = writ.terminal(&["authorize", "j.toml"]);
    terminal.expect("src/**").expect("Type AUTHORIZE");
    assert_no_grants(&writ);
    terminal.enter("AUTHORIZE").expect("Type COMPLETE").enter("COMPLETE").expect("Granted j");
    assert_eq!(terminal.wait(), Some(0));
    let mut agent = writ.mcp();
    agent.start("j").ok();
    agent.verify("j").has("passed", true);
    agent.finish("j").has("state", "completed");
}

fn without_complete_the_result_waits_for_a_person() {
    let writ = Writ::start();
    writ.workspace.job_file(SIMPLE);
    let mut terminal = writ.terminal(&["authorize", "j.toml"]);
    terminal
        .expect("Type AUTHORIZE")
        .enter("AUTHORIZE")
        .expect("Type COMPLETE")
        .enter("")
        .expect("writ inbox");
    let mut agent = writ.mcp();
    agent.start("j").ok();
    agent.verify("j").ok();
    agent.finish("j").has("state", "needs_review");
}

fn anything_but_authorize_signs_nothing() {
    let writ = Writ::start();
    writ.workspace.job_file(SIMPLE);
    for keys in ["\r", "y\r", "authorize\r", "COMPLETE\r", "\x04", "\x03", "AUTHORIZE\r\x03"] {
        let mut terminal = writ.terminal(&["authorize", "j.toml"]);
        assert_ne!(terminal.expect("Type AUTHORIZE").press(keys).wait(), Some(0), "{keys:?}");
    }
    assert_no_grants(&writ);
}

fn a_pipe_cannot_authorize() {
    let writ = Writ::start();
    writ.workspace.job_file(SIMPLE);
    writ.writ_as(writ.operator, &["authorize", "j.toml"])
        .run_with("AUTHORIZE\nCOMPLETE\n")
        .fails("no terminal");
    for line in ["echo AUTHORIZE | writ authorize j.toml", "writ authorize j.toml >/dev/null 2>&1"] {
        assert_eq!(writ.terminal_as(writ.operator, "/bin/sh", &["-c", line]).wait(), Some(1), "{line}");
    }
    assert_no_grants(&writ);
}

fn a_preview_is_never_written_through_a_link() {
    let writ = Writ::start();
    writ.workspace.write("writ.toml", SIMPLE).write("precious", "kept").symlink("soft", "precious");
    std::fs::hard_link(writ.workspace.path("precious"), writ.workspace.path("hard")).unwrap();
    for out in ["soft", "hard"] {
        writ.run(&["prepare", "--out", out]).fails("it is a link");
    }
    assert_eq!(writ.workspace.read("precious"), "kept");
}

fn the_review_says_which_grant_a_job_replaces() {
    let writ = Writ::start();
    let live = writ.grant(SIMPLE)["grant"].take();
    let id = crate::proposals::propose(&mut writ.mcp(), "id = 'j'");
    writ.run(&["inbox", &id]).ok().says(&format!("REPLACES grant {} (live)", live.as_str().unwrap()));
}

fn a_prepared_job_is_listed_but_does_not_run() {
    let writ = Writ::start();
    assert_eq!(prepare(&writ, SIMPLE).ok().json()["job"], "j");
    let mut agent = writ.mcp();
    agent.call("work_prepare", json!({ "job": "j" })).has("granted", false);
    agent.start("j").refused("grant_missing");
}

fn a_script_signs_only_the_digest_that_it_names() {
    let writ = Writ::start();
    let home = writ.home(writ.operator);
    let digest = |job: &str| prepare(&writ, job).ok().json()["digest"].as_str().unwrap().to_owned();
    let preview = home.path("preview").display().to_string();
    let authorize =
        |digest: &str| writ.run(&["--json", "authorize", "--preview", &preview, "--digest", digest]);
    let (other, right) = (digest(&SIMPLE.replace("src", "doc")), digest(SIMPLE));
    authorize(&other).fails("not what was reviewed");
    let sound = home.read("preview");
    home.write("preview", sound.replace("src/**", "**"));
    authorize(&right).fails("was altered");
    assert_eq!(writ.run(&["authorize", "--preview", &preview, "--complete"]).code, Some(2));
    assert_no_grants(&writ);

    home.write("preview", sound);
    let granted = authorize(&right).ok().json();
    assert!(granted["grant"].is_string() && granted["completion_grant"].is_null());
}

fn what_is_signed_is_what_was_shown_though_the_file_changes() {
    let writ = Writ::start();
    writ.workspace.job_file(SIMPLE);
    let mut terminal = writ.terminal(&["authorize", "j.toml"]);
    terminal.expect("Type AUTHORIZE");
    writ.workspace.job_file(&SIMPLE.replace("src/**", "**"));
    terminal.enter("AUTHORIZE").enter("COMPLETE").expect("Granted j");
    let signed = writ.json(&["grants", "show", "j"]);
    assert_eq!(signed["payload"]["job"]["workspace"]["write"], json!(["src/**"]));
    assert!(terminal.screen().contains(signed["digest"].as_str().unwrap()));
}

fn the_review_shows_every_power_with_the_risks_first() {
    needs::root();
    let writ = Writ::start();
    let job = r#"id = "j"
workspace = "."
write = ["src/**", "{.git,src}/hooks/**"]
hide = ["hidden-one"]
cache = ["cache-one"]
tools = ["/usr/share"]
env = { JOB_WIDE = "value one" }
after = ["earlier"]
review = true
schedule = "0 3 * * *"
timezone = "Europe/Paris"
on_schedule = ["admin"]
on_failure = ["undo", "admin"]
limits = { attempts = 7, actions = 11, memory = "3GiB" }
[services.chat]
url = "https://chat.example.com"
secret = "chat-token"
header = "Authorization: Bearer {secret}"
allow = ["POST /api/messages"]
[steps.admin]
run = ["true", "two words"]
system = true
user = "root"
[steps.script]
run = ["sh", "-c", "echo {word}"]
params.word = { type = "string", pattern = "x+", default = "xx", allow_dash = true }
sockets = ["/run/thing.sock"]
net = ["*.example.org:443"]
readback = ["false", "read-back"]
cwd = "sub"
rate = "3/1h"
hold = true
[steps.tell]
http = { service = "chat", method = "POST", path = "/api/messages", json = { text = "hello" }, query = { q = "1" } }
"#;
    writ.workspace.job_file(job);
    let review = unwrapped(&writ.run_as(0, &["prepare", "j.toml"]).ok().stdout);
    let mut rest = review.as_str();
    for words in [
        "Risks ! admin: as ROOT",
        "not limited to the grant",
        "script: talks to /run/thing.sock",
        "not undone",
        "uses the secret chat-token at https://chat.example.com",
        "reaches *.example.org:443",
        "run its own code when you next use git",
        "{word} becomes part of a script",
        "with nobody watching",
        "can never be proven done",
        "Files",
        "hidden hidden-one also reads /usr/share,",
        "caches cache-one",
        "JOB_WIDE=\"value one\"",
        "Authorization: Bearer {secret}",
        "true \"two words\"",
        "in sub",
        "matches `x+`; may start with `-`; by default xx",
        "at most 3 times in 1h held",
        "false read-back",
        "q=1 body {\"text\":\"hello\"}",
        "a person must then accept",
        "earlier completes",
        "Europe/Paris",
        "undoes the changes, then runs admin, up to 5m after expiry",
        "7 attempts, each of 11 steps",
        "3 GiB memory",
        "chat-token is not set yet",
    ] {
        rest =
            rest.split_once(words).unwrap_or_else(|| panic!("no {words:?}, or not in order, in {review}")).1;
    }
}

fn two_operators_must_approve_the_same_content() {
    let writ = Setup { operators: 2, ..Setup::default() }.start();
    let workspace = writ.workspace_of(writ.agent, "agents");
    let file = workspace.job_file(&format!("approvers = 2\n{SIMPLE}"));
    let preview = writ.home(writ.operator).path("preview").display().to_string();
    let digest = writ.json(&["prepare", file.to_str().unwrap(), "--out", &preview])["digest"].take();
    let args = ["authorize", "--preview", &preview, "--digest", digest.as_str().unwrap(), "--complete"];
    for _ in 0..2 {
        writ.run(&args).ok().says("1 of 2 operators");
    }
    assert_no_grants(&writ);
    let mut second = writ.terminal_as(writ.operators[1], exe(), &args[..3]);
    second.expect("2 different operators must sign").enter("AUTHORIZE").enter("COMPLETE").expect("Granted j");
    assert_eq!(writ.json(&["grants", "list"])[0]["approvers"], json!(writ.operators));
}
