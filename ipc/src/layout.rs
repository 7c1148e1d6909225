//! Where an instance keeps what, and whose each place is.

use crate::{files, namespace};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use writ_protocol::instance::Instance;
use writ_protocol::keys::KeyRing;
use writ_protocol::passkey::Passkeys;
use writ_protocol::{Code, Refusal};

/// The directory of the installed instance.
pub const INSTALLED: &str = "/var/lib/writ";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    root: PathBuf,
}

impl Layout {
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    /// The instance in `WRIT_DIR`, or else the installed one.
    pub fn from_env() -> Self {
        Self::new(std::env::var_os("WRIT_DIR").filter(|dir| !dir.is_empty()).unwrap_or(INSTALLED.into()))
    }

    /// Root's, mode 0755.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Root's, mode 0644.
    pub fn instance_file(&self) -> PathBuf {
        self.root.join("instance.json")
    }

    /// Root's, mode 0640 with the broker's group: the job that delivers notifications.
    pub fn notifier_file(&self) -> PathBuf {
        self.root.join("notifier.json")
    }

    /// The issuer's, mode 0700: the signing key and the record of what it signed.
    pub fn issuer_private(&self) -> PathBuf {
        self.root.join("issuer")
    }

    /// The issuer's, mode 0755: its socket and public keys.
    pub fn issuer_public(&self) -> PathBuf {
        self.root.join("issuer-public")
    }

    /// The broker's, mode 0700: the journal, the receipt key, secrets and output.
    pub fn broker_private(&self) -> PathBuf {
        self.root.join("broker")
    }

    /// The broker's, mode 0755: its sockets and public keys.
    pub fn broker_public(&self) -> PathBuf {
        self.root.join("broker-public")
    }

    /// Root's, mode 0700: views, caches and plans.
    pub fn launcher_private(&self) -> PathBuf {
        self.root.join("launcher")
    }

    pub fn issuer_socket(&self) -> PathBuf {
        self.issuer_public().join("issuer.sock")
    }

    pub fn operator_socket(&self) -> PathBuf {
        self.broker_public().join("operator.sock")
    }

    pub fn agent_socket(&self) -> PathBuf {
        self.broker_public().join("agent.sock")
    }

    pub fn signing_key(&self) -> PathBuf {
        self.issuer_private().join("signing-key.pem")
    }

    pub fn issuer_keys_file(&self) -> PathBuf {
        self.issuer_public().join("keys.json")
    }

    pub fn passkeys_file(&self) -> PathBuf {
        self.issuer_public().join("passkeys.json")
    }

    pub fn receipt_key(&self) -> PathBuf {
        self.broker_private().join("receipt-key.pem")
    }

    pub fn receipt_keys_file(&self) -> PathBuf {
        self.broker_public().join("keys.json")
    }

    pub fn journal(&self) -> PathBuf {
        self.broker_private().join("journal.db")
    }

    /// Whether this is all that a container was given of an instance: the agent's socket, without `instance.json`.
    pub fn is_socket_only(&self) -> bool {
        !self.instance_file().exists() && self.agent_socket().exists()
    }

    /// What this process sees in place of one of the instance's uids. That differs in a user namespace below the
    /// instance's own, which shows in who seems to own the broker's directory.
    pub fn uid_here(&self, instance: &Instance, uid: u32) -> u32 {
        match self.broker_public().metadata() {
            Ok(directory) if directory.uid() != instance.broker().uid => namespace::uid_here(uid),
            _ => uid,
        }
    }

    pub fn instance(&self) -> Result<Instance, Refusal> {
        files::read_versioned(&self.instance_file(), Instance::FORMAT)
            .map_err(|error| self.unreadable(&error))
    }

    pub fn issuer_keys(&self) -> Result<KeyRing, Refusal> {
        files::read_versioned(&self.issuer_keys_file(), KeyRing::FORMAT)
            .map_err(|error| self.unreadable(&error))
    }

    pub fn receipt_keys(&self) -> Result<KeyRing, Refusal> {
        files::read_versioned(&self.receipt_keys_file(), KeyRing::FORMAT)
            .map_err(|error| self.unreadable(&error))
    }

    pub fn passkeys(&self) -> Result<Passkeys, Refusal> {
        match files::read_versioned(&self.passkeys_file(), Passkeys::FORMAT) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Ok(Passkeys { format: Passkeys::FORMAT, passkeys: Vec::new() })
            }
            read => read.map_err(|error| self.unreadable(&error)),
        }
    }

    pub fn how_to_start(&self) -> String {
        if self.is_socket_only() {
            "The operator can start writ on the machine that this socket is mounted from. A new broker has a new \
             socket, so mount its directory rather than the socket itself."
                .to_owned()
        } else if self.root != Path::new(INSTALLED) {
            format!("The operator can start it with `writ up --dir {}`.", self.root.display())
        } else if self.instance_file().exists() {
            "The operator can start it with `sudo systemctl start writ-issuer writ-broker`.".to_owned()
        } else {
            "Install it with `sudo writ install --agent USER`, or run `writ up --dir DIR` and set WRIT_DIR=DIR."
                .to_owned()
        }
    }

    fn unreadable(&self, error: &io::Error) -> Refusal {
        if error.kind() == io::ErrorKind::NotFound {
            let message = format!("No writ instance has been started in {}.", self.root.display());
            return Refusal::new(Code::StorageUnavailable, message, self.how_to_start());
        }
        Refusal::new(Code::StorageUnavailable, format!("{error}."), "The operator can run `writ doctor`.")
    }
}
