//! The owner's tree is untouched until a draft lands, and what the owner did meanwhile is merged and checked.

use crate::fixture::*;
use std::os::unix::fs::MetadataExt;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        the_workspace_is_untouched_until_the_draft_lands_whole,
        the_next_draft_starts_from_what_landed,
        a_draft_without_a_shell_takes_steps_and_file_steps,
        the_owner_edits_commits_and_switches_and_a_clean_merge_is_checked_again,
        a_merge_that_fails_the_checks_does_not_land,
        a_conflict_goes_back_to_the_agent_with_markers,
        what_hunks_cannot_merge_is_kept_aside,
        a_removal_and_an_edit_conflict_whatever_write_covers,
        a_directory_that_was_only_made_for_its_files_goes_with_them,
        an_edit_during_the_landing_is_never_lost,
        two_drafts_share_a_workspace_and_the_second_is_checked_with_the_first,
        a_draft_does_not_land_while_another_job_holds_the_workspace,
        the_drafts_repository_is_private_also_in_a_linked_worktree,
        a_draft_survives_a_restart_a_new_grant_and_expiry,
        a_narrower_grant_takes_back_what_it_no_longer_allows,
        a_new_grants_pins_hold_for_a_draft_that_is_carried_over,
        what_a_background_process_wrote_before_a_restart_lands,
        a_draft_that_is_given_up_is_shown_until_its_retention_ends,
        a_landing_is_undone_by_path_and_around_later_edits,
        a_job_file_with_a_wrong_shell_is_refused_with_its_line,
    ]
}

fn the_workspace_is_untouched_until_the_draft_lands_whole() {
    each_mode(|writ| {
        let mut draft = Draft::with(writ, "", "");
        let (workspace, stamp) =
            (draft.writ.workspace.clone(), |path| std::fs::metadata(path).unwrap().ctime_nsec());
        let (before, time) = (workspace.snapshot(), stamp(workspace.path("src/a")));
        draft.ok("sed -i s/^3$/three/ src/a; rm src/b; mkdir -p src/d/empty; echo new > src/d/c; chmod +x src/d/c; ln -s a src/l");
        draft.agent.step(JOB, "file.write", json!({ "path": "tests/more.sh", "content": "true\n" })).ok();
        draft.agent.verify(JOB).has("passed", true);
        assert_eq!((workspace.snapshot(), stamp(workspace.path("src/a"))), (before, time));
        assert_eq!(draft.diff(), ["src/a", "src/b", "src/d/c", "src/l", "tests/more.sh"]);
        assert_eq!(draft.report()["draft"]["size"]["files"], 5);
        draft.writ.run(&["status"]).ok().says("5 files").says("not landed").says("exit status 0: sed -i");

        draft.agent.finish(JOB).has("state", "completed");
        assert_eq!(workspace.read("src/l"), lines(&[(3, "three")]));
        assert!(
            !workspace.exists("src/b")
                && workspace.exists("src/d/empty")
                && workspace.exists("tests/more.sh")
        );
        let landed = workspace.path("src/d/c").metadata().unwrap();
        assert_eq!((landed.mode() & 0o777, landed.uid()), (0o755, workspace.owner));
        assert_eq!(draft.receipts("landing")[0]["proven"], true);
        draft.writ.run(&["diff", JOB]).ok().says("+three");
        draft.writ.run(&["audit", "verify"]).ok();
    });
}

fn the_next_draft_starts_from_what_landed() {
    let mut draft = Draft::new();
    draft.ok("echo small > src/b; seq 10000 > src/large");
    draft.land();
    draft.renew();
    draft.agent.start(JOB).ok();
    assert_eq!(draft.ok("cat src/b; wc -l < src/large"), "small\n10000\n");
}

