//! Workspaces as people really have them.

use crate::job::{ID, Job, assert_discarded, text};
use rustix::fs::{XattrFlags, getxattr, setxattr};
use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_git_hook_is_discarded_and_reported_unless_a_pattern_names_it,
        hooks_behind_a_link_start_normally_and_stay_guarded,
        a_workspace_behind_a_link_starts_normally,
        a_commit_in_a_linked_worktree_reaches_the_main_repository,
        a_linked_worktree_guards_the_hooks_that_its_main_repository_names,
        a_link_cannot_lead_git_to_other_hooks,
        a_repository_inside_the_workspace_has_its_hooks_guarded,
        the_next_step_sees_a_file_that_an_editor_replaced,
        a_secret_made_later_is_hidden_too,
        an_edited_file_keeps_its_owner_group_mode_acl_and_attributes,
        only_what_the_owner_could_have_changed_is_committed,
        undo_brings_back_a_file_that_the_owner_could_remove_but_not_write,
        in_roots_workspace_another_users_directory_fails_no_commit,
        a_step_leaves_no_litter,
    ]
}

const REPOSITORY: &str = "git init -q -b main; git config user.name n; git config user.email n@example.org; \
                          echo a >a; git add a; git commit -qm first";

fn a_git_hook_is_discarded_and_reported_unless_a_pattern_names_it() {
    let line = "echo x >.git/hooks/pre-commit; echo x >.git/config; echo x >.git/HEAD";
    let (hook, config) = ((".git/hooks/pre-commit", "git"), (".git/config", "git"));
    let cases = [
        ("**", &[(".git/HEAD", "git"), config, hook][..]),
        (".git/**", &[config, hook]),
        (".git/{HEAD,hooks/*}", &[(".git/config", "")]),
    ];
    for (write, discarded) in cases {
        let writ = Writ::start();
        writ.workspace.mkdir(".git/hooks");
        Job::start(&writ, &format!("write = ['{write}']")).sh(line).ok().says(".git/hooks/pre-commit");
        assert_discarded(&writ, discarded);
        assert_eq!(writ.workspace.exists(".git/hooks/pre-commit"), write.contains("hooks"));
    }
}

fn hooks_behind_a_link_start_normally_and_stay_guarded() {
    let writ = Writ::start();
    writ.workspace.mkdir("githooks").symlink(".git/hooks", "../githooks");
    let mut job = Job::start(&writ, "write = ['**']");
    job.sh("echo x >.git/hooks/pre-commit; echo x >free").ok().has("changed", json!(["free"]));
    assert_discarded(&writ, &[("githooks/pre-commit", "hooks")]);
}

fn a_workspace_behind_a_link_starts_normally() {
    let writ = Writ::start();
    let outer = writ.new_workspace("outer");
    outer.symlink("project", &writ.workspace.root);
    writ.grant_in(&outer, &text("write = ['**']").replace("workspace = '.'", "workspace = 'project'"));
    let mut job = Job(writ.mcp());
    job.0.start(ID).ok();
    job.sh("echo x >new").ok();
    assert_eq!(writ.workspace.read("new"), "x\n");
}

fn a_commit_in_a_linked_worktree_reaches_the_main_repository() {
    needs::program("git");
    let writ = Writ::start();
    let linked = writ.new_workspace("linked");
    writ.sh(&writ.workspace, &format!("{REPOSITORY}; git worktree add -q -b side ../linked"));
    let mut job = Job::start_in(&writ, &linked, "write = ['**', '.git/**']");
    let line = "echo b >a; git commit -qam second; echo x >$(git rev-parse --git-common-dir)/hooks/pre-push; echo x >.git";
    job.sh(line).ok().says(".git/refs/heads/side");
    assert_discarded(&writ, &[(".git", "config"), (".git/hooks/pre-push", "hooks")]);
    assert_eq!(writ.sh(&writ.workspace, "git fsck; git show side:a").stdout, "b\n");
    assert_eq!(writ.sh(&linked, "git status --porcelain -uno").stdout, "");
}

