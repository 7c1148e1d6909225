//! Typing what the manual says into a real shell.

use writ_testkit::*;

const PROMPT: &str = "status of the last command: ";

pub fn page(name: &str) -> String {
    std::fs::read_to_string(std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(name)).unwrap()
}

/// An interactive bash that knows nothing of writ but where its executable is.
pub struct Shell(Terminal);

impl Shell {
    pub fn open(writ: &Writ) -> Self {
        let (bash, prompt) = (needs::program("bash"), format!("PS1={PROMPT}$? $ "));
        let arguments = ["-u", "WRIT_DIR", &prompt, bash.to_str().unwrap(), "--norc", "--noediting", "-i"];
        let mut terminal = writ.terminal_as(writ.operator, needs::program("env"), &arguments);
        terminal.expect(PROMPT).expect("$ ");
        Self(terminal)
    }

    /// Types `line` and the answers to its questions. Returns what it printed, once it has ended with `status`.
    #[track_caller]
    pub fn run(&mut self, line: &str, answers: &[(&str, &str)], status: u8) -> String {
        let before = self.0.screen().len();
        self.0.enter(line);
        for (question, answer) in answers {
            self.0.expect(question).enter(answer);
        }
        let printed = self.0.expect(PROMPT).expect("$ ").screen().split_off(before);
        assert!(printed.contains(&format!("{PROMPT}{status} $ ")), "not status {status}:\n{printed}");
        printed
    }

    /// Waits until the `writ up` that it has started in the background is ready.
    pub fn await_instance(&mut self) -> Instance {
        let mut instance = Instance(self.0.process().children());
        eventually("the instance says `ready`", || self.0.screen().contains("ready /"));
        instance.0 = self.0.process().descendants();
        instance
    }
}

/// Ends the instance if the test fails first. It is the shell's child, so the kit does not know of it.
pub struct Instance(pub Vec<process::Process>);

impl Drop for Instance {
    fn drop(&mut self) {
        for process in &self.0 {
            process.signal(rustix::process::Signal::KILL);
        }
    }
}
