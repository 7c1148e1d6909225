//! `writ log`: the journal, one line for each event.

use crate::context::{Context, print};
use crate::progress::{self, Progress};
use anyhow::Result;
use jiff::tz::TimeZone;
use std::io::{self, IsTerminal};
use std::process::ExitCode;
use writ_operator::{events, words};
use writ_protocol::jobfile;
use writ_protocol::operator::Request;
use writ_protocol::receipt::{Event, Head};
use writ_protocol::report::Events;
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
    let about = event.job.as_deref().or(event.agent.as_deref()).unwrap_or("-");
    let by = event.operator.map(|uid| format!(" (by {})", words::user(uid))).unwrap_or_default();
    let details = events::details(event);
    text::visible(format!("{}  {about}  {}  {details}{by}", words::time(event.at), event.kind).trim_end())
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
