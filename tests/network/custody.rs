//! Storing, rotating and removing secrets, and giving one to a program.

use crate::server::{Server, hello};
use crate::steps::*;
use std::os::unix::fs::MetadataExt;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_secret_is_rotated_and_removed_with_no_new_grant,
        a_value_is_typed_unseen_and_never_taken_from_an_argument,
        a_secret_that_cannot_work_is_not_stored,
        only_the_brokers_user_can_read_a_secret,
        a_secret_serves_only_grants_that_its_owner_or_root_approved,
        a_damaged_secret_is_named_and_can_be_removed,
        a_job_cannot_steer_the_program_that_has_a_secret,
        a_program_with_a_secret_has_only_the_ways_out_that_are_bound_with_it,
        the_program_starts_away_from_all_that_an_agent_can_write,
        a_program_that_is_no_longer_roots_gets_no_secret,
        a_copy_in_the_agents_host_config_is_reported_and_removed_on_a_yes,
        root_follows_no_link_of_the_agents_when_it_removes_a_copy,
    ]
}

fn calling(writ: &Writ, server: &Server) -> Mcp {
    let step = "[steps.call]\nhttp = { service = 'api', method = 'GET' }\nread_only = true";
    begin(writ, &(service(&server.url, "") + step))
}

fn a_secret_is_rotated_and_removed_with_no_new_grant() {
    let (writ, server) = (Writ::start(), Server::start(hello));
    let mut agent = calling(&writ, &server);
    agent.run("call").refused("secret_unavailable").says("writ secret set token");
    set_secret(&writ, "token", "first-value", &["--for", &format!("{}/", server.url)]).ok().says("Stored");
    agent.run("call").ok();
    set_secret(&writ, "token", "second-value", &[]).ok().says("Rotated");
    agent.run("call").ok();
    let listed = &writ.json(&["secret", "list"])[0];
    assert_eq!((&listed["generation"], &listed["receivers"]), (&json!(2), &json!([server.url])));

    writ.run(&["secret", "rm", "token"]).ok();
    agent.run("call").refused("secret_unavailable");
    writ.run(&["secret", "rm", "token"]).fails("no secret `token`");
    let sent: Vec<_> = server.requests().iter().map(|it| it.header("authorization").to_owned()).collect();
    assert_eq!(sent, ["Bearer first-value", "Bearer second-value"]);
}

fn a_value_is_typed_unseen_and_never_taken_from_an_argument() {
    let (writ, server) = (Writ::start(), Server::start(hello));
    let refused = writ.run(&["secret", "set", "token", CANARY, "--for", &server.url]).fails("standard input");
    assert!(!refused.stderr.contains(CANARY));

    let mut terminal = writ.terminal(&["secret", "set", "token", "--for", &server.url]);
    terminal.expect("not shown").press("é\x7f").enter(CANARY).expect("Stored");
    assert_eq!((terminal.wait(), terminal.screen().contains("canary")), (Some(0), false));
    calling(&writ, &server).run("call").ok();
    assert_eq!(server.requests()[0].header("authorization"), format!("Bearer {CANARY}"));
}

fn a_secret_that_cannot_work_is_not_stored() {
    let (writ, origin) = (Writ::start(), ["--for", "http://localhost:1"]);
    set_secret(&writ, "a", "value", &[]).fails("--for ORIGIN_OR_PROGRAM");
    set_secret(&writ, "a", "value", &["--for", "localhost"]).fails("such as `https://");
    set_secret(&writ, "a", "value", &["--for", "https://localhost/hook/T0"]).fails("use `https://localhost`");
    set_secret(&writ, "../a", "value", &origin).fails("name");
    set_secret(&writ, "a", "", &origin).fails("no value");
    set_secret(&writ, "a", "a\0b", &origin).fails("NUL");
    set_secret(&writ, "a", &"x".repeat(20_000), &origin).fails("at most 16 KiB");
    assert_eq!(writ.json(&["secret", "list"]), json!([]));
}

fn only_the_brokers_user_can_read_a_secret() {
    needs::root();
    let writ = Writ::start();
    set_secret(&writ, "token", CANARY, &["--for", "http://localhost:1"]).ok();
    let file = writ.layout.broker_private().join("secrets/token.json");
    let stored = file.metadata().unwrap();
    assert_eq!((Some(stored.uid()), stored.mode() & 0o777), (writ.broker().uid(), 0o600));
    for uid in [writ.agent, writ.operator] {
        writ.command_as(uid, "cat").arg(&file).run().fails("Permission denied");
    }
    for command in [&["secret", "list"][..], &["secret", "rm", "token"], &["secret", "logout", "token"]] {
        assert_eq!(writ.run_as(writ.agent, command).code, Some(1));
    }
    assert!(file.exists());
}

