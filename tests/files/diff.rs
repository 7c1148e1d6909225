//! `writ diff` shows all that a job changed, and `--raw` is a patch that git applies.

use crate::job::{ID, Job};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_patch_larger_than_a_message_is_whole,
        git_applies_the_patch_of_every_kind_of_file_and_name,
        a_patch_that_cannot_be_whole_is_an_error,
        sources_come_first_and_gits_own_files_take_one_line,
        paths_choose_files_in_every_form_of_the_diff,
        the_stat_counts_lines_as_git_does,
        a_terminal_gets_the_diff_in_colour_through_the_pager,
        less_shows_a_long_diff_and_may_be_left_early,
        finished_work_is_still_found_after_the_next_start,
        an_attempt_that_changed_nothing_does_not_show_the_one_before,
    ]
}

/// Has real git apply the job's patch to a workspace that `make` sets up, and compares the two.
#[track_caller]
fn assert_git_applies_it(writ: &Writ, make: impl Fn(&Workspace)) {
    needs::program("git");
    let (copy, patch) = (writ.new_workspace("copy"), writ.home(writ.owner()).path("job.patch"));
    make(&copy);
    let mut diff = writ.writ_as(writ.operator, &["diff", ID, "--raw"]);
    let output = diff.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    std::fs::write(&patch, output.stdout).unwrap();
    writ.sh(&copy, &format!("git apply --whitespace=nowarn {}", patch.display()));

    let (mut expected, found) = (writ.workspace.snapshot(), copy.snapshot());
    expected.remove(std::path::Path::new("job.toml"));
    assert_eq!(Vec::from_iter(found.keys()), Vec::from_iter(expected.keys()));
    for (path, file) in &expected {
        assert!(found[path] == *file, "{} differs", path.display());
    }
}

fn a_patch_larger_than_a_message_is_whole() {
    let writ = Writ::start();
    let make = |workspace: &Workspace| {
        for number in 0..400 {
            workspace.write(format!("text/{number}"), format!("{number:01000}\n").repeat(24));
        }
        workspace.write("text/large", format!("{:0999}\n", 7).repeat(3000));
    };
    make(&writ.workspace);
    let mut job = Job::start(&writ, "write = ['text/**']");
    job.sh("for file in text/*; do echo more >> $file; done").ok();

    assert_git_applies_it(&writ, make);
    let shown = writ.run(&["diff", ID]).ok().stdout;
    assert_eq!(shown.matches("\n+more\n").count(), 401);
}

