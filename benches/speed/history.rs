//! That the operator's reports cost no more after a long history, or beside many other jobs.

use crate::job::Job;
use crate::measure::{Row, medians, run, time};
use crate::steps::lengthen;
use writ_protocol::Timestamp;
use writ_testkit::{Visitor, Writ, json};

pub fn reports() -> Result<Vec<Row>, String> {
    let (large, small) = (with_history(200, 200_000)?, with_history(20, 20_000)?);
    let since = Timestamp::now().to_string();
    for writ in [&large, &small] {
        Job::start(writ, "latest", "").nothing();
    }
    let mut rows = Vec::new();
    for (name, args) in
        [("log --since", vec!["log", "--since", &since]), ("status JOB", vec!["status", "latest"])]
    {
        let [of_large, of_small] = [&large, &small].map(|writ| writ.run(&args).ok().stdout.lines().count());
        assert_eq!(of_large, of_small, "`writ {name}` prints more for one than for the other");
        let sample = |writ: &Writ| time(|| run(&mut writ.writ_as(writ.operator, &args)));
        let [ours, tenth] = medians(51, [&mut || sample(&large), &mut || sample(&small)]);
        let measure = format!("`writ {name}` with 200 jobs, 400 grants and 200,000 events");
        rows.push(Row::ratio(&measure, ours, ("a tenth of each", tenth), 1.5));
    }
    let [of_large, of_small] = [&large, &small].map(|writ| {
        writ.enable_page();
        writ.mcp().call("ask_owner", json!({ "question": "Which one?", "wait": 0 })).ok();
        (writ.enrol(writ.operator, "phone"), ["/".to_owned(), format!("/jobs/{}/latest", writ.agent)])
    });
    for (index, name) in ["The page's inbox", "A job's page"].into_iter().enumerate() {
        let sample = |(owner, paths): &(Visitor, [String; 2])| time(|| owner.get(&paths[index]).ok());
        let [ours, tenth] = medians(51, [&mut || sample(&of_large), &mut || sample(&of_small)]);
        rows.push(Row::ratio(&format!("{name} there"), ours, ("a tenth of each", tenth), 1.5));
    }
    Ok(rows)
}

/// Each job has a superseded grant, a live one, and an open attempt.
fn with_history(jobs: usize, events: i64) -> Result<Writ, String> {
    let writ = Writ::start();
    for number in 0..jobs {
        let id = format!("job-{number}");
        drop(Job::start(&writ, &id, ""));
        writ.grant(&format!("id = '{id}'\ntitle = 'Again'\n[checks.passes]\nrun = ['/bin/true']"));
        writ.mcp().start(&id).ok();
    }
    writ.stop();
    lengthen(&writ, events).map_err(|error| error.to_string())?;
    writ.restart();
    Ok(writ)
}
