//! The issuer: it keeps the signing key, knows who is asking, signs, and records what it signed.

mod approvals;
mod challenges;
mod enrolment;
mod issuer;
mod record;
mod requests;
mod signing;

use issuer::Issuer;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;
use writ_ipc::link::Link;
use writ_ipc::wire::{Answer, Lines};
use writ_ipc::{Layout, socket};
use writ_protocol::instance::Instance;
use writ_protocol::report::name_of;
use writ_protocol::{Code, Refusal};

const MAX_CONNECTIONS: usize = 32;
/// How long a peer may say nothing, or leave its answer unread.
const PATIENCE: Duration = Duration::from_secs(30);

/// Serves the issuer's socket. Returns only if it cannot start.
pub fn serve(layout: Layout, ready: impl FnOnce()) -> io::Result<()> {
    let issuer = Mutex::new(Issuer::open(layout.clone())?);
    let listener = socket::listen(&layout.issuer_socket())?;
    let connections = AtomicUsize::new(0);
    tracing::info!("ready");
    ready();
    std::thread::scope(|scope| {
        loop {
            let Ok((stream, _)) = listener.accept() else {
                // Out of descriptors or memory, for now.
                std::thread::sleep(Duration::from_millis(50));
                continue;
            };
            let Ok((mut link, uid)) = identify(stream) else { continue };
            // Anyone but an operator or the page is turned away unread, and so never holds a connection.
            if let Err(refusal) = admit(&layout, uid).and_then(|_| room(&connections)) {
                tracing::info!(uid, code = name_of(refusal.code), "turned a connection away");
                turn_away(&mut link, refusal);
                continue;
            }
            let (layout, issuer, connections) = (&layout, &issuer, &connections);
            connections.fetch_add(1, Ordering::Relaxed);
            let conversation = std::thread::Builder::new().spawn_scoped(scope, move || {
                converse(link, uid, layout, issuer);
                connections.fetch_sub(1, Ordering::Relaxed);
            });
            if conversation.is_err() {
                connections.fetch_sub(1, Ordering::Relaxed);
            }
        }
    })
}

fn identify(stream: UnixStream) -> io::Result<(Link, u32)> {
    stream.set_write_timeout(Some(PATIENCE))?;
    let uid = socket::peer_uid(&stream)?;
    Ok((Link::new(stream), uid))
}

fn admit(layout: &Layout, uid: u32) -> Result<Instance, Refusal> {
    let instance = layout.instance()?;
    if instance.is_operator(uid) || instance.is_page(uid) {
        return Ok(instance);
    }
    if instance.is_approver(uid) {
        instance.check_no_passkey_required("/")?;
    }
    let what = if instance.agent(uid).is_some() { "an agent" } else { "not an operator" };
    let message = format!("Only an operator can have a grant signed, and uid {uid} is {what}.");
    Err(Refusal::new(Code::NotPermitted, message, "Run the command with sudo, or as an operator."))
}

fn room(connections: &AtomicUsize) -> Result<(), Refusal> {
    if connections.load(Ordering::Relaxed) < MAX_CONNECTIONS {
        return Ok(());
    }
    let message = format!("The issuer already has {MAX_CONNECTIONS} connections.");
    Err(Refusal::new(Code::LimitReached, message, "Try again in a moment."))
}

fn turn_away(link: &mut Link, refusal: Refusal) {
    let _ = link.send(0, &Answer::<()>::Err(refusal));
}

fn converse(mut link: Link, uid: u32, layout: &Layout, issuer: &Mutex<Issuer>) {
    let mut lines = Lines::default();
    loop {
        let (frame, place) = match requests::receive(&link.stream, &mut lines) {
            Ok(Some(request)) => request,
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                let next = "Use the same version of writ as the instance runs.";
                return turn_away(&mut link, Refusal::new(Code::InvalidRequest, format!("{error}."), next));
            }
            Ok(None) | Err(_) => return,
        };
        // Asked again for each request: root may have removed this operator since it connected.
        let answer = admit(layout, uid).and_then(|instance| {
            issuer.lock().unwrap_or_else(PoisonError::into_inner).answer(&instance, uid, frame.body)
        });
        drop(place);
        if let Err(refusal) = &answer {
            tracing::info!(uid, code = name_of(refusal.code), "refused a request");
        }
        if link.send(frame.id, &answer).is_err() {
            return;
        }
    }
}
