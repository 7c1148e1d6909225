//! The part of the ssh agent's protocol (draft-miller-ssh-agent, and OpenSSH's PROTOCOL.agent) that uses a key.
//!
//! It signs two things: a login to a session that a pinned host has signed, and a digest in git's namespace.

use super::{Key, take};
use crate::Egress;
use signature::{Signer, Verifier};
use ssh_key::encoding::Encode;
use ssh_key::{HashAlg, PrivateKey, PublicKey, Signature};
use std::io;
use std::sync::Arc;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;

const FAILURE: u8 = 5;
const SUCCESS: u8 = 6;
const REQUEST_IDENTITIES: u8 = 11;
const IDENTITIES_ANSWER: u8 = 12;
const SIGN_REQUEST: u8 = 13;
const SIGN_RESPONSE: u8 = 14;
const EXTENSION: u8 = 27;
const RSA_SHA2_256: u32 = 2;
pub const RSA_SHA2_512: u32 = 4;
/// The number of the message with which a client logs in (RFC 4252).
const USERAUTH_REQUEST: u8 = 50;
/// How `ssh-keygen -Y sign -n git` begins what it signs (PROTOCOL.sshsig).
const FOR_GIT: &[u8] = b"SSHSIG\0\0\0\x03git";

const MAX_MESSAGE: u32 = 16 << 10;
const MAX_CLIENTS: usize = 64;

/// What one client has told the agent of its connection.
#[derive(Default)]
enum Binding {
    #[default]
    None,
    /// The id of a session with a pinned host.
    Session(Vec<u8>),
    /// It is with another host, or is forwarded to one. Nothing is signed for it any more.
    Refused,
}