fn a_draft_without_a_shell_takes_steps_and_file_steps() {
    let writ = Writ::start();
    fill(&writ.workspace);
    let step = "[steps.copy]\nrun = ['cp', 'src/b', 'src/c']";
    let mut draft = Draft::of(
        writ,
        &format!("id = '{JOB}'\nworkspace = '.'\ndraft = true\nwrite = ['src/**']\n{step}\n{CHECK}"),
    );
    let edit = json!({ "path": "src/b", "old": "b", "new": "edited" });
    draft.agent.step(JOB, "file.edit", edit.clone()).ok();
    draft.agent.step(JOB, "copy", json!({})).has("changed", json!(["src/c"]));
    draft.run("true").refused("unknown_step");
    assert_eq!(draft.writ_sh("true").run().says("has no shell").code, Some(125));
    draft.agent.finish(JOB).refused("proof_missing");
    assert!(!draft.writ.workspace.exists("src/c"));

    // The same call in a new draft has not been made yet.
    draft.agent.call("work_finish", json!({ "job": JOB, "disposition": "release" })).ok();
    draft.agent.start(JOB).ok();
    draft.agent.step(JOB, "copy", json!({})).has("replayed", false);
    draft.land();
    assert_eq!(draft.writ.workspace.read("src/c"), "b\n");
}

fn the_owner_edits_commits_and_switches_and_a_clean_merge_is_checked_again() {
    each_mode(|writ| {
        fill(&writ.workspace);
        commit_all(&writ);
        let mut draft = Draft::of(writ, &job("", ""));
        draft.ok("sed -i s/^3$/agent/ src/a; echo new > src/new");
        let by_owner = "sed -i s/^18$/owner/ src/a; git commit -qam edit; git switch -qc side; git rm -q src/b; \
                        echo '# more' >> tests/run.sh; git commit -qam more; echo note > NOTES";
        draft.writ.sh(&draft.writ.workspace, by_owner);
        assert_eq!(
            draft.ok("cat src/b; git branch --show-current; grep -c owner src/a || true"),
            "b\nmain\n0\n"
        );

        draft.land();
        let workspace = &draft.writ.workspace;
        assert_eq!(workspace.read("src/a"), lines(&[(3, "agent"), (18, "owner")]));
        let status = draft.writ.sh(workspace, "git status --short --branch").stdout;
        assert_eq!(status, "## side\n M src/a\n?? NOTES\n?? src/new\n");
        let kinds: Vec<_> = draft.writ.receipts().iter().map(|receipt| receipt["draft"].clone()).collect();
        assert_eq!(kinds, ["command", "command", "step", "merge", "step", "landing"]);
    });
}

fn a_merge_that_fails_the_checks_does_not_land() {
    let mut draft = Draft::new();
    draft.ok("echo LEFT > src/left");
    draft.writ.workspace.write("src/right", "RIGHT\n");
    let before = draft.writ.workspace.snapshot();
    draft.verify_and_finish().refused("proof_missing").says("owner's changes").says("`suite` failed");
    assert_eq!(draft.writ.workspace.snapshot(), before);

    draft.ok("grep RIGHT src/right; echo mended > src/left");
    draft.agent.finish(JOB).has("state", "completed");
    assert_eq!(draft.writ.workspace.read("src/left"), "mended\n");
}

fn a_conflict_goes_back_to_the_agent_with_markers() {
    let mut draft = Draft::new();
    draft.ok("sed -i s/^3$/agent/ src/a");
    draft.writ.workspace.write("src/a", lines(&[(3, "owner"), (18, "more")]));
    for _ in 0..2 {
        draft.verify_and_finish().refused("conflict").says("src/a");
    }
    draft.agent.status(JOB).has("state", "running");
    assert_eq!(draft.writ.workspace.read("src/a"), lines(&[(3, "owner"), (18, "more")]));
    let marked = draft.ok("sed -n 3,9p src/a");
    assert_eq!(marked, "<<<<<<< draft\nagent\n||||||| base\n3\n=======\nowner\n>>>>>>> workspace\n");

    draft.ok("sed -i '3,9c both' src/a");
    draft.agent.finish(JOB).has("state", "completed");
    assert_eq!(draft.writ.workspace.read("src/a"), lines(&[(3, "both"), (18, "more")]));
}

