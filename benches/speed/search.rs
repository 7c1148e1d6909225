//! `file.search` beside ripgrep.

use crate::job::{Job, workspace};
use crate::measure::{Row, medians, paused, run};
use std::process::Command;
use writ_testkit::{Writ, json};

const FILES: usize = 30_000;

pub fn against_ripgrep() -> Result<Vec<Row>, String> {
    Command::new("rg").arg("--version").output().map_err(|_| "needs `rg`")?;
    let writ = Writ::start();
    let tree = workspace(&writ, "search");
    for file in 0..FILES {
        let mut text: String =
            (0..100).map(|line| format!("    let value_{line} = compute({file}, {line});\n")).collect();
        if file % 1000 == 999 {
            text += "fn rare_needle() {}\n";
        }
        tree.write(format!("src/d{}/f{}.rs", file / 100, file % 100), text);
    }
    run(&mut Command::new("sync"));
    let mut job = Job::start(&writ, "search", "");

    let mut row = |measure, pattern: &str| {
        let mut ripgrep = Command::new("rg");
        ripgrep.args(["--no-config", "--line-number", "--hidden", pattern, "."]).current_dir(&tree.root);
        let mut ours = || {
            paused(|| {
                job.agent.step("search", "file.search", json!({ "pattern": pattern })).has("matches", 30)
            })
        };
        let [ours, theirs] = medians(15, [&mut ours, &mut || paused(|| run(&mut ripgrep))]);
        Row::ratio(measure, ours, ("ripgrep", theirs), 2.0)
    };
    Ok(vec![
        row("`file.search` for a word in 30,000 files", "rare_needle"),
        row("The same for a regular expression", r"(?i)^fn \w+\("),
    ])
}
