//! Lines and connections, on writ's sockets and from a host.

use super::{CAP, MIB, assert_serving, begin, capped};
use rustix::process::Signal;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use writ_ipc::client::Door;
use writ_testkit::process::Process;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        every_socket_refuses_a_long_an_endless_and_a_crowded_line,
        a_call_has_a_limit_on_values_and_on_depth_by_every_way_in,
        a_host_is_answered_under_its_id_however_long_or_broken_its_line,
        connections_past_the_limit_are_turned_away_until_one_closes,
        half_sent_and_waiting_calls_on_every_connection_fit_in_memory,
        operators_half_sent_messages_fit_in_memory_and_hold_up_no_revocation,
        proposals_behind_a_slow_one_are_limited_and_fit_in_memory,
        calls_that_wait_keep_nothing_of_what_they_did_not_need,
        a_host_has_a_limit_on_calls_and_on_bytes_in_flight,
        a_host_that_reads_no_answers_is_not_read_until_it_does,
    ]
}

const LINE: usize = 16 * MIB;

fn connect(writ: &Writ, door: Door) -> UnixStream {
    let uid = if door == Door::Agent { writ.agent } else { writ.operator };
    let stream = as_user(uid, || door.connect(&writ.layout)).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

fn answer(stream: &UnixStream) -> String {
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line).unwrap();
    line
}

/// A server that refuses a line closes without reading the rest of it.
fn exchange(mut stream: &UnixStream, line: &str) -> String {
    let _ = stream.write_all(line.as_bytes());
    answer(stream)
}

fn frame(body: &str) -> String {
    format!("{{\"v\":1,\"id\":1,\"body\":{body}}}\n")
}

