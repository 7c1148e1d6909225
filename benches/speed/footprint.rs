//! How fast the front end starts, and how much memory writ holds while it waits.

use crate::job::Job;
use crate::measure::{Row, medians, paused};
use std::fs::File;
use writ_testkit::process::Process;
use writ_testkit::{Mcp, Writ, json};

pub fn start_and_memory() -> Result<Vec<Row>, String> {
    let writ = Writ::start();
    // Both as the agent's user, and so started the same way.
    let (mut front, mut bare) =
        (writ.writ_as(writ.agent, &["mcp"]), writ.command_as(writ.agent, "/bin/true"));
    let mut list = || {
        let mut agent = Mcp::spawn(&mut front);
        assert!(agent.request("tools/list", json!({}))["result"]["tools"].is_array());
        agent
    };
    let [ours, theirs] = medians(100, [&mut || paused(&mut list), &mut || paused(|| bare.status().unwrap())]);

    let mut rows =
        vec![Row::ratio("`writ mcp`, from start to tool list", ours, ("bare spawn", theirs), 10.0)];
    rows.extend(idle_memory(&writ, "built", "as the build left the executable"));
    // The kernel maps more of a file that it has just written, since it holds that in larger pieces.
    writ.stop();
    let exe = File::open(writ_testkit::exe()).and_then(|it| it.sync_all().map(|()| it)).unwrap();
    rustix::fs::fadvise(exe, 0, None, rustix::fs::Advice::DontNeed).unwrap();
    writ.restart();
    rows.extend(idle_memory(&writ, "read", "with it read from the disk, as after a boot"));
    Ok(rows)
}

fn idle_memory(writ: &Writ, id: &str, state: &str) -> [Row; 2] {
    let mut job = Job::start(writ, id, "");
    (0..100).for_each(|_| job.nothing());
    job.agent.verify(id).ok();
    job.agent.finish(id).ok();
    let row = |name: &str, processes: &[Process], megabytes| {
        let bytes =
            |it: &Process, field| it.status(field).trim_end_matches(" kB").parse::<u64>().unwrap() << 10;
        let [resident, own] =
            ["VmRSS", "RssAnon"].map(|field| processes.iter().map(|it| bytes(it, field)).sum());
        Row::memory(&format!("Idle {name}, {state}"), resident, own, megabytes)
    };
    [
        row("issuer, broker and launcher", &[writ.issuer(), writ.broker(), writ.launcher()], 30),
        row("front end", &[job.agent.process()], 10),
    ]
}
