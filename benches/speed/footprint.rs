//! How fast the front end starts, and how much memory writ holds while it waits.

use crate::job::Job;
use crate::measure::{Row, medians, paused};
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

    let mut job = Job::start(&writ, "step", "");
    (0..100).for_each(|_| job.nothing());
    job.agent.verify("step").ok();
    job.agent.finish("step").ok();
    let resident =
        |process: Process| process.status("VmRSS").trim_end_matches(" kB").parse::<u64>().unwrap() * 1024;
    let servers = [writ.issuer(), writ.broker(), writ.launcher()].map(resident).iter().sum();
    Ok(vec![
        Row::ratio("`writ mcp`, from start to tool list", ours, ("bare spawn", theirs), 10.0),
        Row::memory("Idle issuer, broker and launcher, resident", servers, 30),
        Row::memory("Idle front end, resident", resident(job.agent.process()), 10),
    ])
}
