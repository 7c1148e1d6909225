//! What befalls a job from outside: its owner, its directory and its processes.

use super::{Run, Whereabouts, Writes};
use crate::fixture::*;
use crate::kills::{IN_A_STEP, RUNNING};
use crate::stops::stop_supervisors;
use writ_testkit::*;

/// Each gives what it may have done to the files.
pub type Mishap = fn(&mut Run) -> Writes;

pub const MISHAPS: [(&str, Mishap); 5] = [
    ("workspaces moved during a step", Run::move_during_a_step),
    ("workspaces moved after a power cut", Run::move_after_a_power_cut),
    ("edits during a step", Run::edit_during_a_step),
    ("edits during a hold", Run::edit_during_a_hold),
    ("supervisors stopped", Run::stop_the_supervisor),
];

const OWNERS_EDIT: &str = "by the owner\n";
/// The points at which some of a commit's files are in the workspace.
const IN_A_COMMIT: [&str; 4] = ["commit.prepared", "commit.between", "commit.between", "commit.renamed"];

impl Run {
    /// A mishap befalls a running attempt.
    pub fn suffer(&mut self, name: &str, mishap: Mishap) -> Value {
        self.get_going();
        self.add(name, 1);
        self.history.push(format!("a mishap: {name}"));
        let writes = mishap(self);
        self.check(writes)
    }

    /// A point that `set` passes after its step has begun.
    fn any_point(&mut self) -> &'static str {
        let begun = IN_A_STEP.iter().copied().skip_while(|point| *point != "worker.allowed");
        let points: Vec<&str> = begun.filter(|point| *point != RUNNING).chain(IN_A_COMMIT).collect();
        self.dice.pick(&points)
    }

    /// Holds a `set` at `point` while `meanwhile` happens. Restarts the instance if that has ended it.
    fn during_a_step(&mut self, point: &str, meanwhile: impl FnOnce(&mut Self)) -> Writes {
        self.history.push(format!("at {point}"));
        let version = self.new_word();
        let paused = self.scene.writ.pause_at(point);
        let call = self.scene.agent.send_step(JOB, "set", word(&version));
        paused.wait();
        meanwhile(self);
        drop(paused);
        let reply = self.scene.agent.read(call);
        self.note_answer(&word(&version), Some(reply));
        if self.scene.writ.exit_status().is_some() {
            self.scene.writ.restart();
        }
        Writes::Version(version)
    }

    fn cut_power(&mut self) {
        self.scene.writ.kill_all();
        eventually("the instance ends", || self.scene.writ.exit_status().is_some());
        self.add("power cuts", 1);
    }

    fn move_away(&mut self) {
        self.scene.move_workspace_away();
        self.model.workspace = Whereabouts::Away;
    }

    fn move_during_a_step(&mut self) -> Writes {
        let point = self.any_point();
        self.during_a_step(point, Self::move_away)
    }

    fn move_after_a_power_cut(&mut self) -> Writes {
        let point = self.dice.pick(&IN_A_COMMIT);
        let writes = self.during_a_step(point, |run| {
            run.cut_power();
            run.move_away();
        });
        self.scene.unknown();
        self.resolve();
        writes
    }

    /// A workspace that is away comes back, or a new one takes its place.
    pub fn end_absence(&mut self) {
        if self.model.workspace != Whereabouts::Away {
            return;
        }
        let fate = self.dice.pick(&["workspaces brought back", "workspaces replaced"]);
        self.add(fate, 1);
        self.history.push(fate.to_owned());
        if fate == "workspaces brought back" {
            self.scene.move_workspace_back();
            self.model.workspace = Whereabouts::InPlace;
        } else {
            self.scene.make_workspace();
            self.model.workspace = Whereabouts::Replaced;
            (self.model.version, self.model.proven, self.model.stuck) = ("old".into(), false, None);
        }
    }

    fn edit_during_a_step(&mut self) -> Writes {
        let point = self.any_point();
        let writes = self.during_a_step(point, |run| {
            if run.dice.one_in(2) {
                run.cut_power();
            }
            run.scene.writ.workspace.write("data/b", OWNERS_EDIT);
        });
        eventually("nothing is running", || self.scene.report()["running"].is_null());
        self.resolve();
        self.take_back_the_edit();
        writes
    }

    fn edit_during_a_hold(&mut self) -> Writes {
        let version = self.new_word();
        let held = self.scene.step("held", &version).has("held", true);
        self.scene.writ.workspace.write("data/b", OWNERS_EDIT);
        if self.dice.one_in(2) {
            self.cut_power();
            self.scene.writ.restart();
        }
        self.approve(held.text("execution")).says("Someone else changed `data/b`");
        self.take_back_the_edit();
        Writes::Nothing
    }

    /// The edit must have survived. Then the owner makes the file like the others, which must all be of one version.
    fn take_back_the_edit(&self) {
        let workspace = &self.scene.writ.workspace;
        assert_eq!(workspace.read("data/b"), OWNERS_EDIT, "the owner's edit is lost");
        workspace.write("data/b", workspace.read("data/a"));
    }

    fn stop_the_supervisor(&mut self) -> Writes {
        let point = self.dice.pick(&["worker.allowed", "worker.started", "commit.staged", "commit.between"]);
        self.during_a_step(point, |run| {
            stop_supervisors(&run.scene.writ);
            match run.dice.pick(&["revoke", "pause", "wait"]) {
                "revoke" => run.model.void = run.scene.writ.run(&["grants", "revoke", JOB]).code == Some(0),
                "pause" => run.model.paused = run.scene.writ.json(&["pause"])["paused"] == true,
                _ => {}
            }
        })
    }

    /// Takes back changes whose names fill more than a message, with a power cut in the middle.
    pub fn undo_in_bulk(&mut self) {
        self.escape();
        self.get_going();
        self.scene.commit_in_bulk();
        let writ = &self.scene.writ;
        let paused = writ.pause_at(self.dice.pick(&["commit.between", "commit.applied"]));
        std::thread::scope(|scope| {
            let undo = scope.spawn(|| writ.run(&["undo", JOB]));
            paused.wait();
            writ.kill_all();
            assert_ne!(undo.join().unwrap().code, Some(0));
        });
        drop(paused);
        writ.restart();
        self.check(Writes::Nothing);
    }
}
