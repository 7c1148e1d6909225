//! One item of the inbox, with all that a decision on it needs.

use super::diff::FileList;
use super::review::{self, JobReview, Rows};
use super::{narrowing, section, when};
use crate::failure::Result;
use crate::fields::Fields;
use crate::html::{INBOX, Page, prose};
use crate::visitor::{Broker, Visitor};
use askama::Template;
use axum::extract::{Path, RawQuery};
use similar::{ChangeTag, TextDiff};
use std::time::Duration;
use writ_operator::inbox::{self, ADVISORY};
use writ_operator::review::{Section, proof, request};
use writ_operator::words;
use writ_protocol::job::{Job, Target};
use writ_protocol::report::{InboxItem, Proposal, Waiting};
use writ_protocol::{Code, Digest, page, params};

#[derive(Default)]
struct Content {
    heading: String,
    warning: Option<&'static str>,
    /// The agent's own, which bind nothing.
    words: Vec<String>,
    /// The lines in which a proposal differs from the one that it revises, each with whether it is new.
    revision: Vec<(bool, String)>,
    review: Option<JobReview>,
    sections: Vec<Section>,
    files: Option<FileList>,
    narrowing: Option<narrowing::Form>,
    /// Why it cannot be granted as it is.
    faults: Vec<String>,
    advice: &'static str,
    grant: Option<GrantTerms>,
}

struct GrantTerms {
    job: Digest,
    /// Whether to ask about a completion grant, and the answer until the operator gives another.
    asks_completion: bool,
    complete: bool,
}

