//! The disk limit, on a filesystem that other programs use too.

use crate::shell::{Shell, each_mode, system_program};
use rustix::fs::{FallocateFlags, fallocate};
use rustix::process::Signal;
use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;
use writ_testkit::{Test, Writ, json, on_an_ext4, tests};

pub fn tests() -> Vec<Test> {
    tests![
        bytes_and_inodes_of_views_and_caches_are_limited,
        space_that_a_step_does_not_take_is_not_counted,
        a_disk_that_another_program_fills_is_not_blamed_on_the_step,
        files_hidden_in_a_socket_cannot_use_up_the_disk,
        files_that_only_a_thread_holds_cannot_use_up_the_disk,
        full_temporary_space_is_named_as_a_limit,
    ]
}

const JOB: &str = "write = ['out/**']\ncache = ['built']\nlimits.disk = '8MiB'";

/// Runs `work` while this process frees space in `directory` faster than a step here takes it.
fn while_freeing<T: Send>(directory: &Path, work: impl FnOnce() -> T + Send) -> T {
    let (ballast, mut size) = (File::create(directory.join("ballast")).unwrap(), 1_u64 << 30);
    fallocate(&ballast, FallocateFlags::empty(), 0, size).unwrap();
    std::thread::scope(|scope| {
        let work = scope.spawn(work);
        while !work.is_finished() {
            size = size.saturating_sub(4 << 20);
            ballast.set_len(size).unwrap();
            std::thread::sleep(Duration::from_millis(5));
        }
        work.join().unwrap()
    })
}

fn bytes_and_inodes_of_views_and_caches_are_limited() {
    let fill = |names: &str| format!("for name in {names}; do head -c 3M /dev/zero > $name; done");
    let too_much = [
        fill("built/c"),
        fill("built/a built/b built/c"),
        format!("mkdir out; {}", fill("out/a out/b built/c")),
        fill("a b c"),
        format!("mkdir built/x built/y; {}; chmod 0 built/x built/y", fill("built/x/a built/y/b built/c")),
        format!("mkdir out; {}; sleep 600", fill("out/a out/b out/c")),
        "exec head -c 9M /dev/zero > large".into(),
        "mkdir out; head -c 9M /dev/zero > out/cut || true".into(),
        "exec 3>a 4>b 5>c; rm a b c; for n in 3 4 5; do head -c 3M /dev/zero >&$n; done; sleep 600".into(),
        "seq 10100 | xargs touch; sleep 600".into(),
    ];
    each_mode(|writ| {
        let scratch = writ.scratch.clone();
        let mut shell = Shell::new(writ, JOB, "");
        shell.ok(&fill("built/a"));
        shell.ok(&fill("built/b"));
        for line in &too_much {
            while_freeing(&scratch, || shell.run(line))
                .has("code", "limit_reached")
                .has("changed", json!([]));
            assert_eq!(shell.last_end(), json!({ "limit": "disk" }), "{line}");
        }
        assert_eq!(shell.ok("ls built"), "");
    });
}

fn space_that_a_step_does_not_take_is_not_counted() {
    let mut shell = Shell::new(Writ::start(), JOB, "");
    shell.ok("head -c 5M /dev/zero > built/a; ln built/a built/b; truncate -s 7M built/sparse");
    shell.ok("rm built/*; for n in 1 2 3 4; do head -c 3M /dev/zero > built/a; done");
}

fn a_disk_that_another_program_fills_is_not_blamed_on_the_step() {
    on_an_ext4("128M", |writ, disk| {
        let mut shell = Shell::new(writ, JOB, "");
        let unmounted_first = disk;
        let call = shell.send("echo > built/a; sleep 600 || sleep 1");
        let waiting = shell.writ.worker("600");
        fs::write(unmounted_first.0.join("filler"), vec![1; 64 << 20]).unwrap();
        waiting.signal(Signal::TERM);
        shell.agent.read(call).ok();
    });
}

fn files_hidden_in_a_socket_cannot_use_up_the_disk() {
    system_program("python3");
    let program = "import socket, tempfile, time
ends = socket.socketpair()
for _ in range(8):
    with tempfile.TemporaryFile(dir='.') as file:
        file.write(bytes(3 << 20))
        socket.send_fds(ends[0], [b'x'], [file.fileno()])
time.sleep(600)";
    assert_meets_the_limit(program);
}

fn files_that_only_a_thread_holds_cannot_use_up_the_disk() {
    system_program("python3");
    let program = "import ctypes, tempfile, threading, time
def hold():
    CLOSE_RANGE, UNSHARE = 436, 2
    assert ctypes.CDLL(None).syscall(CLOSE_RANGE, 999, 999, UNSHARE) == 0
    files = [tempfile.TemporaryFile(dir='.') for _ in range(8)]
    for file in files:
        file.write(bytes(3 << 20))
    time.sleep(20)
threading.Thread(target=hold).start()";
    assert_meets_the_limit(program);
}

fn assert_meets_the_limit(program: &str) {
    on_an_ext4("128M", |writ, disk| {
        writ.workspace.write("hide.py", program);
        let mut shell = Shell::new(writ, JOB, "");
        let _unmounted_first = disk;
        shell.run("python3 hide.py").has("code", "limit_reached");
        assert_eq!(shell.last_end(), json!({ "limit": "disk" }));
    });
}

fn full_temporary_space_is_named_as_a_limit() {
    each_mode(|writ| {
        let mut shell = Shell::new(writ, JOB, "");
        for place in ["/tmp", "/var/tmp", "/dev/shm", "~"] {
            let fill = format!("for n in 1 2 3; do head -c 3M /dev/zero > {place}/$n; done");
            shell.run(&fill).has("code", "limit_reached").has("exit_code", 1).says("limits.disk");
        }
        shell.run("head -c 5M /dev/zero | tee /tmp/a > ~/b || true").ok().says("filled the 8 MiB");
        shell.run("head -c 5M /dev/zero > /tmp/a; false").has("code", "step_failed");
    });
}
