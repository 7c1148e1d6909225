//! Files whose name, mode or times a step changes. Under root, the view does not copy their content.

use crate::job::{ID, Job, assert_discarded, in_both_modes};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    let mut tests = tests![
        each_of_many_files_in_a_directory_keeps_its_own_content,
        a_file_with_a_long_path_can_be_moved,
        touching_files_takes_no_space,
        a_source_that_someone_else_changes_is_a_conflict,
        a_touched_file_that_someone_else_changes_keeps_their_content,
        a_file_outside_write_is_judged_by_its_real_content,
        a_cache_keeps_a_renamed_file_after_the_real_one_has_gone,
    ];
    tests.extend(in_both_modes(
        module_path!(),
        "each_file_is_committed_with_its_content",
        each_file_has_its_content,
    ));
    tests
}

/// All are of one size, so that nothing but the content tells them apart.
const FILES: [&str; 5] = ["a", "b", "d/a", "d/b", "e/a"];
const LIST: &str = "find . -type f ! -name job.toml -printf '%p %m ' -exec cat {} ';' | sort";

fn furnish(writ: &Writ, settings: &str) -> Job {
    for name in FILES {
        writ.workspace.write(name, format!("{name:>5}\n"));
    }
    Job::start(writ, settings)
}

/// `touch -h` only sets the times. Plain `touch` opens the file for writing, which copies it.
fn each_file_has_its_content(writ: &Writ) {
    let mut job = furnish(writ, "write = ['**']");
    let before = writ.workspace.snapshot();
    for (number, line) in [
        "touch -h a; chmod 755 b",
        "chmod 755 a; echo more >>a; touch -h b; printf X 1<>b",
        "touch -h a; : >a; chmod 600 b; truncate -s 4 b",
        "mv a new; mv new newer; mv b d/new",
        "mv a swap; mv b a; mv swap b",
        "mv a b; mv d/a e/a",
        "mv a new; echo other >a",
        "mv a new; printf X 1<>new",
        "mv a new; mv new a; chmod 700 a",
        "ln a new; ln d/a e/new; rm d/a",
        "ln a d/new; printf X 1<>d/new",
        "mv d/a d/new; ln d/new e/new; mv e/new newer",
        "touch -h d/a; mv d/b d/new; mv d moved",
        "mv d moved; chmod 755 moved/a; mv moved/b out",
        "touch -h d/a e/a; mv d swap; mv e d; mv swap e",
        "mv d old; mkdir d; mv old/a d/b; mv old/b d/a; rmdir old",
        "mv d/a kept; rm -r d; mv kept d",
    ]
    .iter()
    .enumerate()
    {
        let reply = job.sh(&format!("{line}; {LIST} # {number}")).ok();
        assert_eq!(writ.sh(&writ.workspace, LIST).stdout, reply.text("output"), "{line}");
        writ.run(&["undo", reply.text("execution")]).ok();
        assert_eq!(writ.workspace.snapshot(), before, "{line}");
    }
}

/// The jailer is asked about a directory's files in batches, and about no link, directory or removed file.
fn each_of_many_files_in_a_directory_keeps_its_own_content() {
    let writ = Writ::start();
    writ.sh(&writ.workspace, "for n in $(seq 100 199); do echo $n >old$n; done");
    let mut job = Job::start(&writ, "write = ['**']");
    let change = "mv old$n moved$n; ln -s x link$n; echo $((n + 100)) >new$n";
    job.sh(&format!("for n in $(seq 100 199); do {change}; done; chmod 0 new*")).ok();
    for number in 100..200 {
        assert_eq!(writ.workspace.read(format!("moved{number}")), format!("{number}\n"));
        assert_eq!(writ.workspace.read(format!("new{number}")), format!("{}\n", number + 100));
        assert!(!writ.workspace.exists(format!("old{number}")));
    }
}

fn a_file_with_a_long_path_can_be_moved() {
    let writ = Writ::start();
    let deep = format!("{0}/{0}", "x".repeat(200));
    for name in ["a", "b", "d/c"] {
        writ.workspace.write(format!("{deep}/{name}"), name);
    }
    let mut job = Job::start(&writ, "write = ['**']");
    job.sh(&format!("mv {deep}/a a")).ok();
    for name in ["b", "d"] {
        job.step("file.move", json!({ "from": format!("{deep}/{name}"), "to": name })).ok();
    }
    assert_eq!(["a", "b", "d/c"].map(|name| writ.workspace.read(name)), ["a", "b", "d/c"]);
    assert_eq!(writ.workspace.path(deep).read_dir().unwrap().count(), 0);
}

fn touching_files_takes_no_space() {
    needs::root();
    let writ = Writ::start();
    for name in ["x", "y", "z"] {
        writ.workspace.write(name, name.repeat(3 << 20));
    }
    let mut job = Job::start(&writ, "write = ['**']\nlimits.disk = '8MiB'");
    job.sh("touch -h x y z").ok().has("changed", json!([]));
    job.sh("for name in x y z; do echo >>$name; done").has("code", "limit_reached");
}

fn a_source_that_someone_else_changes_is_a_conflict() {
    needs::root();
    let writ = Writ::start();
    let mut job = furnish(&writ, "write = ['**']");
    for (line, meanwhile) in [
        ("ln a new", "echo equal >a"),
        ("mv a new", "echo much longer >a"),
        ("chmod 755 b", "echo equal >b"),
        ("ln d/a new", "rm d/a"),
        ("ln d/b new", "rm d/b; ln -s ../b d/b"),
    ] {
        let reply = job.sh_while(&writ, line, || drop(writ.sh(&writ.workspace, meanwhile)));
        reply.has("code", "conflict");
        assert!(!writ.workspace.exists("new"), "{line}");
    }
}

fn a_touched_file_that_someone_else_changes_keeps_their_content() {
    needs::root();
    let writ = Writ::start();
    let mut job = furnish(&writ, "write = ['**']");
    job.sh_while(&writ, "touch -h a", || drop(writ.sh(&writ.workspace, "echo equal >a"))).ok();
    assert_eq!(writ.workspace.read("a"), "equal\n");
}

fn a_file_outside_write_is_judged_by_its_real_content() {
    let writ = Writ::start();
    let mut job = furnish(&writ, "write = ['e/**']");
    job.sh("touch -h a; ln b e/new; mv d/a d/b").ok();
    assert_discarded(&writ, &[("d/a", ""), ("d/b", "")]);
    assert_eq!(["e/new", "d/b"].map(|name| writ.workspace.read(name)), ["    b\n", "  d/b\n"]);
    writ.run(&["diff", ID]).ok().says("+    b");
}

fn a_cache_keeps_a_renamed_file_after_the_real_one_has_gone() {
    let writ = Writ::start();
    let mut job = furnish(&writ, "cache = ['d']");
    job.sh("mv d/a d/new").ok();
    writ.sh(&writ.workspace, "rm d/a");
    job.sh("cat d/new").ok().says("d/a");
}
