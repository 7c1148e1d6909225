//! Hermes: the `mcp_servers` entry that `writ hermes-config` prints, and the rest of `writ connect hermes`.

use super::{Edits, Executable, yaml};
use crate::agent::mcp::Offer;
use crate::context::Context;
use anyhow::{Context as _, Result, bail, ensure};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use writ_protocol::report::{Mode, name_of};
use writ_protocol::text;

const PLUGIN: &str = "writ-hooks";
const FILES: [(&str, &str); 2] = [
    ("plugin.yaml", include_str!("../../../plugins/hermes/plugin.yaml")),
    ("__init__.py", include_str!("../../../plugins/hermes/__init__.py")),
];
/// By default Hermes waits 1.5 s for a server's tools, and then goes on without them.
const DISCOVERY: (&str, u64) = ("mcp_discovery_timeout", 30);

#[derive(clap::Args)]
pub struct Config {
    #[command(flatten)]
    pub offer: Offer,
    /// With `untrusted`, a Hermes that knows the setting asks before each call that changes something
    #[arg(long, value_parser = ["full", "untrusted"], default_value = "full")]
    trust: String,
}

impl Config {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let server = self.server(&Executable::this(context)?);
        let (discovery, servers) = (json!(DISCOVERY.1), json!({ "writ": server }));
        let lines =
            [yaml::entry(DISCOVERY.0, &discovery, 0), yaml::entry("mcp_servers", &servers, 0)].concat();
        context.show(&json!({ DISCOVERY.0: discovery, "mcp_servers": servers }), || {
            lines.iter().map(|line| text::visible_json(line) + "\n").collect()
        })
    }

    fn server(&self, writ: &Executable) -> Value {
        let Offer { mode, compat } = self.offer;
        let mut args = vec!["mcp".to_owned(), "--soft-errors".to_owned()];
        args.extend((mode != Mode::Full).then(|| ["--mode".to_owned(), name_of(mode)]).into_iter().flatten());
        args.extend(compat.into_iter().flat_map(|compat| ["--compat".to_owned(), name_of(compat)]));
        let tools: Vec<_> = writ_mcp_front::list(mode, compat).iter().map(|tool| tool.name).collect();
        let mut server = json!({ "command": writ.command, "args": args });
        if let Some(dir) = &writ.dir {
            server["env"] = json!({ "WRIT_DIR": dir });
        }
        server["trust"] = json!(self.trust);
        server["tools"] = json!({ "include": tools });
        server
    }
}

#[derive(clap::Args)]
pub struct Hermes {
    #[command(flatten)]
    pub config: Config,
    /// Connect this Hermes profile instead of the active one
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Block Hermes's own terminal and file tools while a job is open: a convenience, not a boundary
    #[arg(long)]
    guard: bool,
}

impl Hermes {
    pub fn edits(&self, root: &Path, writ: &Executable) -> Result<Edits> {
        let home = self.profile_home(root)?;
        let mut settings = writ.settings(self.config.offer.mode);
        settings["guard"] = json!(self.guard);
        let mut edits = Edits::default();
        edits.skill(&home)?;
        edits.plugin(&home.join("plugins").join(PLUGIN), &FILES, &settings)?;
        edits.edit(&home.join("config.yaml"), |old| self.configure(old, writ)).map_err(|error| {
            anyhow::anyhow!("{error:#}.\n`writ hermes-config` prints the lines to add by hand.")
        })?;
        Ok(edits)
    }

    fn profile_home(&self, root: &Path) -> Result<PathBuf> {
        let active = || std::fs::read_to_string(root.join("active_profile")).ok();
        let name = self.profile.clone().or_else(active).unwrap_or_default();
        if matches!(name.trim(), "" | "default") {
            return Ok(root.to_owned());
        }
        let home = root.join("profiles").join(name.trim());
        ensure!(
            home.is_dir(),
            "Hermes has no profile {}: {} is not there.",
            text::quote(name.trim()),
            home.display()
        );
        Ok(home)
    }

    fn configure(&self, old: &str, writ: &Executable) -> Result<String> {
        let config = yaml::parse(old)?;
        let mut new = yaml::set(old, &["mcp_servers", "writ"], &self.config.server(writ))?;
        if config[DISCOVERY.0].as_f64().is_none_or(|seconds| seconds < DISCOVERY.1 as f64) {
            new = yaml::set(&new, &[DISCOVERY.0], &json!(DISCOVERY.1))?;
        }
        let mut enabled = match &config["plugins"]["enabled"] {
            Value::Null => Vec::new(),
            Value::Array(names) => names.clone(),
            _ => bail!("`plugins.enabled` is not a list"),
        };
        if !enabled.contains(&json!(PLUGIN)) {
            enabled.push(json!(PLUGIN));
        }
        yaml::set(&new, &["plugins", "enabled"], &enabled.into()).context("the plugin cannot be enabled")
    }
}
