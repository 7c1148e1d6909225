//! The two WebAuthn ceremonies, as writ uses them. No I/O.
//!
//! This uses the core of `webauthn-rs`, since a challenge here is not random: it is the digest of what is decided.
//! Options, credentials and assertions pass as the JSON that browsers and that library use.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::Deserialize;
use serde_json::{Value, json};
use std::time::Duration;
use url::Url;
use webauthn_rs_core::WebauthnCore;
use webauthn_rs_core::proto::{
    AuthenticationState, Credential, ParsedAttestation, PublicKeyCredential, RegisterPublicKeyCredential,
    RegistrationState, UserVerificationPolicy,
};
use writ_protocol::Digest;
use writ_protocol::passkey::{CHALLENGE_LIFETIME, Passkey};

/// The page at one origin. Each error is a clause that says what is wrong.
pub struct RelyingParty {
    id: String,
    core: WebauthnCore,
}

/// An enrolment that waits for the authenticator's answer.
pub struct Enrolment(RegistrationState);

impl RelyingParty {
    pub fn new(origin: &str) -> Result<Self, String> {
        let url = Url::parse(origin).map_err(|error| format!("its origin is no URL: {error}"))?;
        let id = url.domain().ok_or("its origin has no host name")?.to_owned();
        let (timeout, subdomains, any_port) =
            (Duration::from_secs(CHALLENGE_LIFETIME), Some(false), Some(false));
        let core =
            WebauthnCore::new_unsafe_experts_only("writ", &id, vec![url], timeout, subdomains, any_port);
        Ok(Self { id, core })
    }

    /// Gives the options for `navigator.credentials.create`. A device keeps one key for each `account`, and
    /// refuses if it has one of those that are `enrolled`.
    pub fn begin_enrolment(
        &self,
        account: Digest,
        label: &str,
        enrolled: &[&Passkey],
    ) -> Result<(Value, Enrolment), String> {
        let enrolled = enrolled.iter().map(|passkey| Ok(credential_of(passkey)?.cred_id));
        let request = self
            .core
            .new_challenge_register_builder(&account.0, label, label)
            .map_err(reason)?
            .user_verification_policy(UserVerificationPolicy::Required)
            // Then the page need not name any key to someone who has not signed in.
            .require_resident_key(true)
            .exclude_credentials(Some(enrolled.collect::<Result<_, String>>()?));
        let (options, state) = self.core.generate_challenge_register(request).map_err(reason)?;
        Ok((json!(options.public_key), Enrolment(state)))
    }

    /// Gives the credential to store.
    pub fn finish_enrolment(&self, enrolment: &Enrolment, answer: &Value) -> Result<Value, String> {
        let answer = RegisterPublicKeyCredential::deserialize(answer).map_err(reason)?;
        let credential = self.core.register_credential(&answer, &enrolment.0, None).map_err(reason)?;
        // writ asks nothing about who made the device, so it keeps no certificate.
        Ok(json!(Credential { attestation: ParsedAttestation::default(), ..credential }))
    }

    /// The options for `navigator.credentials.get`. With no keys `offered`, the device offers those that it has.
    pub fn options(&self, challenge: Digest, offered: &[&Passkey]) -> Value {
        let describe =
            |passkey: &&Passkey| json!({ "type": "public-key", "id": passkey.credential["cred_id"] });
        json!({
            "challenge": BASE64_URL_SAFE_NO_PAD.encode(challenge.0),
            "rpId": self.id,
            "timeout": CHALLENGE_LIFETIME * 1000,
            "userVerification": "required",
            "allowCredentials": offered.iter().map(describe).collect::<Value>(),
        })
    }

    /// Checks the challenge, the origin, user verification, the signature and the counter.
    /// Gives the credential as it is to be stored from now on.
    pub fn verify(&self, passkey: &Passkey, challenge: Digest, assertion: &Value) -> Result<Value, String> {
        let credential = credential_of(passkey)?;
        let assertion = PublicKeyCredential::deserialize(assertion).map_err(reason)?;
        let expected = AuthenticationState::deserialize(json!({
            "credentials": [],
            "policy": UserVerificationPolicy::Required,
            "challenge": BASE64_URL_SAFE_NO_PAD.encode(challenge.0),
            "allow_backup_eligible_upgrade": true,
        }))
        .map_err(reason)?;
        let result =
            self.core.authenticate_single_credential(&assertion, &expected, &credential).map_err(reason)?;
        Ok(json!(Credential {
            counter: result.counter(),
            backup_eligible: result.backup_eligible(),
            backup_state: result.backup_state(),
            ..credential
        }))
    }
}

/// Whether the assertion says that it is by this key. That proves nothing.
pub fn claims_to_be_by(assertion: &Value, passkey: &Passkey) -> bool {
    assertion["rawId"] == passkey.credential["cred_id"]
}

/// A passkey's id. It comes from the public key alone, so it names the same key in a list and in an export.
pub fn fingerprint(credential: &Value) -> String {
    format!("k-{}", &Digest::of_json(&credential["cred"]).hex()[..32])
}

fn credential_of(passkey: &Passkey) -> Result<Credential, String> {
    Credential::deserialize(&passkey.credential).map_err(|error| format!("its key cannot be read: {error}"))
}

fn reason(error: impl std::fmt::Display) -> String {
    writ_protocol::text::clip(&error.to_string(), 300)
}
