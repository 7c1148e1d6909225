//! A server behind a service. The egress process adds the credential and speaks TLS, so this needs neither.

use crate::{Failure, MAX_MESSAGE};
use rmcp::transport::common::client_side_sse::FixedInterval;
use rmcp::transport::common::unix_socket::UnixSocketError;
use rmcp::transport::streamable_http_client::{StreamableHttpClientTransportConfig, StreamableHttpError};
use rmcp::transport::{StreamableHttpClientTransport, UnixSocketHttpClient};
use std::error::Error;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use tokio::net::{TcpStream, UnixListener};

/// Of rmcp's two HTTP clients, the one that needs no further crates speaks to a Unix socket. No other program runs here.
const RELAY: &str = "/tmp/service.sock";
/// How often a stream that was cut is asked for again. That repeats no call.
const RESUMPTIONS: usize = 3;

pub fn transport(port: u16, path: &str) -> io::Result<StreamableHttpClientTransport<UnixSocketHttpClient>> {
    tokio::spawn(relay(UnixListener::bind(RELAY)?, port));
    let mut resumptions = FixedInterval::default();
    resumptions.max_times = Some(RESUMPTIONS);
    let mut config = StreamableHttpClientTransportConfig::with_uri(path);
    config.retry_config = Arc::new(resumptions);
    (config.max_sse_event_size, config.max_json_response_size) = (MAX_MESSAGE, MAX_MESSAGE);
    // rmcp would send the call again in a new session, whose tools nobody has compared with the grant's.
    config.reinit_on_expired_session = false;
    let client = UnixSocketHttpClient::new(RELAY, &format!("http://127.0.0.1:{port}"));
    Ok(StreamableHttpClientTransport::with_client(client, config))
}

async fn relay(listener: UnixListener, port: u16) -> io::Result<()> {
    loop {
        let (mut client, _) = listener.accept().await?;
        tokio::spawn(async move {
            let mut door = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
            door.set_nodelay(true)?;
            tokio::io::copy_bidirectional(&mut client, &mut door).await
        });
    }
}

pub fn failure(error: &(dyn Error + Send + Sync + 'static)) -> Failure {
    let (status, why) = match error.downcast_ref::<StreamableHttpError<UnixSocketError>>() {
        Some(StreamableHttpError::AuthRequired(_)) => {
            (Some(401), "HTTP 401: it wants another credential".to_owned())
        }
        Some(StreamableHttpError::InsufficientScope(_)) => {
            (Some(403), "HTTP 403: the credential lacks a scope".into())
        }
        Some(StreamableHttpError::SessionExpired) => (Some(404), "HTTP 404: it has ended the session".into()),
        // rmcp has the status only in these words.
        Some(StreamableHttpError::UnexpectedServerResponse(words)) => {
            (words.strip_prefix("HTTP ").and_then(|rest| rest.get(..3)?.parse().ok()), words.to_string())
        }
        Some(StreamableHttpError::Client(_)) => return Failure::new("the connection to the server failed"),
        _ => return Failure::new(error),
    };
    Failure { why: format!("the server answered {why}"), status }
}
