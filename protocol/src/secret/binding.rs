//! Who may receive a secret, and whether one use of it keeps to that.

use super::{SecretInfo, SecretValue, program};
use crate::job::{Job, Service, Task};
use crate::net::{Address, Endpoint, Origin, SECRET_SLOT};
use crate::{Code, Digest, Refusal, Timestamp, rules, text};
use std::{fmt, str::FromStr};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Receiver {
    Origin(Origin),
    /// An absolute path, as a job invokes it.
    Program(String),
    /// A service may trust the `ca` with this digest. Any other could vouch for an impostor.
    Authority(Digest),
    /// A job may set this variable for the program.
    Variable(String),
    /// The program may reach this server, whatever it speaks. An origin allows its own too.
    Server(Endpoint),
    /// The program may reach the Unix socket at this path.
    Socket(String),
    /// The program may run as a `system` step, and so reach anything.
    System,
    /// The secret is an ssh key, which may log in to this host.
    Ssh(Endpoint),
    /// A public key, as OpenSSH writes it, by which such a host is known.
    HostKey(Endpoint, String),
}

impl Receiver {
    pub fn authority(pem: &str) -> Self {
        Self::Authority(Digest::of(pem))
    }

    fn covers(&self, way: &Self) -> bool {
        self == way
            || matches!((self, way), (Self::Origin(origin), Self::Server(to)) if origin.endpoint == *to)
    }
}

impl FromStr for Receiver {
    type Err = String;

    fn from_str(given: &str) -> Result<Self, String> {
        if let Some(digest) = given.strip_prefix("ca:") {
            return digest.parse().map(Self::Authority);
        }
        if let Some(host) = given.strip_prefix("ssh://").map(|host| host.trim_end_matches('/')) {
            let endpoint = Endpoint::parse(host).or_else(|| Endpoint::parse(&format!("{host}:22")));
            return endpoint
                .map(Self::Ssh)
                .ok_or_else(|| "write `ssh://HOST` or `ssh://HOST:PORT`, with no user".to_owned());
        }
        if let Some((host, key)) = given.strip_prefix("host-key:").and_then(|rest| rest.split_once(' ')) {
            let endpoint = Endpoint::parse(host).filter(|_| !key.contains(char::is_control));
            return endpoint
                .map(|host| Self::HostKey(host, key.to_owned()))
                .ok_or_else(|| "that is no host's key".to_owned());
        }
        if let Some(name) = given.strip_prefix("env:") {
            let variable = rules::is_variable(name).then(|| Self::Variable(name.to_owned()));
            return variable.ok_or_else(|| format!("{} is no name for a variable", text::quote(name)));
        }
        if given.starts_with('/') && !given.contains(char::is_control) {
            return Ok(Self::Program(given.to_owned()));
        }
        if let Some(path) = given.strip_prefix("unix:").filter(|path| path.starts_with('/')) {
            return Ok(Self::Socket(path.to_owned()));
        }
        if let Some(found) =
            Endpoint::parse(given).map(Self::Server).or((given == "system").then_some(Self::System))
        {
            return Ok(found);
        }
        // What was given is not repeated: it may be a secret URL, pasted in the wrong place.
        match Address::parse(given) {
            Some(Address { origin, path, query: None, login: None }) if path == "/" => {
                Ok(Self::Origin(origin))
            }
            Some(Address { origin, .. }) => {
                Err(format!("a secret is bound to a whole origin: use `{origin}`"))
            }
            None => Err("a receiver is an origin, such as `https://chat.example.com`, or the absolute path \
                 of a program"
                .to_owned()),
        }
    }
}

impl fmt::Display for Receiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Origin(origin) => origin.fmt(f),
            Self::Program(path) => f.write_str(path),
            Self::Authority(digest) => write!(f, "ca:{digest}"),
            Self::Variable(name) => write!(f, "env:{name}"),
            Self::Server(endpoint) => endpoint.fmt(f),
            Self::Socket(path) => write!(f, "unix:{path}"),
            Self::System => f.write_str("system"),
            Self::Ssh(endpoint) => write!(f, "ssh://{endpoint}"),
            Self::HostKey(endpoint, key) => write!(f, "host-key:{endpoint} {key}"),
        }
    }
}

/// One way in which a task hands a secret on.
#[derive(Clone, Copy, Debug)]
pub enum Use<'a> {
    Service(&'a Service),
    Environment(&'a Job, Task<'a>),
    Ssh,
    /// As a client's secret, at this endpoint of an authorization server, which may have these certificates.
    Client(&'a str, Option<&'a str>),
}

/// The name of each secret that `task` needs, and what for. An ssh key is not among them.
pub fn uses<'a>(job: &'a Job, task: Task<'a>) -> Vec<(&'a str, Use<'a>)> {
    let Some(action) = task.action() else { return Vec::new() };
    let services = action.reach.services.iter().filter_map(|name| job.services.get(name));
    let sent = services.filter_map(|service| Some((service.secret.as_deref()?, Use::Service(service))));
    let given = action.reach.secrets.values().filter(|_| task.command().is_some());
    sent.chain(given.map(|name| (name.as_str(), Use::Environment(job, task)))).collect()
}

