//! `work_step` for the shell. A command is never replayed or joined, and others may run beside it.

use super::results;
use super::work::{answer_of, cancelled, detached};
use crate::Result;
use crate::decisions::admission::Order;
use crate::journal::Subject;
use crate::records::JobRecord;
use crate::sockets::Broker;
use crate::work::{Activity, Answer, CallIdentity, Streams, Turn};
use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::Instant;
use writ_protocol::Digest;
use writ_protocol::audit::Audit;
use writ_protocol::report::AttemptState;
use writ_protocol::tools::results::{Running, ToolResult};
use writ_protocol::tools::{MAX_INLINE_OUTPUT, MAX_WAIT};

/// The connection that a call came on, as far as the call can tell.
#[derive(Default)]
pub struct Connection {
    /// Tells when the agent takes the call back.
    pub withdrawn: Notify,
    /// Those of `writ sh`, until a command takes them.
    pub streams: Cell<Option<Streams>>,
    /// Whether a command starts an attempt if none is open.
    pub starts_an_attempt: bool,
}

pub async fn run(
    broker: &'static Broker,
    job: &JobRecord,
    order: Order,
    wait: Duration,
    connection: &Connection,
) -> Result<ToolResult> {
    let (streams, command) = (connection.streams.take(), Activity::new(None));
    let passes_through = streams.is_some();
    // Nobody would read the output of a caller that has gone.
    let _ends_with_its_caller = passes_through.then(|| StopOnDrop(command.clone()));
    let wait = if passes_through { Duration::from_secs(MAX_WAIT) } else { wait };
    let mut deadline = Instant::now() + wait;

    let (unique, activity) =
        (CallIdentity { digest: Digest::of(writ_ipc::random::id('c')), key: None }, command.clone());
    let starts_an_attempt = connection.starts_an_attempt;
    let begin = async move |turn: &Turn| {
        if starts_an_attempt {
            take_up_an_attempt(broker, turn).await?;
        }
        let begun = broker.work.begin_command(turn, &order, &activity, streams).await?;
        let running =
            Running { execution: Some(begun.id().clone()), ..results::running(&JobRecord::default()) };
        tokio::task::spawn_local(async move {
            let execution = broker.work.follow_command(begun, &activity).await;
            let result = results::step(broker.work, &execution, false, MAX_INLINE_OUTPUT);
            activity.answer.send_replace(Some(Answer::Result(result)));
        });
        Ok(ToolResult::Running(running))
    };
    let running = match detached(broker, job, unique, wait, &connection.withdrawn, begin).await?.0 {
        Some(ToolResult::Running(running)) => running,
        Some(refused) => return Ok(refused),
        None => results::running(job),
    };
    loop {
        tokio::select! {
            biased;
            answer = answer_of(&command, deadline) => match answer {
                None if passes_through => deadline = Instant::now() + wait,
                answer => return Ok(answer.unwrap_or(ToolResult::Running(running))),
            },
            () = connection.withdrawn.notified() => if command.ask_to_stop(&cancelled()) {
                // It stops even if that cannot be recorded.
                let audit = Audit::Cancelled { execution: running.execution.clone() };
                let _ = broker.journal.event(Subject::job(&job.key), audit);
            },
        }
    }
}

/// `writ sh` has no other tools, so it starts an attempt if none is open, and reconciles one that was interrupted.
async fn take_up_an_attempt(broker: &Broker, turn: &Turn) -> Result<()> {
    match broker.journal.attempt_of(&broker.journal.get(&turn.key)?)?.map(|attempt| attempt.state) {
        Some(AttemptState::ReconciliationRequired) => broker.work.reconcile(turn).await.map(drop),
        Some(state) if !state.is_final() => Ok(()),
        _ => broker.work.start(&turn.key, false).map(drop),
    }
}

struct StopOnDrop(Rc<Activity>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.ask_to_stop(&cancelled());
    }
}
