//! Entries as receipts and diffs list them.

use super::Entry;
use crate::name;
use crate::node::Node;
use crate::scope::GIT;
use writ_protocol::receipt::{Change, MAX_LISTED_CHANGES, MAX_LISTED_NAME_BYTES};
use writ_protocol::text;

/// The entries that change something, with git's own files last. A directory appears only if nothing in it does.
pub fn notable(entries: &[Entry]) -> impl Iterator<Item = &Entry> {
    let is_notable = |(at, entry): &(usize, &Entry)| {
        let only_directories = entry.nodes().all(Node::is_dir);
        let holds_more = || entries.get(at + 1).is_some_and(|next| next.path.starts_with(&entry.path));
        entry.before != entry.after && !(only_directories && holds_more())
    };
    let all = entries.iter().enumerate().filter(is_notable).map(|(_, entry)| entry);
    let is_in_git = |entry: &Entry| entry.path.iter().any(|name| name == GIT);
    all.clone().filter(move |entry| !is_in_git(entry)).chain(all.filter(move |entry| is_in_git(entry)))
}

pub fn changes(entries: &[Entry]) -> impl Iterator<Item = Change> {
    notable(entries).map(change)
}

pub fn change(entry: &Entry) -> Change {
    let digest = |version: &Option<Node>| version.as_ref().map(|node| node.digest);
    Change { path: name::show(&entry.path), before: digest(&entry.before), after: digest(&entry.after) }
}

/// Takes as many changes as a receipt lists, so that it always fits in a message, and gives back the rest.
pub fn split(changes: impl Iterator<Item = Change>) -> (Vec<Change>, impl Iterator<Item = Change>) {
    let (mut listed, mut rest, mut name_bytes) = (Vec::new(), changes.peekable(), 0);
    while listed.len() < MAX_LISTED_CHANGES
        && let Some(next) = rest.peek()
    {
        name_bytes += text::json(&next.path).len();
        if name_bytes > MAX_LISTED_NAME_BYTES {
            break;
        }
        listed.extend(rest.next());
    }
    (listed, rest)
}
