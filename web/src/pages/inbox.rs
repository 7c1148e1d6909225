//! The list of all that waits, and what an open page asks to keep itself up to date.

use super::when;
use crate::failure::Result;
use crate::fields::Fields;
use crate::html::{self, INBOX, Page};
use crate::visitor::Visitor;
use askama::Template;
use axum::extract::RawQuery;
use axum::response::Response;
use serde_json::json;
use writ_operator::inbox;
use writ_protocol::report::InboxItem;
use writ_protocol::{page, text};

#[derive(Template)]
#[template(path = "inbox.html")]
struct Inbox {
    items: Vec<InboxItem>,
}

pub async fn list(visitor: Visitor) -> Result<Page> {
    visitor
        .read(|broker| {
            broker.page(INBOX, "Inbox", |broker| Ok(Inbox { items: inbox::in_order(broker.inbox()?) }))
        })
        .await
}

/// With `item`, also the digest that it has now, if it still waits.
pub async fn news(visitor: Visitor, RawQuery(query): RawQuery) -> Result<Response> {
    let fields = Fields::parse(query.unwrap_or_default());
    let news = visitor.read(move |broker| {
        let (seq, items) = (broker.newest_event()?, broker.inbox()?);
        let digest =
            items.iter().find(|item| Some(item.id.as_str()) == fields.get("item")).map(|item| item.digest);
        Ok(json!({ "seq": seq, "waiting": items.len(), "digest": digest }))
    });
    Ok(html::json(&news.await?))
}
