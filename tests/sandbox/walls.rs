//! What a step cannot do. Each test shows too that the same action works without the wall.

use crate::shell::{Shell, each_mode, is_through_the_shell, job, probe, system_program, through_the_shell};
use nix::mount::{MsFlags, mount};
use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use writ_testkit::{Run, Setup, Test, Writ, in_own_mounts, json, needs, tests};

pub fn tests() -> Vec<Test> {
    let mut tests = tests![
        a_step_reads_nothing_outside_its_view,
        a_step_writes_to_no_real_file,
        a_step_reaches_none_of_the_machines_ports_or_sockets,
        a_socket_or_fifo_of_software_in_opt_leads_nowhere,
        a_granted_socket_is_reached_and_only_by_its_step,
        seccomp_denies_what_namespaces_allow,
        landlock_denies_what_namespaces_allow,
        landlock_keeps_a_system_step_out_of_other_processes_of_its_uid,
        a_step_has_no_privilege_and_inherits_nothing,
        the_receipt_lists_the_walls,
        hidden_paths_in_tools_caches_and_system_directories_stay_hidden,
        an_absolute_pattern_hides_in_the_workspace_and_a_link_into_it_is_refused,
        each_job_has_a_uid_of_its_own_that_survives_a_restart,
        the_agent_cannot_signal_a_worker,
        a_system_step_shares_processes_and_network_and_leaves_no_process,
        a_user_step_runs_as_that_user_and_still_changes_files_only_by_commit,
    ];
    tests.extend(through_the_shell![
        a_step_reads_nothing_outside_its_view,
        a_step_writes_to_no_real_file,
        a_step_reaches_none_of_the_machines_ports_or_sockets,
        seccomp_denies_what_namespaces_allow,
        landlock_denies_what_namespaces_allow,
        a_step_has_no_privilege_and_inherits_nothing,
        the_receipt_lists_the_walls,
        hidden_paths_in_tools_caches_and_system_directories_stay_hidden,
        an_absolute_pattern_hides_in_the_workspace_and_a_link_into_it_is_refused,
        each_job_has_a_uid_of_its_own_that_survives_a_restart,
        the_agent_cannot_signal_a_worker,
    ]);
    tests
}

fn a_step_reads_nothing_outside_its_view() {
    each_mode(|writ| {
        writ.new_workspace("outside").write("file", "secret");
        let file = writ.scratch.join("outside/file").display().to_string();
        writ.workspace.symlink("link", &file);
        let ways = [file.clone(), "../outside/file".into(), "link".into(), format!("/proc/self/root{file}")];
        ways.iter().for_each(|path| drop(writ.sh(&writ.workspace, &format!("cat {path}")).says("secret")));
        let mut shell = Shell::new(writ, "", "");
        ways.iter().for_each(|path| shell.fails(&format!("cat {path}"), "No such file"));
        for private in ["environ", "mem", "maps", "root/etc/passwd", "fd/0"] {
            shell.fails(&format!("cat /proc/1/{private}"), "Permission denied");
        }
    });
}

fn a_step_writes_to_no_real_file() {
    each_mode(|writ| {
        let tool = writ.new_workspace("tool");
        tool.write("file", "old").chmod("file", 0o666).chmod(".", 0o777);
        writ.workspace.write("file", "old").symlink("link", tool.path("file"));
        let mut shell = Shell::new(writ, &format!("tools = [{:?}]", tool.root), "");
        let attempts =
            ["echo > link", "echo > ../tool/new", "rm ../tool/file", "chmod 0 link", "echo > /usr/new"];
        attempts.iter().for_each(|line| shell.fails(line, "Read-only"));
        shell.run("echo new > file").ok().has("discarded", json!(["file"]));
        assert_eq!([tool.read("file"), shell.writ.workspace.read("file")], ["old", "old"]);
        shell.writ.sh(&shell.writ.workspace, "echo > link; echo > ../tool/new");
    });
}

