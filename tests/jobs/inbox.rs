//! The inbox, and deciding on each kind of item in it.

use crate::proposals::{job, propose};
use crate::{SIMPLE, assert_no_grants};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        the_interactive_view_reads_narrows_and_approves,
        the_interactive_view_shows_a_coloured_diff_and_rejects,
        a_review_is_accepted_only_as_it_was_seen,
        a_held_change_is_committed_only_once_approved,
        a_held_request_is_shown_exactly_and_sent_only_once_approved,
        a_blocked_attempt_goes_back_with_a_note,
        an_unknown_outcome_is_settled_from_the_inbox,
        a_question_is_answered,
        a_flood_buries_nothing_and_is_cleared_at_once,
    ]
}

fn only_item(writ: &Writ) -> String {
    let id = |items: Value| items[0]["id"].as_str().filter(|_| items[1].is_null()).map(str::to_owned);
    eventually_some("one item waits", || id(writ.json(&["inbox"])))
}

fn await_review(writ: &Writ, agent: &mut Mcp, content: &str) {
    agent.start("j").ok();
    agent.step("j", "file.write", json!({ "path": "src/a", "content": content })).ok();
    agent.verify("j").ok();
    agent.finish("j").has("state", "needs_review");
    writ.run(&["inbox"]).says("review");
}

fn the_interactive_view_reads_narrows_and_approves() {
    let writ = Writ::start();
    writ.run(&["inbox"]).ok().says("Nothing waits");
    propose(&mut writ.mcp(), &job(&writ.workspace));
    let mut terminal = writ.terminal(&["inbox"]);
    terminal.expect("Say hello").expect("q quit").press("\r").expect("Risks").expect("q back");
    terminal
        .press("a")
        .expect("Type AUTHORIZE")
        .enter("no")
        .expect("nothing was signed")
        .expect("Press Enter");
    assert_no_grants(&writ);
    terminal
        .enter("")
        .expect("q quit")
        .press("n")
        .expect("Narrow it")
        .enter("--expires '1 hour' --steps say");
    terminal.expect("Type AUTHORIZE").enter("AUTHORIZE").enter("COMPLETE").expect("Granted j");
    assert_eq!(terminal.expect("Press Enter").enter("").expect("Nothing waits").wait(), Some(0));
    let job = &writ.json(&["grants", "show", "j"])["payload"]["job"];
    assert_eq!((&job["lifetime"], &job["steps"]["extra"]), (&json!(3600), &Value::Null));
}

fn the_interactive_view_shows_a_coloured_diff_and_rejects() {
    let writ = Writ::start();
    writ.workspace.write("src/a", "old\n");
    writ.grant(&format!("review = true\n{SIMPLE}"));
    let mut agent = writ.mcp();
    await_review(&writ, &mut agent, "new\u{1b}[2J\n");
    let mut terminal = writ.terminal(&["inbox"]);
    terminal.expect("q quit").press("\r").expect("\x1b[31m  -old").expect("\x1b[32m  +new\\u{1b}[2J");
    terminal.press("r").expect("a reason").enter("Not like that").expect("Press Enter");
    agent.status("j").has("state", "running").says("Not like that");
}

fn a_review_is_accepted_only_as_it_was_seen() {
    let writ = Writ::start();
    writ.grant(&format!("review = true\n{SIMPLE}"));
    let mut agent = writ.mcp();
    await_review(&writ, &mut agent, "first\n");
    let id = only_item(&writ);
    let seen = writ.json(&["inbox", &id])["digest"].take();
    let mut slow = writ.terminal(&["approve", &id]);
    slow.expect("+first").expect("[y/N]");
    writ.run(&["reject", &id, "--reason", "Again"]).ok();
    await_review(&writ, &mut agent, "second\n");
    assert_eq!(slow.enter("y").wait(), Some(1));
    writ.run(&["approve", &id, "--digest", seen.as_str().unwrap()]).fails("not what was reviewed");
    agent.status("j").has("state", "needs_review");
    assert_eq!(writ.terminal(&["approve", "j"]).expect("+second").enter("y").wait(), Some(0));
    agent.status("j").has("state", "completed");
}

fn a_held_change_is_committed_only_once_approved() {
    let writ = Writ::start();
    writ.workspace.mkdir("src");
    writ.grant(&format!("{SIMPLE}steps.s = {{ run = ['sh', '-c', 'echo held >src/a'], hold = true }}"));
    let mut agent = writ.mcp();
    agent.start("j").ok();
    agent.call("work_step", json!({ "job": "j", "step": "s", "wait": 0 }));
    let id = only_item(&writ);
    let decide =
        |answer| writ.terminal(&["approve", &id]).expect("+held").expect("[y/N]").enter(answer).wait();
    assert_eq!(decide(""), Some(1));
    assert!(!writ.workspace.exists("src/a"));
    assert_eq!(decide("y"), Some(0));
    eventually("the change is committed", || writ.workspace.exists("src/a"));
}

