//! What the operator sees in the morning.

use crate::fixture::*;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        status_reports_outcome_changes_effects_refusals_and_the_next_command,
        log_filters_by_job_and_time_and_follows,
        a_diff_is_one_that_git_applies,
        nothing_that_an_agent_wrote_reaches_the_terminal_as_an_escape,
        config_refuses_a_setting_that_cannot_work_and_keeps_the_rest,
        the_manual_lists_every_command,
    ]
}

fn status_reports_outcome_changes_effects_refusals_and_the_next_command() {
    let mut scene = Scene::new();
    scene.step("both", "new").ok();
    scene.agent.step(JOB, "file.write", json!({ "path": "elsewhere", "content": "" })).refused("path_denied");
    scene.complete();
    let report = scene.writ.run(&["status"]).ok();
    for words in
        ["j: completed", "data/only-new", "both succeeded", "path_denied", "same passed", "writ diff j"]
    {
        report.clone().says(words);
    }
    scene.writ.run(&["status", "jj"]).fails("Did you mean");
}

fn log_filters_by_job_and_time_and_follows() {
    let mut scene = Scene::new();
    scene.writ.grant_in(
        &scene.writ.new_workspace("other"),
        "id = 'other'\ntitle = 't'\nworkspace = '.'\nchecks.ok.run = ['true']",
    );
    scene.step("set", "early").ok();
    scene.writ.shift_clock(20 * 60);
    scene.step("set", "late").ok();
    let log = |args: &[&str]| scene.writ.run(&[&["log"], args].concat()).ok().stdout;
    let has = |args: &[&str]| ["word=early", "word=late", " other "].map(|words| log(args).contains(words));
    assert_eq!(has(&[]), [true, true, true]);
    assert_eq!(has(&["--job", JOB]), [true, true, false]);
    assert_eq!(has(&["--since", "10m"]), [false, true, false]);
    let lines: Vec<Value> =
        log(&["--json"]).lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines, scene.writ.events());

    let mut following = scene.writ.terminal(&["log", "-f"]);
    following.expect("set word=late: succeeded, 5 files changed");
    scene.step("set", "live").ok();
    following.expect("set word=live: succeeded");
}

fn a_diff_is_one_that_git_applies() {
    let git = needs::program("git");
    let writ = Writ::start();
    let (real, copy) = (&writ.workspace, &writ.new_workspace("copy"));
    for workspace in [real, copy] {
        workspace.write("d/long", (1..=40).map(|line| format!("{line}\n")).collect::<String>());
        workspace
            .write("d/dos", "a\r\nb\r\n")
            .write("d/gone", "x")
            .write("d/tool", "t\n")
            .write("d/to link", "y\n");
    }
    let script = r#"cd d; sed -i -e 2d -e 's/^38$/x/' long; printf 'a\r\nc' > dos; rm gone 'to link'; chmod +x tool
        ln -s long 'to link'; mkdir new; echo 1 > 'new/"é" 1'; : > empty"#;
    let job = format!(
        "id = 'j'\ntitle = 't'\nworkspace = '.'\nwrite = ['d/**']\nchecks.ok.run = ['true']\n\
         steps.edit.run = ['sh', '-ec', {script:?}]"
    );
    writ.grant(&job);
    copy.job_file(&job);
    let mut agent = writ.mcp();
    agent.start(JOB).ok();
    agent.step(JOB, "edit", json!({})).ok();

    let diff = writ.run(&["diff", JOB, "--raw"]).ok().stdout;
    writ.command_as(writ.operator, git).current_dir(&copy.root).arg("apply").run_with(&diff).ok();
    assert_eq!(copy.snapshot(), real.snapshot(), "{diff}");
    let mut terminal = writ.terminal(&["diff", JOB, "--no-pager"]);
    terminal.expect("\x1b[31m-38\x1b[0m\n\x1b[32m+x\x1b[0m");
}

fn nothing_that_an_agent_wrote_reaches_the_terminal_as_an_escape() {
    let mut scene = Scene::new();
    let hostile = "\x1b[2J\u{9b}\u{202e}\r";
    scene.agent.step(JOB, "file.write", json!({ "path": "data/x\u{202e}", "content": hostile })).ok();
    scene.agent.step(JOB, hostile, json!({})).refused("unknown_step");
    scene.agent.call("work_finish", json!({ "job": JOB, "disposition": "block", "note": hostile })).ok();
    for command in
        [&["status"][..], &["status", "--json"], &["log"], &["log", "--json"], &["diff", JOB], &["undo", JOB]]
    {
        let shown = scene.writ.run(command).ok().says("202e").stdout;
        assert!(!shown.contains(['\x1b', '\u{9b}', '\u{202e}', '\r']), "{command:?}: {shown:?}");
    }
}

fn config_refuses_a_setting_that_cannot_work_and_keeps_the_rest() {
    let writ = Writ::start();
    let config = |args: &[&str]| writ.run_as(writ.owner(), &[&["config"], args].concat());
    config(&["--proxy", "http://127.0.0.1:3128/"]).ok().says("proxy      http://127.0.0.1:3128\n");
    let before = writ.layout.instance().unwrap();
    config(&["--retention", "1d", "--approvers", "9"]).fails("9 approvers");
    config(&["--remove-operator", "12345"]).fails("not among");
    for wrong in
        [["--proxy", "127.0.0.1:3128"], ["--proxy", "http://me:secret@127.0.0.1"], ["--retention", "7"]]
    {
        assert_eq!(config(&wrong).code, Some(2));
    }
    assert_eq!(writ.layout.instance().unwrap(), before);
    config(&["--no-proxy"]).ok().says("proxy      none");
}

fn the_manual_lists_every_command() {
    let manual = include_str!("../../docs/commands.md");
    let (mut commands, mut found) = (vec![String::new()], 0);
    while let Some(command) = commands.pop() {
        let help =
            std::process::Command::new(exe()).args(command.split_whitespace()).arg("-h").run().ok().stdout;
        let listed =
            help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
        let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
        commands.extend(
            names.filter(|name| !["", "help"].contains(name)).map(|name| format!("{command} {name}")),
        );
        assert!(manual.contains(&format!("`writ{command}")), "docs/commands.md lacks `writ{command}`");
        found += 1;
    }
    assert!(found > 50, "only {found} commands were found");
}
