//! A job whose every change and effect can be checked from outside.

use std::collections::BTreeMap;
use writ_testkit::process::Process;
use writ_testkit::*;

pub const JOB: &str = "j";
/// Edits three files, deletes one and makes one, so that a torn commit shows.
pub const SET: &str = r#"for f in a b c; do echo "$1" > data/$f; done; rm data/only-*; : > "data/only-$1""#;

/// A step that comes close to the limit on one commit's names, with 520 paths of 3,800 bytes.
pub const BULK: &str = r#"[steps.bulk]
run = ['sh', '-ec', '''name=$(printf %0250d 0); at=bulk/$1
    for level in $(seq 15); do at=$at/$name; done
    mkdir -p $at; cd $at; for number in $(seq 520); do : > $number; done''', 'sh', '{word}']
params.word = { type = 'string' }
write = ['bulk/**']
"#;

/// Steps: `set` gives the files the version `word`; `send` and `blind` do the effect `word`, with a
/// readback and without; `both` is `send`, then `set`.
pub struct Scene {
    pub agent: Mcp,
    pub effects: Effects,
    pub writ: Writ,
}

pub fn word(word: &str) -> Value {
    json!({ "word": word })
}

impl Scene {
    /// The job is granted and started, and the files have version `old`.
    pub fn new() -> Self {
        Self::on(Writ::start())
    }

    pub fn on(writ: Writ) -> Self {
        let mut scene = Self { agent: writ.mcp(), effects: writ.effects(), writ };
        scene.make_workspace();
        scene.grant("");
        scene.agent.start(JOB).ok();
        scene
    }

    /// Makes the workspace's files, with version `old`.
    pub fn make_workspace(&self) {
        for name in ["a", "b", "c"] {
            self.writ.workspace.write(format!("data/{name}"), "old\n");
        }
        self.writ.workspace.write("data/only-old", "");
    }

    /// Where the workspace is while it is moved away.
    pub fn away(&self) -> Workspace {
        Workspace { root: self.writ.scratch.join("away"), ..self.writ.workspace.clone() }
    }

    /// Whatever was moved away earlier is deleted.
    pub fn move_workspace_away(&self) {
        let away = self.away().root;
        if away.exists() {
            std::fs::remove_dir_all(&away).unwrap();
        }
        std::fs::rename(&self.writ.workspace.root, away).unwrap();
    }

    pub fn move_workspace_back(&self) {
        std::fs::rename(self.away().root, &self.writ.workspace.root).unwrap();
    }

    /// Commits files under `bulk` whose names take more than one message, in nine steps of [`BULK`].
    /// Returns how many there are.
    pub fn commit_in_bulk(&mut self) -> u64 {
        for number in 0..9 {
            self.step("bulk", &number.to_string()).has("outcome", "succeeded");
        }
        9 * 520
    }

