//! Screens the host's lines before rmcp parses them. rmcp would take gigabytes for millions of tiny
//! values, and it drops a line that it cannot parse, which leaves the host waiting for ever.

use crate::broker::MAX_ID;
use rmcp::model::RequestId;
use serde_json::json;
use std::io;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use writ_ipc::wire::MAX_FRAME;
use writ_protocol::{bounded, text};

/// The method of the request that stands in for a refused one, so that it is answered under its id.
/// Its one parameter is `why`.
pub const REFUSED: &str = "writ/refused";
const CHUNK: usize = 64 * 1024;

pub fn screened(input: impl AsyncRead + Send + Unpin + 'static) -> impl AsyncRead + Send + Unpin {
    let (ours, theirs) = tokio::io::duplex(CHUNK);
    tokio::spawn(copy(input, ours));
    theirs
}

async fn copy(input: impl AsyncRead + Unpin, mut output: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut input = BufReader::with_capacity(CHUNK, input);
    loop {
        let mut line = Vec::new();
        if (&mut input).take(MAX_FRAME as u64).read_until(b'\n', &mut line).await? == 0 {
            return Ok(());
        }
        let json = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
        let goes_on = line.len() == MAX_FRAME && !line.ends_with(b"\n");
        let why = if goes_on {
            format!("a message may be at most {}", text::size(MAX_FRAME as u64))
        } else if let Some(fault) = fault_in(json) {
            fault
        } else {
            output.write_all(&line).await?;
            continue;
        };
        let mut outline = Outline::default();
        outline.read(json);
        while goes_on && !line.ends_with(b"\n") {
            line.clear();
            if (&mut input).take(CHUNK as u64).read_until(b'\n', &mut line).await? == 0 {
                return Ok(());
            }
            outline.read(&line);
        }
        if let Some(id) = outline.id() {
            let stand_in = json!({ "jsonrpc": "2.0", "id": id, "method": REFUSED, "params": { "why": why } });
            output.write_all(format!("{stand_in}\n").as_bytes()).await?;
        }
    }
}

fn fault_in(json: &[u8]) -> Option<String> {
    match bounded::parse(json) {
        Ok(message) if message["id"].as_str().is_none_or(|id| id.len() <= MAX_ID) => None,
        Ok(_) => Some(format!("a request's id may be at most {MAX_ID} bytes")),
        Err(error) => Some(error.to_string()),
    }
}

/// A message with every list and object in it emptied. Some hosts write the id after the parameters.
#[derive(Default)]
struct Outline {
    kept: Vec<u8>,
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Outline {
    fn read(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            let before = self.depth;
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' => self.escaped = true,
                b'"' => self.in_string = !self.in_string,
                b'[' | b'{' if !self.in_string => self.depth += 1,
                b']' | b'}' if !self.in_string => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            if (before <= 1 || self.depth <= 1) && self.kept.len() < CHUNK {
                self.kept.push(byte);
            }
        }
    }

    /// `None` unless the message is a request.
    fn id(&self) -> Option<RequestId> {
        #[derive(serde::Deserialize)]
        struct Request {
            id: RequestId,
            #[serde(rename = "method")]
            _method: String,
        }
        serde_json::from_slice(&self.kept).ok().map(|Request { id, .. }| id)
    }
}
