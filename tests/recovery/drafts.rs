//! Kills during a draft: no answered command's changes are lost, and no landing is torn.
//!
//! First each process is killed at each named point. Then a model makes seeded moves, with kills among them.

use crate::fixture::{JOB, SET, Victim};
use std::collections::BTreeSet;
use writ_testkit::*;

pub const IN_A_START: &[&str] = &["draft.copied"];
/// The command follows a file step, which the shell must be shown.
pub const IN_A_COMMAND: &[&str] = &[
    "shell.shown",
    "broker.admitted",
    "shell.started",
    "shell.ended",
    "broker.ran",
    "commit.staging",
    "shell.gathered",
    "broker.committing",
    "commit.between",
    "commit.applied",
    "broker.recorded",
];
/// Both a merge and a landing pass these.
pub const IN_A_LANDING: &[&str] = &[
    "commit.staging",
    "broker.staged",
    "broker.committing",
    "commit.begun",
    "commit.between",
    "commit.applied",
    "broker.committed",
];

/// `None` is every process at once.
const VICTIMS: [Option<Victim>; 3] = [None, Some(Victim::Broker), Some(Victim::Worker)];

type Scenario = fn(&mut Run, &str, Option<Victim>);

pub fn tests() -> Vec<Test> {
    let matrix: [(&str, &[&str], Scenario); 4] = [
        ("start", IN_A_START, Run::start_killed),
        ("command", IN_A_COMMAND, Run::command_killed),
        ("merge", IN_A_LANDING, Run::merge_killed),
        ("landing", IN_A_LANDING, Run::landing_killed),
    ];
    let mut tests = Vec::new();
    for (during, points, scenario) in matrix {
        for victim in VICTIMS {
            let whom = victim.map_or("all".to_owned(), |victim| format!("{victim:?}").to_lowercase());
            tests.push(Test::new(
                module_path!(),
                &format!("a_{during}_survives_{whom}_killed_at_each_point"),
                move || {
                    let mut run = Run::new();
                    for point in points {
                        scenario(&mut run, point, victim);
                        run.land();
                    }
                },
            ));
        }
    }
    let first = std::env::var("WRIT_SEED").map_or(1, |seed| seed.parse().unwrap());
    for seed in first..first + 2 {
        tests.push(Test::new(module_path!(), &format!("the_promises_hold_under_seed_{seed}"), move || {
            explore(seed, 25)
        }));
    }
    tests.push(
        Test::new(module_path!(), "the_promises_hold_through_a_thousand_moves", || explore(100, 1000)).long(),
    );
    tests
}

fn explore(seed: u64, moves: usize) {
    let (mut run, mut dice) = (Run::new(), Dice(seed));
    for _ in 0..moves {
        let victim = dice.pick(&VICTIMS);
        match dice.below(8) {
            0 => run.command(),
            1 => run.file_step(),
            2 => run.owner_edits(),
            3 => run.land(),
            4 | 5 => run.command_killed(dice.pick(IN_A_COMMAND), victim),
            6 => run.merge_killed(dice.pick(IN_A_LANDING), victim),
            _ => run.landing_killed(dice.pick(IN_A_LANDING), victim),
        }
        run.check();
    }
    run.land();
}

/// A job, and what the test knows of it by itself.
struct Run {
    agent: Mcp,
    writ: Writ,
    count: u32,
    /// The marks that answered commands and steps have left in `marks`.
    answered: BTreeSet<String>,
    owners: String,
    /// The version of `data` in the workspace.
    landed: String,
}

impl Run {
    fn new() -> Self {
        let writ = Writ::start();
        writ.sh(&writ.workspace, &format!("mkdir data marks; touch data/only-x notes; set -- old; {SET}"));
        let limits = "limits = { attempts = 10000, actions = 10000 }";
        let check = "[checks.same]\nrun = ['cmp', 'data/a', 'data/c']";
        writ.grant(&format!(
            "id = '{JOB}'\nworkspace = '.'\nwrite = ['data/**', 'marks/**']\n{limits}\n[shell]\n{check}"
        ));
        let mut agent = writ.mcp();
        agent.start(JOB).ok();
        Self { agent, writ, count: 0, answered: BTreeSet::new(), owners: String::new(), landed: "old".into() }
    }

    fn next_word(&mut self) -> String {
        self.count += 1;
        format!("v{}", self.count)
    }

    fn send_command(&mut self) -> (String, u64) {
        let word = self.next_word();
        let line = format!("set -- {word}; {SET}; echo {word} > marks/{word}");
        (word, self.agent.send_step(JOB, "shell", json!({ "command": line })))
    }

