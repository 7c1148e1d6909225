//! `writ sh`: one command in a job's shell, with its input, its output and its exit status passed through.

use crate::context::Context;
use anyhow::Result;
use serde_json::{Value, json};
use std::io::{self, IsTerminal, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use writ_ipc::client::{self, Door};
use writ_ipc::link::Link;
use writ_protocol::job::SHELL;
use writ_protocol::report::Mode;
use writ_protocol::shell::{COMMAND, CWD, Input, Output};
use writ_protocol::tools::Call;
use writ_protocol::{Code, Refusal, text};

/// The exit status when writ refused the command, or ended it. It is the one that `env` and `timeout` give.
const REFUSED: u8 = 125;
/// That of a command whose reader has gone, as if SIGPIPE had killed it.
const READER_GONE: u8 = 141;
const CALL_ID: u64 = 1;

#[derive(clap::Args)]
pub struct Sh {
    /// A job that has [shell]
    job: String,
    /// The line for bash
    #[arg(short = 'c', value_name = "LINE", allow_hyphen_values = true)]
    command: String,
    /// Where it starts [default: the top of the workspace]
    #[arg(long, value_name = "DIRECTORY")]
    cwd: Option<String>,
    /// Refuse if no attempt is open, instead of starting one
    #[arg(long)]
    no_start: bool,
}

impl Sh {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let status = self.converse(context).unwrap_or_else(|why| {
            say(&format!("{} {}", why.message, why.next));
            REFUSED
        });
        Ok(status.into())
    }

    fn converse(self, context: &Context) -> Result<u8, Refusal> {
        let mut broker = Link::new(Door::Agent.connect(&context.layout)?);
        let arguments =
            json!({ "job": self.job, "step": SHELL, "params": { COMMAND: self.command, CWD: self.cwd } });
        let call = Call {
            tool: "work_step".to_owned(),
            arguments,
            call_id: None,
            mode: Mode::Full,
            streams: true,
            no_start: self.no_start,
        };
        // A broker that turns a caller away says why and closes, so its answer is read even if this fails.
        let _ = broker.send(CALL_ID, &call);
        let copy = broker.stream.try_clone().map_err(lost)?;
        std::thread::Builder::new().spawn(move || send_input(copy)).map_err(lost)?;
        loop {
            let written = match client::answer(CALL_ID, broker.receive()).map_err(lost)?? {
                Output::Standard(bytes) => pass_on(io::stdout(), &bytes),
                Output::Error(bytes) => pass_on(io::stderr(), &bytes),
                Output::Result { result, status } => {
                    report(&result, status.is_some());
                    return Ok(status.unwrap_or(REFUSED));
                }
            };
            match written {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(READER_GONE),
                written => written.map_err(unwritable)?,
            }
        }
    }
}

fn send_input(stream: UnixStream) -> io::Result<()> {
    let (mut broker, mut chunk) = (Link::new(stream), vec![0; 64 << 10]);
    while let Ok(length @ 1..) = io::stdin().read(&mut chunk) {
        broker.send(CALL_ID, &Input::Bytes(chunk[..length].to_vec()))?;
    }
    broker.send(CALL_ID, &Input::End)
}

/// A terminal gets text, and no code that would control it. Anything else gets the bytes as they are.
fn pass_on(mut to: impl Write + IsTerminal, bytes: &[u8]) -> io::Result<()> {
    if to.is_terminal() {
        to.write_all(text::visible_lines(&String::from_utf8_lossy(bytes)).as_bytes())?;
    } else {
        to.write_all(bytes)?;
    }
    to.flush()
}

/// Says what the result holds beyond the command's own output and status.
fn report(result: &Value, has_status: bool) {
    let words = |field: &Value| field.as_str().unwrap_or_default().to_owned();
    let list = |name: &str| result[name].as_array().into_iter().flatten();
    list("warnings").for_each(|warning| say(&words(warning)));
    for denial in list("denied") {
        say(&format!("{} is denied: {}.", words(&denial["to"]), words(&denial["why"])));
    }
    let discarded: Vec<_> = list("discarded").map(words).collect();
    if !discarded.is_empty() {
        say(&format!(
            "This will not land: {} ({}).",
            discarded.join(", "),
            words(&result["discarded_because"])
        ));
    }
    if result["request"].is_object() {
        say(&format!("To ask for that, call work_request with {}", result["request"]));
    }
    if !has_status || result["code"].as_str().is_some_and(|code| code != "step_failed") {
        say(&format!("{} {}", words(&result["message"]), words(&result["next"])));
    }
}

fn say(line: &str) {
    let _ = writeln!(io::stderr(), "writ: {}", text::visible(line));
}

fn lost(error: io::Error) -> Refusal {
    let message = format!("writ's broker stopped answering: {error}.");
    Refusal::new(Code::BrokerUnavailable, message, "The command may have run. Check with `writ status`.")
}

fn unwritable(error: io::Error) -> Refusal {
    Refusal::new(
        Code::Cancelled,
        format!("The output cannot be written: {error}."),
        "The command was stopped.",
    )
}
