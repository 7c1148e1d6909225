//! Plain TCP, for programs that know no proxy, against Redis.

use crate::lan::{Daemon, Lan, on_a_lan};
use crate::steps::*;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        redis_cli_and_java_reach_a_granted_name_and_nothing_else,
        a_name_does_not_lead_to_a_private_address_that_is_not_granted,
        a_command_that_the_server_never_answers_is_unknown,
        a_shell_reaches_a_name_once_it_is_allowed,
    ]
}

const DB: &str = "net = ['db.internal:6379', '10.0.0.7:6379']";

fn redis(lan: &Lan, port: u16) -> Daemon {
    needs::program("redis-server");
    lan.serve(
        &format!("10.0.0.7:{port}"),
        &format!("redis-server --port {port} --protected-mode no --save ''"),
    )
}

fn redis_cli_and_java_reach_a_granted_name_and_nothing_else() {
    needs::program("java");
    on_a_lan(|lan| {
        let (writ, _servers) = (&lan.writ, [redis(lan, 6379), redis(lan, 6380)]);
        writ.workspace.write("Ping.java", include_str!("Ping.java"));
        let mut agent = begin(writ, &shell_step(DB));
        agent.sh("redis-cli -h db.internal set k value; redis-cli -h 10.0.0.7 get k").ok().says("value");
        let reached = last_run(writ)["network"].clone();
        let by_name = reached.as_array().unwrap().iter().find(|to| to["to"] == "db.internal:6379").unwrap();
        assert!(by_name["sent"].as_u64() > Some(0) && by_name["received"] == "+OK\r\n".len(), "{by_name}");
        agent.sh("java Ping.java db.internal 6379").ok().says("+PONG");

        let others = [
            ("-h other.internal", "other.internal"),
            ("-h db.internal -p 6380", "db.internal:6380"),
            ("-h 10.0.0.9", "10.0.0.9:6379"),
            ("-h 10.0.0.7 -p 6380", "10.0.0.7:6380"),
        ];
        for (options, named) in others {
            let refused = agent.sh(&format!("redis-cli {options} ping")).has("outcome", "failed");
            assert_eq!(refused["denied"][0]["to"], named, "{refused}");
        }
        agent.sh("java Ping.java secret.db.internal 6379").says("UnknownHostException").has("ok", false);
        assert!(lan.lookups().iter().all(|name| name == "db.internal"), "{:?}", lan.lookups());

        // Outside the sandbox each of them answers, and the name server sees the lookup.
        for (options, _) in others {
            assert_eq!(lan.sh(&format!("redis-cli {options} ping")), "PONG\n");
        }
        assert!(lan.lookups().contains(&"other.internal".to_owned()));
    });
}

fn a_name_does_not_lead_to_a_private_address_that_is_not_granted() {
    on_a_lan(|lan| {
        let _server = redis(lan, 6379);
        let mut agent = begin(&lan.writ, &shell_step("net = ['db.internal:6379']"));
        agent.sh("redis-cli -h db.internal set k v").has("outcome", "failed").says("10.0.0.7:6379");
        assert_eq!(lan.sh("redis-cli exists k"), "0\n");
    });
}

fn a_command_that_the_server_never_answers_is_unknown() {
    on_a_lan(|lan| {
        let _server = redis(lan, 6379);
        let mut agent = begin(&lan.writ, &shell_step(DB).replace("read_only = true", ""));
        agent.sh("redis-cli -h db.internal -n 1 -e no-such-command").has("outcome", "failed");

        // The server answers the choice of a database, and is then cut off.
        let call =
            agent.send_step("j", "sh", json!({ "line": "redis-cli -h db.internal -n 1 blpop list 0" }));
        eventually("the client waits", || lan.sh("redis-cli client list").contains("cmd=blpop"));
        lan.sh("redis-cli client kill type normal");
        agent.read(call).has("outcome", "unknown");
    });
}

fn a_shell_reaches_a_name_once_it_is_allowed() {
    on_a_lan(|lan| {
        let (writ, _server) = (&lan.writ, redis(lan, 6379));
        let mut agent =
            begin(writ, "write = ['src/**']\n[shell]\nnet = ['web.internal:6379', '10.0.0.8:6379']");
        let mut ping =
            |host: &str| agent.step("j", "shell", json!({ "command": format!("redis-cli -h {host} ping") }));
        ping("web.internal").ok().says("PONG");
        assert_eq!(ping("db.internal")["denied"][0]["to"], "db.internal");
        let mut terminal =
            writ.terminal(&["allow", "j", "--net", "db.internal:6379", "--net", "10.0.0.7:6379"]);
        assert_eq!(terminal.expect("AUTHORIZE").enter("AUTHORIZE").wait(), Some(0));
        ping("db.internal").ok().says("PONG");
        ping("web.internal").ok().says("PONG");
    });
}
