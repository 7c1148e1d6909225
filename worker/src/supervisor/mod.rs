//! The supervisor: it serves one job's session, and believes nothing that the broker says.
//!
//! It has the workspace owner's access to that one workspace, and asks the jailer for all else.

mod broker;
mod caches;
mod call;
mod draft;
mod git;
mod live;
mod masks;
mod meter;
mod processes;
mod sandbox;
mod scratch;
mod server;
mod shadowed;
mod shell;
mod step;
mod watch;

use crate::authority::Authority;
use crate::{jailer, plans};
use broker::Broker;
use draft::Drafting;
use git::Git;
use server::Server;
use shell::Shell;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use writ_jailer::requests::{self, scratch_name};
use writ_jailer::{NOT_OPENED, Supervision, WorkspaceAccess};
use writ_protocol::job::Check;
use writ_protocol::launch::{Reply, Request};
use writ_protocol::{Code, Digest, Refusal};
use writ_workspace::{Plans, Tree};

/// After an answer the processors are left to the broker for this long, to record it and pass it on.
const ANSWER_TIME: Duration = Duration::from_millis(3);

struct Session<'a> {
    given: Supervision<'a>,
    authority: Arc<Authority>,
    /// What steps work on: the workspace, or a draft's candidate. A job without a workspace has no tree and no plans.
    tree: Option<Tree>,
    plans: Option<Plans>,
    drafting: Option<Drafting>,
    shell: Option<Shell>,
    server: Option<Server>,
    git: Git,
    /// Whether the jailer holds a sandbox that has been used.
    has_sandbox: bool,
}

/// Returns an exit status once the broker or the launcher is gone.
pub fn serve(access: WorkspaceAccess, given: Supervision) -> i32 {
    let Ok(stream) = access.broker.try_clone() else { return 1 };
    let mut broker = Broker::new(stream, given.lifeline, given.request);
    match jailer::connect(access).and_then(|plans| Session::open(given, plans)) {
        Ok(mut session) => {
            let served = broker.answer(&Reply::Done).and_then(|()| session.converse(&mut broker));
            if let Some(error) = served.err().filter(|error| error.kind() == io::ErrorKind::InvalidData) {
                tracing::warn!(%error, "a supervisor ends its session");
            }
            0
        }
        Err(refusal) => broker.answer(&Reply::Refused(refusal)).map_or(1, |()| NOT_OPENED),
    }
}

fn misuse(state: &str) -> Refusal {
    let message = format!("The broker's session with the launcher {state}.");
    Refusal::new(Code::InvalidRequest, message, "Ask the operator to restart writ.")
}

impl<'a> Session<'a> {
    fn open(given: Supervision<'a>, plans: Option<PathBuf>) -> Result<Self, Refusal> {
        let authority = Arc::new(Authority::verify(given.authorization)?);
        // A job with a draft gets its tree only when the broker names that draft.
        let tree = if authority.needs_draft() { None } else { Tree::open(authority.job())? };
        let scratch = jailer::path_of(&given.storage[&given.uid].session).join(scratch_name(given.uid));
        let git = Git::open(authority.job(), given.owners_home, scratch)?;
        let plans = plans.as_deref().map(plans::open);
        Ok(Self {
            given,
            authority,
            tree,
            plans,
            drafting: None,
            shell: None,
            server: None,
            git,
            has_sandbox: false,
        })
    }

