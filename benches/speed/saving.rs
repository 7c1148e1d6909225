//! Saving a program's output with `stdout`.

use crate::commits::time_after_sync;
use crate::job::{Job, workspace};
use crate::measure::{Row, medians, run};
use std::process::Command;
use writ_testkit::{Writ, json};

/// No two parts of its output are alike, so that no plan can share them.
const PRODUCER: &str = "head -c 2000000000 /dev/urandom";

pub fn two_gigabytes() -> Result<Vec<Row>, String> {
    let writ = Writ::start();
    let source = workspace(&writ, "source");
    writ.sh(&source, &format!("{PRODUCER} >data"));
    let [inside, outside] = ["inside", "outside"].map(|name| workspace(&writ, name));
    let data = source.path("data");
    let step = format!(
        "[steps.save]\nrun = ['dd', 'bs=128K', 'if={}']\nstdout = 'saved'\nundo = false",
        data.display()
    );
    let mut job = Job::start(&writ, "inside", &format!("tools = [{:?}]\n{step}", source.root));
    let mut peak = 0;
    let mut ours = || {
        let _ = std::fs::remove_file(inside.path("saved"));
        time_after_sync(|| {
            let call = job.agent.send("work_step", json!({ "job": "inside", "step": "save", "wait": 240 }));
            peak = peak.max(writ.peak_memory_until(|| job.agent.is_answered(call)));
            job.agent.read(call).has("outcome", "succeeded").has("replayed", false);
        })
    };
    let mut theirs = || {
        let _ = std::fs::remove_file(outside.path("saved"));
        let line = format!("dd bs=128K if={} >saved && sync", data.display());
        time_after_sync(|| run(Command::new("sh").args(["-c", &line]).current_dir(&outside.root)))
    };
    let [ours, theirs] = medians(3, [&mut ours, &mut theirs]);
    Ok(vec![
        Row::ratio("Saving 2 GB with `stdout`", ours, ("a redirect and `sync`", theirs), 1.5),
        Row::peak("The largest process meanwhile", peak, 64),
    ])
}