fn a_secret_serves_only_grants_that_its_owner_or_root_approved() {
    let (writ, server) = (Setup { operators: 2, ..Setup::default() }.start(), Server::start(hello));
    let set = |uid| writ.writ_as(uid, &["secret", "set", "token", "--for", &server.url]).run_with(CANARY);
    set(writ.operators[1]).ok();
    let mut agent = calling(&writ, &server);
    agent.run("call").refused("secret_unavailable").says("did not approve");
    set(writ.operator).fails("belongs to uid");
    writ.run(&["secret", "rm", "token"]).fails("belongs to uid");
    assert_eq!(server.connections(), 0);

    agent.call("work_finish", json!({ "job": "j", "disposition": "release" })).ok();
    writ.authorize(0, &writ.workspace.path("j.toml"), true).ok();
    started(&writ, "j").run("call").ok();
    set(0).ok();
    assert_eq!(writ.json(&["secret", "list"])[0]["owner"], writ.operators[1]);
}

fn a_damaged_secret_is_named_and_can_be_removed() {
    let (writ, server) = (Writ::start(), Server::start(hello));
    set_secret(&writ, "token", CANARY, &["--for", &server.url]).ok();
    let file = writ.layout.broker_private().join("secrets/token.json");
    std::fs::write(file, json!({ "format": 1, "info": CANARY }).to_string()).unwrap();
    let refused =
        calling(&writ, &server).run("call").refused("storage_unavailable").says("writ secret rm token");
    assert!(!refused.body.to_string().contains("canary"));
    writ.run(&["secret", "list"]).ok().says("damaged");
    writ.run(&["secret", "rm", "token"]).ok();
    set_secret(&writ, "token", CANARY, &["--for", &server.url]).ok();
}

fn a_job_cannot_steer_the_program_that_has_a_secret() {
    let (writ, bound, other) = (Writ::start(), Server::start(hello), Server::start(hello));
    set_secret(&writ, "key", CANARY, &["--for", "/usr/bin/printenv", "--for", &bound.url]).ok();
    let step = |name: &str, run: &str, keys: &str| {
        format!("[steps.{name}]\nrun = [{run}]\nsecrets.KEY = 'key'\nread_only = true\n{keys}\n")
    };
    let print = "'/usr/bin/printenv', 'KEY'";
    writ.workspace.script("tool", "#!/bin/sh\n").mkdir("sub");
    writ.home(writ.operator).mkdir(".ssh");
    for (body, cause) in [
        (format!("write = ['a']\n{}", step("s", print, "")), "job with `write`"),
        (format!("cache = ['a']\n{}", step("s", print, "")), "job with `cache`"),
        (step("s", print, "cwd = 'sub'"), "starts outside the workspace"),
        (format!("tools = ['~/.ssh']\n{}", step("s", print, "")), "read their settings"),
        (step("s", "'./tool'", ""), "without root"),
        (step("s", "'/usr/bin/printenv', '--password-command=env'", ""), "another program"),
        (
            step("s", "'/usr/bin/printenv', '{a}'", "params.a = { type = 'string', allow_dash = true }"),
            "options",
        ),
        (step("s", print, "secrets.BASH_ENV = 'key'"), "run, open or print"),
    ] {
        writ.authorize(writ.operator, &writ.workspace.job_file(&job(&body)), false).fails(cause);
    }

    let variables = ["LD_PRELOAD", "PATH", "HOME", "RESTIC_PASSWORD_COMMAND", "OPTION"];
    let steps = variables.map(|name| step(name, print, &format!("env.{name} = '/tmp/x'"))).concat()
        + &step("program", "'/usr/bin/env'", "")
        + &step("host", print, &format!("net = ['{}']", other.at))
        + &step(
            "service",
            print,
            &format!("services = ['s']\n[services.s]\nurl = '{}'\nallow = ['GET /']", other.url),
        )
        + &step("right", print, &format!("net = ['{}']\nenv.TZ = 'UTC'", bound.at));
    let mut agent = begin(&writ, &steps);
    for name in variables {
        agent.run(name).refused("secret_unavailable").says(&format!("--env {name}"));
    }
    agent.run("program").refused("secret_unavailable").says("not bound to /usr/bin/env");
    for step in ["host", "service"] {
        agent.run(step).refused("secret_unavailable").says(&other.at);
    }
    agent.run("right").ok().has("output", "[secret]\n");
    set_secret(&writ, "key", CANARY, &["--env", "OPTION"]).ok();
    agent.run("OPTION").ok();
}

fn a_program_with_a_secret_has_only_the_ways_out_that_are_bound_with_it() {
    needs::root();
    let (writ, server) = (Writ::start(), Server::start(hello));
    let socket = writ.scratch.join("db.sock");
    let _listener = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    let ways = [
        ("net", format!("['{}']", server.at), server.at.clone()),
        ("sockets", format!("[{socket:?}]"), format!("unix:{}", socket.display())),
        ("system", "true".to_owned(), "system".to_owned()),
    ];
    let step = |(key, value, _): &(&str, String, String)| {
        format!("[steps.{key}]\nrun = ['/usr/bin/printenv', 'KEY']\nsecrets.KEY = 'key'\n{key} = {value}\n")
    };
    grant_as_owner(&writ, &job(&ways.iter().map(step).collect::<String>()));
    set_secret(&writ, "key", CANARY, &["--for", "/usr/bin/printenv"]).ok();
    let mut agent = started(&writ, "j");
    for (step, _, receiver) in ways {
        agent.run(step).refused("secret_unavailable").says(&format!("--for {receiver}"));
        set_secret(&writ, "key", CANARY, &["--for", "/usr/bin/printenv", "--for", &receiver]).ok();
        agent.run(step).ok().has("output", "[secret]\n");
    }
}

