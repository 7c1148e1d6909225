//! Admission, attempts, evidence and the journal. The broker never reads a workspace.
//!
//! `work::execution` tells the life of a step. `sockets::agent` and `sockets::operator` each hold one socket's table.

mod authority;
mod broker;
mod inbox;
mod journal;
mod launcher;
mod notices;
mod sockets;
mod work;

use broker::Broker;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep};
use writ_ipc::link::AsyncLink;
use writ_ipc::{Layout, files, socket};
use writ_protocol::{Refusal, text};

type Result<T> = std::result::Result<T, Refusal>;

/// How long a start waits for recovery before it opens the sockets all the same.
const RECOVERY_PATIENCE: Duration = Duration::from_secs(5);

/// Serves until SIGTERM. `control` leads to the launcher, whose death is an error.
pub fn serve(layout: Layout, control: UnixStream, ready: impl FnOnce()) -> io::Result<()> {
    launcher::descriptors::raise_limit()?;
    let launcher = control.try_clone()?;
    // It lives as long as the process, and every task refers to it.
    let broker: &'static Broker = Box::leak(Box::new(open(layout, control)?));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = tokio::task::LocalSet::new().block_on(&runtime, async {
        let (mut launcher, mut terminate) = (AsyncLink::new(launcher)?, signal(SignalKind::terminate())?);
        tokio::select! {
            biased;
            _ = terminate.recv() => Ok(()),
            () = launcher.closed() => Err(io::Error::other("the launcher has ended")),
            served = run(broker, ready) => served,
        }
    });
    broker.journal.checkpoint();
    served
}

fn open(layout: Layout, control: UnixStream) -> io::Result<Broker> {
    let instance = layout.instance().map_err(io::Error::other)?;
    let broker = Broker {
        journal: journal::Journal::open(&layout, &instance.id).map_err(io::Error::other)?,
        secrets: authority::secrets::Secrets::open(layout.broker_private().join("secrets"))?,
        stops: authority::stops::Stops::open(&layout.broker_private().join("stops.json"))?,
        layout,
        control: control.into(),
        trust: authority::trust::TrustCache::default(),
        slots: Default::default(),
    };
    broker.note_start().map_err(io::Error::other)?;
    broker.recheck_schedules().map_err(io::Error::other)?;
    Ok(broker)
}

async fn run(broker: &'static Broker, ready: impl FnOnce()) -> io::Result<()> {
    spawn_local(repeat(work::chores::TICK, async || broker.tick()));
    let recovered =
        || Ok(broker.journal.open_ones::<journal::records::JobRecord>()?.is_empty().then_some(()));
    broker.watch(Instant::now() + RECOVERY_PATIENCE, recovered).await.map_err(io::Error::other)?;

    let listen = |path: std::path::PathBuf| {
        let listener = socket::listen(&path).map_err(files::at(&path))?;
        listener.set_nonblocking(true)?;
        tokio::net::UnixListener::from_std(listener)
    };
    spawn_local(sockets::serve_operators(broker, listen(broker.layout.operator_socket())?));
    spawn_local(sockets::serve_agents(broker, listen(broker.layout.agent_socket())?));
    spawn_local(repeat(work::chores::TICK, async || broker.send_notices().await));
    spawn_local(repeat(Duration::from_secs(1), async || {
        broker.expire_contracts()?;
        broker.warn_of_secrets()?;
        broker.prune().await
    }));
    ready();
    std::future::pending().await
}

/// Does `work` for ever, and says each new trouble once.
async fn repeat(pause: Duration, work: impl AsyncFn() -> Result<()>) {
    let mut trouble = None;
    loop {
        let now = work().await.err().map(|why| why.message);
        if let Some(message) = now.as_ref().filter(|_| now != trouble) {
            let _ = writeln!(io::stderr(), "writ broker: {}", text::visible(message));
        }
        trouble = now;
        sleep(pause).await;
    }
}
