//! The supervisor's side of a step's network and secrets.

mod doors;
mod egress;

use crate::step::SshSetup;
use egress::Egress;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use writ_egress::policy::{Policy, Scope};
use writ_egress::scrub::Scrubber;
use writ_egress::{Assignment, Duty, Judgement};
use writ_jailer::requests::Request;
use writ_jailer::sandbox::loopback::Wanted;
use writ_protocol::job::{Action, Command, Job, Target, Work};
use writ_protocol::launch::Run;
use writ_protocol::net;
use writ_protocol::params::Values;
use writ_protocol::receipt::{Destination, Effect, End, Ran};
use writ_protocol::secret::{SecretValue, Secrets};
use writ_protocol::{Code, Refusal, text};

/// Makes a socket in the sandbox's network.
pub type Sockets<'a> = &'a mut dyn FnMut(&Wanted) -> io::Result<OwnedFd>;

/// One execution, as far as it concerns the outside.
pub struct Reaching<'a> {
    pub job: &'a Job,
    pub action: &'a Action,
    /// The action's own, or its readback's.
    pub command: Option<&'a Command>,
    pub run: &'a Run,
    /// The run's parameters, checked.
    pub values: &'a Values,
}

impl Reaching<'_> {
    fn is_server(&self) -> bool {
        self.job.task(&self.run.target).is_ok_and(|task| task.server().is_some())
    }
}

#[derive(Default)]
pub struct Outside {
    /// The ports, on the sandbox's loopback, of the proxy and of each of the step's services.
    pub proxy: Option<u16>,
    pub services: Vec<u16>,
    pub ssh: Option<SshSetup>,
    /// Those of its services, as the egress process has them.
    secrets: Secrets,
    /// Whether the program has secrets, and so starts outside the workspace.
    has_secrets: bool,
    /// Whether the step has ways out that egress does not see.
    unwatched: bool,
    scrubber: Scrubber,
    egress: Option<Egress>,
}

impl Outside {
    /// Starts a process only for a step with `net`, a service or an ssh key. An `http` action is under way on return.
    pub fn start(reaching: &Reaching, sockets: Sockets) -> Result<Self, Refusal> {
        let (reach, run) = (&reaching.action.reach, reaching.run);
        let mut outside = Self {
            has_secrets: reaching.command.is_some() && !reach.secrets.is_empty(),
            unwatched: reach.system || !reach.sockets.is_empty(),
            scrubber: Scrubber::new(run.secrets.values().map(SecretValue::expose)),
            ..Self::default()
        };
        if reach.needs_egress() {
            outside.open(reaching, sockets)?;
        }
        Ok(outside)
    }

    /// For a shell whose `net` has grown. Its processes know the ports that it has, so those stay.
    pub fn reopen(&mut self, reaching: &Reaching, sockets: Sockets) -> Result<(), Refusal> {
        if let Some(mut egress) = self.egress.take() {
            egress.stop();
        }
        self.open(reaching, sockets)
    }

    fn open(&mut self, reaching: &Reaching, sockets: Sockets) -> Result<(), Refusal> {
        let Reaching { job, action, run, .. } = *reaching;
        let mut scope = scope(reaching);
        let (duty, passed) = match (&action.work, reaching.command) {
            (Work::Http(http), None) if !reaching.is_server() => {
                let request = net::request(job, http, reaching.values)?;
                let idempotency_key = run.idempotency_key.clone();
                (Duty::Call { http: http.clone(), request, idempotency_key }, Vec::new())
            }
            _ => {
                let doors = doors::open(&action.reach, self.proxy, &self.services, sockets)
                    .map_err(cannot("listen in the sandbox"))?;
                (self.proxy, self.services) = (Some(doors.proxy), doors.services.clone());
                scope.ports = doors.services;
                let (posts, passed) = doors.all.into_iter().unzip();
                (Duty::Listen(posts), passed)
            }
        };
        // The egress process would find the same faults, but could not say that nothing ran.
        let unusable = |why| {
            Refusal::new(
                Code::SecretUnavailable,
                why,
                "Ask the operator to check it with `writ secret list`.",
            )
        };
        Policy::new(&scope).map_err(unusable)?;
        let ssh = run.ssh.clone().filter(|key| action.reach.ssh.as_ref() == Some(&key.name));
        if let Some(key) = &ssh {
            let public_key = writ_egress::ssh::Key::new(key).map_err(unusable)?.public();
            self.ssh = Some(SshSetup { public_key, hosts: key.hosts.clone() });
        }
        self.secrets = scope.secrets.clone();
        let is_readback = matches!(run.target, Target::Readback(_));
        let (upstream, control) =
            crate::jailer::ask_for_socket(&Request::StartEgress(run.target.clone()), &[])?;
        let assignment = Assignment { scope, limits: job.limits, upstream, duty, is_readback, ssh };
        self.egress = Some(Egress::start(&assignment, passed, control)?);
        Ok(())
    }

    /// Has the services send these from now on.
    pub fn renew(&mut self, mut secrets: Secrets) {
        secrets.retain(|name, _| self.secrets.contains_key(name));
        if let Some(egress) = self.egress.as_mut().filter(|_| secrets != self.secrets) {
            egress.renew(&secrets);
            self.secrets = secrets;
        }
    }

