//! `writ output`: what an execution printed, or is printing.

use crate::context::{Context, print_bytes};
use anyhow::Result;
use serde_json::json;
use std::process::ExitCode;
use writ_ipc::client::{Client, Door};
use writ_protocol::operator::Request;
use writ_protocol::receipt::Outcome;
use writ_protocol::report::{OutputPiece, name_of};
use writ_protocol::text;

#[derive(clap::Args)]
pub struct Output {
    /// An execution, or a job for its latest
    id: String,
    /// Go on until it has ended
    #[arg(short, long)]
    follow: bool,
}

impl Output {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let mut broker = Client::connect(&context.layout, Door::Operator)?;
        let (mut id, mut offset, mut unprinted) = (self.id, 0, Vec::new());
        let execution = loop {
            let OutputPiece { execution, bytes, next } = broker.call(&Request::OutputFrom { id, offset })?;
            let next = next.filter(|_| self.follow || !bytes.is_empty());
            unprinted.extend(bytes);
            if !context.json {
                // A piece may end inside a character.
                let is_cut = |error: &std::str::Utf8Error| next.is_some() && error.error_len().is_none();
                let cut = str::from_utf8(&unprinted).err().filter(is_cut).map(|error| error.valid_up_to());
                let whole: Vec<u8> = unprinted.drain(..cut.unwrap_or(unprinted.len())).collect();
                print_bytes(text::visible_lines(&String::from_utf8_lossy(&whole)).as_bytes())?;
            }
            let Some(next) = next else { break execution };
            (id, offset) = (execution.execution.to_string(), next);
        };
        if context.json {
            let mut data = json!(execution);
            data["output"] = String::from_utf8_lossy(&unprinted).into();
            return context.show(&data, String::new);
        }
        let state = if execution.outcome == Outcome::Running {
            "is still running".to_owned()
        } else {
            name_of(execution.outcome)
        };
        crate::context::say(&format!("writ: {} ({}): {state}", execution.step, execution.execution));
        Ok(ExitCode::SUCCESS)
    }
}
