//! The launcher by itself, with the test in the place of a broker that cannot be trusted.

use crate::direct::{Launcher, Session, run, sh, step};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;
use writ_protocol::Code;
use writ_protocol::envelope::Envelope;
use writ_protocol::grant::{GRACE, Grant, Trial};
use writ_protocol::job::{Check, Target};
use writ_protocol::keys::PrivateKey;
use writ_protocol::launch::{Reply, Request, Run, Settled, WhenStuck};
use writ_protocol::receipt::End;
use writ_testkit::process::Process;
use writ_testkit::{Setup, Test, eventually, json, needs, tests};

pub fn tests() -> Vec<Test> {
    tests![
        a_step_is_staged_and_changes_nothing_until_it_is_committed,
        the_same_holds_in_single_user_mode,
        a_plan_is_committed_only_under_its_grant_and_before_that_expires,
        an_altered_or_foreign_grant_opens_no_session,
        an_expired_grant_runs_only_its_cleanup_and_only_for_the_grace,
        expiry_ends_a_running_step_with_no_word_from_the_broker,
        parameters_are_checked_again,
        a_grant_reaches_no_path_that_one_of_its_approvers_cannot,
        no_grant_reaches_the_instance,
        a_kill_that_comes_while_the_sandbox_is_built_starts_nothing,
        nothing_starts_until_the_broker_says_go,
        a_grant_that_expires_before_the_go_starts_nothing,
        a_sandbox_that_fails_during_a_long_order_is_a_refusal,
        a_trial_keeps_one_view_stages_nothing_and_stays_inside,
        a_check_and_a_readback_commit_nothing,
        workers_end_with_a_kill_the_session_the_broker_or_the_launcher,
        the_notifier_runs_only_from_a_file_that_others_cannot_change,
    ]
}

fn stage_and_commit(setup: Setup) {
    let launcher = Launcher::start(setup);
    let workspace = launcher.writ.workspace.write("out/a", "old").write("b", "old");
    let mut session = launcher.open(&launcher.grant());
    let write = run(Target::Step("file.write".into()), json!({ "path": "out/a", "content": "newer\n" }));
    for (request, before, after) in
        [(sh("echo new | tee out/a b"), "old", "new\n"), (write, "new\n", "newer\n")]
    {
        let Request::Run(asked) = &request else { unreachable!() };
        let (ran, output) = session.ran(&request);
        assert!(ran.succeeded && !ran.left && ran.changes.len() == 1, "{ran:?} {output}");
        assert_eq!(workspace.read("out/a"), before);
        let reply = session.ask(&Request::Commit { execution: asked.execution.clone() });
        assert!(matches!(reply, Reply::Settled(Settled::Applied { .. })), "{reply:?}");
        assert_eq!([workspace.read("out/a"), workspace.read("b")], [after, "old"]);
    }
}

fn a_step_is_staged_and_changes_nothing_until_it_is_committed() {
    stage_and_commit(Setup::default());
}

fn a_plan_is_committed_only_under_its_grant_and_before_that_expires() {
    let launcher = Launcher::start(Setup::default());
    let workspace = launcher.writ.workspace.write("out/a", "old");
    let mut session = launcher.open(&launcher.grant());
    let step = sh("printf new > out/a");
    assert!(session.ran(&step).0.succeeded);
    let Request::Run(Run { execution, .. }) = step else { unreachable!() };
    let commit = Request::Commit { execution: execution.clone() };

    launcher.session().refuses(&commit, Code::InvalidRequest);
    launcher.open(&launcher.grant()).refuses(&commit, Code::GrantInvalid);
    launcher.writ.shift_clock(3600);
    session.refuses(&commit, Code::GrantExpired);
    assert_eq!(workspace.read("out/a"), "old");
    launcher.writ.shift_clock(-3600);
    session.ask(&commit);
    assert_eq!(workspace.read("out/a"), "new");

    // An undo needs no grant, and so it must not be a way to commit the changes again.
    launcher.writ.shift_clock(3600);
    let mut without_grant = launcher.session();
    without_grant.ask(&Request::Undo { execution: "undo".into(), plans: vec![execution], only: Vec::new() });
    without_grant.refuses(
        &Request::Undo { execution: "redo".into(), plans: vec!["undo".into()], only: Vec::new() },
        Code::Conflict,
    );
    without_grant.ask(&Request::Recover { execution: "undo".into(), when_stuck: WhenStuck::RollBack });
    assert_eq!(workspace.read("out/a"), "old");
}

fn the_same_holds_in_single_user_mode() {
    stage_and_commit(Setup { single_user: true, ..Setup::default() });
}

