//! Real tools work through a grant, and reach nothing else.

use crate::peers;
use crate::server::{Authority, Out, Request, Server, hello, reply};
use crate::steps::*;
use std::net::UdpSocket;
use std::path::Path;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        curl_reaches_a_granted_host_and_the_receipt_counts_its_bytes,
        git_clones_through_a_tunnel,
        pip_installs_through_a_tunnel,
        cargo_fetches_through_a_tunnel,
        nodes_fetch_uses_the_proxy_and_a_denied_host_is_named,
        a_program_that_knows_no_proxy_reaches_a_granted_loopback_port,
        no_other_name_address_port_or_redirect_is_reachable,
        a_granted_name_is_looked_up_and_leads_only_to_a_granted_private_address,
        nothing_leaves_past_the_proxy_not_even_dns,
        a_steps_own_server_works_while_a_proxy_is_set,
        a_trial_names_the_denied_host_and_the_line_that_would_allow_it,
        only_a_step_with_a_way_out_has_an_egress_process_and_it_has_its_own_uid,
        the_operators_proxy_carries_tunnels_requests_and_services,
        single_user_mode_has_the_same_way_out,
    ]
}

fn net(servers: &[&Server]) -> String {
    shell_step(&format!("net = {:?}", servers.iter().map(|it| &it.at).collect::<Vec<_>>()))
}

fn curl_reaches_a_granted_host_and_the_receipt_counts_its_bytes() {
    needs::program("curl");
    let writ = Writ::start();
    let plain = Server::start(|_: &Request, out: Out| reply(out, 200, "", [b'x'; 300_000]));
    let secure = Server::tls(&Authority::new(&writ, "ca"), |_: &Request, out: Out| {
        reply(out, 200, "", [b'x'; 900_000])
    });
    let mut agent = begin(&writ, &net(&[&plain, &secure]));
    let post = "head -c 50000 /dev/zero | curl -fsS --cacert ca.pem --data-binary @-";
    agent
        .sh(&format!("{post} {} | wc -c; {post} {} | wc -c", plain.url, secure.url))
        .ok()
        .has("output", "300000\n900000\n");

    let network = &last_run(&writ)["network"];
    for (at, (server, size)) in [(&plain, 300_000), (&secure, 900_000)].into_iter().enumerate() {
        assert_eq!((&network[at]["to"], &network[at]["denied"]), (&json!(server.at), &Value::Null));
        assert!((50_000..55_000).contains(&network[at]["sent"].as_u64().unwrap()), "{network}");
        assert!((size..size + 8000).contains(&network[at]["received"].as_u64().unwrap()), "{network}");
        assert_eq!(server.requests()[0].body.len(), 50_000);
    }
}

fn git_clones_through_a_tunnel() {
    let writ = Writ::start();
    let forge = Server::tls(&Authority::new(&writ, "ca"), peers::git_backend(&peers::forge(&writ), None));
    let clone = format!("GIT_SSL_CAINFO=$PWD/ca.pem git clone -q {}/project.git /tmp/p", forge.url);
    begin(&writ, &net(&[&forge])).sh(&format!("{clone}; cat /tmp/p/src/answer")).ok().has("output", "41\n");
}

fn pip_installs_through_a_tunnel() {
    let writ = Writ::start();
    let has_pip =
        writ.command_as(writ.operator, "sh").args(["-c", "python3 -m pip -V"]).run().code == Some(0);
    needs::that(has_pip, "needs the system's python3, with pip");
    let (index, wheel) = (writ.new_workspace("index"), "answer-1.0-py3-none-any.whl");
    index.write("answer.py", "IT = 42").write("answer-1.0.dist-info/RECORD", "");
    index.write("answer-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: answer\nVersion: 1.0\n");
    index.write("answer-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n");
    writ.sh(&index, &format!("python3 -m zipfile -c {wheel} answer.py answer-1.0.dist-info"));
    let files = peers::files(index.root);
    let server =
        Server::tls(&Authority::new(&writ, "ca"), move |request: &Request, out: Out| match request.path() {
            "/simple/answer/" => reply(
                out,
                200,
                "Content-Type: text/html\r\n",
                format!("<!DOCTYPE html><a href='/{wheel}'>{wheel}</a>"),
            ),
            _ => files(request, out),
        });
    let pip = "PIP_CONFIG_FILE=/dev/null python3 -m pip -q --disable-pip-version-check --cert ca.pem install";
    let line = format!(
        "{pip} -i {}/simple -t /tmp/p answer; cd /tmp/p; python3 -c 'import answer; print(answer.IT)'",
        server.url
    );
    begin(&writ, &net(&[&server])).sh(&line).ok().says("42\\n");
}

