//! A call of `writ sh`: its standard input goes on to the command, and the command's output comes back as it is.
//!
//! Each direction waits for its reader, so the broker holds only a few chunks of either.

use crate::records::Execution;
use crate::sockets::Broker;
use crate::sockets::agent::{Caller, Connection};
use crate::work::Streams;
use serde_json::Value;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;
use writ_ipc::link::AsyncLink;
use writ_ipc::wire::{Answer, Frame};
use writ_protocol::ids::ExecutionId;
use writ_protocol::receipt::End;
use writ_protocol::shell::{Input, Output};
use writ_protocol::tools::Call;

/// The longest line of input that a caller may send.
const MAX_INPUT_LINE: usize = 256 << 10;

/// Serves the connection's last call. A caller that leaves kills its command.
pub async fn serve(
    broker: &'static Broker,
    caller: &Caller,
    link: &mut AsyncLink,
    call: Frame<Call>,
) -> io::Result<()> {
    let copy = || AsyncLink::new(link.as_fd().try_clone_to_owned()?.into());
    let (mut answers, watched) = (copy()?, copy()?);
    let ((to_command, input), (output, mut chunks)) = (UnixStream::pair()?, mpsc::channel(4));
    let connection = Connection {
        streams: Some(Streams { input, output }).into(),
        starts_an_attempt: !call.body.no_start,
        ..Connection::default()
    };
    let run = async {
        let result = caller.call(broker, call.body, &connection).await;
        connection.streams.take();
        Ok(result)
    };
    let relay_output = async {
        while let Some(chunk) = chunks.recv().await {
            answers.send(call.id, &Answer::Ok(chunk)).await?;
        }
        Ok::<_, io::Error>(())
    };
    let (result, ()) = tokio::select! {
        biased;
        ended = async { tokio::try_join!(run, relay_output) } => ended?,
        () = watched.hung_up() => return Ok(()),
        error = relay_input(link, to_command) => return Err(error),
    };
    let status = exit_status(broker, &result);
    answers.send(call.id, &Answer::Ok(Output::Result { result, status })).await
}

/// Returns only if the caller sends something else than input.
async fn relay_input(link: &mut AsyncLink, command: UnixStream) -> io::Error {
    let relayed = async move {
        command.set_nonblocking(true)?;
        let mut command = tokio::net::UnixStream::from_std(command)?;
        loop {
            if link.next_reaches(MAX_INPUT_LINE).await? {
                return Err(io::Error::new(io::ErrorKind::InvalidData, "a piece of input is too long"));
            }
            match link.receive().await?.map(|frame| frame.body) {
                // A command need not read all of its input.
                Some(Input::Bytes(bytes)) if command.write_all(&bytes).await.is_ok() => {}
                _ => return Ok(()),
            }
        }
    };
    match relayed.await {
        Ok(()) => std::future::pending().await,
        Err(error) => error,
    }
}

fn exit_status(broker: &Broker, result: &Value) -> Option<u8> {
    let execution: Execution = broker.journal.get(&ExecutionId::new(result["execution"].as_str()?)).ok()?;
    let ran = execution.receipt.ran;
    match ran.end {
        End::Exited(0) if ran.problem.is_some() => None,
        End::Exited(status) => status.try_into().ok(),
        End::Signalled(signal) => signal.saturating_add(128).try_into().ok(),
        _ => None,
    }
}
