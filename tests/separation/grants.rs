//! Grants that must run nothing.

use crate::fixture::*;
use base64::{Engine, prelude::BASE64_STANDARD};
use writ_protocol::envelope::Envelope;
use writ_protocol::keys::PrivateKey;
use writ_protocol::{Code, text};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        an_altered_or_self_signed_grant_is_refused,
        a_grant_for_another_instance_is_refused_even_under_the_same_key,
        a_grant_for_another_agent_runs_nothing,
        an_expired_grant_runs_nothing_even_with_the_clock_set_back,
        a_grant_from_the_future_names_the_command_that_mends_it,
        a_revoked_grant_runs_nothing_and_cannot_be_registered_again,
        a_grant_under_a_retired_key_runs_nothing,
    ]
}

#[track_caller]
fn nothing_ran(writ: &Writ) {
    assert!(!writ.workspace.exists("ran"));
    assert_eq!(writ.receipts(), [] as [Value; 0]);
}

/// The control: with a good grant, the same calls do run.
fn runs_when_granted(writ: &Writ) {
    granted(writ);
    let mut agent = writ.mcp();
    agent.start("j").ok();
    agent.step("j", "mark", json!({})).ok();
    assert!(writ.workspace.exists("ran"));
}

fn an_altered_or_self_signed_grant_is_refused() {
    let writ = Writ::start();
    let (envelope, mut grant) = granted(&writ);
    (grant.id, grant.job.id) = ("g-0000000000000000".into(), "wider".into());
    let altered = Envelope { payload: BASE64_STANDARD.encode(text::json(&grant)), ..envelope.clone() };
    let self_signed = Envelope::seal(&grant, &PrivateKey::from_seed(&[7; 32]));
    let mut borrowed_name = self_signed.clone();
    borrowed_name.signatures[0].keyid = envelope.signatures[0].keyid.clone();
    let unsigned = Envelope { signatures: Vec::new(), ..altered.clone() };
    for forged in [altered, self_signed, borrowed_name, unsigned] {
        assert_eq!(register(&writ, &forged).unwrap_err().code, Code::GrantInvalid);
    }
    writ.mcp().start("wider").refused("unknown_job");
    nothing_ran(&writ);

    register(&writ, &signed(&writ, &grant.job)).unwrap();
    writ.mcp().start("wider").ok();
}

fn a_grant_for_another_instance_is_refused_even_under_the_same_key() {
    let writ = Writ::start();
    let key = PrivateKey::from_pem(&std::fs::read_to_string(writ.layout.signing_key()).unwrap()).unwrap();
    let mut grant: writ_protocol::grant::Grant = signed(&writ, &plain_job(&writ)).peek().unwrap();
    let ours = std::mem::replace(&mut grant.instance, "i-0000000000000000".into());
    let refusal = register(&writ, &Envelope::seal(&grant, &key)).unwrap_err();
    assert!(refusal.code == Code::GrantInvalid && refusal.message.contains("another instance"), "{refusal}");
    writ.mcp().start("plain").refused("unknown_job");

    grant.instance = ours;
    register(&writ, &Envelope::seal(&grant, &key)).unwrap();
}

fn a_grant_for_another_agent_runs_nothing() {
    let writ = Setup { agents: 2, ..Setup::default() }.start();
    granted(&writ);
    writ.mcp().start("j").ok();
    let mut other = writ.mcp_as(writ.agents[1], &[]);
    other.start("j").refused("unknown_job");
    other.step("j", "mark", json!({})).refused("unknown_job");
    other.step(&format!("{}/j", writ.agent), "mark", json!({})).refused("unknown_job");
    nothing_ran(&writ);
    writ.mcp().step("j", "mark", json!({})).ok();
}

fn a_grant_from_the_future_names_the_command_that_mends_it() {
    let writ = Writ::start();
    granted(&writ);
    writ.shift_clock(-9 * 3600);
    let mut agent = writ.mcp();
    agent.start("j").refused("grant_invalid").says("`writ grants renew j`");
    let shown = writ.json(&["grants", "renew", "j", "--show"]);
    writ.run(&["grants", "renew", "j", "--digest", shown["digest"].as_str().unwrap()]).ok();
    agent.start("j").ok();
    agent.step("j", "mark", json!({})).ok();
}

fn an_expired_grant_runs_nothing_even_with_the_clock_set_back() {
    let writ = Writ::start();
    granted(&writ);
    let mut agent = writ.mcp();
    agent.start("j").ok();
    writ.shift_clock(9 * 3600);
    agent.step("j", "mark", json!({})).refused("grant_expired");
    writ.shift_clock(-9 * 3600);
    agent.start("j").refused("grant_expired");
    writ.restart();
    agent.start("j").refused("grant_expired");
    nothing_ran(&writ);
    runs_when_granted(&writ);
}

fn a_revoked_grant_runs_nothing_and_cannot_be_registered_again() {
    let writ = Writ::start();
    let (superseded, _) = granted(&writ);
    let (envelope, grant) = granted(&writ);
    let mut agent = writ.mcp();
    agent.start("j").ok();
    writ.run(&["grants", "revoke", &grant.id]).ok();
    agent.step("j", "mark", json!({})).refused("grant_revoked");
    for old in [envelope, superseded] {
        let _ = register(&writ, &old);
        agent.start("j").refused("grant_revoked");
    }
    nothing_ran(&writ);
    runs_when_granted(&writ);
}

fn a_grant_under_a_retired_key_runs_nothing() {
    let writ = Writ::start();
    granted(&writ);
    let (mut agent, kept) = (writ.mcp(), signed(&writ, &plain_job(&writ)));
    agent.start("j").ok();
    let mut issuer = writ.connect_as(writ.operator, writ_ipc::client::Door::Issuer);
    issuer.call::<Value>(&writ_protocol::issuing::Request::Rotate).unwrap();
    agent.step("j", "mark", json!({})).has("ok", false);
    assert!(!writ.workspace.exists("ran"));
    assert_eq!(register(&writ, &kept).unwrap_err().code, Code::GrantInvalid);
    runs_when_granted(&writ);
}