fn cargo_fetches_through_a_tunnel() {
    let (writ, toolchain) = (Writ::start(), rust_toolchain());
    let (authority, registry) = (Authority::new(&writ, "ca"), writ.new_workspace("registry"));
    let server = Server::tls(&authority, peers::files(registry.root.clone()));
    peers::publish(&writ, &registry, &server.url, "1.0.0", 42);
    peers::rust_project(&writ.workspace, &server.url, &authority.file);
    grant_as_owner(&writ, &job(&format!("tools = ['{toolchain}']\n{}", net(&[&server]))));
    started(&writ, "j")
        .sh(&format!("PATH={toolchain}/bin:$PATH cargo fetch"))
        .ok()
        .says("Downloaded answer v1.0.0");
}

fn nodes_fetch_uses_the_proxy_and_a_denied_host_is_named() {
    let hosts = std::env::var("WRIT_TEST_HOSTS").unwrap_or("/opt/writ-test-hosts".into());
    needs::that(
        Path::new(&hosts).join("node/bin/node").exists(),
        "needs tests/hosts/install.sh, for Node 24",
    );
    let writ = Writ::start();
    let (secure, other) = (Server::tls(&Authority::new(&writ, "ca"), hello), Server::start(hello));
    let api =
        Server::start(|request: &Request, out: Out| reply(out, 200, "", request.header("authorization")));
    set_secret(&writ, "token", CANARY, &["--for", &api.url]).ok();
    let step = shell_step(&format!("net = ['{}']\n{WITH_API}", secure.at));
    grant_as_owner(
        &writ,
        &job(&format!("tools = ['{hosts}/node']\n{}{step}", service(&api.url, "allow = ['GET /']"))),
    );
    let mut agent = started(&writ, "j");
    let mut fetch = |url: &str| {
        let script = "fetch(process.argv[1]).then(it => it.text()).then(console.log)";
        agent.sh(&format!("NODE_EXTRA_CA_CERTS=ca.pem {hosts}/node/bin/node -e '{script}' {url}"))
    };
    fetch(&secure.url).ok().says("hello from outside");
    fetch("$API").ok().says("Bearer [secret]");
    assert_eq!(fetch(&other.url).has("outcome", "failed")["denied"][0]["to"], other.at);
    assert_eq!(other.connections(), 0);
}

fn a_program_that_knows_no_proxy_reaches_a_granted_loopback_port() {
    needs::program("bash");
    let (writ, server) = (Writ::start(), Server::start(hello));
    let mut agent = begin(&writ, &net(&[&server]));
    let ask = format!(
        r"exec 3<>/dev/tcp/127.0.0.1/{}; printf 'GET /raw HTTP/1.0\r\n\r\n' >&3",
        server.address.port()
    );
    agent.sh(&format!("bash -c \"{ask}; cat <&3\"")).ok().says("hello from outside");
    assert_eq!(last_run(&writ)["network"][0]["sent"], 21);

    // What it wrote just before it ended still arrives.
    agent.sh(&format!("exec bash -c \"{ask}\"")).ok();
    eventually("the second request arrives", || server.requests().len() == 2);
}

fn no_other_name_address_port_or_redirect_is_reachable() {
    needs::program("curl");
    let (writ, other_port) = (Writ::start(), Server::start(hello));
    let location = format!("Location: {}/\r\n", other_port.url);
    let granted = Server::start(move |_: &Request, out: Out| reply(out, 302, &location, ""));
    let port = granted.address.port();
    let other_address = Server::on(&format!("127.0.0.2:{port}"), hello);
    let mut agent = begin(&writ, &net(&[&granted]));
    for to in [&other_port.at, &other_address.at, &format!("localhost:{port}")] {
        for how in ["", "--proxytunnel"] {
            let reply = agent.sh(&format!("curl -fsS {how} http://{to}/")).has("outcome", "failed");
            assert_eq!(reply["denied"][0]["allow_with"], format!("net = [\"{to}\"]"));
            assert_eq!(last_run(&writ)["left"], false);
        }
    }
    assert_eq!(granted.connections(), 0);

    let followed = agent.sh(&format!("curl -fsSL -H 'Host: {}' {}", other_port.at, granted.url));
    assert_eq!(followed.has("outcome", "failed")["denied"][0]["to"], other_port.at);
    assert_eq!(granted.requests()[0].header("host"), granted.at);
    assert_eq!((other_port.connections(), other_address.connections()), (0, 0));

    // The grant was all that stood in the way.
    agent.call("work_finish", json!({ "job": "j", "disposition": "release" })).ok();
    let mut agent = begin(&writ, &net(&[&granted, &other_port, &other_address]));
    agent.sh(&format!("curl -fsSL {} {}", granted.url, other_address.url)).ok();
    assert_eq!((other_port.connections(), other_address.connections()), (1, 1));
}