    /// Grants the job again, with `more` limits or tables.
    pub fn grant(&self, more: &str) -> Value {
        let (effects, agent) = (&self.effects, self.writ.layout.instance().unwrap().agents.remove(0).name);
        let (client, socket) = (effects.client(), &effects.socket);
        let both = format!(r#""$2" "$3" do "$1"; {SET}"#);
        self.writ.grant(&format!(
            "id = '{JOB}'\nagent = '{agent}'\ntitle = 'Change files and the world'\nworkspace = '.'\nwrite = ['data/**']\n{}\n\
             [checks.same]\nrun = ['cmp', 'data/a', 'data/c']\n\
             [steps.set]\nrun = ['sh', '-ec', {SET:?}, 'sh', '{{word}}']\nparams.word = {{ type = 'string' }}\n\
             [steps.both]\nrun = ['sh', '-ec', {both:?}, 'sh', '{{word}}', {client:?}, {socket:?}]\n\
             params.word = {{ type = 'string' }}\nsockets = [{socket:?}]\nreadback = {}\n{}{}\
             [limits]\nattempts = 1000\nactions = 100000\n{more}",
            effects.tools(),
            effects.argv("ask", "{word}"),
            effects.step_with_readback("send"),
            effects.step("blind"),
        ))
    }

    #[track_caller]
    pub fn step(&mut self, step: &str, text: &str) -> Reply {
        self.agent.step(JOB, step, word(text))
    }

    #[track_caller]
    pub fn keyed(&mut self, step: &str, text: &str, key: &str) -> Reply {
        self.agent.call(
            "work_step",
            json!({ "job": JOB, "step": step, "params": word(text), "key": key, "wait": 110 }),
        )
    }

    /// Sends a step and returns when its effect has happened. The step then waits for its answer.
    pub fn stall(&mut self, step: &str, text: &str) -> u64 {
        self.effects.withhold_answers();
        let call = self.agent.send_step(JOB, step, word(text));
        eventually("the effect happens", || self.effects.count(text) > 0);
        call
    }

    /// Kills the broker between an effect and its receipt, and restarts. Returns the unknown execution.
    pub fn crash_after_effect(&mut self, step: &str, text: &str) -> String {
        let call = self.stall(step, text);
        self.writ.crash();
        self.agent.read(call).has("code", "broker_unavailable");
        self.effects.answer();
        self.writ.restart();
        self.unknown()
    }

    /// Leaves a commit of version `new` half applied, and the instance dead.
    pub fn tear_a_commit(&mut self) {
        let point = self.writ.pause_at("commit.between");
        let call = self.agent.send_step(JOB, "set", word("new"));
        point.wait();
        self.writ.kill_all();
        self.agent.read(call).has("code", "broker_unavailable");
        assert_eq!(self.version(), None, "the commit is half applied");
    }

    /// The job as the operator sees it.
    #[track_caller]
    pub fn report(&self) -> Value {
        self.writ.json(&["status", JOB])["jobs"][0].take()
    }

    /// Waits for an execution whose outcome is unknown.
    #[track_caller]
    pub fn unknown(&self) -> String {
        eventually_some("an outcome is unknown", || {
            Some(self.report()["unknown"][0]["execution"].as_str()?.to_owned())
        })
    }

    /// Waits until the broker has finished with what was running, and reconciles.
    #[track_caller]
    pub fn reconcile(&mut self) -> Reply {
        eventually("nothing is running", || self.report()["running"].is_null());
        eventually_some("the job is free", || {
            Some(self.agent.reconcile(JOB)).filter(|it| it["code"] != "busy")
        })
    }

    #[track_caller]
    pub fn complete(&mut self) {
        self.agent.verify(JOB).has("passed", true);
        self.agent.finish(JOB).has("state", "completed");
    }

    pub fn files(&self) -> BTreeMap<String, String> {
        files_in(&self.writ.workspace)
    }

    pub fn version(&self) -> Option<String> {
        version_in(&self.writ.workspace)
    }

    #[track_caller]
    pub fn assert_version(&self, version: &str) {
        assert_eq!(self.version().as_deref(), Some(version), "{:?}", self.files());
    }

    #[track_caller]
    pub fn receipt(&self, execution: &str) -> Value {
        let mut found = self.writ.receipts().into_iter().filter(|receipt| receipt["execution"] == execution);
        let (Some(receipt), None) = (found.next(), found.next()) else {
            panic!("{execution} has not one receipt")
        };
        receipt
    }

    /// Every execution that started has exactly one receipt, and the journal verifies.
    #[track_caller]
    pub fn assert_accounted_for(&self) {
        let events = self.writ.events();
        let ids = |kind: &str| {
            let of_kind = events.iter().filter(|event| event["kind"] == kind);
            let mut ids: Vec<_> = of_kind.map(|event| event["data"]["execution"].as_str()).collect();
            ids.sort_unstable();
            ids
        };
        assert_eq!(ids("execution_started"), ids("receipt"));
        self.writ.run(&["audit", "verify"]).ok();
    }
}

pub fn files_in(workspace: &Workspace) -> BTreeMap<String, String> {
    let entries = workspace.snapshot().into_iter();
    let named =
        entries.map(|(path, (_, bytes))| (path.display().to_string(), String::from_utf8(bytes).unwrap()));
    named.filter(|(path, _)| path != "data" && path != "j.toml").collect()
}

/// The version of the files, if they are wholly one and nothing else lies among them.
pub fn version_in(workspace: &Workspace) -> Option<String> {
    let files = files_in(workspace);
    let version = files.get("data/a")?.trim_end().to_owned();
    let mut whole =
        BTreeMap::from(["a", "b", "c"].map(|name| (format!("data/{name}"), format!("{version}\n"))));
    whole.insert(format!("data/only-{version}"), String::new());
    (files == whole).then_some(version)
}

/// The supervisors and all below them.
pub fn sandboxes(writ: &Writ) -> Vec<Process> {
    writ.launcher().descendants()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Victim {
    Broker,
    Launcher,
    /// The job's jailer, and all that it has started.
    Worker,
    /// Only the plan helper if there is one, or else only the supervisor. One of the two commits.
    Helper,
    /// The front end, or the operator's command.
    Caller,
}

impl Victim {
    pub const ALL: [Self; 5] = [Self::Broker, Self::Launcher, Self::Worker, Self::Helper, Self::Caller];

    pub fn kill(self, writ: &Writ, caller: Process) {
        match self {
            Self::Broker => writ.kill(writ.broker()),
            Self::Launcher => writ.kill(writ.launcher()),
            Self::Worker => sandboxes(writ).into_iter().for_each(|process| writ.kill(process)),
            Self::Helper => {
                if let Some(&helper) = [writ.helpers("writ-plans"), writ.supervisors()].concat().first() {
                    writ.kill(helper);
                }
            }
            Self::Caller => caller.kill(),
        }
    }

    /// Starts again whatever ended with the victim.
    pub fn revive(self, scene: &mut Scene) {
        match self {
            Self::Broker | Self::Launcher => {
                eventually("the instance ends", || scene.writ.exit_status().is_some());
                scene.writ.restart();
            }
            Self::Worker | Self::Helper => {}
            Self::Caller => scene.agent = scene.writ.mcp(),
        }
    }
}
