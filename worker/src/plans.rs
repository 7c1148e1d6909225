//! The plan helper, which lives for one request about plans that exist already. None of those needs a grant.

use crate::{git_reader, jailer};
use std::io;
use std::path::Path;
use writ_ipc::link::Link;
use writ_ipc::wire::{self, Frame};
use writ_ipc::{Layout, files};
use writ_jailer::WorkspaceAccess;
use writ_jailer::store::Store;
use writ_protocol::launch::{DraftName, Reply, Request, Settled};
use writ_protocol::{Code, Refusal};
use writ_workspace::pattern::Selection;
use writ_workspace::{Draft, Plans};

/// Answers `frame` on the broker's socket, and gives an exit status.
pub fn answer(access: WorkspaceAccess, frame: &str) -> i32 {
    let answer = || {
        let mut broker = Link::new(access.broker.try_clone()?);
        let directory = jailer::connect(access);
        let Frame { id, body, .. } = wire::decode(frame.as_bytes())?;
        let reply = directory.and_then(|directory| match directory {
            Some(directory) => serve(&open(&directory), body, &mut |reply| broker.send(id, &reply)),
            None => without_plans(body),
        });
        broker.send(id, &reply.unwrap_or_else(Reply::Refused))
    };
    answer().map_or(1, |()| 0)
}

pub fn open(directory: &Path) -> Plans {
    Plans::new(directory.to_owned(), git_reader::same_entries)
}

fn serve(
    plans: &Plans,
    request: Request,
    send: &mut dyn FnMut(Reply) -> io::Result<()>,
) -> Result<Reply, Refusal> {
    match request {
        Request::Undo { execution, plans: applied, only } => {
            plans.undo(&execution, &applied, &Selection::new(&only)?).map(Reply::Settled)
        }
        Request::Recover { execution, when_stuck } => {
            plans.recover(&execution, when_stuck).map(Reply::Settled)
        }
        Request::Intact { execution } => plans.intact(&execution).map(Reply::Intact),
        Request::Diff { plans: applied, largest, only } => plans
            .diff(&applied, largest, &Selection::new(&only)?, &mut |page| send(Reply::Diff(page)))
            .map(|()| Reply::Done),
        Request::DiffDraft { draft: id, base, largest, only } => {
            let draft = Draft::open(plans, &DraftName { id, base })?;
            draft
                .diff(largest, &Selection::new(&only)?, &mut |page| send(Reply::Diff(page)))
                .map(|()| Reply::Done)
        }
        Request::MeasureDraft { draft: id, base } => {
            Draft::open(plans, &DraftName { id, base })?.size().map(Reply::DraftSize)
        }
        Request::Forget { plans: old } => plans.forget(&old).map(|()| Reply::Done),
        other => without_plans(other),
    }
}

/// The answer when no store holds any of the plans that a request names.
pub fn without_plans(request: Request) -> Result<Reply, Refusal> {
    match request {
        Request::Recover { .. } => Ok(Reply::Settled(Settled::Untouched)),
        Request::Intact { .. } => Ok(Reply::Intact(false)),
        Request::Forget { .. } => Ok(Reply::Done),
        Request::Diff { plans, .. } if plans.is_empty() => Ok(Reply::Done),
        _ => {
            let message = "No changes are kept for that: there were none, or they have been dropped.";
            Err(Refusal::new(Code::NotFound, message, "`writ log` shows what each execution changed."))
        }
    }
}

/// Earlier versions kept all plans in one directory. Root wrote those, so what each says of its workspace holds.
/// This runs as root, before the launcher serves. It can be interrupted anywhere and run again.
pub fn move_into_stores(layout: &Layout) -> io::Result<()> {
    let (old, paths) = (layout.launcher_private().join("plans"), crate::paths(layout));
    if !old.exists() {
        return Ok(());
    }
    // The supervisors of an earlier launcher hold this lock until they have finished their commits.
    let private = std::fs::File::open(&paths.private)?;
    private.lock()?;
    for entry in std::fs::read_dir(&old)? {
        let entry = entry?;
        let path = entry.path();
        // An empty file only kept a name from being used, and one with an extension was never finished.
        if entry.metadata()?.len() == 0 || path.extension().is_some() {
            files::remove(&path)?;
            continue;
        }
        let (job, root, git) = Plans::workspace_of(&path)
            .map_err(files::at(&path))
            .map_err(|error| io::Error::other(format!("{error}; move that file away to start without it")))?;
        let store = Store::open(&paths, &job, &root, git.as_ref()).map_err(files::at(&paths.private))?;
        if rustix::process::geteuid().is_root() {
            std::os::unix::fs::lchown(&path, Some(store.uid), None)?;
        }
        let moved = store.plans().join(entry.file_name());
        std::fs::rename(&path, &moved).and_then(|()| files::sync_parent(&moved)).map_err(files::at(&path))?;
    }
    std::fs::remove_dir(&old)
}
