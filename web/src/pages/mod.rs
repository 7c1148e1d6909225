//! What the page shows. Each module has templates of the same name.

pub mod agents;
pub mod diff;
pub mod grants;
pub mod inbox;
pub mod item;
pub mod jobs;
pub mod log;
pub mod narrowing;
pub mod review;

use serde::Serialize;
use writ_operator::review::{Entries, Entry, Section};
use writ_operator::words;
use writ_protocol::Timestamp;
use writ_protocol::report::name_of;

/// Such as `3m ago`. Seconds are left out, so that a page that nothing has happened to stays as it is.
fn when(at: &Timestamp) -> String {
    let now = writ_ipc::clock::now();
    match at.duration_until(now).as_secs() {
        0..60 => "just now".to_owned(),
        _ => words::relative(*at, now),
    }
}

/// A state or a kind, such as `needs review`.
fn label(value: &impl Serialize) -> String {
    name_of(value).replace('_', " ")
}

fn section<L: Into<String>>(heading: &str, rows: impl IntoIterator<Item = (L, String)>) -> Section {
    let rows = rows.into_iter().map(|(label, text)| Entry::Row { label: label.into(), text });
    Section { heading: heading.to_owned(), entries: Entries(rows.collect()) }
}
