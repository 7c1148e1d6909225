//! A tunnel's bytes move from socket to socket inside the kernel.

use crate::ledger::Meter;
use crate::tally::Tunnel;
use crate::{Egress, ssh};
use rustix::pipe::{self, PipeFlags, SpliceFlags};
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::TcpStream;
use tokio::sync::Notify;

const PIPE_SIZE: usize = 256 << 10;
/// A client that has finished hangs up by itself, within this long of the server.
const LAST_WORD: Duration = Duration::from_secs(1);

/// Relays both ways until both have ended. `early` is what the client sent behind its request.
pub(crate) async fn relay(
    egress: &Egress,
    client: TcpStream,
    mut server: TcpStream,
    early: &[u8],
    meter: Option<Meter>,
) -> io::Result<()> {
    let tunnel = meter.as_ref().map(|meter| meter.tally().tunnel());
    let sent = |bytes| {
        tunnel.iter().for_each(Tunnel::note_sent);
        meter.iter().for_each(|meter| meter.sent(bytes));
        Ok(())
    };
    let received = |bytes| {
        if let Some(tunnel) = &tunnel {
            tunnel.note_answer();
        }
        meter.iter().try_for_each(|meter| meter.received(bytes))
    };
    server.write_all(early).await.and_then(|()| sent(early.len()))?;
    let client_has_ended = Notify::new();
    // A server may answer and stop reading; its answer must still get through.
    let up = async {
        if let Some(tunnel) = &tunnel {
            tunnel.note_start(&first_bytes(&client, early).await);
        }
        if pump(&client, &server, sent).await != Ended::WithTheReceiver {
            client_has_ended.notify_one();
        }
        let _ = rustix::net::shutdown(&server, rustix::net::Shutdown::Write);
        Ok(())
    };
    let down = async {
        if let Some((key, meter)) = egress.ssh.as_ref().zip(meter.as_ref()) {
            let checked =
                ssh::check_host(key, meter.destination(), &egress.ledger, &server, &client, received).await;
            // Until the host is known, nothing can have been done there.
            checked.inspect_err(|_| tunnel.iter().for_each(|tunnel| tunnel.note_end(false)))?;
        }
        let ended = pump(&server, &client, received).await;
        if let Some(tunnel) = &tunnel {
            let was_cut = tunnel.is_at_work()
                && ended != Ended::WithTheReceiver
                && tokio::time::timeout(LAST_WORD, client_has_ended.notified()).await.is_err();
            tunnel.note_end(was_cut);
        }
        match ended {
            Ended::Whole => Ok(rustix::net::shutdown(&client, rustix::net::Shutdown::Write)?),
            _ => Err(io::Error::from(io::ErrorKind::ConnectionAborted)),
        }
    };
    let relayed = tokio::try_join!(up, down);
    if relayed.is_err() {
        // A reset, so that the client cannot take a cut stream for a whole one.
        rustix::net::sockopt::set_socket_linger(&client, Some(Duration::ZERO))?;
    }
    relayed.map(drop)
}

/// How one direction of a tunnel ended.
#[derive(PartialEq)]
enum Ended {
    Whole,
    /// The sender was lost, or has sent more than is allowed.
    Cut,
    WithTheReceiver,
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

async fn pump(from: &TcpStream, to: &TcpStream, count: impl Fn(usize) -> io::Result<()>) -> Ended {
    let Ok((outlet, inlet)) = pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK) else {
        return Ended::Cut;
    };
    // Only a matter of speed: the kernel refuses once a user has many large pipes.
    let _ = pipe::fcntl_setpipe_size(&inlet, PIPE_SIZE);
    loop {
        let mut held = match from.async_io(Interest::READABLE, || splice(from, &inlet, PIPE_SIZE)).await {
            Ok(0) => return Ended::Whole,
            Ok(held) if count(held).is_ok() => held,
            _ => return Ended::Cut,
        };
        while held > 0 {
            match to.async_io(Interest::WRITABLE, || splice(&outlet, to, held)).await {
                Ok(passed) => held -= passed,
                Err(_) => return Ended::WithTheReceiver,
            }
        }
        tokio::task::consume_budget().await;
    }
}

fn splice(from: impl AsFd, to: impl AsFd, bytes: usize) -> io::Result<usize> {
    Ok(pipe::splice(from, None, to, None, bytes, SpliceFlags::MOVE | SpliceFlags::NONBLOCK)?)
}