fn a_step_reaches_none_of_the_machines_ports_or_sockets() {
    let (probe, _) = probe();
    each_mode(|writ| {
        let (tool, name) = (writ.new_workspace("tool"), writ_ipc::random::id('t'));
        let port = TcpListener::bind("127.0.0.1:0").unwrap();
        let _abstract = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
        let paths = [writ.scratch.join("s"), writ.workspace.path("s"), tool.path("s")];
        let _sockets = paths.each_ref().map(|it| writ_ipc::socket::listen(it).unwrap());
        writ.sh(&tool, "mkfifo -m 666 fifo");
        let _reader = std::fs::File::options().read(true).write(true).open(tool.path("fifo")).unwrap();

        let mut ways = vec![format!("tcp {}", port.local_addr().unwrap().port()), format!("unix @{name}")];
        ways.extend(paths.iter().map(|it| format!("unix {}", it.display())));
        ways.push(format!("fifo {}", tool.path("fifo").display()));
        let mut shell =
            Shell::new(writ, &format!("tools = [{:?}, {:?}]", tool.root, writ_testkit::tools()), "");
        for way in ways {
            shell.writ.sh(&shell.writ.workspace, &format!("{probe} {way}"));
            shell.run(&format!("{probe} {way}")).has("exit_code", 1);
        }
    });
}

fn a_socket_or_fifo_of_software_in_opt_leads_nowhere() {
    needs::root();
    let (probe, tools) = probe();
    in_own_mounts(|| {
        const NONE: Option<&str> = None;
        let writ = Setup::default().stopped();
        let opt = writ.workspace_of(0, "opt");
        mount(Some(&opt.root), "/opt", NONE, MsFlags::MS_BIND, NONE).unwrap();
        let _socket = writ_ipc::socket::listen(&opt.path("s")).unwrap();
        writ.sh(&opt, "mkfifo -m 666 fifo");
        let _reader = std::fs::File::options().read(true).write(true).open(opt.path("fifo")).unwrap();
        writ.restart();
        let mut shell = Shell::new(writ, &format!("{tools}\ncache = ['/opt/new']"), "");
        assert_eq!(shell.ok("ls /opt"), "fifo\nnew\ns\n");
        for way in ["unix /opt/s", "fifo /opt/fifo"] {
            shell.writ.sh(&shell.writ.workspace, &format!("{probe} {way}"));
            shell.run(&format!("{probe} {way}")).has("exit_code", 1);
        }
    });
}

fn a_granted_socket_is_reached_and_only_by_its_step() {
    let (probe, tools) = probe();
    each_mode(|writ| {
        let place = writ.new_workspace("sockets");
        let _listeners =
            ["open", "own", "other"].map(|it| writ_ipc::socket::listen(&place.path(it)).unwrap());
        std::os::unix::fs::chown(place.path("own"), needs::is_root().then_some(writ.operator), None).unwrap();
        place.chmod("own", 0o600);
        let (open, own) = (place.path("open"), place.path("own"));
        let rest =
            format!("sockets = [{open:?}, {own:?}]\n[steps.plain]\nrun = [{probe:?}, 'unix', {open:?}]");
        let mut shell = Shell::new(writ, &tools, &rest);
        shell.ok(&format!("{probe} unix {}; {probe} unix {}", open.display(), own.display()));
        shell.fails(&format!("{probe} unix {}", place.path("other").display()), "No such file");
        shell.agent.step("j", "plain", json!({})).has("exit_code", 1);
    });
}

fn seccomp_denies_what_namespaces_allow() {
    let ((probe, tools), unshare) = (probe(), needs::program("unshare"));
    each_mode(|writ| {
        let mut shell = Shell::new(writ, &tools, "");
        for action in ["ptrace", "userns"] {
            let namespaces = ["--map-current-user", "--mount", "--pid", "--fork", "--net", "--ipc", "--uts"];
            let mut alone = shell.writ.command_as(shell.writ.operator, &unshare);
            alone
                .args(namespaces)
                .args(["sh", "-c", &format!("{probe} {action}; true")])
                .run()
                .ok()
                .says("ok");
            shell.fails(&format!("{probe} {action}"), "not permitted");
        }
    });
}

