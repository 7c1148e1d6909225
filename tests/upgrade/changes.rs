//! Attempts, and file changes at each stage of their life.

use crate::AfterUpgrade;
use crate::job::Job;
use writ_testkit::*;

/// One step has committed, and another is running when the instance dies.
pub fn a_running_attempt(writ: &Writ) -> AfterUpgrade {
    let slow = "[steps.slow]\nrun = ['sh', '-c', 'echo torn > data/a; exec sleep 6000']";
    let (job, mut agent) = Job::started(writ, "running", "", slow);
    let attempt = agent.start(job.id).text("attempt").to_owned();
    job.set(&mut agent, "first").ok();
    let envelope = writ.run(&["grants", "show", job.id, "--envelope"]).ok().json();
    agent.send_step(job.id, "slow", json!({}));
    writ.worker("6000");

    Box::new(move |writ| {
        assert_eq!(writ.run(&["grants", "show", job.id, "--envelope"]).ok().json(), envelope);
        writ.run(&["grants", "show", job.id]).ok().says("data/**");
        let mut agent = job.resume(writ);
        agent.start(job.id).has("attempt", attempt);
        job.assert_version("first");
        job.set(&mut agent, "first").ok().has("replayed", true);

        // The grant allows what it did, and no more.
        job.set(&mut agent, "second").ok().has("replayed", false);
        job.assert_version("second");
        agent.step(job.id, "file.write", json!({ "path": "other", "content": "" })).refused("path_denied");
        agent.step(job.id, "file.read", json!({ "path": ".env" })).has("ok", false);
        job.complete(&mut agent);

        // One undo takes back a commit of each executable.
        writ.run(&["undo", job.id]).ok();
        job.assert_version("old");
    })
}

pub fn an_attempt_in_review(writ: &Writ) -> AfterUpgrade {
    let (job, mut agent) = Job::started(writ, "reviewed", "review = true", "");
    job.set(&mut agent, "new").ok();
    agent.verify(job.id).has("passed", true);
    agent.finish(job.id).has("state", "needs_review");

    Box::new(move |writ| {
        // This needs the release's evidence to hold still.
        job.approve(writ);
        writ.mcp().status(job.id).has("state", "completed");
    })
}

pub fn a_held_change(writ: &Writ) -> AfterUpgrade {
    let (job, mut agent) = Job::started(writ, "held", "", "hold = true");
    let held = job.set(&mut agent, "new").has("held", true);

    Box::new(move |writ| {
        writ.run(&["diff", held.text("execution")]).ok().says("-old\n+new");
        job.assert_version("old");
        job.approve(writ);
        job.assert_version("new");
        job.complete(&mut job.resume(writ));
    })
}

pub fn undo_data(writ: &Writ) -> AfterUpgrade {
    let (job, mut agent) = Job::started(writ, "done", "", "");
    job.workspace.chmod("data/only-old", 0o750);
    let before = job.workspace.snapshot();
    job.set(&mut agent, "first").ok();
    job.set(&mut agent, "second").ok();
    job.complete(&mut agent);
    writ.run(&["grants", "revoke", job.id]).ok();

    Box::new(move |writ| {
        writ.run(&["diff", job.id]).ok().says("-old\n+second");
        writ.run(&["undo", job.id]).ok();
        assert_eq!(job.workspace.snapshot(), before);
    })
}

/// Kills the instance in the middle of three commits. The owner then edits a file in two of them.
pub fn half_applied_commits(writ: &Writ) -> AfterUpgrade {
    let point = writ.pause_at("commit.between");
    let [untouched, finished, taken_back] = ["untouched", "finished", "taken-back"].map(|id| {
        let (job, mut agent) = Job::started(writ, id, "", "");
        agent.send_step(id, "set", json!({ "word": "new" }));
        eventually("the commit has begun", || {
            job.has_any_of("new") || !job.workspace.exists("data/only-old")
        });
        job
    });
    writ.kill_all();
    drop(point);
    for job in [&untouched, &finished, &taken_back] {
        assert_eq!(job.workspace.read("data/c"), "old\n", "the commit is half applied");
    }
    for job in [&finished, &taken_back] {
        job.workspace.write("data/c", "mine\n");
    }

    Box::new(move |writ| {
        let mut agent = untouched.resume(writ);
        untouched.assert_version("new");
        untouched.complete(&mut agent);
        writ.run(&["undo", untouched.id]).ok();
        untouched.assert_version("old");

        for (job, how, version) in [(finished, "--applied", "new"), (taken_back, "--not-applied", "old")] {
            let execution = eventually_some("the outcome is unknown", || {
                job.report(writ)["unknown"][0]["execution"].as_str().map(str::to_owned)
            });
            writ.run(&["resolve", &execution, how]).ok();
            assert_eq!(job.workspace.read("data/c"), "mine\n");
            job.workspace.write("data/c", format!("{version}\n"));
            job.assert_version(version);
            job.complete(&mut job.resume(writ));
        }
    })
}
