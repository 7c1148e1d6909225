//! The outside world: a server on a Unix socket that keeps its own count of what steps did to it.

use crate::Writ;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

/// `do WORD` is an effect. `ask WORD` exits 0 if that effect has happened and 1 if not, as a readback must.
pub struct Effects {
    pub socket: PathBuf,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    done: Vec<String>,
    /// While answers are withheld, the callers that wait for one.
    waiting: Option<Vec<UnixStream>>,
    closed: bool,
}

impl Writ {
    pub fn effects(&self) -> Effects {
        let socket = self.new_workspace(&writ_ipc::random::id('e')).path("s");
        let listener = writ_ipc::socket::listen(&socket).unwrap();
        let state = Arc::new(Mutex::new(State::default()));
        let shared = Arc::clone(&state);
        std::thread::spawn(move || {
            for caller in listener.incoming().flatten().take_while(|_| !shared.lock().unwrap().closed) {
                serve(caller, &shared);
            }
        });
        Effects { socket, state }
    }
}

/// One caller at a time, so that a readback sees every effect sent before it.
fn serve(mut caller: UnixStream, state: &Mutex<State>) {
    let mut line = String::new();
    let _ = BufReader::new(&caller).read_line(&mut line);
    let mut state = state.lock().unwrap();
    match line.strip_suffix('\n').and_then(|line| line.split_once(' ')) {
        Some(("do", word)) => {
            state.done.push(word.to_owned());
            match &mut state.waiting {
                Some(waiting) => waiting.push(caller),
                None => drop(caller.write_all(b"0")),
            }
        }
        Some(("ask", word)) => {
            let _ = caller.write_all(if state.done.iter().any(|it| it == word) { b"0" } else { b"1" });
        }
        _ => {}
    }
}

impl Effects {
    /// The line that a job needs among its top-level keys, to run the client.
    pub fn tools(&self) -> String {
        format!("tools = [{:?}]", crate::tools())
    }

    /// The client, which takes the socket, `do` or `ask`, and a word.
    pub fn client(&self) -> PathBuf {
        crate::compile("effect", include_str!("effect.c"))
    }

    /// The client's argv, in TOML.
    pub fn argv(&self, verb: &str, word: &str) -> String {
        format!("[{:?}, {:?}, {verb:?}, {word:?}]", self.client(), self.socket)
    }

    /// A step's table: it does the effect that its parameter `word` names. More keys may follow.
    pub fn step(&self, name: &str) -> String {
        let (run, socket) = (self.argv("do", "{word}"), &self.socket);
        format!("[steps.{name}]\nrun = {run}\nsockets = [{socket:?}]\nparams.word = {{ type = 'string' }}\n")
    }

    /// The same, with a readback.
    pub fn step_with_readback(&self, name: &str) -> String {
        format!("{}readback = {}\n", self.step(name), self.argv("ask", "{word}"))
    }

    pub fn count(&self, word: &str) -> usize {
        self.done().iter().filter(|it| *it == word).count()
    }

    /// Every effect, in order.
    pub fn done(&self) -> Vec<String> {
        self.state.lock().unwrap().done.clone()
    }

    /// Effects still happen, but their callers wait until [`Effects::answer`].
    pub fn withhold_answers(&self) {
        self.state.lock().unwrap().waiting.get_or_insert_default();
    }

    pub fn answer(&self) {
        for mut caller in self.state.lock().unwrap().waiting.take().unwrap_or_default() {
            let _ = caller.write_all(b"0");
        }
    }
}

impl Drop for Effects {
    fn drop(&mut self) {
        self.state.lock().unwrap().closed = true;
        let _ = UnixStream::connect(&self.socket);
    }
}
