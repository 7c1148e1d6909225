//! The two helpers that can change a workspace: a job's supervisor, and the plan helper, which needs no grant.
//!
//! Each has the owner's access to files. Landlock keeps it to one workspace and one store. Landlock does not
//! cover modes, owners or attributes, so all else is also mounted read-only.
//!
//! The reviewer has the same walls, with an operator's access and no workspace, so it can only read.

use super::{Owner, WALL, reader};
use crate::authority::Authorization;
use crate::bound::Bound;
use crate::requests::{Request, State};
use crate::sandbox::blueprint::{by_descriptor, open_path};
use crate::sandbox::identity::Identity;
use crate::sandbox::landlock::Access;
use crate::sandbox::{idmap, mount};
use crate::session::{Session, misuse};
use crate::store::Store;
use crate::sys::Child;
use crate::{channel, disk, slot};
use nix::sched::{CloneFlags, unshare};
use rustix::fs::{self, AtFlags, FileType, Gid, Uid};
use rustix::mount::{MountAttrFlags, MountPropagationFlags};
use serde::Serialize;
use std::collections::BTreeMap;
use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use writ_core::{Refusal, fault};

/// The exit status of a supervisor that has refused its grant.
pub const NOT_OPENED: i32 = 3;
/// `/proc` shows a step's processes. The others hold the time zones, against which a schedule is checked.
const READABLE: [&str; 3] = ["/proc", "/usr", "/nix/store"];

/// What either helper is given.
pub struct WorkspaceAccess<'a> {
    pub jailer: &'a UnixStream,
    pub broker: &'a UnixStream,
    /// Each directory of the workspace that was at its path, and was its owner's, when the helper started.
    pub directories: BTreeMap<String, OwnedFd>,
    pub plans: Option<&'a OwnedFd>,
}

/// What a supervisor is given besides.
pub struct Supervision<'a> {
    pub authorization: &'a Authorization,
    pub is_single_user: bool,
    /// The id of the broker's `Open`, which is still to be answered.
    pub request: u64,
    /// Readable once the launcher has ended.
    pub lifeline: BorrowedFd<'a>,
    /// The uid of the job's steps, unless they have a `user`.
    pub uid: u32,
    pub storage: &'a BTreeMap<u32, Storage>,
    /// The real directory of each absolute cache that has one, which the owner may be unable to reach by name.
    pub real_caches: BTreeMap<PathBuf, OwnedFd>,
    pub cgroup: Option<&'a Path>,
    pub owners_home: Option<&'a Path>,
}

/// Where the steps with one uid leave their files, mounted so that the supervisor sees them as its own.
pub struct Storage {
    pub session: OwnedFd,
    pub caches: OwnedFd,
}

/// An answer, and the descriptors that go with it.
pub type Answer = Result<(serde_json::Value, Vec<OwnedFd>), Refusal>;

pub fn answer(value: impl Serialize) -> Answer {
    Ok((serde_json::json!(value), Vec::new()))
}

pub fn not_now(state: State) -> Refusal {
    misuse(&format!("cannot do that in the state {state:?}"))
}

/// One such helper, as the jailer holds it.
pub struct Helper<'a> {
    session: &'a Session<'a>,
    store: Option<Store>,
    identity: Identity,
    owner: Owner,
    process: Child,
    socket: UnixStream,
    git_reader: Option<Child>,
}

pub fn start_plan_helper<'a>(
    session: &'a Session,
    store: Option<Store>,
    frame: &str,
) -> Result<Helper<'a>, Refusal> {
    let identity = slot::helpers(&session.paths.instance()?);
    let owner = store.as_ref().map_or_else(|| Owner::of_steps(identity), Store::owner);
    let walls = Walls { identity, owner, store, keep: Vec::new(), rules: Vec::new(), caches: Vec::new() };
    walls.start(session, c"writ-plans", |access, _| (session.programs.plans)(access, frame))
}

