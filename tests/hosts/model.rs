//! A model's server on loopback whose every answer is chosen by the test.

use crate::dialects::{Answer, Dialect, text};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};
use writ_testkit::{Reply, Value};

pub struct Model {
    pub url: String,
    requests: Receiver<Turn>,
    waiting: Vec<Turn>,
}

/// A request that has not been answered yet.
pub struct Turn {
    pub request: Value,
    /// The words by which its conversation was asked for.
    pub opening: String,
    dialect: Dialect,
    stream: TcpStream,
}

impl Model {
    pub fn listen() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let (sender, requests) = mpsc::channel();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let sender = sender.clone();
                std::thread::spawn(move || read(stream).map(|turn| sender.send(turn).is_ok()));
            }
        });
        Self { url, requests, waiting: Vec::new() }
    }

    /// A request, if one has come, from the conversation that began with `words`.
    pub fn turn(&mut self, words: &str) -> Option<Turn> {
        self.waiting.extend(self.requests.try_iter());
        let at = self.waiting.iter().position(|turn| turn.said_by("user").contains(words))?;
        Some(Turn { opening: words.to_owned(), ..self.waiting.remove(at) })
    }
}

/// Hosts probe other paths, and do without them.
fn read(mut stream: TcpStream) -> Option<Turn> {
    let mut reader = BufReader::new(&stream);
    let head: Vec<_> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = |line: &String| line.to_lowercase().strip_prefix("content-length:")?.trim().parse().ok();
    let mut body = vec![0; head.iter().find_map(length).unwrap_or(0)];
    reader.read_exact(&mut body).ok()?;
    if let Some(dialect) = Dialect::of(head.first()?) {
        let request = dialect.as_chat(serde_json::from_slice(&body).ok()?);
        return Some(Turn { request, opening: String::new(), dialect, stream });
    }
    let _ = stream.write_all(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
    None
}

fn content(message: &Value) -> String {
    text(&message["content"])
}

impl Turn {
    fn messages(&self) -> &[Value] {
        self.request["messages"].as_array().unwrap()
    }

    pub fn said_by(&self, role: &str) -> String {
        self.messages().iter().filter(|message| message["role"] == role).map(content).collect()
    }

    /// Each is `{name, description, parameters}`.
    pub fn tools(&self) -> Vec<Value> {
        self.request["tools"].as_array().into_iter().flatten().map(|tool| tool["function"].clone()).collect()
    }

    /// What the model reads of the latest tool call.
    pub fn result(&self) -> String {
        self.messages().iter().rfind(|message| message["role"] == "tool").map(content).unwrap_or_default()
    }

    /// writ's result inside that. Hermes wraps it in a tag, and in a string within an object.
    #[track_caller]
    pub fn reply(&self) -> Reply {
        let first = |text: &str| -> Option<Value> {
            serde_json::Deserializer::from_str(&text[text.find('{')?..]).into_iter().next()?.ok()
        };
        let unwrap = |outer: Value| outer["result"].as_str().map_or(Some(outer.clone()), first);
        let Some(body) = first(&self.result()).and_then(unwrap) else {
            panic!("no JSON in {}", self.result())
        };
        Reply { body, is_error: false }
    }

    /// Returns the id that the call was given.
    pub fn ask(&mut self, tool: &str, arguments: &Value) -> String {
        let id = format!("call{}", self.messages().len());
        self.answer(&Answer::Call { id: &id, tool, arguments });
        id
    }

    pub fn say(&mut self, words: &str) {
        self.answer(&Answer::Words(words));
    }

    fn answer(&mut self, answer: &Answer) {
        let (kind, body) = self.dialect.reply(answer, self.request["stream"] == true);
        let head = format!("HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nConnection: close");
        write!(self.stream, "{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    }
}
