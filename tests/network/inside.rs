//! A step that has a proxy calls its own servers as it would without one, and none of that leaves its sandbox.

use crate::server::{Out, Request, Server, hello};
use crate::steps::*;
use std::path::Path;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_step_upgrades_a_connection_to_its_own_server,
        a_step_reaches_its_own_server_by_every_local_name_and_never_the_machines,
        an_upgrade_reaches_a_granted_host_and_is_counted,
    ]
}

fn online(writ: &Writ, granted: &Server) -> Mcp {
    needs::that(Path::new("/usr/bin/python3").exists(), "needs the system's python3");
    writ.workspace.write("own_server.py", include_str!("own_server.py")).write("page", "inside\n");
    begin(writ, &shell_step(&format!("net = ['{}']", granted.at)))
}

#[track_caller]
fn assert_nothing_left(writ: &Writ) {
    let ran = last_run(writ);
    assert_eq!((&ran["network"], &ran["left"]), (&json!([]), &json!(false)));
}

fn a_step_upgrades_a_connection_to_its_own_server() {
    let (writ, granted) = (Writ::start(), Server::start(hello));
    let mut agent = online(&writ, &granted);
    let mut calls = vec![
        "127.0.0.1 localhost 8000 http websocket".to_owned(),
        "127.0.0.1 127.0.0.1 8000 ws websocket".to_owned(),
        "0.0.0.0 0.0.0.0 8000 http tcp".to_owned(),
        // The granted port is taken at one address only.
        format!("127.0.0.2 127.0.0.2 {} http websocket", granted.address.port()),
    ];
    if std::net::TcpListener::bind("[::1]:0").is_ok() {
        calls.push(":: [::] 8000 http websocket".to_owned());
    }
    for call in calls {
        agent
            .sh(&format!("set -f; /usr/bin/python3 own_server.py {call}"))
            .ok()
            .has("output", "first\nSECOND\n");
        assert_nothing_left(&writ);
    }
    assert_eq!(granted.connections(), 0);
}

fn a_step_reaches_its_own_server_by_every_local_name_and_never_the_machines() {
    needs::program("curl");
    let (writ, granted, machines) = (Writ::start(), Server::start(hello), Server::start(hello));
    let mut agent = online(&writ, &granted);
    // The machine has a server on this very port.
    let port = machines.address.port();
    let hosts = ["0.0.0.0", "127.3.2.1", "app.localhost", "LOCALHOST."];
    let urls = hosts.map(|host| format!("http://{host}:{port}/page")).join(" ");
    let line = format!(
        "/usr/bin/python3 -m http.server {port} >/dev/null 2>&1 &
        until curl -s --noproxy '*' http://127.0.0.1:{port}/page; do sleep 0.1; done
        curl -fsS {urls}; curl -fsS --proxytunnel {urls}"
    );
    agent.sh(&line).ok().has("output", "inside\n".repeat(1 + 2 * hosts.len()));
    assert_nothing_left(&writ);

    // With no server of its own, these names lead nowhere: neither to that one nor to the granted one.
    for to in [format!("0.0.0.0:{port}"), format!("app.localhost:{}", granted.address.port())] {
        assert_eq!(
            agent.sh(&format!("curl -fsS http://{to}/")).has("outcome", "failed")["denied"][0]["to"],
            to
        );
    }
    assert_eq!((machines.connections(), granted.connections()), (0, 0));
}

fn an_upgrade_reaches_a_granted_host_and_is_counted() {
    let granted = Server::start(|request: &Request, out: Out| {
        let protocol = request.header("upgrade");
        write!(
            out,
            "HTTP/1.1 101 OK\r\nUpgrade: {protocol}\r\nConnection: Upgrade\r\n\r\n{:9000}{protocol}",
            ""
        )
    });
    needs::program("bash");
    let writ = Writ::start();
    let request =
        format!(r"GET {}/ HTTP/1.1\r\nHost: x\r\nUpgrade: chat\r\nConnection: upgrade\r\n\r\n", granted.url);
    let line = format!(
        r#"bash -c 'exec 3<>/dev/tcp/127.0.0.1/${{http_proxy##*:}}; printf "{request}" >&3; tail -c 4 <&3'"#
    );
    online(&writ, &granted).sh(&line).ok().has("output", "chat");
    assert_eq!(granted.requests()[0].header("host"), granted.at);
    assert!(last_run(&writ)["network"][0]["received"].as_u64() > Some(9000));
}
