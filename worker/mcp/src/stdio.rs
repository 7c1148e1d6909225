//! A server that is a child process.

use crate::{Failure, MAX_MESSAGE};
use rmcp::RoleClient;
use rmcp::transport::async_rw::AsyncRwTransport;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;
use writ_protocol::text;

/// What a server may print during one exchange, with its logs, its progress and its junk.
const MAX_BYTES: usize = 2 * MAX_MESSAGE;
const MAX_LINES: usize = 100_000;
/// How long a server's last words and its exit status are each waited for, once the other has come.
const LAST_WORDS: Duration = Duration::from_millis(500);
const CHUNK: usize = 64 << 10;

pub struct Process {
    child: Child,
    output: ChildStdout,
    /// Leads to rmcp. `None` once the output has ended.
    counted: Option<DuplexStream>,
    /// What has been read, and not yet passed on.
    pending: Vec<u8>,
}

impl Process {
    pub fn spawn(
        program: std::process::Command,
    ) -> io::Result<(Self, AsyncRwTransport<RoleClient, DuplexStream, ChildStdin>)> {
        let mut child = Command::from(program).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let (counted, theirs) = tokio::io::duplex(CHUNK);
        let transport = AsyncRwTransport::new(theirs, input).with_max_line_length(MAX_MESSAGE);
        Ok((Self { child, output, counted: Some(counted), pending: Vec::new() }, transport))
    }

    /// Passes the server's output on while `exchange` lasts, and says so if it ends or floods.
    pub async fn watch<T>(
        &mut self,
        exchange: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let Self { child, output, counted, pending } = self;
        let ended = async {
            let _ = child.wait().await;
            tokio::time::sleep(LAST_WORDS).await;
        };
        let failure = tokio::select! {
            biased;
            result = exchange => match result {
                Ok(done) => return Ok(done),
                Err(failure) => failure,
            },
            flood = pass_on(output, counted, pending) => return Err(flood),
            () = ended => Failure::new("the server ended"),
        };
        Err(match timeout(LAST_WORDS, child.wait()).await {
            Ok(Ok(status)) => Failure::new(in_words(status)),
            _ => failure,
        })
    }
}

/// Returns only if the server prints too much. It can be dropped at any wait, and loses nothing.
async fn pass_on(
    output: &mut ChildStdout,
    counted: &mut Option<DuplexStream>,
    pending: &mut Vec<u8>,
) -> Failure {
    let (mut bytes, mut lines, mut chunk) = (0, 0, vec![0; CHUNK]);
    while bytes <= MAX_BYTES && lines <= MAX_LINES {
        let Some(to) = counted else { return std::future::pending().await };
        if !pending.is_empty() {
            match to.write(pending).await {
                Ok(written) => drop(pending.drain(..written)),
                Err(_) => *counted = None,
            }
        } else if let Ok(length @ 1..) = output.read(&mut chunk).await {
            pending.extend(&chunk[..length]);
            bytes += length;
            lines += pending.iter().filter(|&&byte| byte == b'\n').count();
        } else {
            *counted = None;
        }
    }
    let most = text::size(MAX_BYTES as u64);
    Failure::new(format!("the server printed over {most} or {MAX_LINES} lines, and no answer"))
}

fn in_words(status: ExitStatus) -> String {
    match status.code() {
        Some(code) => format!("the server exited with status {code}"),
        None => format!("the server was killed by signal {}", status.signal().unwrap_or_default()),
    }
}