fn a_linked_worktree_guards_the_hooks_that_its_main_repository_names() {
    needs::program("git");
    let writ = Writ::start();
    let linked = writ.new_workspace("linked");
    let add = "git config core.hooksPath scripts; git worktree add -q -b side ../linked";
    writ.sh(&writ.workspace, &format!("{REPOSITORY}; {add}"));
    linked.mkdir("scripts");
    let mut job = Job::start_in(&writ, &linked, "write = ['**']");
    job.sh("echo x >scripts/pre-commit; echo x >free").ok().has("changed", json!(["free"]));
    assert_discarded(&writ, &[("scripts/pre-commit", "hooks")]);
    job.step("file.write", json!({ "path": "scripts/pre-commit", "content": "" })).refused("path_denied");
}

fn a_link_cannot_lead_git_to_other_hooks() {
    needs::program("git");
    let plant = "mkdir -p x/_; printf '#!/bin/sh\\ntouch hooked' >x/_/pre-commit; chmod +x x/_/pre-commit; \
                 rm -f .husky; ln -s x .husky";
    for before in ["true", "mkdir -p tools/_; ln -s tools .husky"] {
        let writ = Writ::start();
        writ.sh(&writ.workspace, &format!("{REPOSITORY}; git config core.hooksPath .husky/_; {before}"));
        Job::start(&writ, "write = ['**']").sh(plant).ok().has("changed", json!(["x/_/pre-commit"]));
        assert_discarded(&writ, &[(".husky", "hooks")]);
        for (line, hooked) in [("true", false), (plant, true)] {
            writ.sh(&writ.workspace, &format!("{line}; git commit -q --allow-empty -m more"));
            assert_eq!(writ.workspace.exists("hooked"), hooked, "{before}");
        }
    }
}

fn a_repository_inside_the_workspace_has_its_hooks_guarded() {
    needs::program("git");
    let writ = Writ::start();
    let inner =
        format!("mkdir -p inner/scripts scripts; cd inner; {REPOSITORY}; git config core.hooksPath scripts");
    writ.sh(&writ.workspace, &inner);
    let mut job = Job::start(&writ, "write = ['**']");
    job.sh("echo x | tee inner/scripts/pre-commit scripts/free").ok().has("changed", json!(["scripts/free"]));
    assert_discarded(&writ, &[("inner/scripts/pre-commit", "hooks")]);
    job.step("file.write", json!({ "path": "inner/scripts/pre-push", "content": "" })).refused("path_denied");
}

fn the_next_step_sees_a_file_that_an_editor_replaced() {
    let writ = Writ::start();
    writ.workspace.write("a", "first");
    let mut job = Job::start(&writ, "");
    job.sh("cat a").has("output", "first");
    writ.sh(&writ.workspace, "printf second >a.tmp; mv a.tmp a");
    job.sh("cat a").has("output", "second");
    job.step("file.read", json!({ "path": "a" })).has("output", "second");
}

fn a_secret_made_later_is_hidden_too() {
    let writ = Writ::start();
    let mut job = Job::start(&writ, "hide = ['**/.env']");
    job.sh("true").ok();
    for change in ["mkdir -p new/deep; echo s >new/deep/.env; echo s >new/deep/plain", "mv new moved"] {
        writ.sh(&writ.workspace, change);
        job.sh("ls -A */deep").has("output", "plain\n");
    }
}

/// Owner rw, user 4242 r, group r, mask r, others nothing, as the kernel stores it.
fn acl() -> Vec<u8> {
    let entries = [
        (0x01_u16, 6_u16, u32::MAX),
        (0x02, 4, 4242),
        (0x04, 4, u32::MAX),
        (0x10, 4, u32::MAX),
        (0x20, 0, u32::MAX),
    ];
    let entry = |(tag, rights, id): (u16, u16, u32)| {
        [tag.to_le_bytes(), rights.to_le_bytes()].concat().into_iter().chain(id.to_le_bytes())
    };
    2_u32.to_le_bytes().into_iter().chain(entries.into_iter().flat_map(entry)).collect()
}

