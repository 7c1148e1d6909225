//! A service's reply, made safe to show: decompressed and scrubbed as it streams by.

use crate::ledger::Ledger;
use crate::policy;
use crate::scrub::Scrubber;
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use hyper::body::{Body, Bytes, Frame, Incoming};
use hyper::header::{CONTENT_ENCODING, HeaderValue, TRANSFER_ENCODING};
use hyper::{HeaderMap, Response};
use std::io::{self, Write};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

/// Deflate expands at most about a thousandfold, so this much at a time keeps memory bounded.
const COMPRESSED_BITE: usize = 1024;
const PLAIN_BITE: usize = 64 << 10;
const WITHHELD: &str = "A reply was withheld: it came in an encoding that writ cannot search for secrets.";

/// `headless` says that the request was HEAD. The reason phrase and trailers are left behind.
pub fn scrub(
    reply: Response<Incoming>,
    headless: bool,
    scrubber: Scrubber,
    ledger: Arc<Ledger>,
) -> Response<Scrubbed> {
    let (mut head, body) = reply.into_parts();
    let decoder = if headless || body.is_end_stream() { Decoder::Plain } else { Decoder::of(&head.headers) };
    policy::remove_connection_headers(&mut head.headers);
    // A session cookie is as good as the credential that earned it.
    let dropped = ["accept-ranges", "alt-svc", "content-encoding", "set-cookie"];
    policy::remove(&mut head.headers, |name| {
        dropped.contains(&name) || (name == "content-length" && !headless)
    });
    let headers = scrub_headers(&head.headers, &scrubber);
    if matches!(decoder, Decoder::Unknown) {
        ledger.warn(WITHHELD.to_owned());
    }
    let mut reply =
        Response::new(Scrubbed { body, unread: Bytes::new(), decoder, scrubber, ledger, done: false });
    (*reply.status_mut(), *reply.headers_mut()) = (head.status, headers);
    reply
}

/// A header whose very name holds a secret is left out.
pub fn scrub_headers(headers: &HeaderMap, scrubber: &Scrubber) -> HeaderMap {
    let mut scrubbed = HeaderMap::new();
    for (name, value) in headers {
        if scrubber.text(name.as_str()) == name.as_str()
            && let Ok(value) = HeaderValue::from_bytes(&scrubber.whole(value.as_bytes()))
        {
            scrubbed.append(name, value);
        }
    }
    scrubbed
}

enum Decoder {
    Plain,
    Gzip(Box<MultiGzDecoder<Vec<u8>>>),
    Deflate(ZlibDecoder<Vec<u8>>),
    /// Read to the end, to learn whether the reply is whole, and thrown away.
    Unknown,
}

impl Decoder {
    fn of(headers: &HeaderMap) -> Self {
        let values = headers.get_all(CONTENT_ENCODING).iter().chain(headers.get_all(TRANSFER_ENCODING));
        let lists: Vec<_> =
            values.map(|value| String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase()).collect();
        let codings = lists.iter().flat_map(|list| list.split(',')).map(str::trim);
        match codings.filter(|coding| !["", "identity", "chunked"].contains(coding)).collect::<Vec<_>>()[..] {
            [] => Self::Plain,
            ["gzip" | "x-gzip"] => Self::Gzip(Box::new(MultiGzDecoder::new(Vec::new()))),
            ["deflate"] => Self::Deflate(ZlibDecoder::new(Vec::new())),
            _ => Self::Unknown,
        }
    }

    /// Takes a bite of `unread`.
    fn decode(&mut self, unread: &mut Bytes) -> io::Result<Bytes> {
        let size = if matches!(self, Self::Plain | Self::Unknown) { PLAIN_BITE } else { COMPRESSED_BITE };
        let bite = unread.split_to(unread.len().min(size));
        let decoded = match self {
            Self::Plain => return Ok(bite),
            Self::Unknown => return Ok(Bytes::new()),
            Self::Gzip(decoder) => {
                decoder.write_all(&bite).and_then(|()| decoder.flush()).map(|()| decoder.get_mut())
            }
            Self::Deflate(decoder) => {
                decoder.write_all(&bite).and_then(|()| decoder.flush()).map(|()| decoder.get_mut())
            }
        };
        Ok(std::mem::take(decoded?).into())
    }

    fn finish(&mut self) -> io::Result<Vec<u8>> {
        match self {
            Self::Plain => Ok(Vec::new()),
            Self::Unknown => Ok(format!("writ: {WITHHELD}\n").into()),
            Self::Gzip(it) => it.try_finish().map(|()| std::mem::take(it.get_mut())),
            Self::Deflate(it) => it.try_finish().map(|()| std::mem::take(it.get_mut())),
        }
    }
}

/// When the reply is cut, the scrubber's last bytes are lost with it: they may be half a secret.
pub struct Scrubbed {
    body: Incoming,
    unread: Bytes,
    decoder: Decoder,
    scrubber: Scrubber,
    ledger: Arc<Ledger>,
    done: bool,
}

impl Body for Scrubbed {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        while this.unread.is_empty() && !this.done {
            match ready!(Pin::new(&mut this.body).poll_frame(cx)) {
                Some(frame) => this.unread = frame.map_err(io::Error::other)?.into_data().unwrap_or_default(),
                None => {
                    this.done = true;
                    let last = [this.scrubber.push(&this.decoder.finish()?), this.scrubber.finish()].concat();
                    return Poll::Ready(Some(Ok(Frame::data(last.into()))));
                }
            }
        }
        if this.done {
            return Poll::Ready(None);
        }
        let before = this.unread.len();
        let decoded = this.decoder.decode(&mut this.unread)?;
        this.ledger.spend(decoded.len().saturating_sub(before - this.unread.len()))?;
        Poll::Ready(Some(Ok(Frame::data(this.scrubber.push(&decoded).into()))))
    }
}
