//! A tool's result on its way to the broker: scrubbed, and cut to the job's limit on output.

use base64::{Engine, prelude::BASE64_STANDARD};
use writ_egress::scrub::Scrubber;
use writ_mcp_client::Answer;
use writ_protocol::launch::Reply;
use writ_protocol::mcp::{Attachment, AttachmentKind, MAX_ATTACHMENTS, MAX_INLINE_STRUCTURED};
use writ_protocol::receipt::{End, Ran};
use writ_protocol::{Digest, bounded, text};

/// So that one fits in a message to the broker.
const MAX_ATTACHMENT: usize = 8 << 20;
const MAX_MIME_TYPE: usize = 100;

/// The call has had its effect by now, so a result that is too large is cut, and does not fail it.
pub fn replies(answer: Answer, scrubber: &Scrubber, limit: u64, ran: &mut Ran) -> Vec<Reply> {
    (ran.end, ran.succeeded) = (End::Answered, !answer.is_error);
    let mut room = usize::try_from(limit).unwrap_or(usize::MAX);
    let mut text = scrubber.whole(answer.text.as_bytes());
    if text.len() > room {
        ran.warnings.push(format!("Its text was cut at {} (`limits.output`).", text::size(limit)));
        text.truncate(room);
    }
    room -= text.len();
    let mut replies: Vec<_> = text.chunks(1 << 20).map(|chunk| Reply::Output(chunk.to_vec())).collect();

    let mut parts = Vec::new();
    match answer.structured.map(|json| scrubber.text(&json)) {
        // Scrubbing can leave it invalid.
        Some(json)
            if json.len() <= MAX_INLINE_STRUCTURED.min(room) && bounded::parse(json.as_bytes()).is_ok() =>
        {
            room -= json.len();
            replies.push(Reply::Structured(json));
        }
        Some(json) => {
            parts.push((AttachmentKind::Structured, "application/json".to_owned(), Ok(json.into_bytes())))
        }
        None => {}
    }
    for part in answer.parts.into_iter().take(MAX_ATTACHMENTS + 1) {
        let content = BASE64_STANDARD.decode(part.base64).map(|content| scrubber.whole(&content));
        parts.push((part.kind, text::clip(&scrubber.text(&part.mime_type), MAX_MIME_TYPE), content));
    }
    let offered = parts.len();
    for (kind, mime_type, content) in parts.into_iter().take(MAX_ATTACHMENTS) {
        let Some(content) = content.ok().filter(|content| content.len() <= MAX_ATTACHMENT.min(room)) else {
            continue;
        };
        room -= content.len();
        ran.attachments.push(Attachment {
            kind,
            mime_type,
            bytes: content.len() as u64,
            digest: Digest::of(&content),
        });
        replies.push(Reply::Attachment(content));
    }
    if ran.attachments.len() < offered {
        let most = text::size(MAX_ATTACHMENT as u64);
        ran.warnings.push(format!(
            "Part of its result is left out. It may have {MAX_ATTACHMENTS} attachments of {most} each, in valid base64 \
             and within `limits.output`."
        ));
    }
    replies
}
