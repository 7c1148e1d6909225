//! `work_artifact_read`: a piece of an output, an attachment or a job's description that was too long for its result.

use super::describe::{DESCRIPTION, describe};
use crate::Result;
use crate::launcher::output::{fitting, read_artifact};
use crate::records::{Execution, JobRecord};
use crate::sockets::Broker;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use writ_protocol::ids::ExecutionId;
use writ_protocol::mcp::{self, AttachmentKind};
use writ_protocol::tools::MAX_INLINE_OUTPUT;
use writ_protocol::tools::arguments::WorkArtifactRead;
use writ_protocol::tools::results::{ArtifactPiece, Content, ToolResult};
use writ_protocol::{Code, Refusal, text};

pub fn read(broker: &Broker, job: &JobRecord, arguments: &WorkArtifactRead) -> Result<ToolResult> {
    let (name, offset) = (&arguments.artifact, arguments.offset.unwrap_or(0));
    let length = arguments.length.unwrap_or(u64::MAX).min(MAX_INLINE_OUTPUT as u64) as usize;
    let gone = |why: &str| {
        Refusal::new(Code::NotFound, format!("{} {why}.", text::quote(name)), "Run the step again.")
    };
    let slice = |whole: &[u8]| {
        let rest = whole.get(usize::try_from(offset).unwrap_or(usize::MAX)..).unwrap_or_default();
        (rest[..length.min(rest.len())].to_vec(), whole.len() as u64)
    };
    let kept = |execution: &Execution| {
        read_artifact(&broker.work.output_dir(&execution.receipt.attempt).join(name), offset, length)
            .map_err(|_| gone("is no longer kept, or was past the job's `disk` limit"))
    };
    let id = ExecutionId::new(name.split('.').next().unwrap_or_default());
    let execution = broker.journal.find::<Execution>(&id)?.filter(|execution| execution.key == job.key);
    let attachment = execution.as_ref().and_then(|execution| {
        let mut numbered = execution.receipt.ran.attachments.iter().zip(1..);
        numbered
            .find(|(_, number)| mcp::artifact(&id, *number) == *name)
            .map(|(attachment, _)| attachment.kind)
    });
    let (bytes, size) = match execution.filter(|_| attachment.is_some() || *name == *id) {
        Some(execution) if attachment.is_some() => kept(&execution)?,
        None if name == DESCRIPTION => slice(text::json(&describe(broker, job)?.1).as_bytes()),
        None => return Err(gone("is no artifact of this job")),
        Some(execution) if let Some(output) = execution.corrected_output() => slice(output.as_bytes()),
        Some(Execution { cut: false, output, receipt, .. })
            if output.len() as u64 == receipt.output_bytes =>
        {
            slice(output.as_bytes())
        }
        Some(execution) => kept(&execution)?,
    };
    let is_binary = attachment.is_some_and(|kind| kind != AttachmentKind::Structured);
    let (content, used) = if is_binary { in_base64(&bytes) } else { content_of(&bytes) };
    let length = used as u64;
    let next_offset = (offset + length < size).then_some(offset + length);
    Ok(ToolResult::Artifact(ArtifactPiece {
        ok: true,
        artifact: name.clone(),
        offset,
        size,
        content,
        length,
        next_offset,
    }))
}

/// As much of `bytes` as fits in a result, as text where it is text, and how many bytes that is.
fn content_of(bytes: &[u8]) -> (Content, usize) {
    // A piece may begin or end inside a character.
    let skipped = bytes.iter().take(3).take_while(|&&byte| byte & 0xc0 == 0x80).count();
    let valid = bytes[skipped..].utf8_chunks().next().map_or("", |chunk| chunk.valid());
    if bytes.is_empty() || (!valid.is_empty() && bytes.len() - skipped - valid.len() < 4) {
        let length = fitting(valid.chars(), MAX_INLINE_OUTPUT);
        return (Content::Text(valid[..length].to_owned()), skipped + length);
    }
    in_base64(bytes)
}

fn in_base64(bytes: &[u8]) -> (Content, usize) {
    let bytes = &bytes[..bytes.len().min(MAX_INLINE_OUTPUT / 4 * 3)];
    (Content::Base64(BASE64_STANDARD.encode(bytes)), bytes.len())
}