    fn command(&mut self) {
        let (word, call) = self.send_command();
        self.agent.read(call).ok();
        self.answered.insert(word);
    }

    fn file_step(&mut self) {
        let word = self.next_word();
        let params = json!({ "path": format!("marks/{word}"), "content": format!("{word}\n") });
        self.agent.step(JOB, "file.write", params).ok();
        self.answered.insert(word);
    }

    /// It changes several files, so that a merge can be torn.
    fn owner_edits(&mut self) {
        self.owners = self.next_word();
        self.writ.workspace.write("notes", &self.owners).write("more-notes", &self.owners);
    }

    /// Kills at `point` during the call that `send` makes, and brings the job back. Gives the call's answer.
    fn kill_at(&mut self, point: &str, victim: Option<Victim>, send: impl FnOnce(&mut Self) -> u64) -> Reply {
        let paused = self.writ.pause_at(point);
        let call = send(self);
        paused.wait();
        match victim {
            Some(victim) => victim.kill(&self.writ, self.agent.process()),
            None => self.writ.kill_all(),
        }
        drop(paused);
        let answer = self.agent.read(call);
        if victim != Some(Victim::Worker) {
            eventually("the instance ends", || self.writ.exit_status().is_some());
            self.writ.restart();
        }
        eventually("the job is taken up again", || self.agent.reconcile(JOB)["ok"] == true);
        answer
    }

    fn start_killed(&mut self, point: &str, victim: Option<Victim>) {
        self.writ.run(&["release", JOB]).ok();
        self.kill_at(point, victim, |run| run.agent.send("work_start", json!({ "job": JOB })));
        self.agent.start(JOB).has("state", "running");
        self.command();
    }

    fn command_killed(&mut self, point: &str, victim: Option<Victim>) {
        self.command();
        self.file_step();
        let mut word = String::new();
        let answer = self.kill_at(point, victim, |run| {
            let call;
            (word, call) = run.send_command();
            call
        });
        if answer["ok"] == true {
            self.answered.insert(word);
        }
        self.check();
        // The command may have been killed half way through the files, as in any shell.
        self.agent.step(JOB, "shell", json!({ "command": "touch data/only-x" })).ok();
        self.command();
    }

    fn merge_killed(&mut self, point: &str, victim: Option<Victim>) {
        self.owner_edits();
        self.finish_killed(point, victim);
    }

    fn landing_killed(&mut self, point: &str, victim: Option<Victim>) {
        self.land();
        self.finish_killed(point, victim);
    }

    fn finish_killed(&mut self, point: &str, victim: Option<Victim>) {
        self.command();
        self.agent.verify(JOB).has("passed", true);
        self.kill_at(point, victim, |run| run.agent.send("work_finish", json!({ "job": JOB })));
        if self.agent.status(JOB)["state"] == "completed" {
            self.note_landing();
        }
        self.check();
    }

    fn land(&mut self) {
        self.agent.verify(JOB).has("passed", true);
        self.agent.finish(JOB).has("state", "completed");
        self.note_landing();
        self.check();
        let events = self.writ.events();
        let count = |kind: &str| events.iter().filter(|event| event["kind"] == kind).count();
        assert_eq!(count("execution_started"), count("receipt"));
    }

    fn note_landing(&mut self) {
        for word in std::mem::take(&mut self.answered) {
            assert_eq!(self.writ.workspace.read(format!("marks/{word}")), format!("{word}\n"));
        }
        self.landed = self.writ.workspace.read("data/a").trim_end().to_owned();
        self.agent.start(JOB).has("state", "running");
    }

    /// The workspace is whole and as it last landed, and the draft has all that was answered.
    fn check(&self) {
        let listing =
            self.writ.sh(&self.writ.workspace, "find . -name '.writ-*'; ls -A data; cat data/*").stdout;
        assert_eq!(
            listing,
            format!("a\nb\nc\nonly-{0}\n{0}\n{0}\n{0}\n", self.landed),
            "the workspace is torn, or changed early"
        );
        assert_eq!(self.writ.workspace.read("notes"), self.owners, "the owner's edit is lost");
        let diff = self.writ.json(&["diff", JOB, "marks"]);
        let in_draft = |word: &String| {
            diff.as_array().unwrap().iter().any(|file| file["after"]["text"] == format!("{word}\n"))
        };
        assert!(self.answered.iter().all(in_draft), "{:?} are not all in {diff}", self.answered);
    }
}