fn what_hunks_cannot_merge_is_kept_aside() {
    let writ = Writ::start();
    writ.workspace.write("src/binary", b"\0old").write("src/d/x", "x\n");
    let mut draft = Draft::with(writ, "", "");
    draft.ok(r"echo agent > src/b; printf '\0agent' > src/binary; echo y > src/d/y");
    draft.writ.sh(
        &draft.writ.workspace,
        r"rm src/b; printf '\0owner' > src/binary; rm -r src/d; echo file > src/d",
    );
    draft.verify_and_finish().refused("conflict").says("src/b.draft-conflict");
    let found =
        draft.ok("cd src; cat b.draft-conflict d d.draft-conflict/y; tail -qc5 binary binary.draft-conflict");
    assert_eq!(found, "agent\nfile\ny\nowneragent");

    draft.ok("cd src; mv b.draft-conflict b; rm -r binary.draft-conflict d.draft-conflict");
    draft.agent.finish(JOB).has("state", "completed");
    assert_eq!(
        ["src/b", "src/binary", "src/d"].map(|path| draft.writ.workspace.read(path)),
        ["agent\n", "\0owner", "file\n"]
    );
}

/// A job that may change only files whose names end in `.py`.
fn only_python() -> Draft {
    let writ = Writ::start();
    fill(&writ.workspace);
    writ.workspace.write("src/edited.py", "old\n").write("src/removed.py", "old\n");
    Draft::of(writ, &job("", "").replace("['src/**', 'tests/**']", "['**/*.py']"))
}

fn a_removal_and_an_edit_conflict_whatever_write_covers() {
    let mut draft = only_python();
    draft.ok("echo agent > src/edited.py; rm src/removed.py");
    draft.writ.sh(&draft.writ.workspace, "rm src/edited.py; echo owner > src/removed.py");
    let refusal = draft.verify_and_finish().refused("conflict");
    refusal.says("src/edited.py.draft-conflict").says("src/removed.py.draft-conflict");
    draft.agent.finish(JOB).refused("conflict");

    draft.run("cd src; cat removed.py*").says("owner").says("had removed");
    draft.ok("cd src; mv edited.py.draft-conflict edited.py; rm removed.py*");
    draft.agent.finish(JOB).has("state", "completed");
    assert_eq!(
        draft.writ.sh(&draft.writ.workspace, "ls src; cat src/edited.py").stdout,
        "a\nb\nedited.py\nagent\n"
    );
}

fn a_directory_that_was_only_made_for_its_files_goes_with_them() {
    let mut draft = only_python();
    draft.ok("mkdir -p first/inner; touch first/inner/new.py");
    draft.ok("mv first second");
    draft.land();
    assert!(draft.writ.workspace.exists("second/inner/new.py") && !draft.writ.workspace.exists("first"));
}

fn an_edit_during_the_landing_is_never_lost() {
    for point in [
        "commit.staging",
        "broker.staged",
        "broker.committing",
        "commit.begun",
        "commit.prepared",
        "commit.between",
    ] {
        let mut draft = Draft::new();
        draft.ok("echo first > src/0; sed -i s/^3$/agent/ src/a");
        draft.agent.verify(JOB).has("passed", true);
        let paused = draft.writ.pause_at(point);
        let finish = draft.agent.send("work_finish", json!({ "job": JOB }));
        paused.wait();
        draft.writ.sh(&draft.writ.workspace, "sed -i s/^18$/owner/ src/a");
        drop(paused);
        draft.agent.read(finish).has("state", "completed");
        assert_eq!(draft.writ.workspace.read("src/a"), lines(&[(3, "agent"), (18, "owner")]), "{point}");
        assert_eq!(draft.writ.workspace.read("src/0"), "first\n");
    }
}

fn two_drafts_share_a_workspace_and_the_second_is_checked_with_the_first() {
    let writ = Writ::start();
    fill(&writ.workspace);
    writ.grant(&job("", "").replace(&format!("id = '{JOB}'"), "id = 'other'"));
    let mut draft = Draft::of(writ, &job("", ""));
    draft.agent.start("other").ok();
    draft.ok("echo LEFT > src/left");
    let other =
        |draft: &mut Draft, line: &str| draft.agent.step("other", "shell", json!({ "command": line })).ok();
    other(&mut draft, "test ! -e src/left; echo RIGHT > src/right");
    draft.agent.verify(JOB).has("passed", true);
    draft.agent.verify("other").has("passed", true);

    let paused = draft.writ.pause_at("commit.begun");
    let first = draft.agent.send("work_finish", json!({ "job": JOB }));
    paused.wait();
    let second = draft.agent.send("work_finish", json!({ "job": "other" }));
    draft.agent.status("other").ok();
    drop(paused);
    draft.agent.read(first).has("state", "completed");
    draft.agent.read(second).refused("proof_missing");
    other(&mut draft, "echo fine > src/right");
    draft.agent.finish("other").has("state", "completed");
    assert_eq!(["src/left", "src/right"].map(|path| draft.writ.workspace.read(path)), ["LEFT\n", "fine\n"]);
}

