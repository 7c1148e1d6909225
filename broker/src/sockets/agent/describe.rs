//! `work_list` and `work_prepare`: which jobs an agent has, and what each allows.

use crate::Result;
use crate::records::{GrantRecord, JobRecord, Prepared};
use crate::sockets::Broker;
use writ_protocol::builtin::Builtin;
use writ_protocol::job::{self, Action, Job, Rate, Step, Target};
use writ_protocol::report::GrantState;
use writ_protocol::tools::MAX_RESULT;
use writ_protocol::tools::arguments::WorkList;
use writ_protocol::tools::results::{
    ActionDescription, CheckDescription, JobDescription, JobList, ListedJob, Scope, ScopePaths,
    StepDescription, ToolResult,
};
use writ_protocol::{mcp, params, text};

/// The artifact that holds a job's description, for when that is too long for one result.
pub const DESCRIPTION: &str = "description";
/// Bytes of JSON that a page of jobs leaves for the rest of its result.
const AROUND_THE_LIST: usize = 200;
/// Bytes of a tool's description, in a job that is too long for one result.
const SHORT_DESCRIPTION: usize = 160;

/// Granted jobs come first, and otherwise the newest. A page holds as many as fit in a result.
pub fn list(broker: &Broker, agent: &str, arguments: &WorkList) -> Result<ToolResult> {
    let mut jobs = Vec::new();
    for job in broker.journal.under::<JobRecord>(agent)?.into_iter().rev().filter(|job| !job.forgotten) {
        broker.work.catch_up(&job.key)?;
        let grant = broker.authority.effective_grant_of(&job)?.map(|grant| grant.report.state);
        let attempt = broker.journal.attempt_of(&job)?;
        jobs.push(ListedJob {
            job: job.id,
            title: job.title,
            granted: grant == Some(GrantState::Live),
            grant,
            state: attempt.as_ref().map(|attempt| attempt.state),
            since: attempt.as_ref().map(|attempt| attempt.since),
            attempt: attempt.map(|attempt| attempt.id),
        });
    }
    jobs.sort_by_key(|job| !job.granted);
    let mut next = if jobs.iter().any(|job| job.granted) {
        "Call work_prepare on a granted job, then work_start.".to_owned()
    } else {
        "Nothing is granted. Ask the operator, or propose a job with contract_propose.".to_owned()
    };
    let offset = arguments.offset.unwrap_or(0).min(jobs.len() as u64);
    jobs.drain(..offset as usize);
    let count = page_length(&jobs);
    let next_offset = (count < jobs.len()).then_some(offset + count as u64);
    if let Some(offset) = next_offset {
        next = format!("{next} For more jobs, call work_list with `offset` {offset}.");
    }
    jobs.truncate(count);
    Ok(ToolResult::JobList(JobList { ok: true, jobs, next, truncated: next_offset.is_some(), next_offset }))
}

/// How many of these jobs fit in one result. It is at least one, so that paging always gets on.
fn page_length(jobs: &[ListedJob]) -> usize {
    let mut bytes = AROUND_THE_LIST;
    for (index, job) in jobs.iter().enumerate() {
        bytes += text::json(job).len() + 1;
        if bytes > MAX_RESULT {
            return index.max(1);
        }
    }
    jobs.len()
}

/// With `only`, just that step.
pub fn prepare(broker: &Broker, record: &JobRecord, only: Option<&str>) -> Result<ToolResult> {
    let (job, mut description) = describe(broker, record)?;
    if let Some(name) = only.filter(|name| !name.is_empty()) {
        job.task(&Target::Step(name.to_owned()))?;
        description.steps.retain(|step| step.action.name == name);
        description.checks.clear();
        let result = job.steps.get(name).and_then(|step| step.tool()?.output_schema.as_ref());
        for step in &mut description.steps {
            step.result = result.and_then(|schema| serde_json::from_str(schema).ok());
        }
    }
    if text::json(&description).len() > MAX_RESULT {
        description.artifact = Some(DESCRIPTION.to_owned());
        if only.is_none() {
            shorten_tools(&job, &mut description);
        }
    }
    Ok(ToolResult::JobDescription(Box::new(description)))
}

/// Cuts the servers' descriptions and then their largest schemas, so that each tool can at least be named.
fn shorten_tools(job: &Job, description: &mut JobDescription) {
    let is_tool = |step: &StepDescription| {
        job.steps.get(&step.action.name).is_some_and(|granted| granted.mcp.is_some())
    };
    if !description.steps.iter().any(is_tool) {
        return;
    }
    description.next += " Some tools are cut short here: work_prepare with `step` shows one whole.";
    for step in description.steps.iter_mut().filter(|step| is_tool(step)) {
        step.action.description = text::clip(&step.action.description, SHORT_DESCRIPTION);
    }
    let mut excess = text::json(description).len().saturating_sub(MAX_RESULT);
    let mut schemas: Vec<_> =
        description.steps.iter_mut().filter(|step| is_tool(step)).map(|step| &mut step.params).collect();
    schemas.sort_by_cached_key(|schema| text::json(schema).len());
    while excess > 0
        && let Some(largest) = schemas.pop()
    {
        excess = excess.saturating_sub(text::json(&largest.take()).len().saturating_sub("null".len()));
    }
}

