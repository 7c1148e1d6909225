//! From an amendment to the job that is signed. Only what it adds is looked up: the rest, and above all each pin,
//! stays as it was signed.

use super::lookup::{look_up_action, real_tool};
use super::{Person, Resolver, links, pins, programs, workspace};
use crate::narrow::Narrowing;
use anyhow::{Result, bail, ensure};
use std::path::PathBuf;
use writ_protocol::amendment::{Additions, Amendment};
use writ_protocol::job::{Amends, Job};
use writ_protocol::report::{GrantReport, GrantState, name_of};
use writ_protocol::rules::{self, Fault};
use writ_protocol::{Timestamp, later, text};

impl Resolver {
    /// `signed` is the job of `grant`. The faults tell of files that the agent may not see.
    pub fn amendment(
        &self,
        signed: &Job,
        grant: &GrantReport,
        amendment: &Amendment,
        narrowing: &Narrowing,
        now: Timestamp,
    ) -> Result<Job> {
        let refuse = |faults: Vec<Fault>| super::invalid(&format!("More for {}", signed.id), &faults);
        let (mut additions, base) =
            narrowing.apply_to_additions(amendment.read(signed).map_err(refuse)?, signed)?;
        let written = look_up(&mut additions, signed).map_err(refuse)?;
        let (longer, has_steps) = (additions.longer, !additions.steps.is_empty());
        let mut job = additions.added_to(&base);
        if has_steps || !written.is_empty() {
            let found = links::find(&job, written);
            job.links = found.into_iter().chain(signed.links.clone()).collect();
        }
        ensure!(job != *signed || longer > 0, "{} has all of that already", signed.id);

        let until = match grant.state {
            GrantState::Live => Some(later(grant.expires_at, longer)),
            GrantState::Expired if longer > 0 => {
                job.lifetime = longer;
                None
            }
            state => bail!(
                "{0}'s grant is {1}. `writ grants renew {0}` signs it afresh",
                signed.id,
                name_of(state)
            ),
        };
        let latest = later(now, rules::MAX_LIFETIME);
        if until.is_some_and(|until| until > latest) {
            let cause = format!("No grant can last over {} from now.", text::duration(rules::MAX_LIFETIME));
            bail!(refuse(vec![Fault::new("expires", cause, "Ask for less time.")]));
        }
        let completion = grant.completion_grant.as_ref().map(ToString::to_string);
        job.amends = Some(Amends { grant: grant.id.to_string(), until, completion });
        let faults = self.faults(&job);
        if !faults.is_empty() {
            bail!(refuse(faults));
        }
        if has_steps {
            pins::bind_new(&mut job).map_err(|fault| refuse(vec![fault]))?;
        }
        Ok(job)
    }
}

/// Gives the new tools as they were written. Nothing of the operator's enters, so each operator gets the same job.
fn look_up(additions: &mut Additions, signed: &Job) -> Result<Vec<PathBuf>, Vec<Fault>> {
    let mut person = Person::agent(signed.agent.uid);
    person.home.clone_from(&signed.home);
    let written: Vec<PathBuf> = additions.tools.iter().map(|tool| person.expand(tool).into()).collect();
    let mut faults = Vec::new();
    for (tool, path) in additions.tools.iter_mut().zip(&written) {
        faults.extend(real_tool("tools".to_owned(), tool, path).err());
    }
    for (name, step) in &mut additions.steps {
        faults.extend(look_up_action(&format!("steps.{name}"), &mut step.action, &person).err());
    }

    // The new parts alone, in what the job will see.
    let mut added =
        Job { steps: std::mem::take(&mut additions.steps), checks: Default::default(), ..signed.clone() };
    added.tools.extend(additions.tools.clone());
    programs::resolve(&mut added, &person, &mut faults);
    if let Some(workspace) = &mut added.workspace {
        workspace.write.clone_from(&additions.write);
    }
    workspace::spell_out(&mut added);
    additions.write = added.workspace.map(|workspace| workspace.write).unwrap_or_default();
    additions.steps = added.steps;
    if faults.is_empty() { Ok(written) } else { Err(faults) }
}
