//! A job whose one step runs any shell line, driven over MCP.

use std::cell::Cell;
use std::path::PathBuf;
use writ_testkit::{Mcp, Reply, Setup, Value, Writ, json, needs};

pub struct Shell {
    pub agent: Mcp,
    pub writ: Writ,
}

thread_local! {
    static THROUGH_THE_SHELL: Cell<bool> = const { Cell::new(false) };
}

/// Makes a further test of each function, in which its lines are commands in a draft's shell.
macro_rules! through_the_shell {
    ($($name:ident),* $(,)?) => {
        [$(writ_testkit::Test::new(module_path!(), concat!(stringify!($name), "_through_the_shell"), || $crate::shell::as_commands($name))),*]
    };
}
pub(crate) use through_the_shell;

pub fn as_commands(test: fn()) {
    THROUGH_THE_SHELL.set(true);
    let outcome = std::panic::catch_unwind(test);
    THROUGH_THE_SHELL.set(false);
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

pub fn is_through_the_shell() -> bool {
    THROUGH_THE_SHELL.get()
}

/// `top` goes among the job's own keys. `rest` continues the step, and may add tables.
pub fn job(top: &str, rest: &str) -> String {
    let step = "[steps.sh]\nrun = ['/bin/sh', '-ec', '{line}']\nparams.line = { type = 'string' }";
    let step = if is_through_the_shell() { "[shell]" } else { step };
    format!(
        "id = 'j'\ntitle = 't'\nworkspace = '.'\n{top}\n[checks.ok]\nrun = ['/bin/true']\n{step}\n{rest}\n"
    )
}

/// A program that every step can run with no `tools`.
pub fn system_program(name: &str) -> PathBuf {
    let found = ["/usr/local/bin", "/usr/bin", "/bin"].map(|it| PathBuf::from(it).join(name));
    let found = found.into_iter().find(|it| it.exists());
    needs::that(found.is_some(), &format!("needs `{name}` in /usr/bin"));
    found.unwrap()
}

/// One instance with separate uids where the test has root, and one in single-user mode.
pub fn each_mode(test: impl Fn(Writ)) {
    if needs::is_root() {
        test(Writ::start());
    }
    test(Setup { single_user: true, ..Setup::default() }.start());
}

impl Shell {
    #[track_caller]
    pub fn new(writ: Writ, top: &str, rest: &str) -> Self {
        writ.grant(&job(top, rest));
        Self::granted(writ)
    }

    #[track_caller]
    pub fn by_root(writ: Writ, top: &str, rest: &str) -> Self {
        writ.authorize(0, &writ.workspace.job_file(&job(top, rest)), true).ok();
        Self::granted(writ)
    }

    #[track_caller]
    pub fn granted(writ: Writ) -> Self {
        let mut agent = writ.mcp();
        agent.start("j").ok();
        Self { agent, writ }
    }

    #[track_caller]
    pub fn run(&mut self, line: &str) -> Reply {
        let id = self.send(line);
        let reply = self.agent.read(id);
        // The tests look for a step's changes in the workspace.
        if is_through_the_shell() && reply["changed"][0].is_string() {
            self.agent.verify("j").has("passed", true);
            self.agent.finish("j").has("state", "completed");
            self.agent.start("j").ok();
        }
        reply
    }

    /// Always runs: each call has a key of its own.
    pub fn send(&mut self, line: &str) -> u64 {
        if is_through_the_shell() {
            return self.agent.send_step(
                "j",
                "shell",
                json!({ "command": shlex::try_join(["exec", "/bin/sh", "-ec", line]).unwrap() }),
            );
        }
        let (params, key) = (json!({ "line": line }), writ_ipc::random::id('k'));
        self.agent
            .send("work_step", json!({ "job": "j", "step": "sh", "params": params, "key": key, "wait": 110 }))
    }

    /// Asserts success, and returns the output.
    #[track_caller]
    pub fn ok(&mut self, line: &str) -> String {
        self.run(line).ok().text("output").to_owned()
    }

    /// How the last execution ended, as its receipt has it.
    pub fn last_end(&self) -> Value {
        self.writ.receipts().pop().unwrap()["ran"]["end"].take()
    }

    #[track_caller]
    pub fn fails(&mut self, line: &str, words: &str) {
        self.run(line).has("outcome", "failed").says(words);
    }
}

/// The program in `probe.c`, and the line that lets a job run it.
pub fn probe() -> (String, String) {
    let program = writ_testkit::compile("probe", include_str!("probe.c"));
    (program.display().to_string(), format!("tools = [{:?}]", writ_testkit::tools()))
}
