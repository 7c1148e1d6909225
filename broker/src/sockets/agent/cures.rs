//! A result that more authority would have changed carries the arguments of the `work_request` that asks for it.

use crate::Result;
use crate::records::{Execution, JobRecord};
use crate::sockets::Broker;
use serde_json::{Value, json};
use writ_protocol::amendment::Amendment;
use writ_protocol::ids::ExecutionId;
use writ_protocol::job::Job;
use writ_protocol::receipt::End;
use writ_protocol::report::GrantState;
use writ_protocol::tools::results::{Refused, RequestArguments, ToolResult};
use writ_protocol::{Code, params, rules, text};

/// `paths` are those that the call named. A result stands without its request, so nothing here can fail it.
pub fn attach(broker: &Broker, agent: &str, job: &str, paths: &[String], result: &mut ToolResult) {
    let find = |cure: &dyn Fn(&JobRecord, &Job) -> Result<Amendment>| {
        let record = broker.journal.job_of(agent, job).ok()?;
        let grant = broker.authority.grant_even_if_expired(&record).ok()?;
        let amendment = cure(&record, &grant.job).ok().filter(|amendment| !amendment.is_empty())?;
        let reason = "The job's work was refused without this.".to_owned();
        Some(Box::new(RequestArguments { job: record.id, reason, amendment }))
    };
    match result {
        ToolResult::Refused(refused) => {
            refused.request = find(&|record, job| of_refusal(broker, record, job, paths, refused));
        }
        ToolResult::Step(step) if !step.ok || !step.discarded.is_empty() || !step.run.denied.is_empty() => {
            step.request = find(&|_, job| of_execution(broker, job, &step.execution));
        }
        ToolResult::Checks(checks) => {
            let mut failed = checks.evidence.iter().filter(|evidence| !evidence.passed);
            checks.request =
                failed.find_map(|failed| find(&|_, job| of_execution(broker, job, &failed.execution)));
        }
        _ => {}
    }
}

fn of_execution(broker: &Broker, job: &Job, id: &ExecutionId) -> Result<Amendment> {
    let receipt = broker.journal.get::<Execution>(id)?.receipt;
    let Some(target) = &receipt.target else { return Ok(Amendment::default()) };
    let mut cure = Amendment::curing(target, &receipt.params, &receipt.ran);
    if job.steps.get(target.name()).is_some_and(|step| step.mcp.is_some() && step.read_only) {
        cure.write.clear();
    }
    if let End::Limit(name) = &receipt.ran.end {
        double(job, name, &mut cure);
    }
    Ok(cure)
}

fn of_refusal(
    broker: &Broker,
    record: &JobRecord,
    job: &Job,
    paths: &[String],
    why: &Refused,
) -> Result<Amendment> {
    if let Some(execution) = &why.execution {
        return of_execution(broker, job, execution);
    }
    let (mut cure, grant) = (Amendment::default(), broker.authority.effective_grant_of(record)?);
    let attempt = broker.journal.attempt_of(record)?.filter(|attempt| !attempt.state.is_final());
    match (why.code, &job.workspace, grant, attempt) {
        (Code::GrantExpired, _, Some(grant), _) if grant.report.state == GrantState::Expired => {
            cure.expires = Some(text::duration(job.lifetime));
        }
        (Code::PathDenied, Some(workspace), ..) if workspace.write.is_empty() => {
            let inside: Vec<_> =
                paths.iter().filter_map(|path| params::inside(path, &workspace.root.path)).collect();
            let guarded = workspace.hide.iter().chain(workspace.pin.iter().map(|pin| &pin.pattern));
            let guarded: Vec<_> =
                guarded.filter_map(|pattern| Some(rules::glob(pattern).ok()?.compile_matcher())).collect();
            cure.suggest_writes(
                inside
                    .iter()
                    .map(String::as_str)
                    .filter(|path| !guarded.iter().any(|glob| glob.is_match(path))),
            );
        }
        (Code::LimitReached, _, _, Some(attempt)) if attempt.actions >= job.limits.actions => {
            double(job, "actions", &mut cure);
        }
        (Code::LimitReached, _, Some(grant), None) if grant.attempts >= job.limits.attempts => {
            double(job, "attempts", &mut cure);
        }
        _ => {}
    }
    Ok(cure)
}

fn double(job: &Job, limit: &str, cure: &mut Amendment) {
    let Some(doubled) = json!(job.limits)[limit].as_u64().map(|present| present.saturating_mul(2)) else {
        return;
    };
    let is_size = matches!(limit, "memory" | "disk" | "output");
    let value = if is_size { Value::from(format!("{}KiB", doubled.div_ceil(1024))) } else { doubled.into() };
    cure.limits.insert(limit.to_owned(), value);
}
