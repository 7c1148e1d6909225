//! The images in a tool's result, which the broker keeps as artifacts and a model can see only as content.

use crate::Caller;
use rmcp::model::ContentBlock;
use serde_json::{Value, json};

/// The most bytes of images that go with one result. Providers refuse larger ones.
const MAX_BYTES: u64 = 4 << 20;
/// Those that every provider takes. A type that it does not know could fail the host's whole request.
const TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/// An image that cannot be had is left out. The result still names its artifact.
pub async fn of(caller: &Caller<'_>, job: &Value, result: &Value) -> Vec<ContentBlock> {
    let (mut blocks, mut room) = (Vec::new(), MAX_BYTES);
    for attachment in result["attachments"].as_array().into_iter().flatten() {
        if let Some(mime_type) = attachment["mime_type"].as_str().filter(|given| TYPES.contains(given))
            && let Some(left) = attachment["bytes"].as_u64().and_then(|bytes| room.checked_sub(bytes))
            && let Some(content) = read(caller, job, &attachment["artifact"]).await
        {
            room = left;
            blocks.push(ContentBlock::image(content, mime_type));
        }
    }
    blocks
}

/// In base64. Each piece but the last has a multiple of three bytes, so the pieces can be joined as they are.
async fn read(caller: &Caller<'_>, job: &Value, artifact: &Value) -> Option<String> {
    let (mut content, mut offset) = (String::new(), Some(0));
    while offset.is_some() {
        let piece = caller
            .call("work_artifact_read", json!({ "job": job, "artifact": artifact, "offset": offset }))
            .await;
        content += piece["base64"].as_str()?;
        offset = piece["next_offset"].as_u64();
    }
    Some(content)
}
