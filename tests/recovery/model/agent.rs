//! The agent's moves, and kills in the middle of them.

use super::{Run, Writes};
use crate::fixture::*;
use crate::kills::{IN_A_STEP, RUNNING};
use std::time::{Duration, Instant};
use writ_testkit::*;

impl Run {
    /// Makes a new call or sends an old one again, perhaps with a kill.
    pub fn step(&mut self) -> Writes {
        let call = if self.dice.one_in(3) && !self.model.resendable.is_empty() {
            self.add("resends", 1);
            let recent = self.model.resendable.len().saturating_sub(3);
            self.dice.pick(&self.model.resendable[recent..])
        } else {
            let step =
                self.dice.pick(&["set", "loud", "held", "both", "both", "both", "send", "blind", "blind"]);
            let text = self.new_word();
            let key = self.dice.one_in(2).then_some(&text);
            let call = json!({ "job": JOB, "step": step, "params": word(&text), "key": key, "wait": 110 });
            self.model.resendable.push_mut(call).clone()
        };
        let reply = if self.dice.one_in(2) {
            self.with_a_kill(&call)
        } else {
            Some(self.scene.agent.call("work_step", call.clone()))
        };
        self.note_answer(&call, reply);
        match call["step"].as_str().unwrap() {
            "set" | "loud" | "both" => Writes::Version(call["params"]["word"].as_str().unwrap().to_owned()),
            _ => Writes::Nothing,
        }
    }

    pub fn note_answer(&mut self, call: &Value, reply: Option<Reply>) {
        let Some(reply) = reply else { return self.history.push(format!("{call} -> lost")) };
        self.history.push(format!("{call} -> {:.600}", reply.to_string()));
        if reply["execution"].is_string() && reply["replayed"] == false && reply["held"] != true {
            self.model.answered.insert(reply.text("execution").to_owned(), reply["outcome"].clone());
        }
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
        let killed = reached
            && (![Victim::Worker, Victim::Helper].contains(&victim) || !writ.supervisors().is_empty());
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
            self.wait_for_the_job();
        }
        reply
    }

    /// A call that was sent just before its front end died may yet be admitted, and `work_status` queues behind it.
    /// That also waits for a held step's approval, which will not come, so each wait is short.
    fn wait_for_the_job(&mut self) {
        eventually("the job is idle, or waits for an approval", || {
            let asked = Instant::now();
            let status = self.scene.agent.call("work_status", json!({ "job": JOB, "wait": 2 }));
            let is_held = status["running"].is_null() && status["held"][0].is_string();
            is_held || asked.elapsed() < Duration::from_secs(2)
        });
    }

    pub fn tool(&mut self) {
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
}
