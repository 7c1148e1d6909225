//! Caches: kept between steps, never committed, and never newer than the truth.

use crate::shell::{Shell, each_mode};
use writ_testkit::{Test, Writ, json, needs, tests};

pub fn tests() -> Vec<Test> {
    tests![
        a_cache_starts_from_what_is_there_persists_and_is_never_committed,
        checks_have_their_own_caches_unless_they_share,
        a_check_that_lacks_what_a_step_installed_names_share_cache,
        the_owners_update_replaces_what_steps_wrote_in_its_place,
        a_build_from_a_discarded_edit_does_not_pass_for_the_real_source,
        a_cache_opens_no_directory_that_is_closed_to_the_owner,
        a_cache_whose_step_was_lost_starts_afresh,
        a_link_in_a_view_leads_no_cache_elsewhere,
        a_link_that_a_step_leaves_above_a_cache_does_not_lock_the_job_out,
    ]
}

fn a_cache_starts_from_what_is_there_persists_and_is_never_committed() {
    each_mode(|writ| {
        let home = writ.home(writ.operator);
        home.write("kit/cache/seed", "1").chmod("kit/cache/seed", 0o600);
        writ.workspace.write("built/seed", "2");
        let top = "write = ['**']\ntools = ['~/kit']\ncache = ['~/kit/cache', '~/kit/new', '~/.none/x', 'built', 'deep/er/x']";
        let mut shell = Shell::new(writ, top, "");
        let before = (home.snapshot(), shell.writ.workspace.snapshot());
        let files = "~/kit/cache/seed built/seed ~/kit/new/a ~/.none/x/a deep/er/x/a";
        let wrote = shell.run(&format!("printf . | tee -a {files}")).ok();
        wrote.has("changed", json!([])).has("discarded", json!([]));
        shell.writ.restart();
        shell.agent.reconcile("j").ok();
        assert_eq!(shell.ok(&format!("cat {files}")), "1.2....");
        assert_eq!((home.snapshot(), shell.writ.workspace.snapshot()), before);
    });
}

fn a_link_that_a_step_leaves_above_a_cache_does_not_lock_the_job_out() {
    needs::root();
    let mut shell = Shell::new(Writ::start(), "cache = ['a', 'a/b/c']", "");
    shell.ok("mv a/b a/x && ln -s x a/b");
    let call = shell.send("true");
    shell.agent.read(call).says("symbolic links");
    shell.ok("test ! -L a/b");
}

fn a_link_in_a_view_leads_no_cache_elsewhere() {
    each_mode(|writ| {
        let mut shell = Shell::new(writ, "cache = ['built']", "");
        let built = shell.writ.pause_at("worker.built");
        let call = shell.send("test ! -L built");
        built.wait();
        let inside = |path: std::path::PathBuf| path.read_dir().unwrap().map(|entry| entry.unwrap().path());
        let sandboxes = inside(shell.writ.layout.launcher_private().join("views")).flat_map(inside);
        let upper = sandboxes.map(|sandbox| sandbox.join("workspace")).find(|upper| upper.exists());
        std::os::unix::fs::symlink("/tmp", upper.unwrap().join("built")).unwrap();
        drop(built);
        shell.agent.read(call).says("symbolic links");
        shell.ok("test ! -L built");
    });
}

fn checks_have_their_own_caches_unless_they_share() {
    let check =
        |name| format!("[checks.{name}]\nrun = ['sh', '-c', 'echo {name} >> built/log; cat built/log']\n");
    let rest = format!("{}{}share_cache = true", check("own"), check("shared"));
    let mut shell = Shell::new(Writ::start(), "cache = ['built']", &rest);
    shell.ok("echo step > built/log");
    for (check, log, warm) in
        [("own", "own\n", false), ("own", "own\nown\n", true), ("shared", "step\nshared\n", true)]
    {
        let evidence = &shell.agent.call("work_verify", json!({ "job": "j", "check": check, "wait": 110 }))["evidence"]
            [0];
        assert_eq!((&evidence["output"], &evidence["cache_warm"]), (&json!(log), &json!(warm)));
    }
}

fn a_check_that_lacks_what_a_step_installed_names_share_cache() {
    let build = "mkdir -p built/debug/$(mktemp -u XXXXXX) venv/lib/python3/site-packages; touch built/debug/.cargo-lock";
    let check = |name| format!("[checks.{name}]\nrun = ['sh', '-c', '{build}; cat node_modules/a/index']\n");
    let rest = format!("{}{}share_cache = true", check("own"), check("shared"));
    let mut shell = Shell::new(Writ::start(), "cache = ['node_modules', 'built', 'venv']", &rest);
    let verify = |shell: &mut Shell, check| {
        shell.agent.call("work_verify", json!({ "job": "j", "check": check, "wait": 110 }))["evidence"][0]
            .clone()
    };
    shell.ok(build);
    let unrelated = verify(&mut shell, "own");
    assert_eq!((&unrelated["passed"], unrelated.get("warnings")), (&json!(false), None));

    shell.ok("mkdir node_modules/a; echo 1 > node_modules/a/index");
    let why = verify(&mut shell, "own")["warnings"].to_string();
    assert!(why.contains("share_cache") && why.contains("node_modules") && !why.contains("built"), "{why}");
    shell.ok("mkdir venv/lib/python3/site-packages/six");
    assert!(verify(&mut shell, "own")["warnings"].to_string().contains("site-packages/six"));
    assert_eq!(verify(&mut shell, "shared")["passed"], true);
    shell.writ.workspace.write("node_modules/a/index", "2");
    assert_eq!(verify(&mut shell, "own")["passed"], true);
}

