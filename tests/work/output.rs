//! A program's output is shown as a terminal would show it, and its exact bytes can still be read.

use crate::begin;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        an_error_between_two_progress_bars_is_shown_and_the_artifact_keeps_every_frame,
        colours_are_dropped_from_a_programs_output_and_kept_in_a_file_that_is_read,
        the_reply_to_an_http_step_is_shown_as_it_came,
        no_output_fills_the_brokers_memory,
        a_secret_that_is_split_by_terminal_codes_is_not_put_together,
    ]
}

const SHOW: &str = "steps.show.run = ['cat', 'src/log']\nchecks.show.run = ['cat', 'src/log']";

fn artifact(agent: &mut Mcp, name: &Value) -> String {
    let (mut whole, mut offset) = (String::new(), json!(0));
    while !offset.is_null() {
        let piece =
            agent.call("work_artifact_read", json!({ "job": "j", "artifact": name, "offset": offset })).ok();
        whole += piece.text("text");
        offset = piece["next_offset"].clone();
    }
    whole
}

fn an_error_between_two_progress_bars_is_shown_and_the_artifact_keeps_every_frame() {
    let writ = Writ::start();
    let bar: String =
        (1..=600).map(|frame| format!("\r[{:<40}] {frame}/600", "#".repeat(frame / 15))).collect();
    let log = format!("{bar}\nerror: no such table\n{bar}\n");
    writ.workspace.write("src/log", &log);
    let mut agent = begin(&writ, SHOW);
    let full = format!("[{}] 600/600", "#".repeat(40));
    let shown = format!("{full}\nerror: no such table\n{full}\n");
    let result = agent.step("j", "show", json!({})).has("output", &*shown).has("output_bytes", log.len());
    assert!(artifact(&mut agent, &result["artifact"]) == log);
    assert_eq!(
        agent.call("work_verify", json!({ "job": "j", "check": "show" }))["evidence"][0]["output"],
        shown
    );
    assert_eq!(writ.json(&["try", "j.toml", "show"])["results"][0]["output"], shown);
}

fn colours_are_dropped_from_a_programs_output_and_kept_in_a_file_that_is_read() {
    let writ = Writ::start();
    let log = "a ...\nb ...\n\x1b[2A\x1b[2Ka \x1b[32mok\x1b[0m\r\n\x1b[2Kb \x1b[1;31mFAILED\x1b[m\n";
    writ.workspace.write("src/log", log);
    let mut agent = begin(&writ, SHOW);
    let result = agent.step("j", "show", json!({})).has("output", "a ok\nb FAILED\n");
    assert_eq!(artifact(&mut agent, &result["artifact"]), log);
    agent.step("j", "file.read", json!({ "path": "src/log" })).has("output", log);
    writ.workspace.write("src/log", "plain\ttext\0\n");
    agent.step("j", "show", json!({})).has("output", "plain\ttext\0\n").has("artifact", json!(null));
}

fn the_reply_to_an_http_step_is_shown_as_it_came() {
    const BODY: &str = "a,b\r\n\x1b[1mc\rd";
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
        write!(stream, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{BODY}", BODY.len()).unwrap();
    });
    let writ = Writ::start();
    let step = "steps.get.http = { service = 'api', method = 'GET' }";
    let mut agent = begin(&writ, &format!("services.api.url = 'http://{address}'\n{step}"));
    agent.step("j", "get", json!({})).has("output", BODY).has("artifact", json!(null));
}

fn no_output_fills_the_brokers_memory() {
    let writ = Writ::start();
    let mut agent = begin(&writ, SHOW);
    let peak = || writ.broker().status("VmHWM").trim_end_matches("kB").trim().parse::<u64>().unwrap();
    let before = peak();
    let jumps = "\x1b[65535B\x1b[65535Cx\n".repeat(10_000);
    writ.workspace.write("src/log", format!("{jumps}\x1b]{}\nthe end\n", "t".repeat(12 << 20)));
    let result = agent.call("work_step", json!({ "job": "j", "step": "show", "wait": 100 })).ok();
    assert!(result.text("output").ends_with(" x\n\nthe end\n"), "{result}");
    assert!(peak() - before < 10 << 10, "from {before} to {} KiB", peak());
}

fn a_secret_that_is_split_by_terminal_codes_is_not_put_together() {
    const FRONT: &str = "k8Hq2vNc5X";
    const BACK: &str = "r9Tb4Wm7Zd";
    let writ = Writ::start();
    let set = ["secret", "set", "key", "--for", "/bin/sh"];
    writ.writ_as(writ.operator, &set).run_with(format!("{FRONT}{BACK}\n")).ok();
    let cases = [
        ("coloured", r"%s\033[31m%s\033[m\n", "$front $back", "[secret]\n"),
        ("backwards", r"..........%s\r%s\n", "$back $front", "[secret]\n"),
        ("overwritten", r"%s\033[m%s\r.\n", "$front $back", "[secret].\n"),
        ("whole", r"\033[31m%s\033[m\n", "$KEY", "[secret]\n"),
    ];
    let step = |(name, format, arguments, _): &(&str, &str, &str, &str)| {
        let line =
            format!("front=${{KEY%??????????}}; back=${{KEY#??????????}}; printf \"{format}\" {arguments}");
        format!("[steps.{name}]\nrun = ['/bin/sh', '-c', '{line}']\nsecrets.KEY = 'key'\n")
    };
    let steps: String = cases.iter().map(step).collect();
    writ.grant(&format!("id = 'j'\ntitle = 't'\nworkspace = '.'\nchecks.ok.run = ['true']\n{steps}"));
    let mut agent = writ.mcp();
    agent.start("j").ok();
    for (name, _, _, shown) in cases {
        let result = agent.step("j", name, json!({})).has("output", shown);
        let kept = if name == "whole" { "\x1b[31m[secret]\x1b[m\n" } else { shown };
        assert_eq!(artifact(&mut agent, &result["execution"]), kept);
    }
    let file = writ.workspace.path("j.toml");
    let preview = writ.home(writ.operator).path("preview");
    let prepared = writ.json(&["prepare", file.to_str().unwrap(), "--out", preview.to_str().unwrap()]);
    let tried =
        writ.json(&["try", "j.toml", "coloured", "--live", "--digest", prepared["digest"].as_str().unwrap()]);
    assert_eq!(tried["results"][0]["output"], "[secret]\n");
}
