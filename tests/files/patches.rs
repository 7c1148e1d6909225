//! Where `file.patch` puts a change, and which files it takes a diff to mean.

use crate::job::{Job, in_both_modes};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    let mut tests = tests![
        stacked_anchors_lead_to_the_method_of_the_class_that_they_name,
        a_hunk_that_is_not_under_its_anchor_is_refused,
        hermes_hints_and_moves_do_what_they_do_in_hermes,
        gits_copies_and_renames_start_from_the_files_as_they_were,
        a_patch_for_a_link_leaves_its_target_alone,
    ];
    tests.extend(in_both_modes(module_path!(), "emptied_directories_go_and_hidden_files_stay", pruning));
    tests
}

const CLASSES: &str = "class A:\n    def m(self):\n        return 1\n\n    def a(self):\n        return 2\n\n\
                       class B:\n    def m(self):\n        return 1\n\n    def b(self):\n        return 3\n";

fn update(job: &mut Job, hunks: &str) -> Reply {
    job.step(
        "file.patch",
        json!({ "patch": format!("*** Begin Patch\n*** Update File: f\n{hunks}*** End Patch\n") }),
    )
}

/// The numbers of the lines that say `new`.
fn new_lines(writ: &Writ) -> Vec<usize> {
    (1..)
        .zip(writ.workspace.read("f").lines())
        .filter(|(_, line)| line.trim() == "new")
        .map(|(at, _)| at)
        .collect()
}

fn stacked_anchors_lead_to_the_method_of_the_class_that_they_name() {
    let writ = Writ::start();
    let mut job = Job::start(&writ, "write = ['**']");
    let change = "-        return 1\n+        new\n";
    let cases = [
        (format!("@@ class B:\n@@     def m(self):\n{change}"), vec![10]),
        (format!("@@ class A:\n@@ def m(self):\n{change}"), vec![3]),
        (format!("@@ class B\n@@ def m\n{change}"), vec![10]),
        (format!("@@ class B: @@\n@@ def m(self): @@\n{change}"), vec![10]),
        (format!("@@ class B: @@\n{change}"), vec![10]),
        (format!("@@ class B:\n@@\n{change}"), vec![10]),
        (
            format!("@@ class B:\n@@ def m(self):\n{change}@@ class A:\n@@ def m(self):\n{change}"),
            vec![3, 10],
        ),
        (format!("@@ class B:\n-        return 3\n+        new\n@@ class A:\n{change}"), vec![3, 13]),
        ("@@ class B:\n@@     def m(self):\n+        new\n".to_owned(), vec![10]),
        ("@@ class A:\n+    new\n".to_owned(), vec![2]),
    ];
    for (hunks, expected) in cases {
        writ.workspace.write("f", CLASSES);
        update(&mut job, &hunks).ok();
        assert_eq!(new_lines(&writ), expected, "{hunks}");
    }
    writ.workspace.write("f", "a\nx\nb\nx\n");
    update(&mut job, "@@ a\n-x\n+new\n*** End of File\n").ok();
    assert_eq!(new_lines(&writ), [4]);
}

fn a_hunk_that_is_not_under_its_anchor_is_refused() {
    let writ = Writ::start();
    writ.workspace.write("f", CLASSES);
    let mut job = Job::start(&writ, "write = ['**']");
    for (hunks, words) in [
        ("@@ class B:\n-        return 2\n+new\n", "belongs under `class B:`"),
        ("@@ class A:\n@@ def b(self):\n-        return 3\n+new\n", "not one line of `class A:`"),
        ("@@ class B:\n@@ def m(self):\n-        return 3\n+new\n", "belongs under `def m(self):`"),
        ("@@ class C:\n@@ def m(self):\n-        return 1\n+new\n", "`class C:`"),
        ("@@ class C:\n+new\n", "`class C:`"),
        ("@@ class C: @@\n+new\n", "`class C:`"),
        ("@@ def m(self): @@\n+new\n", "lines 2 and 9"),
        ("@@ -3 +3 @@ class B:\n-        return 1\n+new\n", "lines 3 and 10"),
    ] {
        update(&mut job, hunks).refused("conflict").says(words);
    }
    assert_eq!(writ.workspace.read("f"), CLASSES);
}

fn hermes_hints_and_moves_do_what_they_do_in_hermes() {
    let writ = Writ::start();
    let mut job = Job::start(&writ, "write = ['**']");
    for (hunks, expected) in [
        ("@@ class A: @@\n+    new\n", 2),
        ("@@ b(self) @@\n+        new\n", 13),
        ("@@\n+new\nclass B:\n", 8),
    ] {
        writ.workspace.write("f", CLASSES);
        update(&mut job, hunks).ok();
        assert_eq!(new_lines(&writ), [expected], "{hunks}");
    }
    writ.workspace.write("f", "x\n").write("g", "x\n");
    update(&mut job, "+f\n***Update File:g\n@@\n-x\n+g\n*** Move File: f -> d/h\n").ok();
    assert_eq!(["d/h", "g"].map(|name| writ.workspace.read(name)), ["x\nf\n", "g\n"]);
    assert!(!writ.workspace.exists("f"));
    job.step("file.patch", json!({ "patch": "*** Move File: g -> d/h" })).refused("conflict").says("exists");
}

fn gits_copies_and_renames_start_from_the_files_as_they_were() {
    let writ = Writ::start();
    writ.workspace.write("a", "a\n").write("b", "b\n");
    let mut job = Job::start(&writ, "write = ['**']");
    let header = |verb, from, to| format!("diff --git a/{from} b/{to}\n{verb} from {from}\n{verb} to {to}\n");
    job.step("file.patch", json!({ "patch": header("rename", "b", "a") + &header("rename", "a", "b") })).ok();
    assert_eq!(["a", "b"].map(|name| writ.workspace.read(name)), ["b\n", "a\n"]);

    let change = "diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -1 +1 @@\n-b\n+B\n".to_owned();
    job.step("file.patch", json!({ "patch": change.clone() + &header("rename", "a", "c") }))
        .refused("conflict");
    job.step("file.patch", json!({ "patch": change + &header("copy", "a", "c") })).ok();
    assert_eq!(["a", "c"].map(|name| writ.workspace.read(name)), ["B\n", "b\n"]);
}

fn a_patch_for_a_link_leaves_its_target_alone() {
    let writ = Writ::start();
    writ.workspace.write("f", "f").symlink("l", "f");
    let patch = "diff --git a/l b/l\nindex 1..2 120000\n--- a/l\n+++ b/l\n@@ -1 +1 @@\n-f\n\\ No newline\n+g\n\\ No newline\n";
    Job::start(&writ, "write = ['**']")
        .step("file.patch", json!({ "patch": patch }))
        .refused("invalid_params")
        .says("link");
}

fn pruning(writ: &Writ) {
    writ.workspace.write("d/e/f", "").write("k/f", "").write("k/.env", "secret");
    let mut job = Job::start(writ, "write = ['**']\nhide = ['k/**/.env']");
    let delete =
        |name| format!("diff --git a/{name} b/{name}\ndeleted file mode 100644\nindex e69de29..0000000\n");
    job.step("file.patch", json!({ "patch": delete("d/e/f") + &delete("k/f") })).ok();
    assert!(!writ.workspace.exists("d") && !writ.workspace.exists("k/f"));
    assert_eq!(writ.workspace.read("k/.env"), "secret");
}
