//! Ed25519 keys. The issuer's signs grants; the broker's signs the head of the journal.

use crate::{Digest, Timestamp};
use ed25519_dalek::pkcs8::spki::der::pem::LineEnding;
use ed25519_dalek::pkcs8::{DecodePrivateKey, DecodePublicKey, EncodePrivateKey, EncodePublicKey};
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use serde::{Deserialize, Serialize};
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

    pub(crate) fn sign(&self, message: &[u8]) -> [u8; 64] {
        self.0.sign(message).to_bytes()
    }
}

/// Written as SubjectPublicKeyInfo PEM.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PublicKey(VerifyingKey);

impl PublicKey {
    pub fn id(&self) -> String {
        Digest::of(self.0.as_bytes()).hex()[..16].to_owned()
    }

    pub fn to_pem(&self) -> String {
        self.0.to_public_key_pem(LineEnding::LF).expect("32 bytes always encode")
    }

    pub(crate) fn signed(&self, message: &[u8], signature: &[u8]) -> bool {
        Signature::from_slice(signature).is_ok_and(|it| self.0.verify_strict(message, &it).is_ok())
    }
}

impl TryFrom<String> for PublicKey {
    type Error = String;

    fn try_from(pem: String) -> Result<Self, String> {
        let key = VerifyingKey::from_public_key_pem(&pem);
        key.map(Self).map_err(|error| format!("not an Ed25519 public key: {error}"))
    }
}

impl From<PublicKey> for String {
    fn from(key: PublicKey) -> Self {
        key.to_pem()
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
    pub const FORMAT: u32 = 1;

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