    fn converse(&mut self, broker: &mut Broker) -> io::Result<()> {
        while let Some(request) = self.next_request(broker)? {
            let is_for_shell = matches!(request, Request::OpenShell { .. });
            let reply = match request {
                Request::Go | Request::Renew(_) | Request::Kill => continue,
                Request::Open { .. }
                | Request::OpenNotifier
                | Request::OpenCourier
                | Request::Post(_)
                | Request::Review { .. } => Err(misuse("is open already")),
                Request::Run(_) | Request::Digest { .. }
                    if self.authority.needs_draft() && self.drafting.is_none() =>
                {
                    Err(draft::no_draft())
                }
                Request::Run(run) => self.run(&run, broker),
                Request::Digest { checks } => self.digest(checks),
                Request::DigestResult { execution, untouched } => self.digest_result(&execution, untouched),
                Request::Commit { execution } => self.commit(&execution),
                Request::UseDraft { name, start } => self.use_draft(&name, start.as_ref()),
                Request::NoteForShell { execution } => self.note_for_shell(&execution),
                Request::Survey { only } => self.survey(&only),
                Request::Merge { execution, acceptance } => self.merge(&execution, acceptance),
                Request::Land { execution, only, acceptance } => self.land(&execution, &only, acceptance),
                Request::OpenShell { .. } if self.shell.is_some() || self.server.is_some() => {
                    Err(misuse("has a sandbox already"))
                }
                Request::OpenShell { secrets } => match self.open_shell(secrets) {
                    Ok(shell) => {
                        broker.answer(&Reply::Done)?;
                        self.shell.insert(shell).listen(broker)?;
                        continue;
                    }
                    Err(refusal) => Err(refusal),
                },
                Request::ShowShell => self.show_shell(),
                Request::AmendShell { grant, secrets } => self.amend_shell(grant, secrets),
                Request::Gather { execution } => self.gather(&execution),
                // These may be about an earlier workspace of the job, which this process cannot reach.
                Request::Undo { .. }
                | Request::Recover { .. }
                | Request::Intact { .. }
                | Request::Diff { .. }
                | Request::DiffDraft { .. }
                | Request::MeasureDraft { .. }
                | Request::Forget { .. } => {
                    match jailer::ask(&requests::Request::Plans(broker.frame_of(&request)?)) {
                        Ok(true) => continue,
                        // The helper died, so nobody can say how far it got.
                        Ok(false) => return Ok(()),
                        Err(refusal) => Err(refusal),
                    }
                }
            };
            broker.answer(&reply.unwrap_or_else(Reply::Refused))?;
            if std::mem::take(&mut self.has_sandbox) {
                broker.wait(&[], Some(ANSWER_TIME));
                let again = !self.authority.is_trial() && !is_for_shell;
                jailer::ask::<()>(&requests::Request::Retire { again }).map_err(io::Error::other)?;
            }
        }
        Ok(())
    }

    fn next_request(&mut self, broker: &mut Broker) -> io::Result<Option<Request>> {
        if let Some(server) = &mut self.server {
            server.watch_while_idle(broker, self.tree.as_mut());
        }
        broker.next()
    }

    fn plans(&self) -> Result<&Plans, Refusal> {
        self.plans.as_ref().ok_or_else(|| misuse("has no workspace"))
    }

    fn commit(&self, execution: &str) -> Result<Reply, Refusal> {
        let grant = self.authority.grant()?;
        self.plans()?.commit(execution, grant).map(Reply::Settled)
    }

    fn digest(&mut self, checks: Vec<String>) -> Result<Reply, Refusal> {
        if let Some(tree) = &mut self.tree {
            tree.check_pins()?;
        }
        let digest = |name: String| {
            let whole_workspace = Check::default();
            let check = self.authority.job().checks.get(&name).unwrap_or(&whole_workspace);
            Ok((name, step::inputs(&mut self.tree, check)?))
        };
        checks.into_iter().map(digest).collect::<Result<_, _>>().map(Reply::Digests)
    }

    fn digest_result(&mut self, execution: &str, untouched: Digest) -> Result<Reply, Refusal> {
        let (Some(tree), Some(plans)) = (&mut self.tree, &self.plans) else {
            return Err(misuse("has no workspace"));
        };
        let (all, others) = tree.digest_apart_from(&plans.changes(execution)?, None)?;
        Ok(Reply::Digest((others == untouched && plans.intact(execution)?).then_some(all)))
    }
}
