//! `writ connect` and `writ hermes-config`, as far as they need no host.

use crate::project::{self, JOB, catalog, names};
use std::os::unix::fs::MetadataExt;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        the_printed_config_starts_a_server_with_every_tool,
        connect_shows_its_change_and_makes_it_only_on_a_yes,
        a_config_that_cannot_be_read_is_left_alone,
        under_sudo_connect_writes_only_as_the_agent,
        connect_says_when_its_test_call_fails,
    ]
}

const MINE: &str = "# my notes\napi_key: hunter2\nmcp_servers:\n  other: {command: x}\n";

fn the_printed_config_starts_a_server_with_every_tool() {
    let writ = Writ::start();
    let config: Value = yaml_serde::from_str(&writ.run(&["hermes-config"]).ok().stdout).unwrap();
    assert_eq!(config, writ.json(&["hermes-config"]));
    let server = &config["mcp_servers"]["writ"];
    assert_eq!(server["tools"]["include"], json!(names(&catalog(&writ))));

    let mut command = writ.command_as(writ.agent, server["command"].as_str().unwrap());
    command.args(server["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap()));
    let mut agent = Mcp::spawn(command.env("WRIT_DIR", server["env"]["WRIT_DIR"].as_str().unwrap()));
    assert!(!agent.start(JOB).refused("unknown_job").is_error);

    let other =
        writ.json(&["hermes-config", "--trust", "untrusted", "--compat", "omh", "--mode", "observer"]);
    let (server, include) =
        (&other["mcp_servers"]["writ"], other["mcp_servers"]["writ"]["tools"].to_string());
    assert_eq!(server["args"], json!(["mcp", "--soft-errors", "--mode", "observer", "--compat", "omh"]));
    assert!(server["trust"] == "untrusted" && include.contains("omh_state") && !include.contains("propose"));
}

fn connect_shows_its_change_and_makes_it_only_on_a_yes() {
    let writ = project::granted();
    let home = writ.home(writ.agent);
    home.write("dotfiles/hermes.yaml", MINE).symlink(".hermes/config.yaml", "../dotfiles/hermes.yaml");
    let connect = |answer: &str| writ.writ_as(writ.agent, &["connect", "hermes"]).run_with(answer);

    let before = home.snapshot();
    for answer in ["", "n\n"] {
        let shown = connect(answer).fails("Nothing was changed").says("--soft-errors");
        assert!(!shown.stdout.contains("hunter2"));
    }
    assert_eq!(home.snapshot(), before);

    let done = connect("y\n").ok().says(&format!("the writ job `{JOB}`"));
    let backup = done.stdout.split_once("Backup: ").unwrap().1.lines().next().unwrap();
    assert_eq!(home.read(backup), MINE);
    assert!(home.read("dotfiles/hermes.yaml").starts_with(&format!("{MINE}  writ:\n")));

    let after = home.snapshot();
    connect("").ok().says("Already connected");
    assert_eq!(home.snapshot(), after);
}

fn a_config_that_cannot_be_read_is_left_alone() {
    let writ = Writ::start();
    let home = writ.home(writ.agent);
    home.write(".hermes/config.yaml", "a: [").write(".pi/agent/settings.json", "{");
    home.write(".openclaw/openclaw.json", "{ plugins: [] }");
    let before = home.snapshot();
    for host in ["hermes", "pi", "openclaw"] {
        writ.run_as(writ.agent, &["connect", host, "--yes"]).fails("Nothing was changed");
    }
    writ.run_as(writ.agent, &["connect", "hermes", "--yes", "--profile", "work"]).fails("no profile `work`");
    assert_eq!(home.snapshot(), before);
}

fn under_sudo_connect_writes_only_as_the_agent() {
    needs::root();
    let writ = Writ::start();
    let (home, roots) = (writ.home(writ.agent), writ.workspace_of(0, "roots"));
    let connect =
        |uid, name: &str| writ.writ_as(uid, &["connect", "pi", "--yes", "--home"]).arg(home.path(name)).run();

    connect(writ.operator, "pi").fails("sudo");
    connect(0, "pi").ok();
    assert_eq!(home.path("pi/settings.json").metadata().unwrap().uid(), writ.agent);

    home.symlink("linked", &roots.root);
    connect(0, "linked").fails("Permission denied");
    assert_eq!(std::fs::read_dir(&roots.root).unwrap().count(), 0);
}

fn connect_says_when_its_test_call_fails() {
    let writ = Writ::start();
    writ.stop();
    writ.run_as(writ.agent, &["connect", "pi", "--yes"]).fails("the test call failed").says("writ up --dir");
}
