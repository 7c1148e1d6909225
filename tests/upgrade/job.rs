//! A job in a workspace of its own, whose every change can be checked from outside.

use writ_testkit::*;

const FILES: [&str; 3] = ["data/a", "data/b", "data/c"];

/// `set` writes its `word` to three files and swaps a fourth for a fifth, so that a torn commit shows.
const STEPS: &str = r#"
[checks.same]
run = ["cmp", "data/a", "data/c"]
[steps.set]
run = ["sh", "-ec", 'for f in a b c; do echo "$0" > data/$f; done; rm data/only-*; : > "data/only-$0"', "{word}"]
params.word.type = "string"
"#;

pub struct Job {
    pub id: &'static str,
    pub workspace: Workspace,
}

impl Job {
    /// The files have the version `old`, and nothing is granted yet.
    pub fn new(writ: &Writ, id: &'static str) -> Self {
        let workspace = writ.new_workspace(id);
        for file in FILES {
            workspace.write(file, "old\n");
        }
        workspace.write("data/only-old", "").write("pinned", "").write(".env", "hidden");
        Self { id, workspace }
    }

    /// `keys` are further top-level keys. `tables` come last, so they can begin with more keys of `set`.
    pub fn text(&self, keys: &str, tables: &str) -> String {
        format!(
            "id = '{}'\ntitle = 'A job'\nworkspace = {:?}\nexpires = '7d'\n\
             write = ['data/**']\npin = ['pinned']\nhide = ['**/.env']\n{keys}\n{STEPS}{tables}",
            self.id, self.workspace.root
        )
    }

    #[track_caller]
    pub fn started(writ: &Writ, id: &'static str, keys: &str, tables: &str) -> (Self, Mcp) {
        let (job, mut agent) = (Self::new(writ, id), writ.mcp());
        writ.grant_in(&job.workspace, &job.text(keys, tables));
        agent.start(id).ok();
        (job, agent)
    }

    /// Takes up the attempt that the upgrade interrupted.
    #[track_caller]
    pub fn resume(&self, writ: &Writ) -> Mcp {
        let mut agent = writ.mcp();
        self.reconcile(&mut agent).has("state", "running");
        agent
    }

    #[track_caller]
    pub fn reconcile(&self, agent: &mut Mcp) -> Reply {
        eventually_some("the job is free", || {
            Some(agent.reconcile(self.id)).filter(|reply| reply["code"] != "busy")
        })
    }

    #[track_caller]
    pub fn set(&self, agent: &mut Mcp, word: &str) -> Reply {
        agent.step(self.id, "set", json!({ "word": word }))
    }

    #[track_caller]
    pub fn complete(&self, agent: &mut Mcp) {
        agent.verify(self.id).has("passed", true);
        agent.finish(self.id).has("state", "completed");
    }

    /// The job as the operator sees it.
    #[track_caller]
    pub fn report(&self, writ: &Writ) -> Value {
        writ.json(&["status", self.id])["jobs"][0].take()
    }

    /// Approves this job's item in the inbox, as a script would.
    #[track_caller]
    pub fn approve(&self, writ: &Writ) {
        let inbox = writ.json(&["inbox"]);
        let item = inbox.as_array().unwrap().iter().find(|item| item["job"] == self.id);
        let item = item.unwrap_or_else(|| panic!("nothing of {} waits: {inbox}", self.id));
        writ.run(&["approve", item["id"].as_str().unwrap(), "--digest", item["digest"].as_str().unwrap()])
            .ok();
    }

    pub fn has_any_of(&self, version: &str) -> bool {
        FILES.iter().any(|file| self.workspace.read(file).trim_end() == version)
            || self.workspace.exists(format!("data/only-{version}"))
    }

    /// Asserts that the files are wholly of one version, and that nothing else lies among them.
    #[track_caller]
    pub fn assert_version(&self, version: &str) {
        let mut found = Vec::new();
        for (path, (_, content)) in self.workspace.snapshot() {
            if path.parent().is_some_and(|parent| parent.ends_with("data")) {
                found.push(format!("{}: {}", path.display(), String::from_utf8_lossy(&content)));
            }
        }
        let mut whole = FILES.map(|file| format!("{file}: {version}\n")).to_vec();
        whole.push(format!("data/only-{version}: "));
        assert_eq!(found, whole, "in the job {}", self.id);
    }
}
