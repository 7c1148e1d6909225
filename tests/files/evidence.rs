//! No edit, however quiet, leaves evidence fresh or a pin standing.

use crate::job::{ID, Job};
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        every_kind_of_edit_makes_evidence_stale,
        a_write_through_a_mapping_that_stays_open_makes_evidence_stale,
        what_no_check_can_see_leaves_evidence_fresh,
        every_kind_of_edit_breaks_a_pin_and_is_named,
    ]
}

/// Each changes `d/a` or its directory. `../other/link` is a hard link to it.
const EDITS: [(&str, &str); 7] = [
    ("printf A >d/a; touch -r ../other/time d/a", "printf a >d/a"),
    ("printf A >../other/link", "printf a >d/a"),
    ("chmod +x d/a", "chmod -x d/a"),
    ("mv d/a d/b", "mv d/b d/a"),
    ("mkdir -p d/e/f; : >d/e/f/new", "rm -r d/e"),
    ("mv d ../other/d", "mv ../other/d d"),
    ("mv d/a ../other/a; ln -s ../../other/a d/a", "mv ../other/a d/a"),
];

fn furnish(writ: &Writ) {
    writ.new_workspace("other");
    writ.sh(&writ.workspace, "mkdir d; printf a >d/a; ln d/a ../other/link; touch -r d/a ../other/time");
}

fn every_kind_of_edit_makes_evidence_stale() {
    let writ = Writ::start();
    furnish(&writ);
    let mut job = Job::start(&writ, "");
    for (edit, mend) in EDITS {
        job.0.verify(ID).has("passed", true);
        writ.sh(&writ.workspace, edit);
        job.0.finish(ID).refused("proof_stale");
        writ.sh(&writ.workspace, mend);
    }
    job.0.verify(ID).has("passed", true);
    job.0.finish(ID).has("state", "completed");
}

/// Stores each byte that it reads into the start of a mapped file, and echoes it.
const MAPPER: &str = r#"#include <fcntl.h>
    #include <sys/mman.h>
    #include <unistd.h>
    int main(int argc, char **argv) {
        char byte, *map = mmap(0, 1, PROT_READ | PROT_WRITE, MAP_SHARED, open(argv[1], O_RDWR), 0);
        while (read(0, &byte, 1) == 1) *map = byte, write(1, "\n", 1);
    }"#;

fn a_write_through_a_mapping_that_stays_open_makes_evidence_stale() {
    let mapper = compile("mapper", MAPPER);
    // A small file is read again each time; a large one is flushed and remembered.
    for size in [1, 1 << 20] {
        let writ = Writ::start();
        writ.workspace.write("a", vec![b'a'; size]);
        let mut job = Job::start(&writ, "");
        let mut command = Command::new(&mapper);
        let mut child = command
            .arg(writ.workspace.path("a"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (mut input, mut echo) =
            (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()));
        let mut store = |byte: u8| {
            input.write_all(&[byte]).unwrap();
            echo.read_line(&mut String::new()).unwrap();
            assert_eq!(fs::read(writ.workspace.path("a")).unwrap()[0], byte);
        };
        store(b'b');
        let modified = writ.workspace.path("a").metadata().unwrap().modified().unwrap();
        eventually("the write is old enough to be remembered", || {
            modified.elapsed().is_ok_and(|it| it.as_millis() > 50)
        });
        job.0.verify(ID).has("passed", true);
        store(b'c');
        job.0.finish(ID).refused("proof_stale");
        drop(input);
        child.wait().unwrap();
    }
}

fn what_no_check_can_see_leaves_evidence_fresh() {
    let writ = Writ::start();
    writ.workspace.write("a", "a");
    let mut job = Job::start(&writ, "cache = ['target']\nhide = ['.env']");
    job.0.verify(ID).has("passed", true);
    writ.sh(&writ.workspace, "mkdir .git target; echo x | tee .git/index target/o .env; cp a b; mv b a");
    job.0.finish(ID).has("state", "completed");
}

fn every_kind_of_edit_breaks_a_pin_and_is_named() {
    let writ = Writ::start();
    furnish(&writ);
    let mut job = Job::start(&writ, "pin = ['d/**']");
    for (edit, mend) in EDITS {
        job.sh("true").ok();
        writ.sh(&writ.workspace, edit);
        job.sh("true").refused("pin_changed").says(if edit.contains("new") {
            "`d/e/f/new`"
        } else {
            "`d/a`"
        });
        writ.sh(&writ.workspace, mend);
    }
    job.sh("true").ok();
}
