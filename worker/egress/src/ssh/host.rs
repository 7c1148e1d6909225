//! Holding a connection to a bound host to that host's pinned keys, whatever the step has told its client.
//!
//! A server shows its key before anything is encrypted (RFC 4253). That it owns the key is for the client and the
//! agent to verify.

use super::{Key, take};
use crate::ledger::Ledger;
use crate::policy;
use ssh_key::{HashAlg, PublicKey};
use std::io;
use tokio::io::Interest;
use tokio::net::TcpStream;

/// The most that a server may send before its key.
const MAX_GREETING: usize = 128 << 10;
/// The numbers of the messages in which the methods of key exchange carry the host's key first.
const KEY_EXCHANGE_REPLIES: [u8; 2] = [31, 33];

/// Passes on what the server at `to` says until it has shown its key, and fails unless that is pinned.
pub(crate) async fn check(
    key: &Key,
    to: &str,
    ledger: &Ledger,
    server: &TcpStream,
    client: &TcpStream,
    count: impl Fn(usize) -> io::Result<()>,
) -> io::Result<()> {
    let pinned: Vec<_> = key.hosts.iter().filter(|(host, _)| host.to_string() == to).collect();
    if pinned.is_empty() {
        return Ok(());
    }
    let mut greeting = Vec::new();
    loop {
        let start = greeting.len();
        let mut chunk = [0; 16 << 10];
        let length =
            server.async_io(Interest::READABLE, || Ok(rustix::io::read(server, &mut chunk)?)).await?;
        count(length)?;
        greeting.extend_from_slice(&chunk[..length]);
        match host_key(&greeting) {
            Some(shown) if pinned.iter().any(|(_, pinned)| pinned.key_data() == shown.key_data()) => {
                return pass_on(&greeting[start..], client).await;
            }
            Some(shown) => {
                let why = format!(
                    "its host key is {}, which is not the one that is pinned. If it was changed on purpose, the \
                     operator can run `writ secret set {} --host-key FILE`",
                    shown.fingerprint(HashAlg::Sha256),
                    key.name
                );
                ledger.deny(&policy::denial(to, &why, None));
                return Err(io::ErrorKind::PermissionDenied.into());
            }
            None if length == 0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            None if greeting.len() > MAX_GREETING => {
                ledger.deny(&policy::denial(to, "it has shown no ssh host key", None));
                return Err(io::ErrorKind::PermissionDenied.into());
            }
            None => pass_on(&greeting[start..], client).await?,
        }
    }
}

async fn pass_on(mut bytes: &[u8], client: &TcpStream) -> io::Result<()> {
    while !bytes.is_empty() {
        let write = || Ok(rustix::net::send(client, bytes, rustix::net::SendFlags::NOSIGNAL)?);
        bytes = &bytes[client.async_io(Interest::WRITABLE, write).await?..];
    }
    Ok(())
}

/// Lines of text end with the one that names the protocol. Then come packets: a length, the length of the padding,
/// and the message's number.
fn host_key(greeting: &[u8]) -> Option<PublicKey> {
    let lines = greeting.split_inclusive(|&byte| byte == b'\n');
    let before: usize = lines.take_while(|line| !line.starts_with(b"SSH-")).map(<[u8]>::len).sum();
    let version = greeting[before..].iter().position(|&byte| byte == b'\n')?;
    let mut packets = &greeting[before + version + 1..];
    loop {
        if let [_, number, fields @ ..] = take(&mut packets)?
            && KEY_EXCHANGE_REPLIES.contains(number)
            && let Some(first) = take(&mut { fields })
            && let Ok(key) = PublicKey::from_bytes(first)
        {
            return Some(key);
        }
    }
}
