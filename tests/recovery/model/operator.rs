//! The operator's moves, and three ways out of whatever has happened.

use super::{Run, Whereabouts, Writes};
use crate::fixture::*;
use std::collections::VecDeque;
use writ_testkit::*;

/// The commands that `text` names between backticks.
fn commands_named_in(text: &str) -> impl Iterator<Item = String> {
    text.split('`').skip(1).step_by(2).filter(|quoted| quoted.starts_with("writ ")).map(str::to_owned)
}

impl Run {
    pub fn operate(&mut self) -> Value {
        let action =
            self.dice.pick(&["revoke", "pause", "resume", "undo", "resolve", "decide", "clock", "clock"]);
        self.history.push(format!("the operator: {action}"));
        let (writ, model) = (&self.scene.writ, &mut self.model);
        match action {
            "revoke" => model.void |= writ.run(&["grants", "revoke", JOB]).code == Some(0),
            "pause" | "resume" => model.paused = writ.json(&[action])["paused"] == true,
            "undo" if writ.run(&["undo", JOB]).code == Some(0) => return self.check(Writes::AnyVersion),
            "resolve" => self.resolve(),
            "decide" => return self.decide_on_a_held_step(),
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
        self.check(Writes::Nothing)
    }

    fn inbox(&self) -> Vec<Value> {
        self.scene.writ.json(&["inbox"]).as_array().unwrap().clone()
    }

    pub fn approve(&self, id: &str) -> Output {
        let item = self.inbox().into_iter().find(|item| item["id"] == id).unwrap_or_default();
        self.scene.writ.run(&["approve", id, "--digest", item["digest"].as_str().unwrap_or("none")])
    }

    fn decide_on_a_held_step(&mut self) -> Value {
        let held = self.inbox().into_iter().find(|item| item["kind"] == "held");
        match held.as_ref().and_then(|item| item["id"].as_str()) {
            Some(id) if self.dice.one_in(3) => drop(self.scene.writ.run(&["reject", id]).ok()),
            Some(id) if self.approve(id).code == Some(0) && self.model.has_authority() => {
                return self.check(Writes::AnyVersion);
            }
            _ => {}
        }
        self.check(Writes::Nothing)
    }

    /// Settles each unknown outcome, either way. A commit stays stuck only while its workspace is missing.
    pub fn resolve(&mut self) {
        for unknown in self.scene.report()["unknown"].as_array().unwrap() {
            let execution = unknown["execution"].as_str().unwrap();
            let finding = self.dice.pick(&["--applied", "--not-applied"]);
            let output = self.scene.writ.run(&["resolve", execution, finding]);
            self.history.push(format!("resolve {execution} {finding} -> {}{}", output.stdout, output.stderr));
            if output.code != Some(0) {
                let is_in_place = self.model.workspace == Whereabouts::InPlace && self.model.stuck.is_some();
                assert!(!is_in_place, "{output:?}");
                output.fails("--give-up");
            } else if finding == "--not-applied" {
                // The operator has allowed it to run again, rightly or not.
                let params = self.scene.receipt(execution)["params"].take();
                self.model.resendable.retain(|call| call["params"] != params);
            }
        }
    }

    /// Leaves nothing unknown. A commit whose workspace has been replaced is given up.
    fn resolve_or_give_up(&mut self) {
        self.end_absence();
        self.resolve();
        for unknown in self.scene.report()["unknown"].as_array().unwrap() {
            self.scene.writ.run(&["resolve", unknown["execution"].as_str().unwrap(), "--give-up"]).ok();
            self.add("commits given up", 1);
        }
    }

    /// The two documented commands that end any attempt, with a grant or without, paused or not.
    pub fn escape(&mut self) {
        self.history.push("resolve and release".into());
        let is_final = |state: &Value| ["completed", "released", "failed"].iter().any(|name| state == name);
        self.resolve_or_give_up();
        if !is_final(&self.scene.report()["state"]) {
            self.scene.writ.run(&["release", JOB]).ok();
        }
        let report = self.check(Writes::Nothing);
        assert!(is_final(&report["state"]) && report["unknown"] == json!([]), "{report}");
    }

    /// From anywhere back to a running attempt, as an operator would who knows the manual.
    pub fn get_going(&mut self) {
        self.history.push("get going".into());
        self.resolve_or_give_up();
        self.scene.writ.run(&["resume"]).ok();
        self.model.paused = false;
        self.grant();
        let state = self.scene.agent.start(JOB).ok()["state"].clone();
        if state == "needs_review" || state == "blocked" {
            let attempt = self.scene.report()["attempt"].take();
            self.scene.writ.run(&["reject", attempt.as_str().unwrap(), "--reason", "go on"]).ok();
        }
        self.scene.reconcile().has("state", "running");
        self.check(Writes::Nothing);
    }

    /// From anywhere to a step that succeeds, with only the commands that writ names.
    pub fn follow_advice(&mut self) {
        self.end_absence();
        for _ in 0..12 {
            let Some(refusals) = self.try_to_work() else { return };
            self.history.push(format!("follow the advice of {refusals}"));
            let next = self.scene.report()["next"].take();
            let next = next.as_str().map(|line| line.split("  #").next().unwrap().to_owned());
            let mut advice: VecDeque<String> = commands_named_in(&refusals).chain(next).collect();
            let mut tried = Vec::new();
            while let Some(command) = advice.pop_front() {
                if tried.contains(&command) {
                    continue;
                }
                match self.obey(&command) {
                    Ok(()) => break,
                    Err(said) => advice.extend(commands_named_in(&said)),
                }
                tried.push(command);
            }
            self.check(Writes::AnyVersion);
        }
        panic!("the advice leads nowhere");
    }

    /// Gives what the agent is told, if it cannot change the files.
    fn try_to_work(&mut self) -> Option<String> {
        let started = self.scene.agent.start(JOB);
        let reconciled = self.scene.reconcile();
        let version = self.new_word();
        let stepped = self.scene.step("set", &version);
        if stepped["outcome"] == "succeeded" {
            assert!(self.model.has_authority(), "a step ran with no authority");
            self.check(Writes::Version(version));
            return None;
        }
        self.check(Writes::Nothing);
        Some([stepped, reconciled, started].map(|reply| reply["next"].to_string()).join(" "))
    }

    /// Runs a command, and consents where it asks. Gives what it said if it failed, or only showed something.
    fn obey(&mut self, command: &str) -> Result<(), String> {
        let words: Vec<&str> = command.split(' ').skip(1).collect();
        let writ = &self.scene.writ;
        let output = match words[..] {
            ["authorize", ..] => {
                self.grant();
                return Ok(());
            }
            ["grants", "renew", job] => {
                let digest = writ.json(&["grants", "renew", job, "--show"])["digest"].take();
                writ.run(&["grants", "renew", job, "--digest", digest.as_str().unwrap(), "--complete"])
            }
            ["approve", id] => self.approve(id),
            ["inbox"] => match self.inbox().first() {
                Some(item) => writ.run(&["reject", item["id"].as_str().unwrap(), "--reason", "go on"]),
                None => return Err(String::new()),
            },
            _ => writ.run(&words),
        };
        self.history.push(format!("{command} -> {:.300}{}", output.stdout, output.stderr));
        if output.code != Some(0) || ["log", "diff", "status", "doctor"].contains(&words[0]) {
            return Err(output.stderr);
        }
        match words[..] {
            ["grants", "renew", _] => self.model.note_grant(),
            ["resume"] => self.model.paused = false,
            // A rejected unknown outcome may run again.
            ["inbox"] => self.model.resendable.clear(),
            _ => {}
        }
        Ok(())
    }
}
