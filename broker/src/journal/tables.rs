//! Which table holds each kind of record, and what goes in its columns.

use crate::records::{
    AgentRecord, Attempt, Commit, Envelopes, Execution, GrantRecord, JobRecord, Prepared, Repeat, Retained,
};
use writ_protocol::ids::{AttemptId, ExecutionId, GrantId, JobKey};
use writ_protocol::receipt::Outcome;
use writ_protocol::report::GrantState;

/// Implements `Record` from a table's name and the fields that go in its columns.
macro_rules! record {
    ($type:ty, $table:literal, |$record:ident| id: $id_type:ty = $id:expr $(, parent = $parent:expr)? $(, open = $open:expr)?
        $(, job = $job:expr)?) => {
        impl $crate::journal::Record for $type {
            type Id = $id_type;

            const TABLE: &'static str = $table;

            fn id(&self) -> &Self::Id {
                let $record = self;
                &$id
            }

            $(fn parent(&self) -> &str {
                let $record = self;
                &$parent
            })?

            $(fn is_open(&self) -> bool {
                let $record = self;
                $open
            })?

            $(fn job(&self) -> Option<&JobKey> {
                let $record = self;
                Some(&$job)
            })?
        }
    };
}
pub(crate) use record;

record!(AgentRecord, "agents", |record| id: str = record.name);
record!(JobRecord, "jobs", |record| id: JobKey = record.key, parent = record.agent, open = record.running.is_some() || !record.commands.is_empty(), job = record.key);
record!(Prepared, "prepared", |record| id: JobKey = record.key, open = record.submission.is_some());
record!(GrantRecord,
    "grants",
    |record| id: GrantId = record.report.id,
    parent = record.key,
    open = record.report.state == GrantState::Live,
    job = record.key
);
record!(Envelopes, "envelopes", |record| id: GrantId = record.id);
record!(Attempt,
    "attempts",
    |record| id: AttemptId = record.id,
    parent = record.key,
    open = !record.state.is_final() || !record.cleanup.is_empty(),
    job = record.key
);
record!(Execution,
    "executions",
    |record| id: ExecutionId = record.receipt.execution,
    parent = record.receipt.attempt,
    open = !matches!(record.outcome(), Outcome::Succeeded | Outcome::Failed)
);
record!(Repeat, "repeats", |record| id: str = record.id);
record!(Commit, "commits", |record| id: ExecutionId = record.execution, parent = record.attempt);
record!(Retained, "retained", |record| id: AttemptId = record.attempt, open = record.ended_at.is_some());
