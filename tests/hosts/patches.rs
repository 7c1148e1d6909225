//! `file.patch` beside the patch tools of Hermes and Codex, on random patches in their forms.

use crate::host::{Offline, installed};
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::CommandExt;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![patches_in_hermes_form_apply_as_in_hermes, patches_in_codex_form_apply_as_in_codex]
}

const CASES: u64 = 80;
const CODEX: &str = "codex/node_modules/@openai/codex-linux-x64/vendor/x86_64-unknown-linux-musl/bin/codex";

type Files = BTreeMap<String, String>;

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Hermes,
    Codex,
}

struct Case {
    files: Files,
    patch: String,
}

/// Classes whose methods and statements repeat.
fn source(dice: &mut Dice) -> Vec<String> {
    let mut lines = Vec::new();
    for class in &["A", "B", "C"][..=dice.below(3)] {
        lines.push(format!("class {class}:"));
        for method in &["m", "n"][..=dice.below(2)] {
            lines.push(format!("    def {method}(self):"));
            for _ in 0..=dice.below(3) {
                let bound = dice.pick(&[2, 1000]);
                lines.push(format!("        call({})", dice.below(bound)));
            }
            if dice.one_in(2) {
                lines.push(String::new());
            }
        }
    }
    lines.push("main()".to_owned());
    lines
}

/// A hunk near line `at`. It leaves out what the two hosts do in ways of their own, and writ like only one.
fn hunk(dice: &mut Dice, form: Form, lines: &[String], at: usize) -> String {
    let added = format!("+        new({})\n", dice.below(1000));
    let named: Vec<&String> = lines[..at].iter().filter(|line| line.ends_with(':')).collect();
    let name = (!named.is_empty() && !dice.one_in(3)).then(|| dice.pick(&named));
    let mut hunk = match (name, form) {
        (Some(name), Form::Hermes) => {
            format!("@@ {} @@\n", name.trim().trim_start_matches(dice.pick(&["class ", "?"])))
        }
        (Some(name), Form::Codex) => format!("@@ {}\n", if dice.one_in(2) { name } else { name.trim() }),
        (None, _) => "@@\n".to_owned(),
    };
    if dice.one_in(4) && (form == Form::Hermes || name.is_none()) {
        return hunk + &added;
    }
    let (start, end) = (at.saturating_sub(dice.below(3)), lines.len().min(at + 1 + dice.below(3)));
    // Hermes leaves an empty line for a hunk that only removes, and fits a blank line by guessing.
    let only_removes = dice.one_in(4) && (form == Form::Codex || end - start > 1);
    for (number, line) in lines.iter().enumerate().take(end).skip(start) {
        if number != at {
            hunk += &format!(" {line}\n");
        } else if only_removes {
            hunk += &format!("-{line}\n");
        } else {
            hunk += &format!("{}{line}\n{added}", dice.pick(&["-", " "]));
        }
    }
    if form == Form::Codex && end == lines.len() && dice.one_in(2) {
        hunk += "*** End of File\n";
    }
    hunk
}

fn case(seed: u64, form: Form) -> Case {
    let dice = &mut Dice(seed);
    let mut lines = source(dice);
    let mut patch = "*** Begin Patch\n*** Update File: f.txt\n".to_owned();
    if form == Form::Codex && dice.one_in(5) {
        patch += "*** Move to: d/moved.txt\n";
    }
    let mut at = dice.below(lines.len());
    while at < lines.len() {
        at += usize::from(lines[at].is_empty());
        patch += &hunk(dice, form, &lines, at);
        at += 4 + dice.below(12);
    }
    patch += match (dice.below(6), form) {
        (0, _) => "*** Delete File: g h.txt\n",
        (1, Form::Hermes) => "*** Move File: g h.txt -> i.txt\n",
        (2, Form::Hermes) => "***Move File:g h.txt->f.txt\n",
        (1 | 2, Form::Codex) => "*** Add File: d/new.txt\n+one\n+\n+++ two\n",
        (3, _) => "*** Update File: g h.txt\n-g\n+G\n",
        _ => "",
    };
    // The file may have changed since the patch was written.
    if dice.one_in(3) {
        let copied = lines[dice.below(lines.len())].clone();
        lines.insert(dice.below(lines.len()), copied);
    }
    let files = [("f.txt".to_owned(), lines.join("\n") + "\n"), ("g h.txt".to_owned(), "g\n".to_owned())];
    Case { files: files.into(), patch: patch + "*** End Patch\n" }
}

