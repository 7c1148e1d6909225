//! Agents.

use super::{label, when};
use crate::failure::Result;
use crate::html::{AGENTS, Page};
use crate::visitor::{Broker, Visitor};
use askama::Template;
use writ_protocol::operator::Request;
use writ_protocol::page;
use writ_protocol::report::AgentReport;

#[derive(Template)]
#[template(path = "agents.html")]
struct Agents {
    agents: Vec<AgentReport>,
}

pub async fn list(visitor: Visitor) -> Result<Page> {
    let agents = |broker: &mut Broker| Ok(Agents { agents: broker.call(&Request::Agents)? });
    visitor.read(move |broker| broker.page(AGENTS, "Agents", agents)).await
}
