//! Signing in and out.

use crate::provider::*;
use crate::steps::*;
use std::io::Write;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_sign_in_lasts_thirty_days_warns_in_the_last_seven_and_is_never_renewed,
        over_ssh_the_address_is_pasted_and_a_wrong_state_is_turned_away,
        a_sign_out_keeps_the_credential_unusable_until_the_server_confirms,
        a_refused_sign_in_stores_nothing,
    ]
}

fn a_sign_in_lasts_thirty_days_warns_in_the_last_seven_and_is_never_renewed() {
    let (provider, writ) = (Provider::start(365 * DAY), Writ::start());
    provider.sign_in(&writ, &provider.options()).ok().says("generation 1");
    let warned = |command: &[&str]| writ.run(command).ok().stdout.contains("token");
    writ.shift_clock(22 * DAY);
    assert!(!warned(&["status"]) && !writ.run(&["secret", "list"]).stdout.contains("sign in again"));

    writ.shift_clock(7 * DAY + 23 * 3600);
    writ.run(&["secret", "list"]).ok().says("sign in again");
    assert!(warned(&["status"]));
    let mut agent = provider.agent(&writ, "limits.lease = '8h'\n");
    agent.run("me").ok().says("ada");

    writ.shift_clock(3600 + 600);
    agent.run("me").refused("secret_unavailable").says("writ secret login token");
    assert_eq!(provider.grants(&writ), 1);
    provider.sign_in(&writ, &[]).ok().says("generation 2");
    agent.run("me").ok();
}

fn over_ssh_the_address_is_pasted_and_a_wrong_state_is_turned_away() {
    let (provider, writ) = (Provider::start(3600), Writ::start());
    let mut attempt = SignIn::start(&writ, &provider.options());
    assert!(attempt.url.contains("code_challenge_method=S256"));
    let back = provider.approve(&writ, attempt.url.clone(), true);
    assert!(url::Url::parse(&back).unwrap().port() >= Some(49152));
    let forged = back.replace("state=", "state=x");
    assert!(curl(&writ, &[&forged]).contains("not the sign-in"));
    writeln!(attempt.process.stdin.as_ref().unwrap(), "{forged}\n {back}").unwrap();
    attempt.process.stdin.take();
    attempt.end().ok().says("Paste the whole address");

    provider.agent(&writ, "").run("me").ok().says("ada");
    // The server's shorter lifetime wins.
    writ.shift_clock(3700);
    writ.run(&["secret", "list"]).ok().says("expired");
}

fn a_sign_out_keeps_the_credential_unusable_until_the_server_confirms() {
    let (provider, writ) = (Provider::start(3600), Writ::start());
    provider.sign_in(&writ, &provider.options()).ok();
    let file = writ.layout.broker_private().join("secrets/token.json");
    let stored: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    let me = ["--oauth2-bearer", stored["value"].as_str().unwrap(), &format!("{}/me", provider.url)];
    let mut agent = provider.agent(&writ, "");

    curl(&writ, &["-X", "POST", &format!("{}/outage", provider.url)]);
    writ.run(&["secret", "logout", "token"]).fails("not revoked yet").says("503");
    writ.restart();
    agent.reconcile("j").has("state", "running");
    agent.run("me").refused("secret_unavailable").says("signed out");
    writ.run(&["secret", "login", "token"]).fails("writ secret logout token");
    set_secret(&writ, "token", "another", &[]).fails("writ secret logout token");
    assert!(curl(&writ, &me).contains("ada"));

    writ.run(&["secret", "logout", "token"]).ok().says("revoked");
    assert!(curl(&writ, &me).contains("invalid_token") && !file.exists());
}

fn a_refused_sign_in_stores_nothing() {
    let (provider, writ) = (Provider::start(3600), Writ::start());
    let attempt = SignIn::start(&writ, &provider.options());
    curl(&writ, &[&provider.approve(&writ, attempt.url.clone(), false)]);
    attempt.end().fails("refused the sign-in");

    // A code that was issued to another sign-in fails the PKCE check, even with the right state.
    let attempt = SignIn::start(&writ, &provider.options());
    let challenge = regex::Regex::new("code_challenge=[^&]*").unwrap();
    let other = challenge.replace(&attempt.url, format!("code_challenge={}", "A".repeat(43)));
    curl(&writ, &[&provider.approve(&writ, other.into_owned(), true)]);
    attempt.end().fails("invalid_grant");
    assert_eq!(writ.json(&["secret", "list"]), json!([]));
}
