//! A home for real Hermes, with a scripted model and nothing that goes online.

use crate::host::{Host, Offline, PROMPT, installed};
use crate::model::{Model, Turn};
use std::process::Command;
use writ_testkit::*;

#[derive(Clone, Copy)]
pub struct Version {
    program: &'static str,
    number: &'static str,
    /// The name of its tool for background processes.
    pub process: &'static str,
}

pub const OLDER: Version = Version { program: "hermes/bin/hermes", number: "0.19.0", process: "process" };
/// A third party's build. Its tests run only under `--ignored`.
pub const NEWER: Version =
    Version { program: "hermes-newer/bin/hermes", number: "0.22.2", process: "process_manage" };

impl Version {
    pub fn offline(self) -> Offline {
        installed(self.program);
        Offline::enter()
    }
}

/// One test for each version.
pub fn in_both_versions(module: &str, name: &str, test: fn(Version)) -> [Test; 2] {
    let newer = Test::new(module, &format!("{name}_in_newer_hermes"), move || test(NEWER));
    [Test::new(module, name, move || test(OLDER)), newer.long()]
}

pub struct Profile<'a> {
    writ: &'a Writ,
    version: Version,
    model: Model,
    folder: &'a str,
}

impl<'a> Profile<'a> {
    /// The CLI has these toolsets, and every other platform its usual ones.
    pub fn new(writ: &'a Writ, version: Version, folder: &'a str, toolsets: &str) -> Self {
        let model = Model::listen();
        let config = format!(
            "model: {{provider: custom, default: scripted, base_url: '{}', context_length: 1000000}}\n\
             platform_toolsets: {{cli: [{toolsets}]}}\n\
             tools: {{tool_search: {{enabled: 'off'}}}}\n\
             approvals: {{mode: 'off', cron_mode: approve}}\n\
             model_catalog: {{enabled: false}}\n\
             security: {{tirith_enabled: false, allow_lazy_installs: false}}\n\
             auxiliary: {{title_generation: {{enabled: false}}}}\n",
            model.url
        );
        let now = writ_ipc::clock::now().as_second();
        let checked = json!({ "ts": now, "behind": 0, "rev": null, "ver": version.number });
        let home = writ.home(writ.agent);
        home.write(format!("{folder}/config.yaml"), config)
            .write(format!("{folder}/.update_check"), checked.to_string());
        Self { writ, version, model, folder }
    }

    pub fn connect(self, flags: &[&str]) -> Self {
        self.writ.run_as(self.writ.agent, &[&["connect", "hermes", "--yes"], flags].concat()).ok();
        self
    }

    pub fn edit(self, change: impl FnOnce(String) -> String) -> Self {
        let (home, config) = (self.writ.home(self.writ.agent), format!("{}/config.yaml", self.folder));
        home.write(&config, change(home.read(&config)));
        self
    }

    pub fn command(&self, offline: &Offline) -> Command {
        let mut command = offline.command(self.writ, self.version.program);
        command.args(self.folder.strip_prefix(".hermes/profiles/").into_iter().flat_map(|name| ["-p", name]));
        command
    }

    pub fn chat(self, offline: &Offline) -> (Host, Turn) {
        let mut command = self.command(offline);
        self.start(command.args(["chat", "-Q", "-q", PROMPT]))
    }

    /// The same conversation, as a scheduled job of Hermes's own.
    pub fn cron(self, offline: &Offline) -> (Host, Turn) {
        let created = self.command(offline).args(["cron", "create", "every 1h", PROMPT]).run().ok().stdout;
        let id = created.split_once("Created job: ").unwrap().1.split_whitespace().next().unwrap();
        let mut command = self.command(offline);
        self.start(command.args(["cron", "run", id]))
    }

    pub fn start(self, command: &mut Command) -> (Host, Turn) {
        let mut host = Host::start_alone(self.writ, self.model, command);
        let turn = host.turn(PROMPT);
        (host, turn)
    }
}

/// Has the model call one of writ's tools.
#[track_caller]
pub fn call(host: &mut Host, turn: &mut Turn, tool: &str, arguments: Value) -> Reply {
    host.call(turn, &format!("mcp__writ__{tool}"), arguments)
}