impl SecretInfo {
    pub fn bound(&self) -> Vec<Receiver> {
        self.receivers.iter().filter_map(|receiver| receiver.parse().ok()).collect()
    }

    /// The ssh hosts that it is bound to, once for each of their keys.
    pub fn pinned_hosts(&self) -> Vec<(Endpoint, String)> {
        let bound = self.bound();
        let pinned = |receiver: &Receiver| match receiver {
            Receiver::HostKey(host, key) if bound.contains(&Receiver::Ssh(host.clone())) => {
                Some((host.clone(), key.clone()))
            }
            _ => None,
        };
        bound.iter().filter_map(pinned).collect()
    }

    /// Refuses unless a grant with these approvers may use the secret in this way now.
    pub fn permit(
        &self,
        value: &SecretValue,
        used: Use<'_>,
        approvers: &[u32],
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let name = &self.name;
        let refuse = |why: String, next: String| {
            let message = format!("The secret `{name}` {why}.");
            Err(Refusal::new(Code::SecretUnavailable, message, format!("Ask the operator to {next}.")))
        };
        if !approvers.iter().any(|&uid| uid == self.owner || uid == 0) {
            let why = format!("belongs to uid {}, who did not approve this grant", self.owner);
            return refuse(why, "have its owner or root authorize the job".to_owned());
        }
        let sign_in = format!("run `writ secret login {name}`");
        if self.disabled {
            return refuse("was signed out".to_owned(), sign_in);
        }
        if let Some(login) = self.login.as_ref().filter(|login| now >= login.expires_at) {
            let cause = login.lapse.as_ref().map(|lapse| format!(", as {}", lapse.cause)).unwrap_or_default();
            return refuse(format!("expired at {:.0}{cause}", login.expires_at), sign_in);
        }
        let bound = self.bound();
        let unbound = match used {
            Use::Service(service) => unbound_service(&bound, service, value),
            Use::Environment(job, task) => unbound_program(&bound, job, task),
            Use::Ssh => self.pinned_hosts().is_empty().then(|| {
                ("is bound to no ssh host".to_owned(), "--for ssh://HOST --host-key FILE".to_owned())
            }),
            Use::Client(url, ca) => {
                let server = Service { url: url.to_owned(), ca: ca.map(str::to_owned), ..Service::default() };
                unbound_service(&bound, &server, value)
            }
        };
        let Some((why, option)) = unbound else { return Ok(()) };
        refuse(
            why,
            format!("correct the job or, if it is right, to run `writ secret set {name}` with `{option}`"),
        )
    }
}

/// What the use needs that the secret is not bound to, and the option that would bind it.
type Unbound = Option<(String, String)>;

fn unbound_service(bound: &[Receiver], service: &Service, value: &SecretValue) -> Unbound {
    let Some(Address { origin, .. }) = Address::of(service, Some(value.expose())) else {
        return Some(("is not a URL, as `url = \"{secret}\"` needs".to_owned(), "--for ORIGIN".to_owned()));
    };
    if !bound.contains(&Receiver::Origin(origin.clone())) {
        return Some(match service.url.as_str() {
            SECRET_SLOT => {
                ("is a URL at an origin that it is not bound to".to_owned(), "--for ORIGIN".into())
            }
            _ => (format!("is not bound to {origin}"), format!("--for {origin}")),
        });
    }
    let foreign = service.ca.as_ref().is_some_and(|pem| !bound.contains(&Receiver::authority(pem)));
    foreign.then(|| ("is not bound to the service's `ca`".to_owned(), "--ca FILE".to_owned()))
}

fn unbound_program(bound: &[Receiver], job: &Job, task: Task<'_>) -> Unbound {
    let (action, command) = task.action().zip(task.command())?;
    if !bound.contains(&Receiver::Program(command.program.clone())) {
        let program = text::visible(&command.program);
        return Some((format!("is not bound to {program}"), format!("--for {program}")));
    }
    let steers =
        |name: &&String| !program::is_harmless(name) && !bound.contains(&Receiver::Variable((*name).clone()));
    if let Some(name) = job.env.keys().chain(action.env.keys()).find(steers) {
        let name = text::visible(name);
        let why = format!("is not given to a program for which the job sets {name}, as that may steer it");
        return Some((why, format!("--env {name}")));
    }
    // The job's arguments say where the program sends the secret, so every way out must be bound too.
    let reach = &action.reach;
    let services = reach.services.iter().filter_map(|name| Address::parse(&job.services.get(name)?.url));
    let servers =
        reach.net.iter().cloned().chain(services.map(|service| service.origin.endpoint.to_string()));
    let sockets = reach.sockets.iter().map(|path| format!("unix:{path}"));
    let mut ways = servers.chain(sockets).chain(reach.system.then(|| "system".to_owned()));
    let is_bound =
        |way: &str| way.parse().is_ok_and(|way| bound.iter().any(|receiver| receiver.covers(&way)));
    let way = text::visible(&ways.find(|way| !is_bound(way))?);
    let why = format!("is not bound to `{way}`, to which the program could send it");
    Some((why, format!("--for {} --for {}", text::visible(&command.program), way.replace('*', "NAME"))))
}