pub fn start_reviewer<'a>(session: &'a Session, operator: u32, frame: &str) -> Result<Helper<'a>, Refusal> {
    let identity = slot::helpers(&session.paths.instance()?);
    let owner = Owner { has_root_access: operator == 0, ..Owner::of(operator, None) };
    let rules = reader::all_but_writ(session.paths);
    let walls = Walls { identity, owner, store: None, keep: Vec::new(), rules, caches: Vec::new() };
    walls.start(session, c"writ-reviewer", |access, _| (session.programs.reviewer)(access, frame))
}

pub fn start_supervisor<'a>(
    bound: &mut Bound<'a>,
    store: Option<Store>,
    owner: Owner,
    request: u64,
) -> Result<Helper<'a>, Refusal> {
    let (session, step) = (bound.session, bound.slot.step);
    let mut storage = BTreeMap::new();
    for (uid, gid) in
        bound.authority.grant.job.users().filter(|_| !step.single_user).chain([(step.uid, step.gid)])
    {
        let (ids, step) = ((owner.uid, owner.gid), Identity { uid, gid, ..step });
        bound.shared.idmaps.prepare(ids, step)?;
        for path in [bound.scratch(uid), bound.caches(uid)] {
            disk::own_directory(&path, 0o755, (uid, Some(gid))).map_err(disk::unusable(path.display()))?;
        }
        let show = |path: &Path| show(path, step, bound.shared.idmaps.get(ids, step));
        storage.insert(
            uid,
            Storage { session: show(&session.resources.views)?, caches: show(&bound.caches(uid))? },
        );
    }
    let (authority, cgroup, home) =
        (&bound.authority, session.resources.cgroup.as_deref(), owner.home.clone());
    let mut keep: Vec<_> =
        storage.values().flat_map(|own| [own.session.as_fd(), own.caches.as_fd()]).collect();
    let mut rules: Vec<_> = keep.iter().map(|own| (by_descriptor(own), Access::All)).collect();
    rules.extend(cgroup.map(|path| (path.to_owned(), Access::Read)));
    keep.push(session.lifeline);
    let caches =
        authority.grant.job.cache.iter().map(PathBuf::from).filter(|path| path.is_absolute()).collect();
    let walls = Walls { identity: slot::helpers(&authority.instance), owner, store, keep, rules, caches };
    walls.start(session, c"writ-supervisor", |access, real_caches| {
        let supervision = Supervision {
            authorization: &authority.authorization,
            is_single_user: step.single_user,
            request,
            lifeline: session.lifeline,
            uid: step.uid,
            storage: &storage,
            real_caches,
            cgroup,
            owners_home: home.as_deref(),
        };
        (session.programs.supervisor)(access, supervision)
    })
}

/// One of writ's own directories as a mount by itself, from which `..` leads nowhere.
fn show(path: &Path, identity: Identity, idmap: Option<BorrowedFd>) -> Result<OwnedFd, Refusal> {
    let opened = open_path(path).map_err(disk::unusable(path.display()))?;
    if identity.single_user {
        return Ok(opened);
    }
    let tree =
        mount::copy_one(opened).and_then(|tree| mount::restrict(&tree, mount::INERT, idmap).map(|()| tree));
    tree.map_err(idmap::WALL.cannot(format!("make an idmapped mount of {}", path.display())))
}

struct Walls<'a> {
    identity: Identity,
    owner: Owner,
    store: Option<Store>,
    keep: Vec<BorrowedFd<'a>>,
    rules: Vec<(PathBuf, Access)>,
    /// Directories in which it may list names, and read nothing.
    caches: Vec<PathBuf>,
}

