//! A tunnel's bytes move from socket to socket inside the kernel.

use crate::ledger::Meter;
use rustix::pipe::{self, PipeFlags, SpliceFlags};
use std::io;
use std::os::fd::AsFd;
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::TcpStream;

const PIPE_SIZE: usize = 256 << 10;

/// Relays both ways until both have ended. `early` is what the client sent behind its request.
pub async fn relay(
    client: TcpStream,
    mut server: TcpStream,
    early: &[u8],
    meter: Option<Meter>,
) -> io::Result<()> {
    let sent = |bytes| {
        meter.iter().for_each(|meter| meter.sent(bytes));
        Ok(())
    };
    let tunnel = meter.as_ref().map(|meter| meter.tally().tunnel());
    let received = |bytes| {
        if let Some(tunnel) = &tunnel {
            tunnel.note_answer();
        }
        meter.iter().try_for_each(|meter| meter.received(bytes))
    };
    server.write_all(early).await.and_then(|()| sent(early.len()))?;
    // A server may answer and stop reading; its answer must still get through.
    let up = async {
        if let Some(tunnel) = &tunnel {
            tunnel.note_start(&first_bytes(&client, early).await);
        }
        if pump(&client, &server, sent).await.is_err() {
            let _ = rustix::net::shutdown(&server, rustix::net::Shutdown::Write);
        }
        Ok(())
    };
    let relayed = tokio::try_join!(up, pump(&server, &client, received));
    if relayed.is_err() {
        // A reset, so that the client cannot take a cut stream for a whole one.
        rustix::net::sockopt::set_socket_linger(&client, Some(std::time::Duration::ZERO))?;
    }
    relayed.map(drop)
}

/// The start of what the client sends, which stays unread. Empty if it ends without sending anything.
async fn first_bytes(client: &TcpStream, early: &[u8]) -> Vec<u8> {
    if !early.is_empty() {
        return early.to_vec();
    }
    let mut start = [0; 8];
    let length = client.peek(&mut start).await.unwrap_or(0);
    start[..length].to_vec()
}

async fn pump(from: &TcpStream, to: &TcpStream, count: impl Fn(usize) -> io::Result<()>) -> io::Result<()> {
    let (outlet, inlet) = pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
    // Only a matter of speed: the kernel refuses once a user has many large pipes.
    let _ = pipe::fcntl_setpipe_size(&inlet, PIPE_SIZE);
    loop {
        let mut held = from.async_io(Interest::READABLE, || splice(from, &inlet, PIPE_SIZE)).await?;
        if held == 0 {
            return Ok(rustix::net::shutdown(to, rustix::net::Shutdown::Write)?);
        }
        count(held)?;
        while held > 0 {
            held -= to.async_io(Interest::WRITABLE, || splice(&outlet, to, held)).await?;
        }
        tokio::task::consume_budget().await;
    }
}

fn splice(from: impl AsFd, to: impl AsFd, bytes: usize) -> io::Result<usize> {
    Ok(pipe::splice(from, None, to, None, bytes, SpliceFlags::MOVE | SpliceFlags::NONBLOCK)?)
}
