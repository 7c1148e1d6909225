//! Hermes: an MCP server, and a plugin of hooks that is also a terminal backend.

use super::{DETACH, Executable, has, other_servers, read};
use crate::agent::connect::formats::{Format, yaml};
use crate::agent::connect::record::Terminal;
use crate::agent::connect::setup::{Entry, Setup};
use crate::agent::connect::survey::Exposure;
use crate::agent::mcp::Offer;
use crate::context::Context;
use anyhow::{Result, ensure};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use writ_protocol::report::name_of;
use writ_protocol::text;

const CONFIG: &str = "config.yaml";
const PLUGIN: &str = "writ-hooks";
const FILES: [(&str, &str); 6] = [
    ("plugin.yaml", include_str!("../../../../plugins/hermes/plugin.yaml")),
    ("__init__.py", include_str!("../../../../plugins/hermes/__init__.py")),
    ("client.py", include_str!("../../../../plugins/hermes/client.py")),
    ("hooks.py", include_str!("../../../../plugins/hermes/hooks.py")),
    ("environment.py", include_str!("../../../../plugins/hermes/environment.py")),
    ("terminal.py", include_str!("../../../../plugins/hermes/terminal.py")),
];
/// By default Hermes waits 1.5 s for a server's tools, and then goes on without them.
const DISCOVERY: &str = "mcp_discovery_timeout";
const DISCOVERY_SECONDS: u64 = 30;
/// The name of the plugin's terminal backend. Where the plugin is not loaded, Hermes offers no terminal at all.
const BACKEND: &str = "writ";
/// In `.env`, this wins over `terminal.backend` in the gateway and in cron, and holds if `config.yaml` is broken.
const BACKEND_VARIABLE: &str = "TERMINAL_ENV";

/// The toolsets that the backend covers, each with its tools.
const COVERED: [(&str, &str); 3] = [
    ("terminal", "terminal and process"),
    ("file", "read_file, write_file, patch and search_files"),
    ("code_execution", "execute_code"),
];
/// The toolsets that reach the host's files or network whatever the backend is.
const UNCOVERED: [(&str, &str); 7] = [
    ("browser", "browser"),
    ("computer_use", "computer_use"),
    ("cronjob", "cronjob's scripts"),
    ("web", "web"),
    ("vision", "vision"),
    ("memory", "memory"),
    ("skills", "skills"),
];

#[derive(clap::Args)]
pub struct Config {
    #[command(flatten)]
    pub offer: Offer,
    /// With `untrusted`, a Hermes that knows the setting asks before each call that changes something
    #[arg(long, value_parser = ["full", "untrusted"], default_value = "full")]
    trust: String,
}

impl Default for Config {
    fn default() -> Self {
        Self { offer: Offer::default(), trust: "full".to_owned() }
    }
}

impl Config {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let server = self.server(&Executable::this(context)?);
        let (discovery, servers) = (json!(DISCOVERY_SECONDS), json!({ "writ": server }));
        let lines = [yaml::entry(DISCOVERY, &discovery, 0), yaml::entry("mcp_servers", &servers, 0)].concat();
        context.show(&json!({ DISCOVERY: discovery, "mcp_servers": servers }), || {
            lines.iter().map(|line| text::visible_json(line) + "\n").collect()
        })
    }

    fn server(&self, writ: &Executable) -> Value {
        let Offer { mode, compat } = self.offer;
        let mut server = writ.server(&["--soft-errors"], mode);
        if let (Some(compat), Some(args)) = (compat, server["args"].as_array_mut()) {
            args.extend([json!("--compat"), json!(name_of(compat))]);
        }
        let tools: Vec<_> = writ_mcp_front::list(mode, compat).iter().map(|tool| tool.name).collect();
        server["trust"] = json!(self.trust);
        server["tools"] = json!({ "include": tools });
        server
    }
}

