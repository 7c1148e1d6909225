//! What the kernel keeps from the agent's user, and from the broker's.

use crate::fixture::*;
use std::io::ErrorKind;
use writ_ipc::client::Door;
use writ_protocol::{Code, issuing, operator};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        the_agent_cannot_get_anything_signed,
        an_agent_listed_as_an_operator_is_still_none,
        the_agent_cannot_use_the_operators_socket,
        the_agents_socket_takes_nothing_administrative_and_no_stranger,
        only_its_own_role_can_read_a_key_or_the_journal,
        the_agent_cannot_change_the_instance_or_replace_a_socket,
        the_issuer_and_the_broker_keep_nothing_of_root,
        the_agent_cannot_signal_a_role,
        a_client_refuses_a_socket_that_another_user_serves,
        root_adds_and_removes_agents_and_operators_without_a_restart,
        an_added_agent_has_its_mode_from_the_first_moment,
    ]
}

fn separate() -> Writ {
    needs::root();
    Writ::start()
}

fn the_agent_cannot_get_anything_signed() {
    let writ = separate();
    let job = plain_job(&writ);
    let requests = [
        sign_request(&job, true),
        issuing::Request::SignTrial { job: Box::new(job.clone()), live: false },
        issuing::Request::Accept { attempt: "a-1".into(), digest: job.digest() },
        issuing::Request::Rotate,
    ];
    for uid in [writ.agent, writ.stranger(), writ.layout.instance().unwrap().broker().uid] {
        for request in &requests {
            let refusal = writ.connect_as(uid, Door::Issuer).call::<Value>(request).unwrap_err();
            assert_eq!(refusal.code, Code::NotPermitted);
        }
    }
    let own = writ.workspace_of(writ.agent, "own");
    writ.authorize(writ.agent, &own.job_file(JOB), true).fails("not_permitted");
    assert_eq!(record(&writ), [] as [Value; 0]);

    for request in &requests {
        writ.connect_as(writ.operator, Door::Issuer).call::<Value>(request).unwrap();
    }
    assert_eq!(record(&writ).len(), requests.len());
}

fn an_agent_listed_as_an_operator_is_still_none() {
    let writ = separate();
    writ.run_as(0, &["config", "--add-operator", &writ.agent.to_string()])
        .fails("both an agent and an operator");
    writ.run_as(0, &["agents", "add", &writ.operator.to_string()]).fails("both an agent and an operator");

    let mut edited = writ.layout.instance().unwrap();
    edited.operators.push(writ.agent);
    writ_ipc::files::write_json(&writ.layout.instance_file(), &edited, 0o644).unwrap();
    assert_eq!(sign(&writ, writ.agent, &plain_job(&writ), false).unwrap_err().code, Code::NotPermitted);
    writ.run_as(writ.agent, &["--json", "status"]).fails("not_permitted");
}

fn the_agent_cannot_use_the_operators_socket() {
    let writ = separate();
    writ.grant(JOB);
    for command in
        [&["status"][..], &["log"], &["audit", "export"], &["pause"], &["resume"], &["grants", "revoke", "j"]]
    {
        let command = [&["--json"], command].concat();
        writ.run_as(writ.agent, &command).fails("not_permitted");
        writ.run_as(writ.stranger(), &command).fails("not_permitted");
        writ.run(&command).ok();
    }
}

fn the_agents_socket_takes_nothing_administrative_and_no_stranger() {
    let writ = separate();
    let grant = signed(&writ, &plain_job(&writ));
    let request = operator::Request::Register { grant: grant.clone(), completion: None, proposal: None };
    let refusal = writ.connect_as(writ.agent, Door::Agent).call::<Value>(&request).unwrap_err();
    assert_eq!(refusal.code, Code::InvalidRequest);
    writ.mcp().start("plain").refused("unknown_job");

    register(&writ, &grant).unwrap();
    writ.mcp_as(writ.stranger(), &[]).start("plain").refused("not_permitted");
    writ.mcp().start("plain").ok();
}

fn only_its_own_role_can_read_a_key_or_the_journal() {
    let writ = separate();
    let (layout, instance) = (&writ.layout, writ.layout.instance().unwrap());
    let (issuer, broker) = (instance.issuer().uid, instance.broker().uid);
    for (file, owner) in
        [(layout.signing_key(), issuer), (layout.receipt_key(), broker), (layout.journal(), broker)]
    {
        for uid in [writ.agent, writ.operator, issuer, broker] {
            let read = as_user(uid, || std::fs::read(&file)).map(drop).map_err(|error| error.kind());
            assert_eq!(
                read,
                if uid == owner { Ok(()) } else { Err(ErrorKind::PermissionDenied) },
                "{file:?}"
            );
        }
    }
}