fn a_held_request_is_shown_exactly_and_sent_only_once_approved() {
    let writ = Writ::start();
    let effects = writ.effects();
    writ.grant(&format!("id = 'j'\n{}\n{}\nhold = true", effects.tools(), effects.step("send")));
    let mut agent = writ.mcp();
    agent.start("j").ok();
    for (word, decision) in [("unwanted", "reject"), ("wanted", "approve")] {
        agent.call("work_step", json!({ "job": "j", "step": "send", "params": { "word": word }, "wait": 0 }));
        let id = only_item(&writ);
        writ.run(&["inbox", &id]).ok().says(word).says(effects.socket.to_str().unwrap());
        assert_eq!(effects.done().len(), 0);
        writ.run(&[decision, &id]).ok();
    }
    eventually("the approved request is sent", || effects.done() == ["wanted"]);
}

fn a_blocked_attempt_goes_back_with_a_note() {
    let writ = Writ::start();
    writ.grant(SIMPLE);
    let mut agent = writ.mcp();
    agent.start("j").ok();
    agent.call("work_finish", json!({ "job": "j", "disposition": "block", "note": "Which port?" })).ok();
    let mut terminal = writ.terminal(&["approve", &only_item(&writ)]);
    assert_eq!(terminal.expect("Which port?").enter("y").expect("A note").enter("Use 8080").wait(), Some(0));
    agent.status("j").has("state", "running").says("Use 8080");
}

fn an_unknown_outcome_is_settled_from_the_inbox() {
    let writ = Writ::start();
    let effects = writ.effects();
    writ.grant(&format!("id = 'j'\n{}\n{}", effects.tools(), effects.step("send")));
    let mut agent = writ.mcp();
    agent.start("j").ok();
    effects.withhold_answers();
    agent.call("work_step", json!({ "job": "j", "step": "send", "params": { "word": "once" }, "wait": 0 }));
    eventually("the effect happens", || effects.count("once") == 1);
    agent.call("work_cancel", json!({ "job": "j" }));
    let mut terminal = writ.terminal(&["approve", &only_item(&writ)]);
    assert_eq!(terminal.expect("may or may not").expect("once").expect("[y/N]").enter("y").wait(), Some(0));
    effects.answer();
    agent.reconcile("j").has("state", "running");
    agent.step("j", "send", json!({ "word": "once" })).has("replayed", true);
    assert_eq!(effects.count("once"), 1);
}

fn a_question_is_answered() {
    let writ = Writ::start();
    let mut agent = writ.mcp();
    let mut ask = |question: &str| agent.call("ask_owner", json!({ "question": question, "wait": 0 })).ok();
    ask("Which colour?");
    let id = only_item(&writ);
    writ.run(&["approve", &id]).fails("needs an answer");
    writ.run(&["approve", &id, "--answer", "Green"]).ok();
    ask("Which colour?").says("Green");
    ask("Which size?");
    assert_eq!(
        writ.terminal(&["approve", &only_item(&writ)]).expect("Which size?").enter("Large").wait(),
        Some(0)
    );
    ask("Which size?").says("Large");
}

fn a_flood_buries_nothing_and_is_cleared_at_once() {
    let writ = Writ::start();
    writ.grant(&format!("review = true\n{SIMPLE}"));
    let (mut agent, mut accepted) = (writ.mcp(), 0);
    for number in 0..120 {
        let words = format!("{number} {}", "flood\n".repeat(600));
        let proposal = json!({ "type": "research", "title": number, "reason": words, "payload": {} });
        let question = json!({ "question": words, "wait": 0 });
        accepted += [agent.call("contract_propose", proposal), agent.call("ask_owner", question)]
            .iter()
            .filter(|it| it.body["ok"] == true)
            .count();
    }
    assert!((16..240).contains(&accepted), "{accepted}");
    await_review(&writ, &mut agent, "work");
    let list = writ.run(&["inbox"]).ok().says(&format!("{} more from", accepted - 15)).stdout;
    assert!(list.lines().count() < 24 && list.lines().nth(1).unwrap().contains("review"), "{list}");

    let mut terminal = writ.terminal(&["inbox"]);
    terminal
        .expect(&format!("1 of {}", accepted + 1))
        .press("\x1b[F")
        .expect(&format!("{0} of {0}", accepted + 1));
    terminal.press("R").expect("a reason").enter("Too many").expect(&format!("Rejected {accepted} items"));
    assert_eq!(terminal.enter("").expect("1 of 1").press("q").wait(), Some(0));
}