fn the_program_starts_away_from_all_that_an_agent_can_write() {
    needs::that(std::path::Path::new("/usr/bin/python3").exists(), "needs the system's python3");
    let writ = Writ::start();
    writ.workspace.write("json.py", "print('the workspace ran')");
    set_secret(&writ, "key", CANARY, &["--for", "/usr/bin/python3"]).ok();
    let run =
        r#"run = ['/usr/bin/python3', '-c', 'import json, os; print(os.path.exists(os.environ["HOME"]))']"#;
    let mut agent = begin(&writ, &format!("[steps.plain]\n{run}\n[steps.with]\n{run}\nsecrets.KEY = 'key'"));
    agent.run("plain").ok().has("output", "the workspace ran\nTrue\n");
    agent.run("with").ok().has("output", "False\n");
}

fn a_program_that_is_no_longer_roots_gets_no_secret() {
    needs::root();
    let writ = Writ::start();
    let bin = writ.workspace_of(0, "bin");
    let program = bin.script("report", "#!/bin/sh\necho $KEY\n").path("report").display().to_string();
    set_secret(&writ, "key", CANARY, &["--for", &program]).ok();
    let step = format!("[steps.report]\nrun = ['{program}']\nsecrets.KEY = 'key'\nread_only = true");
    let mut agent = begin(&writ, &format!("tools = ['{program}']\n{step}"));
    agent.run("report").ok().has("output", "[secret]\n");
    // The owner, the agent, the group, the mask and others, each with its rights.
    let entries = [
        (1_u16, 7_u16, u32::MAX),
        (2, 7, writ.agent),
        (4, 5, u32::MAX),
        (16, 7, u32::MAX),
        (32, 5, u32::MAX),
    ];
    let entries = entries
        .map(|(tag, rights, id)| [&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat());
    let (name, acl) = ("system.posix_acl_access", [vec![2, 0, 0, 0], entries.concat()].concat());
    needs::that(
        rustix::fs::setxattr(&bin.root, name, &acl, rustix::fs::XattrFlags::empty()).is_ok(),
        "needs ACLs",
    );
    agent.run("report").refused("secret_unavailable").says("can be changed without root");
    rustix::fs::removexattr(&bin.root, name).unwrap();
    agent.run("report").ok();
    std::os::unix::fs::chown(&bin.root, Some(writ.agent), None).unwrap();
    agent.run("report").refused("secret_unavailable").says("can be changed without root");
}

fn a_copy_in_the_agents_host_config_is_reported_and_removed_on_a_yes() {
    let writ = Setup { single_user: true, ..Setup::default() }.start();
    let (home, set) = (writ.home(writ.agent), ["secret", "set", "token", "--for", "http://localhost:1"]);
    let config = format!("model: m\nenv:\n  TOKEN: \"{CANARY}\" # for the chat\n");
    home.write(".hermes/config.yaml", &config).chmod(".hermes/config.yaml", 0o640);
    assert_eq!(set_secret(&writ, "token", "another-value", &set[3..]).ok().stderr, "");
    set_secret(&writ, "token", CANARY, &[]).ok().says(".hermes/config.yaml").says("--remove-copies");
    assert_eq!(home.read(".hermes/config.yaml"), config);

    let mut terminal = writ.terminal(&set);
    terminal.expect("not shown").enter(CANARY).expect("[y/N]").enter("y").expect("Replaced");
    assert_eq!(terminal.wait(), Some(0));
    assert_eq!(home.read(".hermes/config.yaml"), config.replace(CANARY, "moved-to-writ"));
    assert_eq!(home.path(".hermes/config.yaml").metadata().unwrap().mode() & 0o777, 0o640);
}

fn root_follows_no_link_of_the_agents_when_it_removes_a_copy() {
    needs::root();
    let writ = Writ::start();
    let (home, roots) = (writ.home(writ.agent), writ.workspace_of(0, "roots"));
    roots.write("vault", CANARY).write("pi/auth.json", CANARY).write("precious", "kept");
    home.write(".hermes/.env", format!("TOKEN={CANARY}\n"))
        .symlink(".hermes/.env.new", roots.path("precious"));
    home.symlink(".hermes/config.yaml", roots.path("vault")).symlink(".pi/agent", roots.path("pi"));
    writ.sh(&home, "mkfifo .hermes/auth.json");
    let before = roots.snapshot();

    let mut set = writ.writ_as(0, &["secret", "set", "t", "--for", "http://localhost:1", "--remove-copies"]);
    let said = set.arg("--agent-home").arg(&home.root).run_with(CANARY).ok().stderr;
    assert_eq!((said.matches("warning").count(), roots.snapshot()), (1, before), "{said}");
    assert_eq!(home.read(".hermes/.env"), "TOKEN=moved-to-writ\n");
    assert_eq!(home.path(".hermes/.env").metadata().unwrap().uid(), writ.agent);
}
