//! What an owner does on the page, in Chromium.

use crate::browser::{Browser, DESKTOP, ENTER, PHONE, Screen};
use crate::*;
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use writ_testkit::process::Process;

pub fn tests() -> Vec<Test> {
    tests![on_a_phone, on_a_desktop, the_demo_has_something_of_each_kind, behind_caddy_as_the_manual_says]
}

fn on_a_phone() {
    a_day_with(PHONE);
}

fn on_a_desktop() {
    a_day_with(DESKTOP);
}

fn a_day_with(screen: Screen) {
    keep_to_loopback();
    let (writ, browser) = (Writ::start(), Browser::open(screen, &[]));
    writ.enable_page();
    browser.enrol(&writ.invite(writ.operator));
    browser.shows("Nothing waits for you.");
    browser.look("empty");
    let background = browser.script("return getComputedStyle(document.body).backgroundColor");
    assert_eq!(background, if screen.is_dark { "rgb(18, 20, 24)" } else { "rgb(244, 245, 247)" });

    let mut agent = writ.mcp();
    approve_a_request_while_the_agent_waits(&writ, &browser, &mut agent);
    narrow_a_proposal(&writ, &browser, &mut agent);
    land_part_of_a_draft(&writ, &browser, &mut agent);
    answer_a_question_by_keyboard(&browser, &mut agent);
    resolve_an_unknown(&writ, &browser, &mut agent);
    watch_pause_and_revoke(&writ, &browser, &mut agent);

    browser.press("Log");
    browser.shows("with passkey \"My device\"");
    browser.look("log");
    browser.press("Sign out");
    browser.shows("Signed out.");
    browser.look("sign-in");
    browser.press("Sign in with a passkey");
    browser.shows("Nothing waits for you.");
    // The request, the proposal, the draft, the question, the unknown, and resuming.
    assert_eq!(writ.json(&["audit", "verify"])["decisions"].as_array().unwrap().len(), 6);
}

fn approve_a_request_while_the_agent_waits(writ: &Writ, browser: &Browser, agent: &mut Mcp) {
    writ.grant(FILE);
    agent.start(JOB).ok();
    let mut asking = write(agent, "docs/guide.md").refused("path_denied")["request"].clone();
    (asking["reason"], asking["wait"]) = (json!("The guide is out of date"), json!(300));
    let waiting = agent.send("work_request", asking);
    browser.press("The guide is out of date");
    browser.shows("docs/guide.md");
    browser.look("request");
    assert!(!agent.is_answered(waiting));
    browser.press("Approve");
    browser.shows("Granted j");
    agent.read(waiting).has("status", "approved");
    write(agent, "docs/guide.md").ok();
    assert_eq!(writ.workspace.read("docs/guide.md"), "new");
}

fn narrow_a_proposal(writ: &Writ, browser: &Browser, agent: &mut Mcp) {
    let workspace = writ.new_workspace("site");
    workspace.write("src/api/a", "").write("assets/a", "");
    let steps = "steps.build.run = ['true']\nsteps.upload = { run = ['true'], net = ['example.com:443'] }";
    let job = format!(
        "id = 'site'\nworkspace = {:?}\nwrite = ['src/**', 'assets/**']\nchecks.ok.run = ['true']",
        workspace.root
    );
    propose(agent, &format!("{job}\n{steps}"));
    browser.press("A job");
    browser.shows("example.com:443");
    browser.look("proposal");
    for words in ["Grant less", "upload", "src/**"] {
        browser.press(words);
    }
    browser.fill("only a part", "src/api");
    browser.fill("A shorter time", "45m");
    browser.press("Approve");
    browser.shows("read it first");
    browser.press("Show it narrowed");
    browser.shows("This is as you narrowed it.");
    assert!(!browser.text().contains("example.com"));
    browser.look("narrowed");
    browser.press("Let it finish on its proof");
    browser.press("Approve");
    browser.shows("Granted site");

    let grant = writ.json(&["grants", "show", "site"]);
    let job = &grant["payload"]["job"];
    assert_eq!(
        (&job["workspace"]["write"], &job["lifetime"]),
        (&json!(["assets/**", "src/api/**"]), &json!(2700))
    );
    assert_eq!(Vec::from_iter(job["steps"].as_object().unwrap().keys()), ["build"]);
    assert!(grant["completion_grant"].is_string());
}

