//! The broker's two sockets: who may connect, and how much any one agent, or the operators, can take.

use crate::decisions::access::Peer;
use crate::descriptors;
use crate::sockets::Broker;
use crate::sockets::agent::{Caller, Connection};
use crate::sockets::operator::Operator;
use serde::Serialize;
use std::collections::HashMap;
use std::io;
use std::rc::Rc;
use std::time::Duration;
use tokio::net::UnixListener;
use tokio::sync::{Mutex, Semaphore};
use tokio::task::{spawn_local, yield_now};
use tokio::time::{Instant, sleep, timeout};
use writ_ipc::link::AsyncLink;
use writ_ipc::wire::{self, Answer};
use writ_protocol::report::name_of;
use writ_protocol::tools::Call;
use writ_protocol::{Code, Refusal, text};

/// Connections of one agent, and of all operators together.
const MAX_CONNECTIONS: usize = 128;
/// Of the page, and of all logins that agents share. These are counted apart, so they cannot keep an operator out.
const MAX_OTHER_CONNECTIONS: usize = 32;
/// An agent, or all operators together, may have only [`MAX_LARGE_CALLS`] calls of this many bytes in the
/// broker at once. More wait, and smaller ones pass them.
const LARGE_CALL: usize = 128 * 1024;
const MAX_LARGE_CALLS: usize = 2;
/// How long a peer has to finish sending a large call, or to take an answer; and an operator's to wait.
const PATIENCE: Duration = Duration::from_secs(30);

/// What all the connections of one agent share.
struct Share {
    caller: Caller,
    large_calls: Semaphore,
    /// Lets one call through in each round of the scheduler, however many connections the agent has.
    turnstile: Mutex<()>,
}

pub async fn serve_agents(broker: &'static Broker, listener: UnixListener) {
    let mut shares: HashMap<u32, Rc<Share>> = HashMap::new();
    loop {
        let (link, uid) = accept(&listener).await;
        let share = Caller::check(broker, uid).and_then(|_| {
            let share = shares.entry(uid).or_insert_with(|| {
                let large_calls = Semaphore::new(MAX_LARGE_CALLS);
                Rc::new(Share { caller: Caller::new(uid), large_calls, turnstile: Mutex::new(()) })
            });
            let agents = broker.authority.trust()?.instance.agents.len();
            counted(share, MAX_CONNECTIONS.min(descriptors::connections_for_each(agents)))
        });
        match share {
            Ok(share) => {
                drop(spawn_local(converse(link, async move |link| agent_call(broker, &share, link).await)))
            }
            Err(why) => refuse_connection(&link, uid, why),
        }
    }
}

pub async fn serve_operators(broker: &'static Broker, listener: UnixListener) {
    let mut shares: HashMap<Peer, Rc<Semaphore>> = HashMap::new();
    loop {
        let (link, uid) = accept(&listener).await;
        let share = Operator::check(broker, uid).and_then(|peer| {
            let large_calls = shares.entry(peer).or_insert_with(|| Rc::new(Semaphore::new(MAX_LARGE_CALLS)));
            counted(large_calls, if peer == Peer::Operator { MAX_CONNECTIONS } else { MAX_OTHER_CONNECTIONS })
        });
        match share {
            Ok(large_calls) => {
                let mut operator = Operator::new(broker, uid);
                spawn_local(converse(link, async move |link| {
                    operator_call(&mut operator, &large_calls, link).await
                }));
            }
            Err(why) => refuse_connection(&link, uid, why),
        }
    }
}

