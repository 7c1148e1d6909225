//! The broker's folders depend one way.

use std::fs;
use std::path::{Path, PathBuf};

/// Each module may name only those before it, so no circle can form.
const LAYERS: [&str; 10] = [
    "records",
    "decisions",
    "descriptors",
    "journal",
    "launcher",
    "authority",
    "notices",
    "work",
    "inbox",
    "sockets",
];
/// The types that stand for a whole folder. Methods that were added to one from elsewhere would hide a circle.
const PARTS: [(&str, &str); 6] = [
    ("Journal", "journal"),
    ("Launcher", "launcher"),
    ("Authority", "authority"),
    ("Notices", "notices"),
    ("Work", "work"),
    ("Inbox", "inbox"),
];
const PURE: [&str; 2] = ["records", "decisions"];
const IMPURE: [&str; 7] = ["writ_ipc", "tokio", "rusqlite", "rustix", "std::fs", "std::io", "::now()"];

/// What is wrong with a file, which is at `path` in `src`.
fn faults(path: &Path, source: &str) -> Vec<String> {
    let top = path.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
    let Some(rank) = LAYERS.iter().position(|layer| *layer == top) else {
        return vec![format!("`{top}` is not among the layers")];
    };
    let lines: Vec<_> = source.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let code = lines.join("\n");
    let mut faults = Vec::new();

    // A module can be reached from the crate's root, or by as many `super`s as lead there.
    let depth = path.iter().count() - usize::from(path.ends_with("mod.rs"));
    let (outside_tests, tests) = code.split_once("mod tests {").unwrap_or((&code, ""));
    let roots = [
        (code.as_str(), "crate::".to_owned()),
        (outside_tests, "super::".repeat(depth)),
        (tests, "super::".repeat(depth + 1)),
    ];
    for (code, root) in roots {
        for rest in code.split(&root).skip(1) {
            let name = rest.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
            if name != "Result" && !LAYERS[..=rank].contains(&name) {
                faults.push(format!(
                    "it names `{root}{}`, which is not one layer at or below it",
                    rest.lines().next().unwrap()
                ));
            }
        }
    }
    for (part, home) in PARTS {
        if top != home && code.contains(&format!("impl {part} ")) {
            faults.push(format!("it adds methods to `{part}`"));
        }
    }
    for name in IMPURE {
        if PURE.contains(&top) && code.contains(name) {
            faults.push(format!("it must be pure, and uses `{name}`"));
        }
    }
    faults
}

fn files_in(directory: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(files_in(&path));
        } else {
            files.push(path);
        }
    }
    files
}

#[test]
fn no_folder_uses_one_above_it() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut found = Vec::new();
    for file in files_in(&source) {
        let path = file.strip_prefix(&source).unwrap();
        if path != Path::new("lib.rs") {
            let faults = faults(path, &fs::read_to_string(&file).unwrap());
            found.extend(faults.iter().map(|fault| format!("{}: {fault}", path.display())));
        }
    }
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn each_way_to_reach_upwards_is_noticed() {
    for (path, source) in [
        ("journal/mod.rs", "use crate::work::Work;"),
        ("journal/mod.rs", "use crate::{Result, work::Work};"),
        ("journal/mod.rs", "use super::work::Work;"),
        ("journal/events.rs", "fn f() { super::super::inbox::f() }"),
        ("work/held.rs", "use crate::Broker;"),
        ("inbox/items.rs", "impl Work {}"),
        ("decisions/proof.rs", "use writ_ipc::clock;"),
        ("new/mod.rs", ""),
    ] {
        assert_eq!(faults(Path::new(path), source).len(), 1, "{path}: {source}");
    }
    assert!(faults(Path::new("work/held.rs"), "use crate::journal::Journal;\nuse super::Work;").is_empty());
}
