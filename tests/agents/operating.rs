//! `writ run`, `output`, `forget` and `status --check`.

use crate::events;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        an_extra_run_leaves_the_schedule_alone_and_its_failure_needs_a_person,
        output_is_shown_whole_as_text_and_followed_while_it_comes,
        only_an_ended_job_is_forgotten_and_the_journal_keeps_it,
    ]
}

fn nightly(line: &str) -> String {
    format!(
        "id = 'j'\nworkspace = '.'\nexpires = '30d'\nschedule = '17 3 * * 0'\non_schedule = ['work']\n\
         [steps.work]\nrun = ['sh', '-ec', '''{line}''']\nrequired = true\n"
    )
}

fn an_extra_run_leaves_the_schedule_alone_and_its_failure_needs_a_person() {
    let writ = Writ::start();
    writ.grant(&nightly("seq 30; cat \"$PWD/needed\""));
    let next = || writ.json(&["status"])["jobs"][0]["next_occurrence"].clone();
    let planned = next();
    writ.run(&["status", "--check"]).ok().says("Nothing needs a person");

    let failed = writ.run(&["run", "j", "--wait"]).fails("No such file").says("| 30");
    assert!(!failed.stdout.contains("| 20"), "{failed}");
    writ.run(&["status", "--check"]).fails("j: its attempt is failed");

    writ.workspace.write("needed", "");
    writ.run(&["run", "j", "--wait"]).ok();
    writ.run(&["status", "--check"]).ok();
    assert_eq!((next(), events(&writ, "occurrence_due").len()), (planned, 2));

    writ.run(&["pause", "j"]).ok();
    writ.run(&["run", "j"]).fails("paused");
    writ.grant("id = 'plain'\nchecks.ok.run = ['true']");
    writ.run(&["run", "plain"]).fails("has no schedule");
}

fn output_is_shown_whole_as_text_and_followed_while_it_comes() {
    let writ = Writ::start();
    let effects = writ.effects();
    let wait = effects.argv("do", "gate");
    writ.grant(&format!(
        "id = 'j'\n{}\nchecks.ok.run = ['true']\n[steps.talk]\nsockets = [{:?}]\n\
         run = ['sh', '-ec', 'printf \"first\\033[2J\\n\"; \"$@\" >/dev/null; seq 300000', 'sh', {}",
        effects.tools(),
        effects.socket,
        &wait.to_string()[1..]
    ));
    writ.run(&["output", "j"]).fails("has run nothing yet");
    let mut agent = writ.mcp();
    agent.start("j").ok();
    effects.withhold_answers();
    let call = agent.send_step("j", "talk", json!({}));
    eventually("the step prints", || writ.run(&["output", "j"]).stdout.contains("first"));
    writ.run(&["output", "j"]).ok().says("is still running");

    let mut follower = writ.writ_as(writ.operator, &["output", "j", "-f"]);
    let followed = std::thread::scope(|scope| {
        let following = scope.spawn(|| follower.run());
        eventually("the step waits", || effects.count("gate") == 1);
        effects.answer();
        following.join().unwrap().ok().says("succeeded").stdout
    });
    let numbers: String = (1..=300_000).map(|number| format!("{number}\n")).collect();
    assert!(followed.starts_with("first") && followed.ends_with(&numbers) && !followed.contains('\x1b'));
    let execution = agent.read(call).ok();
    assert_eq!(writ.run(&["output", execution.text("execution")]).ok().stdout, followed);
}

fn only_an_ended_job_is_forgotten_and_the_journal_keeps_it() {
    let writ = Writ::start();
    writ.grant(&nightly("true"));
    writ.run(&["run", "j", "--wait"]).ok();
    writ.run(&["forget", "j"]).fails("writ grants revoke j");
    writ.run(&["grants", "revoke", "j"]).ok();
    writ.run(&["forget", "j"]).ok();
    writ.restart();
    assert_eq!((&writ.json(&["status"])["jobs"], writ.json(&["grants", "list"])), (&json!([]), json!([])));
    writ.mcp().call("work_list", json!({})).has("jobs", json!([]));
    writ.run(&["log", "--job", "j"]).ok().says("work");
    writ.run(&["audit", "verify"]).ok();

    writ.grant(&nightly("true"));
    assert_eq!(writ.json(&["status"])["jobs"][0]["job"], "j");
}
