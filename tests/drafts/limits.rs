//! A command that asks for too much meets its limit with a clear result, and the draft is kept.

use crate::fixture::*;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_command_that_fills_its_disk_is_stopped,
        a_file_that_is_cut_short_meets_the_limit_though_others_free_space,
        a_background_process_that_fills_its_disk_is_stopped,
        a_command_that_fills_the_instances_disk_leaves_it_working,
        holes_and_links_count_at_the_size_of_their_copies,
        a_fork_bomb_is_stopped,
        a_memory_hog_is_stopped,
        a_flood_of_output_is_stopped,
        a_command_that_wants_a_terminal_fails_and_one_that_never_ends_times_out,
        a_workspace_larger_than_the_disk_limit_gets_no_draft,
        only_so_many_commands_run_at_once,
    ]
}

/// Runs `line` after an edit, and gives its result once that edit has been seen to land.
fn kept_through(writ: Writ, top: &str, rest: &str, line: &str) -> Reply {
    kept_in(&mut Draft::with(writ, top, rest), line)
}

fn kept_in(draft: &mut Draft, line: &str) -> Reply {
    draft.ok("echo kept > src/kept");
    let reply = draft.run(line);
    assert_eq!(draft.ok("cat src/kept"), "kept\n", "after {reply}");
    draft.land();
    assert_eq!(draft.diff(), ["src/kept"]);
    reply
}

const FILL: &str = "for n in $(seq 100000); do head -c 1M /dev/zero > src/$n || break; done";

fn a_command_that_fills_its_disk_is_stopped() {
    for line in [FILL, "cat /dev/zero > big", "cat /dev/zero > cache/big"] {
        let reply = kept_through(Writ::start(), "limits.disk = '8MiB'\ncache = ['cache']", "", line);
        reply
            .has("code", "limit_reached")
            .says("limit on disk")
            .says("The draft is as the last command left it");
    }
    kept_through(
        Writ::start(),
        "limits.disk = '8MiB'",
        "",
        "cat /dev/zero /dev/null > /tmp/big; test ! -s /tmp/big",
    )
    .says("/tmp");
}

fn a_file_that_is_cut_short_meets_the_limit_though_others_free_space() {
    let mut draft = Draft::with(Writ::start(), "limits.disk = '8MiB'\ncache = ['cache']", "");
    let ballast = draft.writ.new_workspace("elsewhere").path("ballast");
    std::fs::write(&ballast, vec![1; 16 << 20]).unwrap();
    // So many files make a count costly, and the next one is put off.
    draft.ok("cd cache; seq 9000 | xargs touch");
    std::fs::remove_file(ballast).unwrap();
    draft.run("cat /dev/zero > cache/big").has("code", "limit_reached").says("limit on disk");
}

fn a_background_process_that_fills_its_disk_is_stopped() {
    let mut draft = Draft::with(Writ::start(), "limits.disk = '8MiB'", "");
    draft.ok(&format!("echo kept > src/kept; sleep 4243 & (sleep 4242; {FILL}) &"));
    let other = draft.writ.worker("4243");
    draft.writ.worker("4242").kill();
    eventually("the shell has ended", || !other.is_alive());
    draft.run("ls src").has("output", "a\nb\nkept\n").says("met its limit on disk");
}

fn a_command_that_fills_the_instances_disk_leaves_it_working() {
    needs::root();
    on_an_ext4("128M", |writ, disk| {
        let mut draft = Draft::with(writ, "", "");
        kept_in(&mut draft, FILL).has("code", "limit_reached").says("limit on disk");
        draft.writ.stop();
        drop(disk);
    });
}

fn holes_and_links_count_at_the_size_of_their_copies() {
    let mut draft = Draft::with(Writ::start(), "limits.disk = '8MiB'", "");
    draft.ok("truncate -s 5M src/first");
    draft.run("ln src/first src/second").has("code", "limit_reached").says("limits.disk");
    draft.ok("rm src/first");
    assert_eq!(draft.diff(), ["src/second"]);
}

fn a_fork_bomb_is_stopped() {
    each_mode(|writ| {
        let reply = kept_through(
            writ,
            "limits.processes = 40",
            "timeout = '60s'",
            "bomb() { bomb | bomb & }; bomb; sleep 60 & wait",
        );
        reply.has("code", "limit_reached").says("limit on processes");
    });
}

fn a_memory_hog_is_stopped() {
    let reply = kept_through(Writ::start(), "limits.memory = '64MiB'", "", "tail /dev/zero");
    reply.has("code", "limit_reached").says("limit on memory");
}

fn a_flood_of_output_is_stopped() {
    let reply = kept_through(Writ::start(), "limits.output = '1MiB'", "", "yes");
    reply.has("code", "limit_reached").says("limit on output").has("output_bytes", 1 << 20);
}

fn a_command_that_wants_a_terminal_fails_and_one_that_never_ends_times_out() {
    kept_through(Writ::start(), "", "", "read line || read line < /dev/tty")
        .has("exit_code", 1)
        .says("/dev/tty");
    kept_through(Writ::start(), "", "timeout = '1s'", "echo begun; sleep 1000")
        .has("code", "limit_reached")
        .says("timeout")
        .says("begun");
}

fn a_workspace_larger_than_the_disk_limit_gets_no_draft() {
    let writ = Writ::start();
    fill(&writ.workspace);
    writ.workspace.write("large", vec![1; 2 << 20]);
    writ.grant(&job("limits.disk = '1MiB'", ""));
    let mut agent = writ.mcp();
    agent.start(JOB).refused("limit_reached").says("`cache` or `hide`");
    writ.grant(&job("limits.disk = '1MiB'\nhide = ['large']", ""));
    agent.start(JOB).ok();
    Draft { agent, writ }.ok("test -e README");
}

fn only_so_many_commands_run_at_once() {
    let mut draft = Draft::new();
    let call = json!({ "job": JOB, "step": "shell", "params": { "command": "sleep 1000" }, "wait": 0 });
    for _ in 0..32 {
        draft.agent.call("work_step", call.clone()).has("outcome", "running");
    }
    draft.run("true").refused("busy").says("32 commands");
    draft.agent.call("work_cancel", json!({ "job": JOB })).has("cancelled", true);
    draft.ok("true");
}
