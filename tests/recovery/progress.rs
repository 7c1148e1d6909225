//! What a person sees while a command takes long.

use crate::fixture::*;
use rustix::process::Signal;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_slow_command_shows_progress_on_a_terminal_and_none_when_piped_or_with_json,
        a_trial_shows_that_its_step_is_running
    ]
}

/// What wipes the line of progress.
const ERASE: &str = "\x1b[2K";

fn shell(writ: &Writ, line: &str) -> Terminal {
    writ.terminal_as(writ.operator, "sh", &["-c", line])
}

fn a_slow_command_shows_progress_on_a_terminal_and_none_when_piped_or_with_json() {
    let mut scene = Scene::new();
    scene.step("set", "new").ok();
    let writ = &scene.writ;
    let slow = [
        ("audit export > export", "Exporting"),
        ("audit verify", "Verifying"),
        ("log > log", "Reading the journal"),
        ("log --since 1h", "Waiting for the broker"),
        ("status", "Waiting for the broker"),
        ("prepare j.toml", "Waiting for the broker"),
        ("diff j", "Comparing"),
        ("backup", "Copying the journal"),
        ("undo j", "Undoing"),
    ];
    // While the broker is stopped, every command is slow.
    writ.broker().signal(Signal::STOP);
    let quiet =
        ["--json audit verify", "audit export | cat", "log | cat", "status 2> errors", "--json diff j"];
    let quiet = quiet.map(|command| shell(writ, &format!("writ {command}")));
    let dumb = shell(writ, "TERM=dumb writ status");
    let mut shown = slow.map(|(command, doing)| (shell(writ, &format!("writ {command}")), doing));
    for (terminal, doing) in &mut shown {
        terminal.expect(doing).expect(doing).expect(doing);
    }
    writ.broker().signal(Signal::CONT);
    for (mut terminal, doing) in shown {
        assert_eq!(terminal.wait(), Some(0), "{}", terminal.screen());
        let screen = terminal.screen();
        assert!(!screen.rsplit(ERASE).next().unwrap().contains(doing), "the line stays: {screen}");
    }
    for mut terminal in quiet.into_iter().chain([dumb]) {
        assert_eq!(terminal.wait(), Some(0), "{}", terminal.screen());
        assert!(!terminal.screen().contains(ERASE), "{}", terminal.screen());
    }
    assert_eq!(writ.workspace.read("errors"), "");
}

fn a_trial_shows_that_its_step_is_running() {
    let writ = Writ::start();
    writ.workspace.job_file("id = 'j'\nchecks.slow.run = ['sleep', '987']");
    let mut terminal = writ.terminal(&["try", "j.toml"]);
    terminal.expect("== slow").expect("Running");
    writ.worker("987").kill();
    assert_eq!(terminal.expect(ERASE).expect("slow failed").wait(), Some(1));
}
