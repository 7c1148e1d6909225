//! The journal, newest first.

use crate::failure::{Failure, Result};
use crate::fields::Fields;
use crate::html::{LOG, Page};
use crate::visitor::{Broker, Visitor};
use askama::Template;
use axum::extract::RawQuery;
use writ_operator::{events, words};
use writ_protocol::operator::Request;
use writ_protocol::receipt::Event;
use writ_protocol::report::Events;

const EVENTS_ON_A_PAGE: u64 = 100;

#[derive(Template)]
#[template(path = "log.html")]
struct Log {
    events: Vec<Event>,
    /// The newest event that is too old for this page. It is 0 if there is none.
    older: u64,
}

pub async fn show(visitor: Visitor, RawQuery(query): RawQuery) -> Result<Page> {
    let until = Fields::parse(query.unwrap_or_default()).required("until").unwrap_or(u64::MAX);
    visitor.read(move |broker| broker.page(LOG, "Log", |broker| up_to(broker, until))).await
}

fn up_to(broker: &mut Broker, until: u64) -> Result<Log> {
    let until = until.min(broker.newest_event()?);
    let older = until.saturating_sub(EVENTS_ON_A_PAGE);
    let (mut events, mut after) = (Vec::new(), older);
    while after < until {
        let page: Events = broker.call(&Request::Log { after, job: None, since: None, wait: false })?;
        for line in page.lines.iter().take((until - after) as usize) {
            events.push(serde_json::from_str(line).map_err(Failure::internal)?);
        }
        after = page.cursor.max(after + 1);
    }
    events.reverse();
    Ok(Log { events, older })
}
