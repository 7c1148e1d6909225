//! The browser's return from a sign-in: to a loopback port, or pasted when the browser is elsewhere.

use super::say;
use anyhow::{Context as _, Result, bail};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;
use writ_protocol::{Digest, text};

const FIRST_PORT: u16 = 49152;
const PATIENCE: Duration = Duration::from_secs(10 * 60);
const MAX_REQUEST: u64 = 64 << 10;

/// The authorization code, or the server's reason for giving none.
type Outcome = Result<String, String>;

pub struct Callback {
    listener: TcpListener,
    pub url: String,
}

impl Callback {
    pub fn listen(port: Option<u16>) -> Result<Self> {
        let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let random = || port.unwrap_or(FIRST_PORT | u16::from_le_bytes(writ_ipc::random::bytes()));
        let listener = (0..20).fold(bind(random()), |bound, _| bound.or_else(|_| bind(random())));
        let listener = listener.context("cannot listen for the browser's return")?;
        Ok(Self { url: format!("http://{}/callback", listener.local_addr()?), listener })
    }

    /// Waits for a return that carries `state`. Any other is turned away and ends nothing.
    pub fn code(self, state: &str) -> Result<String> {
        let (state, (done, outcome)) = (Digest::of(state), mpsc::channel());
        let pasted = done.clone();
        thread::spawn(move || {
            for line in io::stdin().lines().map_while(Result::ok).filter(|line| !line.trim().is_empty()) {
                match read(line.trim(), state) {
                    Some(outcome) => return drop(pasted.send(outcome)),
                    None => {
                        say("That is not where this sign-in ended. Paste the whole address, with `state=`.")
                    }
                }
            }
        });
        thread::spawn(move || {
            // Browsers open spare connections and leave them silent, so each has its own thread.
            for (browser, done) in self.listener.incoming().flatten().zip(std::iter::repeat(done)) {
                let _ = thread::Builder::new().spawn(move || answer(&browser, state, &done));
            }
        });
        match outcome.recv_timeout(PATIENCE) {
            Ok(Ok(code)) => Ok(code),
            Ok(Err(why)) => {
                bail!("Nothing was stored. The server refused the sign-in: {}.", text::quote(&why))
            }
            Err(_) => bail!("Nothing was stored: the sign-in was not finished within ten minutes."),
        }
    }
}

fn answer(mut browser: &TcpStream, state: Digest, done: &Sender<Outcome>) -> io::Result<()> {
    browser.set_read_timeout(Some(Duration::from_secs(10)))?;
    let lines = BufReader::new(browser.take(MAX_REQUEST)).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let target = head.first().and_then(|line| line.strip_prefix("GET ")?.split(' ').next());
    let outcome = target.and_then(|target| read(target, state));
    let (status, words) = match outcome {
        Some(_) => ("200 OK", "You can close this page and go back to the terminal.\n"),
        None => ("400 Bad Request", "This is not the sign-in that writ is waiting for.\n"),
    };
    let headers = format!("Content-Type: text/plain\r\nContent-Length: {}\r\nConnection: close", words.len());
    let written = browser.write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{words}").as_bytes());
    let _ = outcome.map(|outcome| done.send(outcome));
    written
}

/// States are compared as digests, so the time that it takes tells nothing.
fn read(address: &str, state: Digest) -> Option<Outcome> {
    let query = address.split('#').next()?.split_once("/callback?")?.1;
    let field =
        |name| url::form_urlencoded::parse(query.as_bytes()).find(|pair| pair.0 == name).map(|pair| pair.1);
    field("state").filter(|given| Digest::of(given.as_bytes()) == state)?;
    match field("error") {
        Some(error) => Some(Err(field("error_description").unwrap_or(error).into_owned())),
        None => Some(Ok(field("code")?.into_owned())),
    }
}
