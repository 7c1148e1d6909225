//! `file.patch` beside `git apply` and GNU `patch`, on what git and diff make of random trees.

use crate::job::Job;
use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    let mut tests = tests![diffs_of_random_trees_apply_as_with_git_and_patch];
    tests.extend(long_tests![diffs_of_many_random_trees_apply_as_with_git_and_patch]);
    tests
}

fn diffs_of_random_trees_apply_as_with_git_and_patch() {
    compare(0..45);
}

fn diffs_of_many_random_trees_apply_as_with_git_and_patch() {
    for first in (100..1000).step_by(100) {
        compare(first..first + 100);
    }
}

/// Shell lines that print a diff. They run beside the directories `old` and `new`, with a repository
/// whose last three commits are the old tree, one on the way, and the new tree.
const COMMANDS: [&str; 29] = [
    "git diff @~2 @",
    "git diff -U0 @~2 @",
    "git diff -U1 @~2 @",
    "git diff -U10 --no-renames @~2 @",
    "git diff -M30 @~2 @",
    "git diff -C -C @~2 @",
    "git diff -B @~2 @",
    "git diff -B -M @~2 @",
    "git diff --no-prefix @~2 @",
    "git -c diff.mnemonicPrefix diff --cached @~2",
    "git -c core.quotePath=off diff --src-prefix=before/ --dst-prefix=after/ @~2 @",
    "git diff --binary --full-index @~2 @",
    "git diff -R @ @~2",
    "git diff -w @~2 @",
    "git diff --patience -W @~2 @",
    "git diff --histogram --inter-hunk-context=5 --stat -p @~2 @",
    "git format-patch --stdout -2",
    "git format-patch --stdout --no-renames -U1 -2",
    "git show @~1 @",
    "git diff --no-index --no-prefix --no-renames old new",
    "diff -ruN old new",
    "TZ=XXX8 diff -ruN old new",
    "diff -rN -U0 old new",
    "diff -rN -U1 old new",
    "diff -rupN old new",
    "diff -ru old new",
    "diff -ruNw old new",
    "diff -rcN old new",
    "diff -rN old new",
];

const NAMES: [&str; 14] = [
    "f", "g", "d", "a/f", "b/f", "b/b/g", "d/e/h", "d/i", "x y", "d/x y z ", "é", "q\"\\n", "t\tab",
    "bell\x07",
];
/// Few, so that they repeat. Some look like parts of a diff.
const LINES: [&str; 14] =
    ["x", "x", "x", "y", "}", "", "", "def f():", "  x", "x ", "-- f", "++ f", "@@ -1 +1 @@", "é\\"];

