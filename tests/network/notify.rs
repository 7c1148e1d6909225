//! `writ notify`: a webhook or a command gets the broker's notifications.

use crate::server::{Authority, Out, Request, Server, hello, reply};
use crate::steps::*;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_webhook_whose_url_is_a_secret_gets_notifications_until_they_are_turned_off,
        each_chat_service_gets_its_own_form,
        a_command_gets_a_notification_as_arguments_and_runs_as_its_user,
        a_command_works_in_single_user_mode,
        only_root_sets_the_notifier_and_a_wrong_one_changes_nothing,
        a_rejected_notification_holds_up_no_other_and_the_doctor_names_it,
        correcting_the_notifier_or_its_secret_retries_at_once,
        the_doctor_still_names_a_notifier_whose_notifications_were_given_up,
    ]
}

fn notify(writ: &Writ, args: &[&str]) -> Output {
    writ.run_as(writ.owner(), &[&["notify"], args].concat())
}

fn a_webhook_whose_url_is_a_secret_gets_notifications_until_they_are_turned_off() {
    let writ = Writ::start();
    let server = Server::tls(&Authority::new(&writ, "ca"), hello);
    set_secret(
        &writ,
        "hook",
        &format!("{}/hook/Zq81x7", server.url),
        &["--for", &server.url, "--ca", "ca.pem"],
    )
    .ok();
    notify(&writ, &["test"]).fails("Notifications are off");
    notify(
        &writ,
        &["webhook", "--secret", "hook", "--ca", "ca.pem", "--body", r#"{"content":"{event}: {text}"}"#],
    )
    .ok();
    assert!(!notify(&writ, &["show"]).ok().says("the secret `hook`").stdout.contains("Zq81x7"));

    writ.mcp().call("ask_owner", json!({ "question": "Is \"this\" right?", "wait": 0 })).ok();
    let request = eventually_some("the notification arrives", || server.requests().pop());
    let body: Value = serde_json::from_slice(&request.body).unwrap();
    assert_eq!((&*request.method, &*request.target), ("POST", "/hook/Zq81x7"));
    assert!(body["content"].as_str().unwrap().contains("writ inbox"), "{body}");

    notify(&writ, &["off"]).ok().says("Notifications are off");
    assert!(!writ.layout.notifier_file().exists());
}

fn each_chat_service_gets_its_own_form() {
    let writ = Writ::start();
    let origin = writ.enable_page();
    for (options, text, link, fixed) in [
        (&["ntfy", "--to", "ops"][..], "/message", "/click", json!({ "/topic": "ops" })),
        (
            &["slack"],
            "/blocks/0/text/text",
            "/blocks/1/elements/0/text",
            json!({ "/blocks/0/text/type": "plain_text" }),
        ),
        (&["discord"], "/content", "/content", json!({ "/allowed_mentions/parse": [] })),
        (&["telegram", "--to", "-100123"], "/text", "/text", json!({ "/chat_id": "-100123" })),
    ] {
        let server = Server::start(hello);
        notify(&writ, &[&["webhook", &server.url, "--format"], options].concat()).ok();
        let asked = writ.mcp().call("ask_owner", json!({ "question": options[0], "wait": 0 })).ok();
        let request = eventually_some("the notification arrives", || server.requests().pop());
        let body: Value = serde_json::from_slice(&request.body).unwrap();
        assert!(body.pointer(text).unwrap().as_str().unwrap().contains("writ inbox"), "{body}");
        let item = format!("{origin}/inbox/{}", asked.text("question"));
        assert!(body.pointer(link).unwrap().as_str().unwrap().ends_with(&item), "{body}");
        for (pointer, value) in fixed.as_object().unwrap() {
            assert_eq!(body.pointer(pointer), Some(value), "{body}");
        }
        assert_eq!(request.target, "/");
    }
    notify(&writ, &["webhook", "https://ntfy.example/ops", "--format", "ntfy", "--to", "ops"])
        .fails("at its root");
    notify(&writ, &["webhook", "https://ntfy.example", "--format", "ntfy"]).says("--to");
}

/// Has a command report its uid and arguments to a server on the machine's own network.
fn reported_by_command(writ: &Writ, options: &[&str]) -> Vec<String> {
    needs::program("curl");
    let server = Server::start(hello);
    let script = format!("printf '%s\\n' $(id -u) \"$@\" | curl -fsS --data-binary @- {}", server.url);
    notify(writ, &[&["command"], options, &["sh", "-c", &script, "sh"]].concat()).ok();
    notify(writ, &["test"]).ok();
    let request = eventually_some("the command reports", || server.requests().pop());
    String::from_utf8(request.body).unwrap().lines().map(str::to_owned).collect()
}

fn a_command_gets_a_notification_as_arguments_and_runs_as_its_user() {
    needs::root();
    let nobody = nix::unistd::User::from_name("nobody").unwrap().unwrap();
    let said = reported_by_command(&Writ::start(), &["--user", "nobody"]);
    assert_eq!((said.len(), &said[0], &*said[1]), (4, &nobody.uid.to_string(), "test"), "{said:?}");
}

fn a_command_works_in_single_user_mode() {
    let said = reported_by_command(&Setup { single_user: true, ..Setup::default() }.start(), &[]);
    assert_eq!((said.len(), &*said[1]), (4, "test"), "{said:?}");
}

fn only_root_sets_the_notifier_and_a_wrong_one_changes_nothing() {
    needs::root();
    let writ = Writ::start();
    for uid in [writ.operator, writ.agent] {
        writ.run_as(uid, &["notify", "command", "true"]).fails("sudo");
    }
    notify(&writ, &["command", "true"]).ok();
    let before = std::fs::read(writ.layout.notifier_file()).unwrap();
    let agents = writ.home(writ.agent).script("tell", "#!/bin/sh\n").path("tell");
    notify(&writ, &["command", agents.to_str().unwrap()]).fails("others can change");
    let shared = writ.workspace_of(0, "shared");
    let tell = shared.script("tell", "#!/bin/sh\n").chmod("", 0o775).path("tell");
    std::os::unix::fs::chown(&shared.root, None, Some(writ.agent)).unwrap();
    notify(&writ, &["command", tell.to_str().unwrap()]).fails("others can change").fails("chmod go-w");
    notify(&writ, &["command", "no-such-program"]).fails("no program");
    notify(&writ, &["command", "--user", "no-such-user", "true"]).fails("no user");
    notify(&writ, &["webhook", "localhost"]).fails("https://host/base");
    notify(&writ, &["webhook", "http://localhost:1/?token=x"]).fails("is a secret");
    assert_eq!(std::fs::read(writ.layout.notifier_file()).unwrap(), before);
}

fn ask(writ: &Writ, question: &str) {
    writ.mcp().call("ask_owner", json!({ "question": question, "wait": 0 })).ok();
}

/// What the doctor finds of the notifier: its level, and then its message.
fn diagnosis(writ: &Writ) -> String {
    let report = writ.run_as(writ.owner(), &["--json", "doctor"]).json();
    let finding =
        report["findings"].as_array().unwrap().iter().find(|finding| finding["subject"] == "notifier");
    let finding = finding.expect("the doctor looks at the notifier");
    format!("{}: {}", finding["level"].as_str().unwrap(), finding["message"].as_str().unwrap())
}

fn is_failing(writ: &Writ) -> bool {
    writ.json(&["status"])["warnings"].to_string().contains("not getting through")
}

/// Moves the clock on, an hour at a time, until the server has had this many requests.
fn let_tries_pass(writ: &Writ, server: &Server, tries: usize) {
    for tried in 1..tries {
        eventually("a try", || server.requests().len() >= tried);
        writ.shift_clock(3601);
    }
    eventually("the last try", || server.requests().len() >= tries);
}

fn a_rejected_notification_holds_up_no_other_and_the_doctor_names_it() {
    let is_test = |request: &Request| String::from_utf8_lossy(&request.body).contains("a test of");
    let server = Server::start(move |request: &Request, out: Out| match is_test(request) {
        true => reply(out, 400, "", "no tests here"),
        false => hello(request, out),
    });
    let writ = Writ::start();
    notify(&writ, &["webhook", &server.url]).ok();
    notify(&writ, &["test"]).ok();
    eventually("a warning", || is_failing(&writ));
    let found = diagnosis(&writ);
    assert!(found.starts_with("problem") && found.contains("400. no tests here"), "{found}");

    ask(&writ, "?");
    eventually("the later notification", || server.requests().iter().any(|request| !is_test(request)));
}

fn correcting_the_notifier_or_its_secret_retries_at_once() {
    let answer = |request: &Request, out: Out| reply(out, request.path()[1..].parse().unwrap(), "", "");
    for (status, by_secret) in [(400, false), (404, true), (503, false)] {
        let (writ, server) = (Writ::start(), Server::start(answer));
        let point_at = |status: u16| {
            let url = format!("{}/{status}", server.url);
            match by_secret {
                true => set_secret(&writ, "hook", &url, &["--for", &server.url]).ok(),
                false => notify(&writ, &["webhook", &url]).ok(),
            }
        };
        point_at(status);
        if by_secret {
            notify(&writ, &["webhook", "--secret", "hook"]).ok();
        }
        ask(&writ, "?");
        // After these, the next try is further off than the test waits.
        let_tries_pass(&writ, &server, 9);
        assert!(is_failing(&writ));

        point_at(200);
        eventually("the notification gets through", || !is_failing(&writ));
        assert_eq!(server.requests().pop().unwrap().target, "/200");
        assert!(diagnosis(&writ).starts_with("ok"));
    }
}

fn the_doctor_still_names_a_notifier_whose_notifications_were_given_up() {
    let (writ, server) = (Writ::start(), Server::start(|_: &Request, out: Out| reply(out, 410, "", "")));
    notify(&writ, &["webhook", &server.url]).ok();
    notify(&writ, &["test"]).ok();
    let_tries_pass(&writ, &server, 35);
    eventually("it is given up", || {
        writ.events().iter().any(|event| event["kind"] == "notification_dropped")
    });
    assert!(diagnosis(&writ).contains("410"));
    notify(&writ, &["off"]).ok();
    assert!(!is_failing(&writ));
}
