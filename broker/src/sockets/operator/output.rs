//! What an execution has printed, for an operator.

use crate::Result;
use crate::launcher::output::read_artifact;
use crate::records::Execution;
use crate::sockets::Broker;
use crate::work::TICK;
use writ_protocol::ids::ExecutionId;
use writ_protocol::receipt::Outcome;
use writ_protocol::report::{OutputPiece, Printed};
use writ_protocol::tools::MAX_INLINE_OUTPUT;
use writ_protocol::{Code, Refusal, text};

const PIECE: usize = 1 << 20;

pub fn ends(broker: &Broker, id: &str) -> Result<Printed> {
    let execution = execution_named(broker, id)?;
    let text = match broker.work.live_output(&execution.receipt.execution) {
        Some(live) => live.text(),
        None => shown(&execution),
    };
    Ok(Printed { execution: execution.summary(), text })
}

pub async fn piece(broker: &Broker, id: &str, offset: u64) -> Result<OutputPiece> {
    let execution = execution_named(broker, id)?;
    let receipt = &execution.receipt;
    let artifact = broker.work.output_dir(&receipt.attempt).join(receipt.execution.as_str());
    let from_artifact = || read_artifact(&artifact, offset, PIECE).ok();
    let (bytes, has_more) = if receipt.outcome == Outcome::Running {
        let live = broker.work.live_output(&receipt.execution).filter(|live| !live.is_withheld());
        let bytes = live
            .and_then(|live| live.head_from(offset).or_else(|| Some(from_artifact()?.0)))
            .unwrap_or_default();
        if bytes.is_empty() {
            tokio::time::sleep(TICK).await;
        }
        (bytes, true)
    } else if execution.cut
        && (offset > 0 || receipt.output_bytes > MAX_INLINE_OUTPUT as u64)
        && let Some((bytes, size)) = from_artifact()
    {
        let has_more = offset + (bytes.len() as u64) < size;
        (bytes, has_more)
    } else {
        (shown(&execution).into_bytes().into_iter().skip(offset as usize).collect(), false)
    };
    let next = has_more.then_some(offset + bytes.len() as u64);
    Ok(OutputPiece { execution: execution.summary(), bytes, next })
}

fn shown(execution: &Execution) -> String {
    execution.corrected_output().unwrap_or_else(|| execution.output.clone())
}

/// `id` is an execution's own, or that of a job for its latest.
fn execution_named(broker: &Broker, id: &str) -> Result<Execution> {
    if let Some(execution) = broker.journal.find(&ExecutionId::new(id))? {
        return Ok(execution);
    }
    let attempt = broker.journal.job_named(id)?.attempt.unwrap_or_default();
    broker.journal.newest(&attempt, 1)?.pop().ok_or_else(|| {
        Refusal::new(
            Code::NotFound,
            format!("{} has run nothing yet.", text::quote(id)),
            "See `writ status`.",
        )
    })
}
