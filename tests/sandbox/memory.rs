//! The memory limit: what it lets run, what it ends, and what the review says of it.

use crate::shell::{Shell, each_mode, job, probe, system_program};
use writ_testkit::{Test, Writ, json, needs, tests};

pub fn tests() -> Vec<Test> {
    tests![
        sanitizers_run_and_are_held_to_the_limit,
        a_jvm_sizes_its_heap_by_the_limit,
        the_review_promises_a_limit_for_the_step_only_where_that_holds,
        a_step_that_runs_as_root_is_held_to_its_processes,
    ]
}

/// Fills as many MiB as its argument says. With no argument, it writes past the end of a block.
const FILL: &str = r#"#include <stdlib.h>
#include <string.h>
int main(int count, char **words) {
    if (count < 2) ((volatile char *)malloc(8))[8] = 1;
    for (int left = atoi(words[1]); left > 0; left--) memset(malloc(1 << 20), 1, 1 << 20);
    return 0;
}
"#;

fn sanitizers_run_and_are_held_to_the_limit() {
    system_program("gcc");
    each_mode(|writ| {
        writ.workspace.write("fill.c", FILL);
        let mut shell = Shell::new(writ, "cache = ['built']\nlimits.memory = '256MiB'", "");
        for kind in ["address", "thread"] {
            shell.ok(&format!("gcc -fsanitize={kind} -o built/{kind} fill.c"));
            // An older sanitizer cannot cope with all the randomness of a newer kernel's addresses.
            assert_eq!(shell.ok(&format!("setarch -R built/{kind} 4")), "");
            shell.run(&format!("setarch -R built/{kind} 1024")).has("code", "limit_reached");
            assert_eq!(shell.last_end(), json!({ "limit": "memory" }));
        }
        shell.fails("setarch -R built/address", "heap-buffer-overflow");
    });
}

fn a_jvm_sizes_its_heap_by_the_limit() {
    system_program("java");
    let mut shell = Shell::new(Writ::start(), "limits.memory = '256MiB'", "");
    let mut heap = |options: &str| {
        let flags = shell.ok(&format!("java {options} -XX:+PrintFlagsFinal -version | grep ' MaxHeapSize'"));
        let value = flags.lines().last().unwrap().split_whitespace().nth(3).unwrap();
        value.parse::<u64>().unwrap() >> 20
    };
    assert_eq!((heap(""), heap("-Xmx200m")), (128, 200));
}

fn the_review_promises_a_limit_for_the_step_only_where_that_holds() {
    let (probe, tools) = probe();
    each_mode(|writ| {
        let top = format!("{tools}\nlimits.memory = '128MiB'");
        let file = writ.workspace.job_file(&job(&top, ""));
        let review = writ.run(&["prepare", file.to_str().unwrap()]).ok().stdout;
        let row = review.lines().find(|line| line.contains("128 MiB memory")).unwrap().trim().to_owned();
        let mut shell = Shell::new(writ, &top, "");
        // Each of the four holds its memory until all have theirs.
        let together =
            shell.run(&format!("{probe} hold 60 {probe} hold 60 {probe} hold 60 {probe} hold 60 /bin/true"));
        assert!(row.starts_with(if together["ok"] == true { "each process" } else { "each step" }), "{row}");
        shell.run(&format!("{probe} hold 200 /bin/sleep 600")).has("code", "limit_reached");
    });
}

/// The kernel does not hold root to `RLIMIT_NPROC`.
fn a_step_that_runs_as_root_is_held_to_its_processes() {
    needs::root();
    let step = "system = true\nuser = 'root'\ntimeout = '1m'";
    let mut shell = Shell::by_root(Writ::start(), "limits.processes = 20", step);
    shell.ok("for n in $(seq 5); do sleep .3 & done; wait");
    shell.run("for n in $(seq 40); do sleep 600 & done; wait");
    assert_eq!(shell.last_end(), json!({ "limit": "processes" }));
}
