//! The `state` tool.

use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        an_entry_is_replaced_whole_survives_a_restart_and_goes_stale,
        a_cancel_stays_until_it_is_cleared,
        a_lock_has_one_owner_until_it_is_stale,
        entries_are_capped_and_a_refused_write_loses_nothing,
        a_role_is_loaded_by_name,
    ]
}

#[track_caller]
fn state(agent: &mut Mcp, action: &str, name: &str, data: Value) -> Reply {
    agent.call("state", json!({ "action": action, "name": name, "data": data }))
}

fn an_entry_is_replaced_whole_survives_a_restart_and_goes_stale() {
    let writ = Writ::start();
    let mut agent = writ.mcp();
    let data = json!({ "active": true, "phase": "plan", "iteration": 2 });
    state(&mut agent, "read", "loop", Value::Null).ok().has("exists", false);
    state(&mut agent, "write", "loop", json!({ "old": 1 })).ok();
    state(&mut agent, "write", "loop", data.clone()).ok();
    writ.restart();
    state(&mut agent, "read", "loop", Value::Null).has("data", data).has("stale", false);
    writ.shift_clock(7200);
    state(&mut agent, "check", "loop", Value::Null)
        .has("active", true)
        .has("phase", "plan")
        .has("iteration", 2)
        .has("stale", true);
    assert_eq!(agent.call("state", json!({ "action": "list" }))["states"][0]["name"], "loop");
    state(&mut agent, "clear", "loop", Value::Null).has("cleared", true);
    agent.call("state", json!({ "action": "list" })).has("states", json!([]));
}

fn a_cancel_stays_until_it_is_cleared() {
    let writ = Writ::start();
    let mut agent = writ.mcp();
    state(&mut agent, "cancel", "loop", json!({ "reason": "enough" })).ok();
    state(&mut agent, "write", "loop", json!({ "active": true })).ok();
    writ.shift_clock(86_400);
    for _ in 0..2 {
        state(&mut agent, "cancel_check", "loop", Value::Null).has("cancelled", true).has("reason", "enough");
    }
    state(&mut agent, "clear", "loop", Value::Null).ok();
    state(&mut agent, "cancel_check", "loop", Value::Null).has("cancelled", false);
}

fn a_lock_has_one_owner_until_it_is_stale() {
    let writ = Writ::start();
    let mut agent = writ.mcp();
    let mut turn = |action: &str, owner: &str| state(&mut agent, action, "tree", json!({ "owner": owner }));
    turn("lock", "").refused("invalid_params");
    turn("lock", "a").has("acquired", true);
    turn("lock", "b").has("acquired", false).has("owner", "a");
    turn("unlock", "b").has("released", false);
    writ.shift_clock(7200);
    turn("lock", "b").has("acquired", true);
    turn("unlock", "b").has("released", true);
    turn("lock_check", "").has("held", false);
}

fn entries_are_capped_and_a_refused_write_loses_nothing() {
    let writ = Writ::start();
    let mut agent = writ.mcp();
    let largest = json!({ "a": "x".repeat(12 * 1024 - 8) });
    state(&mut agent, "write", "0", largest.clone()).ok();
    state(&mut agent, "write", "0", json!({ "a": "x".repeat(12 * 1024) })).refused("limit_reached");
    let deep = (0..40).fold(json!(1), |inner, _| json!({ "a": inner }));
    state(&mut agent, "write", "0", deep).refused("limit_reached");
    state(&mut agent, "read", "0", Value::Null).has("data", largest);
    for n in 1..256 {
        state(&mut agent, "write", &n.to_string(), json!({})).ok();
    }
    state(&mut agent, "write", "256", json!({})).refused("limit_reached");
    state(&mut agent, "write", "255", json!({ "still": "writable" })).ok();
}

fn a_role_is_loaded_by_name() {
    let writ = Writ::start();
    let mut agent = writ.mcp();
    let role = state(&mut agent, "load_role", "verifier", Value::Null).has("role", "verifier");
    assert!(!role.text("prompt").is_empty());
    state(&mut agent, "load_role", "verifer", Value::Null)
        .refused("not_found")
        .says("Did you mean `verifier`");
}
