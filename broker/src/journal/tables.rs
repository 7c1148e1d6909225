//! Which table holds each kind of record, and what goes in its columns.

use crate::records::{
    AgentRecord, Attempt, Commit, Envelopes, Execution, GrantRecord, JobRecord, Prepared, Repeat, Retained,
};
use writ_protocol::receipt::Outcome;
use writ_protocol::report::GrantState;

/// Implements `Record` from a table's name and the fields that go in its columns.
macro_rules! record {
    ($type:ty, $table:literal, |$record:ident| id = $id:expr $(, parent = $parent:expr)? $(, open = $open:expr)?) => {
        impl $crate::journal::Record for $type {
            const TABLE: &'static str = $table;

            fn id(&self) -> &str {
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
        }
    };
}
pub(crate) use record;

record!(AgentRecord, "agents", |record| id = record.name);
record!(JobRecord, "jobs", |record| id = record.key, parent = record.agent, open = record.running.is_some());
record!(Prepared, "prepared", |record| id = record.key);
record!(
    GrantRecord,
    "grants",
    |record| id = record.report.id,
    parent = record.key,
    open = record.report.state == GrantState::Live
);
record!(Envelopes, "envelopes", |record| id = record.id);
record!(
    Attempt,
    "attempts",
    |record| id = record.id,
    parent = record.key,
    open = !record.state.is_final() || !record.cleanup.is_empty()
);
record!(
    Execution,
    "executions",
    |record| id = record.receipt.execution,
    parent = record.receipt.attempt,
    open = !matches!(record.outcome(), Outcome::Succeeded | Outcome::Failed)
);
record!(Repeat, "repeats", |record| id = record.id);
record!(Commit, "commits", |record| id = record.execution, parent = record.attempt);
record!(Retained, "retained", |record| id = record.attempt, open = record.ended_at.is_some());
