//! A granted, started job and the MCP client that drives it.

use writ_testkit::{Mcp, Value, Workspace, Writ, json};

pub struct Job {
    pub id: String,
    pub agent: Mcp,
}

/// An empty workspace of the user who runs the benchmark, who can reach the toolchains.
pub fn workspace(writ: &Writ, id: &str) -> Workspace {
    writ.workspace_of(rustix::process::geteuid().as_raw(), id)
}

impl Job {
    /// `rest` has more top-level keys, and may add steps to `true` and the check `true`.
    pub fn start(writ: &Writ, id: &str, rest: &str) -> Self {
        let (workspace, limits) = (workspace(writ, id), "limits = { attempts = 1000, actions = 100000 }");
        let always = "[steps.true]\nrun = ['/bin/true']\n[checks.passes]\nrun = ['/bin/true']";
        let text = format!("id = '{id}'\ntitle = 'Benchmark'\nworkspace = '.'\n{limits}\n{rest}\n{always}\n");
        writ.authorize(workspace.owner, &workspace.job_file(&text), true).ok();
        let mut agent = writ.mcp();
        agent.start(id).ok();
        Self { id: id.to_owned(), agent }
    }

    pub fn step(&mut self, name: &str, params: Value) {
        self.agent.step(&self.id, name, params).has("outcome", "succeeded").has("replayed", false);
    }

    pub fn nothing(&mut self) {
        self.step("true", json!({}));
    }
}
