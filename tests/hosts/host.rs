//! A real host, run as the agent's user with nothing but loopback to reach.

use crate::model::{Model, Turn};
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
pub use writ_testkit::needs::installed;
use writ_testkit::process::Process;
use writ_testkit::{Reply, Value, Writ, eventually_some};

/// The first thing that the user says. It tells this conversation from a subagent's.
pub const PROMPT: &str = "Begin the errand.";
/// A host takes half a minute to start on an idle machine.
const PATIENCE: Duration = Duration::from_secs(400);

/// Shows that this thread, and all that it starts from now on, is in a new network namespace.
pub struct Offline(());

impl Offline {
    pub fn enter() -> Self {
        writ_testkit::keep_to_loopback();
        Self(())
    }

    /// An installed program as the agent's user, in its home. It is not told where writ or its instance is.
    pub fn command(&self, writ: &Writ, program: &str) -> Command {
        let mut command = writ.command_as(writ.agent, installed(program));
        let home = writ.home(writ.agent);
        command
            .env("PATH", format!("{}:/usr/bin:/bin", installed("node/bin").display()))
            .env_remove("WRIT_DIR");
        command.env("TMPDIR", home.mkdir("tmp").path("tmp")).current_dir(&home.root);
        command
    }
}

pub struct Host {
    model: Model,
    child: Child,
    log: PathBuf,
}

impl Host {
    pub fn start(writ: &Writ, model: Model, command: &mut Command) -> Self {
        let log = writ.scratch.join("host.log");
        let file = File::create(&log).unwrap();
        let child = command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap();
        Self { model, child, log }
    }

    /// For a host that is not driven through its input.
    pub fn start_alone(writ: &Writ, model: Model, command: &mut Command) -> Self {
        Self::start(writ, model, command.stdin(Stdio::null()))
    }

    pub fn process(&self) -> Process {
        Process::find(self.child.id()).expect("the host is running")
    }

    pub fn type_line(&mut self, line: &Value) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    /// All that it has printed.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned()
    }

    /// Waits for the next request of the conversation that began with `words`.
    #[track_caller]
    pub fn turn(&mut self, words: &str) -> Turn {
        let start = Instant::now();
        loop {
            if let Some(turn) = self.model.turn(words) {
                return turn;
            }
            let alive = self.child.try_wait().unwrap().is_none();
            assert!(alive && start.elapsed() < PATIENCE, "no request for {words:?}:\n{}", self.output());
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Has the model call a tool, and moves `turn` on to the request that holds the result.
    #[track_caller]
    pub fn use_tool(&mut self, turn: &mut Turn, tool: &str, arguments: Value) -> String {
        turn.ask(tool, &arguments);
        *turn = self.turn(&turn.opening);
        turn.result()
    }

    /// The same, for one of writ's tools.
    #[track_caller]
    pub fn call(&mut self, turn: &mut Turn, tool: &str, arguments: Value) -> Reply {
        self.use_tool(turn, tool, arguments);
        turn.reply()
    }

    /// Ends the conversation, waits for the host to exit, and returns what it printed.
    #[track_caller]
    pub fn finish(mut self, mut turn: Turn) -> String {
        turn.say("That is all.");
        self.wait();
        self.output()
    }

    #[track_caller]
    pub fn wait(&mut self) {
        eventually_some("the host exits", || self.child.try_wait().unwrap());
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let below = Process::find(self.child.id()).map(Process::descendants).unwrap_or_default();
            let _ = self.child.kill();
            below.into_iter().for_each(Process::kill);
            let _ = self.child.wait();
        }
    }
}
