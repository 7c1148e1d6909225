//! Standing jobs, on a clock that the test moves.

use crate::events;
use jiff::Timestamp;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        thirty_nights_across_a_clock_change_and_two_outages,
        an_occurrence_lets_the_agent_run_once_with_fresh_limits,
        a_night_that_ends_unknown_is_reported_and_does_not_block_the_next,
        renewing_needs_a_new_signature_and_repeats_no_occurrence,
        a_held_night_runs_when_approved_and_fails_when_rejected,
        a_day_field_that_starts_with_a_star_must_match_together_with_the_other,
        a_stored_time_that_is_no_occurrence_is_put_right_at_the_start,
    ]
}

/// The instance's clock, set to instants instead of moved by amounts.
pub struct Clock<'a> {
    writ: &'a Writ,
    offset: i64,
}

impl<'a> Clock<'a> {
    pub fn at(writ: &'a Writ, time: &str) -> Self {
        let mut clock = Self { writ, offset: 0 };
        clock.set(time);
        clock
    }

    pub fn set(&mut self, time: &str) {
        let offset = time.parse::<Timestamp>().unwrap().as_second() - Timestamp::now().as_second();
        self.writ.shift_clock(offset - self.offset);
        self.offset = offset;
    }
}

pub fn nightly(effects: &Effects, more: &str) -> String {
    format!(
        "id = 'j'\ntitle = 'Nightly'\nexpires = '30d'\nschedule = '30 2 * * *'\ntimezone = 'Europe/Berlin'\n{}\n{more}\n\
         [steps.post]\nrun = {}\nsockets = [{:?}]\nrequired = true\n",
        effects.tools(),
        effects.argv("do", "night"),
        effects.socket
    )
}

fn occurrences(writ: &Writ) -> Vec<(String, String)> {
    let status = writ.json(&["status"]);
    let pair =
        |it: &Value| (it["due"].as_str().unwrap().to_owned(), it["outcome"].as_str().unwrap().to_owned());
    status["jobs"][0]["occurrences"].as_array().unwrap().iter().map(pair).collect()
}

#[track_caller]
fn wait_for(writ: &Writ, due: &str, outcome: &str) {
    eventually(&format!("{due} is {outcome}"), || {
        occurrences(writ).contains(&(due.to_owned(), outcome.to_owned()))
    });
}

fn thirty_nights_across_a_clock_change_and_two_outages() {
    let writ = Writ::start();
    let effects = writ.effects();
    let mut clock = Clock::at(&writ, "2027-10-15T12:00:00Z");
    writ.grant(&nightly(&effects, "on_schedule = ['post']"));
    writ.mcp().start("j").refused("not_due");

    // Berlin's clocks go back at 01:00 UTC on 31 October, so that night has 02:30 twice.
    let october = (16..=31).map(|day| format!("2027-10-{day}T00:30:00Z"));
    let nights: Vec<_> = october.chain((1..=14).map(|day| format!("2027-11-{day:02}T01:30:00Z"))).collect();
    let outages = [4..=6, 20..=20];
    for (night, due) in nights.iter().enumerate() {
        if let Some(outage) = outages.iter().find(|outage| outage.contains(&night)) {
            if night == *outage.start() {
                writ.crash();
            }
            if night == *outage.end() {
                clock.set(&format!("{}T09:00:00Z", &due[..10]));
                writ.restart();
            }
            continue;
        }
        clock.set(due);
        wait_for(&writ, due, "completed");
        if due.starts_with("2027-10-31") {
            // The second 02:30, a restart in it, and then a clock set back over both.
            clock.set("2027-10-31T01:30:00Z");
            writ.restart();
            for time in ["2027-10-31T00:00:00Z", due] {
                clock.set(time);
                writ.run(&["status"]).ok();
            }
        }
        assert_eq!(events(&writ, "grant_expiring").len(), usize::from(night >= 23), "on {due}");
    }
    writ.run(&["status"]).ok().says("writ grants renew j");
    for time in ["2027-11-15T01:30:00Z", "2027-11-13T01:30:00Z", "2027-11-16T01:30:00Z"] {
        clock.set(time);
        assert_eq!(writ.json(&["status"])["jobs"][0]["grant"]["state"], "expired");
    }

    let is_out = |night: &usize| outages.iter().any(|outage| outage.contains(night));
    let outcome = |night| if is_out(&night) { "missed" } else { "completed" }.to_owned();
    assert_eq!(occurrences(&writ), nights.iter().cloned().zip((0..).map(outcome)).collect::<Vec<_>>());
    let reported: Vec<_> =
        events(&writ, "occurrence_missed").iter().map(|it| it["data"]["due"].clone()).collect();
    assert_eq!(reported, (0..30).filter(is_out).map(|night| nights[night].as_str()).collect::<Vec<_>>());
    assert_eq!(effects.count("night"), 26);
}

fn an_occurrence_lets_the_agent_run_once_with_fresh_limits() {
    let writ = Writ::start();
    let effects = writ.effects();
    let mut clock = Clock::at(&writ, "2027-01-01T12:00:00Z");
    writ.grant(&nightly(&effects, "limits = { attempts = 1, actions = 1 }"));
    let mut agent = writ.mcp();
    agent.start("j").refused("not_due").says("2027-01-02T01:30:00Z");
    for day in [2, 3] {
        clock.set(&format!("2027-01-0{day}T01:31:00Z"));
        agent.start("j").has("state", "running");
        agent.step("j", "post", json!({})).ok().has("replayed", false);
        if day == 3 {
            agent.finish("j").has("state", "completed");
            agent.start("j").refused("not_due");
        }
    }
    clock.set("2027-01-04T12:00:00Z");
    agent.start("j").refused("not_due");
    let outcomes: Vec<_> = occurrences(&writ).into_iter().map(|(_, outcome)| outcome).collect();
    assert_eq!(outcomes, ["failed", "completed", "missed"]);
    assert_eq!(effects.count("night"), 2);
}

