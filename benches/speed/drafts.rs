//! What a draft and its shell cost.

use crate::job::{Job, workspace};
use crate::measure::{Row, medians, paused, program, run, time};
use crate::steps::fill;
use std::process::Command;
use writ_testkit::{Writ, as_user};

const KEYS: &str = "write = ['src/**']\nhide = ['**/.env']\npin_existing = ['tests/**']\n[shell]";

pub fn commands_and_starts() -> Result<Vec<Row>, String> {
    let mut bwrap = Command::new(program("bwrap")?);
    bwrap
        .args(["--unshare-all", "--ro-bind", "/", "/"])
        .arg(program("bash")?)
        .args(["-c", "true"])
        .env_clear();
    let writ = Writ::start();
    let [(mut large, mut in_large), (_small, mut in_small)] =
        [("large", 50_000), ("small", 10)].map(|(id, files)| {
            fill(&workspace(&writ, id), files);
            let mut command = Command::new(writ.exe());
            command.args(["sh", id, "-c", "true"]).env_clear().env("WRIT_DIR", writ.layout.root());
            (Job::start(&writ, id, KEYS), command)
        });
    // A `Command` that changed its own user would have to fork this process, which would be timed too.
    let [large_one, small_one, theirs] = as_user(writ.agent, || {
        let mut peer = || paused(|| run(&mut bwrap));
        medians(
            200,
            [&mut || paused(|| run(&mut in_large)), &mut || paused(|| run(&mut in_small)), &mut peer],
        )
    });

    let (source, mut copies) = (workspace(&writ, "large").root, 0);
    let mut start = || {
        writ.run(&["release", "large"]).ok();
        rustix::fs::sync();
        time(|| large.agent.start("large").ok())
    };
    let mut copy = || {
        copies += 1;
        rustix::fs::sync();
        time(|| {
            run(Command::new("cp")
                .args(["-a", "--reflink=auto"])
                .arg(&source)
                .arg(writ.scratch.join(format!("copy{copies}"))));
            run(&mut Command::new("sync"));
        })
    };
    let [start, copy] = medians(5, [&mut start, &mut copy]);
    Ok(vec![
        Row::ratio("`writ sh -c true` among 10 files", small_one, ("bubblewrap and bash", theirs), 1.5),
        Row::ratio("The same among 50,000", large_one, ("bubblewrap and bash", theirs), 1.5),
        Row::ratio("Starting a draft of 50,000 files", start, ("`cp -a` and `sync`", copy), 1.5),
    ])
}
