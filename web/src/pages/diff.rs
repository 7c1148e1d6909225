//! Changes. A page lists only the files, and each file's lines are fetched when it is opened.

use super::label;
use crate::failure::{Failure, Result};
use crate::fields::Fields;
use crate::html::{self, JOBS, Page};
use crate::visitor::{Broker, Visitor};
use askama::Template;
use axum::extract::{Path, RawQuery};
use std::collections::HashSet;
use writ_operator::diff::{File, Files, LineKind, Unified};
use writ_operator::words::count;
use writ_protocol::operator::Request;
use writ_protocol::report::DiffOf;
use writ_protocol::{page, text};
use writ_workspace::name;

const MAX_LISTED: usize = 10_000;
/// Bytes of the largest file whose lines are shown.
const LARGEST: u64 = 1 << 20;
const MAX_LINES: usize = 20_000;
/// With no more files than this, all are open from the start.
const FEW: usize = 3;

#[derive(Template)]
#[template(path = "files.html")]
pub struct FileList {
    id: String,
    heading: &'static str,
    /// Whether each file has a tick that chooses it.
    pub is_choice: bool,
    /// Each one's path, and what became of it.
    files: Vec<(String, String)>,
    unlisted: u64,
    /// Git's objects, refs and the like, which are only counted.
    bookkeeping: u64,
}

impl FileList {
    pub fn of(broker: &mut Broker, id: &str, heading: &'static str, is_choice: bool) -> Result<Self> {
        let mut list =
            Self { id: id.to_owned(), heading, is_choice, files: Vec::new(), unlisted: 0, bookkeeping: 0 };
        let mut files = fetch(broker, id, Vec::new(), 0)?;
        while let Some(file) = files.next_file()? {
            if file.is_git_bookkeeping() {
                list.bookkeeping += 1;
            } else if list.files.len() < MAX_LISTED {
                list.files.push((file.versions.path.clone(), summary(&file)));
            } else {
                list.unlisted += 1;
            }
        }
        Ok(list)
    }

    fn total(&self) -> String {
        count(self.files.len() as u64 + self.unlisted, "file")
    }
}

fn summary(file: &File) -> String {
    match (&file.versions.before, &file.versions.after) {
        (None, Some(after)) => format!("new, {}", text::size(after.size)),
        (_, None) => "deleted".to_owned(),
        (Some(_), Some(after)) => format!("changed, {}", text::size(after.size)),
    }
}

#[derive(Template)]
#[template(source = r#"<h1>Changes</h1>{{ list|safe }}"#, ext = "html")]
struct Changes {
    list: FileList,
}

pub async fn of_attempt(visitor: Visitor, Path(attempt): Path<String>) -> Result<Page> {
    let changes = move |broker: &mut Broker| {
        Ok(Changes { list: FileList::of(broker, &attempt, "This attempt", false)? })
    };
    visitor.review(|broker| broker.page(JOBS, "Changes", changes)).await
}

#[derive(Template)]
#[template(path = "diff.html")]
struct Diff {
    lines: Vec<(LineKind, String)>,
    more: usize,
}

pub async fn file(visitor: Visitor, Path(id): Path<String>, RawQuery(query): RawQuery) -> Result<Page> {
    let path = Fields::parse(query.unwrap_or_default()).all("path").next().unwrap_or_default().to_owned();
    let page = visitor.review(move |broker| {
        let mut files = fetch(broker, &id, vec![path.clone()], LARGEST)?;
        while let Some(file) = files.next_file()? {
            if file.versions.path == path {
                return html::fragment(&lines_of(&file));
            }
        }
        Err(Failure::not_found("This file is no longer among the changes."))
    });
    page.await
}

fn lines_of(file: &File) -> Diff {
    let mut lines = Unified::default().view(file);
    // The list has named the file already.
    let names_it =
        |line: &str| ["diff ", "--- ", "+++ ", "Binary "].iter().any(|start| line.starts_with(start));
    lines.retain(|(kind, line)| *kind != LineKind::Header || !names_it(line));
    let more = lines.len().saturating_sub(MAX_LINES);
    lines.truncate(MAX_LINES);
    Diff { lines, more }
}

/// A changed file that `chosen` would select without being it.
pub fn first_besides(broker: &mut Broker, id: &str, chosen: &[String]) -> Result<Option<String>> {
    let exact: HashSet<_> = chosen.iter().map(|path| name::parse(path)).collect();
    let mut files = fetch(broker, id, chosen.to_vec(), 0)?;
    while let Some(File { versions, .. }) = files.next_file()? {
        if !exact.contains(&name::parse(&versions.path)) {
            return Ok(Some(versions.path));
        }
    }
    Ok(None)
}

fn fetch<'a>(broker: &'a mut Broker, id: &str, only: Vec<String>, largest: u64) -> Result<Files<'a>> {
    broker.call::<DiffOf>(&Request::Diff { id: id.to_owned(), largest, only })?;
    Ok(Files::new(|| broker.call(&Request::DiffPage)))
}
