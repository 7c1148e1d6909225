//! `writ notify`: a webhook or a command gets the broker's notifications.

use crate::server::{Authority, Server, hello};
use crate::steps::*;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_webhook_whose_url_is_a_secret_gets_notifications_until_they_are_turned_off,
        a_command_gets_a_notification_as_arguments_and_runs_as_its_user,
        a_command_works_in_single_user_mode,
        only_root_sets_the_notifier_and_a_wrong_one_changes_nothing,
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
