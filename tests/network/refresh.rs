//! Tokens that last seconds, from a server whose refresh tokens work once.

use crate::provider::*;
use crate::steps::*;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        steps_that_run_at_once_outlast_their_tokens,
        a_kill_between_rotations_loses_nothing_and_one_inside_asks_for_a_sign_in,
        nothing_is_refreshed_unasked_after_a_logout_or_past_thirty_days,
        a_confidential_client_signs_in_refreshes_and_signs_out,
        an_outage_of_the_server_costs_no_sign_in,
    ]
}

const HOUR: i64 = 3600;
const LONG: &str = "expires = '30d'\nlimits = { lease = '30d', duration = '30d' }\n";

fn signed_in(lifetime: i64) -> (Provider, Writ) {
    let (provider, writ) = (Provider::start(lifetime), Writ::start());
    provider
        .sign_in(&writ, &[&provider.options()[..], &["--refresh"]].concat())
        .ok()
        .says("is renewed until");
    (provider, writ)
}

fn stored_token(writ: &Writ) -> String {
    let file = std::fs::read(writ.layout.broker_private().join("secrets/token.json")).unwrap();
    serde_json::from_slice::<Value>(&file).unwrap()["value"].as_str().unwrap().to_owned()
}

fn steps_that_run_at_once_outlast_their_tokens() {
    let (provider, writ) = signed_in(6);
    let (first, jobs, mut agent) = (stored_token(&writ), ["a", "b", "c"], writ.mcp());
    let body = service(&provider.url, "allow = ['GET /me']") + &shell_step(WITH_API);
    for id in jobs {
        writ.grant_in(&writ.new_workspace(id), &job(&body).replace("'j'", &format!("'{id}'")));
        agent.start(id).ok();
    }
    let line = "for _ in $(seq 45); do curl -fsS $API/me >/dev/null; sleep 0.2; done; curl -fsS $API/me";
    let calls = jobs.map(|id| agent.send_step(id, "sh", json!({ "line": line })));
    for call in calls {
        agent.read(call).ok().says("ada");
    }
    let me = format!("{}/me", provider.url);
    assert!(curl(&writ, &["--oauth2-bearer", &first, &me]).contains("invalid_token"));
    assert_eq!(writ.json(&["inbox"]), json!([]));
}

fn a_kill_between_rotations_loses_nothing_and_one_inside_asks_for_a_sign_in() {
    let (provider, writ) = signed_in(HOUR);
    let mut agent = provider.agent(&writ, LONG);
    for grants in [2, 3] {
        writ.shift_clock(2 * HOUR);
        agent.run("me").ok().says("ada");
        assert_eq!(provider.grants(&writ), grants);
        writ.crash();
        writ.restart();
        agent.reconcile("j").has("state", "running");
    }

    // The server has rotated the refresh token, and the broker dies before it has stored the new one.
    writ.shift_clock(2 * HOUR);
    let rotated = writ.pause_at("broker.refreshed");
    let call = agent.send_step("j", "me", json!({}));
    rotated.wait();
    writ.crash();
    drop(rotated);
    agent.read_unless_dead(call);
    writ.restart();
    agent.reconcile("j").has("state", "running");
    for _ in 0..2 {
        agent.run("me").refused("secret_unavailable").says("invalid_grant").says("writ secret login token");
    }
    assert_eq!(provider.grants(&writ), 5);
    writ.run(&["inbox"]).ok().says("writ secret login token");
    writ.run(&["status", "--check"]).fails("writ inbox");

    provider.sign_in(&writ, &[]).ok().says("is renewed until");
    assert_eq!(writ.json(&["inbox"]), json!([]));
    agent.run("me").ok();
}

fn nothing_is_refreshed_unasked_after_a_logout_or_past_thirty_days() {
    let (provider, writ) = signed_in(HOUR);
    writ.shift_clock(29 * DAY);
    let mut agent = provider.agent(&writ, LONG);
    assert_eq!(provider.grants(&writ), 1);
    agent.run("me").ok();
    writ.shift_clock(DAY + 60);
    agent.run("me").refused("secret_unavailable").says("expired");
    assert_eq!(provider.grants(&writ), 2);

    provider.sign_in(&writ, &["--no-refresh"]).ok();
    writ.shift_clock(2 * HOUR);
    agent.run("me").refused("secret_unavailable").says("expired");
    assert_eq!(provider.grants(&writ), 3);

    // A sign-out that the server has yet to confirm keeps the refresh token.
    provider.sign_in(&writ, &["--refresh"]).ok();
    curl(&writ, &["-X", "POST", &format!("{}/outage", provider.url)]);
    writ.run(&["secret", "logout", "token"]).fails("not revoked yet");
    writ.shift_clock(2 * HOUR);
    agent.run("me").refused("secret_unavailable").says("signed out");
    assert_eq!(provider.grants(&writ), 4);
}

fn a_confidential_client_signs_in_refreshes_and_signs_out() {
    let (provider, writ) = (Provider::start(HOUR), Writ::start());
    let options = provider.options().map(|word| if word == "writ" { "confidential" } else { word });
    let options = [&options[..], &["--refresh", "--client-secret", "client"]].concat();
    set_secret(&writ, "client", "the client's own secret", &["--for", "https://example.com"]).ok();
    writ.run(&[&["secret", "login", "token"], &options[..]].concat()).fails("writ secret set client --for");
    set_secret(&writ, "client", "the client's own secret", &["--for", &provider.url]).ok();
    provider.sign_in(&writ, &options).ok();

    writ.shift_clock(2 * HOUR);
    provider.agent(&writ, "").run("me").ok().says("ada");
    assert_eq!(provider.grants(&writ), 2);
    let token = stored_token(&writ);
    writ.run(&["secret", "logout", "token"]).ok().says("revoked");
    assert!(
        curl(&writ, &["--oauth2-bearer", &token, &format!("{}/me", provider.url)]).contains("invalid_token")
    );
}

fn an_outage_of_the_server_costs_no_sign_in() {
    let (provider, writ) = signed_in(HOUR);
    let mut agent = provider.agent(&writ, LONG);
    let fail_once = || curl(&writ, &["-X", "POST", &format!("{}/outage", provider.url)]);
    writ.shift_clock(HOUR * 3 / 4);
    fail_once();
    agent.run("me").ok();
    writ.shift_clock(HOUR);
    fail_once();
    agent.run("me").refused("secret_unavailable").says("Try again");
    agent.run("me").ok();
    assert_eq!((provider.grants(&writ), writ.json(&["inbox"])), (4, json!([])));
}
