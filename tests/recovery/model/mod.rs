//! Random calls, kills, mishaps and operator's commands, with the promises checked after each.
//!
//! A seed fixes the choices, though not the moment at which a kill lands. `WRIT_SEED` picks another.

mod agent;
mod mishaps;
mod operator;
mod promises;

use crate::fixture::*;
use mishaps::MISHAPS;
use std::collections::BTreeMap;
use std::time::Instant;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    let seeded = |seed| {
        Test::new(module_path!(), &format!("the_promises_hold_under_seed_{seed}"), move || {
            Run::explore(seed, 8).finish();
        })
    };
    let first = std::env::var("WRIT_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut tests: Vec<Test> = (first..first + 3).map(seeded).collect();
    tests.push(Test::new(
        module_path!(),
        "the_promises_hold_through_an_undo_that_outgrows_a_message",
        move || {
            let mut run = Run::explore(first + 3, 2);
            run.undo_in_bulk();
            run.finish();
        },
    ));
    tests.extend(long_tests![the_promises_hold_through_a_thousand_kills]);
    tests
}

fn the_promises_hold_through_a_thousand_kills() {
    let (start, mut totals) = (Instant::now(), BTreeMap::new());
    let explore = |seed| {
        let tally = Run::explore(seed, 25).finish();
        println!("seed {seed}: {} kills", tally["kills"]);
        tally
    };
    // A run spends much of its time waiting, so five go on at once.
    std::thread::scope(|scope| {
        let threads = [100..108, 108..116, 116..124, 124..132, 132..140]
            .map(|seeds| scope.spawn(move || seeds.map(explore).collect::<Vec<_>>()));
        for (name, count) in threads.into_iter().flat_map(|thread| thread.join().unwrap()).flatten() {
            *totals.entry(name).or_insert(0) += count;
        }
    });
    println!("{totals:#?}\nin {:.0?}", start.elapsed());
    assert_eq!(totals["kills"], 1000);
}

/// What the test knows by itself, never from the broker.
#[derive(Default)]
struct Model {
    /// The grant is revoked or has expired.
    void: bool,
    paused: bool,
    clock: i64,
    granted_at: i64,
    workspace: Whereabouts,
    version: String,
    /// The check has passed since the files last changed.
    proven: bool,
    /// Calls that must not take effect a second time when they are sent again.
    resendable: Vec<Value>,
    /// The outcome that each execution was answered with.
    answered: BTreeMap<String, Value>,
    /// The commit that is half applied in the present workspace, and the version that it writes.
    stuck: Option<(String, String)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Whereabouts {
    #[default]
    InPlace,
    Away,
    /// Another directory is at its path, and has yet to be granted.
    Replaced,
}

impl Model {
    fn has_authority(&self) -> bool {
        !self.void && !self.paused && self.workspace == Whereabouts::InPlace
    }

    fn note_grant(&mut self) {
        (self.void, self.granted_at, self.workspace) = (false, self.clock, Whereabouts::InPlace);
    }
}

/// What a move is allowed to do to the files.
#[derive(Clone, Debug, PartialEq)]
enum Writes {
    Nothing,
    Version(String),
    /// An undo, or the approval of whatever was held.
    AnyVersion,
}

struct Run {
    scene: Scene,
    dice: Dice,
    model: Model,
    events: Vec<Value>,
    /// How often each situation has been met.
    situations: BTreeMap<String, u64>,
    tally: BTreeMap<String, u64>,
    history: Vec<String>,
}

impl Drop for Run {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let last = &self.history[self.history.len().saturating_sub(25)..];
            eprintln!("the last moves:\n{}", last.join("\n"));
        }
    }
}

impl Run {
    /// Moves at random until there have been `kills`, then plays each mishap that has not come up.
    fn explore(seed: u64, kills: u64) -> Self {
        let scene = Scene::new();
        let mut run = Self {
            dice: Dice(seed),
            model: Model { version: "old".into(), ..Model::default() },
            events: scene.writ.events(),
            scene,
            situations: BTreeMap::new(),
            tally: BTreeMap::new(),
            history: vec![format!("seed {seed}")],
        };
        run.grant();
        while run.tally.get("kills") != Some(&kills) {
            run.one_move();
        }
        for (name, mishap) in MISHAPS {
            if !run.tally.contains_key(name) {
                run.suffer(name, mishap);
            }
        }
        run
    }

    /// Shows that the job can still be done, and gives the tally.
    fn finish(mut self) -> BTreeMap<String, u64> {
        self.escape();
        self.follow_advice();
        self.scene.complete();
        self.scene.assert_accounted_for();
        assert!(self.scene.writ.events().starts_with(&self.events), "the journal's past has changed");
        self.add("effects", self.scene.effects.done().len() as u64);
        self.add("receipts", self.scene.writ.receipts().len() as u64);
        self.tally.clone()
    }

    fn add(&mut self, name: &str, count: u64) {
        *self.tally.entry(name.to_owned()).or_default() += count;
    }

    /// A version of the files, or an effect, that there has not been before.
    fn new_word(&mut self) -> String {
        self.add("words", 1);
        format!("w{}", self.tally["words"])
    }

    /// Grants the scene's job with two more forms of `set`: one that is held, and one whose output is at its
    /// limit and grows sixfold in JSON.
    fn grant(&mut self) {
        let step = |name: &str, script: &str| {
            format!(
                "[steps.{name}]\nrun = ['sh', '-ec', {script:?}, 'sh', '{{word}}']\nparams.word.type = 'string'\n"
            )
        };
        let loud = step("loud", &format!("{SET}; head -c 262144 /dev/zero"));
        self.scene.grant(&format!("output = '256KiB'\n{BULK}{loud}{}hold = true\n", step("held", SET)));
        self.model.note_grant();
    }

    fn one_move(&mut self) {
        self.add("moves", 1);
        let (had_authority, effects) = (self.model.has_authority(), self.scene.effects.done().len());
        let report = match self.dice.below(34) {
            0..=14 => {
                let writes = self.step();
                self.check(if had_authority { writes } else { Writes::Nothing })
            }
            15..=20 => {
                self.tool();
                self.check(Writes::Nothing)
            }
            21..=26 => self.operate(),
            27..=29 => {
                let (name, mishap) = self.dice.pick(&MISHAPS);
                let report = self.suffer(name, mishap);
                return self.find_a_way_out(&report);
            }
            _ => return self.get_going(),
        };
        assert!(had_authority || self.scene.effects.done().len() == effects, "an effect with no authority");
        self.find_a_way_out(&report);
    }

    /// The first time in each situation, follows writ's advice. The second time, ends the attempt.
    fn find_a_way_out(&mut self, report: &Value) {
        let mut situation = report["state"].as_str().unwrap().to_owned();
        for (holds, words) in [
            (!report["unknown"][0].is_null(), ", unknown"),
            (self.model.void, ", no grant"),
            (self.model.paused && !self.model.void, ", paused"),
            (self.model.workspace != Whereabouts::InPlace, ", no workspace"),
        ] {
            if holds {
                situation.push_str(words);
            }
        }
        let times = self.situations.entry(situation.clone()).or_default();
        *times += 1;
        match *times {
            1 => self.follow_advice(),
            2 => self.escape(),
            _ => return,
        }
        self.add(&format!("ways out of {situation}"), 1);
    }
}
