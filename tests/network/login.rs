//! Signing in and out, against oidc-provider, with curl as the browser.

use crate::steps::*;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_sign_in_lasts_thirty_days_warns_in_the_last_seven_and_is_never_renewed,
        over_ssh_the_address_is_pasted_and_a_wrong_state_is_turned_away,
        a_sign_out_keeps_the_credential_unusable_until_the_server_confirms,
        a_refused_sign_in_stores_nothing,
    ]
}

const DAY: i64 = 86_400;

/// It ends when its input closes.
struct Provider {
    process: Child,
    url: String,
}

impl Provider {
    fn start(token_lifetime: i64) -> Self {
        needs::program("curl");
        let root = installed("node_modules/oidc-provider").join("../..");
        let mut node = Command::new(needs::program("node"));
        node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/network/oauth-server.mjs"));
        node.arg(root).arg(token_lifetime.to_string());
        let mut process =
            node.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let url = lines.find(|line| line.starts_with("http://")).unwrap();
        Self { process, url }
    }

    fn options(&self) -> [&str; 8] {
        ["--for", &self.url, "--issuer", &self.url, "--client-id", "writ", "--scope", "openid"]
    }

    /// Goes through the provider's pages, and returns the address to which it sends the browser back.
    fn approve(&self, writ: &Writ, mut url: String, consent: bool) -> String {
        let jar = writ_ipc::random::id('j');
        let mut forms = ["prompt=login&login=ada&password=any", "prompt=consent"].into_iter();
        while url.starts_with(&self.url) {
            let mut args = vec!["-b", &jar, "-c", &jar, "-o", "/dev/null", "-w", "%{redirect_url}"];
            match url.contains("/interaction/") {
                true if consent => args.extend(["-d", forms.next().unwrap()]),
                true => url += "/abort",
                false => {}
            }
            url = curl(writ, &[&args[..], &[&url]].concat());
        }
        url
    }

    fn sign_in(&self, writ: &Writ, options: &[&str]) -> Output {
        let attempt = SignIn::start(writ, options);
        assert!(curl(writ, &[&self.approve(writ, attempt.url.clone(), true)]).contains("close this page"));
        attempt.end()
    }

    /// A job whose step `me` asks the provider who the credential belongs to.
    fn agent(&self, writ: &Writ, more: &str) -> Mcp {
        let step = "[steps.me]\nhttp = { service = 'api', method = 'GET', path = '/me' }\nread_only = true";
        begin(writ, &format!("{more}{}{step}", service(&self.url, "")))
    }
}

impl Drop for Provider {
    fn drop(&mut self) {
        self.process.wait().unwrap();
    }
}

fn curl(writ: &Writ, args: &[&str]) -> String {
    writ.command_as(writ.operator, "curl").arg("-sS").args(args).run().ok().stdout
}

struct SignIn {
    process: Child,
    url: String,
}

impl SignIn {
    fn start(writ: &Writ, options: &[&str]) -> Self {
        let mut login = writ.writ_as(writ.operator, &[&["secret", "login", "token"], options].concat());
        let mut process =
            login.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(process.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
        let url = lines.find(|line| line.starts_with("http://")).expect("it printed no address");
        Self { process, url }
    }

    fn end(self) -> Output {
        let output = self.process.wait_with_output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Output { command: "writ secret login".into(), code: output.status.code(), stdout, stderr }
    }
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
    assert_eq!(curl(&writ, &[&format!("{}/grants", provider.url)]), "1");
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
