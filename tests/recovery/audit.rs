//! What an export proves, and what it does not.

use crate::fixture::*;
use std::process::Command;
use writ_protocol::envelope::Envelope;
use writ_protocol::grant::Grant;
use writ_protocol::keys::PrivateKey;
use writ_protocol::receipt::{Event, Head};
use writ_protocol::{Digest, text};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        an_export_verifies_with_nothing_but_public_keys_also_after_a_rotation,
        changing_removing_or_reordering_any_line_fails_verification,
        without_the_right_keys_nothing_verifies,
        the_brokers_key_can_rewrite_receipts_but_cannot_make_a_grant,
        a_cut_tail_verifies_only_under_a_head_signed_at_that_time,
        a_receipt_links_its_grant_parameters_walls_changes_and_result,
    ]
}

fn export(writ: &Writ) -> Vec<String> {
    writ.run(&["audit", "export"]).ok().stdout.lines().map(str::to_owned).collect()
}

fn worked() -> (Scene, Vec<String>) {
    let mut scene = Scene::new();
    scene.step("both", "new").ok();
    scene.complete();
    let lines = export(&scene.writ);
    (scene, lines)
}

fn verify(writ: &Writ, lines: &[String]) -> Output {
    writ.writ_as(writ.operator, &["audit", "verify", "-"]).run_with(lines.join("\n"))
}

/// Verifies with no instance at all.
fn verify_elsewhere(lines: &[String], keys: Option<&str>) -> Output {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("export"), lines.join("\r\n")).unwrap();
    std::fs::write(dir.path().join("keys"), keys.unwrap_or_default()).unwrap();
    let mut command = Command::new(exe());
    command.current_dir(dir.path()).env("WRIT_DIR", "none").args(["--json", "audit", "verify", "export"]);
    command.args(keys.map(|_| "--key=keys")).run()
}

fn an_export_verifies_with_nothing_but_public_keys_also_after_a_rotation() {
    let (scene, before) = worked();
    let mut operator = scene.writ.connect_as(scene.writ.operator, writ_ipc::client::Door::Issuer);
    operator.call::<Value>(&writ_protocol::issuing::Request::Rotate).unwrap();
    let mut operator = scene.writ.connect_as(scene.writ.operator, writ_ipc::client::Door::Operator);
    operator.call::<Value>(&writ_protocol::operator::Request::RotateKey).unwrap();
    scene.grant("");
    let (after, keys) = (export(&scene.writ), scene.writ.run(&["audit", "keys"]).ok().stdout);
    drop(scene);

    for (lines, grants) in [(before, 1), (after, 2)] {
        let verified = verify_elsewhere(&lines, Some(&keys)).ok().json();
        assert_eq!(
            [&verified["events"], &verified["grants"], &verified["receipts"]],
            [lines.len() - 2, grants, 2]
        );
    }
}

fn changing_removing_or_reordering_any_line_fails_verification() {
    let (scene, lines) = worked();
    verify(&scene.writ, &lines).ok();
    assert!(lines.len() > 10);
    let tamper = |how: &dyn Fn(&mut Vec<String>)| {
        let mut tampered = lines.clone();
        how(&mut tampered);
        assert_ne!(tampered, lines);
        verify(&scene.writ, &tampered).fails("Verification failed");
    };
    for at in 0..lines.len() {
        tamper(&|lines| drop(lines.remove(at)));
        tamper(&|lines| lines.insert(at, lines[at].clone()));
        tamper(&|lines| lines.truncate(at));
        if at > 0 {
            tamper(&|lines| lines.swap(at - 1, at));
        }
        // Each of these leaves the line well formed.
        tamper(&|lines| {
            let edits =
                [("\"at\":\"2", "\"at\":\"1"), ("\"i-", "\"j-"), ("\"payload\":\"ey", "\"payload\":\"ez")];
            let (old, new) = edits.into_iter().find(|(old, _)| lines[at].contains(old)).unwrap();
            lines[at] = lines[at].replacen(old, new, 1);
        });
    }
}

