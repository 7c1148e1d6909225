//! `writ connect` and `writ hermes-config`, as far as they need no host.

use crate::package;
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
        disconnect_takes_back_all_that_connect_did,
        a_terminal_needs_a_job_with_a_shell_and_outlasts_a_plain_connect,
        openclaws_own_file_and_allowlist_survive_a_disconnect,
        connect_enables_a_plugin_that_was_disabled,
        the_doctor_names_what_goes_around_writ_in_each_host,
        the_doctor_outlasts_a_configuration_that_never_ends,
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
    assert_eq!(
        server["args"],
        json!(["mcp", "--soft-errors", "--detach-on-cancel", "--mode", "observer", "--compat", "omh"])
    );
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

fn disconnect_takes_back_all_that_connect_did() {
    let (writ, _) = package::within_reach();
    let home = writ.home(writ.agent);
    home.write(
        ".hermes/config.yaml",
        format!("{MINE}terminal:\n  backend: \"docker\"\n  timeout: 9 # slow\n"),
    )
    .write(".hermes/.env", "KEY=hunter2\nTERMINAL_ENV=docker\n")
    .write(".pi/agent/settings.json", "{\n  \"defaultTools\": [\"read\"]\n}\n")
    .write(".openclaw/openclaw.json", "{\n  // mine\n  \"tools\": {\n    \"allow\": [\"read\"]\n  }\n}\n")
    .write(".codex/config.toml", "# mine\nmodel = \"m\"\n")
    .write(".claude.json", "{\n  \"numStartups\": 3\n}\n")
    .write(".claude/settings.json", "{\n  \"model\": \"m\"\n}\n");
    let files = || {
        let mut files = home.snapshot();
        files
            .retain(|name, _| home.path(name).is_file() && !name.to_string_lossy().contains(".before-writ-"));
        files
            .into_iter()
            .map(|(name, (_, bytes))| (name, String::from_utf8(bytes).unwrap()))
            .collect::<Vec<_>>()
    };
    let before = files();
    for host in ["hermes", "pi", "openclaw", "codex", "claude"] {
        writ.run_as(writ.agent, &["connect", host, "--yes"]).ok().says(&format!("writ disconnect {host}"));
        if !host.starts_with('c') {
            let shown = writ.run_as(writ.agent, &["connect", host, "--yes", "--terminal", JOB]).ok();
            assert!(!shown.says("run in the job `fix`").says("run on the host").stdout.contains("hunter2"));
        }
        assert_ne!(files(), before);
        writ.run_as(writ.agent, &["disconnect", host]).fails("Nothing was changed");
        writ.run_as(writ.agent, &["disconnect", host, "--yes"]).ok().says("Disconnected");
        assert_eq!(files(), before);
        writ.run_as(writ.agent, &["disconnect", host]).ok().says("is not connected");
    }

    writ.run_as(writ.agent, &["connect", "hermes", "--yes", "--terminal", JOB]).ok();
    home.write(".hermes/.env", "TERMINAL_ENV=ssh\n");
    writ.run_as(writ.agent, &["disconnect", "hermes", "--yes"]).ok();
    assert_eq!(home.read(".hermes/.env"), "TERMINAL_ENV=ssh\n");
}

fn a_terminal_needs_a_job_with_a_shell_and_outlasts_a_plain_connect() {
    let writ = project::granted();
    let home = writ.home(writ.agent);
    let connect =
        |flags: &[&str]| writ.run_as(writ.agent, &[&["connect", "hermes", "--yes"], flags].concat());
    let before = home.snapshot();
    connect(&["--terminal", "fox"]).fails("writ init --shell").says("There are: fix");
    connect(&["--terminal", JOB]).fails("has no [shell]");
    writ.grant(&package::job());
    connect(&["--terminal", JOB, "--mode", "observer"]).fails("--mode runner");
    assert_eq!(home.snapshot(), before);

    writ.run(&["grants", "revoke", JOB]).ok();
    connect(&["--terminal", JOB]).ok();
    connect(&[]).ok().says("Already connected").says("run in the job `fix`");
}

