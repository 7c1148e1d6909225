//! `writ apply` and `writ grants renew --all`: many jobs under one review.

use crate::assert_no_grants;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        of_twenty_jobs_the_two_that_changed_are_reviewed_and_signed,
        one_bad_file_signs_nothing_and_is_named_with_its_line,
        a_file_that_changes_after_the_review_signs_nothing,
        renewing_all_leaves_out_what_was_revoked_and_adds_no_completion_grant,
    ]
}

fn write_job(writ: &Writ, number: u32, word: &str) {
    let text = format!("id = 'job-{number:02}'\nexpires = '7d'\nchecks.ok.run = ['echo', '{word}']\n");
    writ.workspace.write(format!("jobs/{number:02}.toml"), text);
}

#[track_caller]
fn by_digest(writ: &Writ, command: &[&str]) -> Value {
    let shown = writ.json(&[command, &["--show"]].concat());
    writ.json(&[command, &["--complete", "--digest", shown["digest"].as_str().unwrap()]].concat())
}

fn grants(writ: &Writ) -> usize {
    writ.json(&["grants", "list"]).as_array().unwrap().len()
}

fn of_twenty_jobs_the_two_that_changed_are_reviewed_and_signed() {
    let writ = Writ::start();
    for number in 1..=20 {
        write_job(&writ, number, "old");
    }
    by_digest(&writ, &["apply", "jobs"]);
    writ.run(&["apply", "jobs"]).ok().says("nothing to sign");
    assert_eq!(grants(&writ), 20);

    write_job(&writ, 4, "new");
    write_job(&writ, 17, "new");
    let review = writ.run(&["apply", "jobs", "--show"]).ok().says("left alone: 18 jobs").stdout;
    let named: Vec<_> = (1..=20).filter(|number| review.contains(&format!("job-{number:02}"))).collect();
    assert_eq!(named, [4, 17], "{review}");

    let mut terminal = writ.terminal(&["apply", "jobs"]);
    assert_eq!(
        terminal.expect("AUTHORIZE to grant 2 jobs").enter("AUTHORIZE").expect("COMPLETE").enter("").wait(),
        Some(0)
    );
    assert_eq!(grants(&writ), 22);
    let mut agent = writ.mcp();
    for (job, word) in [("job-04", "new"), ("job-05", "old")] {
        agent.start(job).ok();
        agent.verify(job).says(word);
    }
}

fn one_bad_file_signs_nothing_and_is_named_with_its_line() {
    let writ = Writ::start();
    writ.run(&["apply", "jobs"]).fails("cannot read the folder");
    write_job(&writ, 1, "good");
    writ.workspace.write("jobs/bad.toml", "id = 'bad'\nexpires = 'soon'\n");
    writ.run(&["apply", "jobs"]).fails("jobs/bad.toml").says("line 2").says("No job was signed");
    writ.workspace.write("jobs/bad.toml", writ.workspace.read("jobs/01.toml"));
    writ.run(&["apply", "jobs"]).fails("has the id `job-01`");
    assert_no_grants(&writ);
}

fn a_file_that_changes_after_the_review_signs_nothing() {
    let writ = Writ::start();
    write_job(&writ, 1, "shown");
    let shown = writ.json(&["apply", "jobs", "--show"]);
    write_job(&writ, 2, "unseen");
    writ.run(&["apply", "jobs", "--digest", shown["digest"].as_str().unwrap()]).fails("digest");
    writ.run(&["apply", "jobs"]).fails("terminal");
    assert_no_grants(&writ);
}

fn renewing_all_leaves_out_what_was_revoked_and_adds_no_completion_grant() {
    let writ = Writ::start();
    for number in 1..=3 {
        write_job(&writ, number, "a");
        writ.authorize(writ.operator, &writ.workspace.path(format!("jobs/0{number}.toml")), number != 2).ok();
    }
    writ.run(&["grants", "revoke", "job-03"]).ok();
    writ.shift_clock(8 * 86_400);
    let renewed = by_digest(&writ, &["grants", "renew", "--all"]);
    let summary =
        |job: &Value| (job["job"].as_str().unwrap().to_owned(), job["completion_grant"].is_string());
    let mut jobs: Vec<_> = renewed["jobs"].as_array().unwrap().iter().map(summary).collect();
    jobs.sort();
    assert_eq!(jobs, [("job-01".to_owned(), true), ("job-02".to_owned(), false)]);
    writ.mcp().start("job-01").ok();
}
