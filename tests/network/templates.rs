//! Each template of `writ init`, from its text to a completed job. Only places are edited.

use crate::peers;
use crate::server::{Authority, Out, Request, Server, hello, reply};
use crate::steps::*;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        the_webhook_template_posts_a_message,
        the_push_template_fixes_commits_and_pushes_to_an_agent_branch,
        the_github_template_pushes_a_branch_and_opens_a_pull_request,
        the_update_template_has_the_network_only_while_it_fetches,
        the_restic_template_tells_a_whole_backup_from_a_damaged_one,
    ]
}

fn the_webhook_template_posts_a_message() {
    let (writ, server) = (Writ::start(), Server::start(hello));
    set_secret(
        &writ,
        "webhook",
        &format!("{}/hooks/T0/Xq7Hn3?wait=true", server.url),
        &["--for", &server.url],
    )
    .ok();
    writ.grant(&template(&writ, "webhook", &[]));
    let mut agent = started(&writ, "post-message");
    agent.finish("post-message").refused("proof_missing");
    agent.step("post-message", "post", json!({ "text": "Deployed." })).ok();
    agent.finish("post-message").ok().has("state", "completed");
    let [request] = &server.requests()[..] else { panic!("not one request") };
    assert_eq!(
        (&*request.target, &*request.body),
        ("/hooks/T0/Xq7Hn3?wait=true", &br#"{"text":"Deployed."}"#[..])
    );
}

fn the_push_template_fixes_commits_and_pushes_to_an_agent_branch() {
    needs::program("make");
    let (writ, id) = (Writ::start(), "fix-and-push");
    let (forge, authority) = (peers::forge(&writ), Authority::new(&writ, "ca"));
    let server = Server::tls(&authority, peers::git_backend(&forge, Some(CANARY)));
    writ.sh(&writ.workspace, "git init -qb main; git pull -q ../forge/project.git main");
    set_secret(&writ, "forge", CANARY, &["--for", &server.url, "--ca", "ca.pem"]).ok();
    let url = format!("url = \"{}/project.git\"\nca = \"ca.pem\"", server.url);
    writ.grant(&template(&writ, "push", &[("url = \"https://forge.example.com/team/project.git\"", &url)]));

    let mut agent = started(&writ, id);
    agent.verify(id).has("passed", false);
    assert_eq!(agent.step(id, "push", json!({ "branch": "early" }))["ran"], false);
    agent.step(id, "file.write", json!({ "path": "src/answer", "content": "42\n" })).ok();
    agent.verify(id).has("passed", true);
    agent.step(id, "stage", json!({})).ok();
    agent.step(id, "commit", json!({ "message": "Correct the answer" })).ok();
    agent.step(id, "push", json!({ "branch": "../main" })).refused("invalid_params");
    agent.step(id, "push", json!({ "branch": "fix" })).ok();
    agent.finish(id).ok().has("state", "completed");
    let pushed = writ.sh(&forge, "cd project.git; git show main:src/answer agent/fix:src/answer; git branch");
    assert_eq!(pushed.stdout, "41\n42\n  agent/fix\n* main\n");
}

fn the_github_template_pushes_a_branch_and_opens_a_pull_request() {
    needs::program("make");
    let (writ, id) = (Writ::start(), "pull-request");
    let forge = peers::forge(&writ);
    let git = Server::start(peers::git_backend(&forge, Some(CANARY)));
    let api = Server::start(|_: &Request, out: Out| reply(out, 201, "", r#"{"number": 7}"#));
    writ.sh(&writ.workspace, "git init -qb main; git pull -q ../forge/project.git main");
    set_secret(&writ, "github", CANARY, &["--for", &git.url, "--for", &api.url]).ok();
    let edits = [
        ("https://github.com/OWNER/REPOSITORY", &*format!("{}/project", git.url)),
        ("https://api.github.com", &api.url),
        ("x-access-token", "git"),
    ];
    writ.grant(&template(&writ, "github-pr", &edits));

    let (mut agent, request) =
        (started(&writ, id), json!({ "branch": "fix", "title": "42", "body": "\"Why\"" }));
    agent.step(id, "file.write", json!({ "path": "src/answer", "content": "42\n" })).ok();
    agent.verify(id).has("passed", true);
    agent.step(id, "stage", json!({})).ok();
    agent.step(id, "commit", json!({ "message": "Correct the answer" })).ok();
    assert_eq!(agent.step(id, "open", request.clone())["ran"], false);
    agent.step(id, "push", json!({ "branch": "fix" })).ok();
    agent.step(id, "open", request).ok().says("number");
    agent.finish(id).ok().has("state", "completed");
    assert_eq!(writ.sh(&forge, "git -C project.git show agent/fix:src/answer").stdout, "42\n");
    let [sent] = &api.requests()[..] else { panic!("not one request") };
    assert_eq!(
        (sent.path(), sent.header("accept")),
        ("/repos/OWNER/REPOSITORY/pulls", "application/vnd.github+json")
    );
    let expected = json!({ "head": "agent/fix", "base": "main", "title": "42", "body": "\"Why\"" });
    assert_eq!(serde_json::from_slice::<Value>(&sent.body).unwrap(), expected);
}

fn the_update_template_has_the_network_only_while_it_fetches() {
    let (writ, id, toolchain) = (Writ::start(), "update-deps", rust_toolchain());
    let (authority, registry) = (Authority::new(&writ, "ca"), writ.new_workspace("registry"));
    let server = Server::tls(&authority, peers::files(registry.root.clone()));
    peers::rust_project(&writ.workspace, &server.url, &authority.file);
    let offline = format!(
        "fn main() {{ assert!(std::net::TcpStream::connect({:?}).is_err()); }}",
        server.address.to_string()
    );
    writ.workspace.write("build.rs", offline);
    let edits = [
        ("\"~/.rustup\", \"~/.cargo/bin\"", &*format!("{toolchain:?}")),
        ("index.example.com:443", &server.at),
        ("downloads.example.com:443", &server.at),
    ];
    grant_as_owner(&writ, &template(&writ, "update-deps", &edits));

    let mut agent = started(&writ, id);
    for (version, answer) in [("1.0.0", 41), ("1.1.0", 42)] {
        peers::publish(&writ, &registry, &server.url, version, answer);
        agent.step(id, "update", json!({})).ok().has("changed", json!(["Cargo.lock"]));
        agent.step(id, "fetch", json!({})).ok();
        let connections = server.connections();
        agent.verify(id).has("passed", answer == 42).says("it_is_right");
        assert_eq!(server.connections(), connections);
    }
    agent.finish(id).ok().has("state", "completed");
    assert!(writ.workspace.read("Cargo.lock").contains("1.1.0"));
}

fn the_restic_template_tells_a_whole_backup_from_a_damaged_one() {
    needs::program("restic");
    let (writ, id) = (Writ::start(), "backup-check");
    let backups = writ.new_workspace("backups");
    backups.write("diary", "dear diary");
    writ.sh(
        &backups,
        &format!("export RESTIC_PASSWORD='{CANARY}'; restic -r r init; restic -r r backup diary"),
    );
    let server = Server::start(peers::restic_backend(backups.path("r")));
    set_secret(&writ, "restic", CANARY, &["--for", "restic", "--for", &server.url]).ok();
    let edits = [("https://backup.example.com/home", &*server.url), ("backup.example.com:443", &server.at)];
    writ.grant(&template(&writ, "restic-check", &edits));

    let mut agent = started(&writ, id);
    agent.step(id, "snapshots", json!({})).ok().says("diary");
    agent.verify(id).has("passed", true);
    agent.finish(id).ok().has("state", "completed");

    // Not its packs: restic would retry each missing one for over a minute.
    writ.sh(&backups, "rm -f r/index/*");
    agent.start(id).ok();
    agent.verify(id).has("passed", false).says("repository contains errors");
    assert_eq!(agent.finish(id)["ok"], false);
}
