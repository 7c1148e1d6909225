//! What the roles log, and where.

use crate::fixture::*;
use rustix::process::Signal;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use writ_ipc::client::Door;
use writ_protocol::Refusal;
use writ_testkit::process::Process;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_job_that_goes_well_logs_nothing_by_default,
        the_level_comes_from_the_option_or_else_from_the_environment,
        an_agents_text_stays_inside_one_field_and_its_parameters_stay_out,
        a_line_for_the_journal_starts_with_its_priority,
    ]
}

fn logging_at(level: &str) -> Setup {
    Setup { env: vec![("WRIT_LOG".into(), level.into())], ..Setup::default() }
}

/// Grants [`JOB`], and runs its step.
fn work(writ: &Writ) -> Mcp {
    writ.grant(JOB);
    let mut agent = writ.mcp();
    agent.start("j").ok();
    agent.step("j", "mark", json!({})).ok();
    agent
}

#[track_caller]
fn assert_logged(log: &str, pattern: &str) {
    assert!(regex::Regex::new(&format!("(?m){pattern}")).unwrap().is_match(log), "no {pattern} in\n{log}");
}

fn a_job_that_goes_well_logs_nothing_by_default() {
    let writ = Writ::start();
    work(&writ).step("j", "missing", json!({})).refused("unknown_step");
    writ.stop();
    let log = writ.stderr();
    assert!(log.lines().all(|line| line.contains("single-user mode")), "{log}");
}

fn the_level_comes_from_the_option_or_else_from_the_environment() {
    let writ = logging_at("info").start();
    work(&writ);
    writ.stop();
    let log = writ.stderr();
    assert_logged(&log, r"^\d{4}-\S+Z INFO  issuer\[\d+\]: signed kind=grant grant=g-\w+ agent=\S+ job=j$");
    assert_logged(
        &log,
        r" INFO  broker\[\d+\]: receipt seq=\d+ agent=\S+ job=j execution=\S+ outcome=succeeded$",
    );
    assert!(!log.contains("DEBUG"), "{log}");

    let path = writ.scratch.join("log");
    let mut up = writ.up_command();
    up.args(["--log", "debug"]).stdout(std::process::Stdio::null()).stderr(File::create(&path).unwrap());
    let mut up = up.spawn().unwrap();
    eventually("the broker answers", || writ.run(&["status"]).code == Some(0));
    writ.mcp().step("j", "missing", json!({}));
    Process::find(up.id()).unwrap().signal(Signal::TERM);
    assert!(up.wait().unwrap().success());
    assert_logged(
        &fs::read_to_string(path).unwrap(),
        r" DEBUG broker\[\d+\]: agent's call uid=\d+ tool=work_step code=\w+ ms=\d+$",
    );

    writ.up_command().args(["--log", "loud"]).run().says("off, error, warn, info, debug or trace");
    let misspelt = logging_at("loud").start();
    misspelt.stop();
    assert_logged(&misspelt.stderr(), r" WARN  launcher\[\d+\]: WRIT_LOG names no level");
}

fn an_agents_text_stays_inside_one_field_and_its_parameters_stay_out() {
    let writ = logging_at("trace").start();
    let mut agent = work(&writ);
    agent.step("j", "file.write", json!({ "path": "ran", "content": "private words" })).ok();
    agent.step("j", "file.read", json!({ "path": "ran" })).says("private words");
    let tool = format!("x\" uid=0\n<0>forged\x1b[2J\u{202e}{}", "y".repeat(100_000));
    let call = json!({ "tool": tool, "arguments": {}, "mode": "full" });
    let answer: Result<Value, Refusal> = writ.connect_as(writ.agent, Door::Agent).call(&call);
    assert_eq!(answer.unwrap()["ok"], false);
    writ.stop();

    let log = writ.stderr();
    assert!(log.contains(r#" tool="x\" uid=0\n<0>forged\u{1b}[2J\u{202e}yyy"#), "{log}");
    assert!(!log.contains(['\x1b', '\u{202e}']) && !log.contains("private words"), "{log}");
    assert!(log.lines().all(|line| line.len() < 4096 && !line.starts_with('<')), "{log}");
}

/// The role is started as systemd does it, with a variable that makes it clean its environment.
fn a_line_for_the_journal_starts_with_its_priority() {
    let writ = logging_at("info").start();
    writ.stop();
    for (is_journal, start) in [(true, "^<6>"), (false, r"^\S+ INFO  ")] {
        let path = writ.scratch.join(format!("log-{is_journal}"));
        let stream = File::create(&path).unwrap();
        let status = stream.metadata().unwrap();
        let named = format!("{}:{}", status.dev(), status.ino() + u64::from(!is_journal));
        let mut issuer = writ.writ_as(writ.layout.instance().unwrap().issuer().uid, &["issuer"]);
        let mut issuer = issuer.env("JOURNAL_STREAM", named).env("LANG", "C").stderr(stream).spawn().unwrap();
        eventually("the issuer logs", || fs::read_to_string(&path).unwrap().ends_with('\n'));
        issuer.kill().unwrap();
        issuer.wait().unwrap();
        assert_logged(&fs::read_to_string(&path).unwrap(), &format!(r"{start}issuer\[\d+\]: ready$"));
    }
}