fn an_altered_or_foreign_grant_opens_no_session() {
    let launcher = Launcher::start(Setup::default());
    let changed = |change: fn(&mut Grant)| {
        let mut grant = launcher.grant();
        change(&mut grant);
        launcher.sign(&grant)
    };
    let wider = changed(|it| it.job.steps.get_mut("sh").unwrap().write = vec!["**".into()]);
    let forged = [
        (Envelope { payload: wider.payload, ..changed(|_| {}) }, "signature does not match"),
        (Envelope::seal(&launcher.grant(), &PrivateKey::from_seed(&[7; 32])), "key that is not in use"),
        (changed(|it| it.instance = "i-other".into()), "another instance"),
        (changed(|it| it.job.agent.uid += 1), "agent that this instance does not have"),
        (changed(|it| it.approvers.clear()), "nobody approved"),
        (changed(|it| it.job.steps.get_mut("sh").unwrap().action.reach.system = true), "root can grant"),
    ];
    for (grant, why) in forged {
        let mut session = launcher.session();
        let message = session.refuses(&Request::Open { grant }, Code::GrantInvalid);
        assert!(message.contains(why), "{message}");
        session.refuses(&sh("true"), Code::InvalidRequest);
    }
    let mut session = launcher.open(&launcher.grant());
    session.refuses(&Request::Open { grant: changed(|_| {}) }, Code::InvalidRequest);
    assert!(session.ran(&sh("true")).0.succeeded);
}

fn an_expired_grant_runs_only_its_cleanup_and_only_for_the_grace() {
    let launcher = Launcher::start(Setup::default());
    let mut grant = launcher.grant();
    grant.job.steps.insert("tidy".into(), step("/bin/true", &[]));
    grant.job.on_failure.push("tidy".into());
    let tidy = run(Target::Step("tidy".into()), json!({}));
    launcher.writ.shift_clock(3600);
    let mut session = launcher.open(&grant);
    session.refuses(&sh("true"), Code::GrantExpired);
    assert!(session.ran(&tidy).0.succeeded);
    launcher.writ.shift_clock(GRACE as i64);
    session.refuses(&tidy, Code::GrantExpired);
}

/// Returns once the step has a process in the background, with both of its sleepers.
fn start_sleeping(launcher: &Launcher, session: &mut Session) -> Vec<Process> {
    session.send(&sh("setsid sleep 600 & echo started; sleep 600"));
    assert!(matches!(session.next(), Some(Reply::Output(_))));
    let all = || Process::find(launcher.process.id()).unwrap().descendants();
    let sleepers = || all().into_iter().filter(|it| it.argv() == ["sleep", "600"]).collect::<Vec<_>>();
    eventually("both sleep", || sleepers().len() == 2);
    sleepers()
}

fn expiry_ends_a_running_step_with_no_word_from_the_broker() {
    let launcher = Launcher::start(Setup::default());
    let mut session = launcher.open(&launcher.grant());
    let sleepers = start_sleeping(&launcher, &mut session);
    launcher.writ.shift_clock(3600);
    assert_eq!(session.outcome().0.end, End::Killed);
    assert!(!sleepers.iter().any(|it| it.is_alive()));
}

fn parameters_are_checked_again() {
    let launcher = Launcher::start(Setup::default());
    let mut session = launcher.open(&launcher.grant());
    let step = |name: &str, params| run(Target::Step(name.into()), params);
    session.refuses(&step("sh", json!({ "line": "-i" })), Code::InvalidParams);
    session.refuses(&step("sh", json!({ "line": "true", "more": 1 })), Code::InvalidParams);
    session.refuses(&step("file.read", json!({ "path": "../x" })), Code::PathDenied);
    session.refuses(&step("other", json!({})), Code::UnknownStep);
}

fn a_grant_reaches_no_path_that_one_of_its_approvers_cannot() {
    needs::root();
    let launcher = Launcher::start(Setup::default());
    let writ = &launcher.writ;
    let private = writ.workspace_of(writ.stranger(), "private");
    private.write("open/file", "secret").chmod(".", 0o700);
    let _listener = writ_ipc::socket::listen(&private.path("socket")).unwrap();
    let name = |path| vec![private.path(path).display().to_string()];
    let mut grants = [launcher.grant(), launcher.grant(), launcher.grant()];
    grants[0].job.tools = name("open");
    grants[1].job.cache = name("open");
    grants[2].job.steps.get_mut("sh").unwrap().action.reach.sockets = name("socket");
    let look = sh(&format!("cd {} && (cat open/file || test -S socket)", private.root.display()));
    for mut grant in grants {
        for approvers in [vec![writ.operator], vec![0, writ.operator]] {
            grant.approvers = approvers;
            assert!(launcher.open(&grant).refuses(&look, Code::NotPermitted).contains("out of reach"));
        }
        grant.approvers = vec![0];
        let (ran, output) = launcher.open(&grant).ran(&look);
        assert!(ran.succeeded, "{ran:?} {output}");
    }

    // What the approver can enter, but not read, stays unreadable as a cache and as a tool.
    private.chmod(".", 0o755).chmod("open/file", 0o600);
    let mut grants = [launcher.grant(), launcher.grant()];
    (grants[0].job.tools, grants[1].job.cache) = (name("open"), name("open"));
    for grant in grants {
        assert!(launcher.open(&grant).ran(&look).1.contains("Permission denied"));
    }
}