fn land_part_of_a_draft(writ: &Writ, browser: &Browser, agent: &mut Mcp) {
    let workspace = writ.new_workspace("draft");
    workspace.write("a.txt", "one\ntwo\nthree\n");
    writ.grant_in(&workspace, "id = 'd'\nworkspace = '.'\nwrite = ['*.txt']\n[shell]");
    agent.start("d").ok();
    let command = "sed -i s/two/second/ a.txt; for name in b c d; do echo text of $name >$name.txt; done";
    agent.step("d", "shell", json!({ "command": command })).ok();
    agent
        .call("work_finish", json!({ "job": "d", "note": "Four files are ready" }))
        .has("state", "needs_review");
    browser.press("Four files are ready");
    browser.shows("4 files");
    assert!(!browser.text().contains("+second"));
    browser.press("a.txt");
    browser.shows("-two\n+second");
    assert!(!browser.text().contains("text of b"));
    browser.press_labelled("Land b.txt");
    browser.press_labelled("Land d.txt");
    browser.look("draft");
    browser.script("[...document.querySelectorAll('button')].at(-1).focus()");
    browser.type_keys(ENTER);
    browser.shows("Accepted, and landed.");
    assert_eq!(workspace.read("a.txt"), "one\nsecond\nthree\n");
    assert_eq!(["b.txt", "c.txt", "d.txt"].map(|name| workspace.exists(name)), [false, true, false]);
}

fn answer_a_question_by_keyboard(browser: &Browser, agent: &mut Mcp) {
    let waiting = agent.send("ask_owner", json!({ "question": "Which colour?", "wait": 300 }));
    browser.shows("Which colour?");
    browser.tab_to("Which colour?");
    browser.type_keys(ENTER);
    browser.shows("has a question");
    browser.tab_to("Your answer");
    browser.type_keys("Green");
    browser.look("question");
    browser.tab_to("Answer");
    browser.type_keys(ENTER);
    agent.read(waiting).has("answer", "Green");
    browser.shows("The agent gets your answer");
}

fn resolve_an_unknown(writ: &Writ, browser: &Browser, agent: &mut Mcp) {
    let effects = writ.effects();
    writ.grant(&format!(
        "id = 'u'\n{}\nchecks.ok.run = ['true']\n{}timeout = '2s'",
        effects.tools(),
        effects.step("send")
    ));
    effects.withhold_answers();
    agent.start("u").ok();
    agent.step("u", "send", json!({ "word": "invoice" })).has("outcome", "unknown");
    browser.press("step send");
    browser.shows("invoice");
    browser.look("unknown");
    browser.press("It took effect");
    browser.shows("The agent can go on");
    agent.reconcile("u").has("state", "running");
    agent.step("u", "send", json!({ "word": "invoice" })).has("replayed", true);
}

fn watch_pause_and_revoke(writ: &Writ, browser: &Browser, agent: &mut Mcp) {
    let count = "steps.count.run = ['sh', '-c', 'for n in $(seq 300); do echo line $n; sleep 0.5; done']";
    writ.grant(&format!("id = 'long'\ntitle = 'Count slowly'\nchecks.ok.run = ['true']\n{count}"));
    agent.start("long").ok();
    let running = agent.send_step("long", "count", json!({}));
    browser.press("Jobs");
    browser.shows("Count slowly");
    browser.look("jobs");
    browser.press("Count slowly");
    browser.shows("line 1");
    browser.shows(&format!("line {}", browser.text().matches("line ").count() + 2));
    browser.look("job");
    browser.press("Pause");
    browser.shows("Paused the job.");
    agent.read(running).has("code", "paused");
    browser.press("Resume");
    browser.shows("Resumed.");
    assert_eq!(writ.json(&["status", "long"])["jobs"][0]["paused"], false);

    browser.press("What it may do");
    browser.shows("Grant for long");
    browser.look("grant");
    browser.press("Revoke");
    browser.agree();
    browser.shows("Revoked the grant.");
    agent.start("long").refused("grant_revoked");
    browser.press("Grants");
    browser.shows("revoked");
    browser.look("grants");

    browser.press("Agents");
    browser.shows("last call");
    browser.look("agents");
    browser.press("Pause");
    browser.shows("Paused the agent.");
    write(agent, "src/a").refused("paused");
    browser.press("Revoke");
    browser.agree();
    browser.shows("Revoked the agent");
    assert_eq!(writ.json(&["agents"])[0]["revoked"], true);
}

