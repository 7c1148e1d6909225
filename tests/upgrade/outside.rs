//! Secrets, and effects outside that must not happen twice.

use crate::AfterUpgrade;
use crate::job::Job;
use crate::server::{Out, Request, Server, hello, reply};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use writ_testkit::*;

/// A step `post` that sends its `word` to `server`. `keys` are further keys of the service.
fn post_step(server: &Server, keys: &str) -> String {
    format!(
        "[services.api]\nurl = '{}'\nallow = ['POST /']\n{keys}\n\
         [steps.post]\nhttp = {{ service = 'api', method = 'POST', json = '{{word}}' }}\nparams.word.type = 'string'",
        server.url
    )
}

#[track_caller]
fn post(job: &Job, agent: &mut Mcp, word: &str, key: Option<&str>) -> Reply {
    let mut call = json!({ "job": job.id, "step": "post", "params": { "word": word }, "wait": 110 });
    if let Some(key) = key {
        call["key"] = json!(key);
    }
    agent.call("work_step", call)
}

pub fn a_secret_and_a_keyed_call(writ: &Writ) -> AfterUpgrade {
    const TOKEN: &str = "token-7Kq2Zx9fE4wLm8";
    let server =
        Server::start(|request: &Request, out: Out| reply(out, 200, "", request.header("authorization")));
    writ.writ_as(writ.operator, &["secret", "set", "token", "--for", &server.url]).run_with(TOKEN).ok();
    let step = post_step(&server, "secret = 'token'\nheader = 'Authorization: Bearer {secret}'");
    let (job, mut agent) = Job::started(writ, "keyed", "", &step);
    let keyed = post(&job, &mut agent, "keyed", Some("once")).ok();
    post(&job, &mut agent, "plain", None).ok();

    Box::new(move |writ| {
        let mut agent = job.resume(writ);
        let replay = post(&job, &mut agent, "keyed", Some("once")).ok().has("replayed", true);
        replay.has("execution", keyed.text("execution")).has("output", keyed.text("output"));
        post(&job, &mut agent, "plain", None).ok().has("replayed", true);
        post(&job, &mut agent, "other", Some("once")).refused("conflict");
        assert_eq!(server.requests().len(), 2);

        let fresh = post(&job, &mut agent, "keyed", Some("twice")).ok().has("replayed", false);
        assert_eq!(server.requests()[2].header("authorization"), format!("Bearer {TOKEN}"));
        assert!(!fresh.says("Bearer").to_string().contains(TOKEN));
        job.complete(&mut agent);
    })
}

pub fn an_unknown_outcome(writ: &Writ) -> AfterUpgrade {
    let has_hung_up = AtomicBool::new(false);
    let server = Server::start(
        move |request: &Request, out: Out| {
            if has_hung_up.swap(true, SeqCst) { hello(request, out) } else { Ok(()) }
        },
    );
    let (job, mut agent) = Job::started(writ, "unknown", "", &post_step(&server, ""));
    let unknown = post(&job, &mut agent, "lost", None).has("outcome", "unknown");

    Box::new(move |writ| {
        let mut agent = writ.mcp();
        job.reconcile(&mut agent).has("state", "reconciliation_required");
        post(&job, &mut agent, "lost", Some("fresh")).refused("reconciliation_required");
        writ.run(&["resolve", unknown.text("execution"), "--not-applied"]).ok();

        let mut agent = job.resume(writ);
        post(&job, &mut agent, "lost", None).ok().has("replayed", false);
        let [first, second] = &server.requests()[..] else { panic!("{:?}", server.requests()) };
        assert_eq!(first.header("idempotency-key"), second.header("idempotency-key"));
        job.complete(&mut agent);
    })
}

pub fn a_held_request(writ: &Writ) -> AfterUpgrade {
    let server = Server::start(hello);
    let (job, mut agent) = Job::started(writ, "asking", "", &(post_step(&server, "") + "\nhold = true"));
    post(&job, &mut agent, "approved", None).has("held", true);

    Box::new(move |writ| {
        assert!(server.requests().is_empty());
        let mut agent = job.resume(writ);
        job.approve(writ);
        post(&job, &mut agent, "approved", None).has("outcome", "succeeded").has("replayed", true);
        let [request] = &server.requests()[..] else { panic!("{:?}", server.requests()) };
        assert_eq!(request.body, br#""approved""#);
        job.complete(&mut agent);
    })
}

pub fn a_queued_notification(writ: &Writ) -> AfterUpgrade {
    let is_up = Arc::new(AtomicBool::new(false));
    let server = Server::start({
        let is_up = is_up.clone();
        move |_: &Request, out: Out| reply(out, if is_up.load(SeqCst) { 200 } else { 503 }, "", "")
    });
    writ.run_as(writ.owner(), &["notify", "webhook", &server.url]).ok();
    writ.run_as(writ.owner(), &["notify", "test"]).ok();
    eventually("a first try", || !server.requests().is_empty());

    Box::new(move |writ| {
        let tries_before = server.requests().len();
        is_up.store(true, SeqCst);
        // A second test ends the wait of the first.
        writ.run_as(writ.owner(), &["notify", "test"]).ok();
        eventually("both tests get through", || {
            let is_sent_test =
                |event: &Value| event["kind"] == "notification_sent" && event["data"]["event"] == "test";
            writ.events().into_iter().filter(is_sent_test).count() == 2
        });
        let requests = server.requests();
        let first_key = requests[0].header("idempotency-key");
        assert!(
            requests[tries_before..].iter().any(|request| request.header("idempotency-key") == first_key)
        );
        writ.run_as(writ.owner(), &["notify", "off"]).ok();
    })
}
