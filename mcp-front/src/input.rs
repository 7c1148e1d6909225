//! Screens the host's lines before rmcp parses them. rmcp caps a line's length, but a line of
//! millions of tiny values would still take gigabytes once parsed.

use rmcp::model::RequestId;
use serde_json::json;
use std::io;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use writ_ipc::wire::{MAX_FRAME, has_too_many_values};

/// The method of the request that stands in for such a line, so that it is answered under its id.
pub const TOO_MANY_VALUES: &str = "writ/too-many-values";

pub fn screened(input: impl AsyncRead + Send + Unpin + 'static) -> impl AsyncRead + Send + Unpin {
    let (ours, theirs) = tokio::io::duplex(64 * 1024);
    tokio::spawn(copy(input, ours));
    theirs
}

async fn copy(input: impl AsyncRead + Unpin, mut output: impl AsyncWrite + Unpin) -> io::Result<()> {
    let (mut input, mut at_start) = (BufReader::new(input), true);
    loop {
        let mut piece = Vec::new();
        if (&mut input).take(MAX_FRAME as u64).read_until(b'\n', &mut piece).await? == 0 {
            return Ok(());
        }
        // The pieces of a longer line pass as they are: rmcp refuses it unparsed.
        let ends = piece.ends_with(b"\n");
        if at_start && ends && has_too_many_values(&piece) {
            piece = stand_in(&piece).unwrap_or_default();
        }
        at_start = ends;
        output.write_all(&piece).await?;
    }
}

fn stand_in(line: &[u8]) -> Option<Vec<u8>> {
    #[derive(serde::Deserialize)]
    struct Request {
        id: RequestId,
    }
    let Request { id } = serde_json::from_slice(line).ok()?;
    Some(format!("{}\n", json!({ "jsonrpc": "2.0", "id": id, "method": TOO_MANY_VALUES })).into())
}
