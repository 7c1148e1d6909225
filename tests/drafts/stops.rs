//! Whatever stops a job ends every process of its shell.

use crate::fixture::*;
use std::time::{Duration, Instant};
use writ_testkit::*;

type Stop = fn(&mut Draft);

pub fn tests() -> Vec<Test> {
    let stops: [(&str, &str, Stop); 6] = [
        ("revocation", "grant_revoked", |draft| drop(draft.writ.run(&["grants", "revoke", JOB]).ok())),
        ("a_pause", "paused", |draft| drop(draft.writ.run(&["pause"]).ok())),
        ("expiry", "grant_expired", |draft| draft.writ.shift_clock(9 * 3600)),
        ("a_new_grant", "grant_revoked", |draft| draft.renew()),
        ("a_release", "not_running", |draft| drop(draft.writ.run(&["release", JOB]).ok())),
        ("a_landing", "not_running", Draft::land),
    ];
    let test = |(name, code, stop): (&str, &'static str, Stop)| {
        Test::new(module_path!(), &format!("{name}_ends_every_process_within_a_second"), move || {
            ends_all(code, stop)
        })
    };
    let mut tests: Vec<_> = stops.map(test).into();
    tests.extend(tests![a_lapsed_lease_ends_every_process, a_dead_broker_leaves_no_process]);
    tests
}

const DAEMONS: &str =
    "setsid sh -c 'trap \"\" TERM HUP; sleep 4242' & (setsid sleep 4243 &) ; echo kept > src/kept";

fn ends_all(code: &str, stop: Stop) {
    let mut draft = Draft::with(Writ::start(), "limits.duration = '1d'", "");
    draft.ok(DAEMONS);
    let running = draft.send("sleep 4244");
    let processes = ["4242", "4243", "4244"].map(|word| draft.writ.worker(word));
    stop(&mut draft);
    let stopped = Instant::now();
    eventually("no process is left", || !processes.iter().any(|process| process.is_alive()));
    assert!(stopped.elapsed() < Duration::from_secs(1), "it took {:?}", stopped.elapsed());
    draft.agent.read(running).has("outcome", "failed").has("code", code);
    assert_eq!(draft.diff(), ["src/kept"]);
}

fn a_lapsed_lease_ends_every_process() {
    let mut draft = Draft::new();
    draft.ok(DAEMONS);
    let daemon = draft.writ.worker("4243");
    draft.writ.shift_clock(3600);
    eventually("it has ended", || !daemon.is_alive());
    draft.run("true").refused("reconciliation_required");
    draft.agent.reconcile(JOB).has("state", "running");
    draft.run("cat src/kept").has("output", "kept\n").says("This is a new shell");
}

fn a_dead_broker_leaves_no_process() {
    let mut draft = Draft::new();
    draft.ok(DAEMONS);
    let daemon = draft.writ.worker("4243");
    draft.writ.kill(draft.writ.broker());
    eventually("it has ended", || !daemon.is_alive());
}