fn no_grant_reaches_the_instance() {
    let launcher = Launcher::start(Setup::default());
    let (writ, name) = (&launcher.writ, |path: &std::path::Path| vec![path.display().to_string()]);
    let _listener = writ_ipc::socket::listen(&writ.layout.root().join("test.sock")).unwrap();
    let grant = || Grant { approvers: vec![0], ..launcher.grant() };
    let workspace_at = |path| {
        let mut grant = grant();
        grant.job.workspace.as_mut().unwrap().root = writ_workspace::survey::directory(path).unwrap();
        grant
    };
    for workspace in [&writ.scratch, writ.layout.root()] {
        let open = Request::Open { grant: launcher.sign(&workspace_at(workspace)) };
        assert!(launcher.session().refuses(&open, Code::NotPermitted).contains("writ's own directory"));
    }
    let mut grants = [grant(), grant(), grant(), grant()];
    grants[0].job.tools = name(&writ.layout.issuer_public());
    grants[1].job.cache = name(&writ.layout.issuer_private());
    (grants[2].job.cache, grants[2].job.workspace) = (name(&writ.scratch), None);
    grants[2].job.steps.get_mut("sh").unwrap().write.clear();
    grants[3].job.steps.get_mut("sh").unwrap().action.reach.sockets =
        name(&writ.layout.root().join("test.sock"));
    for grant in grants {
        assert!(
            launcher.open(&grant).refuses(&sh("true"), Code::NotPermitted).contains("writ's own directory")
        );
    }

    let mut around = grant();
    around.job.tools = name(&writ.scratch);
    let line = format!("cd {}; ls -d faults instance/* 2>/dev/null", writ.scratch.display());
    assert_eq!(launcher.open(&around).ran(&sh(&line)).1, "faults\n");
}

fn a_kill_that_comes_while_the_sandbox_is_built_starts_nothing() {
    let launcher = Launcher::start(Setup::default());
    let mut session = launcher.open(&launcher.grant());
    let (built, started) = (launcher.writ.pause_at("worker.built"), launcher.writ.pause_at("worker.started"));
    session.send(&sh("true"));
    built.wait();
    session.send(&Request::Kill);
    drop(built);
    assert_eq!((session.outcome().0.end, started.is_reached()), (End::Killed, false));
}

fn nothing_starts_until_the_broker_says_go() {
    let launcher = Launcher::start(Setup::default());
    let mut session = launcher.open(&launcher.grant());
    let (built, started) = (launcher.writ.pause_at("worker.built"), launcher.writ.pause_at("worker.started"));
    session.send_alone(&sh("echo ran; mkdir out; exec sleep 600"));
    built.wait();
    drop(built);
    std::thread::sleep(Duration::from_millis(300));
    let processes = Process::find(launcher.process.id()).unwrap().descendants();
    assert!(!started.is_reached() && processes.iter().all(|it| it.argv() != ["sleep", "600"]));
    session.send(&Request::Kill);
    let (ran, output) = session.outcome();
    assert_eq!((ran.end, ran.discarded_total, output.as_str()), (End::Killed, 0, ""));

    drop(started);
    session.send_alone(&sh("echo ran"));
    session.send(&Request::Go);
    assert_eq!(session.outcome().1, "ran\n");
}

fn a_grant_that_expires_before_the_go_starts_nothing() {
    let launcher = Launcher::start(Setup::default());
    let mut session = launcher.open(&launcher.grant());
    let (built, started) = (launcher.writ.pause_at("worker.built"), launcher.writ.pause_at("worker.started"));
    session.send_alone(&sh("true"));
    built.wait();
    launcher.writ.shift_clock(3600);
    drop(built);
    session.send(&Request::Go);
    assert_eq!((session.outcome().0.end, started.is_reached()), (End::Killed, false));
}

fn a_sandbox_that_fails_during_a_long_order_is_a_refusal() {
    let launcher = Launcher::start(Setup::default());
    let mut session = launcher.open(&launcher.grant());
    let built = launcher.writ.pause_at("worker.built");
    let params = json!({ "path": "out/long", "content": "x".repeat(1 << 20) });
    session.send(&run(Target::Step("file.write".into()), params));
    built.wait();
    // The jailer, the supervisor, `init`, and then the worker.
    let worker = *Process::find(launcher.process.id()).unwrap().descendants().last().unwrap();
    worker.kill();
    drop(built);
    assert!(matches!(session.next(), Some(Reply::Refused(it)) if it.code == Code::SandboxUnavailable));
    assert!(session.ran(&sh("true")).0.succeeded);
}

