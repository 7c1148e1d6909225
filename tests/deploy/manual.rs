//! What the manual and the templates tell a person to type.

use std::fs;
use std::path::{Path, PathBuf};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        every_command_in_the_manual_has_only_words_that_writ_knows,
        every_job_in_the_manual_is_valid,
        every_link_leads_somewhere
    ]
}

fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut left =
        ["README.md", "SECURITY.md", "CONTRIBUTING.md", "docs", "examples"].map(|it| root.join(it)).to_vec();
    let mut pages = Vec::new();
    while let Some(path) = left.pop() {
        match fs::read_dir(&path) {
            Ok(entries) => left.extend(entries.map(|it| it.unwrap().path())),
            Err(_) if path.extension().is_some_and(|it| it == "png") => {}
            Err(_) => pages.push((path.clone(), fs::read_to_string(path).unwrap())),
        }
    }
    pages
}

fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

/// What follows `writ` in shell blocks, between backticks, and in a template's indented comments.
fn commands(page: &str) -> Vec<String> {
    let page = page.replace("\\\n", " ");
    let shell = blocks(&page, "sh").into_iter().flat_map(str::lines);
    let prose = page.split("```").step_by(2).flat_map(|text| text.split('`').skip(1).step_by(2));
    let lines = shell.chain(prose).chain(page.lines().filter_map(|line| line.strip_prefix("#  ")));
    let after_writ = |part: &str| {
        let mut words =
            part.split_whitespace().skip_while(|it| ["sudo", "-k"].contains(it) || it.contains('='));
        let is_writ = words.next()?.rsplit('/').next() == Some("writ");
        is_writ.then(|| words.collect::<Vec<_>>().join(" "))
    };
    let parts = lines.flat_map(|line| line.split(" #").next().unwrap().split(['|', '(']));
    parts.filter_map(|part| after_writ(part.split(['>', '&']).next()?)).collect()
}

/// Prose leaves arguments out and has placeholders for values, so this checks subcommands and options.
fn every_command_in_the_manual_has_only_words_that_writ_knows() {
    let mut helps = std::collections::HashMap::new();
    let mut help = |command: &[&str]| -> String {
        // This fails for a subcommand that does not exist.
        let ask = || std::process::Command::new(exe()).args(command).arg("-h").run().ok().stdout;
        helps.entry(command.join(" ")).or_insert_with(ask).clone()
    };
    let mut checked = 0;
    for (path, page) in pages() {
        for line in commands(&page) {
            let mut command = Vec::new();
            for word in line.split(' ').take_while(|word| *word != "--").map(|it| it.trim_matches(['[', ']']))
            {
                let help = help(&command);
                let has_subcommands = help.contains("\nCommands:") || help.contains("\nHosts:");
                if word.starts_with('-') {
                    let known = help.split([' ', ',', '\n']).any(|it| it == word);
                    assert!(known, "{}: `writ {line}` has no {word}", path.display());
                } else if has_subcommands && word.starts_with(|c: char| c.is_ascii_lowercase()) {
                    command.push(word);
                }
            }
            help(&command);
            checked += 1;
        }
    }
    assert!(checked > 200, "only {checked} commands were found");
}

fn every_job_in_the_manual_is_valid() {
    let mut checked = 0;
    for (path, page) in pages() {
        for block in blocks(&page, "toml") {
            let head = if block.starts_with('[') { "id = 'part'\nworkspace = '.'\n" } else { "" };
            let faults = writ_protocol::jobfile::parse(format!("{head}{block}").as_bytes()).err();
            assert_eq!(faults, None, "{}:\n{block}", path.display());
            checked += 1;
        }
    }
    assert!(checked >= 6, "only {checked} jobs were found");
}

fn every_link_leads_somewhere() {
    let anchor = |heading: &str| -> String {
        let kept = heading
            .trim_start_matches('#')
            .trim()
            .chars()
            .filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    let (link, mut broken) = (regex::Regex::new(r"\]\(([\w./-]*)(?:#([\w-]+))?\)").unwrap(), Vec::new());
    for (path, page) in pages() {
        for found in link.captures_iter(&page) {
            let target = if found[1].is_empty() { path.clone() } else { path.with_file_name(&found[1]) };
            let has = |wanted: &str| {
                let text = fs::read_to_string(&target).unwrap_or_default();
                text.lines().filter(|line| line.starts_with('#')).any(|heading| anchor(heading) == wanted)
            };
            if !target.exists() || found.get(2).is_some_and(|wanted| !has(wanted.as_str())) {
                broken.push(format!("{}: {}", path.display(), &found[0]));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