impl Walls<'_> {
    fn start<'a>(
        self,
        session: &'a Session,
        name: &CStr,
        work: impl FnOnce(WorkspaceAccess, BTreeMap<PathBuf, OwnedFd>) -> i32,
    ) -> Result<Helper<'a>, Refusal> {
        let Self { identity, owner, store, keep, mut rules, caches } = self;
        let plans = store.as_ref().map(|store| show(&store.plans(), identity, None)).transpose()?;
        let keep: Vec<_> =
            keep.into_iter().chain(plans.as_ref().map(AsFd::as_fd)).chain([session.broker.as_fd()]).collect();
        let build_walls = |_: &UnixStream| {
            let directories =
                open_workspace(store.as_ref(), identity).map_err(WALL.cannot("mount the workspace"))?;
            rules.extend(directories.values().chain(&plans).map(|own| (by_descriptor(own), Access::All)));
            rules.extend(fault::directory().map(|path| (path, Access::All)));
            rules.extend(READABLE.map(|path| (path.into(), Access::Read)));
            // A cache's directory may be made, or replaced, later.
            let parents =
                caches.iter().filter_map(|cache| cache.ancestors().skip(1).find(|above| above.exists()));
            rules.extend(parents.map(|parent| (parent.to_owned(), Access::List)));
            let real_caches =
                caches.iter().filter_map(|path| Some((path.clone(), open_path(path).ok()?))).collect();
            super::confine(identity, Some(&owner), &rules)?;
            Ok((directories, real_caches))
        };
        let (process, socket) =
            super::start(name, &keep, build_walls, |jailer, (directories, real_caches)| {
                work(
                    WorkspaceAccess { jailer, broker: session.broker, directories, plans: plans.as_ref() },
                    real_caches,
                )
            })?;
        Ok(Helper { session, store, identity, owner, process, socket, git_reader: None })
    }
}

/// Moves the calling process to mounts of its own, of which only the workspace's can be written to.
fn open_workspace(store: Option<&Store>, identity: Identity) -> io::Result<BTreeMap<String, OwnedFd>> {
    if !identity.single_user {
        unshare(CloneFlags::CLONE_NEWNS)?;
        rustix::mount::mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
    }
    let mut directories = BTreeMap::new();
    for (store, path) in
        store.iter().flat_map(|store| store.directories.iter().map(move |path| (store, path)))
    {
        let is_owners = |opened: &OwnedFd| fs::fstat(opened).is_ok_and(|status| status.st_uid == store.uid);
        // Only the first must be the owner's: a git directory may be another user's, as far as its mode allows.
        let opened =
            open_path(path.as_ref()).ok().filter(|opened| !directories.is_empty() || is_owners(opened));
        let Some(opened) = opened else { break };
        directories.insert(path.clone(), opened);
    }
    if !identity.single_user {
        let mut faults = fault::directory().as_deref().map(open_path).transpose()?;
        let mut writable: Vec<_> = directories.values_mut().chain(&mut faults).collect();
        let copies: Vec<_> = writable.iter().map(|place| mount::copy(&**place)).collect::<io::Result<_>>()?;
        mount::restrict(open_path("/".as_ref())?, MountAttrFlags::MOUNT_ATTR_RDONLY, None)?;
        for (place, copy) in writable.iter_mut().zip(copies) {
            mount::attach(&copy, &**place)?;
            **place = copy;
        }
    }
    Ok(directories)
}

