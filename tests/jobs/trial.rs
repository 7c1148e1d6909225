//! `writ try`.

use crate::{SIMPLE, assert_no_grants};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        steps_share_one_view_that_is_thrown_away,
        a_failure_says_what_was_denied,
        wrong_names_and_parameters_run_nothing,
        outside_effects_are_described_unless_the_trial_is_live,
        an_agent_cannot_try,
    ]
}

fn steps_share_one_view_that_is_thrown_away() {
    let writ = Writ::start();
    let steps = "steps.make = { run = ['touch', 'src/{name}', 'stray'], params.name.type = 'string' }\n\
        checks.made.run = ['test', '-f', 'src/new']";
    writ.workspace.mkdir("src").job_file(&format!("{SIMPLE}{steps}"));
    let before = writ.workspace.snapshot();
    let tried = writ.run(&["try", "j.toml", "make", "made", "--param", "name=new"]).ok();
    tried.says("would commit  src/new").says("stray: it is outside `write`").says("made succeeded");
    writ.run(&["try", "j.toml", "made"]).fails("made failed (exit status 1)");
    assert_eq!(writ.workspace.snapshot(), before);
    assert_no_grants(&writ);
}

fn a_failure_says_what_was_denied() {
    let writ = Writ::start();
    let data = writ.home(writ.operator).write("data/table", "rows").path("data/table");
    let job = format!("id = 'j'\nchecks.read.run = ['cat', '{}']\n", data.display());
    writ.workspace.job_file(&job);
    let output = writ.run(&["try", "j.toml"]).fails("read failed");
    assert!(
        crate::unwrapped(&output.stdout).contains("table exists here, but a step cannot see it"),
        "{output}"
    );
    writ.workspace.job_file(&format!("{job}tools = ['~/data']"));
    writ.run(&["try", "j.toml"]).ok().says("rows");
}

fn wrong_names_and_parameters_run_nothing() {
    let writ = Writ::start();
    writ.workspace
        .job_file(&format!("{SIMPLE}steps.say = {{ run = ['echo', '{{n}}'], params.n.type = 'integer' }}"));
    for (args, cause) in [
        (&["sya"][..], "say"),
        (&["say"], "`n` is missing"),
        (&["say", "--param", "n=x"], "must be an integer"),
        (&["--param", "n=1"], "has a parameter `n`"),
    ] {
        assert_eq!(writ.run(&[&["try", "j.toml", "ok"], args].concat()).fails(cause).stdout, "");
    }
}

fn outside_effects_are_described_unless_the_trial_is_live() {
    let writ = Writ::start();
    let effects = writ.effects();
    writ.workspace.job_file(&format!("id = 'j'\n{}\n{}", effects.tools(), effects.step("send")));
    let args = ["try", "j.toml", "send", "--param", "word=hello", "--live"];
    writ.run(&args[..5]).ok().says("Not run").says(effects.socket.to_str().unwrap());
    writ.run(&args).fails("no terminal");
    assert_eq!(effects.done().len(), 0);
    let mut terminal = writ.terminal(&args);
    terminal.expect("outside effects will be real").enter("AUTHORIZE").expect("send succeeded");
    assert_eq!(effects.count("hello"), 1);
    assert_no_grants(&writ);
}

fn an_agent_cannot_try() {
    needs::root();
    let writ = Writ::start();
    writ.workspace.job_file(SIMPLE);
    assert!(!writ.run_as(writ.agent, &["try", "j.toml"]).fails("operator").stdout.contains("succeeded"));
}
