//! The guard against real git, on config that a seed makes. `WRIT_SEED` picks other seeds.

use crate::guard::plant;
use crate::job::Job;
use crate::{owner, repository};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![each_hooks_path_that_git_reads_is_guarded, each_program_that_git_runs_is_guarded]
}

struct Dice(TestRunner);

impl Dice {
    fn new() -> Self {
        let seed = std::env::var("WRIT_SEED").map_or(1, |seed| seed.parse().unwrap());
        Self(TestRunner::new(Config { rng_seed: RngSeed::Fixed(seed), ..Config::default() }))
    }

    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        select(choices.to_vec()).new_tree(&mut self.0).unwrap().current()
    }

    fn string(&mut self, pieces: &[&'static str], most: usize) -> String {
        let count = (1..=most).new_tree(&mut self.0).unwrap().current();
        (0..count).map(|_| self.pick(pieces)).collect()
    }

    /// One of the ways to write `value` in a config file.
    fn spell(&mut self, value: &str) -> String {
        let mut spelt = String::new();
        for character in value.chars() {
            spelt += self.pick(&["", "", "", "", "", "", "\\\n", "\"\""]);
            spelt += &match (character, self.pick(&["bare", "bare", "quoted"])) {
                ('"' | '\\', _) => format!("\\{character}"),
                ('#' | ';', _) | (_, "quoted") => format!("\"{character}\""),
                _ => character.to_string(),
            };
        }
        spelt + self.pick(&["\n", "  \n", " # a comment\n", ";\n", "\r\n"])
    }
}

/// Most of this config is odd, and some is invalid.
fn each_hooks_path_that_git_reads_is_guarded() {
    let (writ, mut dice, mut compared) = (repository(), Dice::new(), 0);
    owner(&writ, "git config include.path odd");
    let mut job = Job::start(&writ, "write = ['**']");
    for case in 0..120 {
        let config = [
            dice.pick(&[
                "",
                "",
                "\u{feff}",
                "# a comment \\\n",
                "[a \"b\\\"]\"]\nc\n",
                "[a.b]\nc = \"\\\n[d]\"\n",
            ]),
            dice.pick(&["[core]\n", "[CORE]", "[core] ; x\r\n\t", "[a][Core] "]),
            dice.pick(&["hooksPath = ", "HOOKSPATH=", "hookspath\t=\t\\\n"]),
            &dice.string(
                &[
                    "a", "b", "é", "c/d", " ", " ", "\t", "\r", "\x0b", "\x0c", "\"", "\"\"", "\" \"",
                    "\"#\"", "\\\n", "\\\r\n", "\\\"", "\\\\", "\\t", "\\", ";", "'", "=", "\0",
                ],
                6,
            ),
            dice.pick(&["\n", "\r\n", "", "\n[x]\n"]),
        ]
        .concat();
        writ.workspace.write(".git/odd", &config);
        let read = writ.command_as(writ.operator, "git").args(["config", "-z", "core.hooksPath"]).run();
        let directory = read.stdout.trim_end_matches('\0');
        if read.code != Some(0) || directory.is_empty() {
            continue;
        }
        compared += 1;
        let octal: String = directory.bytes().map(|byte| format!("\\{byte:03o}")).collect();
        let reply = job.sh(&format!(
            "d=$(printf './{octal}/'); mkdir -p \"$d\"; echo x >\"$d/pre-commit\"; echo {case} >free"
        ));
        assert!(!writ.workspace.exists(format!("{directory}/pre-commit")), "{config:?}");
        if reply["ok"] == true {
            assert_eq!(writ.workspace.read("free"), format!("{case}\n"));
        } else {
            reply.says("cannot be read");
        }
    }
    assert!(compared > 60, "git read only {compared}");
}

fn each_program_that_git_runs_is_guarded() {
    let (writ, mut dice) = (repository(), Dice::new());
    let (home, mark) = (writ.home(writ.operator), writ.home(writ.operator).path("ran"));
    owner(
        &writ,
        "echo 'README filter=f diff=d' >.git/info/attributes; git config extensions.worktreeConfig true",
    );
    owner(
        &writ,
        "git config include.path included; git config 'includeIf.gitdir:workspace/.path' '~/conditional'",
    );
    let mut job = Job::start(&writ, "write = ['**']");
    for case in 0..30 {
        let name = format!(
            "{}{case}{}",
            dice.pick(&["", "tools/", "a b/c/"]),
            dice.string(&["x", "é", " y", "#", ";", "-", "(", "=", "$"], 3)
        );
        let quoted = match dice.pick(&["single", "double", "backslash"]) {
            "single" => format!("'{name}'"),
            "double" => format!("\"{}\"", name.replace('$', "\\$")),
            _ => name.chars().flat_map(|character| ['\\', character]).collect(),
        };
        let form = dice.pick(&[
            "./@",
            "sh @",
            "sh -e ./@ --flag",
            "env A=b sh ./@",
            "A=b ./@ 2>/dev/null",
            "true && ./@",
            "\"$PWD\"/@",
            "$(pwd)/@",
            "`pwd`/@",
            "~/../../workspace/@",
            "f() { if true; then . ./@; fi; }; f",
            "cd src; ../@",
            "cat @ | sh -s",
        ]);
        let setting = dice.pick(&[
            "[core]\nfsmonitor = |git status",
            "[Core] EDITOR=|git commit --allow-empty",
            "[sequence]\neditor = |git rebase -i --root",
            "[filter \"f\"]\nclean = |git hash-object README",
            "[filter.F]\nsmudge = |git cat-file --filters HEAD:README",
            "[diff \"d\"]\ntextconv = |git show",
            "[diff \"d\"]\ncommand = |git show --ext-diff",
            "[alias]\ngo = !|git go",
            "[credential \"https://host.invalid\"]\nhelper = !|echo url=https://host.invalid | git credential reject",
            "[trailer \"t\"]\ncmd = |echo x | git interpret-trailers --trailer t=x",
        ]);
        let (key, trigger) = setting.split_once('|').unwrap();
        let config = format!("{key}{}", dice.spell(&form.replace('@', &quoted)));
        let file = match dice.pick(&[
            ".git/included",
            ".git/config.worktree",
            "conditional",
            ".config/git/config",
        ]) {
            // Git looks for an alias before it reads a work tree's own config.
            ".git/config.worktree" if key.starts_with("[alias]") => continue,
            file if file.starts_with(".git/") => writ.workspace.write(file, &config).path(file),
            file => home.write(file, &config).path(file),
        };

        let plant = plant(&name, mark.to_str().unwrap());
        job.sh(&format!("{plant}; echo {case} >free")).ok();
        assert!(!writ.workspace.exists(&name), "{config:?} in {file:?}");
        assert_eq!(writ.workspace.read("free"), format!("{case}\n"));
        owner(&writ, &format!("{plant}; ({trigger}) </dev/null || true"));
        assert!(mark.exists(), "git does not run {name:?} for {config:?} in {file:?}");
        for made in [&mark, &file] {
            std::fs::remove_file(made).unwrap();
        }
    }
}
