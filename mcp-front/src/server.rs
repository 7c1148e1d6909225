//! The MCP server on standard input and output.

use crate::backlog::Bounded;
use crate::broker::MAX_ID;
use crate::{Broker, Caller, Compat, catalog, images, input, is_ok, stdio};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, CustomRequest, CustomResult,
    ErrorCode, Implementation, JsonObject, ListToolsResult, PaginatedRequestParams, ServerCapabilities,
    ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::{Value, json};
use std::io;
use tokio_util::sync::CancellationToken;
use writ_ipc::{Layout, wire};
use writ_protocol::report::Mode;
use writ_protocol::{Code, Refusal, text};

const INSTRUCTIONS: &str = "writ runs jobs that an operator has granted. Call work_list, work_prepare and \
    work_start, do the work with work_step, prove it with work_verify, and end with work_finish. A refusal \
    says in `next` what to do.";

/// Where in a request's `_meta` a host may put its own id for the call.
const CALL_ID_KEYS: [&str; 4] = ["writ/callId", "callId", "toolCallId", "claudecode/toolUseId"];

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Never set `isError`. Hermes locks a server's tools after three errors in a row.
    pub soft_errors: bool,
    /// A cancelled call is only no longer waited for. Its step goes on.
    pub detach_on_cancel: bool,
    pub mode: Mode,
    pub compat: Option<Compat>,
}

/// Serves until the input ends. Steps that are still running go on in the broker.
pub async fn serve(layout: Layout, options: Options) -> io::Result<()> {
    let transport = AsyncRwTransport::new(input::screened(stdio::input()), stdio::output())
        .with_max_line_length(wire::MAX_FRAME);
    match (Server { broker: Broker::new(layout, options.mode), options }).serve(Bounded::new(transport)).await
    {
        Ok(running) => running.waiting().await.map(drop).map_err(io::Error::other),
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(error) => Err(io::Error::other(text::clip(&error.to_string(), 1000))),
    }
}

struct Server {
    broker: Broker,
    options: Options,
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("writ", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _page: Option<PaginatedRequestParams>,
        _context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tool = |listed: catalog::Listed| {
            let schema = if let Value::Object(schema) = listed.schema { schema } else { JsonObject::new() };
            Tool::new(listed.name, listed.description, schema)
                .with_annotations(ToolAnnotations::new().read_only(listed.read_only))
        };
        let tools = catalog::list(self.options.mode, self.options.compat);
        Ok(ListToolsResult::with_all_items(tools.into_iter().map(tool).collect()))
    }

    async fn on_custom_request(
        &self,
        request: CustomRequest,
        _context: RequestContext<RoleServer>,
    ) -> Result<CustomResult, ErrorData> {
        Err(match request.method.as_str() {
            input::REFUSED => {
                let why =
                    request.params.as_ref().and_then(|params| params["why"].as_str()).unwrap_or_default();
                ErrorData::invalid_request(format!("The request was refused, and nothing ran: {why}."), None)
            }
            _ => ErrorData::new(ErrorCode::METHOD_NOT_FOUND, request.method, None),
        })
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let call_id = CALL_ID_KEYS.iter().find_map(|&key| context.meta.get(key)?.as_str());
        let call_id = call_id.map(|id| text::clip(id, MAX_ID));
        // The limits on calls in flight count only what goes to the broker, so nothing else is kept.
        drop((context.meta, request.meta));
        let caller = Caller { broker: &self.broker, call_id, cancelled: CancellationToken::new() };
        let arguments = Value::from(request.arguments.unwrap_or_default());
        let job = json!(arguments["job"].as_str().map(|id| text::clip(id, MAX_ID)));
        let call = async {
            match self.options.compat {
                Some(compat) => compat.call(&caller, &request.name, arguments).await,
                None => caller.call(&request.name, arguments).await,
            }
        };
        let hear = async {
            context.ct.cancelled().await;
            // rmcp also cancels every request once the input has ended, and that must stop no step.
            if !context.peer.is_transport_closed() {
                if self.options.detach_on_cancel {
                    return detached();
                }
                caller.cancelled.cancel();
            }
            std::future::pending().await
        };
        let result = tokio::select! { biased; result = hear => result, result = call => result };
        let mut content = vec![ContentBlock::text(result.to_string())];
        content.extend(images::of(&caller, &job, &result).await);
        let failed = !is_ok(&result) && !self.options.soft_errors;
        Ok(if failed { CallToolResult::error(content) } else { CallToolResult::success(content) }.into())
    }
}

/// The answer to a call that its host no longer waits for. Most hosts never show it.
fn detached() -> Value {
    let next = "Its step goes on. work_status shows how it ends, and work_cancel stops it.";
    let mut result = Refusal::new(Code::Cancelled, "The host stopped waiting.", next).to_result();
    result["ran"] = "unknown".into();
    result
}