pub fn describe(broker: &Broker, record: &JobRecord) -> Result<(Job, JobDescription)> {
    let grant = broker.authority.effective_grant_of(record)?;
    let live = grant.as_ref().filter(|grant| grant.report.state == GrantState::Live);
    let job = match (&grant, broker.journal.find::<Prepared>(&record.key)?) {
        (Some(grant), prepared) if live.is_some() || prepared.is_none() => {
            broker.journal.granted_job(&grant.report.id)?
        }
        _ => without_definitions(broker.journal.get::<Prepared>(&record.key)?.job),
    };
    let steps = job.steps.iter().map(|(name, step)| describe_step(name, step));
    let checks = job.checks.iter().map(|(name, check)| CheckDescription {
        action: describe_action(name, &check.description, &check.action),
        required: check.required,
    });
    let next = match grant.as_ref().map(GrantRecord::refusal) {
        Some(None) => "Call work_start.".to_owned(),
        Some(Some(why)) => why.next,
        None => "Ask the operator to run `writ authorize` on it.".to_owned(),
    };
    let description = JobDescription {
        ok: true,
        job: job.id.clone(),
        title: job.title.clone(),
        granted: live.is_some(),
        expires_at: live.map(|grant| grant.report.expires_at),
        may_complete: live.is_some_and(|grant| grant.report.completion_grant.is_some()) && !job.review,
        draft: job.draft,
        scope: scope(&job),
        steps: steps.chain(job.builtins().map(describe_builtin)).collect(),
        checks: checks.collect(),
        limits: job.limits,
        next,
        after: job.after.clone(),
        on_failure: job.on_failure.clone(),
        schedule: job.schedule.clone(),
        artifact: None,
    };
    Ok((job, description))
}

/// A server that nobody has reviewed could have put any file that it saw into them.
fn without_definitions(mut job: Job) -> Job {
    for tool in job.steps.values_mut().filter_map(|step| step.mcp.as_mut()?.tool.as_mut()) {
        *tool = mcp::Tool { name: std::mem::take(&mut tool.name), ..mcp::Tool::default() };
    }
    job
}

fn scope(job: &Job) -> Scope {
    let Some(workspace) = &job.workspace else { return Scope { workspace: None, paths: None } };
    let paths = ScopePaths {
        write: workspace.write.clone(),
        hide: workspace.hide.clone(),
        pin: workspace.pin_patterns().into_iter().cloned().collect(),
        pin_existing: workspace.pin_existing_patterns().into_iter().cloned().collect(),
        cache: job.cache.clone(),
    };
    Scope { workspace: Some(workspace.root.path.clone()), paths: Some(paths) }
}

fn describe_step(name: &str, step: &Step) -> StepDescription {
    let mut action = describe_action(name, &step.description, &step.action);
    if let Some(tool) = step.tool() {
        // How its server is reached is of no use to the agent.
        let description = [&step.description, &tool.description].map(|text| text.trim()).join(" ");
        (action.description, action.argv, action.http) = (description.trim().to_owned(), Vec::new(), None);
    }
    StepDescription {
        action,
        params: step
            .tool()
            .map_or_else(|| params::schema(&step.params), |tool| mcp::shown_schema(step, tool)),
        result: None,
        write: step.write.clone(),
        requires: step.requires.clone(),
        required: step.required,
        rate: step.rate.map(Rate::words),
        hold: step.hold,
        reaches_outside: step.is_outside() && !step.read_only,
    }
}

fn describe_builtin(builtin: Builtin) -> StepDescription {
    let (name, description) = (builtin.name().to_owned(), builtin.description().to_owned());
    StepDescription {
        action: ActionDescription { name, description, ..ActionDescription::default() },
        params: params::schema(&builtin.params()),
        ..StepDescription::default()
    }
}

fn describe_action(name: &str, description: &str, action: &Action) -> ActionDescription {
    let mut described = ActionDescription {
        name: name.to_owned(),
        description: description.to_owned(),
        timeout: Some(action.timeout),
        net: action.reach.net.clone(),
        ..ActionDescription::default()
    };
    match &action.work {
        job::Work::Run(command) => {
            described.argv = std::iter::once(&command.program).chain(&command.args).cloned().collect()
        }
        job::Work::Http(http) => {
            described.http = Some(format!("{} {} on {}", http.method, http.path, http.service))
        }
    }
    described
}
