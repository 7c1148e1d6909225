//! A decision, in two requests: the issuer puts it to a passkey, and then judges the passkey's answer.

use crate::failure::{Failure, Result};
use crate::fields::{Fields, MAX_DECISION, exact};
use crate::html;
use crate::pages::{diff, narrowing, review};
use crate::visitor::{Broker, Visitor};
use axum::body::Body;
use axum::http::StatusCode;
use axum::response::Response;
use serde_json::json;
use writ_protocol::issuing::PageRequest;
use writ_protocol::job::Job;
use writ_protocol::operator::{Approval, Landing, Request, Seen};
use writ_protocol::passkey::{self, Challenge, Confirmed, Decision, Statement};
use writ_protocol::report::{Decided, InboxItem};
use writ_protocol::{Digest, text};

pub async fn challenge(visitor: Visitor, body: Body) -> Result<Response> {
    let place = visitor.app.decisions.enter().await;
    let fields = Fields::read(body, MAX_DECISION).await?;
    let challenge = visitor.run(place, move |broker| {
        let decision = decision(broker, &fields)?;
        if let Some(seen) = decision.item() {
            as_it_was_shown(broker, seen)?;
        }
        broker.app.issuer::<Challenge>(PageRequest::Challenge { decision, operator: Some(broker.operator) })
    });
    Ok(html::json(&challenge.await?))
}

pub async fn decide(visitor: Visitor, body: Body) -> Result<Response> {
    let place = visitor.app.decisions.enter().await;
    let fields = Fields::read(body, MAX_DECISION).await?;
    let decided = visitor.run(place, move |broker| {
        let response: passkey::Response = fields.json("response")?;
        let Statement { decision, .. } = response.statement.peek().map_err(Failure::malformed)?;
        let item = decision.item().map(|seen| as_it_was_shown(broker, seen)).transpose()?;
        let job = match (decision, item) {
            (Decision::Grant { job, .. }, Some(item)) => {
                Some(job_as_it_was_shown(broker, item, &fields, job)?)
            }
            _ => None,
        };
        let confirmed: Confirmed = broker.app.issuer(PageRequest::Confirm { response, job })?;
        Ok(broker.call::<Decided>(&Request::Decide(confirmed.into()))?)
    });
    let Decided { state, message, .. } = decided.await?;
    Ok(html::json(&json!({ "state": state, "message": text::visible(&message) })))
}

fn decision(broker: &mut Broker, fields: &Fields) -> Result<Decision> {
    let seen = || Ok::<_, Failure>(Seen { id: fields.required("id")?, digest: fields.required("digest")? });
    let name = || fields.required::<String>("name").map(|name| exact(&name));
    let note = fields.get("note").map(|note| note.replace("\r\n", "\n"));
    Ok(match fields.get("action") {
        Some("grant") => Decision::Grant {
            job: fields.required("job")?,
            complete: fields.has("complete"),
            approval: Approval { item: seen()?, note },
        },
        Some("accept") => Decision::Accept { landing: landing(broker, &seen()?, fields)?, item: seen()? },
        Some("approve") => Decision::Approve { item: seen()?, note },
        Some("reject") => Decision::Reject {
            item: seen()?,
            reason: note.unwrap_or("The operator gave no reason.".to_owned()),
        },
        Some("resume_all") => Decision::Resume { job: None },
        Some("resume_job") => Decision::Resume { job: Some(name()?) },
        Some("resume_agent") => Decision::ResumeAgent { name: name()? },
        _ => return Err(Failure::malformed("it names no decision")),
    })
}

fn landing(broker: &mut Broker, item: &Seen, fields: &Fields) -> Result<Landing> {
    if !fields.has("part") {
        return Ok(Landing { only: Vec::new(), unproven: fields.has("unproven") });
    }
    let only: Vec<String> = fields.all("only").map(exact).collect();
    let refuse = |message: String, next| Err(Failure::new(StatusCode::UNPROCESSABLE_ENTITY, message, next));
    if only.is_empty() {
        return refuse("No file is ticked.".to_owned(), "Tick some, or send the work back.");
    }
    // A name also stands for all below it, and for all that it matches as a pattern.
    if let Some(other) = diff::first_besides(broker, &item.id, &only)? {
        let message = format!("The name of a ticked file would also land {}.", text::quote(&other));
        return refuse(message, "Tick both or neither.");
    }
    Ok(Landing { only, unproven: true })
}

fn as_it_was_shown(broker: &mut Broker, seen: &Seen) -> Result<InboxItem> {
    Some(broker.item(&seen.id)?).filter(|item| item.digest == seen.digest).ok_or_else(Failure::changed)
}

/// The job is resolved again, since a link or a pinned file in it may have changed.
fn job_as_it_was_shown(
    broker: &mut Broker,
    item: InboxItem,
    fields: &Fields,
    shown: Digest,
) -> Result<Box<Job>> {
    let chosen = Fields::parse(fields.get("narrowing").unwrap_or_default());
    let amended = review::amended_by(broker, &item)?;
    let narrowing = narrowing::Form::new(&item, amended.as_ref(), &chosen).narrowing()?;
    let job = review::resolve(broker, item, narrowing, amended.as_ref())?.job;
    Some(Box::new(job)).filter(|job| job.digest() == shown).ok_or_else(Failure::changed)
}
