//! An MCP client that shares no code with the server: JSON-RPC lines over `writ mcp`.

use crate::process::Process;
use crate::{PATIENCE, Writ};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};

pub struct Mcp {
    child: Child,
    lines: Receiver<String>,
    /// Answers that came while another was awaited.
    early: HashMap<u64, Value>,
    sent: u64,
}

/// A tool's result. It can be indexed like the JSON object that it holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Reply {
    pub body: Value,
    pub is_error: bool,
}

impl Writ {
    #[track_caller]
    pub fn mcp(&self) -> Mcp {
        self.mcp_as(self.agent, &[])
    }

    /// `flags` are those of `writ mcp`.
    #[track_caller]
    pub fn mcp_as(&self, uid: u32, flags: &[&str]) -> Mcp {
        let stderr = File::options().create(true).append(true).open(self.scratch.join("up.stderr")).unwrap();
        Mcp::spawn(self.writ_as(uid, &["mcp"]).args(flags).stderr(stderr))
    }
}

impl Mcp {
    /// Starts a server and shakes hands.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (stdout, (sender, lines)) = (BufReader::new(child.stdout.take().unwrap()), mpsc::channel());
        std::thread::spawn(move || {
            stdout.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        let mut mcp = Self { child, lines, early: HashMap::new(), sent: 0 };
        let client = json!({ "name": "writ-testkit", "version": "0" });
        let hello = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client });
        let answer = mcp.request("initialize", hello);
        assert!(answer["result"].is_object(), "{answer}");
        mcp.notify("notifications/initialized", json!({}));
        mcp
    }

    #[track_caller]
    pub fn process(&self) -> Process {
        Process::find(self.child.id()).expect("the front end is running")
    }

    /// Any request. Returns the whole JSON-RPC response.
    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send_request(method, params);
        self.response(id).expect("the front end ended without answering")
    }

    /// A `tools/call` whose arguments are any text. Its id comes last, as some hosts write it.
    #[track_caller]
    pub fn request_raw(&mut self, tool: &str, arguments: &str) -> Value {
        self.sent += 1;
        let head = format!(r#"{{"method":"tools/call","params":{{"name":"{tool}","arguments":"#);
        let tail = format!("}},\"jsonrpc\":\"2.0\",\"id\":{}}}\n", self.sent);
        for part in [&head, arguments, &tail] {
            let _ = self.child.stdin.as_mut().unwrap().write_all(part.as_bytes());
        }
        self.response(self.sent).expect("the front end ended without answering")
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.write(&json!({ "jsonrpc": "2.0", "method": method, "params": params }));
    }

    /// Calls a tool without waiting. [`Mcp::read`] takes the id that this returns.
    pub fn send(&mut self, tool: &str, arguments: Value) -> u64 {
        self.send_request("tools/call", json!({ "name": tool, "arguments": arguments }))
    }

    #[track_caller]
    pub fn read(&mut self, id: u64) -> Reply {
        self.read_unless_dead(id).expect("the front end ended without answering")
    }

    #[track_caller]
    pub fn read_unless_dead(&mut self, id: u64) -> Option<Reply> {
        let response = self.response(id)?;
        let text = response["result"]["content"][0]["text"].as_str().unwrap_or_default();
        let Ok(body) = serde_json::from_str(text) else { panic!("not a tool result: {response}") };
        Some(Reply { body, is_error: response["result"]["isError"] == true })
    }

    /// Whether the answer has come, or the front end has ended. Does not wait.
    pub fn is_answered(&mut self, id: u64) -> bool {
        loop {
            match self.lines.try_recv() {
                Ok(line) => self.keep(&line),
                Err(error) => {
                    return error == mpsc::TryRecvError::Disconnected || self.early.contains_key(&id);
                }
            }
        }
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Reply {
        let id = self.send(tool, arguments);
        self.read(id)
    }

    #[track_caller]
    pub fn start(&mut self, job: &str) -> Reply {
        self.call("work_start", json!({ "job": job }))
    }

    #[track_caller]
    pub fn step(&mut self, job: &str, step: &str, params: Value) -> Reply {
        let id = self.send_step(job, step, params);
        self.read(id)
    }

    pub fn send_step(&mut self, job: &str, step: &str, params: Value) -> u64 {
        self.send("work_step", json!({ "job": job, "step": step, "params": params, "wait": 110 }))
    }

    #[track_caller]
    pub fn verify(&mut self, job: &str) -> Reply {
        self.call("work_verify", json!({ "job": job, "wait": 110 }))
    }

    #[track_caller]
    pub fn finish(&mut self, job: &str) -> Reply {
        self.call("work_finish", json!({ "job": job }))
    }

    /// Does not wait for a running step.
    #[track_caller]
    pub fn status(&mut self, job: &str) -> Reply {
        self.call("work_status", json!({ "job": job, "wait": 0 }))
    }

    #[track_caller]
    pub fn reconcile(&mut self, job: &str) -> Reply {
        self.call("work_reconcile", json!({ "job": job }))
    }

    fn send_request(&mut self, method: &str, params: Value) -> u64 {
        self.sent += 1;
        self.write(&json!({ "jsonrpc": "2.0", "id": self.sent, "method": method, "params": params }));
        self.sent
    }

    /// A front end that has ended shows when its answer is read.
    fn write(&mut self, message: &Value) {
        let _ = self.child.stdin.as_mut().unwrap().write_all(format!("{message}\n").as_bytes());
    }

    #[track_caller]
    fn response(&mut self, id: u64) -> Option<Value> {
        while !self.early.contains_key(&id) {
            match self.lines.recv_timeout(PATIENCE) {
                Ok(line) => self.keep(&line),
                Err(RecvTimeoutError::Disconnected) => return None,
                Err(RecvTimeoutError::Timeout) => panic!("no answer to request {id}"),
            }
        }
        self.early.remove(&id)
    }

    fn keep(&mut self, line: &str) {
        let message: Value = serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON-RPC: {line}"));
        if let Some(id) = message["id"].as_u64() {
            self.early.insert(id, message);
        }
    }
}

impl Drop for Mcp {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Reply {
    #[track_caller]
    pub fn ok(self) -> Self {
        self.has("ok", true)
    }

    /// Asserts a whole refusal: this code, nothing ran, and what to do next.
    #[track_caller]
    pub fn refused(self, code: &str) -> Self {
        assert!(!self.text("message").is_empty() && !self.text("next").is_empty(), "not a refusal: {self}");
        self.has("code", code).has("ok", false).has("ran", false)
    }

    #[track_caller]
    pub fn has(self, field: &str, value: impl Into<Value>) -> Self {
        let value = value.into();
        assert!(self.body[field] == value, "`{field}` is not {value} in {self}");
        self
    }

    /// Asserts that `words` are somewhere in the result's JSON.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.body.to_string().contains(words), "no {words:?} in {self}");
        self
    }

    /// A string field; empty when there is none.
    pub fn text(&self, field: &str) -> &str {
        self.body[field].as_str().unwrap_or_default()
    }
}

impl std::ops::Deref for Reply {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.body
    }
}

impl std::fmt::Display for Reply {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.body.fmt(f)
    }
}
