//! The form with which an operator grants less than was asked for.
//!
//! A tick names what it keeps by its place in a list. The item's digest covers those lists.

use crate::fields::Fields;
use askama::Template;
use writ_operator::narrow::Narrowing;
use writ_protocol::grant::Grant;
use writ_protocol::job::Step;
use writ_protocol::report::{GrantReport, InboxItem, Waiting};
use writ_protocol::{Code, Refusal, jobfile};

/// The name of a list's ticks, and its heading.
type List = (&'static str, &'static str);

const WRITE: List = ("write", "Paths that it may change");
const NET: List = ("net", "Hosts that it may reach");
const TOOLS: List = ("tools", "Tools that it may read and run");
const STEPS: List = ("steps", "Steps that it may run");
/// What is kept or left out whole, by its name in a request.
const PARTS: List = ("parts", "Also asked for");

struct Choice {
    name: String,
    is_kept: bool,
}

#[derive(Template)]
#[template(path = "narrowing.html")]
pub struct Form {
    lists: Vec<(List, Vec<Choice>)>,
    /// Whether the operator has sent the form.
    pub is_used: bool,
    is_for_a_request: bool,
    has_workspace: bool,
    /// Parts of the paths that were asked for.
    within: Vec<String>,
    hide: Vec<String>,
    expires: String,
    review: bool,
}

impl Form {
    pub fn new(item: &InboxItem, amended: Option<&(GrantReport, Grant)>, fields: &Fields) -> Self {
        let is_used = fields.has("narrowed");
        let (asked, has_workspace) = asked_for(item, amended.map(|(_, grant)| grant)).unwrap_or_default();
        let mut lists = Vec::new();
        for (list, names) in asked.into_iter().filter(|(_, names)| !names.is_empty()) {
            let is_kept = |index: usize| !is_used || fields.all(list.0).any(|tick| tick == index.to_string());
            let choices =
                names.into_iter().enumerate().map(|(index, name)| Choice { name, is_kept: is_kept(index) });
            lists.push((list, choices.collect()));
        }
        Self {
            lists,
            is_used,
            is_for_a_request: amended.is_some(),
            has_workspace,
            within: fields.lines("within"),
            hide: fields.lines("hide"),
            expires: fields.get("expires").unwrap_or_default().to_owned(),
            review: fields.has("review"),
        }
    }

    pub fn narrowing(&self) -> Result<Narrowing, Refusal> {
        let expires =
            Some(&self.expires).filter(|given| !given.is_empty()).map(|given| jobfile::duration(given));
        let expires = expires
            .transpose()
            .map_err(|fix| Refusal::new(Code::InvalidParams, "That is no duration.", fix))?;
        let mut narrowing = Narrowing {
            expires,
            without: self.names(STEPS, false),
            hide: self.hide.clone(),
            review: self.review,
            drop: self.names(PARTS, false),
            ..Narrowing::default()
        };
        if !self.names(WRITE, false).is_empty() || !self.within.is_empty() {
            narrowing.write = [self.names(WRITE, true), self.within.clone()].concat();
            narrowing.no_write = narrowing.write.is_empty();
        }
        for (list, kept) in [(NET, &mut narrowing.net), (TOOLS, &mut narrowing.tools)] {
            if !self.names(list, false).is_empty() {
                *kept = self.names(list, true);
                narrowing.drop.extend(kept.is_empty().then(|| list.0.to_owned()));
            }
        }
        Ok(narrowing)
    }

    fn names(&self, wanted: List, is_kept: bool) -> Vec<String> {
        let choices = self.lists.iter().filter(|(list, _)| *list == wanted).flat_map(|(_, choices)| choices);
        choices.filter(|choice| choice.is_kept == is_kept).map(|choice| choice.name.clone()).collect()
    }

    fn asks_to_write(&self) -> bool {
        self.lists.iter().any(|(list, _)| *list == WRITE)
    }
}

type Asked = Vec<(List, Vec<String>)>;

/// What can be left out, as the agent wrote it, and whether the job has a workspace.
fn asked_for(item: &InboxItem, amended: Option<&Grant>) -> Option<(Asked, bool)> {
    match (&item.waiting, amended) {
        (Waiting::Request { amendment, .. }, Some(Grant { job, .. })) => {
            let added = amendment.read(job).ok()?;
            let parts = [("limits", added.limits != job.limits), ("expires", added.longer > 0)];
            let parts = parts.into_iter().filter(|(_, is_asked)| *is_asked).map(|(name, _)| name.to_owned());
            let lists = vec![
                (WRITE, all_writes(&added.write, added.steps.values())),
                (NET, added.net),
                (TOOLS, added.tools),
                (STEPS, added.steps.into_keys().collect()),
                (PARTS, parts.collect()),
            ];
            Some((lists, job.workspace.is_some()))
        }
        (Waiting::Proposal { proposal, .. }, _) => {
            let job = jobfile::parse(proposal.job.as_ref()?.as_bytes()).ok()?.job;
            let write =
                job.workspace.as_ref().map(|workspace| workspace.write.as_slice()).unwrap_or_default();
            let lists = vec![
                (WRITE, all_writes(write, job.steps.values())),
                (STEPS, job.steps.keys().cloned().collect()),
            ];
            Some((lists, job.workspace.is_some()))
        }
        _ => None,
    }
}

fn all_writes<'a>(write: &'a [String], steps: impl Iterator<Item = &'a Step>) -> Vec<String> {
    let mut all: Vec<_> = write.iter().chain(steps.flat_map(|step| &step.write)).cloned().collect();
    all.sort();
    all.dedup();
    all
}
