//! One sandbox for the attempt, in which commands come and go.

use crate::fixture::*;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_link_on_the_way_to_a_cache_does_not_stop_later_shells,
        files_processes_and_the_loopback_last_from_command_to_command,
        changes_stay_whatever_the_exit_status_and_nothing_is_replayed,
        a_command_takes_input_and_a_directory,
        commands_overlap_and_can_be_cancelled,
        the_shell_and_the_steps_see_each_others_changes,
        what_will_not_land_is_named_once,
        a_receipt_has_the_line_and_the_hosts_of_its_own_command,
        a_command_that_kills_or_stops_the_server_costs_only_the_shell,
        a_command_cannot_reach_the_servers_descriptors_or_executable,
    ]
}

fn files_processes_and_the_loopback_last_from_command_to_command() {
    needs::that(std::fs::exists("/usr/bin/python3").unwrap(), "needs /usr/bin/python3");
    each_mode(|writ| {
        let mut draft = Draft::with(writ, "", "env.GREETING = 'hello'");
        draft.ok("echo a > /tmp/a; echo b > ~/b; cd src; export LOST=1; /usr/bin/python3 -m http.server -b 127.0.0.1 8000 &");
        assert_eq!(draft.ok("cat /tmp/a ~/b; echo $GREETING $LOST; test -e README"), "a\nb\nhello\n");
        let get =
            "exec 3<>/dev/tcp/127.0.0.1/8000 && printf 'GET /b HTTP/1.0\\r\\n\\r\\n' >&3 && tail -n1 <&3";
        eventually("the server listens", || draft.run(get)["ok"] == true);
        // It logs each request to a pipe that no command reads any more.
        draft.ok(&format!("for _ in $(seq 20); do {get}; done; echo edited > src/b"));
        assert_eq!(draft.ok(get), "edited\n");
    });
}

fn changes_stay_whatever_the_exit_status_and_nothing_is_replayed() {
    let mut draft = Draft::new();
    for _ in 0..2 {
        let call = json!({ "job": JOB, "step": "shell", "params": { "command": "echo x >> src/log; exit 3" }, "key": "same" });
        let reply = draft.agent.call("work_step", call).has("exit_code", 3).has("outcome", "failed");
        reply.has("replayed", false).has("changed", json!(["src/log"]));
    }
    draft.run("echo y >> src/log; kill -SEGV $$").has("outcome", "failed").says("signal 11");
    draft.land();
    assert_eq!(draft.writ.workspace.read("src/log"), "x\nx\ny\n");
}

fn a_command_takes_input_and_a_directory() {
    let mut draft = Draft::new();
    let mut run = |params| draft.agent.step(JOB, "shell", params);
    run(json!({ "command": "wc -c; basename $PWD", "stdin": "x".repeat(300_000), "cwd": "src" }))
        .has("output", "300000\nsrc\n");
    run(json!({ "command": "cat /dev/stdin", "stdin": "text" })).has("output", "text");
    run(json!({ "command": "true", "stdin": "unread".repeat(50_000) })).ok();
    run(json!({ "command": "-x" })).has("exit_code", 127);
    run(json!({ "command": "true", "cwd": "missing" })).refused("not_found");
    run(json!({ "command": "true", "cwd": "../.." })).refused("path_denied");
    run(json!({ "command": "a\0b" })).refused("invalid_params");
    run(json!({ "command": "é".repeat(100_000) })).has("ran", false).says("128 KiB");
}

fn commands_overlap_and_can_be_cancelled() {
    let mut draft = Draft::new();
    let waits = draft.send("mkfifo /tmp/pipe; echo early > src/early; cat /tmp/pipe; true 4242");
    eventually("the first command waits", || draft.run("test -p /tmp/pipe")["ok"] == true);
    draft.agent.step(JOB, "file.read", json!({ "path": "src/b" })).ok();
    draft.ok("echo released > /tmp/pipe");
    draft.agent.read(waits).ok().has("output", "released\n");

    let params = json!({ "command": "sleep 4243 & echo kept > src/kept; sleep 4244" });
    draft.ok("setsid sleep 4245 &");
    let running =
        draft.agent.call("work_step", json!({ "job": JOB, "step": "shell", "params": params, "wait": 0 }));
    let (own, other) = ([draft.writ.worker("4243"), draft.writ.worker("4244")], draft.writ.worker("4245"));
    assert_eq!(
        draft.agent.status(JOB)["running"]["execution"],
        running.has("outcome", "running")["execution"]
    );
    draft.agent.call("work_cancel", json!({ "job": JOB })).has("cancelled", true);
    assert_eq!(draft.agent.status(JOB)["last"]["code"], "cancelled");
    eventually("its process group is gone", || !own.iter().any(|process| process.is_alive()));
    assert!(other.is_alive());
    assert_eq!(draft.diff(), ["src/early", "src/kept"]);
}

