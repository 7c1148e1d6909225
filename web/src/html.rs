//! Turning templates into answers.

use crate::failure::{Failure, Result};
use askama::Template;
use askama::filters::Escaper;
use axum::http::header::CONTENT_TYPE;
use axum::response::{Html, IntoResponse, Response};
use serde::Serialize;
use std::fmt;
use writ_protocol::text;

pub type Page = Html<String>;

/// Every template's escaper. Besides markup, it shows what could hide or reorder text, line breaks included.
#[derive(Clone, Copy)]
pub struct Visible;

impl Escaper for Visible {
    fn write_escaped_str<W: fmt::Write>(&self, destination: W, string: &str) -> fmt::Result {
        askama::filters::Html.write_escaped_str(destination, &text::visible(string))
    }
}

/// The parts of the page, as its navigation lists them: each one's name and path.
pub const INBOX: (&str, &str) = ("Inbox", "/");
pub const JOBS: (&str, &str) = ("Jobs", "/jobs");
pub const AGENTS: (&str, &str) = ("Agents", "/agents");
pub const GRANTS: (&str, &str) = ("Grants", "/grants");
pub const LOG: (&str, &str) = ("Log", "/log");
const PARTS: [(&str, &str); 5] = [INBOX, JOBS, AGENTS, GRANTS, LOG];

/// What only an operator who has signed in sees around a page.
pub struct Navigation {
    pub part: (&'static str, &'static str),
    pub operator: String,
    pub waiting: usize,
    /// The journal's newest event when the page was asked for.
    pub seq: u64,
}

#[derive(Template)]
#[template(path = "frame.html")]
struct Frame<'a> {
    title: &'a str,
    navigation: Option<Navigation>,
    /// Already rendered, and so escaped.
    content: String,
}

pub fn framed(title: &str, navigation: Option<Navigation>, content: &impl Template) -> Result<Page> {
    fragment(&Frame { title, navigation, content: fragment(content)?.0 })
}

pub fn bare(title: &str, content: &impl Template) -> Result<Page> {
    framed(title, None, content)
}

pub fn fragment(content: &impl Template) -> Result<Page> {
    content.render().map(Html).map_err(Failure::internal)
}

pub fn json(data: &impl Serialize) -> Response {
    ([(CONTENT_TYPE, "application/json")], text::json(data)).into_response()
}

/// The lines of someone's prose. Blank ones are left out, so that they cannot push what follows out of sight.
pub fn prose(text: &str) -> Vec<String> {
    text.lines().filter(|line| !line.trim_ascii().is_empty()).map(str::to_owned).collect()
}

/// A line of a file or of output, in which a tab is shown as it is in a terminal's review.
pub fn with_tabs_shown(line: &str) -> String {
    line.replace('\t', "→   ")
}
