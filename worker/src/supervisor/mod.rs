//! The supervisor: it serves one session of the broker's, and believes nothing that the broker says.

mod authority;
mod broker;
mod caches;
mod call;
mod design;
pub mod disk;
mod git;
mod masks;
mod meter;
mod order;
mod reach;
mod sandboxes;
mod shadowed;
pub mod slot;
mod step;
mod watch;

pub use order::PATH;

use crate::sandbox::cgroup::{self, Delegated};
use authority::Authority;
use broker::Broker;
use git::Git;
use reach::Reach;
use sandboxes::Sandboxes;
use slot::Slot;
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::rc::Rc;
use writ_ipc::Layout;
use writ_protocol::instance::Instance;
use writ_protocol::job::Check;
use writ_protocol::launch::{Reply, Request};
use writ_protocol::{Code, Digest, Refusal};
use writ_workspace::{Plans, Tree};

/// No start or stop waits while more files than this are removed.
pub const QUICKLY_CLEARED: u64 = 1000;

/// What one session has to itself on the machine.
pub struct Place {
    views: PathBuf,
    cgroup: Option<PathBuf>,
}

impl Place {
    pub fn all(layout: &Layout) -> PathBuf {
        layout.launcher_private().join("views")
    }

    pub fn stage(layout: &Layout) -> PathBuf {
        layout.launcher_private().join("stage")
    }

    pub fn new(layout: &Layout, cgroups: Option<&Delegated>) -> Self {
        let name = writ_ipc::random::id('s');
        Self { views: Self::all(layout).join(&name), cgroup: cgroups.map(|it| it.child(&name)) }
    }

    /// Those of an earlier launcher's sessions. Its cgroups went with it.
    pub fn left_over(layout: &Layout) -> Vec<Self> {
        let entries = std::fs::read_dir(Self::all(layout)).into_iter().flatten().flatten();
        entries.map(|it| Self { views: it.path(), cgroup: None }).collect()
    }

    /// Gives up after `entries` files. Returns an exit status, which is 0 if nothing is left.
    pub fn clear(&self, entries: u64) -> i32 {
        self.cgroup.iter().for_each(|it| cgroup::remove(it));
        i32::from(!disk::remove_some(&self.views, entries))
    }
}

/// A session that is bound to a job.
struct Session {
    layout: Layout,
    authority: Rc<Authority>,
    reach: Reach,
    tree: Option<Tree>,
    git: Option<Git>,
    sandboxes: Sandboxes,
    slot: Slot,
}

/// Returns an exit status once the broker or the launcher is gone.
pub fn serve(layout: &Layout, place: &Place, stream: &UnixStream, lifeline: BorrowedFd) -> i32 {
    let served = stream.try_clone().and_then(|it| converse(layout, place, Broker::new(it, lifeline)));
    if let Some(error) = served.err().filter(|it| it.kind() == io::ErrorKind::InvalidData) {
        eprintln!("writ: the launcher ends a session: {error}");
    }
    let _ = stream.shutdown(std::net::Shutdown::Both);
    place.clear(QUICKLY_CLEARED)
}

fn converse(layout: &Layout, place: &Place, mut broker: Broker) -> io::Result<()> {
    let plans = Plans::new(layout, git::same_entries);
    let mut session: Option<Session> = None;
    loop {
        if let Some(session) = &mut session {
            session.sandboxes.use_idle_time(session.authority.job(), &broker);
        }
        let Some(request) = broker.next()? else { return Ok(()) };
        let is_bound = session.is_some();
        let bind = |opened| {
            session = Some(Session::open(layout, place, opened)?);
            Ok(Reply::Done)
        };
        let reply = match request {
            Request::Go | Request::Kill => continue,
            Request::Open { .. } | Request::OpenNotifier if is_bound => Err(misuse("is open already")),
            Request::Open { grant } => Authority::granted(layout, &grant).and_then(bind),
            Request::OpenNotifier => Authority::notifier(layout).and_then(bind),
            Request::Run(run) => bound(&mut session).and_then(|it| it.run(&run, &plans, &mut broker)),
            Request::Digest { checks } => bound(&mut session).and_then(|it| it.digest(checks)),
            Request::DigestResult { execution, untouched } => {
                bound(&mut session).and_then(|session| session.digest_result(&execution, untouched, &plans))
            }
            Request::Commit { execution } => bound(&mut session)
                .and_then(|session| plans.commit(&execution, session.authority.grant()?))
                .map(Reply::Settled),
            Request::Undo { execution, plans: applied } => {
                plans.undo(&execution, &applied).map(Reply::Settled)
            }
            Request::Recover { execution, when_stuck } => {
                plans.recover(&execution, when_stuck).map(Reply::Settled)
            }
            Request::Intact { execution } => plans.intact(&execution).map(Reply::Intact),
            Request::Diff { plans: applied, largest } => plans
                .diff(&applied, largest, &mut |page| broker.answer(&Reply::Diff(page)))
                .map(|()| Reply::Done),
            Request::Forget { plans: old } => plans.forget(&old).map(|()| Reply::Done),
        };
        broker.answer(&reply.unwrap_or_else(Reply::Refused))?;
    }
}

fn bound(session: &mut Option<Session>) -> Result<&mut Session, Refusal> {
    session.as_mut().ok_or_else(|| misuse("has no grant"))
}

fn misuse(state: &str) -> Refusal {
    let message = format!("The broker's session with the launcher {state}.");
    Refusal::new(Code::InvalidRequest, message, "Ask the operator to restart writ.")
}

impl Session {
    fn open(
        layout: &Layout,
        place: &Place,
        (instance, authority): (Instance, Authority),
    ) -> Result<Self, Refusal> {
        let job = authority.job();
        let slot = Slot::claim(layout, &instance, job)?;
        let (tree, sandboxes) = (Tree::open(job)?, Sandboxes::new(layout, place, &job.limits)?);
        let reach = Reach::new(&authority.limited_by(), layout.root());
        let git = Git::open(job)?;
        Ok(Self { layout: layout.clone(), authority: authority.into(), reach, tree, git, sandboxes, slot })
    }

    fn digest(&mut self, checks: Vec<String>) -> Result<Reply, Refusal> {
        self.tree.as_mut().map_or(Ok(()), Tree::check_pins)?;
        let digest = |name: String| {
            let whole_workspace = Check::default();
            let check = self.authority.job().checks.get(&name).unwrap_or(&whole_workspace);
            Ok((name, step::inputs(&mut self.tree, check)?))
        };
        checks.into_iter().map(digest).collect::<Result<_, _>>().map(Reply::Digests)
    }

    fn digest_result(&mut self, execution: &str, untouched: Digest, plans: &Plans) -> Result<Reply, Refusal> {
        let tree = self.tree.as_mut().ok_or_else(|| misuse("has no workspace"))?;
        let (all, others) = tree.digest_apart_from(&plans.changes(execution)?, None)?;
        Ok(Reply::Digest((others == untouched && plans.intact(execution)?).then_some(all)))
    }
}
