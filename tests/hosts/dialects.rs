//! The three model APIs that the hosts speak. Tests see each request as one for chat completions.

use writ_testkit::{Value, json};

#[derive(Clone, Copy)]
pub enum Dialect {
    Chat,
    Responses,
    Messages,
}

/// What the model does in its turn.
pub enum Answer<'a> {
    Words(&'a str),
    Call { id: &'a str, tool: &'a str, arguments: &'a Value },
}

pub fn text(content: &Value) -> String {
    match content {
        Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
        content => content.as_str().unwrap_or_default().to_owned(),
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl Dialect {
    pub fn of(request_line: &str) -> Option<Self> {
        match request_line.strip_prefix("POST ")?.split([' ', '?']).next()? {
            "/v1/chat/completions" => Some(Self::Chat),
            "/v1/responses" => Some(Self::Responses),
            "/v1/messages" => Some(Self::Messages),
            _ => None,
        }
    }

    pub fn as_chat(self, mut request: Value) -> Value {
        let message = |role: &Value, content: &Value| json!({ "role": role, "content": text(content) });
        let (mut messages, tool) = (Vec::new(), json!("tool"));
        match self {
            Self::Chat => return request,
            Self::Responses => {
                for item in items(&request["input"]) {
                    messages.push(match item.get("output") {
                        Some(output) => message(&tool, output),
                        None => message(&item["role"], &item["content"]),
                    });
                }
            }
            Self::Messages => {
                for item in items(&request["messages"]) {
                    messages.push(message(&item["role"], &item["content"]));
                    let results = items(&item["content"]).filter(|block| block["type"] == "tool_result");
                    messages.extend(results.map(|result| message(&tool, &result["content"])));
                }
            }
        }
        request["messages"] = messages.into();
        request
    }

    /// The content type and the body of the reply.
    pub fn reply(self, answer: &Answer, streams: bool) -> (&'static str, String) {
        let events = match self {
            Self::Chat if !streams => return ("application/json", chat(answer, "message").to_string()),
            Self::Chat => {
                return ("text/event-stream", format!("data: {}\n\ndata: [DONE]\n\n", chat(answer, "delta")));
            }
            Self::Responses => responses(answer),
            Self::Messages => messages(answer),
        };
        let event = |event: &Value| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap());
        ("text/event-stream", events.iter().map(event).collect())
    }
}

fn chat(answer: &Answer, field: &str) -> Value {
    let (message, finish) = match answer {
        Answer::Words(words) => (json!({ "role": "assistant", "content": words }), "stop"),
        Answer::Call { id, tool, arguments } => {
            let function = json!({ "name": tool, "arguments": arguments.to_string() });
            let call = json!({ "index": 0, "id": id, "type": "function", "function": function });
            (json!({ "role": "assistant", "tool_calls": [call] }), "tool_calls")
        }
    };
    json!({ "id": "c", "model": "scripted", "choices": [{ "index": 0, field: message, "finish_reason": finish }] })
}

/// A tool in a namespace is named `NAMESPACE.TOOL`.
fn responses(answer: &Answer) -> Vec<Value> {
    let item = match answer {
        Answer::Words(words) => {
            json!({ "type": "message", "role": "assistant", "content": [{ "type": "output_text", "text": words }] })
        }
        Answer::Call { id, tool, arguments } => {
            let (namespace, name) =
                tool.split_once('.').map_or((None, *tool), |(space, name)| (Some(space), name));
            let arguments = arguments.to_string();
            json!({ "type": "function_call", "call_id": id, "namespace": namespace, "name": name, "arguments": arguments })
        }
    };
    vec![
        json!({ "type": "response.output_item.done", "item": item }),
        json!({ "type": "response.completed", "response": { "id": "r" } }),
    ]
}

fn messages(answer: &Answer) -> Vec<Value> {
    let (id, block, delta, stop) = match answer {
        Answer::Words(words) => (
            &"last",
            json!({ "type": "text", "text": "" }),
            json!({ "type": "text_delta", "text": words }),
            "end_turn",
        ),
        Answer::Call { id, tool, arguments } => (
            id,
            json!({ "type": "tool_use", "id": id, "name": tool, "input": {} }),
            json!({ "type": "input_json_delta", "partial_json": arguments.to_string() }),
            "tool_use",
        ),
    };
    let usage = json!({ "input_tokens": 1, "output_tokens": 1 });
    let message = json!({ "id": id, "type": "message", "role": "assistant", "model": "scripted", "content": [], "usage": usage });
    vec![
        json!({ "type": "message_start", "message": message }),
        json!({ "type": "content_block_start", "index": 0, "content_block": block }),
        json!({ "type": "content_block_delta", "index": 0, "delta": delta }),
        json!({ "type": "content_block_stop", "index": 0 }),
        json!({ "type": "message_delta", "delta": { "stop_reason": stop }, "usage": usage }),
        json!({ "type": "message_stop" }),
    ]
}
