//! `require_passkey`, above all where the agent runs as its owner's login.

use crate::*;
use std::os::unix::net::UnixStream;
use writ_ipc::client::Door;
use writ_protocol::Code;

pub fn tests() -> Vec<Test> {
    tests![
        a_shared_login_gets_nothing_by_any_command_or_socket,
        a_command_leaves_its_job_for_the_passkey,
        a_job_from_a_command_is_shown_whole_and_cannot_flood_the_inbox,
        what_a_submitted_job_says_of_the_files_is_not_believed,
        no_other_uid_alone_gets_a_signature_either,
        a_shared_login_cannot_keep_root_from_the_broker,
    ]
}

const HOME_WITHOUT_AN_ACCOUNT: &str = "/home/writ";

/// The agent's uid is an operator's too, and has a passkey.
fn shared() -> (Writ, Visitor, Mcp) {
    needs::root();
    let writ = Writ::start();
    writ.enable_page();
    writ.grant(FILE);
    let uid = writ.agent.to_string();
    writ.run_as(0, &["config", "--add-operator", &uid]).fails("--require-passkey");
    writ.run_as(0, &["config", "--require-passkey", "--add-operator", &uid])
        .ok()
        .says("until a passkey is enrolled");
    let (owner, mut agent) = (writ.enrol(writ.agent, "phone"), writ.mcp());
    agent.start(JOB).ok();
    (writ, owner, agent)
}

fn a_shared_login_gets_nothing_by_any_command_or_socket() {
    let (writ, owner, mut agent) = shared();
    let (question, uid) = (ask(&mut agent, "May I?"), writ.agent.to_string());
    let state = || (signed(&writ), writ.layout.instance().unwrap(), writ.layout.passkeys().unwrap().passkeys);
    let before = state();
    for request in to_the_issuer(&writ, writ.agent) {
        assert_eq!(
            writ.connect_as(writ.agent, Door::Issuer).call::<Value>(&request).unwrap_err().code,
            Code::NotPermitted
        );
    }
    let mut broker = writ.connect_as(writ.agent, Door::Operator);
    for request in to_the_broker(&writ).into_iter().chain([json!({ "review": { "order": null } })]) {
        assert_eq!(broker.call::<Value>(&request).unwrap_err().code, Code::NotPermitted, "{request}");
    }

    let file = writ.workspace_of(writ.agent, "own").job_file(FILE);
    writ.authorize(writ.agent, &file, true).fails("only a passkey can approve");
    for (command, why) in [
        (format!("try {} ok", file.display()), "only a passkey"),
        (format!("approve {question} --answer yes"), "only a passkey"),
        (format!("reject {question}"), "only look at things"),
        ("resume".to_owned(), "only look at things"),
        (format!("agents mode {uid} full"), "only look at things"),
        ("keys rotate --yes".to_owned(), "only a passkey"),
        ("passkey add".to_owned(), "only a passkey"),
        ("passkey rm phone".to_owned(), "only a passkey"),
        ("config --no-require-passkey".to_owned(), "Only root"),
        ("config --approvers 1".to_owned(), "Only root"),
        ("agents add 4242".to_owned(), "Only root"),
        ("web disable".to_owned(), "Only root"),
        ("web enable --origin https://evil.test".to_owned(), "Only root"),
        ("notify off".to_owned(), "root's to manage"),
    ] {
        writ.run_as(writ.agent, &Vec::from_iter(command.split(' '))).fails(why);
    }
    assert!(as_user(writ.agent, || UnixStream::connect(writ.layout.root().join("up.sock"))).is_err());
    assert_eq!(state(), before);

    writ.run_as(writ.agent, &["status"]).ok().says("2 items");
    writ.run_as(writ.agent, &["pause"]).ok();
    owner.decide(&[owner.open(&question, "approve"), form(&[("note", "You may")])].concat()).ok();
    let findings = writ.run_as(0, &["--json", "doctor"]).json()["findings"].take();
    assert!(findings.as_array().unwrap().iter().any(|finding| finding["subject"] == "sudo"), "{findings}");
    writ.run_as(0, &["config", "--no-require-passkey"]).fails("cannot be both");
}

/// Runs a command that must leave a job waiting, and gives the item that its link names.
#[track_caller]
fn submit(writ: &Writ, args: &[&str]) -> String {
    let said = writ.run_as(writ.agent, args).fails("waits in the inbox").stderr;
    said.trim().rsplit_once("/inbox/").unwrap().1.to_owned()
}

fn a_command_leaves_its_job_for_the_passkey() {
    let (writ, owner, mut agent) = shared();
    let workspace = writ.workspace_of(writ.agent, "own");
    let file = workspace.job_file(&FILE.replace("'j'", "'own'"));
    let id = submit(&writ, &["authorize", file.to_str().unwrap()]);
    assert_eq!(submit(&writ, &["authorize", file.to_str().unwrap()]), id);
    agent.start("own").refused("grant_missing");
    owner.get(&format!("/inbox/{id}")).ok().says("may have been the agent");
    owner.decide(&[owner.open(&id, "grant"), form(&[("complete", "on")])].concat()).ok();
    agent.start("own").ok();

    let edit = json!({ "path": "docs/a", "content": "new" });
    owner.decide(&owner.open(&submit(&writ, &["allow", "own", "--write", "docs/**"]), "reject")).ok();
    agent.step("own", "file.write", edit.clone()).refused("path_denied");
    owner.decide(&owner.open(&submit(&writ, &["allow", "own", "--write", "docs/**"]), "grant")).ok();
    agent.step("own", "file.write", edit).ok();
    owner.decide(&owner.open(&submit(&writ, &["grants", "renew", "own"]), "grant")).ok();
    assert_eq!(
        (inbox(&writ).len(), &writ.json(&["grants", "show", "own"])["approvers"]),
        (0, &json!([writ.agent]))
    );
}

