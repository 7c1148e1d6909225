//! A tool's result as flat text, which the supervisor can read in bounded memory and scrub.

use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};
use serde::{Deserialize, Serialize};
use writ_protocol::mcp::{AttachmentKind, MAX_ATTACHMENTS};
use writ_protocol::text;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Answer {
    pub is_error: bool,
    /// All its texts, each from a new line.
    pub text: String,
    /// JSON.
    pub structured: Option<String>,
    /// At most one more than a result may have, so that it shows when there were too many.
    pub parts: Vec<Part>,
}

/// An image or another file.
#[derive(Debug, Serialize, Deserialize)]
pub struct Part {
    pub kind: AttachmentKind,
    pub mime_type: String,
    pub base64: String,
}

impl Answer {
    pub(crate) fn error(text: &str) -> Self {
        Self { is_error: true, text: text.to_owned(), ..Self::default() }
    }
}

impl From<CallToolResult> for Answer {
    fn from(result: CallToolResult) -> Self {
        let (mut texts, mut parts) = (Vec::new(), Vec::new());
        let mut attach = |kind, mime_type, base64| parts.push(Part { kind, mime_type, base64 });
        for block in result.content {
            match block {
                ContentBlock::Text(content) => texts.push(content.text),
                ContentBlock::Image(image) => attach(AttachmentKind::Image, image.mime_type, image.data),
                ContentBlock::Audio(audio) => attach(AttachmentKind::Audio, audio.mime_type, audio.data),
                ContentBlock::Resource(embedded) => match embedded.resource {
                    ResourceContents::TextResourceContents { text, .. } => texts.push(text),
                    ResourceContents::BlobResourceContents { mime_type, blob, .. } => {
                        attach(AttachmentKind::Resource, mime_type.unwrap_or_default(), blob)
                    }
                    other => texts.push(text::json(&other)),
                },
                other => texts.push(text::json(&other)),
            }
        }
        parts.truncate(MAX_ATTACHMENTS + 1);
        Self {
            is_error: result.is_error == Some(true),
            text: texts.join("\n"),
            structured: result.structured_content.as_ref().map(text::json),
            parts,
        }
    }
}
