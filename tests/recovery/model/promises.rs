//! What must hold after every move.

use super::{Run, Whereabouts, Writes};
use crate::fixture::*;
use std::collections::BTreeSet;
use writ_testkit::*;

fn of_kind<'a>(events: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    events.iter().filter(move |event| event["kind"] == kind)
}

impl Run {
    /// Gives the job's status.
    pub fn check(&mut self, writes: Writes) -> Value {
        let report = eventually_some("nothing is running", || {
            Some(self.scene.report()).filter(|report| report["running"].is_null())
        });
        // Each event holds the digest of the one before, so the last that was seen stands for them all.
        let (seen, mut news) =
            (self.events.last(), self.scene.writ.events_after(self.events.len() as u64 - 1));
        assert_eq!(news.first(), seen, "the journal's past has changed");
        news.remove(0);

        let committed = self.check_files(&news, writes);
        let completed = self.check_completion(&news, &report);
        if committed || completed {
            // From here on, the same call with no key is a new one, unless it made the latest commit.
            let latest = of_kind(&news, "receipt").filter(|event| event["data"]["committed"] == true).last();
            let is_own = |call: &Value| latest.is_some_and(|event| event["data"]["params"] == call["params"]);
            self.model.resendable.retain(|call| call["key"].is_string() || (!completed && is_own(call)));
        }
        self.events.extend(news);
        self.check_receipts();
        report
    }

    /// The files are whole, and are as the journal says. Gives whether the journal has a new commit.
    fn check_files(&mut self, news: &[Value], mut writes: Writes) -> bool {
        let model = &mut self.model;
        let (mut committed, mut finished) = (false, None);
        for event in news {
            let data = &event["data"];
            let is_about_stuck = model.stuck.as_ref().is_some_and(|(id, _)| data["execution"] == **id);
            match event["kind"].as_str().unwrap() {
                "receipt" if data["outcome"] == "unknown" && data.to_string().contains("half applied") => {
                    let text = |value: &Value| value.as_str().unwrap().to_owned();
                    model.stuck = Some((text(&data["execution"]), text(&data["params"]["word"])));
                }
                "receipt" if data["committed"] == true => (committed, finished) = (true, None),
                "outcome_settled" if is_about_stuck => {
                    finished = model.stuck.take().filter(|_| data["applied"] == true);
                    committed |= finished.is_some();
                }
                _ => {}
            }
        }
        if model.stuck.is_some() {
            return committed;
        }

        let is_away = model.workspace == Whereabouts::Away;
        let workspace = if is_away { self.scene.away() } else { self.scene.writ.workspace.clone() };
        let version = version_in(&workspace)
            .unwrap_or_else(|| panic!("the files are torn: {:?}", files_in(&workspace)));
        if let Some((execution, intended)) = finished {
            assert_eq!(version, intended, "{execution} is recorded as applied");
            writes = Writes::AnyVersion;
        }
        if version != model.version {
            let is_allowed = writes == Writes::AnyVersion || writes == Writes::Version(version.clone());
            assert!(is_allowed, "the files became {version}");
            assert!(committed, "the files changed with no receipt");
            (model.version, model.proven) = (version, false);
        }
        committed
    }

    /// Gives whether an attempt has just completed. An operator may accept work after its grant has expired.
    fn check_completion(&self, news: &[Value], report: &Value) -> bool {
        let Some(event) = of_kind(news, "attempt_completed").next() else { return false };
        assert!(self.model.proven, "completed without proof");
        assert!(self.model.has_authority() || !event["operator"].is_null(), "completed without authority");
        assert_eq!(report["unknown"], json!([]));
        true
    }

    /// No effect has happened twice. Each has a receipt, and so has each answer that the agent got.
    fn check_receipts(&self) {
        let done = self.scene.effects.done();
        assert_eq!(
            done.iter().collect::<BTreeSet<_>>().len(),
            done.len(),
            "an effect happened twice: {done:?}"
        );
        let receipts: Vec<&Value> = of_kind(&self.events, "receipt").map(|event| &event["data"]).collect();
        for text in &done {
            let is_its = |receipt: &&Value| receipt["params"]["word"] == **text && receipt["outside"] == true;
            assert!(receipts.iter().any(is_its), "the effect {text} has no receipt");
        }
        for (execution, outcome) in &self.model.answered {
            let is_its =
                |receipt: &&Value| receipt["execution"] == **execution && receipt["outcome"] == *outcome;
            assert!(
                receipts.iter().any(is_its),
                "{execution} was answered as {outcome}, and has no such receipt"
            );
        }
    }
}
