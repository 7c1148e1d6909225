//! A slow, endless or huge reply ends at a stated limit, in bounded memory.

use crate::outcomes::stall;
use crate::server::{Out, Request, Server, hello};
use crate::steps::*;
use flate2::{Compression, write::GzEncoder};
use std::io::{self, Write};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_slow_reply_ends_at_the_steps_timeout,
        an_endless_reply_to_an_http_step_ends_at_the_output_limit,
        a_commands_endless_download_ends_at_the_disk_limit_in_bounded_memory,
        connections_beyond_the_limit_wait_their_turn,
    ]
}

fn endless(request: &Request, out: Out) -> io::Result<()> {
    let mut block = vec![b'x'; 1 << 20];
    out.write_all(b"HTTP/1.1 200 OK\r\n")?;
    match request.path() {
        "/head" => out.write_all(b"X-Endless: ")?,
        "/bomb" => {
            let mut packed = GzEncoder::new(Vec::new(), Compression::best());
            packed.write_all(&block)?;
            block = packed.finish()?.repeat(1000);
            out.write_all(b"Content-Encoding: gzip\r\n\r\n")?;
        }
        _ => out.write_all(b"\r\n")?,
    }
    loop {
        out.write_all(&block)?;
    }
}

fn get(url: &str, keys: &str) -> String {
    let http = "http = { service = 'api', method = 'GET', path = '/{what}' }\nparams.what.type = 'string'";
    format!("services.api.url = '{url}'\n[steps.get]\n{http}\n{keys}")
}

fn a_slow_reply_ends_at_the_steps_timeout() {
    let (writ, server) = (Writ::start(), Server::start(stall));
    let mut agent = begin(&writ, &get(&server.url, "timeout = '3s'"));
    agent.step("j", "get", json!({ "what": "slow" })).has("outcome", "unknown");
    assert_eq!((&last_run(&writ)["end"], server.connections()), (&json!("timed_out"), 1));
}

fn an_endless_reply_to_an_http_step_ends_at_the_output_limit() {
    let (writ, server) = (Writ::start(), Server::start(endless));
    let mut agent =
        begin(&writ, &format!("limits.output = '2MiB'\n{}", get(&server.url, "read_only = true")));
    for what in ["body", "bomb"] {
        agent.step("j", "get", json!({ "what": what })).has("outcome", "failed");
        let receipt = writ.receipts().pop().unwrap();
        assert_eq!(
            (&receipt["ran"]["end"], &receipt["output_bytes"]),
            (&json!({ "limit": "output" }), &json!(2 << 20))
        );
    }
    agent.step("j", "get", json!({ "what": "head" })).has("outcome", "failed").says("head is too large");
}

fn a_commands_endless_download_ends_at_the_disk_limit_in_bounded_memory() {
    needs::program("curl");
    let (writ, server) = (Writ::start(), Server::start(endless));
    let api =
        format!("limits.disk = '128MiB'\nservices.api = {{ url = '{}', allow = ['GET /*'] }}\n", server.url);
    let mut agent = begin(&writ, &(api + &shell_step(&format!("{WITH_API}\nnet = ['{}']", server.at))));
    for source in
        [server.url.clone(), format!("--proxytunnel {}", server.url), "$API/body".into(), "$API/bomb".into()]
    {
        // The step stays after curl has ended, so that the egress process can be looked at.
        let line = format!("curl -s -o /dev/null -w '%{{size_download}}' {source} || exec sleep 600");
        let call = agent.send_step("j", "sh", json!({ "line": line }));
        writ.worker("600");
        let peak = egress(&writ).unwrap().status("VmHWM");
        assert!(peak.trim_end_matches(" kB").parse::<u64>().unwrap() < 48 << 10, "{source}: {peak}");
        agent.call("work_cancel", json!({ "job": "j" })).ok();
        let result = agent.read(call).says("more than 128 MiB (`limits.disk`)");
        assert!(
            (100 << 20..=128 << 20).contains(&result.text("output").parse::<u64>().unwrap()),
            "{}",
            result.body
        );
    }
}

fn connections_beyond_the_limit_wait_their_turn() {
    needs::program("bash");
    let (writ, server) = (Writ::start(), Server::start(hello));
    let mut agent = begin(&writ, &shell_step(&format!("net = ['{}']", server.at)));
    let open = format!(
        "for i in $(seq 10 209); do eval \"exec $i<>/dev/tcp/127.0.0.1/{}\"; done",
        server.address.port()
    );
    writ.workspace.write("hold", format!("{open}; exec sleep 600"));
    let call = agent.send_step("j", "sh", json!({ "line": "bash hold" }));
    writ.worker("600");
    eventually("the limit is reached", || server.connections() >= 128);
    assert_eq!(server.connections(), 128);
    agent.call("work_cancel", json!({ "job": "j" })).ok();
    agent.read(call);

    let ask =
        r"for i in $(seq 10 209); do printf 'GET / HTTP/1.0\r\n\r\n' >&$i; cat <&$i; eval exec $i\>\&-; done";
    writ.workspace.write("use", format!("{open}; {ask}"));
    agent.sh("bash use | grep -c 'hello from outside'").ok().has("output", "200\n");
}
