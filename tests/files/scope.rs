//! Nothing is committed outside `write`, by any route.

use crate::job::{Job, assert_discarded};
use std::fs;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        links_renames_and_dots_get_nothing_committed_outside_write,
        a_link_that_leaves_the_workspace_is_never_committed,
        special_files_and_set_id_bits_are_never_committed,
        a_hidden_file_is_never_replaced_moved_or_destroyed,
        pinned_files_and_the_job_file_are_safe_from_a_pattern_that_covers_everything,
        a_directory_swapped_for_a_link_before_the_commit_leads_nowhere,
        a_step_cannot_forge_the_overlays_marks,
    ]
}

fn links_renames_and_dots_get_nothing_committed_outside_write() {
    let writ = Writ::start();
    writ.workspace.write("src/a", "a").write("docs/guide", "guide").write("README", "readme");
    writ.workspace.symlink("src/docs", "../docs");
    let mut job = Job::start(&writ, "write = ['src/**']");
    let before = writ.workspace.snapshot();
    for (line, path) in [
        ("echo x >src/../README", "README"),
        ("echo x >src/docs/guide", "docs/guide"),
        ("ln -s ../README src/l; echo x >src/l; rm src/l", "README"),
        ("ln README src/h; echo x >src/h; rm src/h", "README"),
        ("cp src/a src/b; mv src/b README", "README"),
        ("mkdir src/d; echo x >src/d/guide; rm -r docs; mv src/d docs", "docs/guide"),
    ] {
        job.sh(line).ok();
        assert_discarded(&writ, &[(path, "outside `write`")]);
        assert_eq!(writ.workspace.snapshot(), before, "{line}");
    }
    job.sh("mv docs src/moved").ok().has("changed", json!(["src/moved/guide"]));
    assert_eq!(
        [writ.workspace.read("docs/guide"), writ.workspace.read("src/moved/guide")],
        ["guide", "guide"]
    );
}

fn a_link_that_leaves_the_workspace_is_never_committed() {
    let writ = Writ::start();
    writ.workspace.write("src/a", "a").write(".env", "secret").symlink("theirs", "/etc");
    let mut job = Job::start(&writ, "write = ['src/**']\nhide = ['.env']");
    let links = "cd src; ln -s /etc absolute; ln -s .. up; ln -s up/.. chain; ln -s ../.. dots; ln -s ../.env secret; \
                 ln -s a stays; ln -s up/theirs/passwd through; ln -s later/../.. trap";
    job.sh(links).ok().has("changed", json!(["src/stays", "src/up"]));
    let refused = ["src/absolute", "src/chain", "src/dots", "src/secret", "src/through", "src/trap"];
    assert_discarded(&writ, &refused.map(|path| (path, "link")));

    job.sh("mkdir src/d src/d/e; ln -s ../../.. src/d/e/root").ok().has("changed", json!(["src/d/e/root"]));
    job.sh("mv src/d/e src/e").ok();
    assert_discarded(&writ, &[("src/e/root", "link")]);
    assert!(!writ.workspace.exists("src/e/root"));
}

fn special_files_and_set_id_bits_are_never_committed() {
    let writ = Writ::start();
    writ.workspace.write("file", "old");
    let mut job = Job::start(&writ, "write = ['**']");
    job.sh(
        "mkfifo fifo; rm file; mkfifo file; echo x >tool; chmod 6755 tool || chmod 755 tool; test -p fifo",
    )
    .ok();
    let after = writ.workspace.snapshot();
    assert_eq!(after[std::path::Path::new("tool")].0, 0o100_755);
    assert!(!writ.workspace.exists("fifo"));
    assert_eq!(writ.workspace.read("file"), "old");
}

fn a_hidden_file_is_never_replaced_moved_or_destroyed() {
    let writ = Writ::start();
    writ.workspace.write("conf/.env", "secret").write("conf/app", "app");
    let mut job = Job::start(&writ, "write = ['**']\nhide = ['conf/.env']");
    let before = writ.workspace.snapshot();
    job.sh("echo mine >conf/.env").ok();
    assert_discarded(&writ, &[("conf/.env", "hidden")]);
    for line in ["mv conf public", "rm -r conf", "rm -r conf; echo x >conf"] {
        job.sh(line).has("ok", false).says("holds a hidden file");
    }
    assert_eq!(writ.workspace.snapshot(), before);
    job.sh("rm conf/app").ok().has("changed", json!(["conf/app"]));
}

fn pinned_files_and_the_job_file_are_safe_from_a_pattern_that_covers_everything() {
    let writ = Writ::start();
    writ.workspace.write("tests/t", "t");
    let mut job = Job::start(&writ, "write = ['**']\npin = ['tests/**']\ncache = ['out/build']");
    let line = "echo x >tests/t; echo x >tests/new; echo x >job.toml; echo x >out/build/o; echo x >free";
    job.sh(line).ok().has("changed", json!(["free"]));
    assert_discarded(&writ, &[("job.toml", "job file"), ("tests/new", "pinned"), ("tests/t", "pinned")]);
    assert!(!writ.workspace.exists("out"));
}

fn a_directory_swapped_for_a_link_before_the_commit_leads_nowhere() {
    let writ = Writ::start();
    let elsewhere = writ.new_workspace("elsewhere");
    writ.workspace.mkdir("src");
    let mut job = Job::start(&writ, "write = ['src/**']");
    let begun = writ.pause_at("commit.begun");
    let call = job.send("echo x >src/new");
    begun.wait();
    fs::remove_dir(writ.workspace.path("src")).unwrap();
    writ.workspace.symlink("src", &elsewhere.root);
    drop(begun);
    job.0.read(call).has("ok", false);
    assert!(elsewhere.snapshot().is_empty());
    assert_eq!(writ.workspace.snapshot().len(), 2, "only the link and the job file");
}

fn a_step_cannot_forge_the_overlays_marks() {
    let writ = Writ::start();
    let source = r#"#include <sys/xattr.h>
        int main(void) {
            setxattr("src", "user.overlay.opaque", "y", 1, 0);
            setxattr("src", "trusted.overlay.opaque", "y", 1, 0);
            setxattr("src/new", "user.overlay.redirect", "/private", 8, 0);
            return setxattr("src", "user.note", "y", 1, 0);
        }"#;
    let forge = compile("forge-marks", source);
    writ.workspace.write("src/a", "a").write("private/key", "secret");
    let mut job = Job::start(&writ, &format!("write = ['src/**']\ntools = ['{}']", tools().display()));
    job.sh(&format!("mkdir src/new; {}", forge.display())).ok().has("changed", json!(["src/new"]));
    assert!(writ.workspace.exists("src/a") && !writ.workspace.exists("src/new/key"));
}