#[derive(Clone, PartialEq)]
enum Entry {
    File { lines: Vec<String>, executable: bool },
    Link(&'static str),
}

type Tree = BTreeMap<&'static str, Entry>;
type Snapshot = BTreeMap<PathBuf, (u32, String)>;

fn line(dice: &mut Dice, ending: &str) -> String {
    let text = if dice.one_in(3) { dice.below(1000).to_string() } else { dice.pick(&LINES).to_owned() };
    text + if dice.one_in(40) { "\r\n" } else { ending }
}

fn entry(dice: &mut Dice) -> Entry {
    if dice.one_in(40) {
        return Entry::Link(dice.pick(&["nowhere", "elsewhere"]));
    }
    let ending = if dice.one_in(6) { "\r\n" } else { "\n" };
    // Git takes a file for rewritten only from some hundred bytes up.
    let length = dice.pick(&[0, 1, 2, 5, 12, 12, 30, 30, 150]);
    let mut lines: Vec<String> = (0..length).map(|_| line(dice, ending)).collect();
    match (dice.below(40), &mut lines[..]) {
        (0, [first, ..]) => first.insert(0, '\0'),
        (1..4, [first, ..]) => first.insert(0, '\u{feff}'),
        (4..12, [.., last]) => drop(last.pop()),
        _ => {}
    }
    Entry::File { lines, executable: dice.one_in(6) }
}

fn edit(dice: &mut Dice, entry: &mut Entry) {
    let Entry::File { lines, .. } = entry else { return *entry = Entry::Link("edited") };
    let ending = if lines.first().is_some_and(|first| first.ends_with("\r\n")) { "\r\n" } else { "\n" };
    for _ in 0..=dice.below(3) {
        let anywhere = dice.below(lines.len() + 1);
        let start = dice.pick(&[0, lines.len(), anywhere, anywhere, anywhere]);
        let end = lines.len().min(start + dice.below(3));
        let added: Vec<String> = (0..dice.below(4)).map(|_| line(dice, ending)).collect();
        lines.splice(start..end, added);
    }
    if let Some(last) = lines.last_mut().filter(|_| dice.one_in(10)) {
        last.pop();
    }
}

/// Takes away whatever is in the way: a file where a directory is needed, or the reverse.
fn put(tree: &mut Tree, name: &'static str, entry: Entry) {
    let is_inside = |inner: &str, outer: &str| inner.starts_with(&format!("{outer}/"));
    tree.retain(|other, _| !is_inside(other, name) && !is_inside(name, other));
    tree.insert(name, entry);
}

fn changed(dice: &mut Dice, tree: &Tree) -> Tree {
    let mut tree = tree.clone();
    for _ in 0..=dice.below(3) {
        let names: Vec<&str> = tree.keys().copied().collect();
        let other = dice.pick(&NAMES);
        if names.is_empty() || dice.one_in(8) {
            put(&mut tree, other, entry(dice));
            continue;
        }
        let name = dice.pick(&names);
        let mut taken = tree.remove(name).unwrap();
        match (dice.below(12), &mut taken) {
            (0, _) => {}
            (1, Entry::File { executable, .. }) => {
                *executable ^= true;
                put(&mut tree, name, taken);
            }
            (2, _) => put(&mut tree, other, taken),
            (3, _) => {
                edit(dice, &mut taken);
                put(&mut tree, other, taken);
            }
            (4, _) => {
                put(&mut tree, other, taken.clone());
                edit(dice, &mut taken);
                put(&mut tree, name, taken);
            }
            (5, _) => {
                let other = dice.pick(&names);
                if let Some(swapped) = tree.insert(other, taken) {
                    put(&mut tree, name, swapped);
                }
            }
            _ => {
                edit(dice, &mut taken);
                put(&mut tree, name, taken);
            }
        }
    }
    tree
}

/// The tree after someone else has worked on it.
fn drifted(dice: &mut Dice, tree: &Tree) -> Tree {
    let mut tree = tree.clone();
    for entry in tree.values_mut() {
        match (dice.below(4), &mut *entry) {
            (0, _) => edit(dice, entry),
            (1, Entry::File { lines, .. }) if lines.len() > 1 => {
                let start = dice.below(lines.len() - 1);
                let copy = lines[start..(lines.len() - 1).min(start + 1 + dice.below(12))].to_vec();
                let at = dice.below(lines.len());
                lines.splice(at..at, copy);
            }
            _ => {}
        }
    }
    match dice.below(10) {
        0 => drop(tree.remove(dice.pick(&NAMES))),
        1 => put(&mut tree, dice.pick(&NAMES), entry(dice)),
        _ => {}
    }
    tree
}

/// Makes the workspace hold just the tree, and its job file if it has one.
fn lay_out(workspace: &Workspace, tree: &Tree) {
    for entry in fs::read_dir(&workspace.root).unwrap().map(Result::unwrap) {
        if entry.file_type().unwrap().is_dir() {
            fs::remove_dir_all(entry.path()).unwrap();
        } else if entry.file_name() != "job.toml" {
            fs::remove_file(entry.path()).unwrap();
        }
    }
    for (name, entry) in tree {
        match entry {
            Entry::Link(target) => workspace.symlink(name, target),
            Entry::File { lines, executable } => {
                workspace.write(name, lines.concat()).chmod(name, if *executable { 0o755 } else { 0o644 })
            }
        };
    }
}

fn snapshot(workspace: &Workspace) -> Snapshot {
    let entries = workspace.snapshot().into_iter().filter(|(path, _)| path.as_os_str() != "job.toml");
    entries
        .map(|(path, (mode, bytes))| (path, (mode, String::from_utf8_lossy(&bytes).into_owned())))
        .collect()
}

#[track_caller]
fn assert_same(ours: &Snapshot, theirs: &Snapshot, case: &str) {
    for path in ours.keys().chain(theirs.keys()) {
        assert_eq!(ours.get(path), theirs.get(path), "{path:?} differs from {case}");
    }
}

struct Comparison<'a> {
    writ: &'a Writ,
    job: Job,
    /// Where the diffs are made.
    source: Workspace,
    /// Where git and patch apply them.
    other: Workspace,
}

impl Comparison<'_> {
    /// Makes the directories and the commits that [`COMMANDS`] expect.
    fn record(&self, trees: [&Tree; 3]) {
        lay_out(&self.source, &Tree::new());
        for (name, tree) in ["old", "between", "new"].into_iter().zip(trees) {
            lay_out(&Workspace { root: self.source.mkdir(name).path(name), ..self.source.clone() }, tree);
        }
        let line = "git init -q --template= .; for tree in old between new; do git --work-tree=$tree add -A; \
                    git -c user.name=t -c user.email=t@example.com -c maintenance.auto=false \
                    commit -q --allow-empty -m \"Make $tree\" -m '- a point'; done";
        self.writ.sh(&self.source, line);
    }

    /// What `git apply` and `patch` each make of the tree, if they take the diff.
    fn theirs(&self, tree: &Tree, command: &str, diff: &str) -> [Option<Snapshot>; 2] {
        let strip = if command == "git diff --no-prefix @~2 @" { "-p0" } else { "-p1" };
        let zero = if command.contains("-U0") { "--unidiff-zero" } else { "--quiet" };
        let git = ["git", "apply", strip, zero, "--whitespace=nowarn"];
        let patch = ["patch", strip, "--force", "--fuzz=0", "--binary", "--no-backup-if-mismatch"];
        [&git[..], &patch[..]].map(|argv| {
            lay_out(&self.other, tree);
            let mut tool = self.writ.command_as(self.other.owner, argv[0]);
            let output = tool.args(&argv[1..]).current_dir(&self.other.root).run_with(diff);
            (output.code == Some(0)).then(|| snapshot(&self.other))
        })
    }

    /// What `file.patch` makes of the tree, or why it refuses.
    fn ours(&mut self, tree: &Tree, diff: &str, key: &str) -> Result<Snapshot, String> {
        let workspace = &self.writ.workspace;
        lay_out(workspace, tree);
        let before = snapshot(workspace);
        // The first line keeps the call from being taken for a repeat.
        let reply = self.job.step("file.patch", json!({ "patch": format!("{key}\n{diff}") }));
        if reply["ok"] == true {
            return Ok(snapshot(workspace));
        }
        let code = reply.text("code").to_owned();
        assert!(["conflict", "invalid_params", "not_found"].contains(&&*code), "{key}: {reply}");
        assert_same(&snapshot(workspace), &before, "the tree before a refusal");
        Err(reply.refused(&code).text("message").to_owned())
    }
}

