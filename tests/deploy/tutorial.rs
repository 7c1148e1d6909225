//! The tutorial, run as it is written.
//!
//! Each line of a `text` block must be in what the block before it printed, where `…` stands for anything.

use crate::shell::{Shell, page};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![it_works_as_written]
}

fn it_works_as_written() {
    let writ = Setup { single_user: true, ..Setup::default() }.stopped();
    let (mut shell, tutorial) = (Shell::open(&writ), page("docs/tutorial.md"));
    shell.run("export NO_COLOR=1", &[], 0);
    let (mut printed, mut instance, mut shown) = (String::new(), None, 0);
    for block in tutorial.split("```").skip(1).step_by(2) {
        let (language, body) = block.split_once('\n').unwrap();
        if language == "text" {
            for line in body.lines() {
                let pattern = line.split('…').map(regex::escape).collect::<Vec<_>>().join(".*");
                assert!(
                    regex::Regex::new(&pattern).unwrap().is_match(&printed),
                    "no {line:?} in:\n{printed}"
                );
                shown += 1;
            }
            continue;
        }
        printed.clear();
        let commands = if body.contains("<<") { vec![body.trim_end()] } else { body.lines().collect() };
        for command in commands {
            let signing = [("Type AUTHORIZE", "AUTHORIZE"), ("Type COMPLETE", "COMPLETE")];
            let answers = if command.starts_with("writ authorize") { &signing[..] } else { &[] };
            printed += &shell.run(command, answers, command.ends_with("# fails").into());
            if command.starts_with("writ up") {
                instance = Some(shell.await_instance());
            }
        }
    }
    assert!(shown >= 15, "only {shown} lines were compared");
    assert!(!instance.unwrap().0.iter().any(|process| process.is_alive()));
    assert!(!writ.home(writ.operator).exists("writ-tutorial"));
}
