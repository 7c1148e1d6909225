//! DSSE envelopes: a signature over exact payload bytes and their type.

use crate::Digest;
use crate::keys::{PublicKey, Signer};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// Something that writ signs. The type is signed too, so one kind never passes for another.
pub trait Payload: DeserializeOwned {
    /// Carries the format's version.
    const TYPE: &'static str;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Envelope {
    pub payload_type: String,
    pub payload: String,
    pub signatures: Vec<Signature>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signature {
    pub keyid: String,
    pub sig: String,
}

impl Envelope {
    pub fn seal<P: Payload + Serialize>(payload: &P, key: &impl Signer) -> Self {
        let bytes = crate::text::json(payload);
        let sig = BASE64_STANDARD.encode(key.sign(&signed_bytes(P::TYPE, bytes.as_bytes())));
        Self {
            payload_type: P::TYPE.to_owned(),
            payload: BASE64_STANDARD.encode(bytes),
            signatures: vec![Signature { keyid: key.public().id(), sig }],
        }
    }

    /// The payload, if one of `keys` signed it. Nothing is parsed before the signature holds.
    pub fn open<'a, P: Payload>(&self, keys: impl IntoIterator<Item = &'a PublicKey>) -> Result<P, String> {
        let bytes = self.bytes::<P>()?;
        let [signature] = self.signatures.as_slice() else {
            return Err("it must have exactly one signature".to_owned());
        };
        let sig = BASE64_STANDARD.decode(&signature.sig).map_err(|_| "its signature is not base64")?;
        let message = signed_bytes(P::TYPE, &bytes);
        let mut named = keys.into_iter().filter(|key| key.id() == signature.keyid);
        match named.next() {
            Some(key) if key.signed(&message, &sig) => parse(&bytes),
            Some(_) => Err("its signature does not match its contents".to_owned()),
            None => Err("it is signed by a key that is not in use here".to_owned()),
        }
    }

    /// The payload with no check of the signature: for showing, never for deciding.
    pub fn peek<P: Payload>(&self) -> Result<P, String> {
        parse(&self.bytes::<P>()?)
    }

    /// Names the exact payload.
    pub fn digest(&self) -> Digest {
        Digest::of(BASE64_STANDARD.decode(&self.payload).unwrap_or_default())
    }

    fn bytes<P: Payload>(&self) -> Result<Vec<u8>, String> {
        if self.payload_type != P::TYPE {
            let found = crate::text::quote(&self.payload_type);
            return Err(format!("its type is {found}, and this writ expects `{}`", P::TYPE));
        }
        BASE64_STANDARD.decode(&self.payload).map_err(|_| "its payload is not base64".to_owned())
    }
}

fn parse<P: Payload>(bytes: &[u8]) -> Result<P, String> {
    serde_json::from_slice(bytes).map_err(|error| format!("its payload cannot be read: {error}"))
}

/// DSSE's pre-authentication encoding.
fn signed_bytes(kind: &str, payload: &[u8]) -> Vec<u8> {
    [format!("DSSEv1 {} {kind} {} ", kind.len(), payload.len()).as_bytes(), payload].concat()
}
