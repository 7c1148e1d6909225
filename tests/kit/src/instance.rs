//! An instance under `writ up`, with its users. It and all its processes end with the test.

use crate::process::Process;
use crate::{Workspace, eventually, eventually_some, needs, programs, wait};
use rustix::process::Signal;
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use writ_ipc::Layout;

/// How to make an instance. More than one agent or operator needs root.
#[derive(Clone, Debug)]
pub struct Setup {
    pub agents: usize,
    pub operators: usize,
    pub approvers: u32,
    /// Always so without root. As root, everything then runs as one ordinary uid.
    pub single_user: bool,
    /// Added to the environment of every command.
    pub env: Vec<(OsString, OsString)>,
    /// The bytes of heap and stacks that each command, and each process below it, may have.
    pub memory: Option<u64>,
    /// Runs in place of the executable under test, for as long as it is set.
    pub exe: Option<PathBuf>,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            agents: 1,
            operators: 1,
            approvers: 1,
            single_user: !needs::is_root(),
            env: Vec::new(),
            memory: None,
            exe: None,
        }
    }
}

pub struct Writ {
    /// This test's own directory. Every uid can enter it.
    pub scratch: PathBuf,
    pub layout: Layout,
    /// The uid of the first agent. It has no account, and its number is its name.
    pub agent: u32,
    /// The uid of the first operator. It is not root.
    pub operator: u32,
    pub agents: Vec<u32>,
    pub operators: Vec<u32>,
    /// An empty directory of the operator's.
    pub workspace: Workspace,
    pub setup: Setup,
    running: Mutex<Running>,
}

#[derive(Default)]
struct Running {
    up: Option<Child>,
    /// All that were ever seen under `up`, since a kill can orphan them.
    seen: Vec<Process>,
}

/// A uid that no other test in this run has. It fits a container that maps only 65,536.
fn unused_uid() -> u32 {
    static NEXT: LazyLock<AtomicU32> =
        LazyLock::new(|| u32::from(u16::from_le_bytes(writ_ipc::random::bytes())).into());
    20_000 + NEXT.fetch_add(1, Ordering::Relaxed) % 40_000
}

impl Setup {
    #[track_caller]
    pub fn start(self) -> Writ {
        let writ = self.stopped();
        writ.restart();
        writ
    }

    /// The users and directories alone. [`Writ::restart`] starts the instance.
    pub fn stopped(self) -> Writ {
        if self.agents > 1 || self.operators > 1 {
            needs::root();
        }
        let only = if needs::is_root() { unused_uid() } else { rustix::process::geteuid().as_raw() };
        let uids = |count| (0..count).map(|_| if self.single_user { only } else { unused_uid() }).collect();
        let (agents, operators): (Vec<u32>, Vec<u32>) = (uids(self.agents), uids(self.operators));

        let scratch = tempfile::Builder::new().prefix("").tempdir_in(programs::scratch()).unwrap().keep();
        fs::set_permissions(&scratch, Permissions::from_mode(0o755)).unwrap();
        fs::create_dir(scratch.join("home")).unwrap();
        fs::create_dir(scratch.join("faults")).unwrap();
        fs::set_permissions(scratch.join("faults"), Permissions::from_mode(0o777)).unwrap();
        let instance = Workspace::create(scratch.join("instance"), if self.single_user { only } else { 0 });
        Writ {
            layout: Layout::new(instance.root),
            workspace: Workspace::create(scratch.join("workspace"), operators[0]),
            agent: agents[0],
            operator: operators[0],
            agents,
            operators,
            scratch,
            setup: self,
            running: Mutex::default(),
        }
    }
}

impl Writ {
    #[track_caller]
    pub fn start() -> Self {
        Setup::default().start()
    }

    /// Another empty directory of the operator's.
    pub fn new_workspace(&self, name: &str) -> Workspace {
        self.workspace_of(self.operator, name)
    }

