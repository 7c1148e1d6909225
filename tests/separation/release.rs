//! Fault injection is compiled only into a debug build that asks for it.

use std::fs;
use std::process::Command;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![a_release_build_holds_no_fault_injection]
}

/// Builds the one module that has any, as each profile would. A whole release build takes minutes.
fn a_release_build_holds_no_fault_injection() {
    let manifest: toml::Table = include_str!("../../Cargo.toml").parse().unwrap();
    assert!(manifest["profile"]["release"].get("debug-assertions").is_none());
    assert!(manifest["dependencies"]["writ-ipc"].get("features").is_none());

    let (rustc, dir) = (needs::program("rustc"), tempfile::tempdir().unwrap());
    let main = "mod fault; fn main() { fault::point(\"p\"); print!(\"{} {}\", fault::clock_offset(), fault::environment().is_some()) }";
    for (name, text) in
        [("fault.rs", include_str!("../../protocol/core/src/fault.rs")), ("main.rs", main), ("clock", "7")]
    {
        fs::write(dir.path().join(name), text).unwrap();
    }
    let (feature, program) = ("--cfg=feature=\"faults\"", dir.path().join("main"));
    for (flags, active) in
        [(&[feature][..], true), (&[feature, "-Cdebug-assertions=no"], false), (&[], false)]
    {
        let mut build = Command::new(&rustc);
        build
            .arg("--edition=2024")
            .args(flags)
            .arg(dir.path().join("main.rs"))
            .arg("-o")
            .arg(&program)
            .run()
            .ok();
        let shown = Command::new(&program).env("WRIT_FAULTS", dir.path()).run().ok().stdout;
        assert_eq!(shown, if active { "7 true" } else { "0 false" });
        assert_eq!(fs::read(&program).unwrap().windows(11).any(|bytes| bytes == b"WRIT_FAULTS"), active);
    }
}
