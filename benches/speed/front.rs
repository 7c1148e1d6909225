//! How fast the front end starts.

use crate::measure::{Row, medians, paused};
use writ_testkit::{Mcp, Writ, json};

pub fn start() -> Result<Vec<Row>, String> {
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

    Ok(vec![Row::ratio("`writ mcp`, from start to tool list", ours, ("bare spawn", theirs), 10.0)])
}
