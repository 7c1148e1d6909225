//! OpenClaw: a plugin of native tools, which is also a sandbox backend.

use super::{Executable, has, other_servers, pi, read};
use crate::agent::connect::formats::Format;
use crate::agent::connect::record::Record;
use crate::agent::connect::setup::{Entry, Key, Setup};
use crate::agent::connect::survey::Exposure;
use crate::agent::connect::user::variable;
use anyhow::{Context, Result};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use writ_protocol::report::Mode;

const FOLDER: &str = "writ";
const FILES: [(&str, &str); 5] = [
    ("package.json", include_str!("../../../../plugins/openclaw/package.json")),
    ("openclaw.plugin.json", include_str!("../../../../plugins/openclaw/openclaw.plugin.json")),
    ("index.js", include_str!("../../../../plugins/openclaw/index.js")),
    ("terminal.js", include_str!("../../../../plugins/openclaw/terminal.js")),
    pi::CLIENT,
];

/// The configuration, if the environment names one. The record keeps it, since sudo and the doctor lose the variable.
pub fn config_from_environment() -> Option<PathBuf> {
    std::path::absolute(variable("OPENCLAW_CONFIG_PATH")?).ok()
}

fn config_file(home: &Path, record: &Record) -> PathBuf {
    record.config.clone().or_else(config_from_environment).unwrap_or_else(|| home.join("openclaw.json"))
}

/// Every session runs in the plugin's sandbox, and `exec` has no way out of it.
fn terminal_settings() -> [(Key, Value); 5] {
    [
        (&["agents", "defaults", "sandbox", "mode"], json!("all")),
        (&["agents", "defaults", "sandbox", "backend"], json!("writ")),
        (&["agents", "defaults", "sandbox", "workspaceAccess"], json!("rw")),
        (&["tools", "exec", "host"], json!("sandbox")),
        (&["tools", "elevated", "enabled"], json!(false)),
    ]
}

pub fn setup(home: &Path, writ: &Executable, mode: Mode, record: &Record) -> Result<Setup> {
    let terminal = record.terminal.as_ref();
    let (folder, file) = (home.join(FOLDER), config_file(home, record));
    let config = read(&file, Format::Json).context("Nothing was changed")?;
    let entries = entries(&config, &folder.to_string_lossy(), terminal.is_some());
    Ok(Setup::new(home).plugin(&folder, &FILES, writ.settings(mode, terminal)).config(
        file,
        Format::Json,
        entries,
    ))
}

fn entries(config: &Value, folder: &str, has_terminal: bool) -> Vec<Entry> {
    let restricts = |section: &Value| section["allow"].as_array().is_some_and(|allowed| !allowed.is_empty());
    let allowed = |key: Key| Entry::Allowed(key, "writ".to_owned());
    // OpenClaw refuses `allow` and `alsoAllow` side by side.
    let offered = |section: &Value, allow: Key, also_allow: Key| {
        if restricts(section) { allowed(allow) } else { Entry::Listed(also_allow, "writ".to_owned()) }
    };
    let mut entries = vec![
        Entry::Listed(&["plugins", "load", "paths"], folder.to_owned()),
        Entry::Own(&["plugins", "entries", "writ", "enabled"], json!(true)),
        Entry::Unlisted(&["plugins", "deny"], "writ".to_owned()),
    ];
    // Starting an allowlist would switch every other plugin off.
    if restricts(&config["plugins"]) {
        entries.push(allowed(&["plugins", "allow"]));
    }
    entries.push(offered(&config["tools"], &["tools", "allow"], &["tools", "alsoAllow"]));
    if has_terminal {
        entries.extend(terminal_settings().map(|(key, value)| Entry::Setting(key, value)));
        entries.push(offered(
            &config["tools"]["sandbox"]["tools"],
            &["tools", "sandbox", "tools", "allow"],
            &["tools", "sandbox", "tools", "alsoAllow"],
        ));
    }
    entries
}

pub fn exposure(home: &Path, record: &Record) -> Result<Option<Exposure>> {
    let has_terminal = record.terminal.is_some();
    let config = read(&config_file(home, record), Format::Json)?;
    if !has(&config["plugins"]["load"]["paths"], &home.join(FOLDER).to_string_lossy()) {
        return Ok(None);
    }
    let mut exposure = Exposure::default();
    if config["plugins"]["entries"]["writ"]["enabled"] != true || has(&config["plugins"]["deny"], "writ") {
        exposure.faults.push("the plugin is disabled".to_owned());
    }
    let mut is_confined = has_terminal;
    for (key, value) in terminal_settings() {
        if has_terminal && *key.iter().fold(&config, |section, name| &section[name]) != value {
            exposure.faults.push(format!("`{}` is not {value}", key.join(".")));
            is_confined = false;
        }
    }
    if !is_confined {
        exposure.around.push("exec, process, read, write, edit and apply_patch".to_owned());
    }
    for (name, agent) in config["agents"]["entries"].as_object().into_iter().flatten() {
        if is_confined && (agent["sandbox"].is_object() || agent["tools"]["exec"]["host"].is_string()) {
            exposure
                .around
                .push(format!("perhaps exec and the file tools of `{name}`, which has settings of its own"));
        }
    }
    exposure
        .around
        .push("the web, browser, message, memory and session tools, hooks, and other plugins".to_owned());
    exposure.around.extend(other_servers(&config["mcp"]["servers"]));
    Ok(Some(exposure))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allowlists_are_extended_but_never_started() {
        let lists = |config: Value| {
            let named = entries(&config, "/p", false).into_iter().filter_map(|entry| match entry {
                Entry::Listed(key, item) | Entry::Allowed(key, item) if item == "writ" => Some(key.join(".")),
                _ => None,
            });
            named.collect::<Vec<_>>()
        };
        assert_eq!(lists(json!({ "plugins": { "allow": [] } })), ["tools.alsoAllow"]);
        let restricted = json!({ "plugins": { "allow": ["a"] }, "tools": { "allow": ["read"] } });
        assert_eq!(lists(restricted), ["plugins.allow", "tools.allow"]);
    }
}
