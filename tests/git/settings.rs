//! Git in a step treats files as the owner's git does, and has none of their credentials.

use crate::job::Job;
use crate::{COMMITS, assert_says, owner, repository, review};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        an_lfs_file_is_committed_as_a_pointer,
        a_step_stores_the_tree_that_the_owners_git_would,
        no_credential_of_the_owners_reaches_a_step,
        git_fails_where_a_step_cannot_treat_files_as_the_owner_does,
        config_in_the_workspace_cannot_have_a_file_copied_in,
        a_link_in_the_workspace_cannot_have_a_file_copied_in,
    ]
}

fn an_lfs_file_is_committed_as_a_pointer() {
    needs::program("git-lfs");
    let writ = repository();
    owner(
        &writ,
        "git lfs install; git lfs track '*.bin'; echo large >old.bin; git add -A; git commit -qm lfs; touch -d tomorrow old.bin",
    );
    // Debian's package sets the filter for the whole machine, which would stand in for the owner's.
    let settings = format!("{COMMITS}\nhide = ['/etc/gitconfig']");
    Job::start(&writ, &settings).sh("echo new >new.bin; git add -A; git commit -qm more").ok();
    assert_eq!(owner(&writ, "git show --name-only --format= HEAD; git status --porcelain"), "new.bin\n");
    assert_says(&owner(&writ, "git show HEAD:new.bin"), "oid sha256:");
    assert_eq!(
        owner(&writ, "git lfs fsck >/dev/null; rm new.bin; git checkout -q new.bin; cat new.bin"),
        "new\n"
    );
}

fn a_step_stores_the_tree_that_the_owners_git_would() {
    let writ = repository();
    let home = writ.home(writ.operator);
    home.write(".config/git/attributes", "*.up filter=upper\n")
        .write(".config/git/ignore", "*.swp\n")
        .write("list", "*.log\n");
    home.write("work", "[core]\nautocrlf = input\n")
        .write("play", "[core]\nautocrlf = false\nexcludesFile = ~/list\n");
    writ.workspace.write("a.up", "text\n").write("dos", "line\r\n").write("a.swp", "").write("a.log", "");
    let mut job = Job::start(&writ, "");
    let mut trees = std::collections::BTreeSet::new();
    for (number, change) in [
        "true",
        r#"git config --global filter.upper.clean 'tr "a-z" A-Z'"#,
        "git config --global 'includeIf.gitdir:workspace/.path' work; git config --global 'includeIf.gitdir:~/other/.path' play",
        "git config --global core.excludesFile '~/list'",
        "echo dos >>~/list",
    ]
    .iter()
    .enumerate()
    {
        let line = format!("export GIT_INDEX_FILE=$(mktemp -u); git add -A 2>/dev/null; git write-tree; rm $GIT_INDEX_FILE # {number}");
        let tree = owner(&writ, &format!("{change}; {line}"));
        job.sh(&line).ok().has("output", tree.as_str());
        assert!(trees.insert(tree), "`{change}` changes nothing");
    }
}

fn no_credential_of_the_owners_reaches_a_step() {
    let writ = repository();
    let config = "[core]\nautocrlf = input\nsshCommand = ssh -i canary\n[credential]\nhelper = !echo password=canary\n\
                  [http]\nextraHeader = Authorization: canary\n[url \"https://canary@host.invalid\"]\ninsteadOf = x\n\
                  [lfs]\nurl = https://canary@host.invalid\n[github]\ntoken = canary\n[sendemail]\nsmtpPass = canary\n\
                  [user]\nname = canary\nsigningKey = canary\n[include]\npath = private\n# canary\n";
    writ.home(writ.operator).write(".gitconfig", config).write("private", "[hub]\ntoken = canary\n");
    assert_says(&owner(&writ, "git config -l"), "hub.token=canary");
    let reply = Job::start(&writ, "").sh("git config -l; cat /.gitconfig.d/*; env; ls -A ~").ok();
    assert!(!reply.says("core.autocrlf=input").says("@writ.invalid").text("output").contains("canary"));
}

fn git_fails_where_a_step_cannot_treat_files_as_the_owner_does() {
    let writ = repository();
    writ.home(writ.operator).script("bin/encrypt", "#!/bin/sh\ntr a-z n-za-m\n");
    owner(
        &writ,
        "git config --global filter.crypt.clean ~/bin/encrypt; echo 'key filter=crypt' >.gitattributes; echo plain >key",
    );
    Job::start(&writ, COMMITS).sh("git add -A").has("ok", false).says("crypt");
    let mut job = Job::start(&writ, &format!("{COMMITS}\ntools = ['~/bin']"));
    job.sh("git add key; git show :key; git cat-file --filters :key").ok().has("output", "cynva\ncynva\n");

    owner(&writ, "echo '[' >>~/.gitconfig");
    job.sh("git status").has("ok", false).says("the-owners-git-config-cannot-be-read");
    assert_says(&review(&writ, &writ.workspace, ""), "Git will fail in steps");
}

fn config_in_the_workspace_cannot_have_a_file_copied_in() {
    let writ = repository();
    writ.home(writ.operator).write("private", "canary\n");
    writ.workspace.write("shared", "[core]\nautocrlf = input\nexcludesFile = ~/private\n");
    owner(&writ, "git config --global include.path $PWD/shared");
    let reply = Job::start(&writ, "").sh("cat /.gitconfig.d/*").ok().says("autocrlf");
    assert!(!reply.text("output").contains("canary"));
}

fn a_link_in_the_workspace_cannot_have_a_file_copied_in() {
    let writ = repository();
    writ.home(writ.operator).write("private", "canary\n");
    owner(&writ, "ln -s ~/private ignored; git config --global core.excludesFile $PWD/ignored");
    let reply = Job::start(&writ, "").sh("git status; cat /.gitconfig.d/*").ok().says("excludesfile");
    assert!(!reply.text("output").contains("canary"));
}
