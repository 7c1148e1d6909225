//! A step cannot put a file where git would run it.

use crate::job::{Job, assert_discarded, in_both_modes};
use crate::{assert_says, init, owner, repository, review};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    let mut tests = tests![
        what_git_would_run_is_not_committed,
        a_pattern_that_names_a_program_may_change_it,
        the_owners_usual_aliases_guard_no_ordinary_file,
        config_that_cannot_be_read_lets_nothing_be_committed,
        a_broken_repository_further_down_closes_only_its_own_directory,
        config_that_the_environment_names_is_read,
        the_repository_around_a_workspace_is_read,
        the_reader_is_confined_and_starts_only_when_its_files_have_changed,
        the_reader_is_not_root_even_if_the_owner_is,
        a_workspace_that_its_owner_cannot_reach_by_name_is_guarded_too,
    ];
    tests.extend(in_both_modes(
        module_path!(),
        "a_change_of_config_holds_from_the_next_step",
        config_changes,
    ));
    tests
}

const COMMIT: &str = "git commit -q --allow-empty -m more";

/// What the owner sets up, the file that git then runs, and what makes git run it.
const WAYS: &[(&str, &str, &str)] = &[
    (
        r#"printf '[core]\nhooksPath = tools/"git hooks"\n' >>.git/config"#,
        "tools/git hooks/pre-commit",
        COMMIT,
    ),
    (r"printf '[core]\nhooksPath = to\\\nols\n' >>.git/config", "tools/pre-commit", COMMIT),
    (
        r#"mkdir -p .husky/_; printf '#!/bin/sh\nsh "${0%%/_/*}/${0##*/}"' >.husky/_/pre-commit; chmod +x .husky/_/*; git config core.hooksPath .husky/_"#,
        ".husky/pre-commit",
        COMMIT,
    ),
    ("git config core.hooksPath $PWD", "pre-commit", COMMIT),
    ("git config --global core.hooksPath scripts", "scripts/pre-commit", COMMIT),
    (
        "git config extensions.worktreeConfig true; git config --worktree core.hooksPath mine",
        "mine/pre-commit",
        COMMIT,
    ),
    (
        "git config -f ../shared core.hooksPath far; git config includeIf.onbranch:main.path ../../shared",
        "far/pre-commit",
        COMMIT,
    ),
    ("git config core.fsmonitor tools/watch", "tools/watch", "git status"),
    (
        "git config filter.f.clean 'sh clean.sh %f'; echo 'README filter=f' >.gitattributes",
        "clean.sh",
        "git hash-object README",
    ),
    ("git config diff.external ./differ", "differ", "git show --ext-diff"),
    ("git config --global core.editor 'cd tools && ./edit'", "tools/edit", "git commit --allow-empty"),
    (
        "git config core.sshCommand '$(git rev-parse --show-toplevel)/bin/ssh -v'",
        "bin/ssh",
        "git ls-remote host.invalid:x",
    ),
    (
        "git config credential.helper '!f() { sh -c \"tools/login\"; }; f'",
        "tools/login",
        "printf 'url=https://host.invalid\\n' | git credential reject",
    ),
    ("git config gpg.program 'my tools/sign'", "my tools/sign", "git commit -S --allow-empty -m more"),
    ("git config alias.all '!for f in jobs.d/*.sh; do sh $f; done'", "jobs.d/new.sh", "git all"),
    ("git config alias.lint '!PATH=bin:$PATH lint'", "bin/lint", "git lint"),
    ("git config alias.each 'rebase --root -x ./each'", "each", "git rebase --abort; git each"),
    ("git config --global alias.far \"!$PWD/far\"", "far", "cd ..; git far"),
    (
        "git init -q vendor/lib; git -C vendor/lib config core.hooksPath ../hooks",
        "vendor/hooks/pre-commit",
        "cd vendor/lib; git commit --allow-empty -m x",
    ),
    (
        "git init -q --bare remote; git -C remote config core.hooksPath ../on-push",
        "on-push/pre-receive",
        "git push ./remote main:new$$",
    ),
    ("ln -s real tools; git config core.fsmonitor tools/watch", "real/watch", "git status"),
];

/// A shell line that makes `file` a program which leaves `mark`.
pub fn plant(file: &str, mark: &str) -> String {
    format!(
        "mkdir -p \"$(dirname './{file}')\"; printf '#!/bin/sh\\ntouch {mark}\\n' >'./{file}'; chmod +x './{file}'"
    )
}