impl Helper<'_> {
    /// `None` once the helper has ended, or has said something that is no request. Then it is killed.
    pub fn next_request(&self) -> Option<(Request, Vec<OwnedFd>)> {
        let received = channel::receive(&self.socket);
        if received.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::UnexpectedEof) {
            self.process.kill();
        }
        received.ok()
    }

    /// If the helper is gone, the next request shows it.
    pub fn answer(&self, answer: Answer) {
        let _ = match answer {
            Ok((value, descriptors)) => channel::send(&self.socket, &Ok::<_, Refusal>(value), &descriptors),
            Err(refusal) => channel::send(&self.socket, &Err::<(), _>(refusal), &[]),
        };
    }

    pub fn wait(&self) -> Option<i32> {
        self.process.wait()
    }

    /// For a helper that lives for one frame of the broker's. Gives whether it has answered that.
    pub fn serve_to_its_end(mut self, state: State) -> bool {
        while let Some((request, descriptors)) = self.next_request() {
            let answer = self.serve(state, request, descriptors);
            self.answer(answer);
        }
        self.wait() == Some(0)
    }

    fn start_git_reader(&mut self, owner: &Owner, workspace: &OwnedFd) -> Answer {
        let Session { paths, programs, .. } = self.session;
        let (process, socket) = reader::start(paths, self.identity, owner, workspace, programs.git_reader)?;
        self.git_reader = Some(process);
        Ok((serde_json::Value::Null, vec![socket.into()]))
    }

    /// Serves the requests that need no grant.
    pub fn serve(&mut self, state: State, request: Request, passed: Vec<OwnedFd>) -> Answer {
        if !request.is_allowed_in(state) {
            return Err(not_now(state));
        }
        match (request, &self.store, &passed[..]) {
            (Request::CheckDirectory(directory), Some(store), _)
                if store.directories.contains(&directory.path) =>
            {
                directory.open().and_then(|_| answer(()))
            }
            (Request::StartGitReader, Some(store), _) => {
                let workspace =
                    open_path(store.directories[0].as_ref()).map_err(WALL.cannot("open the workspace"))?;
                self.start_git_reader(&self.owner.clone(), &workspace)
            }
            (Request::StartGitReader, None, [workspace]) if state == State::Reviewing => {
                let status = fs::fstat(workspace).map_err(WALL.cannot("look at the workspace"))?;
                // Git's config can include any file, so it is never read with root's access unless it is root's.
                let owner = match self.owner.uid {
                    0 => Owner::of(status.st_uid, Some(status.st_gid)),
                    _ => self.owner.clone(),
                };
                self.start_git_reader(&owner, workspace)
            }
            (Request::GiveBack { uid, gid }, Some(store), [file]) => {
                give_back(store, file, uid, gid).map_err(WALL.cannot("give a file back to its owner"))?;
                answer(())
            }
            (Request::Link(name), Some(store), [file, directory]) => {
                link(store, file, directory, &name).map_err(WALL.cannot("name a file of another user's"))?;
                answer(())
            }
            _ => Err(misuse("asked about a workspace that it does not have")),
        }
    }
}

/// Changes the ids of one of the owner's own files in the workspace. Unless the owner is root, it goes to another user
/// only while it has no name, so that the owner cannot hold it open. The kernel clears a file's set-id bits.
fn give_back(store: &Store, file: &OwnedFd, uid: u32, gid: u32) -> io::Result<()> {
    let (status, path) = (fs::fstat(file)?, std::fs::read_link(by_descriptor(file))?);
    let kind = FileType::from_raw_mode(status.st_mode);
    let is_inside = store.directories.iter().any(|directory| path.starts_with(directory));
    let has_other_names = !kind.is_dir() && status.st_nlink > 1;
    let may_change_hands = store.uid == 0 || uid == store.uid || (kind.is_file() && status.st_nlink == 0);
    if status.st_uid != store.uid
        || !is_inside
        || has_other_names
        || !may_change_hands
        || uid.max(gid) == u32::MAX
    {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    Ok(fs::chownat(file, "", Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)), AtFlags::EMPTY_PATH)?)
}

/// Gives a new file one of a commit's spare names. The kernel keeps it on the mount where the helper made it.
/// It takes the place of a file of the owner's, which shows that the owner may write in that directory.
fn link(store: &Store, file: &OwnedFd, directory: &OwnedFd, name: &str) -> io::Result<()> {
    if fs::fstat(file)?.st_nlink != 0
        || !name.starts_with(".writ-")
        || name.contains('/')
        || fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW)?.st_uid != store.uid
    {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    fs::unlinkat(directory, name, AtFlags::empty())?;
    Ok(fs::linkat(fs::CWD, by_descriptor(file), directory, name, AtFlags::SYMLINK_FOLLOW)?)
}