fn a_night_that_ends_unknown_is_reported_and_does_not_block_the_next() {
    let writ = Writ::start();
    let effects = writ.effects();
    let mut clock = Clock::at(&writ, "2027-01-01T12:00:00Z");
    writ.grant(&nightly(&effects, "on_schedule = ['post']"));
    effects.withhold_answers();
    clock.set("2027-01-02T01:30:00Z");
    eventually("the effect", || effects.count("night") == 1);
    writ.crash();
    effects.answer();
    writ.restart();
    wait_for(&writ, "2027-01-02T01:30:00Z", "failed");
    assert_eq!(effects.count("night"), 1);

    clock.set("2027-01-03T01:30:00Z");
    wait_for(&writ, "2027-01-03T01:30:00Z", "completed");
    assert_eq!(effects.count("night"), 2);
    writ.run(&["status"]).ok().says("writ resolve");
}

fn renewing_needs_a_new_signature_and_repeats_no_occurrence() {
    let writ = Writ::start();
    let effects = writ.effects();
    let mut clock = Clock::at(&writ, "2027-01-01T12:00:00Z");
    let first = writ.grant(&nightly(&effects, "on_schedule = ['post']"));
    clock.set("2027-01-02T01:30:00Z");
    wait_for(&writ, "2027-01-02T01:30:00Z", "completed");

    clock.set("2027-01-02T01:00:00Z");
    writ.terminal(&["grants", "renew", "j"]).expect("AUTHORIZE").enter("no").wait();
    assert_eq!(writ.json(&["grants", "list"]).as_array().unwrap().len(), 1);
    let mut terminal = writ.terminal(&["grants", "renew", "j"]);
    assert_eq!(
        terminal.expect("AUTHORIZE").enter("AUTHORIZE").expect("COMPLETE").enter("COMPLETE").wait(),
        Some(0)
    );
    let job = writ.json(&["status"])["jobs"][0].clone();
    assert_ne!(job["grant"]["id"], first["grant"]);
    assert_eq!(job["next_occurrence"], "2027-01-03T01:30:00Z");
}

fn a_held_night_runs_when_approved_and_fails_when_rejected() {
    let writ = Writ::start();
    let effects = writ.effects();
    let mut clock = Clock::at(&writ, "2027-01-01T12:00:00Z");
    writ.grant(&(nightly(&effects, "on_schedule = ['post']") + "hold = true"));
    let mut held_on = |due: &str| {
        clock.set(due);
        eventually_some("the held step", || crate::inbox(&writ).pop())["id"].as_str().unwrap().to_owned()
    };
    writ.run(&["reject", &held_on("2027-01-02T01:30:00Z"), "--reason", "not tonight"]).ok();
    wait_for(&writ, "2027-01-02T01:30:00Z", "failed");
    crate::approve(&writ, writ.operator, &held_on("2027-01-03T01:30:00Z"), &[]).ok();
    wait_for(&writ, "2027-01-03T01:30:00Z", "completed");
    assert_eq!((effects.count("night"), events(&writ, "execution_held").len()), (1, 2));
}

/// Due on the Mondays with an odd date. In January 2027 those are the 11th and the 25th.
fn odd_mondays(effects: &Effects) -> String {
    nightly(effects, "on_schedule = ['post']").replace("30 2 * * *", "0 3 */2 * 1")
}

fn a_day_field_that_starts_with_a_star_must_match_together_with_the_other() {
    let writ = Writ::start();
    let effects = writ.effects();
    let mut clock = Clock::at(&writ, "2027-01-01T12:00:00Z");
    writ.grant(&odd_mondays(&effects));
    assert_eq!(writ.json(&["status"])["jobs"][0]["next_occurrence"], "2027-01-11T02:00:00Z");
    clock.set("2027-01-11T02:00:00Z");
    wait_for(&writ, "2027-01-11T02:00:00Z", "completed");
    assert_eq!(writ.json(&["status"])["jobs"][0]["next_occurrence"], "2027-01-25T02:00:00Z");
    assert_eq!((occurrences(&writ).len(), effects.count("night")), (1, 1));
}

fn a_stored_time_that_is_no_occurrence_is_put_right_at_the_start() {
    let writ = Writ::start();
    let effects = writ.effects();
    let mut clock = Clock::at(&writ, "2027-01-01T12:00:00Z");
    writ.grant(&odd_mondays(&effects));
    writ.stop();
    // A writ that lets either day field match stores Sunday the 3rd.
    let journal = rusqlite::Connection::open(writ.layout.journal()).unwrap();
    let sunday = "UPDATE jobs SET doc = json_set(doc, '$.next_due', '2027-01-03T02:00:00Z')";
    assert_eq!(journal.execute(sunday, []).unwrap(), 1);
    drop(journal);

    clock.set("2027-01-03T02:00:00Z");
    writ.restart();
    assert_eq!(writ.json(&["status"])["jobs"][0]["next_occurrence"], "2027-01-11T02:00:00Z");
    assert_eq!((occurrences(&writ).len(), effects.count("night")), (0, 0));
}
