//! Stops reading requests while the host leaves its answers unread. rmcp would queue them without end.

use rmcp::RoleServer;
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::Transport;
use tokio::sync::watch;
use writ_protocol::text;

const MAX_BYTES: usize = 16 << 20;
/// A shorter answer counts as this many bytes, which also limits their number.
const LEAST_BYTES: usize = 16 * 1024;
/// Requests read in one go. Their answers count only once their handlers have had a turn.
const BURST: u64 = 16;

pub struct Bounded<T> {
    inner: T,
    /// Bytes of answers that are not written yet.
    backlog: watch::Sender<usize>,
    received: u64,
}

impl<T> Bounded<T> {
    pub fn new(inner: T) -> Self {
        Self { inner, backlog: watch::Sender::new(0), received: 0 }
    }
}

/// An answer's part of the backlog, until it is written or given up.
struct Queued(watch::Sender<usize>, usize);

impl Drop for Queued {
    fn drop(&mut self) {
        self.0.send_modify(|backlog| *backlog -= self.1);
    }
}

impl<T: Transport<RoleServer>> Transport<RoleServer> for Bounded<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        answer: TxJsonRpcMessage<RoleServer>,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        // Measuring takes time, so an answer that waits behind no other is spared it.
        let measured = if *self.backlog.borrow() == 0 { 0 } else { text::json(&answer).len() };
        let queued = Queued(self.backlog.clone(), measured.max(LEAST_BYTES));
        self.backlog.send_modify(|backlog| *backlog += queued.1);
        let sent = self.inner.send(answer);
        async move {
            let _queued = queued;
            sent.await
        }
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleServer>> {
        if self.received % BURST == BURST - 1 {
            tokio::task::yield_now().await;
        }
        self.backlog.subscribe().wait_for(|&backlog| backlog < MAX_BYTES).await.ok()?;
        let message = self.inner.receive().await;
        self.received += 1;
        message
    }

    async fn close(&mut self) -> Result<(), T::Error> {
        self.inner.close().await
    }
}
