//! `inbox`, `approve` and `reject`: all that waits for a person.

mod faults;
mod flags;
mod item;
mod screen;

use super::allow;
use super::authorize::{self, Consent};
use super::page;
use super::terminal::{self, Terminal};
use crate::context::Context;
use crate::operate::diff;
use anyhow::{Result, bail};
use flags::NarrowingFlags;
use item::Opened;
use serde_json::json;
use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;
use writ_operator::inbox::{self, is_request};
use writ_operator::narrow::Narrowing;
use writ_operator::words;
use writ_protocol::operator::{Approval, Landing, Request, Seen};
use writ_protocol::report::{Decided, InboxItem, Waiting};
use writ_protocol::{Code, Refusal, issuing, text};

/// How many proposals and questions of one agent the list shows, unless asked for all.
const LISTED: usize = 15;

#[derive(clap::Args)]
pub struct Inbox {
    /// Show this item, with the digest that `approve --digest` takes
    id: Option<String>,
    /// Print the list, also on a terminal
    #[arg(long)]
    list: bool,
    /// Leave out no item of a long list, and no word of an agent's long reason
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    narrowing: NarrowingFlags,
}

#[derive(clap::Args)]
pub struct Approve {
    id: String,
    /// For the agent: the answer to a question, or a word with your decision
    #[arg(long, visible_alias = "answer")]
    note: Option<String>,
    /// Of a draft, land only these files, directories or patterns. No check runs on that part alone
    #[arg(long, value_name = "PATH", num_args = 1..)]
    only: Vec<PathBuf>,
    /// Land a draft even if the checks cannot run on it again, and do not ask
    #[arg(long)]
    unproven: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    narrowing: NarrowingFlags,
}

#[derive(clap::Args)]
pub struct Reject {
    #[arg(required_unless_present = "from", conflicts_with = "from")]
    id: Option<String>,
    /// Reject every proposal and question from this agent
    #[arg(long, value_name = "AGENT")]
    from: Option<String>,
    /// What the agent is told
    #[arg(long, visible_alias = "note")]
    reason: Option<String>,
    /// Tell the agent what is wrong with its job, as `writ inbox ID` shows it
    #[arg(long, conflicts_with_all = ["from", "reason"])]
    faults: bool,
}

fn fetch(context: &Context) -> Result<Vec<InboxItem>> {
    Ok(inbox::in_order(context.broker(&Request::Inbox)?))
}

/// `id` is an item's own, or that of a job with just one item.
fn find(context: &Context, id: &str) -> Result<InboxItem> {
    let items = fetch(context)?;
    let of_job: Vec<_> =
        items.iter().filter(|item| item.job.as_deref() == Some(id) && !is_request(item)).collect();
    let found =
        items.iter().find(|item| item.id == id).or(of_job.first().copied().filter(|_| of_job.len() == 1));
    let missing = || {
        let message = format!("No one item waits in the inbox as {}.", text::quote(id));
        Refusal::new(Code::NotFound, message, "`writ inbox` lists all that waits, with ids.")
    };
    Ok(found.cloned().ok_or_else(missing)?)
}

fn table<'a>(items: impl Iterator<Item = &'a InboxItem>) -> Vec<String> {
    let now = writ_ipc::clock::now();
    let row = |item: &InboxItem| {
        let (kind, about) = inbox::summary(item);
        vec![
            item.id.clone(),
            kind.to_owned(),
            item.agent.clone(),
            words::relative(item.since, now),
            text::clip(&about, 60),
        ]
    };
    page::table(&["ID", "KIND", "AGENT", "SINCE", "ABOUT"], items.map(row))
}

impl Inbox {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let narrowing = Narrowing::from(self.narrowing.clone());
        if let Some(id) = &self.id {
            let item = find(context, id)?;
            let opened = match item::open(context, item.clone(), &narrowing, self.all) {
                Ok(opened) => opened,
                Err(error) => return faults::report(context, &item, error, None),
            };
            let data = json!({ "id": opened.item.id, "digest": opened.digest(), "item": opened.item, "job": opened.job });
            return context.show(&data, || terminal::render(&opened.page));
        }
        if !narrowing.is_empty() {
            bail!("name the proposal to narrow: `writ inbox ID ...`");
        }
        let items = fetch(context)?;
        let is_attended = io::stdin().is_terminal() && io::stdout().is_terminal();
        if is_attended && !(self.list || self.all || context.json || items.is_empty()) {
            return screen::run(context);
        }
        context.show(&items, || self.listing(&items))
    }

    fn listing(&self, items: &[InboxItem]) -> String {
        if items.is_empty() {
            return "Nothing waits for you.".to_owned();
        }
        let mut requests = BTreeMap::new();
        let mut lines = table(items.iter().filter(|item| {
            !is_request(item)
                || *requests.entry(&item.agent).and_modify(|count| *count += 1).or_insert(1) <= LISTED
                || self.all
        }));
        for (agent, count) in requests.iter().filter(|(_, count)| **count > LISTED && !self.all) {
            let (more, agent) = (count - LISTED, text::visible(agent));
            lines.push(format!("{more} more from {agent}: `writ inbox --all` lists them, `writ reject --from {agent}` clears them."));
        }
        lines.join("\n") + "\n\n`writ inbox ID` shows one; `writ approve ID` and `writ reject ID` decide it."
    }
}

