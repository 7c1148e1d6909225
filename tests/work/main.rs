//! The `work_*` tools, as an agent meets them.

mod calls;
mod endings;
mod held;
mod limits;
mod output;
mod proof;
mod repeats;
mod schema;

use std::process::ExitCode;
use writ_testkit::{Mcp, Reply, Writ, json};

fn main() -> ExitCode {
    let modules = [
        calls::tests(),
        endings::tests(),
        held::tests(),
        limits::tests(),
        output::tests(),
        proof::tests(),
        repeats::tests(),
        schema::tests(),
    ];
    writ_testkit::run(env!("CARGO_BIN_EXE_writ"), modules)
}

/// The job `j`. Its check passes once `src/a` says `good`; `more` may begin with top-level keys.
fn job(more: &str) -> String {
    format!(
        "id = 'j'\ntitle = 'A job'\nworkspace = '.'\nwrite = ['src/**']\n{more}\n\
         [checks.good]\nrun = ['grep', '-qx', 'good', 'src/a']\n"
    )
}

/// Grants [`job`] and starts it.
fn begin(writ: &Writ, more: &str) -> Mcp {
    writ.workspace.write("src/a", "bad\n");
    writ.grant(&job(more));
    let mut agent = writ.mcp();
    agent.start("j").ok().has("state", "running");
    agent
}

#[track_caller]
fn write(agent: &mut Mcp, path: &str, content: &str) -> Reply {
    agent.step("j", "file.write", json!({ "path": path, "content": content }))
}

#[track_caller]
fn prove(agent: &mut Mcp) {
    write(agent, "src/a", "good\n").ok();
    agent.verify("j").has("passed", true);
}

#[track_caller]
fn finish_as(agent: &mut Mcp, disposition: &str) -> Reply {
    agent.call("work_finish", json!({ "job": "j", "disposition": disposition, "note": "from the agent" }))
}

/// Approves the one item in the inbox, as a script would.
#[track_caller]
fn approve(writ: &Writ) -> writ_testkit::Output {
    let item = waiting(writ);
    writ.run(&["approve", item["id"].as_str().unwrap(), "--digest", item["digest"].as_str().unwrap()])
}

#[track_caller]
fn waiting(writ: &Writ) -> writ_testkit::Value {
    let inbox = writ.json(&["inbox"]);
    let [item] = inbox.as_array().unwrap().as_slice() else { panic!("not one item: {inbox}") };
    item.clone()
}
