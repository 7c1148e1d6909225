//! Telling ssh and git, inside the sandbox, of the agent that has the step's key and of the hosts that are pinned.

use super::WALL;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::{DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use writ_jailer::sandbox::loopback::SSH_AGENT;
use writ_jailer::sandbox::wall::Wall;
use writ_protocol::Refusal;
use writ_protocol::net::Endpoint;

/// A pin is of a key, so the host is not to show a certificate in its place.
const CONFIG: &str = "BatchMode yes\nStrictHostKeyChecking yes\nCheckHostIP no\nUpdateHostKeys no\n\
    HostKeyAlgorithms -*-cert-*\n";

/// All of an ssh key that its step may know.
#[derive(Clone, Serialize, Deserialize)]
pub struct SshSetup {
    pub public_key: String,
    /// Each with one of its own keys.
    pub hosts: Vec<(Endpoint, String)>,
}

impl SshSetup {
    /// `git commit -S` then signs with the key, unless the job gives git settings of its own in this way.
    pub(super) fn add_variables(&self, env: &mut BTreeMap<String, String>) {
        env.insert("SSH_AUTH_SOCK".to_owned(), SSH_AGENT.to_owned());
        if !env.contains_key("GIT_CONFIG_COUNT") {
            let signing_key = format!("key::{}", self.public_key);
            let variables = [
                ("GIT_CONFIG_COUNT", "2"),
                ("GIT_CONFIG_KEY_0", "gpg.format"),
                ("GIT_CONFIG_VALUE_0", "ssh"),
                ("GIT_CONFIG_KEY_1", "user.signingkey"),
                ("GIT_CONFIG_VALUE_1", &signing_key),
            ];
            env.extend(variables.map(|(name, value)| (name.to_owned(), value.to_owned())));
        }
    }

    pub(super) fn write_files(&self, home: &Path) -> Result<(), Refusal> {
        let known_hosts: String =
            self.hosts.iter().map(|(host, key)| format!("{} {key}\n", host.as_known_host())).collect();
        let directory = home.join(".ssh");
        let write = || {
            DirBuilder::new().mode(0o700).create(&directory)?;
            File::create_new(directory.join("known_hosts"))?.write_all(known_hosts.as_bytes())?;
            File::create_new(directory.join("config"))?.write_all(CONFIG.as_bytes())
        };
        let remedy = "A job with `ssh` can show neither the home directory nor its `.ssh`.";
        write().map_err(Wall { remedy, ..WALL }.cannot("write the step's own ~/.ssh"))
    }
}