impl Approve {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let item = find(context, &self.id)?;
        check_no_passkey_required(context, &item)?;
        let only = diff::as_in_receipts(&self.only);
        let landing = Landing { unproven: self.unproven || !only.is_empty(), only };
        match item::open_part(context, item.clone(), &self.narrowing.into(), false, &landing.only) {
            Ok(opened) => approve(context, opened, &self.consent, self.note, landing),
            Err(error) => {
                let is_script = self.consent.digest.is_some() || context.json;
                faults::report(context, &item, error, if is_script { None } else { Terminal::open() })
            }
        }
    }
}

fn check_no_passkey_required(context: &Context, item: &InboxItem) -> Result<(), Refusal> {
    context.layout.instance()?.check_no_passkey_required(&writ_protocol::page::item(&item.id))
}

fn approve(
    context: &Context,
    opened: Opened,
    consent: &Consent,
    mut note: Option<String>,
    landing: Landing,
) -> Result<ExitCode> {
    let Opened { item, page, job } = opened;
    check_no_passkey_required(context, &item)?;
    let seen = Seen { id: item.id.clone(), digest: item.digest };
    if let Some(job) = job {
        if job.amends.is_some() {
            return allow::sign(context, job, page, consent, Some(Approval { item: seen, note }));
        }
        let complete = consent.obtain(&job, || Ok(page))?;
        return authorize::sign(
            context,
            job,
            complete,
            Some(Approval { item: seen, note }),
            "They run the same command, with the same narrowing.",
        );
    }
    let is_question = matches!(item.waiting, Waiting::Question { .. });
    let is_decided = consent.matches(item.digest)? || (is_question && note.is_some());
    let mut terminal = Terminal::open().filter(|_| !is_decided);
    if let Some(terminal) = &mut terminal {
        terminal.show(&page, "")?;
        if is_question {
            note = Some(terminal.ask("Your answer:")?);
        } else if !terminal.agrees(inbox::question(&item))? {
            bail!("Nothing was approved.");
        } else if note.is_none() && matches!(item.waiting, Waiting::Blocked { .. }) {
            note = Some(terminal.ask("A note for the agent:")?);
        }
    }
    let note = note.filter(|note| !note.is_empty());
    if is_question && note.is_none() {
        bail!("A question needs an answer: `writ approve {} --answer TEXT`.", item.id);
    }
    let acceptance = match item.waiting {
        Waiting::Review { .. } => Some(
            context.issuer(&issuing::Request::Accept { attempt: item.id.clone(), digest: item.digest })?,
        ),
        _ => None,
    };
    let send = |landing| {
        context.broker(&Request::Approve {
            item: seen.clone(),
            acceptance: acceptance.clone(),
            note: note.clone(),
            landing,
        })
    };
    let is_draft = matches!(item.waiting, Waiting::Review { draft: true, .. });
    let decided = match (send(landing.clone()), &mut terminal) {
        (Err(why), Some(terminal)) if is_draft && why.code == Code::ProofStale => {
            if !terminal.agrees(&format!("{} Land it unproven?", why.message))? {
                bail!("Nothing has landed.");
            }
            send(Landing { unproven: true, ..landing })
        }
        (decided, _) => decided,
    };
    report(context, &decided?)
}

impl Reject {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let reason = self.reason.unwrap_or_default();
        match self.id {
            Some(id) if self.faults => {
                let item = find(context, &id)?;
                let Some(found) = faults::of(context, &item).or_else(|| faults::doubts(context, &item))
                else {
                    bail!("{} is not a proposal whose job has faults; give a --reason instead", item.id);
                };
                report(context, &faults::send_back(context, &item, &found)?)
            }
            Some(id) => report(context, &reject(context, &find(context, &id)?, &reason)?),
            None => reject_all(context, &self.from.unwrap_or_default(), &reason),
        }
    }
}

fn reject(context: &Context, item: &InboxItem, reason: &str) -> Result<Decided, Refusal> {
    let reason = if reason.is_empty() { "The operator gave no reason." } else { reason };
    context.broker(&Request::Reject { id: item.id.clone(), reason: reason.to_owned() })
}

fn reject_all(context: &Context, agent: &str, reason: &str) -> Result<ExitCode> {
    let items = fetch(context)?;
    let theirs = items.iter().filter(|item| item.agent == agent && is_request(item));
    let decided = theirs.map(|item| reject(context, item, reason)).collect::<Result<Vec<_>, _>>()?;
    context.show(&decided, || {
        let (count, agent) = (words::count(decided.len() as u64, "item"), text::visible(agent));
        format!("Rejected {count} from {agent}. `writ agents pause {agent}` stops more from coming.")
    })
}

fn report(context: &Context, decided: &Decided) -> Result<ExitCode> {
    context.show(decided, || text::visible(&format!("{}: {}", decided.id, decided.message)))
}
