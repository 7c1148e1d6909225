//! Kills during a call to an MCP server that is already running: its effect happens once, its changes are never torn,
//! and the next call sees the files as they are.

use crate::fixture::*;
use std::io::Read;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use writ_testkit::*;

const IN_A_CALL: &[&str] = &[
    "broker.admitted",
    "worker.allowed",
    "worker.started",
    "worker.ended",
    "commit.staging",
    "worker.staged",
    "broker.ran",
    "broker.committing",
    "commit.between",
    "commit.applied",
    "broker.committed",
    "broker.recorded",
];

pub fn tests() -> Vec<Test> {
    let test = |victim: Victim| {
        let name = format!("a_call_survives_{victim:?}_killed_at_each_point").to_lowercase();
        Test::new(module_path!(), &name, move || {
            let (mut scene, witness) = (Scene::new(), Witness::start());
            grant_a_server(&scene, &witness);
            for point in IN_A_CALL {
                in_a_call(&mut scene, &witness, point, victim);
            }
            scene.complete();
            scene.assert_accounted_for();
        })
    };
    Victim::ALL.map(test).into()
}

/// Keeps each word that it is sent. It is on the loopback, since a server can be granted no Unix socket.
struct Witness {
    address: SocketAddr,
    words: Arc<Mutex<Vec<String>>>,
}

impl Witness {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let witness = Self { address: listener.local_addr().unwrap(), words: Arc::default() };
        let words = Arc::clone(&witness.words);
        std::thread::spawn(move || {
            for mut caller in listener.incoming().flatten() {
                let mut word = String::new();
                let _ = caller.read_to_string(&mut word);
                words.lock().unwrap().push(word);
            }
        });
        witness
    }

    /// It takes one caller at a time, so once it has served this one, it has counted all before.
    fn count(&self, word: &str) -> usize {
        let mut last = TcpStream::connect(self.address).unwrap();
        last.shutdown(Shutdown::Write).unwrap();
        last.read_to_end(&mut Vec::new()).unwrap();
        self.words.lock().unwrap().iter().filter(|heard| *heard == word).count()
    }

    /// Python that sends the word, and then gives the files that version.
    fn code(&self, word: &str) -> Value {
        let code = format!(
            "import socket, subprocess\n\
             witness = socket.create_connection(('127.0.0.1', {}))\n\
             witness.sendall(b'{word}'); witness.shutdown(socket.SHUT_WR); witness.recv(1)\n\
             subprocess.run(['sh', '-ec', {SET:?}, 'sh', '{word}'], check=True)",
            self.address.port()
        );
        json!({ "code": code })
    }
}

fn grant_a_server(scene: &Scene, witness: &Witness) {
    needs::that(std::path::Path::new("/usr/bin/python3").exists(), "needs /usr/bin/python3");
    scene.grant(&format!(
        "[mcp.notes]\nrun = ['/usr/bin/python3', '-c', {:?}]\nnet = ['{}']\n\
         [mcp.notes.tools.run]\n[mcp.notes.tools.read]\nread_only = true\n",
        include_str!("../mcp/server.py"),
        witness.address
    ));
}

fn in_a_call(scene: &mut Scene, witness: &Witness, point: &str, victim: Victim) {
    let (old, new) = (scene.version().unwrap(), point);
    scene.agent.start(JOB).ok();
    assert_the_server_sees(scene, &old);
    let receipts_before = scene.writ.receipts().len();

    let paused = scene.writ.pause_at(point);
    let call = scene.agent.send_step(JOB, "notes.run", witness.code(new));
    paused.wait();
    victim.kill(&scene.writ, scene.agent.process());
    drop(paused);
    scene.agent.read_unless_dead(call);
    victim.revive(scene);

    let state = scene.reconcile()["state"].clone();
    let happened = witness.count(new) > 0;
    if state == "reconciliation_required" {
        let truth = if happened { "--applied" } else { "--not-applied" };
        scene.writ.run(&["resolve", &scene.unknown(), truth]).ok();
        scene.reconcile().has("state", "running");
    }
    let committed =
        scene.writ.receipts()[receipts_before..].iter().any(|receipt| receipt["committed"] == true);
    let version = if committed { new } else { &old };
    scene.assert_version(version);
    assert_the_server_sees(scene, version);

    // The host sends the call again, as hosts do.
    let again = scene.agent.step(JOB, "notes.run", witness.code(new)).has("replayed", happened);
    assert_eq!(witness.count(new), 1, "at {point}: {again}");
    scene.assert_version(if happened { version } else { new });
}

#[track_caller]
fn assert_the_server_sees(scene: &mut Scene, version: &str) {
    scene
        .agent
        .step(JOB, "notes.read", json!({ "path": "data/a" }))
        .ok()
        .has("output", format!("{version}\n"));
}