/// Serves one request. False once the peer has gone.
async fn agent_call(broker: &'static Broker, share: &Share, link: &mut AsyncLink) -> io::Result<bool> {
    let large = link.next_reaches(LARGE_CALL).await?;
    let place = if large { share.large_calls.acquire().await.ok() } else { None };
    let turnstile = share.turnstile.lock().await;
    yield_now().await;
    drop(turnstile);
    let Some(frame) = timeout(PATIENCE, link.receive::<Call>()).await?? else { return Ok(false) };
    if frame.body.streams {
        drop(place);
        return super::streams::serve(broker, &share.caller, link, frame).await.map(|()| false);
    }
    let connection = Connection::default();
    let (tool, started) = (text::clip(&frame.body.tool, 200), Instant::now());
    // Steps belong to the broker and run in tasks of their own, so a caller that leaves ends only its wait.
    let result = tokio::select! {
        biased;
        result = share.caller.call(broker, frame.body, &connection) => result,
        () = link.closed_hearing(wire::WITHDRAW, || connection.withdrawn.notify_one()) => return Ok(false),
    };
    let (code, ms) = (result["code"].as_str(), started.elapsed().as_millis());
    tracing::debug!(uid = share.caller.uid, tool, code, ms, "agent's call");
    answer(link, wire::MAX_FRAME, frame.id, Ok(result)).await
}

async fn operator_call(
    operator: &mut Operator,
    large_calls: &Semaphore,
    link: &mut AsyncLink,
) -> io::Result<bool> {
    let large = link.next_reaches(LARGE_CALL).await?;
    // A place is held for as long as its call takes, and a trial's can take an hour.
    let place = async { if large { large_calls.acquire().await.ok() } else { None } };
    let Ok(_place) = timeout(PATIENCE, place).await else {
        let message = format!("The broker is serving {MAX_LARGE_CALLS} other large requests of operators.");
        turn_away(link, Refusal::new(Code::Busy, message, "Try again when one has ended."));
        return Ok(false);
    };
    let Some(frame) = timeout(PATIENCE, link.receive()).await?? else { return Ok(false) };
    let result = tokio::select! {
        biased;
        result = operator.serve(frame.body) => result,
        () = link.closed() => return Ok(false),
    };
    if let Err(why) = &result {
        tracing::debug!(code = name_of(why.code), "refused an operator's request");
    }
    answer(link, wire::MAX_REPORT, frame.id, result).await
}

/// A malformed message is answered once, and ends the conversation.
async fn converse(mut link: AsyncLink, mut serve: impl AsyncFnMut(&mut AsyncLink) -> io::Result<bool>) {
    loop {
        match serve(&mut link).await {
            Ok(true) => {}
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                let next = "Use the same version of writ at both ends, and send less if it was too large.";
                return turn_away(
                    &link,
                    Refusal::new(Code::InvalidRequest, format!("Refused: {error}."), next),
                );
            }
            Ok(false) | Err(_) => return,
        }
    }
}

async fn answer(
    link: &mut AsyncLink,
    limit: usize,
    id: u64,
    answer: Answer<impl Serialize>,
) -> io::Result<bool> {
    let line = wire::encode_within(limit, id, &answer).or_else(|error| {
        let why =
            Refusal::new(Code::LimitReached, format!("The answer is too large: {error}."), "Ask for less.");
        wire::encode(id, &Answer::<()>::Err(why))
    })?;
    // Only the line is kept for a peer that is slow to take it.
    drop(answer);
    timeout(PATIENCE, link.send_encoded(&line)).await??;
    Ok(true)
}

async fn accept(listener: &UnixListener) -> (AsyncLink, u32) {
    loop {
        yield_now().await;
        match listener
            .accept()
            .await
            .and_then(|(stream, _)| Ok((writ_ipc::socket::peer_uid(&stream)?, stream)))
        {
            Ok((uid, stream)) => return (stream.into(), uid),
            // Out of descriptors, most likely. Those that are open go on being served.
            Err(_) => sleep(Duration::from_millis(50)).await,
        }
    }
}

/// One more reference for one more connection, if there is room.
fn counted<T>(shared: &Rc<T>, limit: usize) -> Answer<Rc<T>> {
    if Rc::strong_count(shared) > limit {
        let message = format!("There are {limit} connections to the broker already.");
        return Err(Refusal::new(Code::LimitReached, message, "Close some, and try again."));
    }
    Ok(shared.clone())
}

fn refuse_connection(link: &AsyncLink, uid: u32, why: Refusal) {
    tracing::info!(uid, code = name_of(why.code), "turned a connection away");
    turn_away(link, why);
}

fn turn_away(link: &AsyncLink, why: Refusal) {
    link.say_last(&Answer::<()>::Err(why));
}