fn a_granted_name_is_looked_up_and_leads_only_to_a_granted_private_address() {
    use rustix::mount::mount_bind;
    needs::root();
    needs::program("curl");
    let (writ, server) = (Setup::default().stopped(), Server::start(hello));
    let (etc, port) = (writ.workspace_of(0, "etc"), server.address.port());
    // With no `dns` among the sources, no lookup leaves the machine.
    etc.write("hosts", "127.0.0.1 wiki.test\n").write("nsswitch.conf", "hosts: files\n");
    let (known, unknown) = (format!("wiki.test:{port}"), format!("gone.test:{port}"));
    in_own_mounts(|| {
        for name in ["hosts", "nsswitch.conf"] {
            mount_bind(etc.path(name), Path::new("/etc").join(name)).unwrap();
        }
        writ.restart();
        let mut agent = begin(&writ, &shell_step(&format!("net = ['{known}', '{unknown}']")));
        for how in ["", "--proxytunnel"] {
            let reply = agent.sh(&format!("curl -fsS {how} http://{known}/")).says("not a public address");
            assert_eq!(reply["denied"][0]["allow_with"], format!("net = [\"{}\"]", server.at));
            agent
                .sh(&format!("curl -fsS {how} http://{unknown}/"))
                .says(&format!("{unknown} was not reached"));
        }
        assert_eq!(server.connections(), 0);

        let mut agent = begin(&writ, &shell_step(&format!("net = ['{known}', '{}']", server.at)));
        agent.sh(&format!("curl -fsS http://{known}/; curl -fsS --proxytunnel http://{known}/")).ok();
        assert_eq!(server.requests().iter().map(|it| it.header("host")).collect::<Vec<_>>(), [&known; 2]);
        writ.stop();
    });
}

fn nothing_leaves_past_the_proxy_not_even_dns() {
    needs::program("curl");
    needs::program("bash");
    let (writ, granted, other) = (Writ::start(), Server::start(hello), Server::start(hello));
    // On the granted port, so that only the protocol differs.
    let resolver = UdpSocket::bind(granted.address).unwrap();
    let query = |text| format!("bash -c 'echo {text} >/dev/udp/127.0.0.1/{}'", granted.address.port());
    let mut agent = begin(&writ, &net(&[&granted]));
    agent.sh(&query("inside")).ok();
    agent.sh(&format!("curl -fsS --noproxy '*' {}", other.url)).has("exit_code", 7);
    agent
        .sh("grep -v '^Iface' /proc/net/route | wc -l; grep -vw lo /proc/net/if_inet6 2>/dev/null | wc -l")
        .has("output", "0\n0\n");

    writ.sh(&writ.workspace, &query("outside"));
    let mut first = [0; 16];
    let length = resolver.recv(&mut first).unwrap();
    assert_eq!((&first[..length], other.connections()), (&b"outside\n"[..], 0));
}

fn a_steps_own_server_works_while_a_proxy_is_set() {
    needs::program("curl");
    let (writ, granted, machines) = (Writ::start(), Server::start(hello), Server::start(hello));
    needs::that(Path::new("/usr/bin/python3").exists(), "needs the system's python3");
    writ.workspace.write("page", "hello from inside\n");
    // The machine has a server on this very port, and it stays out of reach.
    let port = machines.address.port();
    let line = format!(
        "/usr/bin/python3 -m http.server -b 127.0.0.1 {port} >/dev/null 2>&1 &
        until curl -s http://localhost:{port}/page; do sleep 0.1; done
        curl -fsS --proxytunnel http://127.0.0.1:{port}/page; curl -fsS --noproxy '*' http://127.0.0.1:{port}/page"
    );
    begin(&writ, &net(&[&granted])).sh(&line).ok().has("output", "hello from inside\n".repeat(3));
    let ran = last_run(&writ);
    assert_eq!((&ran["network"], &ran["left"], machines.connections()), (&json!([]), &json!(false), 0));
}