fn without_the_right_keys_nothing_verifies() {
    let (scene, lines) = worked();
    let keys = scene.writ.run(&["audit", "keys"]).ok().stdout;
    verify_elsewhere(&lines, None).fails("no key to trust");
    verify_elsewhere(&lines, Some("")).fails("no public key");
    verify_elsewhere(&lines, Some(&scene.writ.run(&["keys", "show"]).ok().stdout))
        .fails("the head is not valid");
    verify_elsewhere(&lines, Some(&keys.replace("issuer ", "broker "))).fails("the grant is not valid");
    verify(&Writ::start(), &lines).fails("not in use here");

    let newer = [lines[0].replace("\"writ_audit\":1", "\"writ_audit\":2")];
    verify(&scene.writ, &newer).fails("format 2");
}

/// Edits the events, chains them again, and signs the result with the broker's own key.
fn rewritten(writ: &Writ, lines: &[String], edit: impl Fn(&mut Event, &PrivateKey)) -> Vec<String> {
    let key = PrivateKey::from_pem(&std::fs::read_to_string(writ.layout.receipt_key()).unwrap()).unwrap();
    let instance = writ.layout.instance().unwrap().id;
    let (mut head, mut forged) =
        (Head { hash: Digest::of(&instance), seq: 0, instance }, vec![lines[0].clone()]);
    for line in &lines[1..lines.len() - 1] {
        let mut event = Event { prev: head.hash, ..serde_json::from_str(line).unwrap() };
        edit(&mut event, &key);
        (head.seq, head.hash) = (event.seq, Digest::of(forged.push_mut(text::json(&event))));
    }
    forged.push(json!({ "head": Envelope::seal(&head, &key) }).to_string());
    forged
}

fn the_brokers_key_can_rewrite_receipts_but_cannot_make_a_grant() {
    let (Scene { writ, .. }, lines) = worked();
    let receipts = |field: &str, value: &str| {
        rewritten(&writ, &lines, |event, _| {
            if event.kind == "receipt" {
                event.data[field] = value.into();
            }
        })
    };
    verify(&writ, &receipts("outcome", "failed")).ok();
    verify(&writ, &receipts("grant", "g-0000000000000000")).fails("never registered");

    let widened = rewritten(&writ, &lines, |event, key| {
        if event.kind == "grant_registered" {
            let mut grant: Grant =
                serde_json::from_value::<Envelope>(event.data["grant"].take()).unwrap().peek().unwrap();
            grant.job.tools.push("/".into());
            event.data = json!({ "grant": Envelope::seal(&grant, key) });
        }
    });
    verify(&writ, &widened).fails("the grant is not valid");
    let keys = writ.run(&["audit", "keys"]).ok().stdout;
    verify_elsewhere(&widened, Some(&keys)).fails("the grant is not valid");
    let unlabelled = keys.replace("issuer ", "").replace("broker ", "");
    verify_elsewhere(&lines, Some(&unlabelled)).ok();
    verify_elsewhere(&widened, Some(&unlabelled)).fails("the head is not valid");
}

fn a_cut_tail_verifies_only_under_a_head_signed_at_that_time() {
    let (scene, earlier) = worked();
    scene.writ.run(&["undo", JOB]).ok();
    let (later, kept) = (export(&scene.writ), earlier.len() - 1);
    verify(&scene.writ, &[&later[..kept], &later[later.len() - 1..]].concat()).fails("the head signs");
    verify(&scene.writ, &[&later[..kept], &earlier[kept..]].concat()).ok();
}

fn a_receipt_links_its_grant_parameters_walls_changes_and_result() {
    let (scene, _) = worked();
    let receipt: writ_protocol::receipt::Receipt =
        serde_json::from_value(scene.writ.receipts().remove(0)).unwrap();
    assert_eq!(json!([receipt.grant, receipt.params]), json!([scene.report()["grant"]["id"], word("new")]));
    for wall in ["landlock", "seccomp"] {
        assert!(receipt.ran.walls.iter().any(|it| it.starts_with(wall)), "{:?}", receipt.ran.walls);
    }
    let change = receipt.ran.changes.iter().find(|change| change.path == "data/a").unwrap();
    assert_eq!([change.before, change.after], [Some(Digest::of("old\n")), Some(Digest::of("new\n"))]);
    assert_eq!((receipt.output_digest, receipt.outside), (Some(Digest::of("do new: 0\n")), true));
}
