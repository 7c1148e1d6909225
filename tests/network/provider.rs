//! oidc-provider as the authorization server, with curl as the browser.

use crate::steps::*;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use writ_testkit::*;

pub const DAY: i64 = 86_400;

/// It ends when its input closes.
pub struct Provider {
    pub process: Child,
    pub url: String,
}

impl Provider {
    pub fn start(token_lifetime: i64) -> Self {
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

    pub fn options(&self) -> [&str; 8] {
        ["--for", &self.url, "--issuer", &self.url, "--client-id", "writ", "--scope", "openid"]
    }

    /// Goes through the provider's pages, and returns the address to which it sends the browser back.
    pub fn approve(&self, writ: &Writ, mut url: String, consent: bool) -> String {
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

    pub fn sign_in(&self, writ: &Writ, options: &[&str]) -> Output {
        let attempt = SignIn::start(writ, options);
        assert!(curl(writ, &[&self.approve(writ, attempt.url.clone(), true)]).contains("close this page"));
        attempt.end()
    }

    /// How often its token endpoint has been called.
    pub fn grants(&self, writ: &Writ) -> u32 {
        curl(writ, &[&format!("{}/grants", self.url)]).parse().unwrap()
    }

    /// A job whose step `me` asks the provider who the credential belongs to.
    pub fn agent(&self, writ: &Writ, more: &str) -> Mcp {
        let step = "[steps.me]\nhttp = { service = 'api', method = 'GET', path = '/me' }\nread_only = true";
        begin(writ, &format!("{more}{}{step}", service(&self.url, "")))
    }
}

impl Drop for Provider {
    fn drop(&mut self) {
        self.process.wait().unwrap();
    }
}

pub fn curl(writ: &Writ, args: &[&str]) -> String {
    writ.command_as(writ.operator, "curl").arg("-sS").args(args).run().ok().stdout
}

pub struct SignIn {
    pub process: Child,
    pub url: String,
}

impl SignIn {
    pub fn start(writ: &Writ, options: &[&str]) -> Self {
        let mut login = writ.writ_as(writ.operator, &[&["secret", "login", "token"], options].concat());
        let mut process =
            login.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(process.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
        let url = lines.find(|line| line.starts_with("http://")).expect("it printed no address");
        Self { process, url }
    }

    pub fn end(self) -> Output {
        let output = self.process.wait_with_output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Output { command: "writ secret login".into(), code: output.status.code(), stdout, stderr }
    }
}
