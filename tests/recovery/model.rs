//! Random calls, resends, kills, revocations and clock changes, with the promises checked after each.
//!
//! A seed fixes the choices, though not the moment at which a kill lands. `WRIT_SEED` picks another.

use crate::fixture::*;
use crate::kills::{IN_A_STEP, RUNNING};
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    let seeded = |seed| {
        Test::new(module_path!(), &format!("the_promises_hold_under_seed_{seed}"), move || {
            drop(explore(seed, 8))
        })
    };
    let first = std::env::var("WRIT_SEED").map_or(1, |seed| seed.parse().unwrap());
    (first..first + 3).map(seeded).chain(long_tests![the_promises_hold_through_a_thousand_kills]).collect()
}

fn the_promises_hold_through_a_thousand_kills() {
    let (start, mut totals) = (Instant::now(), BTreeMap::new());
    for seed in 100..140 {
        for (name, count) in explore(seed, 25) {
            *totals.entry(name).or_insert(0) += count;
        }
        println!("seed {seed}: {} kills so far", totals["kills"]);
    }
    println!("{totals:#?}\nin {:.0?}", start.elapsed());
    assert_eq!(totals["kills"], 1000);
}

/// SplitMix64.
struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) as usize % bound
    }

    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }
}

/// What the test knows by itself, never from the broker.
#[derive(Default)]
struct Model {
    /// The grant is revoked or has expired.
    void: bool,
    paused: bool,
    clock: i64,
    granted_at: i64,
    version: String,
    /// The check has passed since the files last changed.
    proven: bool,
    /// Calls that must not take effect a second time when they are sent again.
    resendable: Vec<Value>,
    /// The outcome that each execution was answered with.
    answered: BTreeMap<String, Value>,
}

struct Run {
    scene: Scene,
    dice: Dice,
    model: Model,
    events: Vec<Value>,
    escaped: BTreeSet<String>,
    tally: BTreeMap<String, u64>,
    history: Vec<String>,
}

impl Drop for Run {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "the last moves:\n{}",
                self.history[self.history.len().saturating_sub(25)..].join("\n")
            );
        }
    }
}

fn explore(seed: u64, kills: u64) -> BTreeMap<String, u64> {
    let mut run = Run {
        scene: Scene::new(),
        dice: Dice(seed),
        model: Model { version: "old".into(), ..Model::default() },
        events: Vec::new(),
        escaped: BTreeSet::new(),
        tally: BTreeMap::new(),
        history: vec![format!("seed {seed}")],
    };
    while run.tally.get("kills") != Some(&kills) {
        run.one_move();
    }
    run.escape();
    run.get_going();
    run.scene.complete();
    run.scene.assert_accounted_for();
    run.add("effects", run.scene.effects.done().len() as u64);
    run.add("receipts", run.scene.writ.receipts().len() as u64);
    run.tally.clone()
}

impl Run {
    fn add(&mut self, name: &str, count: u64) {
        *self.tally.entry(name.to_owned()).or_default() += count;
    }

    fn one_move(&mut self) {
        self.add("moves", 1);
        let (forbidden, effects) = (self.model.void || self.model.paused, self.scene.effects.done().len());
        let may_write = match self.dice.below(30) {
            0..=14 => self.step(),
            15..=20 => {
                self.tool();
                None
            }
            21..=25 => return self.operate(),
            _ => {
                self.get_going();
                return drop(self.check(None));
            }
        };
        let report = self.check(may_write.filter(|_| !forbidden));
        assert!(!forbidden || self.scene.effects.done().len() == effects, "an effect with no authority");

        // The first time in each situation, show that there is a way out of it.
        let unknown = if report["unknown"][0].is_null() { "" } else { ", unknown" };
        let authority = if self.model.void {
            ", no grant"
        } else if self.model.paused {
            ", paused"
        } else {
            ""
        };
        let situation = format!("{}{unknown}{authority}", report["state"].as_str().unwrap());
        if self.escaped.insert(situation.clone()) {
            self.add(&format!("escapes from {situation}"), 1);
            self.escape();
        }
    }