/// The action and the label of the button that says yes, and the label of the one that says no.
struct Buttons(&'static str, &'static str, &'static str);

#[derive(Template)]
#[template(path = "item.html")]
struct Item {
    item: InboxItem,
    content: Content,
    buttons: Buttons,
    /// The query that narrows it.
    query: String,
}

pub async fn show(visitor: Visitor, Path(id): Path<String>, RawQuery(query): RawQuery) -> Result<Page> {
    let query = query.unwrap_or_default();
    let page = visitor.review(move |broker| {
        let item = broker.item(&id)?;
        let content = content(broker, &item, &Fields::parse(&query))?;
        let title = content.heading.clone();
        broker.page(INBOX, &title, |_| Ok(Item { buttons: buttons(&item), item, content, query }))
    });
    page.await
}

fn content(broker: &mut Broker, item: &InboxItem, fields: &Fields) -> Result<Content> {
    let (id, agent, job) = (&item.id, &item.agent, item.job.as_deref().unwrap_or_default());
    let mut content = Content::default();
    match &item.waiting {
        Waiting::Proposal { proposal, revises } => {
            content.words = [&proposal.title, &proposal.reason, &inbox::payload(proposal)]
                .map(|text| prose(text))
                .concat();
            content.revision = revises.as_ref().map(|old| revision(old, proposal)).unwrap_or_default();
            if proposal.job.is_some() {
                content.heading = format!("Agent {agent} proposes the job {job}");
                add_review(broker, item, fields, &mut content)?;
            } else {
                content.heading = format!("Agent {agent} asks for your approval");
                content.warning = Some(ADVISORY);
            }
        }
        Waiting::Request { reason, .. } => {
            content.heading = format!("Agent {agent} asks for more in {job}");
            content.words = prose(reason);
            add_review(broker, item, fields, &mut content)?;
        }
        Waiting::Unsigned { by, .. } => {
            content.heading = format!("{} wants to grant {job}", words::user(*by));
            content.warning =
                Some("This came from a command. If that was not yours, it may have been the agent's.");
            add_review(broker, item, fields, &mut content)?;
        }
        Waiting::Review { note, proof, draft } => {
            content.heading = format!("Agent {agent} says that {job} is done");
            content.words = prose(note.as_deref().unwrap_or_default());
            let none = [("none".to_owned(), "the job has no check".to_owned())];
            content
                .sections
                .push(section("Proof", if proof.is_empty() { &none[..] } else { proof }.to_vec()));
            let heading =
                if *draft { "Changes that would land" } else { "Changes, already in the workspace" };
            content.files = Some(FileList::of(broker, id, heading, *draft)?);
            if *draft {
                content.advice = "Your own edits are merged first, and the checks run again. If you untick files, the \
                    rest lands unproven, and the attempt ends.";
            }
        }
        Waiting::Blocked { note } => {
            content.heading = format!("Agent {agent} needs help with {job}");
            content.words = prose(note.as_deref().unwrap_or_default());
        }
        Waiting::Held { step, params, grant, staged } => {
            content.heading = format!("Agent {agent} asks for step {step} of {job}");
            let (_, grant) = review::grant(broker, grant)?;
            let entries = request(&grant.job, grant.job.task(&Target::Step(step.clone()))?, params);
            content.sections.push(Section { heading: "The step".to_owned(), entries });
            if *staged {
                content.files = Some(FileList::of(broker, id, "Changes, not yet committed", false)?);
            }
        }
        Waiting::Unknown { step, params, cause } => {
            content.heading = format!("Step {step} of {job} may or may not have taken effect");
            let mut rows =
                vec![("when".to_owned(), words::time(item.since)), ("cause".to_owned(), cause.clone())];
            rows.extend(
                params.iter().map(|(name, value)| (format!("{{{name}}}"), words::word(&params::word(value)))),
            );
            content.sections.push(section("What is known", rows));
            content.advice = "Look where it would have acted. If it did not take effect, it may run again.";
        }
        Waiting::Question { question } => {
            content.heading = format!("Agent {agent} has a question");
            content.words = prose(question);
            content.advice = "An answer is only words: it grants nothing.";
        }
        Waiting::SignIn { secret, cause } => {
            content.heading = format!("The secret {secret} needs a new sign-in");
            let rows = [("cause", cause.clone()), ("command", format!("writ secret login {secret}"))];
            content.sections.push(section("Its token is no longer renewed", rows));
            content.advice = "Run that command on the machine.";
        }
        Waiting::PinChanged { cause } => {
            content.heading = format!("A pinned file of {job} has changed");
            content
                .sections
                .push(section("Until that is settled, the agent can only read", [("cause", cause.clone())]));
            content.advice =
                "Put the files back as they were. Or accept them as they are, with `writ grants renew`.";
        }
    }
    Ok(content)
}

/// A job that came from a command is shown whole even if it amends a grant, since it may also take a limit away.
fn add_review(broker: &mut Broker, item: &InboxItem, fields: &Fields, content: &mut Content) -> Result<()> {
    let amended = review::amended_by(broker, item)?;
    let form = narrowing::Form::new(item, amended.as_ref(), fields);
    let reviewed = form
        .narrowing()
        .and_then(|narrowing| review::resolve(broker, item.clone(), narrowing, amended.as_ref()));
    content.narrowing = Some(form).filter(|_| !matches!(item.waiting, Waiting::Unsigned { .. }));
    let (job, notes) = match reviewed {
        Ok(reviewed) => (reviewed.job, reviewed.notes),
        Err(refusal) if matches!(refusal.code, Code::InvalidJob | Code::InvalidParams) => {
            content.faults = prose(&refusal.to_string());
            return Ok(());
        }
        Err(refusal) => return Err(refusal.into()),
    };
    let signed = amended.as_ref().map(|(_, grant)| grant);
    content.advice = match signed {
        Some(signed) if job.shell && !job.has_same_shell(&signed.job) => {
            "All else stays. Its shell starts anew, which ends the processes in it. The draft is kept."
        }
        Some(_) => "All else stays as it was granted.",
        None => "",
    };
    content.grant = Some(grant_terms(&job, signed.is_some()));
    content.review = Some(JobReview::new(broker, &job, signed, notes));
    Ok(())
}

fn grant_terms(job: &Job, is_for_a_request: bool) -> GrantTerms {
    let complete = job.amends.as_ref().is_some_and(|amends| amends.completion.is_some());
    let can_finish_by_itself = !job.review && !proof(job).is_empty();
    GrantTerms {
        job: job.digest(),
        asks_completion: !is_for_a_request && (can_finish_by_itself || complete),
        complete,
    }
}

fn revision(old: &Proposal, new: &Proposal) -> Vec<(bool, String)> {
    let (old, new) = (inbox::whole_text(old), inbox::whole_text(new));
    let diff = TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(&old, &new);
    let changes = diff.iter_all_changes().filter(|change| change.tag() != ChangeTag::Equal);
    changes
        .map(|change| (change.tag() == ChangeTag::Insert, change.value().trim_end_matches('\n').to_owned()))
        .collect()
}

fn buttons(item: &InboxItem) -> Buttons {
    match &item.waiting {
        Waiting::Proposal { proposal, .. } if proposal.job.is_none() => {
            Buttons("approve", "Approve", "Reject")
        }
        Waiting::Proposal { .. } | Waiting::Request { .. } | Waiting::Unsigned { .. } => {
            Buttons("grant", "Approve", "Reject")
        }
        Waiting::Review { draft: true, .. } => Buttons("accept", "Land", "Send back"),
        Waiting::Review { .. } => Buttons("accept", "Accept", "Send back"),
        Waiting::Blocked { .. } => Buttons("approve", "Let it go on", ""),
        Waiting::Held { staged: true, .. } => Buttons("approve", "Commit", "Reject"),
        Waiting::Held { .. } => Buttons("approve", "Run it", "Reject"),
        Waiting::Unknown { .. } => Buttons("approve", "It took effect", "It did not"),
        Waiting::Question { .. } => Buttons("approve", "Answer", "Decline"),
        Waiting::PinChanged { .. } => Buttons("approve", "They are back", "Dismiss"),
        Waiting::SignIn { .. } => Buttons("approve", "", "Dismiss"),
    }
}

impl Item {
    /// The label of the field for a note, where the agent would get one.
    fn note_label(&self) -> Option<&'static str> {
        match self.item.waiting {
            Waiting::Question { .. } => Some("Your answer"),
            Waiting::Review { .. } => Some("If you send it back, what should change?"),
            Waiting::Held { .. } => Some("If you reject it, why?"),
            Waiting::Proposal { .. } | Waiting::Request { .. } | Waiting::Blocked { .. } => {
                Some("A note for the agent, if you like")
            }
            Waiting::Unsigned { .. }
            | Waiting::Unknown { .. }
            | Waiting::PinChanged { .. }
            | Waiting::SignIn { .. } => None,
        }
    }

    fn is_question(&self) -> bool {
        matches!(self.item.waiting, Waiting::Question { .. })
    }

    /// A job that is only proposed has no page yet.
    fn job_link(&self) -> Option<String> {
        let job =
            self.item.job.as_ref().filter(|_| !matches!(self.item.waiting, Waiting::Proposal { .. }))?;
        Some(page::job(&self.item.agent, job))
    }
}
