//! The process that stays in an MCP server's sandbox. It starts or reaches the server, and makes each call.
//!
//! It has the server's own uid and walls, so the supervisor believes it no further than it would the server.

use super::{Order, WALL, cannot_start, enter, show};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::io::Write;
use std::os::unix::net::UnixStream;
use writ_jailer::channel;
use writ_jailer::sandbox::Confined;
use writ_mcp_client::{Answer, Client, Failure, Schemas};
use writ_protocol::job::{Job, Step, Target, Task, Work};
use writ_protocol::mcp::Tool;
use writ_protocol::params::{self, Kind, Values};
use writ_protocol::{Code, Refusal, text};

/// This byte comes before a call is sent, so its absence is proof even after a kill.
pub const CALLING: u8 = b'!';

/// What the supervisor asks of the client. Each comes with a socket, on which the rest is said.
#[derive(Serialize, Deserialize)]
pub enum ClientRequest {
    /// The client may send [`CALLING`]. It then sends an [`Ending`] as JSON, and closes the socket.
    Call { step: String, params: Values },
    /// As for a shell.
    Show,
}

#[derive(Serialize, Deserialize)]
pub enum Ending {
    Refused(Refusal),
    Failed(Failure),
    Answered(Answer),
    Listed(Vec<Tool>),
}

struct Caller<'a> {
    job: &'a Job,
    /// The step for which the sandbox was built.
    first: Task<'a>,
    order: &'a Order,
    sandbox: &'a Confined<'a>,
    /// `None` until a call has passed its checks.
    client: Option<Client>,
    schemas: Schemas,
}

/// Returns when the supervisor is gone. That ends the sandbox.
pub fn serve(job: &Job, first: Task, order: &Order, sandbox: &Confined) -> Result<(), Refusal> {
    let _ = rustix::thread::set_name(c"writ-client");
    // Or the server could reach writ's executable, and this process's descriptors, through /proc.
    set_dumpable_behavior(DumpableBehavior::NotDumpable).map_err(WALL.cannot("hide the server's client"))?;
    let _silence = writ_mcp_client::silence_logs();
    let mut caller = Caller { job, first, order, sandbox, client: None, schemas: Schemas::default() };
    while let Ok((request, mut passed)) = channel::receive::<ClientRequest>(sandbox.socket) {
        let Some(mut socket) = passed.pop().map(UnixStream::from) else { break };
        let _ = match request {
            ClientRequest::Show => show::apply(job, &socket),
            ClientRequest::Call { step, params } => {
                let ending = caller.call(step, &params, &socket).unwrap_or_else(|ending| ending);
                socket.write_all(text::json(&ending).as_bytes())
            }
        };
    }
    std::process::exit(0)
}

impl From<Refusal> for Ending {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Failure> for Ending {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl Caller<'_> {
    fn call(&mut self, step: String, params: &Values, mut supervisor: &UnixStream) -> Result<Ending, Ending> {
        let task = self.job.task(&Target::Step(step))?;
        let step = match task {
            Task::Step(step) if step.server() == self.first.server() => step,
            _ => return Err(WALL.cannot("call the tool")("it is another server's").into()),
        };
        let Some(tool) = step.tool() else { return Ok(Ending::Listed(self.client()?.list()?)) };
        let arguments = self.arguments(step, params::check(self.job, task, params)?);
        self.schemas.check(tool, &arguments.clone().into())?;
        let offered = self.client()?.list()?;
        self.check_unchanged(&offered)?;
        supervisor.write_all(&[CALLING]).map_err(WALL.cannot("reach the supervisor"))?;
        Ok(Ending::Answered(self.client()?.call(&tool.name, arguments)?))
    }

    /// A server has no notion of a workspace, so it gets each path whole.
    fn arguments(&self, step: &Step, values: Values) -> Map<String, Value> {
        let root = self.job.workspace.as_ref().map_or("", |workspace| &workspace.root.path);
        let whole = |path: &Value| match path.as_str() {
            Some(".") => Value::from(root),
            path => format!("{root}/{}", path.unwrap_or_default()).into(),
        };
        let argument = |(name, value): (String, Value)| match (
            step.params.get(&name).map(|param| &param.kind),
            &value,
        ) {
            (Some(Kind::Path), Value::Array(paths)) => (name, paths.iter().map(whole).collect()),
            (Some(Kind::Path), path) => (name, whole(path)),
            _ => (name, value),
        };
        values.into_iter().map(argument).collect()
    }

    /// Refuses if the server no longer defines each of its granted tools, once, just as that was signed.
    fn check_unchanged(&self, offered: &[Tool]) -> Result<(), Refusal> {
        let of_server = self.job.steps.values().filter(|step| step.server() == self.first.server());
        let is_changed =
            |signed: &&Tool| !offered.iter().filter(|tool| tool.name == signed.name).eq([*signed]);
        let Some(changed) = of_server.filter_map(Step::tool).find(is_changed) else { return Ok(()) };
        let (server, tool) = (self.first.server().unwrap_or_default(), text::quote(&changed.name));
        let message =
            format!("The server `{server}` has changed or dropped its tool {tool} since the review.");
        let next = format!("Ask the operator to review it again: `writ grants renew {}`.", self.job.id);
        Err(Refusal::new(Code::NotPermitted, message, next))
    }

    fn client(&mut self) -> Result<&mut Client, Ending> {
        let client = match (self.client.take(), self.first.action().map(|action| &action.work)) {
            (Some(client), _) => client,
            (None, Some(Work::Http(http))) => {
                Client::connect(self.order.services.first().copied().unwrap_or_default(), &http.path)?
            }
            (None, _) => self.start()?,
        };
        Ok(self.client.insert(client))
    }

    fn start(&self) -> Result<Client, Ending> {
        let (mut command, cwd) = self.order.command(self.job, self.first, &Values::new(), self.sandbox)?;
        enter(&cwd)?;
        // That key is one call's. And compiled modules in the workspace would be named as discarded at each start.
        command.env_remove("WRIT_IDEMPOTENCY_KEY").env("PYTHONDONTWRITEBYTECODE", "1");
        let program = command.get_program().to_string_lossy().into_owned();
        Ok(Client::start(command).map_err(|error| cannot_start(&program, &error))??)
    }
}
