//! What the review says of a schedule, and of terms that cannot be met.

use crate::proposals::propose;
use crate::unwrapped;
use jiff::Timestamp;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        the_review_shows_the_next_three_times,
        the_review_says_when_no_occurrence_falls_in_the_grant,
        the_review_names_other_terms_that_cannot_be_met,
    ]
}

const NO_OCCURRENCE: &str = "No occurrence of its schedule falls in the grant";

/// An instance for which it is 09:00 UTC on Friday, 1 January 2027.
fn on_a_friday_morning() -> Writ {
    let writ = Writ::start();
    let morning: Timestamp = "2027-01-01T09:00:00Z".parse().unwrap();
    writ.shift_clock(morning.as_second() - Timestamp::now().as_second());
    writ
}

fn job(lines: &str) -> String {
    format!("id = 'j'\n{lines}\nchecks.ok.run = ['true']\n")
}

#[track_caller]
fn assert_says(output: Output, words: &str) {
    let text = unwrapped(&output.ok().stdout);
    assert!(text.contains(words), "no {words:?} in {text}");
}

fn review(writ: &Writ, lines: &str) -> Output {
    writ.workspace.write("writ.toml", job(lines));
    writ.run(&["prepare"])
}

fn the_review_shows_the_next_three_times() {
    let writ = on_a_friday_morning();
    for (schedule, times) in [
        ("0 3 */2 * 1", "Mon 2027-01-11 03:00, Mon 2027-01-25 03:00, Mon 2027-02-01 03:00"),
        ("0 3 1-31/2 * 1", "Sun 2027-01-03 03:00, Mon 2027-01-04 03:00, Tue 2027-01-05 03:00"),
        ("0 3 30 2 *", "never"),
    ] {
        let lines = format!("schedule = '{schedule}'\ntimezone = 'Asia/Tokyo'");
        assert_says(review(&writ, &lines), &format!("next times {times}"));
    }
}

fn the_review_says_when_no_occurrence_falls_in_the_grant() {
    let writ = on_a_friday_morning();
    let nightly = "schedule = '0 3 * * *'\ntimezone = 'UTC'";
    assert_says(review(&writ, nightly), NO_OCCURRENCE);
    assert_says(review(&writ, nightly), "the first is on Sat 2027-01-02 03:00");
    assert_says(review(&writ, "schedule = '0 3 30 2 *'"), "NEVER RUN: no date fits");
    assert_says(review(&writ, "schedule = '0 3 1 6 *'\nexpires = '30d'"), "sign it nearer the time");

    let two_days = format!("{nightly}\nexpires = '2d'");
    assert!(!unwrapped(&review(&writ, &two_days).ok().stdout).contains(NO_OCCURRENCE));
    let id = propose(&mut writ.mcp(), &job(&two_days));
    assert_says(writ.run(&["inbox", &id, "--expires", "2h"]), NO_OCCURRENCE);
    writ.grant(&job(&two_days));
    assert_says(writ.run(&["grants", "renew", "j", "--show", "--expires", "2h"]), NO_OCCURRENCE);
}

fn the_review_names_other_terms_that_cannot_be_met() {
    let writ = Writ::start();
    let steps =
        "steps.a = { run = ['true'], required = true }\nsteps.b = { run = ['true'], requires = ['a'] }";
    let scheduled = |names: &str| format!("schedule = '@hourly'\non_schedule = [{names}]\n{steps}");
    for (lines, words) in [
        (scheduled("'b'"), "`a` is required, and is not in `on_schedule`"),
        (scheduled("'b', 'a'"), "`b` can never run: it requires `a`"),
        (scheduled("'a', 'b'") + "\nlimits.actions = 1", "2 steps, and `limits.actions` allows 1"),
        ("after = ['other']".to_owned(), "has no such job yet"),
        ("approvers = 3".to_owned(), "it needs 3 approvers"),
    ] {
        assert_says(review(&writ, &lines), words);
    }
    writ.grant("id = 'other'");
    let sound = review(&writ, &format!("after = ['other']\n{}", scheduled("'a', 'b'"))).ok().stdout;
    assert!(!sound.contains("never") && !sound.contains("cannot"), "{sound}");
}