fn compare(seeds: std::ops::Range<usize>) {
    for program in ["git", "diff", "patch"] {
        needs::program(program);
    }
    let writ = Writ::start();
    let job = Job::start(&writ, "write = ['**']\nlimits.actions = 10000");
    let (source, other) = (writ.new_workspace("source"), writ.new_workspace("other"));
    let mut comparison = Comparison { writ: &writ, job, source, other };
    let (mut cases, mut applied, mut applied_after_drift) = (0, 0, 0);
    for seed in seeds {
        let dice = &mut Dice(seed as u64);
        let mut old = Tree::new();
        for _ in 0..5 {
            put(&mut old, dice.pick(&NAMES), entry(dice));
        }
        let between = changed(dice, &old);
        let new = changed(dice, &between);
        comparison.record([&old, &between, &new]);
        lay_out(&comparison.other, &new);
        let target = snapshot(&comparison.other);

        for command in (0..4).map(|turn| COMMANDS[(seed * 4 + turn) % COMMANDS.len()]) {
            let diff = writ.sh(&comparison.source, &format!("{command} || true")).stdout;
            // Unless one file has both, nothing shows that `old/` and `new/` are not a part of the names.
            let has_both = |line: &str| line.contains("old/") && line.contains("new/");
            if diff.is_empty() || (command.contains("--no-index") && !diff.lines().any(has_both)) {
                continue;
            }
            cases += 1;
            let case = format!("seed {seed}, `{command}`");
            // These leave out some of the change, so the new tree is not what they lead to.
            let is_partial = !command.starts_with("git") || command.contains(" -w");
            let theirs = comparison.theirs(&old, command, &diff);
            // Each tool has diffs that it gets wrong: git renames over several commits, and patch a name
            // that ends with a space. With no tree to go by, git is trusted first with its own diffs.
            let [by_git, by_patch] = theirs.each_ref().map(Option::as_ref);
            let right = match (is_partial, command.starts_with("git")) {
                (false, _) => Some(&target),
                (true, true) => by_git.or(by_patch),
                (true, false) => by_patch.or(by_git),
            };
            let is_right = [by_git, by_patch].map(|made| made.is_some() && made == right);
            match comparison.ours(&old, &diff, &case) {
                Ok(ours) if is_partial => {
                    assert_agrees(&ours, theirs, is_right, &format!("{case}:\n{diff}"));
                    applied += 1;
                }
                Ok(ours) => {
                    assert_same(&ours, &target, &format!("the new tree; {case}:\n{diff}"));
                    applied += 1;
                }
                Err(why) => {
                    let is_known = ["binary", "link", "diff -u"].iter().any(|word| why.contains(word));
                    assert!(is_known || !is_right[0], "{case} is refused: {why}\n{diff}");
                }
            }

            let drifted = drifted(dice, &old);
            if let Ok(ours) = comparison.ours(&drifted, &diff, &format!("{case}, drifted"))
                && is_right.contains(&true)
            {
                let theirs = comparison.theirs(&drifted, command, &diff);
                assert_agrees(&ours, theirs, is_right, &format!("{case}, drifted:\n{diff}"));
                applied_after_drift += 1;
            }
        }
    }
    assert!(
        applied >= cases / 2 && applied_after_drift >= cases / 5,
        "too tame: of {cases} diffs, {applied} applied, and {applied_after_drift} after a drift"
    );
}

/// No tool that can be trusted with the diff may have another result. One must take it, unless only
/// the stricter can be trusted.
#[track_caller]
fn assert_agrees(ours: &Snapshot, theirs: [Option<Snapshot>; 2], is_trusted: [bool; 2], case: &str) {
    assert!(
        theirs.iter().any(Option::is_some) || is_trusted == [true, false],
        "only file.patch takes {case}"
    );
    for ((tool, theirs), is_trusted) in ["git apply", "patch"].into_iter().zip(theirs).zip(is_trusted) {
        if let Some(theirs) = theirs.filter(|_| is_trusted) {
            assert_same(ours, &theirs, &format!("what {tool} made; {case}"));
        }
    }
}
