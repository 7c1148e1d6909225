//! `writ up`, and the roles as a service manager starts them.

use crate::fixture::*;
use rustix::process::Signal;
use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use writ_ipc::Layout;
use writ_testkit::process::Process;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        up_stops_on_sigterm_and_reopens_the_same_instance,
        single_user_mode_says_that_it_is_no_boundary,
        a_second_up_is_refused_and_one_straight_after_a_kill_works,
        up_ends_with_its_broker_or_launcher_and_outlives_its_issuer,
        the_agent_is_whoever_ran_sudo_and_more_can_be_added,
        it_works_from_a_directory_that_only_root_can_enter,
        a_directory_that_others_could_tamper_with_is_refused,
        the_refusal_of_a_group_writable_directory_gives_the_command_that_mends_it,
        wrong_options_and_a_directory_in_use_change_nothing,
        no_role_holds_the_operators_terminal_and_ctrl_c_stops_them_all,
        roles_report_to_a_service_manager_and_shed_its_environment,
    ]
}

/// A process that is stopped with the test.
struct Started(Child);

impl Started {
    #[track_caller]
    fn up(command: &mut Command) -> Self {
        let mut up = Self(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
        let mut line = String::new();
        BufReader::new(up.0.stdout.take().unwrap()).read_line(&mut line).unwrap();
        assert!(line.starts_with("ready"), "{}", up.stop().1);
        up
    }

    /// The exit status and standard error.
    fn stop(&mut self) -> (Option<i32>, String) {
        if self.0.try_wait().unwrap().is_none() {
            Process::find(self.0.id()).inspect(|process| process.signal(Signal::TERM));
        }
        let stderr = self.0.stderr.take().map(|pipe| std::io::read_to_string(pipe).unwrap());
        (self.0.wait().unwrap().code(), stderr.unwrap_or_default())
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        self.stop();
    }
}

fn up_in(writ: &Writ, dir: &Path, options: &[&str]) -> Command {
    let mut up = writ.writ_as(writ.owner(), &["up", "--dir"]);
    up.arg(dir).args(options);
    up
}

fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn up_stops_on_sigterm_and_reopens_the_same_instance() {
    let writ = Writ::start();
    assert!(writ.stdout().contains(&format!("export WRIT_DIR={}", writ.layout.root().display())));
    writ.grant(JOB);
    let before = (writ.layout.instance().unwrap(), writ.layout.issuer_keys().unwrap());
    let processes = writ.processes();
    writ.up().signal(Signal::TERM);
    assert_eq!(eventually_some("up ends", || writ.exit_status()).code(), Some(0));
    eventually("all its processes have ended", || !processes.iter().any(|process| process.is_alive()));
    writ.run(&["status"]).fails("writ up --dir");

    writ.restart();
    assert_eq!((writ.layout.instance().unwrap(), writ.layout.issuer_keys().unwrap()), before);
    writ.mcp().start("j").ok();
}

fn single_user_mode_says_that_it_is_no_boundary() {
    let writ = Setup { single_user: true, ..Setup::default() }.start();
    assert!(writ.stderr().contains("no boundary") && writ.stdout().contains("single-user"));
    assert_eq!(writ.run(&["status"]).ok().stdout.matches("no boundary").count(), 1);
    writ.grant(JOB);
    let mut agent = writ.mcp();
    agent.start("j").ok();
    agent.step("j", "mark", json!({})).ok();
    assert_eq!(writ.receipts()[0]["single_user"], true);
    writ.run(&["agents", "add", "12345"]).fails("single-user");
}

fn a_second_up_is_refused_and_one_straight_after_a_kill_works() {
    let writ = Writ::start();
    writ.up_command().run().fails("already running");
    writ.run(&["status"]).ok();

    let processes = writ.processes();
    writ.up().signal(Signal::KILL);
    let _again = Started::up(&mut writ.up_command());
    writ.run(&["status"]).ok();
    eventually("the first one's processes have ended", || {
        !processes.iter().any(|process| process.is_alive())
    });
}

fn up_ends_with_its_broker_or_launcher_and_outlives_its_issuer() {
    let writ = Writ::start();
    writ.grant(JOB);
    writ.kill(writ.issuer());
    eventually("up warns", || writ.stderr().contains("the issuer ended"));
    writ.mcp().start("j").ok();
    writ.authorize(writ.operator, &writ.workspace.path("j.toml"), true).fails("issuer_unavailable");

    for victim in [Writ::broker, Writ::launcher] {
        writ.restart();
        writ.kill(victim(&writ));
        assert_eq!(eventually_some("up ends", || writ.exit_status()).code(), Some(1));
    }
}

fn the_agent_is_whoever_ran_sudo_and_more_can_be_added() {
    needs::root();
    let writ = Setup::default().stopped();
    let agents =
        |dir: &Path| Layout::new(dir).instance().unwrap().agents.iter().map(|it| it.uid).collect::<Vec<_>>();
    let (dir, second) = (writ.layout.root(), writ.stranger());
    let (_, stderr) = Started::up(up_in(&writ, dir, &[]).env("SUDO_UID", writ.agent.to_string())).stop();
    assert_eq!((agents(dir), stderr.as_str()), (vec![writ.agent], ""));
    Started::up(&mut up_in(&writ, dir, &["--agent", &second.to_string()]));
    Started::up(&mut up_in(&writ, dir, &[]));
    assert_eq!(agents(dir), [writ.agent, second]);

    let roots = writ.scratch.join("new/deep");
    let (_, stderr) = Started::up(&mut up_in(&writ, &roots, &[])).stop();
    assert!(agents(&roots) == [0] && stderr.contains("root is an agent"), "{stderr}");
    writ.run_as(writ.agent, &["up"]).fails("sudo");
}

fn it_works_from_a_directory_that_only_root_can_enter() {
    needs::root();
    let writ = Setup::default().stopped();
    let closed = writ.workspace_of(0, "closed");
    writ.sh(&closed, "chmod 700 . && cp \"$(command -v writ)\" .");
    let dir = closed.path("instance");
    let _up = Started::up(writ.command_as(0, closed.path("writ")).arg("up").env("WRIT_DIR", &dir));

    let project = writ.workspace_of(0, "closed/project");
    project.job_file(JOB);
    let whole_job = r#"export WRIT_DIR=../instance
        digest=$(writ prepare j.toml --out ../p --json | grep -o 'sha256:[0-9a-f]*' | tail -n 1)
        writ authorize --preview ../p --digest "$digest"
        writ call work_start '{"job":"j"}'
        writ call work_step '{"job":"j","step":"mark"}'"#;
    writ.sh(&project, whole_job);
    assert!(project.exists("ran"));
}

fn a_directory_that_others_could_tamper_with_is_refused() {
    let writ = Writ::start();
    writ.stop();
    let (dir, file) = (writ.layout.root(), writ.layout.instance_file());
    for (path, open, closed) in [(dir, 0o777, 0o755), (&file, 0o666, 0o644), (&writ.scratch, 0o777, 0o755)] {
        chmod(path, open);
        writ.up_command().run().fails(&format!("{} is writable by others", path.display()));
        writ.run_as(writ.owner(), &["broker"]).fails("writable by others");
        chmod(path, closed);
    }
    // Version 2, then tag, permissions and id: the owner, one more user, the group, the mask, the rest.
    let entries: [(u32, u32, u32); 5] = [(1, 7, !0), (2, 7, 12345), (4, 5, !0), (16, 7, !0), (32, 5, !0)];
    let words =
        [2].into_iter().chain(entries.into_iter().flat_map(|(tag, allowed, id)| [tag | allowed << 16, id]));
    let (name, acl): (_, Vec<u8>) = ("system.posix_acl_access", words.flat_map(u32::to_le_bytes).collect());
    rustix::fs::setxattr(dir, name, &acl, rustix::fs::XattrFlags::empty()).unwrap();
    writ.up_command().run().fails("writable by others");
    rustix::fs::removexattr(dir, name).unwrap();
    chmod(dir, 0o755);

    if needs::is_root() {
        let theirs = writ.workspace_of(writ.agent, "theirs");
        up_in(&writ, &theirs.path("below"), &[]).run().fails(&format!("belongs to uid {}", writ.agent));
        up_in(&writ, &theirs.root, &[]).run().fails(&format!("belongs to uid {}", writ.agent));
        assert!(theirs.snapshot().is_empty());
    }
    writ.restart();
}

fn the_refusal_of_a_group_writable_directory_gives_the_command_that_mends_it() {
    needs::root();
    let writ = Setup { single_user: true, ..Setup::default() }.stopped();
    let home = writ.workspace_of(writ.owner(), "my home");
    home.mkdir(".local").chmod(".local", 0o775);
    std::os::unix::fs::chown(home.path(".local"), None, Some(writ.stranger())).unwrap();
    let mut up = up_in(&writ, &home.path(".local/state/writ"), &[]);
    let command = format!("chmod go-w '{}'", home.path(".local").display());
    up.run().fails(&format!("Run `{command}`"));
    writ.sh(&home, &command);
    Started::up(&mut up);
}

fn wrong_options_and_a_directory_in_use_change_nothing() {
    let writ = Setup::default().stopped();
    let place = writ.workspace_of(writ.owner(), "place");
    place.write("notes.txt", "mine");
    let before = place.snapshot();
    up_in(&writ, &place.root, &[]).run().fails("holds other files");
    up_in(&writ, &place.path("new"), &["--agent", "no-such-user"]).run().fails("no user `no-such-user`");
    up_in(&writ, &place.path("new"), &["--approvers", "2"]).run().fails("2 approvers");
    assert_eq!(place.snapshot(), before);
}

fn no_role_holds_the_operators_terminal_and_ctrl_c_stops_them_all() {
    needs::root();
    let writ = Setup::default().stopped();
    let mut terminal = writ.terminal_as(0, exe(), &["up"]);
    terminal.expect("ready");
    let holds_a_terminal = |process: &Process| {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", process.pid)).unwrap().flatten();
        descriptors.filter_map(|it| fs::read_link(it.path()).ok()).any(|path| path.starts_with("/dev/pts"))
    };
    let roles = terminal.process().descendants();
    assert!(holds_a_terminal(&terminal.process()) && roles.len() >= 3);
    assert!(!roles.iter().any(holds_a_terminal));
    assert_eq!(terminal.press("\x03").wait(), Some(0));
    eventually("the roles have ended", || !roles.iter().any(|role| role.is_alive()));
}

fn roles_report_to_a_service_manager_and_shed_its_environment() {
    needs::root();
    let writ = Writ::start();
    writ.stop();
    let socket = writ.scratch.join("notify");
    let manager = UnixDatagram::bind(&socket).unwrap();
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    chmod(&socket, 0o666);

    let mut roles = Vec::new();
    for (role, uid) in [("issuer", writ.layout.instance().unwrap().issuer().uid), ("broker", 0)] {
        writ.run_as(writ.agent, &[role]).fails("must be started as root");
        let child =
            writ.writ_as(uid, &[role]).env("NOTIFY_SOCKET", &socket).env("CANARY", "1").spawn().unwrap();
        let started = roles.push_mut(Started(child));
        let mut message = [0; 64];
        let length = manager.recv(&mut message).unwrap();
        assert_eq!(&message[..length], b"READY=1\n");
        assert!(!fs::read_to_string(format!("/proc/{}/environ", started.0.id())).unwrap().contains("CANARY"));
    }
    writ.grant(JOB);
    let launcher = Process::find(roles[1].0.id()).unwrap().children()[0];
    assert!(
        !fs::read_to_string(format!("/proc/{}/environ", launcher.pid)).unwrap().contains("NOTIFY_SOCKET")
    );
    for role in &mut roles {
        assert_eq!(role.stop().0, Some(0));
    }
    eventually("the launcher ends", || !launcher.is_alive());
}