/// A process that is asked to end with the test.
struct Background(Child);

impl Drop for Background {
    fn drop(&mut self) {
        Process::find(self.0.id()).inspect(|process| process.signal(rustix::process::Signal::TERM));
        let _ = self.0.wait();
    }
}

fn the_demo_has_something_of_each_kind() {
    keep_to_loopback();
    let writ = Setup::default().stopped();
    for (uid, screen) in [(writ.operator, PHONE), (0, DESKTOP)] {
        let temporary = writ.workspace_of(uid, &format!("tmp-{uid}"));
        let mut demo = writ.writ_as(uid, &["demo", "--web"]);
        let mut demo =
            Background(demo.env("TMPDIR", &temporary.root).stdout(Stdio::piped()).spawn().unwrap());
        let mut lines = BufReader::new(demo.0.stdout.take().unwrap()).lines().map(Result::unwrap);
        let link = lines.find(|line| line.contains("http://localhost:")).unwrap();
        let browser = Browser::open(screen, &[]);
        browser.enrol(link.trim());
        browser.script("document.getElementById('message').click()");
        browser.look("demo-inbox");
        let items = "return [...document.querySelectorAll('.list a')].map((a) => [a.querySelector('.tag').innerText, a.href])";
        let items: Vec<(String, String)> = serde_json::from_value(browser.script(items)).unwrap();
        let kinds = Vec::from_iter(items.iter().map(|(kind, _)| kind.as_str()));
        assert_eq!(
            kinds,
            ["review", "unknown", "held", "blocked", "pin", "request", "proposal", "advisory", "question"]
        );
        for (kind, link) in items {
            browser.go(&link);
            browser.shows(match kind.as_str() {
                "review" => "+sh src/leap.sh 2100",
                "held" => "+1.4.0",
                "request" | "proposal" => "Approve",
                _ => "Sign out",
            });
            browser.look(&format!("demo-{kind}"));
        }
        drop(demo);
        assert_eq!(std::fs::read_dir(&temporary.root).unwrap().count(), 0);
    }
}

fn behind_caddy_as_the_manual_says() {
    keep_to_loopback();
    let (caddy, writ, manual) = (needs::program("caddy"), Writ::start(), include_str!("../../docs/page.md"));
    let recipe = manual.split_once("```caddyfile\n").unwrap().1.split_once("```").unwrap().0;
    let enable =
        manual.lines().find_map(|line| line.strip_prefix("sudo writ web enable --origin https://")).unwrap();
    writ.run_as(0, &["web", "enable", "--origin", &format!("https://{enable}")]).ok();
    // No public authority can be reached from here, so Caddy signs its own certificate.
    let file = writ
        .home(0)
        .write("Caddyfile", recipe.replacen('{', "{\nlocal_certs\nskip_install_trust", 1))
        .path("Caddyfile");
    let _caddy = Background(
        writ.command_as(0, caddy).args(["run", "--config"]).arg(file).stderr(Stdio::null()).spawn().unwrap(),
    );
    eventually("Caddy serves the page", || {
        let mut curl = writ.command_as(0, needs::program("curl"));
        curl.args(["-kf", "--connect-to", "::127.0.0.1:", &format!("https://{enable}/page.css")]).run().code
            == Some(0)
    });

    let browser =
        Browser::open(PHONE, &["--host-resolver-rules=MAP * 127.0.0.1", "--ignore-certificate-errors"]);
    browser.enrol(&writ.invite(writ.operator));
    assert_eq!(browser.script("return [location.protocol, document.cookie]"), json!(["https:", ""]));
    writ.grant(FILE);
    let mut agent = writ.mcp();
    agent.start(JOB).ok();
    browser.go(&format!("https://{enable}/inbox/{}", request(&mut agent, "docs/**")));
    browser.press("Approve");
    browser.shows("Granted j");
    write(&mut agent, "docs/a").ok();
}