fn git_applies_the_patch_of_every_kind_of_file_and_name() {
    let writ = Writ::start();
    let make = |workspace: &Workspace| {
        workspace.write("binary", b"\0\x01\n\xff\0tail").write("latin", b"caf\xe9\nsame\n");
        workspace.write("crlf", "one\r\ntwo\r\n").write("gone", "x\n").write("empty", "");
        workspace.write("to-link", "x\n").write("to-folder", "x\n").write("tool", "#!/bin/sh\n");
    };
    make(&writ.workspace);
    let mut job = Job::start(&writ, "write = ['**']");
    job.sh(r#"printf '\0\2\n\377\0' > binary; printf 'th\351\nsame\n' > latin; printf 'one\r\n2\r\n' > crlf
        rm gone empty to-link to-folder; ln -s crlf to-link; mkdir to-folder; echo y > to-folder/inner
        chmod +x tool; : > new-empty; echo z > 'two words'; echo z > "$(printf 'caf\351 "q"\t\\x')""#)
        .ok();

    assert_git_applies_it(&writ, make);
    writ.run(&["diff", ID]).ok().says("+th\\xe9").says("Binary files a/binary and b/binary differ");
}

fn a_patch_that_cannot_be_whole_is_an_error() {
    let writ = Writ::start();
    let mut job = Job::start(&writ, "write = ['huge']");
    job.sh("head -c 257M /dev/zero > huge").ok();
    writ.run(&["diff", ID, "--raw"]).fails("the patch is not whole: `huge` is over 256 MiB");
    writ.run(&["diff", ID]).ok().says("too large to show");
}

fn sources_come_first_and_gits_own_files_take_one_line() {
    needs::program("git");
    let writ = Writ::start();
    let commit = "git add src; git -c user.name=a -c user.email=a@example.com commit -qm change";
    writ.workspace.write("src/a", "old\n");
    writ.sh(&writ.workspace, &format!("git init -q; {commit}"));
    let mut job = Job::start(&writ, "write = ['src/**', '.git/**']");
    job.sh(&format!("echo new > src/a; {commit}")).ok();

    let shown = writ.run(&["diff", ID]).ok().stdout;
    assert!(shown.starts_with("diff --git a/src/a b/src/a\n") && !shown.contains(".git/"), "{shown}");
    assert!(shown.lines().last().unwrap().contains("of git's own files changed"), "{shown}");
    let status = writ.run(&["status"]).ok().says("changed   src/a").says("of git's own files").stdout;
    assert!(!status.contains(".git/"), "{status}");
    assert_git_applies_sources(&writ);

    // A program still gets every file.
    let files = writ.json(&["diff", ID]);
    assert_eq!(files[0]["after"]["text"], "new\n");
    assert!(files.as_array().unwrap().iter().any(|file| file["path"] == ".git/index"));
}

fn assert_git_applies_sources(writ: &Writ) {
    let copy = writ.new_workspace("copy");
    copy.write("src/a", "old\n").write("job.patch", writ.run(&["diff", ID, "--raw"]).ok().stdout);
    writ.sh(&copy, "git apply job.patch");
    assert_eq!(copy.read("src/a"), "new\n");
}

fn paths_choose_files_in_every_form_of_the_diff() {
    let writ = Writ::start();
    let mut job = Job::start(&writ, "write = ['**']");
    job.sh("mkdir src src2 '[id]'; for file in a.md src/b.md src/c src2/d '[id]/e'; do echo \"$file\" > \"$file\"; done")
        .ok();
    let cases: [(&[&str], &[&str]); 6] = [
        (&["src"], &["src/b.md", "src/c"]),
        (&["./src/", "a.md"], &["a.md", "src/b.md", "src/c"]),
        (&["**/*.md"], &["a.md", "src/b.md"]),
        (&["[id]"], &["[id]/e"]),
        (&["."], &["[id]/e", "a.md", "src/b.md", "src/c", "src2/d"]),
        (&["sr", "[open"], &[]),
    ];
    for (paths, expected) in cases {
        let arguments = [&["diff", ID], paths].concat();
        let files = writ.json(&arguments);
        let found: Vec<_> = files.as_array().unwrap().iter().map(|file| &file["path"]).collect();
        assert_eq!(found, expected, "{paths:?}");
        for form in ["--raw", "--no-pager"] {
            let shown = writ.run(&[&arguments[..], &[form]].concat()).ok().stdout;
            let added = shown
                .lines()
                .filter(|line| !line.starts_with("+++"))
                .filter_map(|line| line.strip_prefix('+'));
            assert_eq!(Vec::from_iter(added), expected, "{paths:?} {form}");
        }
    }
    writ.run(&["diff", ID, "b.md"]).ok().says("Paths start at the top of the workspace");
    writ.run(&["diff", ID, "../src"]).fails("not a path inside the workspace");
    writ.run(&["diff", ID, "/src"]).fails("not a path inside the workspace");
}

fn the_stat_counts_lines_as_git_does() {
    needs::program("git");
    let writ = Writ::start();
    writ.sh(
        &writ.workspace,
        "mkdir d; seq 100 > d/long; seq 3 > d/gone; echo x > d/tool; git init -q; git add d",
    );
    let mut job = Job::start(&writ, "write = ['d/**']");
    job.sh(r"sed -i -e 10,69d -e 's/^80$/x/' d/long; rm d/gone; chmod +x d/tool; printf '\0\0' > d/é; printf a > d/new")
        .ok();

    let expected = [
        " d/gone |  3 --",
        " d/long | 62 +------------------------------",
        " d/new  |  1 +",
        " d/tool |  0",
        " d/é    | 0 bytes -> 2 bytes",
        " 5 files changed, 2 insertions(+), 64 deletions(-)",
    ];
    assert_eq!(Vec::from_iter(writ.run(&["diff", ID, "--stat"]).ok().stdout.lines()), expected);
    let by_git = writ.sh(&writ.workspace, "git add -N d/new d/é; git diff --shortstat").stdout;
    assert_eq!(by_git.trim_end(), expected[5]);
    let files = writ.json(&["diff", ID, "--stat", "d/long", "d/é"]);
    assert_eq!(files[0]["lines"], json!({ "added": 1, "removed": 61 }));
    assert_eq!(files[1], json!({ "path": "d/é", "lines": null, "size_before": null, "size_after": 2 }));
}

fn a_terminal_gets_the_diff_in_colour_through_the_pager() {
    let writ = Writ::start();
    Job::start(&writ, "write = ['a']").sh("echo new > a").ok();
    let screen = |settings: &[&str], flags: &[&str]| {
        let mut terminal =
            writ.terminal_as(writ.operator, "env", &[settings, &["writ", "diff", ID], flags].concat());
        (terminal.wait(), terminal.screen())
    };
    let marking = "PAGER=sleep 0.2; sed \"s/^/paged $LESS $LESSSECURE|/\"";
    for (settings, flags, line) in [
        (&[marking][..], &[][..], "\npaged FRX |\x1b[32m+new\x1b[0m\n"),
        (&[marking, "LESS=S", "SUDO_UID=1", "NO_COLOR=1"], &[], "\npaged S 1|+new\n"),
        (&[marking], &["--stat"], "\npaged FRX | 1 file changed"),
        (&[marking], &["--no-pager"], "\n\x1b[32m+new"),
        (&[marking], &["--raw"], "\n+new\n"),
        (&["PAGER="], &[], "\n\x1b[32m+new"),
    ] {
        let (status, shown) = screen(settings, flags);
        assert!(status == Some(0) && shown.contains(line), "{settings:?} {flags:?}: {status:?} {shown:?}");
    }
    let (status, shown) = screen(&["PAGER=no-such-pager"], &[]);
    assert!(status == Some(1) && shown.contains("Correct PAGER, or use --no-pager"), "{shown}");

    let piped = writ.writ_as(writ.operator, &["diff", ID]).env("PAGER", "false").output().unwrap();
    assert!(piped.status.success() && piped.stdout.ends_with(b"\n+new\n"));
}

fn less_shows_a_long_diff_and_may_be_left_early() {
    needs::program("less");
    let writ = Writ::start();
    Job::start(&writ, "write = ['a']").sh("seq 100000 > a").ok();
    let mut terminal = writ.terminal(&["diff", ID]);
    terminal.expect("\x1b[32m+30").press(" ").expect("\x1b[32m+60").press("q");
    assert_eq!(terminal.wait(), Some(0), "{}", terminal.screen());
    assert!(!terminal.screen().contains("+1000"));
}

/// Completes an attempt that writes `a`, and starts the next. Returns the first one's id.
fn finish_and_start_again(writ: &Writ) -> (Job, String) {
    let mut job = Job::start(writ, "write = ['a', 'b']");
    job.sh("echo first > a").ok();
    job.0.verify(ID).has("passed", true);
    let finished = job.0.finish(ID).has("state", "completed").text("attempt").to_owned();
    job.0.start(ID).has("state", "running");
    (job, finished)
}

fn finished_work_is_still_found_after_the_next_start() {
    let writ = Writ::start();
    let (mut job, finished) = finish_and_start_again(&writ);
    writ.run(&["diff", ID]).ok().says("+first").says(&format!("This is the work of {finished}"));
    writ.run(&["status"]).ok().says(&format!("writ diff {finished}"));
    writ.run(&["undo", ID]).fails(&format!("`writ undo {finished}`"));

    job.sh("echo second > b").ok();
    let shown = writ.run(&["diff", ID]).ok().says("+second").stdout;
    assert!(!shown.contains("+first"), "{shown}");
    assert_eq!(writ.json(&["status"])["jobs"][0]["earlier"][0]["attempt"], finished);

    writ.run(&["undo", &finished]).ok();
    assert_eq!(writ.json(&["status"])["jobs"][0]["earlier"], json!([]));
}

fn an_attempt_that_changed_nothing_does_not_show_the_one_before() {
    let writ = Writ::start();
    let (mut job, finished) = finish_and_start_again(&writ);
    job.sh("true").ok();
    job.0.verify(ID).has("passed", true);
    job.0.finish(ID).has("state", "completed");
    assert_eq!(writ.run(&["diff", ID, "--raw"]).ok().says(&format!("`writ diff {finished}`")).stdout, "");
}
