//! Schedules, proposals, revocations and the audit record.

use crate::AfterUpgrade;
use crate::job::Job;
use jiff::{SignedDuration, Timestamp};
use writ_protocol::audit::Audit;
use writ_protocol::receipt::Event;
use writ_testkit::*;

const HOUR: i64 = 3600;

/// One occurrence runs on each side of the upgrade.
pub fn a_schedule(writ: &Writ) -> AfterUpgrade {
    let job = Job::new(writ, "daily");
    let due = (Timestamp::now() + SignedDuration::from_hours(12)).strftime("%-M %-H * * *");
    let keys = format!("schedule = '{due}'\ntimezone = 'UTC'\non_schedule = ['count']");
    let step = "[steps.count]\nrun = ['sh', '-c', 'echo run >> data/runs']";
    writ.grant_in(&job.workspace, &job.text(&keys, step));
    writ.shift_clock(12 * HOUR);
    wait_for_runs(writ, &job, 1);

    Box::new(move |writ| {
        writ.shift_clock(24 * HOUR);
        wait_for_runs(writ, &job, 2);
    })
}

#[track_caller]
fn wait_for_runs(writ: &Writ, job: &Job, runs: usize) {
    eventually("each occurrence has completed", || {
        let occurrences = job.report(writ)["occurrences"].as_array().cloned().unwrap_or_default();
        occurrences.iter().filter(|occurrence| occurrence["outcome"] == "completed").count() == runs
    });
    assert_eq!(job.workspace.read("data/runs"), "run\n".repeat(runs));
}

pub fn a_proposal(writ: &Writ) -> AfterUpgrade {
    let job = Job::new(writ, "proposed");
    let proposal = json!({ "type": "external_action", "title": "Set it", "reason": "It is old", "job": job.text("", "") });
    let id = writ.mcp().call("contract_propose", proposal).ok().text("contract").to_owned();

    Box::new(move |writ| {
        let review = writ.json(&["inbox", &id]);
        writ.run(&["approve", &id, "--digest", review["digest"].as_str().unwrap(), "--complete"]).ok();
        let mut agent = writ.mcp();
        agent.call("contract_get", json!({ "contract": id })).has("status", "approved");
        agent.start(job.id).ok();
        job.set(&mut agent, "new").ok();
        job.assert_version("new");
        job.complete(&mut agent);
    })
}

pub fn a_revoked_grant(writ: &Writ) -> AfterUpgrade {
    let (job, _) = Job::started(writ, "revoked", "", "");
    writ.run(&["grants", "revoke", job.id]).ok();

    Box::new(move |writ| {
        let mut agent = writ.mcp();
        agent.start(job.id).refused("grant_revoked");

        // The job file that the release took is still good for a new grant.
        writ.authorize(writ.operator, &job.workspace.path("revoked.toml"), true).ok();
        agent.start(job.id).ok();
        job.complete(&mut agent);
    })
}

pub fn an_export(writ: &Writ) -> AfterUpgrade {
    let export = writ.run(&["audit", "export"]).ok().stdout;
    let keys = writ.run(&["audit", "keys"]).ok().stdout;
    let kept = writ.new_workspace("kept");
    kept.write("export", &export).write("keys", keys);
    let verify = move |writ: &Writ| {
        let mut command = writ.writ_as(writ.operator, &["--json", "audit", "verify", "export", "--key=keys"]);
        command.current_dir(&kept.root).env("WRIT_DIR", "none").run().ok().json()
    };
    let on_release = verify(writ);

    Box::new(move |writ| {
        let verified = verify(writ);
        for count in ["events", "grants", "receipts"] {
            assert!(verified[count].as_u64() > Some(0) && verified[count] == on_release[count], "{verified}");
        }
        let (events, _head) = export.trim_end().rsplit_once('\n').unwrap();
        let later = writ.run(&["audit", "export"]).ok().stdout;
        assert!(later.starts_with(events), "a later export begins with each event of an earlier one");
    })
}

/// Each event that the release wrote is understood, and would be written with the same bytes today.
pub fn events_of_many_kinds(writ: &Writ) -> AfterUpgrade {
    let events = writ.events();

    Box::new(move |_| {
        assert!(events.len() > 20, "{events:?}");
        for event in events {
            let event: Event = serde_json::from_value(event).unwrap();
            let (kind, data) =
                Audit::decode(&event).unwrap_or_else(|error| panic!("{error}: {event:?}")).encode();
            assert_eq!((kind, data.to_string()), (event.kind, event.data.to_string()));
        }
    })
}