    /// Makes a new call or sends an old one again, perhaps with a kill. Returns the version that it may write.
    fn step(&mut self) -> Option<Option<String>> {
        let call = if self.dice.below(3) == 0 && !self.model.resendable.is_empty() {
            self.add("resends", 1);
            let recent = self.model.resendable.len().saturating_sub(3);
            self.dice.pick(&self.model.resendable[recent..])
        } else {
            let (step, text) = (
                self.dice.pick(&["set", "both", "both", "send", "blind"]),
                format!("w{}", self.tally["moves"]),
            );
            let key = (self.dice.below(2) == 0).then_some(&text);
            let call = json!({ "job": JOB, "step": step, "params": word(&text), "key": key, "wait": 110 });
            self.model.resendable.push_mut(call).clone()
        };
        let reply = if self.dice.below(2) == 0 {
            self.with_a_kill(&call)
        } else {
            Some(self.scene.agent.call("work_step", call.clone()))
        };
        self.history
            .push(format!("{call} -> {}", reply.as_ref().map_or("lost".to_owned(), Reply::to_string)));
        if let Some(reply) =
            reply.filter(|reply| reply["execution"].is_string() && reply["replayed"] == false)
        {
            self.model.answered.insert(reply.text("execution").to_owned(), reply["outcome"].clone());
        }
        let writes = call["step"] == "set" || call["step"] == "both";
        writes.then(|| call["params"]["word"].as_str().map(str::to_owned))
    }

    /// The kill comes at a named point, or after a random delay.
    fn with_a_kill(&mut self, call: &Value) -> Option<Reply> {
        let (victim, point) = (self.dice.pick(&Victim::ALL), self.dice.pick(IN_A_STEP));
        let delay = (self.dice.below(3) == 0).then(|| Duration::from_micros(self.dice.below(30_000) as u64));
        let Scene { agent, effects, writ } = &mut self.scene;
        let (paused, before) = (delay.is_none().then(|| writ.pause_at(point)), effects.done().len());
        if paused.is_some() && point == RUNNING {
            effects.withhold_answers();
        }
        let id = agent.send("work_step", call.clone());
        let reached = match &paused {
            None => {
                std::thread::sleep(delay.unwrap_or_default());
                !agent.is_answered(id)
            }
            Some(paused) => eventually_some("the point or the answer comes", || {
                let there = paused.is_reached() || (point == RUNNING && effects.done().len() > before);
                (there || agent.is_answered(id)).then_some(there)
            }),
        };
        // A call that is answered first, or that has no worker, gives nothing to kill.
        let killed = reached && (victim != Victim::Worker || !sandboxes(writ).is_empty());
        if killed {
            victim.kill(writ, agent.process());
        }
        drop(paused);
        effects.answer();
        let reply = agent.read_unless_dead(id);
        if killed {
            self.history.push(format!("killed {victim:?} at {point} or after {delay:?}"));
            self.add("kills", 1);
            self.add(&format!("kills of {victim:?}"), 1);
            victim.revive(&mut self.scene);
            // A call that was sent just before its front end died may yet be admitted; this one queues behind it.
            self.scene.agent.call("work_status", json!({ "job": JOB, "wait": 110 }));
        }
        reply
    }

    fn tool(&mut self) {
        let tool =
            self.dice.pick(&["work_start", "work_reconcile", "work_verify", "work_finish", "work_finish"]);
        let mut arguments = json!({ "job": JOB });
        if tool == "work_finish" {
            arguments["disposition"] =
                self.dice.pick(&["complete", "complete", "review", "block", "release"]).into();
            if self.dice.below(2) == 0 {
                self.model.proven |= self.scene.agent.verify(JOB)["passed"] == true;
            }
        }
        let reply = self.scene.agent.call(tool, arguments.clone());
        self.history.push(format!("{tool} {arguments} -> {reply}"));
        self.model.proven |= reply["passed"] == true;
        assert!(reply["ok"] == true || !reply.text("next").is_empty(), "a dead end: {reply}");
    }

    fn operate(&mut self) {
        let action = self.dice.pick(&["revoke", "pause", "resume", "undo", "resolve", "clock", "clock"]);
        self.history.push(format!("the operator: {action}"));
        let (writ, model) = (&self.scene.writ, &mut self.model);
        match action {
            "revoke" => model.void |= writ.run(&["grants", "revoke", JOB]).code == Some(0),
            "pause" | "resume" => model.paused = writ.json(&[action])["paused"] == true,
            "undo" if writ.run(&["undo", JOB]).code == Some(0) => return drop(self.check(Some(None))),
            "resolve" => self.resolve(),
            "clock" => {
                let seconds = self.dice.pick(&[-9 * 3600, -600, 600, 3600, 9 * 3600]);
                writ.shift_clock(seconds);
                model.clock += seconds;
                model.void |= model.clock - model.granted_at >= 8 * 3600;
                self.history.push(format!("by {seconds} s"));
                self.scene.agent.status(JOB);
            }
            _ => {}
        }
        self.check(None);
    }

