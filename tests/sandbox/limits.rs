//! Limits, and that a session stays the same size however many steps it runs.

use crate::shell::{Shell, each_mode, probe};
use writ_testkit::{Test, Writ, eventually, json, tests};

pub fn tests() -> Vec<Test> {
    tests![
        endless_output_ends_at_its_limit,
        memory_and_processes_are_limited,
        a_deep_or_locked_tree_is_cleared_away,
        a_large_view_holds_up_no_stop_and_goes_after_the_next_start,
        steps_leave_no_descriptor_process_or_view_behind,
    ]
}

fn endless_output_ends_at_its_limit() {
    let mut shell = Shell::new(Writ::start(), "limits.output = '1MiB'", "");
    shell.run("yes | head -c 1048576").ok().has("output_bytes", 1 << 20);
    shell.run("yes").has("outcome", "failed").has("output_bytes", 1 << 20);
    assert_eq!(shell.last_end(), json!({ "limit": "output" }));
}

fn memory_and_processes_are_limited() {
    let (probe, tools) = probe();
    each_mode(|writ| {
        let mut shell =
            Shell::new(writ, &format!("{tools}\nlimits.memory = '64MiB'\nlimits.processes = 20"), "");
        for (action, within, beyond) in [("allocate", 16, 1024), ("children", 10, 40)] {
            shell.ok(&format!("{probe} {action} {within}"));
            shell.run(&format!("{probe} {action} {beyond}")).has("outcome", "failed");
        }
        // A cgroup counts temporary files as memory. Without one, their filesystem fills up.
        shell.run("head -c 100M /dev/zero > /tmp/large").has("code", "limit_reached").says("limits.memory");
    });
}

/// How many sandboxes have a directory.
fn views(writ: &Writ) -> usize {
    let inside = |path: std::path::PathBuf| path.read_dir().into_iter().flatten().flatten();
    let in_sessions =
        inside(writ.layout.launcher_private().join("views")).flat_map(|session| inside(session.path()));
    in_sessions.filter(|entry| !entry.file_name().to_string_lossy().starts_with("scratch-")).count()
}

fn a_deep_or_locked_tree_is_cleared_away() {
    let (probe, tools) = probe();
    each_mode(|writ| {
        let mut shell = Shell::new(writ, &tools, "");
        shell.run(&format!("mkdir -p a/b; echo > a/b/c; chmod 0 a/b a; {probe} nest 1500"));
        shell.ok("true");
        eventually("only the sandbox built ahead is left", || views(&shell.writ) == 1);
    });
}

fn a_large_view_holds_up_no_stop_and_goes_after_the_next_start() {
    let mut shell = Shell::new(Writ::start(), "", "");
    shell.send("seq 5000 | xargs touch; exec sleep 600");
    let writ = &shell.writ;
    eventually("the files are made", || writ.workers().iter().any(|it| it.argv() == ["sleep", "600"]));
    writ.stop();
    assert_eq!(views(writ), 1);
    writ.restart();
    eventually("the view is gone", || views(writ) == 0);
}

fn steps_leave_no_descriptor_process_or_view_behind() {
    let mut shell = Shell::new(Writ::start(), "write = ['**']\ncache = ['built']", "");
    let mut size_after = |steps| {
        for step in 0..steps {
            shell.ok(&format!("echo {step} > file"));
            shell.agent.verify("j").ok();
        }
        let writ = &shell.writ;
        eventually("one sandbox waits", || writ.workers().len() == 2 && views(writ) == 1);
        // An undumpable process shows its descriptors to root alone, and the size of their table to all.
        [writ.jailers(), writ.supervisors()].concat().iter().map(|it| it.status("FDSize")).collect::<Vec<_>>()
    };
    assert_eq!(size_after(2), size_after(40));
}
