//! An authenticator in software, which can also answer as no real one would.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use p256::ecdsa::signature::Signer;
use p256::ecdsa::{Signature, SigningKey};
use serde_cbor_2::Value as Cbor;
use serde_json::{Value, json};
use writ_ipc::random;
use writ_protocol::Digest;

const USER_PRESENT: u8 = 0x01;
const USER_VERIFIED: u8 = 0x04;
const HAS_CREDENTIAL: u8 = 0x40;

/// Like a passkey that a phone syncs, it keeps no counter. So only writ's own records can tell a replay.
#[derive(Clone)]
pub struct Device {
    key: SigningKey,
    pub id: [u8; 16],
    /// Where the browser says that it is.
    pub origin: String,
    pub verifies_user: bool,
}

impl Device {
    pub fn new(origin: &str) -> Self {
        let key = SigningKey::from_slice(&random::bytes::<32>()).unwrap();
        Self { key, id: random::bytes(), origin: origin.to_owned(), verifies_user: true }
    }

    /// What `navigator.credentials.create` gives.
    pub fn create(&self, options: &Value) -> Value {
        let point = self.key.verifying_key().to_sec1_point(false);
        let (x, y) = point.as_bytes()[1..].split_at(32);
        // In COSE's numbers: an elliptic curve key for ES256 on P-256, and its coordinates.
        let key = [
            (1, 2.into()),
            (3, (-7).into()),
            (-1, 1.into()),
            (-2, Cbor::Bytes(x.into())),
            (-3, Cbor::Bytes(y.into())),
        ];
        let key = Cbor::Map(key.into_iter().map(|(label, value)| (Cbor::Integer(label), value)).collect());
        let (maker, length) = ([0; 16], [0, self.id.len() as u8]);
        let data = self.data(&options["rp"]["id"], HAS_CREDENTIAL);
        let data = [&data[..], &maker, &length, &self.id, &serde_cbor_2::to_vec(&key).unwrap()].concat();
        let object = [
            ("fmt", Cbor::Text("none".into())),
            ("attStmt", Cbor::Map([].into())),
            ("authData", Cbor::Bytes(data)),
        ];
        let object =
            Cbor::Map(object.into_iter().map(|(name, value)| (Cbor::Text(name.into()), value)).collect());
        self.credential(json!({
            "attestationObject": encode(serde_cbor_2::to_vec(&object).unwrap()),
            "clientDataJSON": encode(self.client_data("webauthn.create", options)),
        }))
    }

    /// The response to one of the issuer's challenges.
    pub fn answer(&self, challenge: &Value) -> Value {
        let options = &challenge["options"];
        let (data, client) = (self.data(&options["rpId"], 0), self.client_data("webauthn.get", options));
        let signature: Signature = self.key.sign(&[&data[..], &Digest::of(&client).0].concat());
        let assertion = self.credential(json!({
            "authenticatorData": encode(data),
            "clientDataJSON": encode(client),
            "signature": encode(signature.to_der()),
            "userHandle": null,
        }));
        json!({ "statement": challenge["statement"], "assertion": assertion })
    }

    fn data(&self, party: &Value, flags: u8) -> Vec<u8> {
        let (flags, counter) =
            (flags | USER_PRESENT | if self.verifies_user { USER_VERIFIED } else { 0 }, [0; 4]);
        [&Digest::of(party.as_str().unwrap()).0[..], &[flags], &counter].concat()
    }

    fn client_data(&self, kind: &str, options: &Value) -> String {
        json!({ "type": kind, "challenge": options["challenge"], "origin": self.origin }).to_string()
    }

    fn credential(&self, response: Value) -> Value {
        json!({ "id": encode(self.id), "rawId": encode(self.id), "type": "public-key", "response": response })
    }
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}
