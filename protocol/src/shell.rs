//! The step that `[shell]` stands for, and what `writ sh` exchanges with the broker while a command runs.

use crate::builtin::MAX_CONTENT;
use crate::job::{Action, Command, Step, Work};
use crate::launch::base64_bytes;
use crate::params::{Kind, Param};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const COMMAND: &str = "command";
pub const STDIN: &str = "stdin";
pub const CWD: &str = "cwd";
/// The most characters in a command line. The kernel takes no argument of over 128 KiB.
const MAX_COMMAND: u64 = 120_000;
const DESCRIPTION: &str = "Run one bash line in the draft. /tmp, the home directory, the loopback and processes \
    started with `&` last from one command to the next; variables and `cd` do not. `discarded` is what will not land.";

/// The step, before the job has given it a `write`, an `env`, a `timeout` and anything to reach.
pub fn step() -> Step {
    let text = |max_length| Param::new(Kind::String { pattern: None, max_length });
    let params = [
        (COMMAND, Param { allow_dash: true, ..text(MAX_COMMAND) }),
        (STDIN, Param { default: Some("".into()), ..text(MAX_CONTENT) }),
        (CWD, Param { default: Some(".".into()), ..Param::new(Kind::Path) }),
    ];
    let args = vec!["-c".to_owned(), "--".to_owned(), format!("{{{COMMAND}}}")];
    let work = Work::Run(Command { program: "bash".to_owned(), args });
    Step {
        description: DESCRIPTION.to_owned(),
        action: Action { work, ok_exit: vec![0], ..Action::default() },
        params: params.into_iter().map(|(name, param)| (name.to_owned(), param)).collect(),
        ..Step::default()
    }
}

/// What a caller sends after a call with `streams`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Input {
    Bytes(#[serde(with = "base64_bytes")] Vec<u8>),
    End,
}

/// What the broker answers to such a call. The tool's result comes last, and ends the conversation.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Output {
    Standard(#[serde(with = "base64_bytes")] Vec<u8>),
    Error(#[serde(with = "base64_bytes")] Vec<u8>),
    /// `status` is the command's as a shell gives it, if it ended by itself.
    Result {
        result: Value,
        status: Option<u8>,
    },
}
