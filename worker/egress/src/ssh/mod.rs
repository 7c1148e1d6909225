//! An ssh key that a step can use and cannot read.

mod agent;
mod host;

pub(crate) use agent::serve as serve_agent;
pub(crate) use host::check as check_host;

use ssh_key::{PrivateKey, PublicKey};
use writ_protocol::net::Endpoint;
use writ_protocol::secret::SshKey;

pub struct Key {
    /// That of its secret.
    name: String,
    private: PrivateKey,
    hosts: Vec<(Endpoint, PublicKey)>,
}

impl Key {
    pub fn new(key: &SshKey) -> Result<Self, String> {
        let unusable = |why: &str| format!("The secret `{}` cannot be used for ssh: {why}.", key.name);
        let host = |(host, public): &(Endpoint, String)| {
            Ok((
                host.clone(),
                PublicKey::from_openssh(public).map_err(|_| unusable("a host's key is damaged"))?,
            ))
        };
        Ok(Self {
            name: key.name.clone(),
            private: private_key(key.private.expose()).map_err(unusable)?,
            hosts: key.hosts.iter().map(host).collect::<Result<_, String>>()?,
        })
    }

    /// As in a `.pub` file, with no comment.
    pub fn public(&self) -> String {
        PublicKey::from(self.private.public_key().key_data().clone()).to_string()
    }
}

/// The error says what is wrong, and quotes nothing of `text`.
pub fn private_key(text: &str) -> Result<PrivateKey, &'static str> {
    match PrivateKey::from_openssh(text.trim()) {
        Ok(key) if key.is_encrypted() => {
            Err("it has a passphrase; `ssh-keygen -p -N '' -f COPY` takes that off")
        }
        Ok(key) if agent::sign(&key, b"", agent::RSA_SHA2_512).is_some() => Ok(key),
        Ok(_) => Err("it is not an Ed25519, ECDSA or RSA key of at least 2,048 bits"),
        Err(_) => Err(
            "it is not a private key in OpenSSH's format; `ssh-keygen -p -N '' -f COPY` converts an older one",
        ),
    }
}

/// Takes a string, which is its length and then its bytes, off the front of `fields`.
fn take<'a>(fields: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, rest) = fields.split_first_chunk()?;
    let (string, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
    *fields = rest;
    Some(string)
}