fn lay_out(workspace: &Workspace, files: &Files) {
    for name in self::files(workspace).keys() {
        fs::remove_file(workspace.path(name)).unwrap();
    }
    for (name, text) in files {
        workspace.write(name, text);
    }
}

fn files(workspace: &Workspace) -> Files {
    let entries =
        workspace.snapshot().into_iter().filter(|(path, _)| path.extension() == Some("txt".as_ref()));
    entries
        .map(|(path, (_, bytes))| (path.display().to_string(), String::from_utf8(bytes).unwrap()))
        .collect()
}

/// `host` applies each patch in its directory, and says which it took.
fn compare(form: Form, host: impl FnOnce(&Writ, &[(Workspace, &str)]) -> Vec<bool>) {
    let writ = Writ::start();
    writ.grant("id = 'j'\ntitle = 't'\nworkspace = '.'\nwrite = ['**']\nchecks.ok.run = ['true']");
    let mut agent = writ.mcp();
    agent.start("j").ok();

    let cases: Vec<Case> = (0..CASES).map(|seed| case(seed, form)).collect();
    let mut theirs = Vec::new();
    for (seed, case) in cases.iter().enumerate() {
        let directory = writ.workspace_of(writ.agent, &format!("case-{seed}"));
        lay_out(&directory, &case.files);
        theirs.push((directory, case.patch.as_str()));
    }
    let taken = host(&writ, &theirs);

    let mut agreed = 0;
    for (seed, Case { files: before, patch }) in cases.iter().enumerate() {
        lay_out(&writ.workspace, before);
        let reply = agent.step("j", "file.patch", json!({ "patch": format!("{seed}\n{patch}") }));
        let case = format!("seed {seed}:\n{}{patch}{reply}", before["f.txt"]);
        if reply["ok"] != true {
            reply.refused("conflict");
            assert_eq!(&files(&writ.workspace), before, "{case}");
        } else if taken[seed] {
            assert_eq!(files(&writ.workspace), files(&theirs[seed].0), "{case}");
            agreed += 1;
        }
    }
    let taken = taken.iter().filter(|&&taken| taken).count();
    assert!(
        taken * 2 >= cases.len() && agreed * 4 >= taken * 3,
        "the host took {taken}, and writ {agreed} of them"
    );
}

fn patches_in_hermes_form_apply_as_in_hermes() {
    installed("hermes/bin/python");
    let offline = Offline::enter();
    compare(Form::Hermes, |writ, cases| {
        let input: Vec<Value> =
            cases.iter().map(|(directory, patch)| json!([directory.root, patch])).collect();
        let mut python = offline.command(writ, "hermes/bin/python");
        let output = python.args(["-c", include_str!("hermes_patch.py")]).run_with(json!(input).to_string());
        serde_json::from_value(output.ok().json()).unwrap()
    });
}

fn patches_in_codex_form_apply_as_in_codex() {
    installed(CODEX);
    let offline = Offline::enter();
    compare(Form::Codex, |writ, cases| {
        let apply = |(directory, patch): &(Workspace, &str)| {
            let mut codex = offline.command(writ, CODEX);
            codex.arg0("apply_patch").current_dir(&directory.root).run_with(patch).code == Some(0)
        };
        cases.iter().map(apply).collect()
    });
}
