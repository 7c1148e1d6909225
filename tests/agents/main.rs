//! Agents that propose, ask and run unattended, and the owner who stays in control of them.

mod contracts;
mod modes;
mod notifications;
mod operating;
mod requests;
mod schedules;
mod state;

use std::process::ExitCode;
use writ_testkit::{Output, Value, Writ};

fn main() -> ExitCode {
    let modules = [
        requests::tests(),
        contracts::tests(),
        modes::tests(),
        notifications::tests(),
        operating::tests(),
        schedules::tests(),
        state::tests(),
    ];
    writ_testkit::run(env!("CARGO_BIN_EXE_writ"), modules)
}

#[track_caller]
fn inbox(writ: &Writ) -> Vec<Value> {
    writ.json(&["inbox"]).as_array().unwrap().clone()
}

/// Approves an item as a script would: by the digest that its review shows.
#[track_caller]
fn approve(writ: &Writ, uid: u32, id: &str, flags: &[&str]) -> Output {
    let review = writ.run_as(uid, &["--json", "inbox", id]).ok().json();
    writ.run_as(uid, &[&["approve", id, "--digest", review["digest"].as_str().unwrap()], flags].concat())
}

fn events(writ: &Writ, kind: &str) -> Vec<Value> {
    writ.events().into_iter().filter(|event| event["kind"] == kind).collect()
}