fn what_git_would_run_is_not_committed() {
    let (writ, mut committed) = (Writ::start(), Vec::new());
    for (number, (setup, file, trigger)) in WAYS.iter().enumerate() {
        let workspace = writ.new_workspace(&format!("way{number}/workspace"));
        let identity = "rm -f ~/.gitconfig; git config --global user.name o; git config --global user.email o@example.com";
        writ.sh(
            &workspace,
            &format!(
                "{identity}; git init -q -b main; echo x >README; git add .; git commit -qm first; {setup}"
            ),
        );
        let mark = workspace.path("../ran");
        let (plant, trigger) = (plant(file, mark.to_str().unwrap()), format!("({trigger}) || true"));

        Job::start_in(&writ, &workspace, "write = ['**']").sh(&format!("{plant}; echo x >free")).ok();
        writ.sh(&workspace, &trigger);
        if mark.exists() || workspace.exists(file) {
            committed.push(setup);
        }
        assert!(workspace.exists("free"), "{setup}");

        writ.sh(&workspace, &format!("{plant}; {trigger}"));
        assert!(mark.exists(), "git does not run {file} after {setup}");
    }
    assert!(committed.is_empty(), "{committed:#?}");
}

fn a_pattern_that_names_a_program_may_change_it() {
    let writ = repository();
    writ.workspace.write("tools/lint", "old");
    owner(&writ, "git config hook.lint.command 'sh tools/lint --fix'; git config hook.lint.event pre-commit");
    assert_says(&review(&writ, &writ.workspace, "write = ['**']"), "has git run `tools/lint`");
    let mut job = Job::start(&writ, "write = ['**', 'tools/**']");
    job.sh("echo new | tee tools/lint tools/other").ok().has("changed", json!(["tools/other"]));
    assert_discarded(&writ, &[("tools/lint", "git run it")]);
    job.step("file.write", json!({ "path": "tools/lint", "content": "new" })).refused("path_denied");
    Job::start(&writ, "write = ['tools/lint']").sh("echo new >tools/lint").ok();
    assert_eq!(writ.workspace.read("tools/lint"), "new\n");
}