fn call(tool: &str, arguments: &str) -> String {
    frame(&format!(r#"{{"tool":"{tool}","arguments":{arguments},"call_id":null,"mode":"full"}}"#))
}

/// A list of about this many values, in the shape that takes the most memory once parsed.
fn crowd(values: usize) -> String {
    let chain = format!("{}0{},", r#"{"a":"#.repeat(49), "}".repeat(49));
    format!("[{}0]", chain.repeat(values / 50))
}

fn is_answered(stream: &UnixStream) -> bool {
    rustix::io::ioctl_fionread(stream).unwrap() > 0
}

fn nested(depth: usize) -> String {
    format!("{}{}", "[".repeat(depth), "]".repeat(depth))
}

#[track_caller]
fn assert_says(answer: &str, words: &str) {
    assert!(answer.contains(words), "no {words:?} in {answer:.1000}");
}

fn every_socket_refuses_a_long_an_endless_and_a_crowded_line() {
    let writ = capped();
    let requests = [
        (Door::Agent, call("work_list", "{}")),
        (Door::Operator, frame(r#""grants""#)),
        (Door::Issuer, frame(r#""rotate""#)),
    ];
    for (door, request) in requests {
        let padded = |length: usize| " ".repeat(length - request.len()) + &request;
        assert_says(&exchange(&connect(&writ, door), &padded(LINE + 1)), "at most 16 MiB");
        let (mut endless, piece) = (connect(&writ, door), vec![b'['; MIB]);
        while endless.write_all(&piece).is_ok() {}
        assert_says(&answer(&endless), "at most 16 MiB");
        for values in [500_000, 2_000_000] {
            let line = frame(&format!("[{}0]", "0,".repeat(values)));
            assert_says(&exchange(&connect(&writ, door), &line), "at most 500000 values");
        }
        assert_says(&exchange(&connect(&writ, door), &padded(LINE)), r#""Ok""#);
    }
    assert_serving(&writ, &mut writ.mcp());
}

fn a_call_has_a_limit_on_values_and_on_depth_by_every_way_in() {
    let writ = capped();
    let mut agent = writ.mcp();
    let cases = [
        (crowd(10_000), "at most 10000 JSON values"),
        (crowd(490_000), "at most 10000 JSON values"),
        (nested(64), "at most 64 levels"),
        (nested(400_000), "at most 64 levels"),
        // These get as far as the tool, which has a limit of its own.
        (crowd(9_950), "at most 12 KiB"),
        (nested(60), "32 levels"),
    ];
    for (value, words) in cases {
        let write = |data: &str| format!(r#"{{"action":"write","name":"n","data":{data}}}"#);
        let data = format!(r#"{{"a":{value}}}"#);
        assert_says(&exchange(&connect(&writ, Door::Agent), &call("state", &write(&data))), words);
        assert_says(&agent.request_raw("state", &write(&data)).to_string(), words);
        assert_says(&agent.request_raw("state", &write(&json!(data).to_string())).to_string(), words);
        writ.writ_as(writ.agent, &["call", "state"]).run_with(write(&data)).fails(words);
    }
    assert_serving(&writ, &mut agent);
}

fn a_host_is_answered_under_its_id_however_long_or_broken_its_line() {
    let writ = capped();
    let mut agent = writ.mcp();
    let mut ask = |text: &str| agent.request_raw("ask_owner", &format!(r#"{{"question":"{text}"}}"#));
    assert_says(&ask(&"x".repeat(LINE - 200)).to_string(), "at most 4000 characters");
    for length in [LINE, CAP + MIB] {
        assert_says(&ask(&"x".repeat(length))["error"].to_string(), "at most 16 MiB");
    }
    assert_says(&ask(r"half an emoji: \ud83d")["error"].to_string(), "hex escape");
    writ.command_as(writ.agent, "sh").args(["-c", "writ call state < /dev/zero"]).run().fails("16 MiB");
    assert_serving(&writ, &mut agent);
}

fn connections_past_the_limit_are_turned_away_until_one_closes() {
    let writ = capped();
    let doors = [
        (Door::Agent, call("work_list", "{}"), 128),
        (Door::Operator, frame(r#""grants""#), 128),
        (Door::Issuer, frame(r#""rotate""#), 32),
    ];
    for (door, request, limit) in doors {
        let mut open: Vec<_> = (0..limit).map(|_| connect(&writ, door)).collect();
        for _ in 0..500 {
            assert_says(&answer(&connect(&writ, door)), &format!("{limit} connections"));
        }
        assert_says(&exchange(&open.pop().unwrap(), &request), r#""Ok""#);
        eventually("there is room", || exchange(&connect(&writ, door), &request).contains(r#""Ok""#));
    }
    assert_serving(&writ, &mut writ.mcp());
}

/// Offers each stream the longest line but for its end, until `taken` of them took it. Says what each took.
fn half_send(streams: &[UnixStream], taken: usize) -> Vec<usize> {
    let (half, mut sent) = (vec![b' '; LINE - 1], vec![0; streams.len()]);
    streams.iter().for_each(|stream| stream.set_nonblocking(true).unwrap());
    eventually("the server has read some of them", || {
        for (mut stream, sent) in streams.iter().zip(&mut sent) {
            while let Ok(length @ 1..) = stream.write(&half[*sent..]) {
                *sent += length;
            }
        }
        sent.iter().filter(|&&sent| sent == half.len()).count() >= taken
    });
    sent
}

fn operators_half_sent_messages_fit_in_memory_and_hold_up_no_revocation() {
    for (door, connections, places) in [(Door::Operator, 64, 2), (Door::Issuer, 30, 1)] {
        let writ = capped();
        let streams: Vec<_> = (0..connections).map(|_| connect(&writ, door)).collect();
        let sent = half_send(&streams, places);
        let mut agent = begin(&writ, "");
        writ.run(&["grants", "revoke", "j"]).ok();
        agent.verify("j").refused("grant_revoked");
        assert_eq!(sent.iter().filter(|&&sent| sent > LINE / 2).count(), places);

        drop(streams);
        let large = " ".repeat(MIB) + &frame("null");
        assert_says(&exchange(&connect(&writ, door), &large), "malformed message");
        assert_serving(&writ, &mut agent);
    }
}

fn half_sent_and_waiting_calls_on_every_connection_fit_in_memory() {
    let writ = capped();
    let mut agent = begin(&writ, "steps.slow.run = ['sleep', '987']");
    let streams: Vec<_> = (0..120).map(|_| connect(&writ, Door::Agent)).collect();
    let sent = half_send(&streams, 2);
    agent.status("j").ok();
    assert_eq!(sent.iter().filter(|&&sent| sent > LINE / 2).count(), 2);
    drop(streams);

    // Null counts as absent, so a call can be valid, and wait, with as many values as a call may have.
    let step = agent.send_step("j", "slow", json!({}));
    writ.worker("987");
    let nulls: String = (0..9_990).map(|name| format!(r#""{name}":null,"#)).collect();
    let line = call("work_status", &format!(r#"{{{nulls}"job":"j","wait":100}}"#));
    let waiting = eventually_some("the broker has closed the others", || {
        let streams: Vec<_> = (0..120).map(|_| connect(&writ, Door::Agent)).collect();
        let served = |stream| exchange(stream, &call("work_list", "{}")).contains(r#""Ok""#);
        streams.iter().all(served).then_some(streams)
    });
    waiting.iter().for_each(|mut stream| stream.write_all(line.as_bytes()).unwrap());
    for _ in 0..3 {
        agent.status("j").ok();
    }
    assert!(!waiting.iter().any(is_answered), "a call did not wait");
    agent.call("work_cancel", json!({ "job": "j" })).ok();
    agent.read(step).has("code", "cancelled");
    waiting.iter().for_each(|stream| assert_says(&answer(stream), r#""ok":true"#));
    drop(waiting);
    assert_serving(&writ, &mut agent);
}

/// Sends a line on each of 120 connections of the agent's.
fn flood(writ: &Writ, line: &str) -> Vec<UnixStream> {
    let streams: Vec<_> = (0..120).map(|_| connect(writ, Door::Agent)).collect();
    streams.iter().for_each(|mut stream| stream.write_all(line.as_bytes()).unwrap());
    streams
}

fn proposals_behind_a_slow_one_are_limited_and_fit_in_memory() {
    let proposal = |payload: &str| {
        let arguments =
            format!(r#"{{"type":"research","title":"t","reason":"r","payload":{{"a":{payload}}}}}"#);
        call("contract_propose", &arguments)
    };
    let largest = format!("[{}0]", format!("{},", nested(30)).repeat(200));
    for (payload, waiting, words) in
        [(crowd(9_950), 0, "at most 12 KiB"), (largest, 19, "20 of your proposals")]
    {
        let writ = capped();
        let (slow, mut first) = (writ.pause_at("broker.reading_proposal"), connect(&writ, Door::Agent));
        first.write_all(proposal("1").as_bytes()).unwrap();
        slow.wait();
        let streams = flood(&writ, &proposal(&payload));
        eventually("the rest are refused", || {
            streams.iter().filter(|it| !is_answered(it)).count() <= waiting
        });
        let (refused, kept): (Vec<_>, Vec<_>) = streams.iter().partition(|it| is_answered(it));
        assert_eq!(kept.len(), waiting);
        refused.into_iter().for_each(|stream| assert_says(&answer(stream), words));
        drop(slow);
        kept.into_iter().chain([&first]).for_each(|stream| assert_says(&answer(stream), r#""proposed""#));
        assert_serving(&writ, &mut writ.mcp());
    }
}

fn calls_that_wait_keep_nothing_of_what_they_did_not_need() {
    let nulls: String = (0..9_990).map(|name| format!(r#""{name}":null,"#)).collect();
    let calls = [
        call("ask_owner", &format!(r#"{{{nulls}"question":"?","wait":100}}"#)),
        call("work_step", &format!(r#"{{"job":"j","step":"slow","wait":100,"params":{{{nulls}"a":null}}}}"#)),
    ];
    for line in calls {
        let writ = capped();
        let mut agent = begin(&writ, "steps.slow.run = ['sleep', '987']");
        let streams = flood(&writ, &line);
        // Calls take their turns in order, so after these the broker has read every other.
        for _ in 0..10 {
            agent.status("j").ok();
        }
        assert_eq!(streams.iter().find(|it| is_answered(it)).map(answer), None);
        let peak: usize = writ.broker().status("VmHWM").trim_end_matches("kB").trim().parse().unwrap();
        assert!(peak * 1024 < CAP / 3, "the broker took {peak} KiB");
    }
}

fn a_host_has_a_limit_on_calls_and_on_bytes_in_flight() {
    let writ = capped();
    let mut agent = writ.mcp();
    let floods = [(String::new(), 2000, 128, "at most 128 calls"), ("x".repeat(3 * MIB), 13, 10, "32 MiB")];
    for (note, count, limit, words) in floods {
        // A stopped broker answers nothing, so all that was let through is still in flight.
        writ.broker().signal(Signal::STOP);
        let calls: Vec<_> = (0..count).map(|_| agent.send("work_list", json!({ "note": note }))).collect();
        for &call in &calls[limit..] {
            agent.read(call).refused("limit_reached").says(words);
        }
        writ.broker().signal(Signal::CONT);
        for &call in &calls[..limit] {
            agent.read(call).refused("invalid_params");
        }
    }
    assert_serving(&writ, &mut agent);
}

fn a_host_that_reads_no_answers_is_not_read_until_it_does() {
    let writ = capped();
    let hello = json!({ "jsonrpc": "2.0", "id": "hello", "method": "initialize", "params": {
        "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": { "name": "deaf", "version": "0" },
    } });
    // An unknown method is named in its answer.
    for (method, most) in [("tools/list".to_owned(), 10_000), ("x".repeat(MIB), 30)] {
        let mut command = writ.writ_as(writ.agent, &["mcp"]);
        let mut front = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut input, output) = (front.stdin.take().unwrap(), front.stdout.take().unwrap());
        let request = |id| format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"method\":\"{method}\"}}\n");
        let (mut unsent, mut requests) = (format!("{hello}\n").into_bytes(), 1);
        rustix::io::ioctl_fionbio(&input, true).unwrap();
        eventually("the front end sleeps although its input is full", || {
            let is_asleep = Process::find(front.id()).unwrap().status("State").starts_with('S');
            let before = (requests, unsent.len());
            while let Ok(length) = input.write(&unsent) {
                unsent.drain(..length);
                if unsent.is_empty() {
                    (unsent, requests) = (request(requests).into_bytes(), requests + 1);
                    assert!(requests < most, "it goes on reading");
                }
            }
            is_asleep && before == (requests, unsent.len())
        });

        rustix::io::ioctl_fionbio(&input, false).unwrap();
        let mut answers = BufReader::new(output).lines();
        std::thread::scope(|scope| {
            scope.spawn(|| input.write_all(&unsent).unwrap());
            assert_eq!(answers.by_ref().take(requests).count(), requests);
        });
        drop(input);
        assert!(front.wait().unwrap().success());
    }
}
