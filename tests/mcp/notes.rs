//! A job for `server.py`, and an agent at work in it.

use writ_testkit::process::Process;
use writ_testkit::*;

pub const SCRIPT: &str = include_str!("server.py");
/// The tools that most tests need. `run` may change things, and `look` is the same tool called read-only.
const TOOLS: &str = "[mcp.notes.tools.seen]\nread_only = true\n[mcp.notes.tools.read]\nread_only = true\n\
    [mcp.notes.tools.look]\nread_only = true\n[mcp.notes.tools.run]\n";

/// `top` has keys of the job, `server` those of [mcp.notes], and `more` further tables.
pub fn job(writ: &Writ, top: &str, server: &str, more: &str) -> String {
    needs::that(std::path::Path::new("/usr/bin/python3").exists(), "needs /usr/bin/python3");
    let script = writ.workspace.write("server.py", SCRIPT).path("server.py");
    format!(
        "id = 'j'\nworkspace = '.'\n{top}\n[mcp.notes]\nrun = ['/usr/bin/python3', {script:?}]\n{server}\n{TOOLS}{more}"
    )
}

pub struct Notes {
    pub agent: Mcp,
    keys: u32,
}

impl Notes {
    #[track_caller]
    pub fn begin(writ: &Writ, top: &str, server: &str, more: &str) -> Self {
        writ.grant(&job(writ, top, server, more));
        let mut agent = writ.mcp();
        agent.start("j").ok();
        Self { agent, keys: 0 }
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Reply {
        self.agent.step("j", &format!("notes.{tool}"), arguments)
    }

    /// Has the server run Python, in a call that is never taken for a repeat.
    #[track_caller]
    pub fn run(&mut self, code: &str) -> Reply {
        self.keys += 1;
        let key = self.keys.to_string();
        let call =
            json!({ "job": "j", "step": "notes.run", "params": { "code": code }, "key": key, "wait": 110 });
        self.agent.call("work_step", call)
    }

    #[track_caller]
    pub fn look(&mut self, code: &str) -> Reply {
        self.call("look", json!({ "code": code }))
    }

    #[track_caller]
    pub fn read(&mut self, path: &str) -> Reply {
        self.call("read", json!({ "path": path }))
    }

    /// Each call that has reached this run of the server, as its tool and its arguments.
    #[track_caller]
    pub fn seen(&mut self) -> Vec<Value> {
        self.call("seen", json!({})).ok()["structured"]["calls"].as_array().unwrap().clone()
    }
}

pub fn server(writ: &Writ) -> Option<Process> {
    writ.processes()
        .into_iter()
        .find(|process| process.argv().iter().any(|word| word.ends_with("/server.py")))
}
