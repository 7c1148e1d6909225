//! A started job whose step `sh` runs any shell line.

use writ_testkit::*;

pub const ID: &str = "job";

pub struct Job(pub Mcp);

/// `settings` are the job file's first lines. `steps.sh.KEY` may be among them.
pub fn text(settings: &str) -> String {
    format!(
        "id = '{ID}'\ntitle = 'Test'\nworkspace = '.'\n{settings}\n\
         steps.sh.run = ['sh', '-ec', '{{line}}']\n\
         steps.sh.params.line = {{ type = 'string', max_length = 20000 }}\n\
         checks.ok.run = ['true']\n"
    )
}

impl Job {
    #[track_caller]
    pub fn start(writ: &Writ, settings: &str) -> Self {
        Self::start_in(writ, &writ.workspace, settings)
    }

    #[track_caller]
    pub fn start_in(writ: &Writ, workspace: &Workspace, settings: &str) -> Self {
        writ.grant_in(workspace, &text(settings));
        let mut agent = writ.mcp();
        agent.start(ID).ok();
        Self(agent)
    }

    #[track_caller]
    pub fn step(&mut self, step: &str, params: Value) -> Reply {
        self.0.step(ID, step, params)
    }

    #[track_caller]
    pub fn sh(&mut self, line: &str) -> Reply {
        self.step("sh", json!({ "line": line }))
    }

    pub fn send(&mut self, line: &str) -> u64 {
        self.0.send_step(ID, "sh", json!({ "line": line }))
    }

    /// Runs `line`, and then `meanwhile` before the step ends.
    #[track_caller]
    pub fn sh_while(&mut self, writ: &Writ, line: &str, meanwhile: impl FnOnce()) -> Reply {
        let call = self.send(&format!("{line}; sleep 4242 || true"));
        let sleeper = writ.worker("4242");
        meanwhile();
        sleeper.kill();
        self.0.read(call)
    }
}

/// Each discarded path of the latest execution, with the reason.
pub fn discarded(writ: &Writ) -> Vec<(String, String)> {
    let receipt = writ.receipts().pop().unwrap();
    let pair = |it: &Value| ["path", "reason"].map(|field| it[field].as_str().unwrap().to_owned()).into();
    receipt["ran"]["discarded"].as_array().unwrap().iter().map(pair).collect()
}

#[track_caller]
pub fn assert_discarded(writ: &Writ, expected: &[(&str, &str)]) {
    let found = discarded(writ);
    let fits = found.iter().zip(expected).all(|(it, (path, words))| it.0 == *path && it.1.contains(words));
    assert!(fits && found.len() == expected.len(), "{found:?} is not {expected:?}");
}

/// Makes a test for the installed mode and one for single-user mode.
pub fn in_both_modes(module: &str, name: &str, body: fn(&Writ)) -> [Test; 2] {
    [
        Test::new(module, name, move || {
            needs::root();
            body(&Writ::start());
        }),
        Test::new(module, &format!("{name}_in_single_user_mode"), move || {
            body(&Setup { single_user: true, ..Setup::default() }.start());
        }),
    ]
}
