//! Secrets, and what may be said about them.

mod binding;
mod program;

pub use binding::{Receiver, Use, uses};
pub(crate) use program::step_faults;

use crate::net::Endpoint;
use crate::{Code, Refusal, Timestamp};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

/// Seconds that a credential from a browser sign-in lasts, at most.
pub const LOGIN_LIFETIME: u64 = 30 * 86_400;
/// Seconds before a secret's expiry from which writ warns.
pub const EXPIRY_WARNING: u64 = 7 * 86_400;

/// The longest value, in bytes.
pub const MAX_VALUE: usize = 16 << 10;

/// By name.
pub type Secrets = std::collections::BTreeMap<String, SecretValue>;

/// Wiped when dropped, and never printed.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecretValue(Zeroizing<String>);

impl SecretValue {
    pub fn new(value: String) -> Self {
        Self(Zeroizing::new(value))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl std::fmt::Debug for SecretValue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("[secret]")
    }
}

/// All about a secret but its value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SecretInfo {
    pub name: String,
    /// The operator who set it. Only a grant that this uid or root approved can use it.
    pub owner: u32,
    /// Each is a [`Receiver`]: origins and programs, and what a job may add to them.
    pub receivers: Vec<String>,
    /// From 1. It is 0 when the stored secret cannot be read.
    pub generation: u64,
    pub set_at: Timestamp,
    pub login: Option<Login>,
    /// Signed out, and kept only until the server confirms the revocation.
    pub disabled: bool,
}

impl SecretInfo {
    /// Replacing a credential that is signed out would lose the only means of revoking it.
    pub fn check_replaceable(&self) -> Result<(), Refusal> {
        let name = &self.name;
        let message = format!("The secret `{name}` is signed out, but its revocation is not confirmed.");
        let next =
            format!("Run `writ secret logout {name}` again, or give it up with `writ secret rm {name}`.");
        if self.disabled { Err(Refusal::new(Code::Conflict, message, next)) } else { Ok(()) }
    }
}

/// Where a credential from a browser sign-in came from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Login {
    pub client_id: String,
    pub authorize_url: String,
    pub token_url: String,
    pub revoke_url: Option<String>,
    pub scopes: Vec<String>,
    pub expires_at: Timestamp,
    /// Its access token is renewed, until `expires_at`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub refresh: bool,
    /// The name of the secret with which the client proves itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client_secret: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lapse: Option<Lapse>,
}

/// The server has refused to renew a sign-in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lapse {
    pub since: Timestamp,
    pub cause: String,
}

/// The end of a sign-in, at which the broker exchanges the browser's code for the credential.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Redemption {
    pub name: String,
    pub receivers: Vec<String>,
    pub login: Login,
    pub code: SecretValue,
    pub verifier: SecretValue,
    pub redirect_url: String,
    /// PEM certificates to trust for the server, in place of the system's.
    pub ca: Option<String>,
}

/// A private key, and the hosts for which it may be used.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SshKey {
    pub name: String,
    pub private: SecretValue,
    /// Each with one of its own keys, as OpenSSH writes a public key.
    pub hosts: Vec<(Endpoint, String)>,
}
