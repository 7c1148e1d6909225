//! The hosts from which a project's packages come: those that its own settings name, or else the public ones.

use super::Project;
use std::path::Path;
use writ_operator::resolve::read_small;
use writ_protocol::net::Address;

#[derive(Default)]
pub struct Registry {
    /// As `net` has them.
    pub hosts: Vec<String>,
    /// What tells the package manager of it, since the owner's own settings are out of a step's sight.
    pub env: Option<(&'static str, String)>,
}

impl Registry {
    fn public(hosts: &[&str]) -> Self {
        Self { hosts: hosts.iter().map(|host| format!("{host}:443")).collect(), env: None }
    }

    /// `None` for a URL that holds a password, which must not go into a job file.
    fn at(url: &str, variable: &'static str) -> Option<Self> {
        Some(Self { hosts: vec![host_of(url)?], env: Some((variable, url.to_owned())) })
    }
}

fn host_of(url: &str) -> Option<String> {
    let address = Address::parse(url.trim_start_matches("sparse+")).filter(|_| !url.contains('@'))?;
    Some(address.origin.endpoint.to_string())
}

fn variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

/// The value of `key` in the first of these files that has a line `key = value`.
fn setting(files: &[&Path], key: &str) -> Option<String> {
    let in_file = |text: String| {
        let mut pairs = text.lines().filter_map(|line| line.split_once('='));
        pairs.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim().to_owned())
    };
    files.iter().find_map(|file| in_file(read_small(file).ok()?))
}

pub fn npm(project: &Project) -> Registry {
    let home = Path::new(&project.person.home);
    let url = variable(&["npm_config_registry", "NPM_CONFIG_REGISTRY"])
        .or_else(|| setting(&[&project.root.join(".npmrc"), &home.join(".npmrc")], "registry"));
    url.and_then(|url| Registry::at(&url, "npm_config_registry"))
        .unwrap_or_else(|| Registry::public(&["registry.npmjs.org"]))
}

pub fn pip(project: &Project) -> Registry {
    let home = Path::new(&project.person.home);
    let files = [&home.join(".config/pip/pip.conf"), &home.join(".pip/pip.conf"), Path::new("/etc/pip.conf")];
    let url = variable(&["PIP_INDEX_URL"]).or_else(|| setting(&files, "index-url"));
    url.and_then(|url| Registry::at(&url, "PIP_INDEX_URL"))
        .unwrap_or_else(|| Registry::public(&["pypi.org", "files.pythonhosted.org"]))
}

pub fn go(project: &Project) -> Registry {
    let file = Path::new(&project.person.home).join(".config/go/env");
    let proxies = variable(&["GOPROXY"]).or_else(|| setting(&[&file], "GOPROXY")).unwrap_or_default();
    let first = proxies.split([',', '|']).next().unwrap_or_default();
    let mut registry =
        Registry::at(first, "GOPROXY").unwrap_or_else(|| Registry::public(&["proxy.golang.org"]));
    registry.hosts.push("sum.golang.org:443".to_owned());
    registry
}

/// Cargo finds its own settings, in the project and in the copy of its home.
pub fn cargo(project: &Project) -> Registry {
    let directories = [project.root.join(".cargo"), project.place("CARGO_HOME", ".cargo")];
    let read = |directory: &std::path::PathBuf| {
        read_small(&directory.join("config.toml")).ok()?.parse::<toml::Table>().ok()
    };
    let (mut hosts, mut is_replaced) = (Vec::new(), false);
    for config in directories.iter().filter_map(read) {
        for (table, key) in [("source", "registry"), ("registries", "index")] {
            for entry in
                config.get(table).and_then(toml::Value::as_table).into_iter().flat_map(|all| all.values())
            {
                hosts.extend(entry.get(key).and_then(toml::Value::as_str).and_then(host_of));
                is_replaced |= entry.get("replace-with").is_some();
            }
        }
    }
    if !is_replaced {
        hosts.extend(Registry::public(&["index.crates.io", "static.crates.io"]).hosts);
    }
    hosts.sort();
    hosts.dedup();
    Registry { hosts, env: None }
}
