//! Ordinary work that must need no configuration.

use crate::direct::{Launcher, sh};
use crate::shell::{Shell, each_mode, job, probe, system_program, through_the_shell};
use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use writ_protocol::Code;
use writ_testkit::{Setup, Test, Writ, eventually, in_own_mounts, json, needs, tests};

pub fn tests() -> Vec<Test> {
    let mut tests = tests![
        python_event_loops_shared_memory_terminals_and_servers_work,
        harmless_devices_work,
        the_terminal_is_dumb_unless_the_job_names_one,
        temporary_files_and_the_home_work_and_are_gone_afterwards,
        renames_work_across_directories_of_directories_and_over_files,
        proc_works_in_children_and_shows_only_the_step,
        git_reads_and_commits_with_no_settings_also_in_a_linked_worktree,
        a_secret_inside_the_tree_does_not_exist,
        no_process_outlives_its_step_or_its_timeout,
        a_tool_that_has_vanished_is_a_refusal_even_with_a_sandbox_waiting,
        tools_work_under_a_closed_home_which_stays_private_and_writable,
        a_path_parameter_is_right_from_a_cwd,
        a_program_or_cwd_that_is_missing_is_named,
        a_place_that_forbids_namespaces_gives_the_cause_and_the_remedy,
        a_filesystem_without_idmapped_mounts_gives_the_cause_and_the_remedy,
        node_go_and_java_run_under_the_default_limits,
    ];
    tests.extend(through_the_shell![
        python_event_loops_shared_memory_terminals_and_servers_work,
        harmless_devices_work,
        the_terminal_is_dumb_unless_the_job_names_one,
        renames_work_across_directories_of_directories_and_over_files,
        a_secret_inside_the_tree_does_not_exist,
        tools_work_under_a_closed_home_which_stays_private_and_writable,
        node_go_and_java_run_under_the_default_limits,
    ]);
    tests
}

fn python_event_loops_shared_memory_terminals_and_servers_work() {
    system_program("python3");
    let programs = [
        "import asyncio,time;asyncio.run(asyncio.to_thread(time.sleep,.1))",
        "import multiprocessing as m;m.Lock();m.Manager().shutdown()",
        "import os;a,b=os.openpty();os.write(a,b\"x\\n\");assert os.read(b,2)==b\"x\\n\";os.ttyname(b)",
        "import socket as s;l=s.create_server((\"127.0.0.1\",0));s.create_connection((\"localhost\",l.getsockname()[1]))",
        "import socket as s;s.gethostbyname(s.gethostname());s.if_nameindex()",
    ];
    each_mode(|writ| {
        let mut shell = Shell::new(writ, "", "");
        programs.iter().for_each(|program| drop(shell.ok(&format!("python3 -c '{program}'"))));
    });
}

fn harmless_devices_work() {
    system_program("bash");
    each_mode(|writ| {
        let line = "echo x >/dev/null; head -c8 /dev/urandom | wc -c; bash -c 'cat <(echo a)'; \
                    echo b >/dev/stdout; echo c >/dev/stderr; cat /dev/stdin";
        assert_eq!(Shell::new(writ, "", "").ok(line), "8\na\nb\nc\n");
    });
}

fn the_terminal_is_dumb_unless_the_job_names_one() {
    system_program("tput");
    for (top, expected) in [("", "dumb 80\n"), ("env.TERM = 'vt100'", "vt100 80\n")] {
        assert_eq!(Shell::new(Writ::start(), top, "").ok("width=$(tput cols); echo $TERM $width"), expected);
    }
}

fn temporary_files_and_the_home_work_and_are_gone_afterwards() {
    each_mode(|writ| {
        let home = writ.home(writ.operator);
        home.write("real", "");
        let mut shell = Shell::new(writ, "", "");
        let made = shell.ok(
            "ls -A ~; mktemp; mktemp -p /var/tmp; mktemp -p /dev/shm; mkdir -p ~/.cache/x; echo ~/.cache",
        );
        assert_eq!(made.lines().count(), 4, "{made}");
        assert!(made.ends_with(&format!("{}/.cache\n", home.root.display())), "{made}");
        for path in made.lines() {
            assert!(!fs::exists(path).unwrap(), "{path}");
            shell.ok(&format!("test ! -e {path}"));
        }
        assert_eq!(
            shell.ok("whoami; id -gn; getent passwd writ | cut -d: -f6"),
            format!("writ\nwrit\n{}\n", home.root.display())
        );
    });
}