fn the_agent_cannot_change_the_instance_or_replace_a_socket() {
    let writ = separate();
    let layout = &writ.layout;
    for path in
        [layout.instance_file(), layout.issuer_keys_file(), layout.issuer_socket(), layout.agent_socket()]
    {
        for uid in [writ.agent, writ.operator] {
            let moved = as_user(uid, || std::fs::rename(&path, path.with_extension("old")));
            assert_eq!(moved.unwrap_err().kind(), ErrorKind::PermissionDenied, "{path:?}");
        }
    }
    // The broker's user must not choose which keys the launcher trusts.
    for uid in [writ.agent, layout.instance().unwrap().broker().uid] {
        for file in [layout.instance_file(), layout.issuer_keys_file()] {
            let opened = as_user(uid, || std::fs::File::options().append(true).open(&file));
            assert_eq!(opened.unwrap_err().kind(), ErrorKind::PermissionDenied, "{file:?}");
        }
    }
    writ.run_as(writ.agent, &["config", "--approvers", "1"]).fails("sudo");
    writ.run(&["agents", "add", "12345"]).fails("sudo");
}

fn the_issuer_and_the_broker_keep_nothing_of_root() {
    needs::root();
    let writ = Setup { env: vec![("CANARY".into(), "1".into())], ..Setup::default() }.start();
    let instance = writ.layout.instance().unwrap();
    assert_ne!(instance.issuer().uid, instance.broker().uid);
    assert_ne!(u64::from_str_radix(&writ.up().status("CapEff"), 16).unwrap(), 0);
    for (role, account) in [(writ.issuer(), instance.issuer()), (writ.broker(), instance.broker())] {
        assert_eq!(role.status("Uid"), vec![account.uid.to_string(); 4].join("\t"));
        assert_eq!(role.status("Gid"), vec![account.gid.to_string(); 4].join("\t"));
        assert_eq!(
            [role.status("Groups"), role.status("NoNewPrivs"), role.status("Umask")],
            ["", "1", "0077"]
        );
        for set in ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"] {
            assert_eq!(role.status(set), "0000000000000000", "{set}");
        }
        let network = |pid: u32| std::fs::read_link(format!("/proc/{pid}/ns/net")).unwrap();
        assert_ne!(network(role.pid), network(writ.launcher().pid));
        // Not dumpable: not even its own uid can look inside.
        let environ = format!("/proc/{}/environ", role.pid);
        assert!(as_user(account.uid, || std::fs::read(&environ)).is_err());
        assert!(!std::fs::read_to_string(environ).unwrap().contains("CANARY"));
    }
}

fn the_agent_cannot_signal_a_role() {
    let writ = separate();
    for role in [writ.up(), writ.issuer(), writ.broker(), writ.launcher()] {
        let pid = rustix::process::Pid::from_raw(role.pid as i32).unwrap();
        assert_eq!(
            as_user(writ.agent, || rustix::process::test_kill_process(pid)),
            Err(rustix::io::Errno::PERM)
        );
        assert_eq!(rustix::process::test_kill_process(pid), Ok(()));
    }
}

fn a_client_refuses_a_socket_that_another_user_serves() {
    let writ = separate();
    writ.run(&["status"]).ok();
    let _impostor = writ_ipc::socket::listen(&writ.layout.operator_socket()).unwrap();
    writ.run(&["status"]).fails("served by uid 0");
}

fn root_adds_and_removes_agents_and_operators_without_a_restart() {
    let writ = separate();
    let (agent, operator) = (writ.stranger(), writ.stranger());
    writ.run_as(0, &["agents", "add", &agent.to_string(), "--mode", "observer"]).ok();
    writ.mcp_as(agent, &[]).call("work_list", json!({})).ok();
    writ.run(&["agents", "list"]).ok().says(&agent.to_string()).says("observer");

    writ.run_as(0, &["config", "--add-operator", &operator.to_string()]).ok();
    let (mut connection, request) =
        (writ.connect_as(operator, Door::Issuer), sign_request(&plain_job(&writ), false));
    connection.call::<Value>(&request).unwrap();
    writ.run_as(0, &["config", "--remove-operator", &operator.to_string()]).ok();
    assert_eq!(connection.call::<Value>(&request).unwrap_err().code, Code::NotPermitted);
    writ.run_as(operator, &["--json", "status"]).fails("not_permitted");
}

fn an_added_agent_has_its_mode_from_the_first_moment() {
    let writ = separate();
    let uid = writ.stranger();
    let name = uid.to_string();
    writ.run_as(0, &["agents", "mode", &name, "observer"]).fails("There is no agent");
    std::thread::scope(|scope| {
        let added = writ.pause_at("cli.agent_added");
        scope.spawn(|| writ.run_as(0, &["agents", "add", &name, "--mode", "observer"]).ok());
        added.wait();
        let mut agent = writ.mcp_as(uid, &[]);
        agent
            .call("ask_owner", json!({ "question": "?", "wait": 0 }))
            .refused("not_permitted")
            .says("observer");
    });
}