/// `test -w` asks the mounts and the modes, and not Landlock.
fn landlock_denies_what_namespaces_allow() {
    let mut shell = Shell::new(Setup { single_user: true, ..Setup::default() }.start(), "", "");
    for directory in ["/", "/dev", "/run"] {
        shell.ok(&format!("test -w {directory}"));
        shell.fails(&format!("mkdir {directory}/new"), "Permission denied");
    }
}

fn landlock_keeps_a_system_step_out_of_other_processes_of_its_uid() {
    needs::root();
    let mut shell = Shell::by_root(Writ::start(), "", "system = true");
    let uid = shell.ok("id -u").trim().parse().unwrap();
    let mut other =
        shell.writ.command_as(uid, "/bin/cat").stdin(std::process::Stdio::piped()).spawn().unwrap();
    let line = format!("cat /proc/{}/environ", other.id());
    shell.writ.command_as(uid, "/bin/sh").args(["-c", &line]).run().ok().says("WRIT_DIR");
    shell.fails(&line, "Permission denied");
    other.wait().unwrap();
}

fn a_step_has_no_privilege_and_inherits_nothing() {
    each_mode(|writ| {
        let mut shell = Shell::new(writ, "env = { A = 'job', B = 'job' }", "env = { B = 'step' }");
        let status = shell.ok("cat /proc/self/status");
        let field = |name| status.lines().find_map(|it| it.strip_prefix(name)).unwrap().trim();
        for set in ["CapInh:", "CapPrm:", "CapEff:", "CapBnd:", "CapAmb:", "SigBlk:"] {
            assert_eq!(field(set), "0000000000000000", "{set}");
        }
        // `posix_spawn` leaves the C library's own two signals ignored, and each program sets them up for itself.
        let of_the_c_library = if is_through_the_shell() { 0b11 << 31 } else { 0 };
        assert_eq!(u64::from_str_radix(field("SigIgn:"), 16).unwrap() & !of_the_c_library, 0);
        assert_eq!([field("NoNewPrivs:"), field("Seccomp:"), field("NSsid:")], ["1", "2", "2"]);
        assert!(shell.writ.setup.single_user || field("Groups:").is_empty());
        assert_eq!(
            shell.ok("ls /proc/self/fd | xargs; echo $A $B; env | grep -c WRIT_ || true"),
            "0 1 2 3\njob step\n0\n"
        );
    });
}

fn the_receipt_lists_the_walls() {
    let mut shell = Shell::new(Writ::start(), "", "");
    let uid = shell.ok("id -u");
    let walls = shell.writ.receipts().pop().unwrap()["ran"]["walls"].take();
    let landlock = format!("landlock:{}", writ_worker::landlock_abi().unwrap().min(10));
    let has = |wall: &str| walls.as_array().unwrap().iter().any(|it| it == wall);
    assert!(has("view") && has("seccomp") && has(&landlock), "{walls}");
    assert_eq!(has(&format!("uid:{}", uid.trim())), needs::is_root(), "{walls}");
}

fn hidden_paths_in_tools_caches_and_system_directories_stay_hidden() {
    each_mode(|writ| {
        let home = writ.home(writ.operator);
        home.write("tool/token", "secret")
            .write("tool/open", "1")
            .write("cache/a/key.pem", "secret")
            .write("cache/a/open", "2");
        let hide =
            "hide = ['~/tool/token', '~/tool/later', '~/cache/*/*.pem', '/etc/hosts', '/usr/share/doc']";
        let mut shell = Shell::new(writ, &format!("tools = ['~/tool']\ncache = ['~/cache']\n{hide}"), "");
        assert_eq!(
            shell.ok("cat ~/tool/* ~/cache/a/* /etc/hosts; ls -A /usr/share/doc 2>/dev/null || true"),
            "12"
        );
        home.write("tool/later", "secret");
        shell.ok("mv ~/cache/a ~/cache/b");
        assert_eq!(shell.ok("cat ~/tool/* ~/cache/*/*"), "12");
        assert_ne!(shell.writ.sh(&home, "cat /etc/hosts").stdout, "");
    });
}

