//! The review of a job. A reviewer resolves the job, and the words come from the job alone.

use crate::failure::{Failure, Result};
use crate::html;
use crate::visitor::Broker;
use askama::Template;
use serde_json::json;
use std::collections::HashSet;
use writ_ipc::clock;
use writ_operator::narrow::Narrowing;
use writ_operator::resolve::Resolver;
use writ_operator::review::{Circumstances, Entry, NO_RISKS, Review, Section};
use writ_operator::reviewer::{Order, Reviewed};
use writ_protocol::Refusal;
use writ_protocol::grant::Grant;
use writ_protocol::job::Job;
use writ_protocol::operator::Request;
use writ_protocol::report::{GrantReport, InboxItem, SignedGrant, Waiting};
use writ_worker::cgroup::steps_have_cgroups;

#[derive(Template)]
#[template(path = "review.html")]
pub struct JobReview {
    review: Review,
    is_difference: bool,
    notes: Vec<String>,
}

#[derive(Template)]
#[template(path = "section.html")]
pub struct Rows<'a> {
    pub section: &'a Section,
}

impl JobReview {
    /// With `amended`, only what the job has beyond that grant.
    pub fn new(broker: &Broker, job: &Job, amended: Option<&Grant>, notes: Vec<String>) -> Self {
        let (has_cgroups, now) = (steps_have_cgroups(&broker.app.layout), clock::now());
        let review = match amended {
            Some(signed) => Review::of_amended(job, signed, has_cgroups, now),
            None => Review::of(job, has_cgroups, now),
        };
        Self { review, is_difference: amended.is_some(), notes }
    }
}

pub fn grant(broker: &mut Broker, id: &str) -> Result<(GrantReport, Grant)> {
    let signed: SignedGrant = broker.call(&Request::Grant { id: id.to_owned() })?;
    let grant = signed.grant.open(broker.app.layout.issuer_keys()?.all());
    Ok((
        signed.report,
        grant.map_err(|why| Failure::internal(format!("a stored grant is not valid: {why}")))?,
    ))
}

/// The grant that a request adds to.
pub fn amended_by(broker: &mut Broker, item: &InboxItem) -> Result<Option<(GrantReport, Grant)>> {
    match &item.waiting {
        Waiting::Request { grant: id, .. } => grant(broker, id).map(Some),
        _ => Ok(None),
    }
}

/// What approving `item` would sign.
pub fn resolve(
    broker: &mut Broker,
    item: InboxItem,
    narrowing: Narrowing,
    amended: Option<&(GrantReport, Grant)>,
) -> std::result::Result<Reviewed, Refusal> {
    let (mut grants, mut jobs): (Vec<GrantReport>, _) = (broker.call(&Request::Grants)?, HashSet::new());
    // The notes look only at the newest grant of each of this agent's jobs.
    grants.retain(|grant| grant.agent == item.agent && jobs.insert(grant.job.clone()));
    let (agents, secrets) = (broker.call(&Request::Agents)?, broker.call(&Request::Secrets)?);
    let signed_pins = match &item.waiting {
        Waiting::Unsigned { job, .. } if let Some(amends) = &job.amends => {
            let signed: SignedGrant = broker.call(&Request::Grant { id: amends.grant.clone() })?;
            signed.grant.peek::<Grant>().map(|grant| grant.job.pins().to_vec()).unwrap_or_default()
        }
        _ => Vec::new(),
    };
    let layout = &broker.app.layout;
    let order = Order {
        item,
        narrowing,
        amended: amended.map(|(report, grant)| (report.clone(), grant.job.clone())),
        signed_pins,
        resolver: Resolver { approver: broker.operator, agents, directory: layout.root().to_owned() },
        circumstances: Circumstances { now: clock::now(), instance: layout.instance()?, grants, secrets },
    };
    broker.call(&Request::Review { order: json!(order) })
}
