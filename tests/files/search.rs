//! `file.search` gives the same lines in the same order, with threads and without.

use crate::job::Job;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_pattern_is_matched_against_each_line_without_its_ending,
        a_full_page_holds_the_first_matches_in_the_order_of_paths,
        files_of_every_size_are_searched_unless_they_are_binary,
    ]
}

/// The default limits, and limits that leave no room for a thread.
const LIMITS: [&str; 2] = ["", "limits.processes = 2"];

fn search(job: &mut Job, pattern: &str) -> Reply {
    job.step("file.search", json!({ "pattern": pattern, "path": "d" }))
}

fn a_pattern_is_matched_against_each_line_without_its_ending() {
    // In the order of paths, in which a directory's contents come before a longer name.
    let files = [
        ("d/a/unix", "ab\n\na b\nb\ncafé ab"),
        ("d/a-dos", "ab\r\n\r\na\rb\r\r\nb\r\n\r"),
        ("d/a.marked", "\u{feff}ab\na\n"),
        ("d/empty", ""),
    ];
    let patterns = [
        "ab",
        "^ab$",
        "^$",
        r"\Aa",
        r"b\z",
        "(?-m)^b$",
        r"a\sb",
        "a[^x]b",
        "(?s)a.*b",
        r"a\nb|^b",
        r"\r",
        "(?i)CAFÉ",
        r"\bb\b",
        "x*",
        "(?x) a b # a comment",
        "(?R)^b",
        r"\w+ ab$",
    ];
    for limits in LIMITS {
        let writ = Writ::start();
        for (name, text) in files {
            writ.workspace.write(name, text);
        }
        let mut job = Job::start(&writ, limits);
        for pattern in patterns {
            let (regex, mut expected) = (regex::Regex::new(pattern).unwrap(), String::new());
            for (name, text) in files {
                for (at, line) in text.trim_start_matches('\u{feff}').split_inclusive('\n').enumerate() {
                    let line = line.trim_end_matches(['\n', '\r']);
                    if regex.is_match(line) {
                        expected += &format!("{name}:{}:{line}\n", at + 1);
                    }
                }
            }
            assert_eq!(search(&mut job, pattern).text("output"), expected, "{pattern} with {limits:?}");
        }
    }
}

fn a_full_page_holds_the_first_matches_in_the_order_of_paths() {
    for limits in LIMITS {
        let (writ, mut all) = (Writ::start(), String::new());
        let line = format!("needle{:100}.", "");
        for number in 0..1500 {
            let name = format!("d/{:02}/{:02}", number / 50, number % 50);
            writ.workspace.write(&name, format!("{line}\nhay\n{line}\n"));
            all += &format!("{name}:1:{line}\n{name}:3:{line}\n");
        }
        let reply =
            search(&mut Job::start(&writ, limits), "needle").has("truncated", true).has("matches", 99);
        let output = reply.text("output");
        assert!(all.starts_with(output.split('…').next().unwrap()), "{output}");
    }
}

fn files_of_every_size_are_searched_unless_they_are_binary() {
    let writ = Writ::start();
    let hay = |kibibytes: usize| format!("{:1023}\n", "").repeat(kibibytes);
    for (name, kibibytes) in [("d/1", 64), ("d/2", 2048), ("d/3", 65 << 10)] {
        writ.workspace.write(name, hay(kibibytes) + "needle");
    }
    writ.workspace.write("d/4", format!("needle\n{}\0", hay(100)));
    writ.workspace.write("d/5", format!("needle\n\0{}", hay(100)));
    search(&mut Job::start(&writ, ""), "needle")
        .has("output", "d/1:65:needle\nd/2:2049:needle\nd/3:66561:needle\n");
}
