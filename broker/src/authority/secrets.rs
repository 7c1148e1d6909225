//! Custody of secrets: one private file each, outside the journal and its backups.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use writ_ipc::files;
use writ_protocol::job::{Job, Task};
use writ_protocol::secret::{self, MAX_VALUE, Receiver, SecretInfo, SecretValue, SshKey, Use};
use writ_protocol::{Code, Refusal, Timestamp, rules, text};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Stored {
    format: u32,
    pub info: SecretInfo,
    pub value: SecretValue,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renewal: Option<Renewal>,
}

/// What renews the access token of a sign-in. It never leaves the broker, but for the server that gave it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Renewal {
    pub refresh_token: SecretValue,
    pub ca: Option<String>,
    /// When the access token is to be renewed, and when it expires.
    pub due: Timestamp,
    pub expires_at: Timestamp,
}

/// Holds nothing in memory, so a rotated value is the one that the next step gets.
#[derive(Debug)]
pub struct Secrets {
    dir: PathBuf,
}

impl Secrets {
    pub fn open(dir: PathBuf) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(&dir).map_err(files::at(&dir))?;
        files::sync_parent(&dir)?;
        // A crash can leave a staged value behind, which `remove` would never find.
        for entry in fs::read_dir(&dir).map_err(files::at(&dir))? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "new") {
                files::remove(&path)?;
            }
        }
        Ok(Self { dir })
    }

    /// Sets or rotates a secret. With no `receivers`, keeps those that it has.
    pub fn set(
        &self,
        name: &str,
        value: SecretValue,
        receivers: Vec<String>,
        operator: u32,
        now: Timestamp,
    ) -> Result<SecretInfo, Refusal> {
        let info = self.next_generation(name, receivers, operator, now)?;
        self.store(info, value, None)
    }

    /// What a secret would be once `operator` has set it. Refuses if they may not.
    pub(super) fn next_generation(
        &self,
        name: &str,
        receivers: Vec<String>,
        operator: u32,
        now: Timestamp,
    ) -> Result<SecretInfo, Refusal> {
        let old = match self.read(name)? {
            Some(stored) => Some(owned(stored, operator)?.info),
            None => None,
        };
        if let Some(old) = &old {
            old.check_replaceable()?;
        }
        let receivers = match &old {
            Some(old) if receivers.is_empty() => old.receivers.clone(),
            _ => normalise(&receivers).map_err(invalid)?,
        };
        // Root rotating an operator's secret must not take it from that operator's grants.
        let (owner, generation) = old.map_or((operator, 1), |old| (old.owner, old.generation + 1));
        let name = name.to_owned();
        Ok(SecretInfo { name, owner, receivers, generation, set_at: now, login: None, disabled: false })
    }

    pub(super) fn store(
        &self,
        info: SecretInfo,
        value: SecretValue,
        renewal: Option<Renewal>,
    ) -> Result<SecretInfo, Refusal> {
        if !(1..=MAX_VALUE).contains(&value.expose().len()) || value.expose().contains('\0') {
            let most = text::size(MAX_VALUE as u64);
            return Err(invalid(format!("a secret is text with no NUL in it, from 1 byte to {most}")));
        }
        let stored = Stored { format: FORMAT, info, value, renewal };
        files::write_json(&self.path(&stored.info.name)?, &stored, 0o600).map_err(storage)?;
        Ok(stored.info)
    }

    /// One that cannot be read is listed as such, and hides no other.
    pub fn list(&self) -> Result<Vec<SecretInfo>, Refusal> {
        let mut all = Vec::new();
        for entry in fs::read_dir(&self.dir).map_err(files::at(&self.dir)).map_err(storage)? {
            let file = entry.map_err(storage)?.file_name();
            if let Some(name) = file.to_str().and_then(|file| file.strip_suffix(".json")) {
                match self.read(name) {
                    Ok(Some(stored)) => all.push(stored.info),
                    Ok(None) => {}
                    Err(_) => all.push(unreadable(name)),
                }
            }
        }
        all.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(all)
    }

    pub fn remove(&self, name: &str, operator: u32) -> Result<(), Refusal> {
        match self.existing(name) {
            // A damaged file names no owner, and would otherwise stay for good.
            Err(refusal) if refusal.code == Code::StorageUnavailable => {}
            stored => drop(owned(stored?, operator)?),
        }
        let path = self.path(name)?;
        files::remove(&path).and_then(|()| files::sync_parent(&path)).map_err(storage)
    }

    /// Makes a sign-in unusable. It is kept, so that it can be revoked.
    pub fn disable_login(&self, name: &str, operator: u32) -> Result<(), Refusal> {
        let mut stored = owned(self.existing(name)?, operator)?;
        if stored.info.login.is_none() {
            let message = format!("The secret `{name}` does not come from a sign-in.");
            let next = format!("Remove it with `writ secret rm {name}`.");
            return Err(Refusal::new(Code::InvalidParams, message, next));
        }
        stored.info.disabled = true;
        self.store(stored.info, stored.value, stored.renewal).map(drop)
    }

    /// The secrets that `task` uses, if each may go where the job would send it.
    pub fn release(
        &self,
        job: &Job,
        task: Task<'_>,
        approvers: &[u32],
        now: Timestamp,
    ) -> Result<BTreeMap<String, SecretValue>, Refusal> {
        let release = |(name, used): (&str, _)| {
            Ok((name.to_owned(), self.permitted(name, used, approvers, now)?.value))
        };
        secret::uses(job, task).into_iter().map(release).collect()
    }

    /// The same for its ssh key, if it has one.
    pub fn release_ssh_key(
        &self,
        task: Task<'_>,
        approvers: &[u32],
        now: Timestamp,
    ) -> Result<Option<SshKey>, Refusal> {
        let Some(name) = task.action().and_then(|action| action.reach.ssh.clone()) else { return Ok(None) };
        let Stored { info, value, .. } = self.permitted(&name, Use::Ssh, approvers, now)?;
        Ok(Some(SshKey { name, private: value, hosts: info.pinned_hosts() }))
    }

    pub(super) fn permitted(
        &self,
        name: &str,
        used: Use<'_>,
        approvers: &[u32],
        now: Timestamp,
    ) -> Result<Stored, Refusal> {
        let Some(stored) = self.read(name)? else {
            let receiver =
                if let Use::Ssh = used { "ssh://HOST --host-key FILE" } else { "ORIGIN_OR_PROGRAM" };
            let next = format!("Ask the operator to run `writ secret set {name} --for {receiver}`.");
            return Err(Refusal::new(Code::SecretUnavailable, format!("No secret `{name}` is set."), next));
        };
        stored.info.permit(&stored.value, used, approvers, now)?;
        Ok(stored)
    }

    fn path(&self, name: &str) -> Result<PathBuf, Refusal> {
        if !rules::is_name(name) {
            return Err(invalid("a secret's name is up to 64 letters, digits, `-`, `_` and `.`".to_owned()));
        }
        Ok(self.dir.join(format!("{name}.json")))
    }

    pub(super) fn read(&self, name: &str) -> Result<Option<Stored>, Refusal> {
        match files::read_versioned(&self.path(name)?, FORMAT) {
            Ok(stored) => Ok(Some(stored)),
            Err(error) => match error.kind() {
                io::ErrorKind::NotFound => Ok(None),
                // The parser's own message may quote the file.
                io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => Err(Refusal::new(
                    Code::StorageUnavailable,
                    format!("The file that holds the secret `{name}` is damaged."),
                    format!("The operator can run `writ secret rm {name}` and set it again."),
                )),
                _ => Err(storage(error)),
            },
        }
    }

    pub(super) fn existing(&self, name: &str) -> Result<Stored, Refusal> {
        let missing = format!("There is no secret {}.", text::quote(name));
        self.read(name)?
            .ok_or_else(|| Refusal::new(Code::NotFound, missing, "`writ secret list` shows them all."))
    }
}

