//! `writ log`: the journal, one line for each event.

use super::style;
use crate::context::{Context, print};
use crate::progress::{self, Progress};
use anyhow::Result;
use jiff::tz::TimeZone;
use serde_json::Value;
use std::io::{self, IsTerminal};
use std::process::ExitCode;
use writ_operator::words;
use writ_protocol::audit::Audit;
use writ_protocol::envelope::Envelope;
use writ_protocol::grant::Grant;
use writ_protocol::job::Target;
use writ_protocol::jobfile;
use writ_protocol::operator::Request;
use writ_protocol::receipt::{Discarded, End, Event, Head, InDraft, Receipt};
use writ_protocol::report::{Events, name_of};
use writ_protocol::{Timestamp, text};

#[derive(clap::Args)]
pub struct Log {
    /// Go on showing events as they happen
    #[arg(short, long)]
    follow: bool,
    /// Only this job's events
    #[arg(long)]
    job: Option<String>,
    /// Only events since then: `2h`, `2026-03-01` or `2026-03-01 08:00`
    #[arg(long, value_name = "TIME", value_parser = |given: &str| since(given, writ_ipc::clock::now()))]
    since: Option<Timestamp>,
}

impl Log {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        if self.follow {
            progress::hide();
        }
        // On a terminal, the lines themselves show that it moves.
        let progress = if io::stdout().is_terminal() {
            Progress::hidden()
        } else {
            Progress::start("Reading the journal")
        };
        let mut after = 0;
        loop {
            let request = Request::Log { after, job: self.job.clone(), since: self.since, wait: self.follow };
            let page: Events = context.broker(&request)?;
            if page.lines.is_empty() && !self.follow {
                return Ok(ExitCode::SUCCESS);
            }
            for line in &page.lines {
                print(&if context.json {
                    text::visible_json(line)
                } else {
                    words(&serde_json::from_str(line)?)
                })?;
            }
            after = page.cursor;
            progress.reach(after, page.head.peek().map_or(0, |head: Head| head.seq));
        }
    }
}

fn since(given: &str, now: Timestamp) -> Result<Timestamp, String> {
    if let Ok(at) = given.parse() {
        return Ok(at);
    }
    if let Ok(local) = given.parse::<jiff::civil::DateTime>() {
        return TimeZone::system().to_timestamp(local).map_err(|error| error.to_string());
    }
    let seconds = jobfile::duration(given.trim_end_matches("ago").trim())
        .map_err(|_| "write a span such as `2h`, or a time such as `2026-03-01 08:00`")?;
    Ok(now.checked_sub(std::time::Duration::from_secs(seconds)).unwrap_or(Timestamp::UNIX_EPOCH))
}

fn words(event: &Event) -> String {
    let details = match Audit::decode(event) {
        Ok(Audit::Receipt(ended)) => Some(receipt(&ended)),
        Ok(Audit::ExecutionStarted { execution, target: started, draft, .. }) => {
            Some(format!("{} ({execution})", target(started.as_ref(), draft)))
        }
        Ok(Audit::GrantRegistered { grant: signed, completion, .. }) => grant(&signed, completion.is_some()),
        _ => None,
    };
    let about = event.job.as_deref().or(event.agent.as_deref()).unwrap_or("-");
    let by =
        event.operator.map(|uid| format!(" (by {})", crate::roles::users::name(uid))).unwrap_or_default();
    let details = details.unwrap_or_else(|| fields(&event.data));
    text::visible(format!("{}  {about}  {}  {details}{by}", style::time(event.at), event.kind).trim_end())
}

fn target(target: Option<&Target>, draft: Option<InDraft>) -> String {
    match target {
        Some(Target::Step(name)) => name.clone(),
        Some(Target::Check(name)) => format!("check {name}"),
        Some(Target::Readback(name)) => format!("readback of {name}"),
        None => draft.map_or("undo".to_owned(), name_of),
    }
}

fn receipt(receipt: &Receipt) -> String {
    let what = target(receipt.target.as_ref(), receipt.draft);
    let mut params = receipt.params.clone();
    if receipt.is_command() {
        params.retain(|_, value| value != "" && value != ".");
    }
    let params = text::clip(&fields(&serde_json::json!(params)), 160);
    let mut parts = vec![name_of(receipt.outcome)];
    parts.extend((receipt.ran.end != End::Exited(0)).then(|| format!("ended with {}", receipt.ran.end)));
    parts.extend(receipt.ran.problem.iter().map(|problem| name_of(problem.code)));
    let changed = receipt.ran.changes_total();
    if receipt.committed && changed > 0 {
        let place = if receipt.is_private() { " in the draft" } else { "" };
        parts.push(format!("{} changed{place}", words::count(changed, "file")));
    }
    parts.extend((receipt.proven == Some(false)).then(|| "not proven".to_owned()));
    parts.extend(
        (!receipt.ran.conflicts.is_empty())
            .then(|| format!("conflicts in {}", receipt.ran.conflicts.join(" "))),
    );
    parts.extend(receipt.outside.then(|| "reached outside".to_owned()));
    if receipt.ran.discarded_total > 0 {
        let count = words::count(receipt.ran.discarded_total, "file");
        parts.push(format!("{count} discarded [{}]", Discarded::in_words(&receipt.ran.discarded, 3)));
    }
    if let Some(status) = receipt.ran.discarding_exit() {
        parts.push(format!("{status} is not in `ok_exit`"));
    }
    format!("{}: {} ({})", format!("{what} {params}").trim_end(), parts.join(", "), receipt.execution)
}

fn grant(signed: &Envelope, has_completion: bool) -> Option<String> {
    let grant: Grant = signed.peek().ok()?;
    let completion = if has_completion { ", with completion" } else { "" };
    Some(format!("{} until {}{completion}", grant.id, style::time(grant.expires_at)))
}

/// The plain fields of an object, cut short. `--json` has the rest.
fn fields(data: &Value) -> String {
    let field = |(name, value): (&String, &Value)| match value {
        Value::Null | Value::Object(_) => None,
        Value::String(word) if !word.is_empty() && !word.contains([' ', '"']) => {
            Some(format!("{name}={}", text::clip(word, 120)))
        }
        Value::String(words) => Some(format!("{name}={}", Value::from(text::clip(words, 120)))),
        other => Some(format!("{name}={}", text::clip(&other.to_string(), 120))),
    };
    data.as_object().into_iter().flatten().filter_map(field).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn since_takes_a_span_or_a_time() {
        let at = |text: &str| text.parse::<Timestamp>().unwrap();
        let now = at("2026-03-01T10:00:00Z");
        for given in ["2h", "2 hours ago", "2026-03-01T09:00:00+01:00"] {
            assert_eq!(since(given, now), Ok(at("2026-03-01T08:00:00Z")));
        }
        assert_eq!(since("2026-03-01", now), since("2026-03-01 00:00", now));
        assert!(since("soon", now).unwrap_err().contains("`2h`"));
    }
}
