//! What a process inherits from a script or a daemon: ignored and blocked signals, a umask, no terminal.

use crate::assert_no_grants;
use rustix::process::Signal;
use std::fs::File;
use std::process::{Child, Command};
use writ_testkit::process::Process;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        ctrl_c_ends_a_question_though_sigint_was_ignored_or_blocked,
        an_instance_runs_steps_and_stops_however_it_was_started,
        the_tests_pass_however_they_are_started,
    ]
}

const JOB: &str = "id = 'j'
workspace = '.'
write = ['made']
steps.make.run = ['sh', '-c', 'echo hello > made']
steps.fail.run = ['sh', '-c', 'exit 3']
";

fn ctrl_c_ends_a_question_though_sigint_was_ignored_or_blocked() {
    let writ = Writ::start();
    writ.workspace.job_file(JOB);
    for flag in ["--ignore-signal=INT", "--block-signal=INT"] {
        let mut terminal = writ.terminal_as(writ.operator, "env", &[flag, "writ", "authorize", "j.toml"]);
        terminal.expect("Type AUTHORIZE").enter("AUTHORIZE").expect("Type COMPLETE").press("\x03");
        // Had Ctrl-C done nothing, this would sign the grant.
        assert_eq!(terminal.enter("").wait(), None, "{flag}");
    }
    assert_no_grants(&writ);
}

/// A `writ up` that the kit did not start, and that must not outlive a failing test.
struct Up(Child);

impl Drop for Up {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn an_instance_runs_steps_and_stops_however_it_was_started() {
    for (umask, signals) in [("077", "--ignore-signal"), ("000", "--block-signal")] {
        let writ = Setup::default().stopped();
        let (usual, log) = (writ.up_command(), writ.scratch.join("up.log"));
        let mut script = writ.command_as(writ.owner(), "sh");
        script.args(["-c", &format!(r#"umask {umask}; exec env {signals} "$@" <&-"#), "sh"]);
        script.arg(usual.get_program()).args(usual.get_args()).stdout(File::create(&log).unwrap());
        let mut up = Up(script.spawn().unwrap());
        eventually("it is ready", || std::fs::read_to_string(&log).unwrap().starts_with("ready"));

        writ.grant(JOB);
        let mut agent = writ.mcp();
        agent.start("j").ok();
        agent.step("j", "fail", json!({})).has("exit_code", 3);
        agent.step("j", "make", json!({})).ok();
        assert_eq!(writ.sh(&writ.workspace, "stat -c %a made").stdout, "644\n");

        Process::find(up.0.id()).unwrap().signal(Signal::TERM);
        assert_eq!(eventually_some("it ends", || up.0.try_wait().unwrap()).code(), Some(0), "{signals}");
    }
}

/// Runs a test that needs signals, children and other users, in the worst setting that a script can give it.
fn the_tests_pass_however_they_are_started() {
    let line = r#"umask 077; exec setsid -w env --ignore-signal --block-signal "$0" --exact "$1" <&-"#;
    let mut script = Command::new("sh");
    script.args(["-c", line]).arg(std::env::current_exe().unwrap());
    script.arg("authorize::anything_but_authorize_signs_nothing").run().ok().says("1 passed");
}
