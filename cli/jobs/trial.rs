//! `writ try`: run a job's steps before granting it, on a view that is thrown away.

use super::authorize::{self, Consent};
use super::page::{Page, Tone};
use super::review::{lay_out, with_notes};
use super::terminal;
use crate::context::{self, Context};
use crate::progress::while_waiting;
use anyhow::{Result, bail};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use writ_ipc::client::{Client, Door};
use writ_operator::words;
use writ_operator::{resolve, review};
use writ_protocol::amendment::Amendment;
use writ_protocol::envelope::Envelope;
use writ_protocol::job::{Job, Target, Task};
use writ_protocol::params::{self, Values};
use writ_protocol::receipt::{Discarded, End, Outcome, Ran};
use writ_protocol::report::Tried;
use writ_protocol::{Digest, issuing, operator, text};

#[derive(clap::Args)]
pub struct Try {
    #[arg(value_name = "JOB.toml")]
    file: PathBuf,
    /// Steps and checks, in order; `check:NAME` where a step has the same name [default: every check]
    #[arg(value_name = "STEP")]
    names: Vec<String>,
    /// For each step that has this parameter
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = assignment)]
    params: Vec<(String, String)>,
    /// Really reach outside, after the review
    #[arg(long)]
    live: bool,
    /// With --live, ask nothing, and go on only if the job has this digest
    #[arg(long, requires = "live")]
    digest: Option<Digest>,
}

pub fn assignment(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("it needs a `=`")?;
    Ok((name.to_owned(), value.to_owned()))
}