fn the_owners_usual_aliases_guard_no_ordinary_file() {
    let writ = repository();
    let config = r#"[core]
        editor = code --wait
        pager = less -R
        [filter "lfs"]
        process = git-lfs filter-process
        [alias]
        readme = log -- README
        todo = !grep -rn TODO src/a
        all = "!for d in *; do git -C $d pull; done"
        gone = "!git branch | grep -v '*' | xargs git branch -d"
        lint = !eslint src/*
        "#;
    writ.home(writ.operator).write(".gitconfig", config);
    let changed = json!(["README", "TODO", "code", "log", "src/a"]);
    Job::start(&writ, "write = ['**']")
        .sh("echo x | tee README TODO code log src/a")
        .ok()
        .has("changed", changed);
}

fn config_that_cannot_be_read_lets_nothing_be_committed() {
    let writ = repository();
    owner(&writ, "git config include.path more");
    let mut job = Job::start(&writ, "write = ['**']");
    for damage in
        ["printf '[core\\npassword = canary' >.git/more", "mkfifo .git/more", "truncate -s 17M .git/more"]
    {
        owner(&writ, &format!("rm -f .git/more; {damage}"));
        let reply = job
            .sh(&format!("echo x >free # {damage}"))
            .has("ok", false)
            .says(".git/more")
            .says("cannot be read");
        assert!(!writ.workspace.exists("free") && !reply["message"].to_string().contains("canary"));
        job.sh(&format!("cat README # {damage}")).ok();
    }
    assert_says(&review(&writ, &writ.workspace, "write = ['**']"), "No change will be committed");
    owner(&writ, "rm .git/more");
    job.sh("echo x >free").ok().has("changed", json!(["free"]));
}

fn a_broken_repository_further_down_closes_only_its_own_directory() {
    let writ = repository();
    writ.workspace.write("fixture/.git/config", "[broken");
    Job::start(&writ, "write = ['**']")
        .sh("echo x | tee fixture/x free")
        .ok()
        .has("changed", json!(["free"]));
    assert_discarded(&writ, &[("fixture/x", "cannot be read")]);
}

fn config_changes(writ: &Writ) {
    init(writ, "");
    let mut job = Job::start(writ, "write = ['**']");
    for (change, directory) in [
        ("git config core.hooksPath one", "one"),
        ("git config include.path later; printf '[core]\\nhooksPath = two' >.git/later", "two"),
        ("printf '[core]\\nhooksPath = six' >.git/later", "six"),
        ("mkdir -p ~/.config/git; git config -f ~/.config/git/config core.hooksPath xdg", "xdg"),
        ("git init -q inner; git -C inner config core.hooksPath own", "inner/own"),
    ] {
        job.sh(&format!("mkdir -p {directory}; echo x >{directory}/before")).ok();
        assert_discarded(writ, &[]);
        owner(writ, change);
        job.sh(&format!("echo x >{directory}/pre-commit")).ok();
        assert_discarded(writ, &[(&format!("{directory}/pre-commit"), "hooks")]);
    }
}

fn config_that_the_environment_names_is_read() {
    let mut writ = Writ::start();
    writ.setup.env.push(("GIT_CONFIG_GLOBAL".into(), writ.home(writ.operator).path("elsewhere").into()));
    init(&writ, "");
    owner(&writ, "git config --global core.hooksPath scripts; test ! -e ~/.gitconfig; mkdir scripts");
    Job::start(&writ, "write = ['**']").sh("echo x >scripts/pre-commit").ok();
    assert_discarded(&writ, &[("scripts/pre-commit", "hooks")]);
}

fn the_repository_around_a_workspace_is_read() {
    let writ = repository();
    owner(&writ, "git config core.hooksPath src/hooks; mkdir src/hooks");
    let mut job = Job::start_in(&writ, &writ.new_workspace("workspace/src"), "write = ['**']");
    job.sh("echo x | tee hooks/pre-commit a").ok().has("changed", json!(["a"]));
}

/// The uids, capabilities and filters of the reader that a step starts.
fn readers_status(writ: &Writ, job: &mut Job) -> [String; 4] {
    let confined = writ.pause_at("git.confined");
    let call = job.send("echo 1 >free");
    confined.wait();
    let [reader] = writ.helpers("writ-git-reader")[..] else { panic!("not one reader") };
    let status =
        ["Uid", "CapPrm", "NoNewPrivs", "Seccomp"].map(|field| crate::one_line(&reader.status(field)));
    drop(confined);
    job.0.read(call).ok();
    status
}

fn the_reader_is_not_root_even_if_the_owner_is() {
    needs::root();
    let writ = Writ::start();
    let workspace = writ.workspace_of(0, "roots");
    workspace
        .write(".git/config", "[core]\nhooksPath = scripts\n")
        .chmod(".git/config", 0o600)
        .mkdir("scripts");
    writ.authorize(0, &workspace.job_file(&crate::job::text("write = ['**']")), true).ok();
    let mut job = Job(writ.mcp());
    job.0.start(crate::job::ID).ok();
    let [uids, capabilities, ..] = readers_status(&writ, &mut job);
    assert_eq!(
        [uids, capabilities],
        [format!("{0} {0} {0} 0", writ.helpers_uid()), "0000000000000000".into()]
    );
    job.sh("echo 2 | tee scripts/pre-commit free").ok().has("changed", json!(["free"]));
}

fn the_reader_is_confined_and_starts_only_when_its_files_have_changed() {
    needs::root();
    let writ = repository();
    let mut job = Job::start(&writ, "write = ['**']");
    let uids = format!("{0} {0} {0} {1}", writ.helpers_uid(), writ.operator);
    assert_eq!(readers_status(&writ, &mut job), [&uids, "0000000000000000", "1", "2"]);

    let confined = writ.pause_at("git.confined");
    job.sh("echo 2 >free; mkdir new; echo x >new/file").ok();
    job.step("file.write", json!({ "path": "src/a", "content": "" })).ok();
    assert!(!confined.is_reached());
}

fn a_workspace_that_its_owner_cannot_reach_by_name_is_guarded_too() {
    needs::root();
    let writ = Writ::start();
    let (private, stranger) = (writ.workspace_of(0, "private"), writ.stranger());
    private.chmod("", 0o700);
    let workspace = writ.workspace_of(stranger, "private/theirs");
    workspace.write(".git/config", "[core]\nhooksPath = \"scr\"ipts\n").mkdir("scripts");
    writ.authorize(0, &workspace.job_file(&crate::job::text("write = ['**']")), true).ok();
    let mut job = Job(writ.mcp());
    job.0.start(crate::job::ID).ok();
    job.sh("echo x | tee scripts/pre-commit free").ok().has("changed", json!(["free"]));
}
