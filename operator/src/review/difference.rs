//! What an amended job has beyond the one that was signed. It comes from the two whole reviews, so it leaves out no
//! new power.

use super::{AMENDS, DIGEST, Entries, Entry, Review, RiskKind, Section, risks};
use writ_protocol::grant::Grant;
use writ_protocol::job::Job;
use writ_protocol::{Timestamp, text};

impl Review {
    pub fn of_amended(job: &Job, signed: &Grant, has_cgroups: bool, now: Timestamp) -> Self {
        let (mut review, earlier) =
            (Self::of(job, has_cgroups, now), Self::of(&signed.job, has_cgroups, now));
        review.summary.entries = Entries::default();
        match job.amends.as_ref().and_then(|amends| amends.until) {
            Some(until) => {
                if let Ok(longer @ 1..) = until.duration_since(signed.expires_at).as_secs().try_into() {
                    review
                        .summary
                        .entries
                        .row("lasts", format!("{} longer than before", text::duration(longer)));
                }
                review.risks.retain(|risk| !earlier.risks.contains(risk));
            }
            None => review.summary.entries.row("lasts", "Its grant had expired. This brings all of it back."),
        }
        // These name no step, so they would not be new if one step had a pattern and another gained it.
        for risk in risks::of(&with_new_writes_only(job, &signed.job)) {
            if risk.kind == RiskKind::Writes && !review.risks.contains(&risk) {
                review.risks.push(risk);
            }
        }

        for section in &mut review.sections {
            match earlier.sections.iter().find(|before| before.heading == section.heading) {
                Some(before) => section.entries = changed(section, before),
                None => section.heading += " (new)",
            }
        }
        review.sections.retain(|section| !section.entries.0.is_empty());
        review
    }
}

fn with_new_writes_only(job: &Job, signed: &Job) -> Job {
    let mut job = job.clone();
    if let Some((workspace, before)) = job.workspace.as_mut().zip(signed.workspace.as_ref()) {
        workspace.write.retain(|pattern| !before.write.contains(pattern));
        workspace.pin.clear();
    }
    for (name, step) in &mut job.steps {
        if let Some(before) = signed.steps.get(name) {
            step.write.retain(|pattern| !before.write.contains(pattern));
        }
    }
    job
}

/// Each entry that is new, and under it what the row with its label said before, if that has gone.
fn changed(now: &Section, before: &Section) -> Entries {
    let gone: Vec<_> = before.entries.0.iter().filter(|entry| !now.entries.0.contains(entry)).collect();
    let mut changed = Entries::default();
    for entry in now.entries.0.iter().filter(|entry| !before.entries.0.contains(entry)) {
        changed.0.push(entry.clone());
        for old in &gone {
            if let (Entry::Row { label, .. }, Entry::Row { label: same, text }) = (entry, old)
                && label == same
                && ![DIGEST, AMENDS].contains(&label.as_str())
            {
                changed.row("  before", text);
            }
        }
    }
    changed
}