fn a_trial_keeps_one_view_stages_nothing_and_stays_inside() {
    let launcher = Launcher::start(Setup::default());
    let (effects, workspace) = (launcher.writ.effects(), launcher.writ.workspace.mkdir("out"));
    let mut grant = Grant { trial: Some(Trial { live: false }), ..launcher.grant() };
    let mut outside = step("/bin/true", &[]);
    outside.action.reach.sockets.push(effects.socket.display().to_string());
    grant.job.steps.insert("outside".into(), outside);
    let outside = run(Target::Step("outside".into()), json!({}));

    let mut session = launcher.open(&grant);
    let first = sh("echo 1 > out/a; echo 2 > b");
    let (ran, _) = session.ran(&first);
    assert_eq!((&*ran.changes[0].path, &*ran.discarded[0].path), ("out/a", "b"));
    assert_eq!(session.ran(&sh("cat out/a b")).1, "1\n2\n");
    let Request::Run(first) = first else { unreachable!() };
    session.ask(&Request::Commit { execution: first.execution });
    assert!(!workspace.exists("out/a"));
    session.refuses(&outside, Code::NotPermitted);

    grant.trial = Some(Trial { live: true });
    let mut session = launcher.open(&grant);
    assert!(session.ran(&outside).0.left);
    assert!(!session.ran(&sh("cat b")).0.succeeded);
}

fn a_check_and_a_readback_commit_nothing() {
    let launcher = Launcher::start(Setup::default());
    let effects = launcher.writ.effects();
    launcher.writ.workspace.mkdir("out");
    let (mut grant, writer) = (launcher.grant(), step("/bin/sh", &["-c", "echo x > out/a"]).action);
    let writ_protocol::job::Work::Run(command) = writer.work.clone() else { unreachable!() };
    grant.job.checks.insert("c".into(), Check { action: writer, ..Check::default() });
    let sh = grant.job.steps.get_mut("sh").unwrap();
    (sh.readback, sh.action.reach.sockets) = (Some(command), vec![effects.socket.display().to_string()]);

    let mut session = launcher.open(&grant);
    let (readback, _) = session.ran(&run(Target::Readback("sh".into()), json!({ "line": "true" })));
    let (check, _) = session.ran(&run(Target::Check("c".into()), json!({})));
    for ran in [&readback, &check] {
        assert!(ran.succeeded && ran.changes.is_empty() && ran.discarded[0].path == "out/a", "{ran:?}");
    }
    let Reply::Digests(now) = session.ask(&Request::Digest { checks: vec!["c".into()] }) else { panic!() };
    assert_eq!(check.inputs, Some((now["c"], now["c"])));
}

fn workers_end_with_a_kill_the_session_the_broker_or_the_launcher() {
    let ways: [fn(&mut Launcher, &mut Option<Session>); 5] = [
        |_, session| {
            let session = session.as_mut().unwrap();
            session.send(&Request::Kill);
            assert_eq!(session.outcome().0.end, End::Killed);
        },
        |_, session| *session = None,
        |launcher, _| launcher.control = None,
        |launcher, _| launcher.process.kill().unwrap(),
        |launcher, _| Process::find(launcher.process.id()).unwrap().children()[0].kill(),
    ];
    for end in ways {
        let mut launcher = Launcher::start(Setup::default());
        let mut session = Some(launcher.open(&launcher.grant()));
        let sleepers = start_sleeping(&launcher, session.as_mut().unwrap());
        end(&mut launcher, &mut session);
        eventually("the workers have ended", || !sleepers.iter().any(|it| it.is_alive()));
        drop(session);
        let views = launcher.writ.layout.launcher_private().join("views");
        eventually("no view is left", || views.read_dir().unwrap().next().is_none());
    }
}

fn the_notifier_runs_only_from_a_file_that_others_cannot_change() {
    let launcher = Launcher::start(Setup::default());
    let (mut job, file) = (launcher.grant().job, launcher.writ.layout.notifier_file());
    job.workspace = None;
    launcher.session().refuses(&Request::OpenNotifier, Code::GrantMissing);
    writ_ipc::files::write_json(&file, &json!({ "format": 1, "job": job }), 0o666).unwrap();
    launcher.session().refuses(&Request::OpenNotifier, Code::GrantMissing);

    std::fs::set_permissions(&file, std::fs::Permissions::from_mode(0o640)).unwrap();
    let mut session = launcher.session();
    assert!(matches!(session.ask(&Request::OpenNotifier), Reply::Done));
    assert_eq!(session.ran(&sh("echo told")).1, "told\n");
}
