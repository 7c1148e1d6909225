//! Screens the host's lines before rmcp parses them. rmcp would take gigabytes for millions of tiny
//! values, and it drops a line that it cannot parse, which leaves the host waiting for ever.

use crate::broker::MAX_ID;
use rmcp::model::RequestId;
use serde_json::{Value, json};
use std::io;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use writ_ipc::wire::MAX_FRAME;
use writ_protocol::{bounded, text, tools};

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
        } else {
            match parse(json) {
                Ok(message) => {
                    let tidied = tidied(message);
                    output.write_all(tidied.as_ref().unwrap_or(&line)).await?;
                    continue;
                }
                Err(fault) => fault,
            }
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

fn parse(json: &[u8]) -> Result<Value, String> {
    let message = bounded::parse(json).map_err(|error| error.to_string())?;
    if message["id"].as_str().is_some_and(|id| id.len() > MAX_ID) {
        return Err(format!("a request's id may be at most {MAX_ID} bytes"));
    }
    Ok(message)
}

/// The line to pass on instead, if rmcp would refuse a request whose meaning is plain: hosts write null for
/// what they leave out, and some pass a model's arguments on as a string of JSON.
fn tidied(mut message: Value) -> Option<Vec<u8>> {
    let is_call = message.get("method")? == "tools/call";
    let request = message.as_object_mut()?;
    let params = request.get_mut("params")?;
    if let Some(params) = params.as_object_mut() {
        let mut is_changed = params.values().any(Value::is_null);
        params.retain(|_, value| !value.is_null());
        if is_call
            && let Some(arguments) = params.get_mut("arguments")
            && !arguments.is_object()
        {
            *arguments = tools::object(arguments).ok()?.into();
            is_changed = true;
        }
        if !is_changed {
            return None;
        }
    } else if params.is_null() || params.as_array().is_some_and(Vec::is_empty) {
        request.shift_remove("params");
    } else {
        return None;
    }
    let mut line = serde_json::to_vec(&message).ok()?;
    line.push(b'\n');
    // Numbers can grow when they are written again, and rmcp drops a line that is too long.
    (line.len() <= MAX_FRAME).then_some(line)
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
