//! The doors on the sandbox's loopback: accepting, tunnelling and forwarding.

use crate::dial::{self, MAX_BUFFER, Stream};
use crate::ledger::{Meter, Metered};
use crate::policy::{self, Door, Peer, Verdict};
use crate::stop::Stop;
use crate::tally::Route;
use crate::{Egress, inside, service, splice};
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use hyper::body::{Body, Bytes, Incoming};
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::OwnedSemaphorePermit;
use writ_protocol::net::Origin;

/// How long a connection may hold its place without sending a request.
const IDLE: Duration = Duration::from_secs(30);

type Answer = Response<UnsyncBoxBody<Bytes, io::Error>>;
/// A connection's place among those that the step may have. A tunnel inherits it.
type Seat = Arc<OwnedSemaphorePermit>;

pub async fn listen(egress: Arc<Egress>, door: Door, listener: TcpListener) {
    loop {
        let Ok((client, _)) = listener.accept().await else {
            // Out of descriptors, most likely: other connections will end.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let Ok(seat) = egress.connections.clone().acquire_owned().await.map(Arc::new) else { return };
        let _ = client.set_nodelay(true);
        // Nothing is lost or queued on a loopback, so pacing, such as BBR's, would only cost time.
        let _ = rustix::net::sockopt::set_tcp_congestion(&client, "reno");
        let egress = egress.clone();
        match door.clone() {
            Door::Proxy => tokio::spawn(serve(egress, None, client, seat)),
            Door::Service(index) => tokio::spawn(serve(egress, Some(index), client, seat)),
            Door::Mirror(to) => tokio::spawn(async move {
                let opened = async { open(&egress, &egress.policy.peer(to).map_err(Stop::Denied)?).await };
                match opened.await {
                    Ok((server, meter)) => drop(splice::relay(&egress, client, server, &[], meter).await),
                    Err(stop) => drop(stop.record(&egress)),
                }
                drop(seat);
            }),
        };
    }
}

/// Boxed because a tunnel to a service's door comes back here.
fn serve(
    egress: Arc<Egress>,
    service: Option<usize>,
    client: impl Stream,
    seat: Seat,
) -> Pin<Box<dyn Future<Output = ()> + Send>> {
    let answer =
        hyper::service::service_fn(move |request| answer(egress.clone(), service, request, seat.clone()));
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(MAX_BUFFER);
    builder.title_case_headers(true).preserve_header_case(true);
    let connection = builder.serve_connection(TokioIo::new(client), answer);
    Box::pin(async move { drop(connection.with_upgrades().await) })
}

async fn answer(
    egress: Arc<Egress>,
    service: Option<usize>,
    request: Request<Incoming>,
    seat: Seat,
) -> io::Result<Answer> {
    let tunnel = request.method() == Method::CONNECT;
    let stop = match carry_out(&egress, service, request, seat).await {
        Ok(answer) => return Ok(answer),
        Err(stop) => stop,
    };
    let words = stop.record(&egress);
    let status = match stop {
        Stop::Denied(_) => StatusCode::FORBIDDEN,
        Stop::Vacant(_) if tunnel => StatusCode::FORBIDDEN,
        Stop::Failed(_) if tunnel => StatusCode::BAD_GATEWAY,
        // Hanging up is what the client would have met. A status would pass for the server's own.
        Stop::Vacant(_) | Stop::Failed(_) => return Err(io::Error::other(words)),
    };
    Ok(plain(status, format!("writ: {words}.\n")))
}

async fn carry_out(
    egress: &Arc<Egress>,
    service: Option<usize>,
    mut request: Request<Incoming>,
    seat: Seat,
) -> Result<Answer, Stop> {
    let upgrade = hyper::upgrade::on(&mut request);
    let (head, body) = request.into_parts();
    match egress.policy.judge(service, Request::from_parts(head, ())) {
        Verdict::Deny(denial) => return Err(Stop::Denied(denial)),
        Verdict::Forward(peer, head) => {
            let method = head.method().clone();
            let mut reply = forward(egress, &peer, head, body).await?;
            if reply.status() == StatusCode::SWITCHING_PROTOCOLS {
                tokio::spawn(relay_upgraded(upgrade, hyper::upgrade::on(&mut reply), seat));
            } else {
                policy::remove_connection_headers(reply.headers_mut());
            }
            *reply.version_mut() = hyper::Version::HTTP_11;
            let reply = reply.map(|body| body.map_err(io::Error::other));
            return Ok(match peer {
                Peer::Inside(..) => reply.map(BodyExt::boxed_unsync),
                Peer::Outside(_) => watch_for_cut(egress, method, reply),
            });
        }
        Verdict::Call(index, head) => {
            let method = head.method().clone();
            return Ok(watch_for_cut(egress, method, service::call(egress, index, head, body).await?));
        }
        Verdict::Enter(index) => {
            let egress = egress.clone();
            tokio::spawn(async move {
                if let Ok(client) = upgrade.await {
                    serve(egress, Some(index), TokioIo::new(client), seat).await;
                }
            });
        }
        Verdict::Tunnel(peer) => {
            let ((server, meter), egress) = (open(egress, &peer).await?, egress.clone());
            tokio::spawn(async move {
                if let Ok(Ok(client)) =
                    upgrade.await.map(|upgraded| upgraded.downcast::<TokioIo<TcpStream>>())
                {
                    let _ =
                        splice::relay(&egress, client.io.into_inner(), server, &client.read_buf, meter).await;
                }
                drop(seat);
            });
        }
    }
    Ok(plain(StatusCode::OK, String::new()))
}

/// What stays inside the sandbox has no meter: it never left.
async fn open(egress: &Egress, peer: &Peer) -> Result<(TcpStream, Option<Meter>), Stop> {
    match peer {
        Peer::Inside(to, addresses) => {
            let server = inside::connect(egress, addresses).await;
            let server = server.ok_or_else(|| Stop::Vacant(policy::not_granted(to)))?;
            egress.ledger.pardon(&policy::not_granted(to));
            Ok((server, None))
        }
        Peer::Outside(to) => {
            let dial = async {
                let server =
                    egress.dialer.tunnel(to, |address| egress.policy.hosts.allows_address(address)).await?;
                Ok((server, Some(egress.ledger.open(&to.to_string())?)))
            };
            dial.await.map_err(|failure| Stop::unreached(to, &failure))
        }
    }
}

async fn forward(
    egress: &Egress,
    peer: &Peer,
    mut head: Request<()>,
    body: Incoming,
) -> Result<Response<Incoming>, Stop> {
    let to = match peer {
        Peer::Outside(to) => to,
        Peer::Inside(to, _) => {
            let (server, _) = open(egress, peer).await?;
            return dial::send(server, head, body).await.map_err(|error| Stop::no_reply(to, &error));
        }
    };
    let origin = Origin { tls: false, endpoint: to.clone() };
    let dial = async {
        let permitted = |address| egress.policy.hosts.allows_address(address);
        let server = egress.dialer.open(&origin, None, &mut head, permitted).await?;
        Ok(Metered(server, egress.ledger.open(&to.to_string())?))
    };
    let server = dial.await.map_err(|failure| Stop::unreached(to, &failure))?;
    let (method, tally) = (head.method().clone(), &egress.ledger.tally);
    let reply = tally.follow(Route::Net, &method, dial::send(server, head, body)).await;
    let reply = reply.map_err(|error| Stop::no_reply(to, &error))?;
    tally.note_wait(&reply);
    Ok(reply)
}

/// After a 101 both connections carry another protocol. The server's keeps its meter, if it has one.
async fn relay_upgraded(client: OnUpgrade, server: OnUpgrade, seat: Seat) {
    if let Ok((client, server)) = tokio::try_join!(client, server) {
        let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server)).await;
    }
    drop(seat);
}

/// Passes on a reply from outside, and tells the tally if its body breaks off.
fn watch_for_cut<B>(egress: &Egress, method: Method, reply: Response<B>) -> Answer
where
    B: Body<Data = Bytes, Error = io::Error> + Send + 'static,
{
    let ledger = egress.ledger.clone();
    let note_cut = move |error| {
        ledger.tally.note_cut(&method);
        error
    };
    reply.map(|body| body.map_err(note_cut).boxed_unsync())
}

fn plain(status: StatusCode, text: String) -> Answer {
    let mut answer = Response::new(Full::from(text).map_err(io::Error::other).boxed_unsync());
    *answer.status_mut() = status;
    answer
}
