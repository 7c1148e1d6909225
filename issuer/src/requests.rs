//! Reading a connection's requests. Only one large request is in memory at a time, and small ones pass it.

use crate::PATIENCE;
use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;
use writ_ipc::wire::{Frame, Lines};
use writ_protocol::issuing::Request;

const LARGE_REQUEST: usize = 128 * 1024;

static LARGE_PLACE: Mutex<()> = Mutex::new(());

/// The turn of a large request, which has [`PATIENCE`] from then on to arrive.
pub struct LargeTurn {
    _held: MutexGuard<'static, ()>,
    since: Instant,
}

/// The next request, and its turn if it is large. `None` once the peer has closed.
pub fn receive(
    mut stream: &UnixStream,
    lines: &mut Lines,
) -> io::Result<Option<(Frame<Request>, Option<LargeTurn>)>> {
    let (mut chunk, mut place) = ([0; 16 * 1024], None);
    // Declared last, so that what was read of a broken request is freed before its place is.
    let mut read = std::mem::take(lines);
    loop {
        if let Some(frame) = read.take()? {
            *lines = read;
            return Ok(Some((frame, place)));
        }
        if read.len() >= LARGE_REQUEST {
            let LargeTurn { since, .. } = place.get_or_insert_with(|| LargeTurn {
                _held: LARGE_PLACE.lock().unwrap_or_else(PoisonError::into_inner),
                since: Instant::now(),
            });
            // With no time left this fails, as a timeout of zero is not valid.
            stream.set_read_timeout(Some(PATIENCE.saturating_sub(since.elapsed())))?;
        } else {
            stream.set_read_timeout(Some(PATIENCE))?;
        }
        match stream.read(&mut chunk) {
            Ok(0) => return read.end(),
            Ok(length) => read.push(&chunk[..length]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}