fn an_absolute_pattern_hides_in_the_workspace_and_a_link_into_it_is_refused() {
    let writ = Writ::start();
    writ.workspace.write("conf/key", "secret").write("other", "secret");
    let home = writ.home(writ.operator);
    let hide = format!("hide = ['{}/work*/conf/key', '~/.netrc']", writ.scratch.display());
    let mut shell = Shell::new(writ, &hide, "");
    shell.fails("mv conf moved; cat moved/key", "No such file");
    home.symlink(".netrc", shell.writ.workspace.path("other"));
    shell.run("cat other").refused("invalid_job").says("relative to the workspace");
}

fn each_job_has_a_uid_of_its_own_that_survives_a_restart() {
    needs::root();
    let mut shell = Shell::new(Writ::start(), "", "");
    let first = shell.ok("id -u");
    shell.writ.grant_in(&shell.writ.new_workspace("other"), &job("", "").replace("'j'", "'k'"));
    shell.agent.start("k").ok();
    let (step, param) = if is_through_the_shell() { ("shell", "command") } else { ("sh", "line") };
    assert_ne!(shell.agent.step("k", step, json!({ param: "id -u" })).ok().text("output"), first);
    shell.writ.restart();
    shell.agent.reconcile("j").ok();
    assert_eq!(shell.ok("id -u"), first);
    let writ_protocol::instance::Users::Separate { first_worker, workers, .. } =
        shell.writ.layout.instance().unwrap().users
    else {
        panic!("not separate")
    };
    assert!((first_worker..first_worker + workers).contains(&first.trim().parse().unwrap()));
}

fn the_agent_cannot_signal_a_worker() {
    needs::root();
    let mut shell = Shell::new(Writ::start(), "", "");
    let id = shell.send("exec sleep 600");
    let (writ, worker) = (&shell.writ, shell.writ.worker("600"));
    let signal =
        |uid, pid: u32| writ.command_as(uid, "/bin/sh").args(["-c", &format!("kill -TERM {pid}")]).run();
    for process in [writ.jailers(), writ.supervisors(), writ.workers()].concat() {
        signal(writ.agent, process.pid).fails("not permitted");
    }
    assert!(worker.is_alive());
    signal(worker.uid().unwrap(), worker.pid).ok();
    shell.agent.read(id).has("outcome", "failed");
}

fn a_system_step_shares_processes_and_network_and_leaves_no_process() {
    needs::root();
    let ((probe, tools), port) = (probe(), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut shell = Shell::by_root(Writ::start(), &tools, "system = true");
    let (port, test) = (port.local_addr().unwrap().port(), std::process::id());
    shell.ok(&format!("{probe} tcp {port}; test -d /proc/{test}; test $(id -u) != 0"));
    let left = shell.ok("(setsid sh -c 'sleep 600 & echo $!; wait' &) | head -n1");
    assert!(writ_testkit::process::Process::find(left.trim().parse().unwrap()).is_none());
    shell.fails(&format!("{probe} userns"), "not permitted");
}

fn a_user_step_runs_as_that_user_and_still_changes_files_only_by_commit() {
    needs::root();
    system_program("stat");
    let writ = Writ::start();
    writ.workspace.write("in", "old").write("out", "old");
    let (instance, test) = (writ.layout.root().display().to_string(), std::process::id());
    let mut shell = Shell::by_root(writ, "write = ['in', 'new']", "system = true\nuser = 'root'");
    assert_eq!(shell.ok("whoami; grep CapEff /proc/self/status"), "root\nCapEff:\t00000000000004eb\n");
    shell.run("echo new | tee in out new").ok().has("discarded", json!(["out"]));
    let owners = shell.writ.sh(&shell.writ.workspace, "cat in out; stat -c %u in new").stdout;
    assert_eq!(owners, format!("new\nold{0}\n{0}\n", shell.writ.operator));
    shell.fails(&format!("cat {instance}/instance.json"), "No such file");
    shell.fails(&format!("cat /proc/{test}/root{instance}/instance.json"), "Permission denied");
    shell.fails("echo > /etc/new", "Read-only");
}
