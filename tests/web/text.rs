//! What an agent, a file or a program says stays text on the page.

use crate::browser::{Browser, PHONE};
use crate::*;

pub fn tests() -> Vec<Test> {
    tests![markup_and_hidden_characters_stay_visible_text, live_output_does_not_put_a_secret_together]
}

const HOSTILE: &str = "<img src=x onerror=alert(1)>\"'><b>\u{202e}evil\u{7f}\u{200b}";
const SHOWN: &str = "<img src=x onerror=alert(1)>\"'><b>\\u{202e}evil";

fn markup_and_hidden_characters_stay_visible_text() {
    keep_to_loopback();
    let (writ, browser) = (Writ::start(), Browser::open(PHONE, &[]));
    let origin = writ.enable_page();
    browser.enrol(&writ.invite(writ.operator));
    writ.enrol(writ.operator, HOSTILE);
    let title = format!("title = {}", json!(HOSTILE).to_string().replace('\u{7f}', ""));
    writ.grant(&format!("id = 'j'\n{title}\nworkspace = '.'\nwrite = ['*']\n[shell]"));
    let mut agent = writ.mcp();
    agent.start(JOB).ok();
    let command = "text=$(cat); echo \"file $text\" >\"$text\"; echo \"output $text\"";
    agent.step(JOB, "shell", json!({ "command": command, "stdin": HOSTILE })).ok();
    agent.step(JOB, "file.write", json!({ "path": format!("denied/{HOSTILE}"), "content": "" }));
    let long = format!("{HOSTILE}{}{}", "\n".repeat(400), "w".repeat(500));
    let asked = agent.call("work_request", json!({ "job": JOB, "reason": long, "write": ["docs/<b>"] })).ok();
    let proposal =
        json!({ "type": "research", "title": HOSTILE, "reason": HOSTILE, "payload": { "a": HOSTILE } });
    let proposed = agent.call("contract_propose", proposal).ok();
    let (question, review) =
        (ask(&mut agent, HOSTILE), agent.call("work_finish", json!({ "job": JOB, "note": HOSTILE })).ok());
    let grant = writ.json(&["grants", "show", JOB])["id"].take();

    let items = [asked.text("request"), proposed.text("contract"), &question, review.text("attempt")];
    let others = ["/".to_owned(), "/jobs".to_owned(), format!("/grants/{}", grant.as_str().unwrap())];
    let mut pages = Vec::from_iter(
        items.map(|id| format!("/inbox/{id}")).into_iter().chain(others).map(|path| (path, SHOWN.to_owned())),
    );
    pages.push((format!("/inbox/{}", review.text("attempt")), format!("+file {SHOWN}\\u{{7f}}\\u{{200b}}")));
    pages.push((format!("/jobs/{}/{JOB}", writ.agent), format!("output {SHOWN}")));
    pages.push(("/log".to_owned(), "<b>\\u{202e}evil".to_owned()));
    for (number, (path, words)) in pages.iter().enumerate() {
        browser.go(&format!("{origin}{path}"));
        browser.script("for (const details of document.querySelectorAll('details')) details.open = true");
        browser.shows(words);
        assert_eq!(browser.script("return document.querySelectorAll('img, b').length"), 0, "{path}");
        let markup = browser.script("return document.documentElement.outerHTML");
        assert!(!markup.as_str().unwrap().contains(['\u{202e}', '\u{7f}', '\u{200b}']), "{path}");
        browser.look(&format!("hostile-{number}"));
    }

    // The policy would stop a script that got in all the same.
    let inline = "const script = document.createElement('script'); script.textContent = 'window.ran = true'; \
        document.body.append(script); return window.ran ?? false";
    assert_eq!(browser.script(inline), false);
}

fn live_output_does_not_put_a_secret_together() {
    let (writ, owner, mut agent) = at_work();
    let perl = needs::program("perl").canonicalize().unwrap();
    writ.writ_as(writ.operator, &["secret", "set", "token", "--for", perl.to_str().unwrap()])
        .run_with("abcdefghijklmnop")
        .ok();
    // The blank line ends the scrubber's wait for more.
    let program = r#"$| = 1; $_ = `printenv T`; print "started\n", substr($_, 0, 8), "\e[1m", substr($_, 8), "\n"; sleep 300"#;
    let step = format!("steps.show = {{ run = [{perl:?}, '-e', '{program}'], secrets.T = 'token' }}");
    writ.grant(&format!("id = 's'\nchecks.ok.run = ['true']\n{step}"));
    agent.start("s").ok();
    agent.call("work_step", json!({ "job": "s", "step": "show", "wait": 1 })).has("outcome", "running");
    eventually("the step has printed its code", || {
        let shown = owner.get("/output/s").body;
        assert!(!shown.contains("ijklmnop"), "{shown}");
        shown.contains("shown when it ends")
    });
}
