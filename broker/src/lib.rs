//! Admission, attempts, evidence and the journal. The broker never reads a workspace.
//!
//! Its folders depend one way. `docs/architecture.md` lists them in order, and `tests/layers.rs` enforces it.

mod authority;
mod decisions;
mod descriptors;
mod inbox;
mod journal;
mod launcher;
mod notices;
mod records;
mod sockets;
mod work;

use crate::authority::Authority;
use crate::inbox::Inbox;
use crate::journal::Journal;
use crate::launcher::Launcher;
use crate::notices::Notices;
use crate::records::JobRecord;
use crate::sockets::Broker;
use crate::work::Work;
use rustix::process::Pid;
use std::io;
use std::os::unix::net::UnixStream;
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep};
use writ_ipc::link::AsyncLink;
use writ_ipc::{Layout, files, socket};
use writ_protocol::Refusal;

type Result<T> = std::result::Result<T, Refusal>;

/// How long a start waits for recovery before it opens the sockets all the same.
const RECOVERY_PATIENCE: Duration = Duration::from_secs(5);

/// Serves until SIGTERM. `control` leads to the launcher, the child `launcher_pid`, whose death is an error.
pub fn serve(layout: Layout, control: UnixStream, launcher_pid: Pid, ready: impl FnOnce()) -> io::Result<()> {
    descriptors::raise_limit()?;
    let watched = control.try_clone()?;
    let launcher = leak(Launcher::new(control, launcher_pid));
    let broker = open(layout, launcher)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = tokio::task::LocalSet::new().block_on(&runtime, async {
        let (mut control, mut terminate) = (AsyncLink::new(watched)?, signal(SignalKind::terminate())?);
        tokio::select! {
            biased;
            _ = terminate.recv() => Ok(()),
            () = control.closed() => Err(io::Error::other("the launcher has ended")),
            served = run(broker, ready) => served,
        }
    });
    // A launcher that a signal has stopped would not see this process end, and would keep its lock.
    launcher.continue_all();
    broker.journal.checkpoint();
    tracing::info!("stopped");
    served
}

/// Builds each part from those before it. They live as long as the process, since every task refers to them.
fn open(layout: Layout, launcher: &'static Launcher) -> io::Result<&'static Broker> {
    let instance = layout.instance().map_err(io::Error::other)?;
    let layout = leak(layout);
    let journal = leak(Journal::open(layout, &instance.id).map_err(io::Error::other)?);
    let authority = leak(Authority::open(layout, journal, launcher)?);
    let notices = leak(Notices::new(layout, journal, launcher, authority));
    let work = leak(Work::new(layout, journal, launcher, authority, notices));
    let inbox = leak(Inbox::new(journal, authority, notices, work));
    work.note_start().map_err(io::Error::other)?;
    work.recheck_schedules().map_err(io::Error::other)?;
    Ok(leak(Broker { layout, journal, launcher, authority, notices, work, inbox }))
}

fn leak<T>(part: T) -> &'static T {
    Box::leak(Box::new(part))
}

async fn run(broker: &'static Broker, ready: impl FnOnce()) -> io::Result<()> {
    spawn_local(repeat(work::TICK, async || broker.work.tick()));
    spawn_local(repeat(Duration::ZERO, async || broker.work.watch_disk().await));
    let recovered = || Ok(broker.journal.open_ones::<JobRecord>()?.is_empty().then_some(()));
    broker.journal.watch(Instant::now() + RECOVERY_PATIENCE, recovered).await.map_err(io::Error::other)?;

    let listen = |path: std::path::PathBuf| {
        let listener = socket::listen(&path).map_err(files::at(&path))?;
        listener.set_nonblocking(true)?;
        tokio::net::UnixListener::from_std(listener)
    };
    spawn_local(sockets::serve_operators(broker, listen(broker.layout.operator_socket())?));
    spawn_local(sockets::serve_agents(broker, listen(broker.layout.agent_socket())?));
    spawn_local(repeat(work::TICK, async || broker.notices.send_notices().await));
    spawn_local(repeat(Duration::from_secs(1), async || {
        broker.inbox.expire_contracts()?;
        broker.notices.warn_of_secrets()?;
        broker.work.prune().await
    }));
    tracing::info!("ready");
    ready();
    std::future::pending().await
}

/// Does `work` for ever, and says each new trouble once.
async fn repeat(pause: Duration, work: impl AsyncFn() -> Result<()>) {
    let mut trouble = None;
    loop {
        let now = work().await.err().map(|why| why.message);
        if let Some(message) = now.as_ref().filter(|_| now != trouble) {
            tracing::warn!("{message}");
        }
        trouble = now;
        sleep(pause).await;
    }
}