pub(crate) async fn serve(egress: Arc<Egress>, listener: UnixListener) {
    let places = Arc::new(Semaphore::new(MAX_CLIENTS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let (Ok((client, _)), egress) = (listener.accept().await, egress.clone()) else { return };
        tokio::spawn(async move {
            let _ = converse(&egress, client).await;
            drop(place);
        });
    }
}

async fn converse(egress: &Egress, mut client: UnixStream) -> io::Result<()> {
    let (Some(key), mut binding) = (&egress.ssh, Binding::default()) else { return Ok(()) };
    loop {
        let length = client.read_u32().await?;
        if length > MAX_MESSAGE {
            return Ok(());
        }
        let mut request = vec![0; length as usize];
        client.read_exact(&mut request).await?;
        let reply = answer(key, &mut binding, &request).unwrap_or_else(|| vec![FAILURE]);
        if reply == [FAILURE] && request.first() == Some(&SIGN_REQUEST) {
            egress.ledger.warn(format!(
                "The key `{}` was not used. It logs in only to the hosts that it is bound to, with OpenSSH 8.9 or \
                 later and no forwarding, and signs only for git.",
                key.name
            ));
        }
        client.write_all(&string(&reply)).await?;
    }
}

/// `None` is a failure.
fn answer(key: &Key, binding: &mut Binding, request: &[u8]) -> Option<Vec<u8>> {
    let (&kind, mut fields) = request.split_first()?;
    let public = key.private.public_key().to_bytes().ok()?;
    match kind {
        REQUEST_IDENTITIES => Some(
            [&[IDENTITIES_ANSWER, 0, 0, 0, 1][..], &string(&public), &string(key.name.as_bytes())].concat(),
        ),
        EXTENSION if take(&mut fields)? == b"session-bind@openssh.com" => {
            let session = pinned_session(key, fields).filter(|_| matches!(binding, Binding::None));
            *binding = session.map_or(Binding::Refused, Binding::Session);
            matches!(binding, Binding::Session(_)).then(|| vec![SUCCESS])
        }
        SIGN_REQUEST => {
            let (wanted, data) = (take(&mut fields)?, take(&mut fields)?);
            let flags = u32::from_be_bytes(*fields.first_chunk()?);
            let is_allowed = match binding {
                Binding::None => data.starts_with(FOR_GIT),
                Binding::Session(id) => data.starts_with(&[string(id), vec![USERAUTH_REQUEST]].concat()),
                Binding::Refused => false,
            };
            let signature = (is_allowed && wanted == public).then(|| sign(&key.private, data, flags))??;
            Some([vec![SIGN_RESPONSE], string(&signature.encode_vec().ok()?)].concat())
        }
        _ => None,
    }
}

/// The session's id, if a pinned host has signed it and the client will log in there itself.
fn pinned_session(key: &Key, mut fields: &[u8]) -> Option<Vec<u8>> {
    let (host, session, signature) = (take(&mut fields)?, take(&mut fields)?, take(&mut fields)?);
    let (host, signature) = (PublicKey::from_bytes(host).ok()?, Signature::try_from(signature).ok()?);
    let is_pinned = key.hosts.iter().any(|(_, pinned)| pinned.key_data() == host.key_data());
    let is_forwarded = fields != [0];
    (is_pinned && !is_forwarded && host.key_data().verify(session, &signature).is_ok())
        .then(|| session.to_vec())
}

pub fn sign(key: &PrivateKey, data: &[u8], flags: u32) -> Option<Signature> {
    match key.key_data().rsa() {
        None => key.try_sign(data).ok(),
        Some(rsa) if flags & RSA_SHA2_512 != 0 => (rsa, Some(HashAlg::Sha512)).try_sign(data).ok(),
        Some(rsa) if flags & RSA_SHA2_256 != 0 => (rsa, Some(HashAlg::Sha256)).try_sign(data).ok(),
        Some(_) => None,
    }
}

/// The bytes after their length.
fn string(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

#[cfg(test)]
mod tests {
    use super::*;
    use ssh_key::private::Ed25519Keypair;
    use writ_protocol::net::Endpoint;

    #[test]
    fn only_a_login_to_a_pinned_session_and_a_digest_for_git_are_signed() {
        let [private, host, stranger] =
            [1, 2, 3].map(|seed| PrivateKey::from(Ed25519Keypair::from_seed(&[seed; 32])));
        let hosts = vec![(Endpoint::parse("a:22").unwrap(), host.public_key().clone())];
        let key = Key { name: "k".into(), private, hosts };
        let public = |key: &PrivateKey| string(&key.public_key().to_bytes().unwrap());
        let bind = |claimed, signer, forwarded| {
            let signature = string(&sign(signer, b"session", 0).unwrap().encode_vec().unwrap());
            let name = string(b"session-bind@openssh.com");
            [vec![EXTENSION], name, public(claimed), string(b"session"), signature, vec![forwarded]].concat()
        };
        let signs = |bindings: &[Vec<u8>], data: &[u8]| {
            let mut binding = Binding::default();
            bindings.iter().for_each(|request| drop(answer(&key, &mut binding, request)));
            answer(
                &key,
                &mut binding,
                &[vec![SIGN_REQUEST], public(&key.private), string(data), vec![0; 4]].concat(),
            )
            .is_some()
        };
        let login = |session: &[u8]| [string(session), vec![USERAUTH_REQUEST]].concat();
        assert!(signs(&[bind(&host, &host, 0)], &login(b"session")) && signs(&[], FOR_GIT));

        assert!(!signs(&[bind(&host, &host, 0)], &login(b"another")) && !signs(&[], b"SSHSIG\0\0\0\x04file"));
        let forwarded = vec![bind(&host, &host, 1), bind(&host, &host, 0)];
        for bindings in
            [vec![], vec![bind(&stranger, &stranger, 0)], vec![bind(&host, &stranger, 0)], forwarded.clone()]
        {
            assert!(!signs(&bindings, &login(b"session")));
        }
        assert!(!signs(&forwarded, FOR_GIT));
    }
}
