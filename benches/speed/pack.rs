//! `git add` of content that a large pack already has, which makes git touch the pack.

use crate::job::{Job, workspace};
use crate::measure::{Row, medians, paused, program, run};
use std::process::Command;
use writ_testkit::{Writ, json};

const MAKE_PACK: &str = "git init -q; : >empty; head -c 400000000 /dev/urandom >large
    git -c core.bigFileThreshold=1m -c pack.compression=0 add large; git add empty
    git -c user.name=B -c user.email=b@example.com commit -qm first
    git -c core.bigFileThreshold=1m -c pack.compression=0 repack -adq; git rm -q large; sync";
const ADD: &str = "[steps.add]\nrun = ['git', 'add', '{name}']
    params.name = { type = 'string' }\nwrite = ['.git/**']";

pub fn git_add() -> Result<Vec<Row>, String> {
    let (git, writ) = (program("git")?, Writ::start());
    let [inside, outside] = ["inside", "outside"].map(|name| workspace(&writ, name));
    for repository in [&inside, &outside] {
        run(Command::new("sh").args(["-ec", MAKE_PACK]).current_dir(&repository.root));
    }
    let mut job = Job::start(&writ, "inside", ADD);
    let (mut our_round, mut their_round) = (0, 0);
    let mut ours = || {
        our_round += 1;
        let name = format!("new-{our_round}");
        inside.write(&name, "");
        paused(|| job.step("add", json!({ "name": name })))
    };
    let mut theirs = || {
        their_round += 1;
        let name = format!("new-{their_round}");
        outside.write(&name, "");
        paused(|| run(Command::new(&git).args(["add", &name]).current_dir(&outside.root)))
    };
    let [ours, theirs] = medians(21, [&mut ours, &mut theirs]);
    Ok(vec![Row::ratio("`git add` of an empty file beside a 400 MB pack", ours, ("git", theirs), 5.0)])
}