fn the_owners_update_replaces_what_steps_wrote_in_its_place() {
    let (edit, install) = ("echo step > m/a/lib/index", "mkdir -p m/b/lib; echo step > m/b/lib/index");
    // What a step does, what the owner does afterwards, and what the packages `a` and `b` then hold.
    let cases = [
        (edit, "echo new > m/a/lib/index; touch -d 2001-01-01 m/a/lib/index", "new\n"),
        (edit, "rm -r m/a", ""),
        (edit, "rm -r m", ""),
        (edit, "mv m was; mv ready m", "ready\n"),
        ("rm -r m/a", "echo new > m/a/lib/index", "new\n"),
        (install, "mkdir -p m/b/lib; echo new > m/b/lib/index", "old\nnew\n"),
        (install, "echo new > m/a/lib/index", "new\nstep\n"),
    ];
    each_mode(|writ| {
        let mut shell = Shell::new(writ, "cache = ['m']", "");
        let workspace = shell.writ.workspace.clone();
        for (step, owner, expected) in cases {
            shell.ok("rm -rf m/*");
            shell.writ.sh(&workspace, "rm -rf was ready; mkdir -p m; rm -rf m/*");
            shell.ok("true");
            workspace.write("m/a/lib/index", "old\n").write("ready/a/lib/index", "ready\n");
            let read = "cat m/a/lib/index m/b/lib/index 2>/dev/null || true";
            assert_eq!(shell.ok(read), "old\n");
            let written = shell.ok(&format!("{step}; {read}"));
            assert_eq!(shell.ok(read), written, "{step}");
            shell.writ.sh(&workspace, owner);
            assert_eq!(shell.ok(read), expected, "{step}, then {owner}");
        }
        shell.ok(edit);
        workspace.write("m/a/lib/index", "last");
        let read = shell.agent.step("j", "file.read", json!({ "path": "m/a/lib/index" }));
        read.ok().says("last").says("has changed");
    });
}

/// Like make and cargo, it builds only when the source is newer.
const BUILD: &str = "if [ ! -e built/out ] || [ source -nt built/out ]; then echo building; cp source built/out; fi; cat built/out";

fn a_build_from_a_discarded_edit_does_not_pass_for_the_real_source() {
    let edits = [
        ("", "echo passing > source", ""),
        ("write = ['source']", "echo passing > source", "; false"),
        ("write = ['source']", "cp source /tmp/was; echo passing > source", "; cat /tmp/was > source"),
    ];
    for (write, edit, then) in edits {
        let writ = Writ::start();
        writ.workspace.write("source", "failing\n");
        let mut shell = Shell::new(writ, &format!("cache = ['built']\n{write}"), "");
        shell.run(&format!("echo kept > built/other; {edit}; {BUILD}{then}")).says("passing");
        // A step that builds nothing must not use up the warning.
        shell.run("true").ok().has("discarded", json!([]));
        assert_eq!(shell.ok(&format!("sleep .05; {BUILD}")), "building\nfailing\n");
        assert_eq!(shell.ok(&format!("{BUILD} built/other")), "failing\nkept\n");
    }
}

fn a_cache_opens_no_directory_that_is_closed_to_the_owner() {
    needs::root();
    let writ = Writ::start();
    for name in ["one", "two"] {
        let closed = writ.workspace_of(writ.stranger(), &format!("workspace/{name}"));
        closed.write("file", "secret").chmod(".", 0o700);
    }
    writ.workspace.write("two/inner/file", "secret");
    let mut shell = Shell::new(writ, "cache = ['one', 'two/inner']", "");
    assert_eq!(shell.ok("cat one/file two/inner/file 2>/dev/null || true"), "");
}

fn a_cache_whose_step_was_lost_starts_afresh() {
    let mut shell = Shell::new(Writ::start(), "cache = ['built']", "");
    let id = shell.send("echo > built/out; exec sleep 600");
    shell.writ.worker("600");
    shell.writ.supervisors().into_iter().for_each(|it| shell.writ.kill(it));
    shell.agent.read(id).has("outcome", "failed");
    assert_eq!(shell.ok("ls built"), "");
}
