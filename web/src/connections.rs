//! Taking connections in bounded memory. Any user of the machine can open them.

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::AbortHandle;

const MAX_CONNECTIONS: usize = 256;
/// Bytes of a request's line and headers.
const MAX_HEAD: usize = 32 << 10;
/// How long a request's head may take to arrive, and then its body.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// Whether a connection has carried the request of an operator who has signed in.
#[derive(Clone, Default)]
pub struct Standing(Arc<AtomicBool>);

impl Standing {
    pub fn note_operator(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Oldest first.
type Open = Mutex<Vec<(AbortHandle, Standing)>>;

pub fn serve(listeners: Vec<std::net::TcpListener>, routes: &Router) -> io::Result<()> {
    let open = Arc::new(Open::default());
    for listener in listeners {
        listener.set_nonblocking(true)?;
        tokio::spawn(accept(TcpListener::from_std(listener)?, routes.clone(), open.clone()));
    }
    Ok(())
}

async fn accept(listener: TcpListener, routes: Router, open: Arc<Open>) {
    loop {
        // A connection gets to say who it is before a flood of later ones can displace it.
        tokio::task::yield_now().await;
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors or memory, for now.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let standing = Standing::default();
        let task = tokio::spawn(converse(stream, routes.clone(), standing.clone()));
        let mut open = open.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|(task, _)| !task.is_finished());
        // To refuse the new one instead would let anyone keep an operator out.
        if open.len() >= MAX_CONNECTIONS {
            let stranger = open.iter().position(|(_, standing)| !standing.0.load(Ordering::Relaxed));
            open.remove(stranger.unwrap_or(0)).0.abort();
        }
        open.push((task.abort_handle(), standing));
    }
}

async fn converse(stream: TcpStream, routes: Router, standing: Standing) {
    let service = TowerToHyperService::new(Router::new().fallback_service(routes).layer(Extension(standing)));
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(MAX_HEAD);
    // hyper has answered a malformed request by itself.
    let _ = server.serve_connection(TokioIo::new(stream), service).await;
}