fn a_draft_does_not_land_while_another_job_holds_the_workspace() {
    let mut draft = Draft::new();
    draft.writ.grant(&format!("id = 'direct'\nworkspace = '.'\n{CHECK}"));
    draft.agent.start("direct").ok();
    draft.ok("echo new > src/new");
    draft.verify_and_finish().refused("busy").says("direct");
    draft.writ.run(&["release", "direct"]).ok();
    draft.agent.finish(JOB).has("state", "completed");
}

fn the_drafts_repository_is_private_also_in_a_linked_worktree() {
    for is_linked in [false, true] {
        let writ = Writ::start();
        fill(&writ.workspace);
        writ.workspace.write(".env", "TOKEN=1\n");
        commit_all(&writ);
        let place = if is_linked { writ.new_workspace("linked") } else { writ.workspace.clone() };
        if is_linked {
            writ.sh(&writ.workspace, "git worktree add -q -b side ../linked");
        }
        let history = writ.sh(&place, "git log --all --format=%s; git config core.bare").stdout;
        writ.grant_in(
            &place,
            &job("hide = ['.env']", "[steps.head]\nrun = ['git', 'log', '-1', '--format=%s']"),
        );
        let mut draft = Draft { agent: writ.mcp(), writ };
        draft.agent.start(JOB).ok();

        assert_eq!(draft.ok("test ! -e .env; git status --short"), "");
        draft
            .run("git switch -qc feature; echo agent > src/b; git commit -qam 'by the agent'")
            .ok()
            .has("changed", json!(["src/b"]));
        draft.agent.step(JOB, "head", json!({})).has("output", "by the agent\n");
        draft
            .run("git config core.bare true; git config core.bare false; git config alias.x '!true'")
            .ok()
            .says("config");
        assert_eq!(draft.diff(), ["src/b"]);
        draft.land();
        assert_eq!(draft.writ.sh(&place, "git log --all --format=%s; git config core.bare").stdout, history);
        assert_eq!(
            draft.writ.sh(&place, "git status --short; git config alias.x || true").stdout,
            " M src/b\n"
        );
    }
}

fn a_draft_survives_a_restart_a_new_grant_and_expiry() {
    let mut draft = Draft::new();
    draft.ok("echo 1 > src/count; echo scratch > stays; echo gone > /tmp/gone");
    let go_on = |draft: &mut Draft, expected: &str| {
        let reply = draft
            .run("cat src/count stays; test ! -e /tmp/gone && echo $(($(cat src/count) + 1)) > src/count");
        reply
            .ok()
            .has("output", format!("{expected}\nscratch\n"))
            .says("earlier processes, /tmp and home are gone");
    };
    draft.writ.kill_all();
    draft.writ.restart();
    draft.agent.reconcile(JOB).has("state", "running");
    go_on(&mut draft, "1");
    draft.renew();
    go_on(&mut draft, "2");
    draft.writ.shift_clock(9 * 3600);
    draft.run("true").refused("grant_expired");
    assert_eq!(draft.diff(), ["src/count"]);
    draft.renew();
    draft.agent.start(JOB).ok();
    go_on(&mut draft, "3");
    draft.land();
    assert_eq!(draft.writ.workspace.read("src/count"), "4\n");
    assert!(!draft.writ.workspace.exists("stays"));
}

fn a_narrower_grant_takes_back_what_it_no_longer_allows() {
    let mut draft = Draft::new();
    draft.ok("echo new > src/new; echo new > tests/new");
    draft.writ.grant(&job("", "").replace("['src/**', 'tests/**']", "['src/**']"));
    draft.land();
    assert!(draft.writ.workspace.exists("src/new") && !draft.writ.workspace.exists("tests/new"));
}