    /// When this is readable, call [`Self::attend`].
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.egress.as_ref()?.fd()
    }

    /// Returns what has come of an `http` action's reply.
    pub fn attend(&mut self, sockets: Sockets) -> Vec<u8> {
        self.egress.as_mut().map(|egress| egress.attend(sockets)).unwrap_or_default()
    }

    /// How an `http` action ended, once it has.
    pub fn end(&self) -> Option<End> {
        let egress = self.egress.as_ref()?;
        egress
            .ended
            .as_ref()
            .map(|(end, ..)| end.clone())
            .or_else(|| egress.fd().is_none().then_some(End::Lost))
    }

    /// Takes a command's output, and returns what is safe to pass on so far.
    pub fn scrub(&mut self, output: &[u8]) -> Vec<u8> {
        self.scrubber.push(output)
    }

    /// Comes once the step's processes are dead and `ran.end` is set. Returns the last of the output.
    pub fn finish(&mut self, ran: &mut Ran) -> Vec<u8> {
        let mut output = if ran.end.is_conclusive() { self.scrubber.finish() } else { self.scrubber.cut() };
        if self.has_secrets && !ran.succeeded {
            ran.warnings
                .push("A step with `secrets` starts in `/`, so its paths must be absolute.".to_owned());
        }
        ran.left = self.unwatched;
        let Some(mut egress) = self.egress.take() else { return output };
        output.extend(egress.stop());
        ran.left |= egress.left;
        let (network, warnings, mut judgement) = egress.report.unwrap_or_else(|| {
            let lost = "The egress process ended early, so the list of destinations is missing.";
            // Any reply that was on its way was lost with the process.
            let effect = egress.left.then_some(Effect::Open);
            (Vec::new(), vec![lost.to_owned()], Judgement { effect, retry_after: None })
        });
        // A reply that was whole by the time the action was stopped still settles it.
        if let Some((end @ End::Replied(_), broken, of_reply)) = egress.ended
            && !matches!(ran.end, End::Limit(_))
        {
            (ran.end, ran.succeeded, judgement) = (end, broken.is_none(), of_reply);
            ran.warnings.extend(broken);
        }
        // A server's word that it did nothing covers neither the step's other ways out nor a run that was cut short.
        if self.unwatched || !ran.end.is_conclusive() {
            judgement.effect.take_if(|effect| *effect == Effect::Declined);
        }
        ran.effect = judgement.effect;
        ran.retry_after = judgement.retry_after.map(|wait| self.scrubber.text(&wait));
        self.add_report(network, warnings, ran);
        output
    }

    /// For an egress process that goes on: adds what has been reached and denied since the last time.
    /// Gives false if the process has ended instead.
    pub fn checkpoint(&mut self, ran: &mut Ran, sockets: Sockets) -> bool {
        let Some(egress) = &mut self.egress else { return true };
        let Some((network, warnings, _)) = egress.checkpoint(sockets) else {
            (ran.left, self.egress) = (true, None);
            return false;
        };
        ran.left |= network.iter().any(|destination| destination.denied.is_none());
        self.add_report(network, warnings, ran);
        true
    }

    fn add_report(&self, network: Vec<Destination>, warnings: Vec<String>, ran: &mut Ran) {
        // A program chooses the names and paths that it asks for, and it may hold a secret.
        let clean = |text: String| self.scrubber.text(&text);
        ran.warnings.extend(warnings.into_iter().map(clean));
        ran.network.extend(network.into_iter().map(|destination| match destination.denied {
            None => destination,
            Some(why) => {
                let (to, denied, allow_with) =
                    (clean(destination.to), Some(clean(why)), destination.allow_with.map(clean));
                Destination { to, denied, allow_with, ..Destination::default() }
            }
        }));
    }
}

/// Secrets for the step's own environment stay out of it.
fn scope(reaching: &Reaching) -> Scope {
    let action = reaching.action;
    let service = |name: &String| Some((name.clone(), reaching.job.services.get(name)?.clone()));
    let mut services: Vec<_> = action.reach.services.iter().filter_map(service).collect();
    if let (Work::Http(http), true, [(_, service)]) = (&action.work, reaching.is_server(), &mut services[..])
    {
        // Streamable HTTP posts its messages, listens for the server's, and may end its session.
        service.allow = ["POST", "GET", "DELETE"].map(|method| format!("{method} {}", http.path)).into();
    }
    let mut secrets = reaching.run.secrets.clone();
    secrets.retain(|name, _| services.iter().any(|(_, service)| service.secret.as_ref() == Some(name)));
    Scope { net: action.reach.net.clone(), services, ports: Vec::new(), secrets }
}

fn cannot(what: &'static str) -> impl Fn(io::Error) -> Refusal {
    move |error| {
        let message = format!(
            "The step's way out cannot be built: cannot {what}: {}.",
            text::visible(&error.to_string())
        );
        Refusal::new(Code::SandboxUnavailable, message, "The operator can run `writ doctor`.")
    }
}