/// `mv` would hide EXDEV by copying.
fn renames_work_across_directories_of_directories_and_over_files() {
    system_program("perl");
    each_mode(|writ| {
        writ.workspace.write("a/1", "one").write("b/2", "two").write("b/3", "three").write("old/4", "four");
        let mut shell = Shell::new(writ, "write = ['**']", "");
        let rename = |from, to| format!("perl -e 'rename \"{from}\", \"{to}\" or die $!'");
        shell.ok(&[
            rename("a/1", "b/1"),
            rename("b/2", "b/3"),
            "mkdir n; echo > n/5".into(),
            rename("n", "a/n"),
        ]
        .join(";"));
        let workspace = shell.writ.workspace.clone();
        assert_eq!(["b/1", "b/3", "a/n/5"].map(|it| workspace.read(it)), ["one", "two", "\n"]);
        // Without root, overlayfs cannot rename a directory that was there before.
        shell.ok(&if shell.writ.setup.single_user { "mv old b/new".into() } else { rename("old", "b/new") });
        assert_eq!((workspace.read("b/new/4").as_str(), workspace.exists("old")), ("four", false));
    });
}

fn proc_works_in_children_and_shows_only_the_step() {
    each_mode(|writ| {
        let mut shell = Shell::new(writ, "", "");
        assert!(shell.ok("sh -c 'cat /proc/self/maps; true'").contains("/cat"));
        assert_eq!(shell.ok("cd /proc; echo [0-9]*"), "1 2\n");
    });
}

fn git_reads_and_commits_with_no_settings_also_in_a_linked_worktree() {
    system_program("git");
    each_mode(|writ| {
        let main = writ.new_workspace("main");
        let (commit, linked) =
            ("git -c user.name=n -c user.email=n@x.invalid commit -q", writ.workspace.root.display());
        writ.sh(
            &main,
            &format!(
                "git init -q; echo 1 > a; git add a; {commit} -m one; git worktree add -q -b w {linked}"
            ),
        );
        let mut shell = Shell::new(writ, "", "write = ['a', '.git/**']");
        shell.run("git status --short -uno").ok().has("output", "").has("discarded", json!([]));
        shell.ok("echo 2 > a; git commit -qam two");
        let log = shell.writ.sh(&main, "git log -1 --format='%s %ae' w; git fsck");
        assert_eq!(
            log.stdout,
            format!("two {}@writ.invalid\n", shell.writ.layout.instance().unwrap().agents[0].name)
        );
    });
}

fn a_secret_inside_the_tree_does_not_exist() {
    each_mode(|writ| {
        writ.workspace
            .write("sub/.env", "secret")
            .write("sub/open", "open")
            .write("built/deep/.env", "secret");
        let mut shell = Shell::new(writ, "hide = ['**/.env']\ncache = ['built']", "");
        assert_eq!(shell.ok("ls -A sub"), "open\n");
        shell.fails("cat sub/.env", "No such file");
        shell.fails("mv sub moved; cat moved/.env", "No such file");
        shell.fails("cat built/deep/.env", "No such file");
    });
}

fn no_process_outlives_its_step_or_its_timeout() {
    each_mode(|writ| {
        let mut shell = Shell::new(
            writ,
            "",
            "[steps.slow]\nrun = ['sh', '-c', 'setsid sleep 600 & sleep 600']\ntimeout = '1s'",
        );
        let sleeping = |writ: &Writ| writ.workers().iter().any(|it| it.argv() == ["sleep", "600"]);
        shell.ok("setsid sleep 600 & while ! grep -q sleep /proc/$!/comm; do :; done");
        assert!(!sleeping(&shell.writ));
        shell.agent.step("j", "slow", json!({})).has("outcome", "failed");
        assert!(!sleeping(&shell.writ));
        assert_eq!(shell.writ.receipts().last().unwrap()["ran"]["end"], "timed_out");
    });
}

fn a_tool_that_has_vanished_is_a_refusal_even_with_a_sandbox_waiting() {
    each_mode(|writ| {
        let (tool, other) = (writ.new_workspace("tool"), writ.new_workspace("other"));
        tool.write("version", "1");
        let mut shell = Shell::new(writ, &format!("tools = [{:?}]", tool.root), "");
        let line = format!("cat {}", tool.path("version").display());
        assert_eq!(shell.ok(&line), "1");
        eventually("a sandbox waits", || shell.writ.workers().len() == 2);
        fs::remove_dir_all(&tool.root).unwrap();
        shell
            .run(&line)
            .refused("sandbox_unavailable")
            .says("does not exist")
            .says(tool.root.to_str().unwrap());
        std::os::unix::fs::symlink(&other.root, &tool.root).unwrap();
        shell.run(&line).refused("sandbox_unavailable").says("link");
        fs::remove_file(&tool.root).unwrap();
        tool.write("version", "2");
        assert_eq!(shell.ok(&line), "2");
    });
}

