//! A draft that a person accepts: whole or in part, with its checks run again or without.

use crate::fixture::*;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        an_accepted_draft_is_merged_checked_again_and_landed,
        a_draft_with_no_check_waits_for_review_and_lands_unproven,
        a_part_of_a_draft_lands_unproven,
        after_expiry_the_operator_is_asked_only_if_the_workspace_has_moved,
        an_accepted_draft_that_conflicts_or_fails_goes_back_to_the_agent,
        a_command_that_changes_the_draft_withdraws_its_review,
        the_review_of_a_draft_names_what_reads_the_real_files,
    ]
}

/// It has changed `src/a` and made `src/new`. Gives its attempt too.
fn waiting() -> (Draft, String) {
    let mut draft = Draft::with(Writ::start(), "review = true", "");
    draft.ok("sed -i s/^3$/LEFT/ src/a; echo new > src/new");
    let attempt = draft.verify_and_finish().has("state", "needs_review").text("attempt").to_owned();
    assert!(!draft.writ.workspace.exists("src/new"));
    (draft, attempt)
}

fn an_accepted_draft_is_merged_checked_again_and_landed() {
    let (draft, attempt) = waiting();
    draft.writ.workspace.write("src/a", lines(&[(18, "owner")]));
    let mut terminal = draft.writ.terminal(&["approve", &attempt]);
    terminal
        .expect("Changes that would land: 2 files")
        .expect("+LEFT")
        .expect("Land these changes")
        .enter("y");
    assert_eq!(terminal.expect("has landed").wait(), Some(0));
    assert_eq!(draft.writ.workspace.read("src/a"), lines(&[(3, "LEFT"), (18, "owner")]));
    assert_eq!((draft.receipts("step").len(), &draft.receipts("landing")[0]["proven"]), (2, &json!(true)));
    draft.writ.run(&["audit", "verify"]).ok();
}

fn a_draft_with_no_check_waits_for_review_and_lands_unproven() {
    let writ = Writ::start();
    fill(&writ.workspace);
    let mut draft = Draft::of(writ, &job("", "").replace(CHECK, ""));
    draft.ok("echo new > src/new");
    draft.agent.finish(JOB).has("state", "needs_review");
    draft.writ.run(&["approve", JOB]).ok().says("not proven");
    assert!(draft.writ.workspace.exists("src/new"));
}

fn a_part_of_a_draft_lands_unproven() {
    let (draft, attempt) = waiting();
    draft.writ.run(&["approve", &attempt, "--only", "src/none"]).fails("changes nothing there");
    // A conflict in what is left out stands in nobody's way.
    draft.writ.workspace.write("src/a", lines(&[(3, "owner")]));
    draft.writ.run(&["approve", &attempt, "--only", "src/new"]).ok().says("not proven");
    assert_eq!(
        ["src/a", "src/new"].map(|path| draft.writ.workspace.read(path)),
        [lines(&[(3, "owner")]), "new\n".into()]
    );
    let landing = draft.receipts("landing").remove(0);
    assert_eq!((&landing["proven"], &landing["params"]["only"]), (&json!(false), &json!(["src/new"])));
    draft.writ.run(&["status"]).ok().says("completed").says("not proven");
}

fn after_expiry_the_operator_is_asked_only_if_the_workspace_has_moved() {
    let (draft, attempt) = waiting();
    draft.writ.shift_clock(9 * 3600);
    draft.writ.run(&["approve", &attempt]).ok();
    assert_eq!(draft.receipts("landing")[0]["proven"], true);

    let (draft, attempt) = waiting();
    draft.writ.shift_clock(9 * 3600);
    draft.writ.workspace.write("README", "edited\n");
    draft.writ.run(&["approve", &attempt]).fails("the grant has ended").says("--unproven");
    for (answer, status) in [("n", 1), ("y", 0)] {
        assert!(!draft.writ.workspace.exists("src/new"));
        let mut terminal = draft.writ.terminal(&["approve", &attempt]);
        terminal.expect("Land these changes").enter("y").expect("unproven?").enter(answer);
        assert_eq!(terminal.wait(), Some(status));
    }
    assert_eq!(["README", "src/new"].map(|path| draft.writ.workspace.read(path)), ["edited\n", "new\n"]);
    assert_eq!(draft.receipts("landing")[0]["proven"], false);
}

fn an_accepted_draft_that_conflicts_or_fails_goes_back_to_the_agent() {
    for (path, content, words) in
        [("src/a", lines(&[(3, "owner")]), "conflict"), ("src/b", "RIGHT\n".into(), "`suite` failed")]
    {
        let (mut draft, attempt) = waiting();
        let before = draft.writ.workspace.write(path, content).snapshot();
        draft.writ.run(&["approve", &attempt]).fails(words).says("gone back to the agent");
        assert_eq!(draft.writ.workspace.snapshot(), before);
        draft.agent.status(JOB).has("state", "running").says(words);
    }
}

fn a_command_that_changes_the_draft_withdraws_its_review() {
    let (mut draft, attempt) = waiting();
    let digest = draft.writ.json(&["inbox", &attempt])["digest"].take();
    draft.ok("cat src/new; echo x > /tmp/x; echo x > stays");
    draft.agent.status(JOB).has("state", "needs_review");
    draft.run("echo BAD > src/new").ok().says("withdrew its review");
    draft.agent.status(JOB).has("state", "running");
    draft.writ.run(&["approve", &attempt, "--digest", digest.as_str().unwrap()]).fails("inbox");
    assert!(!draft.writ.workspace.exists("src/new"));
}

fn the_review_of_a_draft_names_what_reads_the_real_files() {
    let writ = Writ::start();
    fill(&writ.workspace);
    let effects = writ.effects();
    let review = |rest: &str| {
        writ.run(&["prepare", writ.workspace.job_file(&job(&effects.tools(), rest)).to_str().unwrap()]).ok()
    };
    let plain = review("").says("any command").says("private draft");
    assert!(!plain.stdout.contains("the real files"), "{plain}");
    review(&effects.step("send")).says("reads the real files, not the draft");
}
