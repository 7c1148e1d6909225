//! An agent in a container: a user and a mount namespace, with writ's socket and its executable mounted in.

use crate::hermes_terminal::{TOOLSETS, terminal};
use crate::package::{self, FILE, WRONG};
use crate::profile::{OLDER, Profile};
use crate::project::JOB;
use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        an_agent_in_a_container_is_known_by_its_uid_outside,
        from_a_user_namespace_only_the_agents_socket_is_trusted,
        an_instance_in_a_user_namespace_of_its_own_is_reached_from_there,
        root_that_is_no_agent_connects_nothing_through_a_socket_alone,
        hermes_connects_and_works_from_a_container,
    ]
}

/// As in Hermes's image, `uid` is 10000 inside. Of the instance, only `shared` is there, and the workspace is not.
/// The executable is `/mnt/writ`, and the instance is `/mnt/instance`.
fn contained(writ: &Writ, uid: u32, shared: &str, argv: &[impl AsRef<OsStr>]) -> Command {
    needs::root();
    let furnish = r#"set -e; exe=$1 instance=$2 shared=$3 workspace=$4; shift 4
        mount -t tmpfs none /mnt; touch /mnt/writ; mount --bind "$exe" /mnt/writ
        mkdir -p /mnt/instance/broker-public; [ -d "$instance/$shared" ] || touch "/mnt/instance/$shared"
        mount --bind -o ro "$instance/$shared" "/mnt/instance/$shared"
        mount -t tmpfs none "$instance"; mount -t tmpfs none "$workspace"; cd
        exec setpriv --inh-caps=-all --ambient-caps=-all "$@""#;
    let mut command = writ.command_as(uid, needs::program("unshare"));
    command.args([
        "--map-user=10000",
        "--map-group=10000",
        "--keep-caps",
        "--mount",
        "--pid",
        "--fork",
        "--kill-child",
    ]);
    command.args(["--mount-proc", "sh", "-c", furnish, "furnish"]).arg(writ.exe()).arg(writ.layout.root());
    command.arg(shared).arg(&writ.workspace.root).args(argv).env("WRIT_DIR", "/mnt/instance");
    command
}

fn an_agent_in_a_container_is_known_by_its_uid_outside() {
    let writ = package::granted();
    let read = ["/mnt/writ", "sh", JOB, "-c", &format!("cat {FILE}")];
    for shared in ["broker-public", "broker-public/agent.sock"] {
        contained(&writ, writ.agent, shared, &read).run().ok().says(WRONG);
    }
    let stranger = writ.stranger();
    let refused = contained(&writ, stranger, "broker-public", &read).run();
    assert_eq!(refused.says(&format!("uid {stranger} is not an agent")).code, Some(125));
    writ.stop();
    contained(&writ, writ.agent, "broker-public", &read)
        .run()
        .says("the machine that this socket is mounted from");
}

fn from_a_user_namespace_only_the_agents_socket_is_trusted() {
    needs::root();
    let writ = package::granted();
    let as_root_inside = |uid: u32, args: &[&str]| {
        writ.command_as(uid, needs::program("unshare"))
            .arg("--map-root-user")
            .arg(writ.exe())
            .args(args)
            .run()
    };
    as_root_inside(writ.agent, &["call", "work_list"]).ok().says(JOB);
    as_root_inside(writ.agent, &["connect", "pi", "--yes"]).ok();
    as_root_inside(writ.operator, &["status"]).fails("served by uid 65534");
    writ.run_as(writ.operator, &["status"]).ok();
}

fn hermes_connects_and_works_from_a_container() {
    let (offline, writ) = (OLDER.offline(), package::granted());
    let profile = Profile::new(&writ, OLDER, ".hermes", TOOLSETS);
    let connect = ["/mnt/writ", "connect", "hermes", "--yes", "--terminal", JOB];
    contained(&writ, writ.agent, "broker-public", &connect).run().ok();

    let outside = profile.command(&offline);
    let chat = [Path::new(outside.get_program()).to_str().unwrap(), "chat", "-Q", "-q", crate::host::PROMPT];
    let (mut host, mut turn) = profile.start(&mut contained(&writ, writ.agent, "broker-public", &chat));
    host.call(&mut turn, "read_file", json!({ "path": FILE })).says(WRONG);
    host.call(&mut turn, "write_file", json!({ "path": "idna/new.py", "content": "" }));
    terminal(&mut host, &mut turn, "ls idna").says("new.py");
    host.call(&mut turn, "mcp__writ__work_status", json!({ "job": JOB })).has("state", "running");
}

fn an_instance_in_a_user_namespace_of_its_own_is_reached_from_there() {
    let writ = Setup::default().stopped();
    let script = r#"export WRIT_DIR=$HOME/instance; writ up --dir "$WRIT_DIR" >/dev/null & trap 'kill $!; wait' EXIT
        until writ status >/dev/null 2>&1; do kill -0 $! || exit 1; sleep 0.1; done
        writ call work_list && writ connect pi --yes"#;
    let mut unshare = writ.command_as(writ.agent, needs::program("unshare"));
    unshare.args(["--map-user=1000", "--map-group=1000", "sh", "-c", script]).run().ok().says("Connected");
}

fn root_that_is_no_agent_connects_nothing_through_a_socket_alone() {
    needs::root();
    let writ = Writ::start();
    let (mounted, home) = (writ.workspace_of(0, "mounted"), writ.home(writ.agent));
    mounted.symlink("broker-public", writ.layout.broker_public());
    let connect = |uid| {
        let mut command = writ.writ_as(uid, &["connect", "pi", "--yes", "--home"]);
        command.arg(home.path("pi")).env("WRIT_DIR", &mounted.root).run()
    };
    connect(0).fails("not an agent");
    assert!(!home.exists("pi"));
    connect(writ.agent).ok();
}