fn tools_work_under_a_closed_home_which_stays_private_and_writable() {
    each_mode(|writ| {
        let home = writ.home(writ.operator);
        home.script(".kit/bin/hello", "#!/bin/sh\necho hello")
            .write(".kit/token", "secret")
            .write("one", "1")
            .chmod(".", 0o700);
        let mut shell = Shell::new(writ, "tools = ['~/.kit/bin', '~/one']", "");
        assert_eq!(
            shell.ok("~/.kit/bin/hello; cat ~/one; echo > ~/.kit/lock; ls ~/.kit"),
            "hello\n1bin\nlock\n"
        );
        shell.fails("echo > ~/.kit/bin/hello", "Read-only");
    });
}

fn a_path_parameter_is_right_from_a_cwd() {
    let writ = Writ::start();
    writ.workspace.write("web/a", "inner").write("a", "outer");
    let mut shell = Shell::new(
        writ,
        "",
        "[steps.cat]\nrun = ['cat', '{file}']\nparams.file = { type = 'path' }\ncwd = 'web'",
    );
    for (file, content) in [("web/a", "inner"), ("a", "outer")] {
        shell.agent.step("j", "cat", json!({ "file": file })).ok().has("output", content);
    }
}

fn a_program_or_cwd_that_is_missing_is_named() {
    let writ = Writ::start();
    let (probe, _) = probe();
    let tool = writ.new_workspace("tool");
    tool.script("run", &format!("#!{probe}\n"));
    writ.workspace.mkdir("gone");
    let steps = format!("cwd = 'gone'\n[steps.script]\nrun = [{:?}]", tool.path("run"));
    let mut shell = Shell::new(writ, &format!("tools = [{:?}]", tool.root), &steps);
    shell.agent.step("j", "script", json!({})).refused("sandbox_unavailable").says("interpreter");
    shell.run("exit 127").has("exit_code", 127);
    fs::remove_dir(shell.writ.workspace.path("gone")).unwrap();
    shell.run("true").refused("not_found").says("cwd");
}

fn a_place_that_forbids_namespaces_gives_the_cause_and_the_remedy() {
    let (probe, _) = probe();
    let writ = Setup { single_user: true, ..Setup::default() }.start();
    writ.stop();
    let (control, theirs) = UnixStream::pair().unwrap();
    let mut contained = writ.command_as(writ.operator, probe);
    contained.arg("container").arg(writ_testkit::exe()).arg("launcher").stdin(OwnedFd::from(theirs));
    let launcher = Launcher { process: contained.spawn().unwrap(), control: Some(control), writ };
    let refusal = launcher.open(&launcher.grant()).refuses(&sh("true"), Code::SandboxUnavailable);
    assert!(refusal.contains("namespace wall") && refusal.contains("writ install"), "{refusal}");
}

fn a_filesystem_without_idmapped_mounts_gives_the_cause_and_the_remedy() {
    use rustix::mount::{self, MountFlags};
    needs::root();
    let writ = Setup::default().stopped();
    let reply = in_own_mounts(|| {
        mount::mount("ramfs", &writ.workspace.root, "ramfs", MountFlags::empty(), c"mode=755").unwrap();
        std::os::unix::fs::chown(&writ.workspace.root, Some(writ.operator), None).unwrap();
        writ.restart();
        writ.grant(&job("", ""));
        let mut agent = writ.mcp();
        agent.start("j").ok();
        let reply = agent.step("j", "sh", json!({ "line": "true" }));
        writ.stop();
        reply
    });
    reply.refused("sandbox_unavailable").says("idmapped mount").says("ext4");
}

fn node_go_and_java_run_under_the_default_limits() {
    let _ = ["node", "go", "java"].map(system_program);
    let writ = Writ::start();
    writ.workspace.write("m.go", "package main\nfunc main() { println(\"go\") }\n");
    writ.workspace
        .write("M.java", "class M { public static void main(String[] a) { System.out.println(\"java\"); } }");
    let line = "node -p 'require(\"os\").userInfo().username'; go run m.go; java M.java";
    assert_eq!(Shell::new(writ, "", "").ok(line), "writ\ngo\njava\n");
}
