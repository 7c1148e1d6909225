//! The size of root's code, and the crates that it may link.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![roots_code_stays_small, roots_code_links_only_the_listed_crates]
}

/// Without tests, comments and blank lines.
const MAX_LINES: usize = 4500;

/// What writ's own crates may name. Adding to this is a decision about what runs as root.
const DIRECT: &str =
    "base64 ed25519-dalek getrandom jiff landlock libc nix rustix serde serde_json sha2 tracing zeroize";
/// What those bring with them, less the macros that run only in the compiler.
const INDIRECT: &str = "base64ct bitflags block-buffer cfg-if const-oid cpufeatures crypto-common curve25519-dalek der \
    digest ed25519 enumflags2 equivalent foldhash hashbrown hybrid-array indexmap itoa jiff-core linux-raw-sys memchr \
    memoffset once_cell pem-rfc7468 pin-project-lite pkcs8 serde_core signature spki subtle thiserror tracing-core typenum \
    zmij";

/// Each line is a crate's name and version, and for one of writ's own, its directory in brackets.
fn linked_crates() -> Vec<(usize, String, Option<PathBuf>)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    needs::that(root.join("Cargo.toml").exists(), "needs the source tree");
    let mut tree = Command::new(needs::program("cargo"));
    tree.current_dir(root).args([
        "tree",
        "--offline",
        "--package=writ-jailer",
        "--edges=normal,no-proc-macro",
        "--prefix=depth",
    ]);
    let describe = |line: &str| {
        let (depth, rest) = line.split_at(line.find(|c: char| !c.is_ascii_digit()).unwrap());
        let directory =
            rest.split_once(" (/").map(|(_, path)| Path::new("/").join(path.split(')').next().unwrap()));
        (depth.parse().unwrap(), rest.split(' ').next().unwrap().to_owned(), directory)
    };
    tree.run().ok().stdout.lines().map(describe).collect()
}

fn lines_in(path: &Path) -> usize {
    if path.is_dir() {
        return path.read_dir().unwrap().map(|entry| lines_in(&entry.unwrap().path())).sum();
    }
    let source = std::fs::read_to_string(path).unwrap();
    let product = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    product.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("//")).count()
}

fn roots_code_stays_small() {
    let own: BTreeSet<PathBuf> =
        linked_crates().into_iter().filter_map(|(.., directory)| directory).collect();
    let lines: usize = own.iter().map(|directory| lines_in(&directory.join("src"))).sum();
    assert!(own.len() == 2 && (1000..=MAX_LINES).contains(&lines), "{lines} lines in {own:?}");
}

fn roots_code_links_only_the_listed_crates() {
    let mut is_own_at_depth = Vec::new();
    let mut unlisted = BTreeSet::new();
    for (depth, name, directory) in linked_crates() {
        is_own_at_depth.truncate(depth);
        let may_be_indirect = is_own_at_depth.last() == Some(&false);
        let is_in = |list: &str| list.split_whitespace().any(|listed| listed == name);
        if directory.is_none() && !is_in(DIRECT) && !(may_be_indirect && is_in(INDIRECT)) {
            unlisted.insert(name);
        }
        is_own_at_depth.push(directory.is_some());
    }
    assert!(unlisted.is_empty(), "root would link {unlisted:?}");
}
