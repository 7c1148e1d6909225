//! The client for other MCP servers. It runs inside a server's sandbox, and alone parses what that server sends.
//!
//! It offers the server nothing: no sampling, no input and no roots.

mod answer;
mod http;
mod schemas;
mod stdio;

pub use answer::{Answer, Part};
pub use schemas::Schemas;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, ClientRequest, ErrorCode, ListToolsRequest,
    PaginatedRequestParams, ServerResult,
};
use rmcp::service::{RunningService, ServiceError};
use rmcp::{RoleClient, ServiceExt};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::io;
use stdio::Process;
use tokio::runtime::Runtime;
use writ_protocol::mcp::Tool;
use writ_protocol::text;

/// The most bytes in one message from a server.
pub const MAX_MESSAGE: usize = 16 << 20;
/// Of a list of tools: its pages, and its bytes.
const MAX_PAGES: usize = 1000;
const MAX_LIST: usize = 4 << 20;

/// Why there is no answer.
#[derive(Debug, Serialize, Deserialize)]
pub struct Failure {
    /// A clause, such as "the server exited with status 1".
    pub why: String,
    /// The HTTP status with which the request was turned away.
    pub status: Option<u16>,
}

impl Failure {
    fn new(why: impl std::fmt::Display) -> Self {
        Self { why: why.to_string(), status: None }
    }
}

impl From<ServiceError> for Failure {
    fn from(error: ServiceError) -> Self {
        match error {
            ServiceError::TransportSend(error) => http::failure(&*error.error),
            ServiceError::McpError(error) => Self::new(format!("the server said: {}", error.message)),
            ServiceError::TransportClosed => Self::new("the server closed its connection"),
            ServiceError::ResponseTooLarge { .. } => {
                Self::new(format!("the server sent a message of over {}", text::size(MAX_MESSAGE as u64)))
            }
            other => Self::new(other),
        }
    }
}

/// Nothing of the server's is read between two calls, so it cannot fill this process's memory meanwhile.
pub struct Client {
    service: RunningService<RoleClient, ()>,
    process: Option<Process>,
    runtime: Runtime,
}

impl Client {
    /// Starts a program, and speaks to it on its standard input and output. The outer error says that it never began.
    pub fn start(program: std::process::Command) -> io::Result<Result<Self, Failure>> {
        let runtime = runtime()?;
        let (mut process, transport) = runtime.block_on(async { Process::spawn(program) })?;
        let greeted = runtime.block_on(process.watch(greet(().serve(transport))));
        Ok(greeted.map(|service| Self { service, process: Some(process), runtime }))
    }

    /// Speaks Streamable HTTP to `path` behind a service's door, which is at `port` on the loopback.
    pub fn connect(port: u16, path: &str) -> Result<Self, Failure> {
        let runtime = runtime().map_err(Failure::new)?;
        let service = runtime.block_on(async {
            let transport = http::transport(port, path).map_err(Failure::new)?;
            greet(().serve(transport)).await
        })?;
        Ok(Self { service, process: None, runtime })
    }

    /// The tools that the server has now. rmcp's own method might answer from a cache.
    pub fn list(&mut self) -> Result<Vec<Tool>, Failure> {
        let peer = self.service.peer().clone();
        self.run(async {
            let (mut tools, mut cursor, mut bytes) = (Vec::new(), None, 0);
            for _ in 0..MAX_PAGES {
                let page = PaginatedRequestParams::default().with_cursor(cursor);
                let request = ClientRequest::ListToolsRequest(ListToolsRequest::with_param(page));
                let ServerResult::ListToolsResult(page) = peer.send_request(request).await? else {
                    return Err(Failure::new("the server's list of tools is malformed"));
                };
                for tool in page.tools.iter().map(definition) {
                    bytes += text::json(&tool).len();
                    tools.push(tool);
                }
                cursor = page.next_cursor.filter(|cursor| !cursor.is_empty());
                if bytes > MAX_LIST {
                    break;
                } else if cursor.is_none() {
                    return Ok(tools);
                }
            }
            let most = text::size(MAX_LIST as u64);
            Err(Failure::new(format!("the server's list of tools has over {MAX_PAGES} pages or {most}")))
        })
    }

    pub fn call(&mut self, tool: &str, arguments: Map<String, Value>) -> Result<Answer, Failure> {
        let peer = self.service.peer().clone();
        let request = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        let is_remote = self.process.is_none();
        self.run(async {
            match peer.call_tool_once(request).await {
                Ok(CallToolResponse::Complete(result)) => Ok(result.into()),
                Ok(CallToolResponse::InputRequired(_)) => {
                    Ok(Answer::error("The server asked for further input, which writ declines."))
                }
                Ok(_) => {
                    Err(Failure::new("the server put the call off as a task, which writ does not follow"))
                }
                // rmcp gives this for a stream that cannot be resumed, and a gateway for a server that it has lost.
                Err(ServiceError::McpError(error))
                    if is_remote && error.code == ErrorCode::INTERNAL_ERROR =>
                {
                    Err(Failure::new(error.message))
                }
                Err(ServiceError::McpError(error)) => Ok(Answer::error(&error.message)),
                Err(error) => Err(error.into()),
            }
        })
    }

    fn run<T>(&mut self, exchange: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        match &mut self.process {
            Some(process) => self.runtime.block_on(process.watch(exchange)),
            None => self.runtime.block_on(exchange),
        }
    }
}

/// rmcp logs what it cannot parse. On this process's standard error, that would pass for the server's own words.
pub fn silence_logs() -> tracing::subscriber::DefaultGuard {
    tracing::subscriber::set_default(tracing::subscriber::NoSubscriber::new())
}

fn runtime() -> io::Result<Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

async fn greet<T>(
    handshake: impl Future<Output = Result<T, rmcp::service::ClientInitializeError>>,
) -> Result<T, Failure> {
    handshake.await.map_err(|error| match error {
        rmcp::service::ClientInitializeError::TransportError { error, .. } => http::failure(&*error.error),
        other => Failure::new(format!("the server did not greet as an MCP server does: {other}")),
    })
}

fn definition(tool: &rmcp::model::Tool) -> Tool {
    let schema = |schema: &Map<String, Value>| Value::Object(schema.clone());
    let description = tool.description.as_deref().unwrap_or_default();
    Tool::new(&tool.name, description, schema(&tool.input_schema), tool.output_schema.as_deref().map(schema))
}
