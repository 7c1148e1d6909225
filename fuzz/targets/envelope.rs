//! No envelope opens but the one that was signed, and no payload upsets the rules for jobs.
#![no_main]

use base64::{Engine, prelude::BASE64_STANDARD};
use std::sync::LazyLock;
use writ_protocol::envelope::{Envelope, Payload};
use writ_protocol::grant::{Completion, Grant};
use writ_protocol::keys::{PrivateKey, PublicKey};
use writ_protocol::{Digest, rules};

static SIGNED: LazyLock<(PublicKey, Envelope)> = LazyLock::new(|| {
    let key = PrivateKey::from_seed(&[1; 32]);
    let completion = Completion { id: "c-1".into(), grant: "g-1".into(), grant_digest: Digest::of("") };
    (key.public(), Envelope::seal(&completion, &key))
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (key, signed) = &*SIGNED;
    // The input as a whole envelope, and as a mask over the genuine one.
    let mut masked = serde_json::to_vec(signed).unwrap();
    masked.iter_mut().zip(data).for_each(|(byte, mask)| *byte ^= mask);
    for envelope in [data, &masked].map(serde_json::from_slice::<Envelope>).into_iter().flatten() {
        assert_eq!(envelope.open::<Completion>([key]).is_ok(), envelope == *signed);
        assert!(envelope.open::<Grant>([key]).is_err());
    }

    let payload = BASE64_STANDARD.encode(data);
    let unsigned = Envelope { payload_type: Grant::TYPE.into(), payload, signatures: Vec::new() };
    if let Ok(grant) = unsigned.peek::<Grant>() {
        rules::faults(&grant.job, &grant.approvers);
    }
});
