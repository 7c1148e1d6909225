//! What every command has: its instance, and one way to print data and errors.

use crate::progress::Progress;
use anyhow::Result;
use serde::{Serialize, de::DeserializeOwned};
use std::io::{self, Write};
use std::process::ExitCode;
use writ_ipc::Layout;
use writ_ipc::client::{Client, Door};
use writ_operator::resolve::Resolver;
use writ_protocol::{Refusal, issuing, operator, text};

pub struct Context {
    pub layout: Layout,
    pub json: bool,
}

impl Context {
    pub fn broker<T: DeserializeOwned>(&self, request: &operator::Request) -> Result<T, Refusal> {
        let _progress = Progress::start("Waiting for the broker");
        Client::connect(&self.layout, Door::Operator)?.call(request)
    }

    pub fn issuer<T: DeserializeOwned>(&self, request: &issuing::Request) -> Result<T, Refusal> {
        let _progress = Progress::start("Waiting for the issuer");
        Client::connect(&self.layout, Door::Issuer)?.call(request)
    }

    pub fn resolver(&self) -> Result<Resolver, Refusal> {
        let agents = self.broker(&operator::Request::Agents)?;
        Ok(Resolver {
            approver: nix::unistd::geteuid().as_raw(),
            agents,
            directory: self.layout.root().to_owned(),
        })
    }

    pub fn steps_have_cgroups(&self) -> bool {
        writ_worker::cgroup::steps_have_cgroups(&self.layout)
    }

    /// Prints `data` under `--json`, and otherwise `words`, which must already be safe for a terminal.
    pub fn show(&self, data: &impl Serialize, words: impl FnOnce() -> String) -> Result<ExitCode> {
        print(&if self.json { json(data) } else { words() })?;
        Ok(ExitCode::SUCCESS)
    }

    pub fn report(&self, error: &anyhow::Error) -> ExitCode {
        if error.is::<ReaderGone>() {
            return ExitCode::FAILURE;
        }
        let message = format!("{error:#}");
        if self.json {
            let plain = || serde_json::json!({ "ok": false, "message": message });
            let _ = print(&json(&error.downcast_ref().map_or_else(plain, Refusal::to_result)));
        }
        let _ = writeln!(io::stderr(), "writ: {}", text::visible_lines(&message));
        ExitCode::FAILURE
    }
}

/// Standard output was closed, as by `head`. That needs no message.
#[derive(Debug)]
pub struct ReaderGone;

impl std::fmt::Display for ReaderGone {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("standard output is closed")
    }
}

/// Prints lines. Unlike `println!`, it does not panic when nobody is reading.
pub fn print(lines: &str) -> Result<()> {
    let end = if lines.is_empty() || lines.ends_with('\n') { "" } else { "\n" };
    print_bytes(format!("{lines}{end}").as_bytes())
}

pub fn print_bytes(bytes: &[u8]) -> Result<()> {
    match io::stdout().write_all(bytes) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(anyhow::Error::msg(ReaderGone)),
        written => Ok(written?),
    }
}

/// Tells the person something beside the command's data.
pub fn say(words: &str) {
    let _ = writeln!(io::stderr(), "{}", text::visible_lines(words));
}

/// One line of JSON that is safe for a terminal.
pub fn json(data: &impl Serialize) -> String {
    text::visible_json(&text::json(data))
}
