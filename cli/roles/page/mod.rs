//! The page's process, and its address.
//!
//! The page never opens its address itself. systemd or `writ up` does, and holds it while the page is down, because
//! whoever answered there in its place could put code of their own into the operator's browser.

pub mod keeper;

use super::process::{self, Parent};
use super::{control_socket, privileges};
use anyhow::{Context as _, Result, ensure};
use listenfd::ListenFd;
use std::io;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use writ_ipc::Layout;
use writ_jailer::channel;
use writ_jailer::sandbox::landlock::{self, Access};
use writ_protocol::instance::Web;

/// For users' names, the time zone, and whether steps have cgroups.
const READABLE: [&str; 7] = ["/etc", "/usr", "/lib", "/lib64", "/nix/store", "/proc", "/sys/fs/cgroup"];

pub(super) fn serve(layout: &Layout, parent: &Parent) -> Result<()> {
    move_systemds_listeners_to_standard_input()?;
    let (layout, instance) = process::begin("page", layout)?;
    let web = instance.web.as_ref().context("it is not enabled; see `writ web enable`")?;
    let passed = control_socket().and_then(|socket| channel::receive::<()>(&socket));
    let ((), listeners) = passed.context("only systemd or `writ up` can start it")?;
    parent.leave_terminal()?;
    // The listeners go on working, and it can open no connection of its own.
    parent.leave_network()?;
    privileges::drop_to(web.account, &layout)?;
    parent.die_with()?;

    let mut rules = Vec::from(READABLE.map(|path| (PathBuf::from(path), Access::Read)));
    rules.push((layout.root().to_owned(), Access::Read));
    rules.extend([layout.issuer_public(), layout.broker_public()].map(|sockets| (sockets, Access::Connect)));
    rules.extend(writ_ipc::fault::directory().map(|path| (path, Access::All)));
    landlock::restrict(&rules, true)?;
    let listeners = listeners.into_iter().map(TcpListener::from).collect();
    Ok(writ_web::serve(layout, &instance.id, &web.origin, listeners, || parent.tell_ready())?)
}

/// A role closes all that it inherits but its standard streams.
fn move_systemds_listeners_to_standard_input() -> Result<()> {
    let (mut passed, mut listeners) = (ListenFd::from_env(), Vec::new());
    for index in 0..passed.len() {
        listeners.extend(passed.take_tcp_listener(index)?);
    }
    if !listeners.is_empty() {
        rustix::stdio::dup2_stdin(socket_holding(&listeners)?)?;
    }
    Ok(())
}

/// A socket from which copies of the listeners can be received.
fn socket_holding(listeners: &[TcpListener]) -> io::Result<OwnedFd> {
    let copies = listeners.iter().map(|listener| listener.try_clone().map(OwnedFd::from));
    let (sender, receiver) = UnixStream::pair()?;
    channel::send(&sender, &(), &copies.collect::<io::Result<Vec<_>>>()?)?;
    Ok(receiver.into())
}

/// Opens each of the page's addresses that this machine has.
pub fn listen(web: &Web) -> Result<Vec<TcpListener>> {
    let mut listeners = Vec::new();
    for address in web.addresses() {
        match TcpListener::bind(address) {
            Ok(listener) => listeners.push(listener),
            Err(error) => ensure!(
                address != web.listen && error.kind() != io::ErrorKind::AddrInUse,
                "The page cannot listen on {address}: {error}. Choose another port."
            ),
        }
    }
    Ok(listeners)
}