fn the_shell_and_the_steps_see_each_others_changes() {
    each_mode(|writ| {
        let reshape = "rm -r src/d; echo file > src/d; mkdir -p src/ro/in; ln -s b src/link; echo x > src/ro/x; chmod 555 src/ro";
        let mut draft = Draft::with(writ, "", &format!("[steps.reshape]\nrun = ['sh', '-ec', '{reshape}']"));
        draft.ok("cat src/a src/b; mkdir src/d; echo shell > src/d/c");
        let mut step = |name, params| draft.agent.step(JOB, name, params).ok();
        step("file.read", json!({ "path": "src/d/c" })).says("shell");
        step("file.edit", json!({ "path": "src/b", "old": "b", "new": "step" }));
        step("file.delete", json!({ "path": "src/a" }));
        step("reshape", json!({}));
        let seen = draft.run("cd src; cat link d ro/x; stat -c %a ro; ls").ok().has("changed", json!([]));
        seen.has("output", "step\nfile\nx\n555\nb\nd\nlink\nro\n").has("discarded", json!([]));
        draft.ok("chmod 755 src/ro");
        draft.land();
        assert_eq!(draft.writ.workspace.read("src/link"), "step\n");
    });
}

fn what_will_not_land_is_named_once() {
    let mut draft = Draft::with(Writ::start(), "hide = ['**/.env']", "write = ['src/**']");
    let reply = draft
        .run("echo x >> README; echo x > tests/new; echo x > src/.env; ln -s /etc src/out; echo x > src/c")
        .ok();
    reply
        .has("changed", json!(["src/c"]))
        .has("discarded", json!(["README", "src/.env", "src/out", "tests/new"]));
    draft.run("tail -n1 README").has("output", "x\n").has("discarded", json!([]));
    draft.run("echo again >> README").has("discarded", json!(["README"]));
    draft.land();
    assert_eq!(draft.writ.workspace.read("README"), "hello\n");
}

fn a_receipt_has_the_line_and_the_hosts_of_its_own_command() {
    needs::program("curl");
    let [granted, other] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [to, denied] = [&granted, &other].map(|server| server.local_addr().unwrap().to_string());
    std::thread::spawn(move || {
        for mut client in granted.incoming().flatten() {
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            let _ = client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok");
        }
    });
    let mut draft = Draft::with(Writ::start(), "", &format!("net = ['{to}']"));
    let long = format!("curl -sS http://{to}/ # {}", "x".repeat(5000));
    assert_eq!(draft.ok(&long), "ok");
    draft.run(&format!("curl -sS http://{denied}/")).has("outcome", "failed").says(&denied);
    draft.ok("true");
    assert_eq!(draft.ok(&long), "ok");
    let receipts = draft.receipts("command");
    let hosts = |receipt: &Value| {
        Value::from_iter(receipt["ran"]["network"].as_array().unwrap().iter().map(|host| host["to"].clone()))
    };
    assert_eq!(Value::from_iter(receipts.iter().map(hosts)), json!([[to], [denied], [], [to]]));
    assert_eq!(
        Value::from_iter(receipts.iter().map(|receipt| receipt["outside"].clone())),
        json!([true, false, false, true])
    );
    assert_eq!(receipts[0]["params"]["command"], long);
}

fn a_command_that_kills_or_stops_the_server_costs_only_the_shell() {
    let mut draft = Draft::with(Writ::start(), "", "timeout = '1s'");
    for (number, signal) in ["KILL", "STOP"].into_iter().enumerate() {
        draft
            .run(&format!("echo x > src/{number}; kill -{signal} $PPID; sleep 100"))
            .has("outcome", "failed");
        draft.run(&format!("cat src/{number}")).has("output", "x\n").says("This is a new shell");
    }
    assert_eq!(draft.diff(), ["src/0", "src/1"]);
}

fn a_command_cannot_reach_the_servers_descriptors_or_executable() {
    each_mode(|writ| {
        let mut draft = Draft::with(writ, "", "");
        for name in ["exe", "fd/0", "mem"] {
            draft.ok(&format!("exec 3< /proc/$$/{name}"));
            draft
                .run(&format!("exec 3< /proc/$PPID/{name}"))
                .has("outcome", "failed")
                .says("Permission denied");
        }
    });
}

fn a_link_on_the_way_to_a_cache_does_not_stop_later_shells() {
    let mut draft = Draft::with(Writ::start(), "cache = ['build/cache']", "");
    draft.ok("echo kept > src/kept; mv build moved; ln -s moved build");
    draft.renew();
    assert_eq!(draft.ok("touch build/cache/file; cat src/kept"), "kept\n");
}
