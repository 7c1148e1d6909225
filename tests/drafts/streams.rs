//! `writ sh`.

use crate::fixture::*;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        input_both_outputs_and_the_status_pass_through,
        output_comes_as_it_is_printed_and_a_caller_that_leaves_kills_its_command,
        it_starts_and_reconciles_an_attempt_and_gives_125_for_a_refusal,
        a_caller_that_stops_reading_does_not_put_off_the_timeout,
        a_terminal_gets_no_control_codes,
        with_no_start_it_needs_an_open_attempt,
        a_shell_has_actions_enough_for_a_hosts_polls_unless_the_job_says_otherwise,
    ]
}

fn input_both_outputs_and_the_status_pass_through() {
    let draft = Draft::new();
    let output = draft.writ_sh("tr a-z A-Z; echo oops >&2; exit 7").run_with("text");
    assert_eq!((&*output.stdout, &*output.stderr, output.code), ("TEXT", "oops\n", Some(7)));
    assert_eq!(draft.writ_sh("kill -TERM $$").run().code, Some(143));

    let bytes: Vec<u8> = (0..3_000_000_u32).map(|number| (number % 251) as u8).collect();
    let file = draft.writ.new_workspace("input").write("bytes", &bytes).path("bytes");
    let copied = draft.writ_sh("tee src/bytes").stdin(std::fs::File::open(file).unwrap()).output().unwrap();
    assert!(copied.status.success() && copied.stdout == bytes);
    assert_eq!(draft.writ_sh("head -c1").run_with(vec![b'x'; 3_000_000]).ok().stdout, "x");
    assert!(draft.writ_sh("echo x > README").run().ok().stderr.contains("will not land: README"));
    assert_eq!(draft.diff(), ["src/bytes"]);
}

fn output_comes_as_it_is_printed_and_a_caller_that_leaves_kills_its_command() {
    let mut draft = Draft::new();
    let mut caller = draft.writ_sh("echo ready; read word; echo $word; sleep 4242");
    let mut caller = caller.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut printed = BufReader::new(caller.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(printed.next().unwrap(), "ready");
    caller.stdin.as_mut().unwrap().write_all(b"answer\n").unwrap();
    assert_eq!(printed.next().unwrap(), "answer");
    let sleeper = draft.writ.worker("4242");
    // Input that the command never reads must not hide that the caller has gone.
    rustix::io::ioctl_fionbio(caller.stdin.as_ref().unwrap(), true).unwrap();
    (0..2000).for_each(|_| drop(caller.stdin.as_mut().unwrap().write(&[0; 4096])));
    caller.kill().unwrap();
    caller.wait().unwrap();
    eventually("the command is killed", || !sleeper.is_alive());
    draft.ok("true");
}

fn it_starts_and_reconciles_an_attempt_and_gives_125_for_a_refusal() {
    let writ = Writ::start();
    fill(&writ.workspace);
    let draft = Draft { agent: writ.mcp(), writ };
    let refused = |words: &str| assert_eq!(draft.writ_sh("true").run().says(words).code, Some(125));
    refused("no job");
    draft.writ.grant(&job("", "timeout = '1s'"));
    draft.writ_sh("echo new > src/new").run().ok();
    draft.writ.stop();
    refused("does not answer");
    draft.writ.restart();
    assert_eq!(draft.writ_sh("cat src/new").run().ok().says("This is a new shell").stdout, "new\n");
    assert_eq!(draft.writ_sh("sleep 100").run().says("timeout").code, Some(125));
    draft
        .writ
        .run(&["agents", "mode", &draft.writ.layout.instance().unwrap().agents[0].name, "observer"])
        .ok();
    refused("observer");
}

fn a_caller_that_stops_reading_does_not_put_off_the_timeout() {
    let draft = Draft::with(Writ::start(), "limits.output = '1GiB'", "timeout = '2s'");
    let caller =
        draft.writ_sh("yes & sleep 4246").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let sleeper = draft.writ.worker("4246");
    eventually("the command is killed", || !sleeper.is_alive());
    let output = caller.wait_with_output().unwrap();
    assert!(output.status.code() == Some(125) && String::from_utf8_lossy(&output.stderr).contains("timeout"));
}

fn a_terminal_gets_no_control_codes() {
    let draft = Draft::new();
    let line = r"printf 'a\033]0;title\007b\n'";
    assert_eq!(draft.writ_sh(line).run().ok().stdout, "a\x1b]0;title\x07b\n");
    let mut terminal = draft.writ.terminal_as(draft.writ.agent, draft.writ.exe(), &["sh", JOB, "-c", line]);
    assert_eq!(terminal.expect("title").wait(), Some(0));
    assert!(!terminal.screen().contains('\x1b'), "{:?}", terminal.screen());
}

fn with_no_start_it_needs_an_open_attempt() {
    let mut draft = Draft::new();
    draft.writ_sh("true").arg("--no-start").run().ok();
    draft.land();
    assert_eq!(draft.writ_sh("true").arg("--no-start").run().code, Some(125));
    draft.agent.status(JOB).has("state", "completed");
    draft.writ_sh("true").run().ok();
    draft.agent.status(JOB).has("state", "running");
}

fn a_shell_has_actions_enough_for_a_hosts_polls_unless_the_job_says_otherwise() {
    let mut draft = Draft::new();
    let without_a_shell = job("", "").replace("[shell]", "");
    for (job, actions) in [
        (job("", ""), 100_000),
        (job("limits.attempts = 5", ""), 100_000),
        (job("limits.actions = 7", ""), 7),
        (without_a_shell, 500),
    ] {
        draft.writ.grant(&job);
        assert_eq!(draft.agent.call("work_prepare", json!({ "job": JOB }))["limits"]["actions"], actions);
    }
}
