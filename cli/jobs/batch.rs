//! Several jobs under one review, one digest and one word from the operator.

use super::authorize::{self, Consent};
use super::page::{Page, Tone};
use super::{grants, review, terminal};
use crate::context::Context;
use anyhow::{Result, bail};
use serde_json::{Value, json};
use std::process::ExitCode;
use writ_operator::words;
use writ_protocol::issuing::{self, Signing};
use writ_protocol::job::Job;
use writ_protocol::operator::Request;
use writ_protocol::report::{GrantReport, name_of};
use writ_protocol::{Code, Digest, Refusal, text};

#[derive(Default)]
pub struct Batch {
    entries: Vec<Entry>,
    /// The ids of jobs that need no new grant.
    pub left_alone: Vec<String>,
}

struct Entry {
    job: Job,
    /// Its newest grant, and the job in that.
    last: Option<(GrantReport, Job)>,
}

impl Entry {
    fn change(&self) -> &'static str {
        match &self.last {
            None => "new",
            Some((_, old)) if *old == self.job => "unchanged",
            Some(_) => "changed",
        }
    }

    /// One word for many jobs must not take away a review that the operator has kept for one of them.
    fn may_complete(&self) -> bool {
        self.last.as_ref().is_none_or(|(report, _)| report.completion_grant.is_some())
    }

    fn summary(&self) -> String {
        let last =
            self.last.as_ref().map(|(report, _)| format!(" since {} ({})", report.id, name_of(report.state)));
        let review = if self.may_complete() { "" } else { "; its result still waits for you" };
        let (agent, life) = (&self.job.agent.name, text::duration(self.job.lifetime));
        format!("{}{}, for agent {agent} for {life}{review}", self.change(), last.unwrap_or_default())
    }
}

/// Fails with all of `faults`, if there are any.
pub fn refuse_all(faults: Vec<anyhow::Error>) -> Result<()> {
    let words = |fault: &anyhow::Error| match fault.downcast_ref::<Refusal>() {
        Some(refusal) => refusal.message.clone(),
        None => format!("{fault:#}"),
    };
    if !faults.is_empty() {
        let message = faults.iter().map(words).collect::<Vec<_>>().join("\n");
        bail!(Refusal::new(Code::InvalidJob, message, "No job was signed."));
    }
    Ok(())
}

impl Batch {
    pub fn add(&mut self, job: Job, last: Option<(GrantReport, Job)>) {
        self.entries.push(Entry { job, last });
    }

    pub fn run(self, context: &Context, show: bool, consent: &Consent) -> Result<ExitCode> {
        if self.entries.is_empty() {
            return context
                .show(&self.data(Vec::new()), || format!("There is nothing to sign.{}", self.rest()));
        }
        if show {
            let listed = |entry: &Entry| json!({ "job": entry.job.id, "digest": entry.job.digest(), "change": entry.change() });
            let page = self.page(context)?;
            return context
                .show(&self.data(self.entries.iter().map(listed).collect()), || terminal::render(&page));
        }
        self.check_no_passkey_required(context, consent)?;
        let purpose = format!("grant {}", words::count(self.entries.len() as u64, "job"));
        let complete = match consent.authorize_content(self.digest(), "", &purpose, || self.page(context))? {
            Some(mut terminal) => {
                let question = "Type COMPLETE to let them finish on their proof, or Enter to judge each result yourself.";
                authorize::ask_to_complete(&mut terminal, question)?
            }
            None => consent.complete,
        };
        self.sign(context, complete)
    }

    fn digest(&self) -> Digest {
        let each = self.entries.iter().map(|entry| (entry.job.digest(), entry.may_complete()));
        Digest::of_json(&each.collect::<Vec<_>>())
    }

    fn data(&self, jobs: Vec<Value>) -> Value {
        json!({ "digest": self.digest(), "jobs": jobs, "left_alone": self.left_alone })
    }

    fn rest(&self) -> String {
        match self.left_alone.len() {
            0 => String::new(),
            count => format!(" Unchanged, and left alone: {}.", words::count(count as u64, "job")),
        }
    }

    /// A job that is as it was last signed gets only its risks again.
    fn page(&self, context: &Context) -> Result<Page> {
        let mut page = Page::default();
        for entry @ Entry { job, last } in &self.entries {
            if entry.change() == "unchanged" {
                page.append(review::risks(job, context.steps_have_cgroups()));
                continue;
            }
            page.append(review::with_notes(context, job)?);
            if let Some((report, old)) = last {
                page.heading(format!("CHANGED in {} since grant {}", job.id, report.id));
                grants::changes(old, job, context.steps_have_cgroups(), &mut page);
            }
        }
        page.heading(format!(
            "To be signed: {}.{}",
            words::count(self.entries.len() as u64, "job"),
            self.rest()
        ));
        for entry in &self.entries {
            page.marked("  ", "    ", Tone::Plain, format!("{}: {}", entry.job.id, entry.summary()));
        }
        page.row("digest", self.digest().to_string());
        Ok(page)
    }

    /// Where only a passkey can approve, this leaves each job in the inbox, and fails.
    fn check_no_passkey_required(&self, context: &Context, consent: &Consent) -> Result<(), Refusal> {
        let instance = context.layout.instance()?;
        if instance.require_passkey {
            consent.matches(self.digest())?;
            for entry in &self.entries {
                context.broker::<String>(&Request::Submit { job: Box::new(entry.job.clone()) })?;
            }
        }
        instance.check_no_passkey_required("/").map_err(|refusal| Refusal {
            message: format!("Nothing is granted yet, and each job waits in the inbox. {}", refusal.message),
            ..refusal
        })
    }

    /// Nothing is registered until the issuer has taken every job.
    fn sign(&self, context: &Context, complete: bool) -> Result<ExitCode> {
        let sign = |entry: &Entry| {
            let (job, complete) = (Box::new(entry.job.clone()), complete && entry.may_complete());
            context.issuer(&issuing::Request::Sign { digest: job.digest(), job, complete })
        };
        let signings: Vec<Signing> = self.entries.iter().map(sign).collect::<Result<_, _>>()?;
        let (mut jobs, mut lines) = (Vec::new(), Vec::new());
        for (Entry { job, .. }, signing) in self.entries.iter().zip(signings) {
            let (data, line) = match signing {
                Signing::Signed { grant, completion } => {
                    let report: GrantReport =
                        context.broker(&Request::Register { grant, completion, proposal: None })?;
                    let line = format!(
                        "Granted {} until {} ({}).",
                        job.id,
                        words::time(report.expires_at),
                        report.id
                    );
                    (authorize::granted(&report, job.digest()), line)
                }
                Signing::Waiting { approvers, needed } => {
                    let have = approvers.len();
                    let line =
                        format!("Not granted yet: {have} of {needed} operators have approved {}.", job.id);
                    (authorize::waiting(&job.id, job.digest(), &approvers, needed), line)
                }
            };
            jobs.push(data);
            lines.push(line);
        }
        context.show(&self.data(jobs), || lines.join("\n") + &self.rest().replacen(' ', "\n", 1))
    }
}
