//! Grants and keys, once signed.

use crate::SIMPLE;
use base64::{Engine, prelude::BASE64_STANDARD};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        openssl_verifies_a_grant_and_its_completion,
        a_new_grant_supersedes_the_old_and_revoking_it_uncovers_nothing,
        renewing_needs_a_signature_and_shows_what_changed,
        rotating_the_keys_ends_every_grant_and_keeps_history_verifiable,
    ]
}

/// Whether `openssl` finds the envelope of `id` signed by `key`, with `extra` added to its payload.
fn openssl_accepts(writ: &Writ, id: &str, key: &str, extra: &[u8]) -> bool {
    let envelope = writ.run(&["grants", "show", id, "--envelope"]).ok().json();
    let decode = |value: &Value| BASE64_STANDARD.decode(value.as_str().unwrap()).unwrap();
    let (kind, payload) =
        (envelope["payloadType"].as_str().unwrap(), [&decode(&envelope["payload"]), extra].concat());
    assert!(String::from_utf8_lossy(&payload).contains(&format!("\"id\":\"{id}\"")));
    let message = [format!("DSSEv1 {} {kind} {} ", kind.len(), payload.len()).into_bytes(), payload].concat();
    let home = writ.home(writ.operator);
    home.write("key.pem", key)
        .write("message", message)
        .write("signature", decode(&envelope["signatures"][0]["sig"]));
    let mut openssl = writ.command_as(writ.operator, needs::program("openssl"));
    let args = "pkeyutl -verify -pubin -inkey key.pem -rawin -in message -sigfile signature";
    openssl.current_dir(&home.root).args(args.split(' ')).run().code == Some(0)
}

fn openssl_verifies_a_grant_and_its_completion() {
    let writ = Writ::start();
    let (granted, key) = (writ.grant(SIMPLE), writ.run(&["keys", "show"]).ok().stdout);
    for id in ["grant", "completion_grant"].map(|it| granted[it].as_str().unwrap()) {
        assert!(openssl_accepts(&writ, id, &key, b""));
        assert!(!openssl_accepts(&writ, id, &key, b" "));
    }
}

fn a_new_grant_supersedes_the_old_and_revoking_it_uncovers_nothing() {
    let writ = Writ::start();
    let (old, new) = (writ.grant(SIMPLE), writ.grant(SIMPLE));
    writ.run(&["grants", "revoke", new["grant"].as_str().unwrap()]).ok();
    let list = writ.run(&["grants", "list"]).ok().stdout;
    let line =
        |granted: &Value| list.lines().find(|it| it.starts_with(granted["grant"].as_str().unwrap())).unwrap();
    assert!(line(&old).contains("superseded") && line(&new).contains("revoked"), "{list}");
    writ.mcp().start("j").refused("grant_revoked");
    writ.run(&["grants", "show", "g-none"]).fails("g-none");
}

fn renewing_needs_a_signature_and_shows_what_changed() {
    let writ = Writ::start();
    writ.workspace.write("tests/t", "one");
    writ.grant(&format!("expires = '1h'\npin = ['tests']\n{SIMPLE}"));
    let digest = writ.json(&["grants", "renew", "j", "--show"])["digest"].take();
    writ.shift_clock(2 * 3600);
    writ.run(&["grants", "renew", "j"]).fails("no terminal");
    writ.mcp().start("j").refused("grant_expired");

    writ.workspace.write("tests/u", "two").job_file(&SIMPLE.replace("src/**", "**"));
    writ.run(&["grants", "renew", "j", "--digest", digest.as_str().unwrap()]).fails("not what was reviewed");
    let mut terminal = writ.terminal(&["grants", "renew", "j"]);
    terminal.expect("CHANGED since grant").expect("tests/** (1 file").expect("tests/** (2 files");
    terminal.enter("AUTHORIZE").enter("COMPLETE").expect("Granted j");
    assert_eq!(
        writ.json(&["grants", "show", "j"])["payload"]["job"]["workspace"]["write"],
        json!(["src/**"])
    );
    writ.mcp().start("j").ok();
}

fn rotating_the_keys_ends_every_grant_and_keeps_history_verifiable() {
    let writ = Writ::start();
    let granted = writ.grant(SIMPLE);
    let mut agent = writ.mcp();
    agent.start("j").ok();
    agent.verify("j").has("passed", true);
    let keys = || [&["keys", "show"][..], &["keys", "show", "--receipts"]].map(|it| writ.run(it).ok().stdout);
    let old = keys();
    assert_eq!(writ.terminal(&["keys", "rotate"]).expect("[y/N]").enter("").wait(), Some(1));
    assert_eq!(keys(), old);

    writ.run(&["keys", "rotate"]).ok();
    let new = keys();
    assert!(new[0] != old[0] && new[1] != old[1]);
    assert_eq!(agent.step("j", "file.list", json!({})).body["ran"], false);
    writ.run(&["keys", "show", "--all"]).says(&old[0]);
    assert!(openssl_accepts(&writ, granted["grant"].as_str().unwrap(), &old[0], b""));
    writ.run(&["audit", "verify"]).ok();

    let digest = writ.json(&["grants", "renew", "j", "--show"])["digest"].take();
    let renewed = writ.json(&["grants", "renew", "j", "--digest", digest.as_str().unwrap()]);
    assert!(openssl_accepts(&writ, renewed["grant"].as_str().unwrap(), &new[0], b""));
    agent.start("j").ok();
    agent.verify("j").has("passed", true);
}
