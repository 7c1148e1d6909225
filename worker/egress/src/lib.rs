//! The one way out of a sandbox: a proxy that lives for one step, or for one shell.
//!
//! [`policy`] decides, with no I/O. The rest carries its verdicts out and tells the supervisor.

mod action;
pub mod client;
pub mod courier;
mod dial;
mod inside;
mod ledger;
mod links;
mod local;
mod names;
mod observer;
pub mod policy;
mod proxy;
mod reply;
pub mod scrub;
mod service;
mod splice;
pub mod ssh;
pub mod status;
mod stop;
mod tally;

pub use hyper::http;
pub use inside::{CHECKPOINT, RENEW, pass};

use dial::Dialer;
use ledger::Ledger;
use names::Names;
use observer::Observer;
use policy::{Door, Policy, Scope};
use scrub::Scrubber;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::io;
use std::net::{TcpListener, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tally::Tally;
use tokio::sync::Semaphore;
use writ_ipc::link::Link;
use writ_protocol::job::{Http, Limits};
use writ_protocol::net::{Address, Request};
use writ_protocol::receipt::{Destination, Effect, End};
use writ_protocol::secret::{SecretValue, Secrets, SshKey};

/// Connections that a step may have open at once. Further ones wait.
const MAX_CONNECTIONS: usize = 128;
/// How long open connections get, after the step, to pass on what it wrote just before it ended.
const LINGER: Duration = Duration::from_millis(250);
/// Of the values that renewals have given its secrets, so many are scrubbed. A reply can quote an earlier one.
const RECENT_VALUES: usize = 8;

/// All that one egress process knows.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Assignment {
    pub scope: Scope,
    pub limits: Limits,
    pub upstream: Option<String>,
    pub duty: Duty,
    pub is_readback: bool,
    pub ssh: Option<SshKey>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Duty {
    /// Serves a command, through a socket in its sandbox for each post.
    Listen(Vec<Post>),
    /// Sends the request of an `http` action.
    Call { http: Box<Http>, request: Request, idempotency_key: String },
}

/// What one of the sockets that the supervisor passes is for.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Post {
    Door(Door),
    Resolver,
    Observer { v6: bool },
    SshAgent,
}

/// All that an egress process says to its supervisor.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Event {
    /// Comes before a destination is sent its first byte, so its absence is proof even after a kill.
    Leaving,
    /// Asks for a socket in the sandbox's network. The answer is to [`pass`] one, or none.
    NeedSocket { v6: bool },
    /// Part of an `http` action's reply, scrubbed, in base64.
    Output(String),
    /// The end of an `http` action, and which of its rules the reply broke.
    Ended { end: End, broken: Option<String>, judgement: Judgement },
    /// The last word, or the answer to a [`CHECKPOINT`].
    Report { network: Vec<Destination>, warnings: Vec<String>, judgement: Judgement },
}

/// What the replies to a step's requests say of its effect.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Judgement {
    pub effect: Option<Effect>,
    pub retry_after: Option<String>,
}

struct Egress {
    policy: Policy,
    /// Of the first secrets, and of the most recent.
    scrubbing: Mutex<(Scrubber, Secrets, VecDeque<Secrets>)>,
    names: Names,
    observer: Observer,
    ssh: Option<ssh::Key>,
    dialer: Dialer,
    ledger: Arc<Ledger>,
    inside: inside::Sockets,
    connections: Arc<Semaphore>,
    limits: Limits,
}

impl Egress {
    fn scrubber(&self) -> Scrubber {
        locked(&self.scrubbing).0.clone()
    }

    /// Reads the secrets that the supervisor has announced, and sends those from now on.
    fn renew(&self) -> io::Result<()> {
        let secrets: Secrets = self.ledger.hear()?;
        let (scrubber, first, recent) = &mut *locked(&self.scrubbing);
        recent.push_front(secrets.clone());
        recent.truncate(RECENT_VALUES);
        let all = recent.iter().chain([&*first]).flat_map(Secrets::values);
        *scrubber = Scrubber::new(all.map(SecretValue::expose));
        self.policy.renew(&secrets).map_err(io::Error::other)
    }

    fn report(&self) -> io::Result<()> {
        self.observer.catch_up(self);
        self.ledger.report()
    }

    fn take_up(self: &Arc<Self>, post: Post, socket: OwnedFd) -> io::Result<()> {
        rustix::io::ioctl_fionbio(&socket, true)?;
        let egress = self.clone();
        match post {
            Post::Door(door) => {
                tokio::spawn(proxy::listen(egress, door, TcpListener::from(socket).try_into()?))
            }
            Post::Resolver => tokio::spawn(names::serve(egress, UdpSocket::from(socket).try_into()?)),
            Post::Observer { v6 } => tokio::spawn(observer::watch(egress, self.observer.add(socket, v6)?)),
            Post::SshAgent => tokio::spawn(ssh::serve_agent(egress, UnixListener::from(socket).try_into()?)),
        };
        Ok(())
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The life of an egress process.
///
/// The supervisor [`pass`]es sockets on `control`: first one that brings the [`Assignment`] and takes the
/// [`Event`]s, then one for each post, then any that are asked for. When it shuts `control`, this reports.
pub fn serve(control: UnixStream) -> io::Result<()> {
    let next_socket = || inside::receive(&control)?.1.ok_or_else(|| io::Error::other("no socket was passed"));
    let mut supervisor = Link::new(next_socket()?.into());
    let Some(frame) = supervisor.receive()? else { return Ok(()) };
    let Assignment { scope, limits, upstream, duty, is_readback, ssh } = frame.body;
    let sockets = match &duty {
        Duty::Listen(posts) => posts.iter().map(|_| next_socket()).collect::<Result<_, _>>()?,
        Duty::Call { .. } => Vec::new(),
    };
    let upstream =
        upstream.map(|url| Address::parse(&url).ok_or_else(|| io::Error::other("the proxy is no URL")));
    let ledger = Arc::new(Ledger::new(supervisor, limits.disk, Tally::new(is_readback)));
    let (inside, answers) = inside::Sockets::new(control);
    let scrubber = Scrubber::new(scope.secrets.values().map(SecretValue::expose));
    let egress = Arc::new(Egress {
        policy: Policy::new(&scope).map_err(io::Error::other)?.with_hosts_file(local::read_hosts_file()),
        scrubbing: Mutex::new((scrubber, scope.secrets, VecDeque::new())),
        names: Names::default(),
        observer: Observer::default(),
        ssh: ssh.as_ref().map(ssh::Key::new).transpose().map_err(io::Error::other)?,
        dialer: Dialer { upstream: upstream.transpose()? },
        ledger,
        inside,
        connections: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
        limits,
    });

    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(8).build()?;
    let served = runtime.block_on(async {
        match duty {
            Duty::Listen(posts) => {
                for (post, socket) in posts.into_iter().zip(sockets) {
                    egress.take_up(post, socket)?;
                }
            }
            Duty::Call { http, request, idempotency_key } => {
                tokio::spawn(action::run(egress.clone(), http, request, idempotency_key));
            }
        }
        answers.serve(&egress).await?;
        tokio::task::yield_now().await;
        let _ = tokio::time::timeout(LINGER, egress.connections.acquire_many(MAX_CONNECTIONS as u32)).await;
        Ok(())
    });
    // A name that is still being resolved must not delay the report.
    runtime.shutdown_background();
    match served.and(egress.report()) {
        // The supervisor of a shell that is stopped asks for no report.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        served => served,
    }
}
