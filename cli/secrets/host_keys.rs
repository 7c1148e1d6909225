//! `--host-key`: pinning the hosts that an ssh key is bound to.

use anyhow::{Context as _, Result, ensure};
use ssh_key::PublicKey;
use std::collections::BTreeSet;
use std::path::PathBuf;
use writ_operator::resolve::read_small;
use writ_protocol::net::Endpoint;
use writ_protocol::secret::Receiver;

/// `receivers`, with the keys in `files` in place of any that its ssh hosts had.
pub fn pin(receivers: Vec<String>, files: &[PathBuf]) -> Result<Vec<String>> {
    let mut receivers: Vec<Receiver> = receivers.iter().flat_map(|receiver| receiver.parse()).collect();
    let ssh_host =
        |receiver: &Receiver| if let Receiver::Ssh(host) = receiver { Some(host.clone()) } else { None };
    let hosts: Vec<Endpoint> = receivers.iter().filter_map(ssh_host).collect();
    ensure!(
        files.is_empty() || !hosts.is_empty(),
        "Nothing was stored: --host-key goes with `--for ssh://HOST`."
    );
    if !files.is_empty() {
        receivers.retain(|receiver| !matches!(receiver, Receiver::HostKey(..)));
    }
    for file in files {
        let text = read_small(file).with_context(|| format!("cannot read {}", file.display()))?;
        let keys: Vec<_> = text.lines().filter_map(entry).collect();
        ensure!(!keys.is_empty(), "Nothing was stored: {} holds no public key.", file.display());
        // A file that is about one host is about this one, by whatever name it was scanned.
        let is_about_one =
            hosts.len() == 1 && keys.iter().map(|(names, _)| names).collect::<BTreeSet<_>>().len() == 1;
        for host in &hosts {
            let is_its = |names: &str| {
                is_about_one || names.is_empty() || names.split(',').any(|name| name == host.as_known_host())
            };
            let its = keys.iter().filter(|(names, _)| is_its(names));
            receivers.extend(its.map(|(_, key)| Receiver::HostKey(host.clone(), key.clone())));
        }
    }
    for host in &hosts {
        ensure!(
            receivers
                .iter()
                .any(|receiver| matches!(receiver, Receiver::HostKey(pinned, _) if pinned == host)),
            "Nothing was stored: no key is pinned for {host}. Give --host-key a copy of its /etc/ssh/ssh_host_ed25519_key.pub, \
             or what `ssh-keyscan -p {} {}` prints.",
            host.port,
            host.host
        );
    }
    Ok(receivers.iter().map(Receiver::to_string).collect())
}

/// The hosts' names and the key, from a line of a `.pub` file, which has no names, or of `known_hosts`.
fn entry(line: &str) -> Option<(&str, String)> {
    let line =
        Some(line.trim_start_matches('\u{feff}').trim()).filter(|line| !line.starts_with(['#', '@']))?;
    let read = |text: &str| {
        Some(PublicKey::from(PublicKey::from_openssh(text).ok()?.key_data().clone()).to_string())
    };
    match read(line) {
        Some(key) => Some(("", key)),
        None => {
            line.split_once(char::is_whitespace).and_then(|(names, rest)| Some((names, read(rest.trim())?)))
        }
    }
}
