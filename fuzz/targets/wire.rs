//! Frames read the same however they are split, and no request upsets the checks on it.
#![no_main]

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use writ_ipc::wire::{self, Lines};
use writ_protocol::{issuing, launch, operator, tools};

fn frames(data: &[u8], chunk: usize) -> Vec<Option<Value>> {
    let (mut lines, mut found) = (Lines::default(), Vec::new());
    for chunk in data.chunks(chunk) {
        lines.push(chunk);
        while let Some(frame) = lines.take::<Value>().transpose() {
            found.push(frame.ok().map(|frame| frame.body));
        }
    }
    found
}

/// What is accepted can be sent on and accepted again.
fn request<T: Serialize + DeserializeOwned>(line: &[u8]) -> Option<T> {
    let frame = wire::decode::<T>(line).ok()?;
    Some(wire::decode::<T>(&wire::encode(frame.id, &frame.body).unwrap()).unwrap().body)
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    assert_eq!(frames(data, 7), frames(data, usize::MAX));
    for line in data.split(|&byte| byte == b'\n') {
        request::<issuing::Request>(line);
        request::<operator::Request>(line);
        request::<launch::Request>(line);
        if let Some(call) = request::<tools::Call>(line)
            && let Err(refusal) = tools::find(&call.tool).and_then(|tool| tool.check(&call.arguments))
        {
            assert!(refusal.to_result().to_string().len() <= 16 << 10);
        }
    }
});