fn connect_enables_a_plugin_that_was_disabled() {
    let writ = Writ::start();
    let home = writ.home(writ.agent);
    home.write(".hermes/config.yaml", "plugins:\n  disabled: [other, writ-hooks]\n");
    writ.run_as(writ.agent, &["connect", "hermes", "--yes", "--guard"]).ok();
    let config: Value = yaml_serde::from_str(&home.read(".hermes/config.yaml")).unwrap();
    assert_eq!(config["plugins"], json!({ "disabled": ["other"], "enabled": ["writ-hooks"] }));
}

/// Each is a level and a message. Root is given the agent's home, since the tests' users have no accounts.
fn findings_on_hosts(writ: &Writ) -> Vec<String> {
    let me = rustix::process::geteuid().as_raw();
    let report = writ.writ_as(me, &["doctor", "--json"]).env("HOME", writ.home(writ.agent).root).run().json();
    let findings =
        report["findings"].as_array().unwrap().iter().filter(|finding| finding["subject"] == "hosts");
    findings.map(|finding| format!("{} {}", finding["level"], finding["message"])).collect()
}

fn the_doctor_names_what_goes_around_writ_in_each_host() {
    let (writ, _) = package::within_reach();
    let home = writ.home(writ.agent);
    let connect = |args: &[&str]| writ.run_as(writ.agent, &[&["connect", "--yes"], args].concat()).ok();
    assert_eq!(findings_on_hosts(&writ), [""; 0]);

    home.write(".hermes/config.yaml", format!("{MINE}agent: {{disabled_toolsets: [browser]}}\n"));
    connect(&["hermes"]);
    connect(&["codex", "--home", home.path("elsewhere").to_str().unwrap()]);
    let [hermes, codex] = &findings_on_hosts(&writ)[..] else { panic!("{:?}", findings_on_hosts(&writ)) };
    assert!(
        hermes.contains("execute_code") && hermes.contains("servers (other)") && !hermes.contains("browser")
    );
    assert!(codex.contains("elsewhere") && codex.contains("apply_patch"), "{codex}");

    connect(&["hermes", "--terminal", JOB]);
    let hermes = &findings_on_hosts(&writ)[0];
    assert!(hermes.starts_with("\"note") && hermes.contains("cronjob") && !hermes.contains("execute_code"));

    home.write(".hermes/.env", "TERMINAL_ENV=local\n");
    let findings = findings_on_hosts(&writ);
    assert!(findings[0].contains("execute_code"), "{findings:?}");
    assert!(findings[1].starts_with("\"problem") && findings[1].contains("TERMINAL_ENV"), "{findings:?}");
}

fn the_doctor_outlasts_a_configuration_that_never_ends() {
    let writ = Writ::start();
    writ.sh(&writ.home(writ.agent), "mkdir .codex; mkfifo .codex/config.toml");
    assert!(findings_on_hosts(&writ)[0].contains("cannot be read"));
}

fn openclaws_own_file_and_allowlist_survive_a_disconnect() {
    let (writ, _) = package::within_reach();
    let (home, mine) = (writ.home(writ.agent), "{\n  \"tools\": {\n    \"allow\": [\"writ\"]\n  }\n}\n");
    home.write("claw.json", mine);
    let mut connect = writ.writ_as(writ.agent, &["connect", "openclaw", "--yes", "--terminal", JOB]);
    connect.env("OPENCLAW_CONFIG_PATH", home.path("claw.json")).run().ok();
    writ.run_as(writ.agent, &["connections"]).ok().says("run in the job");
    writ.run_as(writ.agent, &["disconnect", "openclaw", "--yes"]).ok();
    assert_eq!(home.read("claw.json"), mine);
}