fn unreadable(name: &str) -> SecretInfo {
    let (name, set_at) = (name.to_owned(), Timestamp::UNIX_EPOCH);
    SecretInfo { name, owner: 0, receivers: Vec::new(), generation: 0, set_at, login: None, disabled: false }
}

fn owned(stored: Stored, operator: u32) -> Result<Stored, Refusal> {
    let SecretInfo { name, owner, .. } = &stored.info;
    if operator != *owner && operator != 0 {
        let message = format!("The secret `{name}` belongs to uid {owner}.");
        return Err(Refusal::new(Code::NotPermitted, message, "Only its owner or root can change it."));
    }
    Ok(stored)
}

fn normalise(receivers: &[String]) -> Result<Vec<String>, String> {
    let parsed = receivers.iter().map(|receiver| receiver.parse()).collect::<Result<Vec<Receiver>, _>>()?;
    if !parsed
        .iter()
        .any(|receiver| matches!(receiver, Receiver::Origin(_) | Receiver::Program(_) | Receiver::Ssh(_)))
    {
        return Err("say who may receive the secret, with `--for ORIGIN_OR_PROGRAM`".to_owned());
    }
    Ok(parsed.iter().map(Receiver::to_string).collect())
}

fn invalid(why: String) -> Refusal {
    Refusal::new(Code::InvalidParams, format!("Nothing was changed: {why}."), "See `writ secret --help`.")
}

fn storage(error: io::Error) -> Refusal {
    Refusal::new(Code::StorageUnavailable, format!("{error}."), "The operator can run `writ doctor`.")
}
