//! `writ call` and `writ tools`: the agent's tools for scripts and for the hosts' plugins.

use crate::context::{self, Context};
use anyhow::Result;
use serde_json::{Value, json};
use std::io::{self, IsTerminal, Read};
use std::process::ExitCode;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use writ_ipc::wire::MAX_FRAME;
use writ_mcp_front::{Broker, Caller, Listed, is_ok};
use writ_protocol::report::Mode;
use writ_protocol::tools::results::ToolResult;
use writ_protocol::{Code, Refusal, bounded, roles, text, tools};

#[derive(clap::Args)]
pub struct Call {
    /// One of those that `writ tools` lists
    tool: String,
    /// The arguments, as a JSON object. With `-`, or when piped, they are read from standard input
    #[arg(value_name = "JSON")]
    arguments: Option<String>,
    /// The caller's own id for this call, kept in the receipt
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    call_id: Option<String>,
    /// Narrow what this call may do: full, runner or observer
    #[arg(long, value_name = "MODE", default_value = "full")]
    mode: Mode,
}

impl Call {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let result = match self.arguments() {
            Ok(arguments) => super::block_on(self.send(context, arguments))?,
            Err(refusal) => refusal.to_result(),
        };
        if io::stdout().is_terminal() && !context.json {
            let lines: Vec<_> = format!("{result:#}").lines().map(text::visible_json).collect();
            context::print(&lines.join("\n"))?;
        } else {
            context::print(&context::json(&result))?;
        }
        Ok(if is_ok(&result) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn arguments(&self) -> Result<Value, Refusal> {
        let wrong = |fault: String| {
            let next = r#"Give one JSON object, as in: writ call work_start '{"job": "fix-tests"}'"#;
            Refusal::new(Code::InvalidParams, format!("The arguments cannot be read: {fault}."), next)
        };
        let too_much = |fault: String| {
            Refusal::new(Code::LimitReached, format!("Not sent: {fault}."), "Send less in one call.")
        };
        // A tool that can do without arguments must not wait on an input that its caller left open.
        let needs_some = tools::find(&self.tool).is_ok_and(|tool| tool.check(&Value::Null).is_err());
        let mut given = self.arguments.clone().unwrap_or_default();
        if given == "-" || (self.arguments.is_none() && needs_some && !io::stdin().is_terminal()) {
            given.clear();
            let mut input = io::stdin().take(MAX_FRAME as u64);
            input.read_to_string(&mut given).map_err(|error| wrong(error.to_string()))?;
            if input.limit() == 0 {
                return Err(too_much(format!("a message may be at most {}", text::size(MAX_FRAME as u64))));
            }
        }
        match given.trim_start_matches('\u{feff}').trim() {
            "" => Ok(json!({})),
            given => bounded::parse(given.as_bytes()).map_err(|error| {
                if error.is_data() { too_much(error.to_string()) } else { wrong(error.to_string()) }
            }),
        }
    }

    async fn send(self, context: &Context, arguments: Value) -> Result<Value> {
        let cancelled = CancellationToken::new();
        let mut interrupts = signal(SignalKind::interrupt())?;
        let broker = Broker::new(context.layout.clone(), self.mode);
        let caller = Caller { broker: &broker, call_id: self.call_id, cancelled: cancelled.clone() };
        let interrupted_twice = async {
            interrupts.recv().await;
            cancelled.cancel();
            interrupts.recv().await;
        };
        tokio::select! {
            result = caller.call(&self.tool, arguments) => Ok(result),
            () = interrupted_twice => anyhow::bail!("Interrupted. work_status shows what became of the call."),
        }
    }
}

#[derive(clap::Args)]
pub struct Tools {
    #[command(flatten)]
    offer: super::mcp::Offer,

    /// Print the JSON Schema of the tools' results instead
    #[arg(long, conflicts_with = "compat")]
    results: bool,
}

impl Tools {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        if self.results {
            let schema = ToolResult::schema().to_value();
            return context.show(&schema, || format!("{schema:#}"));
        }
        let tools = writ_mcp_front::list(self.offer.mode, self.offer.compat);
        let words = || tools.iter().map(describe).collect::<Vec<_>>().join("\n");
        context.show(&json!({ "tools": tools, "roles": roles::ALL }), words)
    }
}

fn describe(tool: &Listed) -> String {
    let required =
        |name: &str| tool.schema["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
    let names = tool.schema["properties"].as_object().into_iter().flat_map(|all| all.keys());
    let names: Vec<_> =
        names.map(|name| format!("{name}{}", if required(name) { "" } else { "?" })).collect();
    format!("{} {{{}}}\n    {}", tool.name, names.join(", "), tool.description)
}