fn an_edited_file_keeps_its_owner_group_mode_acl_and_attributes() {
    needs::root();
    let writ = Writ::start();
    let (workspace, stranger) = (&writ.workspace, writ.stranger());
    workspace
        .write("group", "old\n")
        .chmod("group", 0o640)
        .write("acl", "old\n")
        .write("shared", "old\n")
        .chmod("shared", 0o666);
    chown(workspace.path("group"), None, Some(stranger)).unwrap();
    chown(workspace.path("shared"), Some(stranger), Some(stranger)).unwrap();
    setxattr(workspace.path("acl"), "system.posix_acl_access", &acl(), XattrFlags::empty()).unwrap();
    setxattr(workspace.path("acl"), "user.note", b"kept", XattrFlags::empty()).unwrap();
    let facts = || {
        ["group", "acl", "shared"].map(|name| {
            let (path, status) = (workspace.path(name), workspace.path(name).metadata().unwrap());
            let attribute = |name| {
                let mut value = [0; 64];
                getxattr(&path, name, &mut value).map(|size| value[..size].to_vec())
            };
            (
                status.uid(),
                status.gid(),
                status.mode(),
                attribute("system.posix_acl_access"),
                attribute("user.note"),
            )
        })
    };
    let (mut job, before) = (Job::start(&writ, "write = ['**']"), facts());
    job.sh("for it in group acl shared; do echo new >>$it; done; sed -i s/old/sed/ acl; echo >made").ok();
    assert_eq!(
        ["group", "acl", "shared"].map(|it| workspace.read(it)),
        ["old\nnew\n", "sed\nnew\n", "old\nnew\n"]
    );
    assert_eq!(facts(), before);
    let made = workspace.path("made").metadata().unwrap();
    assert_eq!((made.uid(), made.gid()), (workspace.owner, workspace.owner));

    job.sh("rm group acl shared").ok();
    writ.run(&["undo", ID]).ok();
    assert_eq!((facts(), workspace.read("acl")), (before, "old\n".to_owned()));
}

fn only_what_the_owner_could_have_changed_is_committed() {
    needs::root();
    let writ = Writ::start();
    writ.workspace
        .write("d/private", "secret")
        .chmod("d/private", 0o600)
        .write("d/own", "own")
        .write("roots", "old");
    for name in ["d/private", "roots"] {
        chown(writ.workspace.path(name), Some(0), Some(0)).unwrap();
    }
    let mut job = Job::start(&writ, "write = ['**']");
    job.sh("mv d e; rm -f roots; echo new >roots").ok().has("changed", json!(["d/own", "e/own"]));
    assert_discarded(&writ, &[("d/private", "owner"), ("e/private", "owner"), ("roots", "owner")]);
    assert_eq!([writ.workspace.read("d/private"), writ.workspace.read("roots")], ["secret", "old"]);
}

fn undo_brings_back_a_file_that_the_owner_could_remove_but_not_write() {
    needs::root();
    let writ = Writ::start();
    let path = writ.workspace.write("roots", "old").chmod("roots", 0o644).path("roots");
    chown(&path, Some(0), Some(0)).unwrap();
    Job::start(&writ, "write = ['**']").sh("rm -f roots").ok().has("changed", json!(["roots"]));
    writ.run(&["undo", ID]).ok();
    let status = path.metadata().unwrap();
    assert_eq!((status.uid(), status.mode() & 0o777, &*writ.workspace.read("roots")), (0, 0o644, "old"));
}

fn in_roots_workspace_another_users_directory_fails_no_commit() {
    needs::root();
    let writ = Writ::start();
    writ.workspace.write("d/theirs/f", "f").write("d/own", "own");
    for name in ["", "d", "d/own"] {
        chown(writ.workspace.path(name), Some(0), Some(0)).unwrap();
    }
    let file = writ.workspace.job_file(&text("write = ['**']"));
    writ.authorize(0, &file, true).ok();
    let (mut job, before) = (Job(writ.mcp()), writ.workspace.snapshot());
    job.0.start(ID).ok();
    job.sh("mv d e").ok();
    assert_eq!(writ.workspace.read("e/own"), "own");
    writ.run(&["undo", ID]).ok();
    assert_eq!(writ.workspace.snapshot(), before);
}

fn a_step_leaves_no_litter() {
    let writ = Writ::start();
    writ.workspace.write("src/a", "a").write("src/.env", "s");
    let mut job = Job::start(&writ, "write = ['src/**']\ncache = ['target']\nhide = ['**/.env']");
    let before = writ.workspace.snapshot();
    let modified = || fs::metadata(&writ.workspace.root).unwrap().modified().unwrap();
    let (then, during) = (modified(), || assert_eq!(writ.workspace.snapshot(), before));
    job.sh_while(&writ, "echo b >src/a; echo x >target/x; echo x >stray", during).ok();
    assert!(writ.workspace.snapshot().keys().eq(before.keys()));
    assert_eq!((writ.workspace.read("src/a"), modified()), ("b\n".to_owned(), then));
}
