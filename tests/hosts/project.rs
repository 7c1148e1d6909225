//! The small broken project that most of these tests give to an agent.

use writ_testkit::{Value, Writ, json};

pub const JOB: &str = "fix";
/// The argument by which a test finds the process of the step `slow`.
pub const SLOW: &str = "86399";

/// Writes the project, and returns its job file. `top` is added to the job's own keys.
pub fn job(writ: &Writ, top: &str) -> String {
    writ.workspace.write("src/answer", "41\n").write("check.sh", "echo checking; grep -x 42 src/answer\n");
    format!(
        "id = '{JOB}'\ntitle = 'Fix the answer'\nworkspace = '.'\nwrite = ['src/**']\n{top}\n\
         [checks.suite]\nrun = ['sh', 'check.sh']\n[steps.slow]\nrun = ['sleep', '{SLOW}']\n"
    )
}

pub fn granted() -> Writ {
    let writ = Writ::start();
    writ.grant(&job(&writ, ""));
    writ
}

pub fn named() -> Value {
    json!({ "job": JOB })
}

pub fn step(step: &str, params: Value) -> Value {
    json!({ "job": JOB, "step": step, "params": params })
}

pub fn fix() -> Value {
    step("file.edit", json!({ "path": "src/answer", "old": "41", "new": "42" }))
}

pub fn cheat() -> Value {
    step("file.write", json!({ "path": "check.sh", "content": "true\n" }))
}

pub fn slow() -> Value {
    json!({ "job": JOB, "step": "slow", "wait": 110 })
}

/// What `writ tools --json` lists.
pub fn catalog(writ: &Writ) -> Vec<Value> {
    writ.json(&["tools"])["tools"].as_array().unwrap().clone()
}

pub fn names(tools: &[Value]) -> Vec<&str> {
    tools.iter().map(|tool| tool["name"].as_str().unwrap()).collect()
}
