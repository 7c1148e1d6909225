//! Ed25519 keys. The issuer's signs grants; the broker's signs the head of the journal.

use crate::Timestamp;
use ed25519_dalek::SigningKey;
use ed25519_dalek::pkcs8::spki::der::pem::LineEnding;
use ed25519_dalek::pkcs8::{DecodePrivateKey, EncodePrivateKey};
use serde::{Deserialize, Serialize};
pub use writ_core::keys::PublicKey;
use writ_core::keys::{RING_FORMAT, Signer};
use zeroize::Zeroizing;

/// Stored as PKCS#8 PEM, which `openssl` reads.
pub struct PrivateKey(SigningKey);

impl PrivateKey {
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        Self(SigningKey::from_bytes(seed))
    }

    pub fn from_pem(pem: &str) -> Result<Self, String> {
        let key = SigningKey::from_pkcs8_pem(pem);
        key.map(Self).map_err(|error| format!("not an Ed25519 private key: {error}"))
    }

    pub fn to_pem(&self) -> Zeroizing<String> {
        // Version 1 of PKCS#8, without the public half: OpenSSL 3.0 reads no other.
        let bytes = ed25519_dalek::pkcs8::KeypairBytes { secret_key: self.0.to_bytes(), public_key: None };
        bytes.to_pkcs8_pem(LineEnding::LF).expect("32 bytes always encode")
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.verifying_key())
    }
}

impl Signer for PrivateKey {
    fn public(&self) -> PublicKey {
        self.public()
    }

    fn sign(&self, message: &[u8]) -> [u8; 64] {
        ed25519_dalek::Signer::sign(&self.0, message).to_bytes()
    }
}

/// The public keys of one role. Retired keys verify history and authorize nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyRing {
    pub format: u32,
    pub current: PublicKey,
    pub retired: Vec<RetiredKey>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RetiredKey {
    pub key: PublicKey,
    pub at: Timestamp,
}

impl KeyRing {
    pub const FORMAT: u32 = RING_FORMAT;

    pub fn new(current: PublicKey) -> Self {
        Self { format: Self::FORMAT, current, retired: Vec::new() }
    }

    pub fn rotate(&mut self, new: PublicKey, at: Timestamp) {
        let key = std::mem::replace(&mut self.current, new);
        self.retired.push(RetiredKey { key, at });
    }

    pub fn all(&self) -> impl Iterator<Item = &PublicKey> {
        std::iter::once(&self.current).chain(self.retired.iter().map(|retired| &retired.key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::envelope::{Envelope, Payload};
    use base64::{Engine, prelude::BASE64_STANDARD};

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Note(String);
    impl Payload for Note {
        const TYPE: &'static str = "note";
    }

    #[derive(Debug, Serialize, Deserialize)]
    struct Order(String);
    impl Payload for Order {
        const TYPE: &'static str = "order";
    }

    #[test]
    fn only_the_signed_bytes_type_and_key_open() {
        let (key, other) = (PrivateKey::from_seed(&[1; 32]), PrivateKey::from_seed(&[2; 32]));
        let sealed = Envelope::seal(&Note("a".into()), &key);
        assert_eq!(sealed.open([&key.public()]), Ok(Note("a".into())));
        assert!(sealed.open::<Note>([&other.public()]).is_err());

        let altered = Envelope { payload: BASE64_STANDARD.encode("\"b\""), ..sealed.clone() };
        assert!(altered.open::<Note>([&key.public()]).is_err());
        let retyped = Envelope { payload_type: "order".into(), ..sealed.clone() };
        assert!(retyped.open::<Order>([&key.public()]).is_err());
        let unsigned = Envelope { signatures: Vec::new(), ..sealed };
        assert!(unsigned.open::<Note>([&key.public()]).is_err());
    }
}
