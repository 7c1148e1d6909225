//! Calls to the broker. Whatever goes wrong comes back as a tool result, never as an error:
//! a host that sees a broken connection may start a new server and send the call again.

use crate::catalog;
use serde_json::{Value, json};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use writ_ipc::client::{self, Door};
use writ_ipc::link::AsyncLink;
use writ_ipc::{Layout, fault, wire};
use writ_protocol::report::Mode;
use writ_protocol::tools::{Call, MAX_WAIT};
use writ_protocol::{Code, Refusal, text};

const MAX_IDLE: usize = 4;
/// The calls that a host may have in flight, which is as many as the broker takes, and their bytes.
const MAX_CALLS: usize = 128;
const MAX_BYTES: usize = 2 * wire::MAX_FRAME;
/// Bytes of a host's id for a request or a call.
pub const MAX_ID: usize = 200;
/// Longer than any call waits, and shorter than the five minutes after which Hermes gives up.
const PATIENCE: Duration = Duration::from_secs(MAX_WAIT + 45);
/// A connection carries one call at a time, so every call can have the same id.
const ID: u64 = 1;

/// Each call in flight has a connection to itself, so a long one holds up no other.
pub struct Broker {
    layout: Layout,
    mode: Mode,
    idle: Mutex<Vec<AsyncLink>>,
    calls: Semaphore,
    bytes: Semaphore,
    /// Each connection that is being made takes a thread, so they are made one at a time.
    connecting: tokio::sync::Mutex<()>,
}

impl Broker {
    pub fn new(layout: Layout, mode: Mode) -> Self {
        let (calls, bytes) = (Semaphore::new(MAX_CALLS), Semaphore::new(MAX_BYTES));
        Self { layout, mode, idle: Mutex::default(), calls, bytes, connecting: Default::default() }
    }

    /// Refuses rather than waits: a call that waited would be held in memory all the same.
    fn room(&self, line: &[u8]) -> Result<[SemaphorePermit<'_>; 2], Refusal> {
        let full = |most: String| {
            let message = format!("Not sent: a host may have at most {most} in flight.");
            Refusal::new(Code::LimitReached, message, "Wait for some answers, and call again.")
        };
        let call = self.calls.try_acquire().map_err(|_| full(format!("{MAX_CALLS} calls")))?;
        let bytes = self.bytes.try_acquire_many(line.len() as u32);
        Ok([call, bytes.map_err(|_| full(format!("{} of calls", text::size(MAX_BYTES as u64))))?])
    }

    fn idle(&self) -> MutexGuard<'_, Vec<AsyncLink>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn link(&self) -> Result<AsyncLink, Refusal> {
        let _turn = self.connecting.lock().await;
        // Links to a broker that has since restarted are dropped here, before anything is sent.
        if let Some(link) = std::iter::from_fn(|| self.idle().pop()).find(AsyncLink::is_quiet) {
            return Ok(link);
        }
        let failed = |error: std::io::Error| {
            let message = format!("No connection to writ's broker could be made: {error}.");
            Refusal::new(Code::BrokerUnavailable, message, "Try again.")
        };
        // Connecting blocks while the broker's backlog is full, and pings must still be answered.
        let layout = self.layout.clone();
        let connected = tokio::task::spawn_blocking(move || Door::Agent.connect(&layout)).await;
        AsyncLink::new(connected.map_err(|error| failed(error.into()))??).map_err(failed)
    }

    async fn send(&self, call: Call, withdrawn: Option<&CancellationToken>) -> Result<Value, Refusal> {
        let mut line = wire::encode(ID, &call).map_err(|error| {
            Refusal::new(Code::LimitReached, format!("Not sent: {error}."), "Send less in one call.")
        })?;
        // Only the line is kept while the call waits. Its parsed form can be sixty times as large.
        let tool = { call }.tool;
        line.shrink_to_fit();
        let _room = self.room(&line)?;
        let mut link = self.link().await?;
        fault::point("front.before_send");
        let mut sent = true;
        let exchange = async {
            // A broker that turns a peer away says why and closes, so read even if the write failed.
            sent = link.send_encoded(&line).await.is_ok();
            if let Some(withdrawn) = withdrawn {
                if let Some(received) = withdrawn.run_until_cancelled(link.receive()).await {
                    return client::answer(ID, received);
                }
                // Only the broker knows whether the job's running step is this call's.
                let _ = link.send_encoded(wire::WITHDRAW).await;
            }
            client::answer::<Value>(ID, link.receive().await)
        };
        let answer = timeout(PATIENCE, exchange).await.unwrap_or_else(|late| Err(late.into()));
        fault::point("front.before_answer");
        let result = match answer {
            Ok(answer) => answer?,
            Err(error) => {
                let message = format!("writ's broker stopped answering: {error}.");
                let lost = Refusal::new(Code::BrokerUnavailable, message, "Try again in a moment.");
                return if sent { Ok(after_sending(&tool, &lost)) } else { Err(lost) };
            }
        };
        let mut idle = self.idle();
        if idle.len() < MAX_IDLE && !withdrawn.is_some_and(CancellationToken::is_cancelled) {
            idle.push(link);
        }
        Ok(result)
    }
}

/// A call that was sent and never answered may have run, unless it only reads.
fn after_sending(tool: &str, refusal: &Refusal) -> Value {
    if catalog::only_reads(tool) {
        return refusal.to_result();
    }
    let message = format!("{} The call was sent and may have been admitted.", refusal.message);
    let next = "Verify before retrying: work_status shows what happened to a job.";
    let mut result = Refusal::new(refusal.code, message, next).to_result();
    result["ran"] = json!("unknown");
    result
}

/// One call from a host, which may take several calls to the broker.
pub struct Caller<'a> {
    pub broker: &'a Broker,
    pub call_id: Option<String>,
    pub cancelled: CancellationToken,
}

impl Caller<'_> {
    /// Once cancelled, stops the step or check that the call started and returns how that ended.
    pub async fn call(&self, tool: &str, arguments: Value) -> Value {
        let given_up = || Refusal::new(Code::Cancelled, "The caller stopped waiting.", "Call it again.");
        if self.cancelled.is_cancelled() {
            return given_up().to_result();
        }
        if !matches!(tool, "work_step" | "work_verify") {
            let answer = self.cancelled.run_until_cancelled(self.send(tool, arguments, None)).await;
            return answer.unwrap_or_else(|| after_sending(tool, &given_up()));
        }
        let job = arguments["job"].as_str().map(|id| text::clip(id, MAX_ID));
        let result = self.send(tool, arguments, Some(&self.cancelled)).await;
        // The call's `wait` ended before the broker heard of this.
        if self.cancelled.is_cancelled() && result["outcome"] == "running" {
            self.send("work_cancel", json!({ "job": job }), None).await;
        }
        result
    }

    async fn send(&self, tool: &str, arguments: Value, withdrawn: Option<&CancellationToken>) -> Value {
        let call_id = self.call_id.as_deref().map(|id| text::clip(id, MAX_ID));
        let call = Call {
            tool: tool.to_owned(),
            arguments,
            call_id,
            mode: self.broker.mode,
            streams: false,
            no_start: false,
        };
        self.broker.send(call, withdrawn).await.unwrap_or_else(|refusal| refusal.to_result())
    }
}
