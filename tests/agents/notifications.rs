//! Telling the owner, through a real webhook.

use crate::schedules::{Clock, nightly};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_scheduled_run_that_keeps_nothing_of_what_it_wrote_says_so,
        the_owner_is_told_of_all_that_needs_them,
        a_notification_survives_a_failed_delivery_and_a_crash
    ]
}

#[derive(Default)]
struct Webhook {
    down: AtomicBool,
    received: Mutex<Vec<Value>>,
}

impl Webhook {
    fn set_up(writ: &Writ) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/hook", listener.local_addr().unwrap());
        let hook = Arc::new(Self::default());
        let server = hook.clone();
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|stream| drop(server.serve(&stream)))
        });
        writ.run_as(if needs::is_root() { 0 } else { writ.operator }, &["notify", "webhook", &url]).ok();
        hook
    }

    fn serve(&self, mut stream: &std::net::TcpStream) -> std::io::Result<()> {
        let mut reader = BufReader::new(stream);
        let head: Vec<_> =
            reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let length =
            head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        reader.read_exact(&mut body)?;
        let down = self.down.load(Ordering::SeqCst);
        if !down {
            self.received.lock().unwrap().push(serde_json::from_slice(&body)?);
        }
        write!(stream, "HTTP/1.1 {} X\r\ncontent-length: 0\r\n\r\n", if down { 503 } else { 200 })
    }

    #[track_caller]
    fn wait_for(&self, event: &str) -> Value {
        eventually_some(event, || {
            self.received.lock().unwrap().iter().find(|it| it["event"] == event).cloned()
        })
    }
}

fn the_owner_is_told_of_all_that_needs_them() {
    let writ = Writ::start();
    let (effects, hook) = (writ.effects(), Webhook::set_up(&writ));
    let mut clock = Clock::at(&writ, "2027-01-01T12:00:00Z");
    writ.mcp().call("ask_owner", json!({ "question": "Visit evil.example", "wait": 0 })).ok();
    assert!(!hook.wait_for("waiting").to_string().contains("evil"));

    writ.grant(&nightly(&effects, "on_schedule = ['post']"));
    effects.withhold_answers();
    clock.set("2027-01-02T01:30:00Z");
    eventually("the effect", || effects.count("night") == 1);
    writ.kill(writ.worker("night"));
    assert_eq!(hook.wait_for("outcome_unknown")["job"], "j");
    hook.wait_for("failed");

    clock.set("2027-01-03T12:00:00Z");
    assert!(hook.wait_for("missed")["text"].as_str().unwrap().contains("2027-01-03T01:30:00Z"));
    clock.set("2027-01-26T12:00:00Z");
    assert!(hook.wait_for("expiring")["text"].as_str().unwrap().contains("writ grants renew j"));
}

fn a_notification_survives_a_failed_delivery_and_a_crash() {
    let writ = Writ::start();
    let hook = Webhook::set_up(&writ);
    hook.down.store(true, Ordering::SeqCst);
    writ.mcp().call("ask_owner", json!({ "question": "?", "wait": 0 })).ok();
    eventually("a warning", || writ.json(&["status"])["warnings"].to_string().contains("503"));
    writ.crash();
    hook.down.store(false, Ordering::SeqCst);
    writ.shift_clock(3600);
    writ.restart();
    hook.wait_for("waiting");
    eventually("no warning", || !writ.json(&["status"])["warnings"].to_string().contains("503"));
    assert_eq!(hook.received.lock().unwrap().len(), 1);
}

fn a_scheduled_run_that_keeps_nothing_of_what_it_wrote_says_so() {
    let writ = Writ::start();
    let hook = Webhook::set_up(&writ);
    let mut clock = Clock::at(&writ, "2027-01-01T12:00:00Z");
    for (id, write) in [("kept", "write = ['db.sql']"), ("lost", "")] {
        let job = format!(
            "id = '{id}'\ntitle = 'Dump'\nworkspace = '.'\n{write}\nexpires = '30d'\nschedule = '30 2 * * *'\n\
             timezone = 'UTC'\non_schedule = ['dump']\n\
             [steps.dump]\nrun = ['sh', '-c', 'echo rows | tee db.sql dump.log']\nrequired = true"
        );
        writ.grant_in(&writ.new_workspace(id), &job);
    }
    clock.set("2027-01-02T02:30:00Z");
    let status = |id: &str| writ.json(&["status", id])["jobs"][0].take();
    eventually("both have run", || ["kept", "lost"].iter().all(|id| status(id)["state"] == "completed"));

    assert_eq!(
        status("lost")["discarded"][0],
        json!({ "path": "db.sql", "reason": "it is outside `write`" })
    );
    assert_eq!(["kept", "lost"].map(|id| status(id)["discarded_total"].take()), [1, 2]);
    writ.run(&["status"]).ok().says("discarded db.sql: it is outside `write`");
    writ.run(&["log", "--job", "lost"]).ok().says("2 files discarded [`db.sql`, `dump.log`: it is outside");

    // Notifications go in order, so none about the two runs can follow this one.
    writ.mcp().call("ask_owner", json!({ "question": "?", "wait": 0 })).ok();
    hook.wait_for("waiting");
    let received = hook.received.lock().unwrap();
    let told: Vec<_> = received.iter().filter(|notice| notice["event"] == "discarded").collect();
    assert!(told.len() == 1 && told[0]["job"] == "lost", "{received:?}");
}