    pub fn workspace_of(&self, owner: u32, name: &str) -> Workspace {
        Workspace::create(self.scratch.join(name), owner)
    }

    /// What `HOME` is in this uid's commands.
    pub fn home(&self, uid: u32) -> Workspace {
        self.workspace_of(uid, &format!("home/{uid}"))
    }

    /// A uid that is neither an agent nor an operator.
    pub fn stranger(&self) -> u32 {
        needs::root();
        unused_uid()
    }

    /// The uid that starts the instance and can change its settings.
    pub fn owner(&self) -> u32 {
        if self.setup.single_user { self.operator } else { 0 }
    }

    /// The executable of this instance and of its commands.
    pub fn exe(&self) -> PathBuf {
        self.setup.exe.clone().unwrap_or_else(programs::exe)
    }

    /// The command that starts this instance.
    pub fn up_command(&self) -> Command {
        let mut up = self.writ_as(self.owner(), &["up", "--dir"]);
        up.arg(self.layout.root());
        if !self.setup.single_user {
            up.args(self.agents.iter().map(|uid| format!("--agent={uid}")));
            up.args(self.operators.iter().map(|uid| format!("--operator={uid}")));
            up.arg(format!("--approvers={}", self.setup.approvers));
        }
        up
    }

    /// Stops what is left of the instance, starts it, and waits until it is ready.
    #[track_caller]
    pub fn restart(&self) {
        self.launch();
        let ready = self.ready();
        assert!(ready, "`writ up` ended before it was ready");
    }

    /// Like [`Writ::restart`], but does not wait: for fault points inside recovery.
    pub fn launch(&self) {
        self.stop();
        let stderr = File::options().create(true).append(true).open(self.scratch.join("up.stderr")).unwrap();
        let stdout = File::create(self.scratch.join("up.stdout")).unwrap();
        let up = self.up_command().stdin(Stdio::null()).stdout(stdout).stderr(stderr).spawn().unwrap();
        self.running().up = Some(up);
    }

    /// Waits until `up` is ready, or has ended.
    #[track_caller]
    pub fn ready(&self) -> bool {
        eventually_some("the instance is ready", || match self.exit_status() {
            Some(_) => Some(false),
            None => self.stdout().lines().any(|line| line.starts_with("ready")).then_some(true),
        })
    }

    /// Sends SIGTERM to `up`, and waits until every process of the instance has ended.
    pub fn stop(&self) {
        let left = self.end();
        assert!(left.is_empty(), "these did not end with the instance: {left:?}");
    }

    /// Sends SIGKILL to one of the instance's processes, and waits until that one is gone.
    #[track_caller]
    pub fn kill(&self, victim: Process) {
        self.remember();
        victim.kill();
    }

    /// Kills the broker, and waits until `up` has ended too.
    #[track_caller]
    pub fn crash(&self) {
        self.kill(self.broker());
        eventually("`writ up` ends with its broker", || self.exit_status().is_some());
    }

    /// Kills every process of the instance, so that none can finish what it was doing.
    pub fn kill_all(&self) {
        let processes = self.processes();
        for process in &processes {
            process.signal(Signal::STOP);
        }
        for process in processes {
            self.kill(process);
        }
    }