#[derive(Default, clap::Args)]
pub struct Options {
    #[command(flatten)]
    pub config: Config,
    /// Connect this Hermes profile instead of the active one
    #[arg(long, value_name = "NAME")]
    pub profile: Option<String>,
    /// Block Hermes's own terminal and file tools while a job is open: a convenience, not a boundary
    #[arg(long, conflicts_with = "terminal")]
    guard: bool,
}

/// The directory of the profile with this name, or else of the active one.
pub fn profile_home(root: &Path, name: Option<&str>) -> Result<PathBuf> {
    let active = std::fs::read_to_string(root.join("active_profile")).unwrap_or_default();
    let name = name.unwrap_or(&active).trim();
    if matches!(name, "" | "default") {
        return Ok(root.to_owned());
    }
    let home = root.join("profiles").join(name);
    ensure!(home.is_dir(), "Hermes has no profile {}: {} is not there.", text::quote(name), home.display());
    Ok(home)
}

pub fn setup(home: &Path, writ: &Executable, options: &Options, terminal: Option<&Terminal>) -> Setup {
    let mut settings = writ.settings(options.config.offer.mode, terminal);
    settings["guard"] = json!(options.guard);
    let mut setup = Setup::new(home).plugin(&home.join("plugins").join(PLUGIN), &FILES, settings);

    let config = read(&home.join(CONFIG), Format::Yaml).unwrap_or_default();
    let is_patient = config[DISCOVERY].as_f64().is_some_and(|seconds| seconds >= DISCOVERY_SECONDS as f64);
    let discovery = if is_patient { config[DISCOVERY].clone() } else { json!(DISCOVERY_SECONDS) };
    let mut entries = vec![
        Entry::Own(&["mcp_servers", "writ"], options.config.server(writ)),
        Entry::Setting(&[DISCOVERY], discovery),
        Entry::Listed(&["plugins", "enabled"], PLUGIN.to_owned()),
        // This list wins over the other.
        Entry::Unlisted(&["plugins", "disabled"], PLUGIN.to_owned()),
    ];
    if let Some(terminal) = terminal {
        entries.push(Entry::Setting(&["terminal", "backend"], json!(BACKEND)));
        entries.push(Entry::Setting(&["terminal", "cwd"], json!(terminal.workspace)));
        let variable = Entry::Setting(&[BACKEND_VARIABLE], json!(BACKEND));
        setup = setup.config(home.join(".env"), Format::Dotenv, vec![variable]);
    }
    setup.config(home.join(CONFIG), Format::Yaml, entries)
}

pub fn exposure(home: &Path, has_terminal: bool) -> Result<Option<Exposure>> {
    let config = read(&home.join(CONFIG), Format::Yaml)?;
    let Some(server) = config["mcp_servers"].get("writ") else { return Ok(None) };
    let mut exposure = Exposure::default();
    if !has(&server["args"], DETACH) {
        exposure.faults.push("a new chat message can stop a running step".to_owned());
    }
    let is_enabled =
        has(&config["plugins"]["enabled"], PLUGIN) && !has(&config["plugins"]["disabled"], PLUGIN);
    if !is_enabled && home.join("plugins").join(PLUGIN).exists() {
        exposure.faults.push(format!("the plugin {PLUGIN} is disabled"));
    }
    let variable = &read(&home.join(".env"), Format::Dotenv)?[BACKEND_VARIABLE];
    let is_confined = config["terminal"]["backend"] == BACKEND && variable == BACKEND;
    if has_terminal && !is_confined {
        exposure
            .faults
            .push(format!("`terminal.backend` and {BACKEND_VARIABLE} in .env are not both `{BACKEND}`"));
    }

    let covered = if is_confined { &[][..] } else { &COVERED };
    for (toolset, tools) in covered.iter().chain(&UNCOVERED) {
        if !has(&config["agent"]["disabled_toolsets"], toolset) {
            exposure.around.push((*tools).to_owned());
        }
    }
    exposure.around.extend(other_servers(&config["mcp_servers"]));
    exposure.around.push("files that a chat attaches, shell hooks, and other plugins".to_owned());
    Ok(Some(exposure))
}
