//! Commands, as any of an instance's users.

use crate::{Workspace, Writ, needs};
use serde_json::Value;
use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use writ_ipc::client::{Client, Door};

#[derive(Clone, Debug)]
pub struct Output {
    pub command: String,
    /// `None` after a signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, Some(0), "{self}");
        self
    }

    /// Asserts exit status 1, with `words` in what it printed.
    #[track_caller]
    pub fn fails(self, words: &str) -> Self {
        assert_eq!(self.code, Some(1), "{self}");
        self.says(words)
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.stdout.contains(words) || self.stderr.contains(words), "no {words:?} in {self}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        let Ok(value) = serde_json::from_str(&self.stdout) else { panic!("no JSON from {self}") };
        value
    }
}

impl std::fmt::Display for Output {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "`{}` (exit {:?})\n{}{}", self.command, self.code, self.stdout, self.stderr)
    }
}

/// Runs a [`Command`] to its end.
pub trait Run {
    fn run_with(&mut self, input: impl AsRef<[u8]>) -> Output;

    fn run(&mut self) -> Output {
        self.run_with("")
    }
}

impl Run for Command {
    fn run_with(&mut self, input: impl AsRef<[u8]>) -> Output {
        let words = std::iter::once(self.get_program()).chain(self.get_args());
        let command = words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ");
        let child = self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = child.unwrap_or_else(|error| panic!("cannot start `{command}`: {error}"));
        let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref());
        let output = std::thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(input));
            child.wait_with_output().unwrap()
        });
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Output {
            command,
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

/// Runs `work` on a thread that is `uid`, as far as the kernel is concerned.
pub fn as_user<T: Send>(uid: u32, work: impl FnOnce() -> T + Send) -> T {
    use rustix::thread::{Gid, Uid, set_thread_groups, set_thread_res_gid, set_thread_res_uid};
    let (user, group) = (Uid::from_raw(uid), Gid::from_raw(uid));
    let become_and_work = || {
        if user != rustix::process::geteuid() {
            set_thread_groups(&[]).unwrap();
            set_thread_res_gid(group, group, group).unwrap();
            set_thread_res_uid(user, user, user).unwrap();
        }
        work()
    };
    std::thread::scope(|scope| scope.spawn(become_and_work).join()).unwrap()
}

impl Writ {
    /// A connection of `uid`'s to one of the instance's sockets, with no command in between.
    #[track_caller]
    pub fn connect_as(&self, uid: u32, door: Door) -> Client {
        as_user(uid, || Client::connect(&self.layout, door)).unwrap()
    }

    /// Any program as `uid`, in the workspace, with a clean environment in which `writ` finds this instance.
    pub fn command_as(&self, uid: u32, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(&program);
        if let Some(bytes) = self.setup.memory {
            command = Command::new(needs::program("prlimit"));
            command.arg(format!("--data={bytes}")).arg(program);
        }
        if uid != rustix::process::geteuid().as_raw() {
            needs::root();
            command.uid(uid).gid(uid);
        }
        let bin = self.exe().parent().unwrap().display().to_string();
        command
            .current_dir(if self.workspace.root.is_dir() { &self.workspace.root } else { &self.scratch })
            .env_clear()
            .env("PATH", format!("{bin}:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"))
            .env("HOME", self.home(uid).root)
            .env("LANG", "C.UTF-8")
            .env("WRIT_DIR", self.layout.root())
            .env("WRIT_FAULTS", self.scratch.join("faults"))
            .envs(self.setup.env.iter().cloned());
        command
    }

    pub fn writ_as(&self, uid: u32, args: &[&str]) -> Command {
        let mut command = self.command_as(uid, self.exe());
        command.args(args);
        command
    }

    /// Runs `writ` as the operator.
    pub fn run(&self, args: &[&str]) -> Output {
        self.run_as(self.operator, args)
    }

    /// Runs an operator's command that must succeed. Gives the most memory, in bytes, that any one process of the
    /// instance has had.
    #[track_caller]
    pub fn peak_memory_during(&self, args: &[&str]) -> u64 {
        let mut command =
            self.writ_as(self.operator, args).stdout(std::process::Stdio::null()).spawn().unwrap();
        let peak = self.peak_memory_until(|| command.try_wait().unwrap().is_some());
        let status = command.wait().unwrap();
        assert!(status.success(), "{args:?}: {status}");
        peak
    }

    /// The same until something is done. It looks throughout, since a helper lives for one request only.
    pub fn peak_memory_until(&self, mut is_done: impl FnMut() -> bool) -> u64 {
        let mut peak = 0;
        loop {
            let was_done = is_done();
            for process in self.processes() {
                let kibibytes = process.status("VmHWM").trim_end_matches("kB").trim().parse().unwrap_or(0);
                peak = u64::max(peak, kibibytes << 10);
            }
            if was_done {
                return peak;
            }
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
    }

    pub fn run_as(&self, uid: u32, args: &[&str]) -> Output {
        self.writ_as(uid, args).run()
    }

    /// Runs `writ --json` as the operator, and asserts that it succeeds.
    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        self.run(&[&["--json"], args].concat()).ok().json()
    }

    /// Runs a shell line as the workspace's owner, and asserts that it succeeds.
    #[track_caller]
    pub fn sh(&self, workspace: &Workspace, line: &str) -> Output {
        self.command_as(workspace.owner, "/bin/sh")
            .current_dir(&workspace.root)
            .args(["-ec", line])
            .run()
            .ok()
    }

    /// Saves the job as `ID.toml` in the workspace, and has the operator grant it and its completion.
    /// Returns `{grant, completion_grant}`.
    #[track_caller]
    pub fn grant(&self, job: &str) -> Value {
        self.grant_in(&self.workspace, job)
    }

    #[track_caller]
    pub fn grant_in(&self, workspace: &Workspace, job: &str) -> Value {
        self.authorize(self.operator, &workspace.job_file(job), true).ok().json()
    }

    /// `prepare`, then `authorize`, as `uid`. Returns the output of the first to fail, or of the last.
    #[track_caller]
    pub fn authorize(&self, uid: u32, file: &Path, complete: bool) -> Output {
        let preview = self.home(uid).path(writ_ipc::random::id('p'));
        let prepared = self.writ_as(uid, &["--json", "prepare"]).arg(file).arg("--out").arg(&preview).run();
        if prepared.code != Some(0) {
            return prepared;
        }
        let digest = prepared.json()["digest"].as_str().unwrap().to_owned();
        let mut authorize = self.writ_as(uid, &["--json", "authorize", "--digest", &digest, "--preview"]);
        authorize.arg(preview).args(complete.then_some("--complete")).run()
    }

    /// Every event in the journal, oldest first.
    #[track_caller]
    pub fn events(&self) -> Vec<Value> {
        self.events_after(0)
    }

    /// Those after the first `after`.
    #[track_caller]
    pub fn events_after(&self, mut after: u64) -> Vec<Value> {
        use writ_protocol::{operator::Request, report::Events};
        let mut client = Client::connect(&self.layout, Door::Operator).unwrap();
        let mut events = Vec::new();
        loop {
            let page: Events =
                client.call(&Request::Log { after, job: None, since: None, wait: false }).unwrap();
            if page.lines.is_empty() {
                return events;
            }
            events.extend(page.lines.iter().map(|line| serde_json::from_str::<Value>(line).unwrap()));
            after = page.cursor;
        }
    }

    /// Every receipt in the journal, oldest first.
    #[track_caller]
    pub fn receipts(&self) -> Vec<Value> {
        self.events()
            .into_iter()
            .filter(|it| it["kind"] == "receipt")
            .map(|mut it| it["data"].take())
            .collect()
    }
}

impl Workspace {
    /// Saves a job as `ID.toml`.
    pub fn job_file(&self, job: &str) -> PathBuf {
        let id = job.lines().find_map(|line| line.trim().strip_prefix("id = ")?.split(['"', '\'']).nth(1));
        let name = format!("{}.toml", id.unwrap_or("writ"));
        self.write(&name, job).path(name)
    }
}