    /// How `up` ended, if it has.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.running().up.as_mut()?.try_wait().unwrap()
    }

    /// What the latest `up` printed.
    pub fn stdout(&self) -> String {
        fs::read_to_string(self.scratch.join("up.stdout")).unwrap_or_default()
    }

    /// What all the instance's processes have complained of, across restarts.
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.scratch.join("up.stderr")).unwrap_or_default()).into_owned()
    }

    /// `up` and all below it, parents first.
    pub fn processes(&self) -> Vec<Process> {
        let up = self.running().up.as_mut().and_then(|up| up.try_wait().unwrap().is_none().then(|| up.id()));
        up.and_then(Process::find).map(|up| [vec![up], up.descendants()].concat()).unwrap_or_default()
    }

    #[track_caller]
    pub fn up(&self) -> Process {
        self.role("up")
    }

    #[track_caller]
    pub fn issuer(&self) -> Process {
        self.role("issuer")
    }

    #[track_caller]
    pub fn broker(&self) -> Process {
        self.role("broker")
    }

    #[track_caller]
    pub fn page(&self) -> Process {
        self.role("page")
    }

    #[track_caller]
    pub fn launcher(&self) -> Process {
        self.role("launcher")
    }

    /// The launcher's children: one for each session.
    #[track_caller]
    pub fn jailers(&self) -> Vec<Process> {
        self.launcher().children()
    }

    /// One for each session that has a grant.
    #[track_caller]
    pub fn supervisors(&self) -> Vec<Process> {
        self.helpers("writ-supervisor")
    }

    /// The children of the jailers that have this name.
    #[track_caller]
    pub fn helpers(&self, name: &str) -> Vec<Process> {
        let children = self.jailers().into_iter().flat_map(Process::children);
        children.filter(|process| process.status("Name") == name).collect()
    }

    /// All below the jailers but the supervisors: sandboxes, also those built ahead, and what runs in them.
    #[track_caller]
    pub fn workers(&self) -> Vec<Process> {
        let below = self.jailers().into_iter().flat_map(Process::descendants);
        below.filter(|process| process.status("Name") != "writ-supervisor").collect()
    }

    /// The uid that supervisors, plan helpers and git readers run as.
    pub fn helpers_uid(&self) -> u32 {
        match self.layout.instance().unwrap().users {
            writ_protocol::instance::Users::Single { uid, .. } => uid,
            writ_protocol::instance::Users::Separate { first_worker, workers, .. } => {
                first_worker + workers - 1
            }
        }
    }

    /// Waits for a worker that has `word` among its arguments.
    #[track_caller]
    pub fn worker(&self, word: &str) -> Process {
        let matches = |worker: &Process| worker.argv().iter().any(|argument| argument == word);
        eventually_some(&format!("a worker runs `{word}`"), || self.workers().into_iter().find(matches))
    }

    #[track_caller]
    fn role(&self, name: &str) -> Process {
        let found = self.processes().into_iter().find(|it| it.argv().get(1).is_some_and(|role| role == name));
        let Some(process) = found else { panic!("`writ {name}` is not running") };
        process
    }

    fn running(&self) -> MutexGuard<'_, Running> {
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn remember(&self) -> Option<Process> {
        let processes = self.processes();
        self.running().seen.extend(&processes);
        processes.first().copied()
    }

    /// Returns the command lines of those that had to be killed.
    fn end(&self) -> Vec<Vec<String>> {
        if let Some(up) = self.remember() {
            up.signal(Signal::TERM);
        }
        let Running { up, mut seen } = std::mem::take(&mut *self.running());
        wait::within(Duration::from_secs(30), || {
            seen.retain(|process| process.is_alive());
            seen.is_empty().then_some(())
        });
        let left = seen.iter().map(|process| process.argv()).collect();
        seen.into_iter().for_each(|process| process.signal(Signal::KILL));
        if let Some(mut up) = up {
            let _ = up.wait();
        }
        left
    }
}

impl Drop for Writ {
    fn drop(&mut self) {
        programs::remove_tree(&self.scratch.join("faults"));
        let (left, stderr) = (self.end(), self.stderr());
        programs::remove_tree(&self.scratch);
        let tail = &stderr[stderr.ceil_char_boundary(stderr.len().saturating_sub(8000))..];
        if std::thread::panicking() {
            crate::runner::report(&format!("--- the instance's standard error ---\n{tail}"));
        } else {
            assert!(left.is_empty(), "these did not end with the instance: {left:?}\n{tail}");
            assert!(!stderr.contains("panicked at"), "a process of the instance panicked:\n{tail}");
        }
    }
}