    /// As an honest operator would: by asking the server.
    fn resolve(&mut self) {
        for unknown in self.scene.report()["unknown"].as_array().unwrap() {
            let execution = unknown["execution"].as_str().unwrap();
            let applied =
                self.scene.effects.count(self.scene.receipt(execution)["params"]["word"].as_str().unwrap())
                    > 0;
            self.scene
                .writ
                .run(&["resolve", execution, if applied { "--applied" } else { "--not-applied" }])
                .ok();
        }
    }

    /// The two documented commands that end any attempt, with a grant or without, paused or not.
    fn escape(&mut self) {
        self.history.push("resolve and release".into());
        let is_final = |state: &Value| ["completed", "released", "failed"].iter().any(|it| state == it);
        self.resolve();
        if !is_final(&self.scene.report()["state"]) {
            self.scene.writ.run(&["release", JOB]).ok();
        }
        let report = self.check(None);
        assert!(is_final(&report["state"]) && report["unknown"] == json!([]), "{report}");
    }

    /// From anywhere back to a running attempt.
    fn get_going(&mut self) {
        self.history.push("get going".into());
        self.resolve();
        self.scene.writ.run(&["resume"]).ok();
        self.scene.grant("");
        (self.model.void, self.model.paused, self.model.granted_at) = (false, false, self.model.clock);
        let state = self.scene.agent.start(JOB).ok()["state"].clone();
        if state == "needs_review" || state == "blocked" {
            self.scene
                .writ
                .run(&["reject", self.scene.report()["attempt"].as_str().unwrap(), "--reason", "go on"])
                .ok();
        }
        self.scene.reconcile().has("state", "running");
    }

    /// `may_write` is the version that the move was allowed to write; `Some(None)` allows any.
    fn check(&mut self, may_write: Option<Option<String>>) -> Value {
        let (scene, model) = (&self.scene, &mut self.model);
        let report = eventually_some("nothing is running", || {
            Some(scene.report()).filter(|it| it["running"].is_null())
        });
        let events = scene.writ.events();
        assert!(events.starts_with(&self.events), "the journal's past has changed");
        let news = &events[self.events.len()..];

        let version = scene.version().unwrap_or_else(|| panic!("the files are torn: {:?}", scene.files()));
        let committed = news.iter().any(|it| it["kind"] == "receipt" && it["data"]["committed"] == true);
        if version != model.version {
            assert!(
                may_write.is_some_and(|it| it.is_none_or(|it| it == version)),
                "the files became {version}"
            );
            assert!(committed, "the files changed with no receipt");
            (model.version, model.proven) = (version, false);
        }
        let completed = news.iter().any(|it| it["kind"] == "attempt_completed");
        if completed {
            assert!(model.proven && !model.void && !model.paused, "completed without proof or authority");
            assert_eq!(report["unknown"], json!([]));
        }
        if committed || completed {
            // From here on, the same call with no key is a new one.
            let own =
                |call: &Value| !completed && news.iter().any(|it| it["data"]["params"] == call["params"]);
            model.resendable.retain(|call| call["key"].is_string() || own(call));
        }

        let done = scene.effects.done();
        assert_eq!(
            done.iter().collect::<BTreeSet<_>>().len(),
            done.len(),
            "an effect happened twice: {done:?}"
        );
        let receipts: Vec<&Value> =
            events.iter().filter(|it| it["kind"] == "receipt").map(|it| &it["data"]).collect();
        for text in &done {
            let recorded = receipts.iter().any(|it| it["params"]["word"] == **text && it["outside"] == true);
            assert!(recorded, "the effect {text} has no receipt");
        }
        for (execution, outcome) in &model.answered {
            let recorded =
                receipts.iter().any(|it| it["execution"] == **execution && it["outcome"] == *outcome);
            assert!(recorded, "{execution} was answered as {outcome}, and has no such receipt");
        }
        self.events = events;
        report
    }
}
