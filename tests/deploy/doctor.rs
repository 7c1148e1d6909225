use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_sound_instance_needs_no_attention_whoever_asks,
        single_user_mode_is_named_as_no_boundary,
        a_missing_instance_and_a_stopped_one_say_how_to_start,
        a_readable_key_is_found_and_its_remedy_works,
        an_executable_that_the_agent_can_replace_is_found,
        a_workspace_or_tool_that_the_agent_can_write_is_found,
        root_as_an_agent_is_one_problem_whatever_its_jobs_use,
    ]
}

/// The findings that need attention. The exit status must agree.
#[track_caller]
fn problems(output: Output) -> Vec<Value> {
    let findings = output.json()["findings"].as_array().unwrap().clone();
    let problems: Vec<_> = findings.into_iter().filter(|it| it["level"] == "problem").collect();
    assert_eq!(output.code, Some(i32::from(!problems.is_empty())), "{output}");
    assert!(problems.iter().all(|it| it["remedy"].is_string()), "{output}");
    problems
}

#[track_caller]
fn subjects(output: Output) -> Vec<String> {
    problems(output).iter().map(|it| it["subject"].as_str().unwrap().to_owned()).collect()
}

fn doctor(writ: &Writ) -> Output {
    writ.run(&["doctor", "--json"])
}

fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn a_sound_instance_needs_no_attention_whoever_asks() {
    let writ = Writ::start();
    let others = needs::is_root().then(|| [0, writ.stranger()]);
    for uid in [writ.operator, writ.agent].into_iter().chain(others.into_iter().flatten()) {
        writ.run_as(uid, &["doctor"]).ok().says("landlock").says("Nothing needs attention");
    }
}

fn single_user_mode_is_named_as_no_boundary() {
    Setup { single_user: true, ..Setup::default() }.start().run(&["doctor"]).ok().says("no boundary");
}

fn a_missing_instance_and_a_stopped_one_say_how_to_start() {
    let writ = Setup::default().stopped();
    assert_eq!(subjects(doctor(&writ).says("writ up --dir").says("landlock")), ["instance"]);
    writ.restart();
    writ.stop();
    assert_eq!(subjects(doctor(&writ).says("writ up --dir")), ["services", "services"]);
}

fn a_readable_key_is_found_and_its_remedy_works() {
    let writ = Writ::start();
    let owner = if needs::is_root() { 0 } else { writ.operator };
    chmod(&writ.layout.signing_key(), 0o644);
    let [problem] = &problems(writ.run_as(owner, &["doctor", "--json"]))[..] else {
        panic!("not one problem")
    };
    let remedy = problem["remedy"].as_str().unwrap();
    assert!(remedy.contains("writ keys rotate"), "{remedy}");
    let line = remedy.split('`').nth(1).unwrap().strip_prefix("sudo ").unwrap();
    writ.command_as(owner, "sh").args(["-c", line]).run().ok();
    writ.run_as(owner, &["doctor"]).ok();
}

fn an_executable_that_the_agent_can_replace_is_found() {
    needs::root();
    let writ = Writ::start();
    let directory = writ.workspace_of(0, "bin").root;
    fs::hard_link(exe(), directory.join("writ")).unwrap();
    let found = || subjects(writ.command_as(0, directory.join("writ")).args(["doctor", "--json"]).run());
    assert!(found().is_empty());
    std::os::unix::fs::chown(&directory, Some(writ.agent), None).unwrap();
    assert_eq!(found(), ["executable"]);
}

fn a_workspace_or_tool_that_the_agent_can_write_is_found() {
    needs::root();
    let writ = Writ::start();
    let (tools, real) = (writ.new_workspace("tools"), writ.new_workspace("real"));
    real.script("deep/lint", "#!/bin/sh\n");
    tools.symlink("current", &real.root);
    let file = "it's \x1b[2J.txt";
    writ.workspace.write(file, "");
    let path = tools.path("current");
    writ.grant(&format!(
        "id = 'j'\ntitle = 't'\nworkspace = '.'\ntools = [{path:?}]\nchecks.ok.run = ['true']"
    ));
    assert!(problems(doctor(&writ).says("1 live")).is_empty());

    real.chmod("deep/lint", 0o757);
    assert_eq!(subjects(doctor(&writ)), ["tool"]);
    real.chmod("deep/lint", 0o755);
    writ.workspace.chmod(file, 0o666);
    assert_eq!(subjects(doctor(&writ)), ["workspace"]);
    writ.run(&["doctor"]).fails(r"it'\''s \u{1b}[2J.txt'");

    writ.run(&["grants", "revoke", "j"]).ok();
    assert!(problems(doctor(&writ)).is_empty());
}

fn root_as_an_agent_is_one_problem_whatever_its_jobs_use() {
    needs::root();
    let writ = Writ::start();
    writ.run_as(0, &["agents", "add", "root"]).ok();
    writ.grant("id = 'j'\nagent = 'root'\nworkspace = '.'\nchecks.ok.run = ['true']");
    let report = doctor(&writ).says("Run the agent as another user");
    assert!(
        !["chown", "no agent can", "no workspace or tool"].iter().any(|it| report.stdout.contains(it)),
        "{report}"
    );
    assert_eq!(subjects(report), ["separation"]);
}