impl Try {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let job = authorize::resolve_file(context, &self.file)?;
        let plan = self.plan(&job)?;
        if self.live {
            Consent { digest: self.digest, complete: false }.authorize(&job, "run it now", || {
                let mut page = with_notes(context, &job)?;
                page.heading(
                    "This is a live trial: the agent gets nothing, but outside effects will be real.",
                );
                Ok(page)
            })?;
        }
        let grant: Envelope =
            context.issuer(&issuing::Request::SignTrial { job: Box::new(job.clone()), live: self.live })?;
        let mut broker = Client::connect(&context.layout, Door::Operator)?;
        let say = |page: &Page| if context.json { Ok(()) } else { context::print(&terminal::render(page)) };
        let notes = Vec::from_iter(resolve::git::out_of_reach(&job));
        let (mut results, mut ok, mut amendment) = (Vec::new(), true, Amendment::default());
        for (target, params) in plan {
            let (name, task) = (target.name().to_owned(), job.task(&target)?);
            say(&intention(&name, task, &params))?;
            if !self.live && task.action().is_some_and(|action| action.reach.is_outside()) {
                say(&description(&job, task, &params))?;
                results.push(json!({ "step": name, "ran": false, "params": params }));
                continue;
            }
            let request = operator::Request::Try {
                grant: grant.clone(),
                target: target.clone(),
                params: params.clone(),
            };
            let Tried { ran, output } = while_waiting("Running", || broker.call(&request))?;
            if !context.json {
                context::print(&text::visible_lines(&output))?;
            }
            let outcome = ran.outcome(task.reaches_outside());
            say(&explanation(&job, &name, &ran, outcome, &output))?;
            ok &= ran.succeeded;
            let tools = if ran.succeeded { Vec::new() } else { unseen(&job, &output) };
            amendment.join(Amendment { tools, ..Amendment::curing(&target, &params, &ran) });
            let changed: Vec<_> = ran.changes.iter().map(|change| &change.path).collect();
            results.push(json!({
                "step": name, "ran": true, "succeeded": ran.succeeded, "end": ran.end, "output": output,
                "changed": changed, "discarded": ran.discarded, "network": ran.network, "problem": ran.problem,
                "outcome": outcome, "retry_after": ran.retry_after,
            }));
        }
        let mut page = Page::default();
        for note in &notes {
            page.row("note", note);
        }
        if !amendment.is_empty() {
            page.heading("To allow what was denied, change the job file as above. Or, once it is granted:");
            page.say(Tone::Strong, super::allow::command(&job.id, &amendment));
        }
        say(&page)?;
        context.show(
            &json!({ "ok": ok, "job": job.id, "results": results, "notes": notes, "amendment": amendment }),
            || "This was a trial: no file was changed.".to_owned(),
        )?;
        Ok(if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    /// Checks every name and parameter before anything runs.
    fn plan(&self, job: &Job) -> Result<Vec<(Target, Values)>> {
        let target = |name: &String| match name.strip_prefix("check:") {
            Some(check) => Target::Check(check.to_owned()),
            None if job.checks.contains_key(name) && !job.steps.contains_key(name) => {
                Target::Check(name.clone())
            }
            None => Target::Step(name.clone()),
        };
        let targets: Vec<_> = match self.names.as_slice() {
            [] if job.checks.is_empty() => bail!("{} has no check; name the steps to try", job.id),
            [] => job.checks.keys().cloned().map(Target::Check).collect(),
            names => names.iter().map(target).collect(),
        };
        let given: Values =
            self.params.iter().map(|(name, value)| (name.clone(), Value::from(value.as_str()))).collect();
        let (mut plan, mut known) = (Vec::new(), Vec::new());
        for target in targets {
            let task = job.task(&target).map_err(|mut refusal| {
                if refusal.code == writ_protocol::Code::UnknownStep {
                    refusal.next = text::choices(
                        target.name(),
                        job.actions()
                            .map(|action| action.0)
                            .chain(job.builtins().map(|builtin| builtin.name())),
                    );
                }
                refusal
            })?;
            let declared = task.param_names();
            let values = params::check(job, task, given.iter().filter(|(name, _)| declared.contains(name)))?;
            known.extend(declared);
            plan.push((target, values));
        }
        if let Some(name) = given.keys().find(|name| !known.contains(name)) {
            bail!(
                "None of these steps has a parameter {}. {}",
                text::quote(name),
                text::choices(name, known.iter().map(String::as_str))
            );
        }
        Ok(plan)
    }
}

fn intention(name: &str, task: Task<'_>, params: &Values) -> Page {
    let mut page = Page::default();
    let line =
        task.command().map(|command| format!(": {}", review::command_line(&review::filled(command, params))));
    page.say(Tone::Strong, format!("== {name}{}", line.unwrap_or_default()));
    page
}

fn description(job: &Job, task: Task<'_>, params: &Values) -> Page {
    let mut page = Page::default();
    lay_out(review::request(job, task, params), &mut page);
    page.say(Tone::Risk, "Not run, as it reaches outside. Add --live to run it.");
    page
}

fn explanation(job: &Job, name: &str, ran: &Ran, outcome: Outcome, output: &str) -> Page {
    let mut page = Page::default();
    let end = match &ran.end {
        End::Exited(status) => format!("exit status {status}"),
        End::Replied(status) => format!("HTTP status {status}"),
        End::Answered => "the server answered".to_owned(),
        End::NoReply(why) => format!("no reply: {why}"),
        End::Signalled(signal) => format!("signal {signal}"),
        End::TimedOut => "out of time; raise its `timeout`".to_owned(),
        End::Limit(limit) => format!("it met the limit on {limit}; raise it under [limits]"),
        End::Killed | End::Lost | End::Refused => "it was stopped".to_owned(),
    };
    let (tone, verdict) = match outcome {
        Outcome::Succeeded => (Tone::Added, "succeeded"),
        Outcome::Unknown => (Tone::Risk, "has an unknown outcome: it may have taken effect outside"),
        _ => (Tone::Removed, "failed"),
    };
    page.say(tone, format!("{name} {verdict} ({end})"));
    if let Some(wait) = &ran.retry_after {
        page.row("retry after", wait);
    }
    if let Some(problem) = &ran.problem {
        page.row("cause", format!("{} {}", problem.message, problem.next));
    }
    for attachment in &ran.attachments {
        page.row(
            "attachment",
            format!("{}, {}", words::word(&attachment.mime_type), text::size(attachment.bytes)),
        );
    }
    if !ran.changes.is_empty() {
        page.row("would commit", words::list(ran.changes.iter().take(50).map(|change| &change.path)));
    }
    more(ran.changes_total(), 50, &mut page);
    for discarded in ran.discarded.iter().take(10) {
        page.row("discarded", format!("{}: {}", words::word(&discarded.path), discarded.reason));
    }
    more(ran.discarded_total, 10, &mut page);
    if let Some(status) = ran.discarding_exit() {
        page.row(
            "",
            format!("To keep its changes after exit status {status}, add {status} to the step's `ok_exit`."),
        );
    }
    let is_unwritable = |discarded: &Discarded| discarded.reason != Discarded::STEP_FAILED;
    if ran.discarded.iter().any(is_unwritable) && job.steps.contains_key(name) {
        page.row("", "To keep a path, add it to `write`; to keep it only between steps, to `cache`.");
    }
    for destination in &ran.network {
        match &destination.denied {
            Some(why) => page.row("denied", format!("{}: {why}", destination.to)),
            None => page.row("reached", &destination.to),
        }
        if let Some(line) = &destination.allow_with {
            page.row("allow with", line);
        }
    }
    for hint in ran.warnings.iter().cloned().chain(hints(job, output).into_iter().filter(|_| !ran.succeeded))
    {
        page.row("note", hint);
    }
    page
}

fn more(total: u64, shown: u64, page: &mut Page) {
    if total > shown {
        page.row("", format!("and {} more", total - shown));
    }
}

/// The kernel does not report what a step looked for and did not find, but the step's complaints often do.
fn unseen(job: &Job, output: &str) -> Vec<String> {
    let is_unseen = |path: &Path| {
        let private = ["/proc", "/sys", "/dev"].iter().any(|directory| path.starts_with(directory));
        let related = job.trees().any(|tree| path.starts_with(tree) || Path::new(tree).starts_with(path));
        !private
            && !related
            && !resolve::programs::is_system(path)
            && path.components().count() > 2
            && path.exists()
    };
    let words = output.split(|c: char| c.is_whitespace() || "\"'`‘’:,;()[]".contains(c));
    let paths: std::collections::BTreeSet<_> = words.filter(|word| word.starts_with('/')).take(200).collect();
    paths.into_iter().filter(|path| is_unseen(Path::new(path))).take(5).map(str::to_owned).collect()
}

pub fn hints_of_unseen(job: &Job, output: &str) -> Vec<String> {
    let hint =
        |path| format!("{path} exists here, but a step cannot see it. If it should, add it to `tools`.");
    unseen(job, output).into_iter().map(hint).collect()
}

fn hints(job: &Job, output: &str) -> Vec<String> {
    let mut hints = hints_of_unseen(job, output);
    let offline =
        ["network is unreachable", "resolve host", "name resolution", "eai_again", "dial tcp", "--offline"];
    if offline.iter().any(|sign| output.to_lowercase().contains(sign)) {
        hints.push(
            "A step has no network. Fetch what it needs beforehand, or give it net = [\"HOST:443\"]."
                .to_owned(),
        );
    }
    hints
}