fn a_trial_names_the_denied_host_and_the_line_that_would_allow_it() {
    needs::program("curl");
    let (writ, granted, other) = (Writ::start(), Server::start(hello), Server::start(hello));
    let step = format!(
        "[steps.get]\nrun = ['curl', '-fsS', '{}', '{}']\nnet = ['{}']",
        granted.url, other.url, granted.at
    );
    writ.workspace.job_file(&job(&step));
    writ.run(&["try", "j.toml", "get"]).says(&granted.at);
    assert_eq!(granted.connections(), 0);

    let mut terminal = writ.terminal(&["try", "j.toml", "get", "--live"]);
    terminal.expect("AUTHORIZE").enter("AUTHORIZE").expect(&format!("net = [\"{}\"]", other.at));
    assert_eq!((terminal.wait(), granted.connections(), other.connections()), (Some(1), 1, 0));
}

fn only_a_step_with_a_way_out_has_an_egress_process_and_it_has_its_own_uid() {
    needs::root();
    let (writ, server) = (Writ::start(), Server::start(hello));
    let wait = "run = ['sh', '-c', 'env | grep -ci proxy; exec sleep 600']";
    let mut agent =
        begin(&writ, &format!("[steps.plain]\n{wait}\n[steps.online]\n{wait}\nnet = ['{}']", server.at));
    let call = agent.send_step("j", "plain", json!({}));
    writ.worker("600");
    assert!(egress(&writ).is_none());
    agent.call("work_cancel", json!({ "job": "j" })).ok();
    agent.read(call).has("output", "0\n");

    let call = agent.send_step("j", "online", json!({}));
    let (step, process) = (writ.worker("600"), egress(&writ).unwrap());
    assert!(![Some(0), step.uid(), writ.broker().uid(), Some(writ.agent)].contains(&process.uid()));
    assert_eq!(
        ["CapEff", "NoNewPrivs", "Seccomp"].map(|it| process.status(it)),
        ["0000000000000000", "1", "2"]
    );
    agent.call("work_cancel", json!({ "job": "j" })).ok();
    // It could have reached outside, and it is certain that it did not.
    agent.read(call).has("outcome", "failed");
    assert!(!process.is_alive());
}

fn the_operators_proxy_carries_tunnels_requests_and_services() {
    needs::program("curl");
    let (writ, plain) = (Writ::start(), Server::start(hello));
    let secure = Server::tls(&Authority::new(&writ, "ca"), hello);
    let proxy = Server::proxy(secure.address);
    writ.run_as(writ.owner(), &["config", "--proxy", &proxy.url]).ok();
    set_secret(&writ, "token", CANARY, &["--for", &secure.url, "--ca", "ca.pem"]).ok();
    let step = shell_step(&format!("net = ['{}', '{}']\n{WITH_API}", secure.at, plain.at));
    let mut agent = begin(&writ, &(service(&secure.url, "ca = 'ca.pem'\nallow = ['GET /']") + &step));
    let fetched = agent.sh(&format!("curl -fsS --cacert ca.pem {} $API {}/a", secure.url, plain.url));
    fetched.ok().has("output", "hello from outsidehello from outsidehello from the proxy");

    let asked: Vec<_> = proxy.requests().into_iter().map(|it| it.target).collect();
    assert_eq!(asked, [secure.at.clone(), secure.at.clone(), format!("{}/a", plain.url)]);
    assert_eq!((secure.connections(), plain.connections()), (2, 0));
}

fn single_user_mode_has_the_same_way_out() {
    needs::program("curl");
    let writ = Setup { single_user: true, ..Setup::default() }.start();
    let (granted, other) = (Server::start(hello), Server::start(hello));
    set_secret(&writ, "token", CANARY, &["--for", &granted.url, "--for", "/usr/bin/printenv"]).ok();
    let print = "[steps.print]\nrun = ['/usr/bin/printenv', 'TOKEN']\nsecrets.TOKEN = 'token'\n";
    let step = shell_step(&format!("net = ['{}']\n{WITH_API}", granted.at));
    let mut agent = begin(&writ, &format!("{}{print}{step}", service(&granted.url, "allow = ['GET /']")));
    let reply = agent.sh(&format!("curl -fsS $API {} {}", granted.url, other.url));
    assert_eq!(reply["denied"][0]["to"], other.at);
    let sent: Vec<_> = granted.requests().iter().map(|it| it.header("authorization").to_owned()).collect();
    assert_eq!((sent, other.connections()), (vec![format!("Bearer {CANARY}"), String::new()], 0));
    agent.run("print").ok().has("output", "[secret]\n");
}
