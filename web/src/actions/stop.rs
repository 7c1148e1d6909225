//! Pausing and revoking. These take nothing but a sign-in, as they can only take power away.

use crate::failure::{Failure, Result};
use crate::fields::{Fields, MAX_BODY, exact};
use crate::html;
use crate::visitor::Visitor;
use axum::body::Body;
use axum::response::Response;
use serde::de::IgnoredAny;
use serde_json::json;
use writ_protocol::operator::{AgentChange, Request};

pub async fn stop(visitor: Visitor, body: Body) -> Result<Response> {
    let fields = Fields::read(body, MAX_BODY).await?;
    let name = || fields.required::<String>("name").map(|name| exact(&name));
    let (request, message) = match fields.get("action") {
        Some("pause_all") => (Request::Pause { job: None, paused: true }, "Paused all jobs."),
        Some("pause_job") => (Request::Pause { job: Some(name()?), paused: true }, "Paused the job."),
        Some("revoke_grant") => (Request::Revoke { id: name()? }, "Revoked the grant."),
        Some("pause_agent") => {
            (Request::ChangeAgent { name: name()?, change: AgentChange::Pause }, "Paused the agent.")
        }
        Some("revoke_agent") => (
            Request::ChangeAgent { name: name()?, change: AgentChange::Revoke },
            "Revoked the agent and its grants.",
        ),
        _ => return Err(Failure::malformed("it names no way to stop something")),
    };
    let place = visitor.app.stops.enter().await;
    visitor.run(place, move |broker| Ok(broker.call::<IgnoredAny>(&request)?)).await?;
    Ok(html::json(&json!({ "message": message })))
}