fn a_job_from_a_command_is_shown_whole_and_cannot_flood_the_inbox() {
    let (writ, _, _agent) = shared();
    let owner = writ.enrol(0, "root's");
    let grant = writ.json(&["grants", "show", JOB]);
    let mut job = grant["payload"]["job"].clone();
    job["home"] = json!(HOME_WITHOUT_AN_ACCOUNT);
    let mut broker = writ.connect_as(writ.agent, Door::Operator);
    let mut submit = |job: &Value| broker.call::<String>(&json!({ "submit": { "job": job } }));
    // Only a whole review shows that the proof has gone.
    (job["amends"], job["checks"]) =
        (json!({ "grant": grant["id"], "until": null, "completion": null }), json!({}));
    owner
        .get(&format!("/inbox/{}", submit(&job).unwrap()))
        .ok()
        .says("never: there is no proof")
        .says("src/**");

    let mut accepted = |field: &str| {
        let sent = (0..100).map(|number| {
            job[field] = json!(format!("number-{number}"));
            submit(&job)
        });
        sent.take_while(Result::is_ok).count()
    };
    assert_eq!(accepted("id"), 19);
    job["id"] = json!(JOB);
    let hourly = (0..100).take_while(|number| {
        job["title"] = json!(format!("number-{number}"));
        submit(&job).is_ok()
    });
    assert_eq!((hourly.count(), inbox(&writ).len()), (40, 20));
}

fn what_a_submitted_job_says_of_the_files_is_not_believed() {
    let (writ, _, _agent) = shared();
    let (root, mut broker) = (writ.enrol(0, "root's"), writ.connect_as(writ.agent, Door::Operator));
    let mut job = writ.json(&["grants", "show", JOB])["payload"]["job"].take();
    let mut submit = |job: &Value| broker.call::<String>(&json!({ "submit": { "job": job } })).unwrap();
    root.get(&format!("/inbox/{}", submit(&job))).says("of its own choice");
    job["home"] = json!(HOME_WITHOUT_AN_ACCOUNT);
    let mut steered = job.clone();
    steered["workspace"]["git_env"] = json!({ "GIT_CONFIG_GLOBAL": "/tmp/config" });
    root.get(&format!("/inbox/{}", submit(&steered))).says("of its own choice");

    writ.workspace.write("tests/a", "one");
    let digest = writ_protocol::Digest::of("");
    job["workspace"]["pin"] =
        json!([{ "pattern": "tests/**", "files": 40, "digest": digest, "existing": [] }]);
    let id = submit(&job);
    root.get(&format!("/inbox/{id}")).ok().says("(1 file,");
    let decision = root.open(&id, "grant");
    writ.workspace.write("tests/a", "two");
    root.decide(&decision).is(409);
    root.decide(&root.open(&id, "grant")).ok();
    let granted = writ.json(&["grants", "show", JOB])["payload"]["job"]["workspace"]["pin"].take();
    assert_eq!(granted[0]["existing"], json!(["tests/a"]));
}

fn no_other_uid_alone_gets_a_signature_either() {
    needs::root();
    let writ = Setup { approvers: 2, ..Setup::default() }.start();
    writ.enable_page();
    let link = writ.json(&["passkey", "add"])["link"].as_str().unwrap().to_owned();
    let file = writ.workspace.job_file(FILE);
    writ.authorize(writ.operator, &file, false).ok();
    writ.run_as(0, &["config", "--require-passkey"]).ok();

    // Neither that link nor that approval counts now.
    Visitor::new(link.split_once("/enrol").unwrap().0).enrol(&link, "early").is(403);
    writ.run(&["passkey", "add"]).fails("Only root");
    for uid in [0, writ.operator] {
        writ.authorize(uid, &file, true).fails("only a passkey can approve");
    }
    let (root, id) = (writ.enrol(0, "root's"), inbox(&writ)[0]["id"].take());
    root.decide(&root.open(id.as_str().unwrap(), "grant")).ok().says("1 of 2");
    writ.mcp().start(JOB).refused("grant_missing");

    writ.run_as(0, &["config", "--no-require-passkey"]).ok();
    let digest = writ.json(&["inbox", id.as_str().unwrap()])["digest"].take();
    writ.run(&["approve", id.as_str().unwrap(), "--digest", digest.as_str().unwrap()]).ok().says("Granted");
    assert!(inbox(&writ).is_empty());
}

fn a_shared_login_cannot_keep_root_from_the_broker() {
    let (writ, owner, mut agent) = shared();
    let held: Vec<_> = (0..200).map(|_| writ.connect_as(writ.agent, Door::Operator)).collect();
    writ.run_as(writ.agent, &["status"]).fails("connections");
    owner.post("/stop", &form(&[("action", "pause_all")])).ok();
    writ.run_as(0, &["grants", "revoke", JOB]).ok();
    write(&mut agent, "src/a").refused("grant_revoked");
    drop(held);
}