fn a_new_grants_pins_hold_for_a_draft_that_is_carried_over() {
    let mut draft = Draft::new();
    draft.ok("echo agent > src/b; echo kept > src/kept");
    draft.writ.workspace.write("README", "reviewed\n");
    let show = "[steps.show]\nrun = ['cat', 'src/b', 'README', 'src/kept']";
    draft.writ.grant(&job("pin = ['src/b', 'README']", show));
    draft.agent.step(JOB, "show", json!({})).ok().has("output", "b\nreviewed\nkept\n");
    assert_eq!(draft.ok("cat src/b"), "b\n");
}

fn what_a_background_process_wrote_before_a_restart_lands() {
    let mut draft = Draft::new();
    draft.ok("(sleep 4244; echo late > src/late; sleep 4245) &");
    draft.writ.worker("4244").kill();
    draft.writ.worker("4245");
    draft.writ.restart();
    draft.agent.reconcile(JOB).has("state", "running");
    draft.agent.verify(JOB).has("passed", true);
    draft.run("true").says("This is a new shell");
    draft.land();
    assert_eq!(draft.writ.workspace.read("src/late"), "late\n");
}

fn a_draft_that_is_given_up_is_shown_until_its_retention_ends() {
    let mut draft = Draft::new();
    draft.ok("echo abandoned > src/b");
    draft.writ.run(&["release", JOB]).ok();
    let attempt = draft.report()["attempt"].as_str().unwrap().to_owned();
    draft.writ.run(&["undo", JOB]).fails("has not landed");
    draft.agent.start(JOB).ok();
    assert_eq!(draft.ok("cat src/b"), "b\n");
    draft.writ.run(&["diff", &attempt]).ok().says("+abandoned");

    let stores = draft.writ.layout.launcher_private().join("stores");
    let is_kept = || {
        stores.read_dir().unwrap().any(|store| store.unwrap().path().join("plans").join(&attempt).exists())
    };
    assert!(is_kept());
    draft.writ.shift_clock(400 * 86_400);
    eventually("the draft is deleted", || !is_kept());
}

fn a_landing_is_undone_by_path_and_around_later_edits() {
    let mut draft = Draft::new();
    draft.ok("sed -i s/^3$/agent/ src/a; echo agent > src/b; mkdir src/d; echo c > src/d/c");
    draft.land();
    let (writ, workspace) = (&draft.writ, &draft.writ.workspace);
    workspace.write("src/a", lines(&[(3, "agent"), (18, "owner")])).write("src/b", "owner\n");

    writ.run(&["undo", JOB]).fails("`src/b`");
    writ.run(&["undo", JOB, "src/a"]).ok().says("restored src/a");
    assert_eq!([workspace.read("src/a"), workspace.read("src/d/c")], [lines(&[(18, "owner")]), "c\n".into()]);
    writ.run(&["undo", JOB, "../src"]).fails("not a path inside the workspace");
    workspace.write("src/b", "agent\n");
    writ.run(&["undo", JOB]).ok();
    assert_eq!([workspace.read("src/a"), workspace.read("src/b")], [lines(&[(18, "owner")]), "b\n".into()]);
    assert!(!workspace.exists("src/d"));
}

fn a_job_file_with_a_wrong_shell_is_refused_with_its_line() {
    let cases = [
        ("[shell]", 2, "no workspace"),
        ("workspace = '.'\ndraft = false\n[shell]", 3, "always works on a draft"),
        ("workspace = '.'\n[shell]\nsecrets = { TOKEN = 't' }", 4, "gets no secret"),
        ("workspace = '.'\n[shell]\nsystem = true", 4, "named step"),
        ("workspace = '.'\n[shell]\nnet = ['no port']", 4, "`shell.net"),
        ("workspace = '.'\n[steps.shell]\nrun = ['true']\n[shell]", 5, "another name"),
    ];
    for (text, line, words) in cases {
        let faults = writ_protocol::jobfile::parse(format!("id = 'j'\n{text}").as_bytes()).unwrap_err();
        assert!(
            faults.iter().any(|fault| fault.line == line && fault.to_string().contains(words)),
            "{text}: {faults:?}"
        );
    }
    let earlier = writ_protocol::jobfile::parse(b"id = 'j'\n[steps.shell]\nrun = ['true']").unwrap().job;
    assert!(!earlier.shell && !earlier.draft);
}
