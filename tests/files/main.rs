//! What reaches the workspace, and what never does: through real steps of a real instance.

mod builtins;
mod coarse;
mod commit;
mod diff;
mod differential;
mod discards;
mod encodings;
mod evidence;
mod job;
mod large;
mod metadata;
mod names;
mod ordinary;
mod patches;
mod pin_existing;
mod property;
mod scope;
mod search;
mod space;
mod streams;
mod undo;

use std::process::ExitCode;

fn main() -> ExitCode {
    let modules = [
        builtins::tests,
        coarse::tests,
        commit::tests,
        diff::tests,
        differential::tests,
        discards::tests,
        encodings::tests,
        evidence::tests,
        large::tests,
        metadata::tests,
        names::tests,
        ordinary::tests,
        patches::tests,
        pin_existing::tests,
        property::tests,
        scope::tests,
        search::tests,
        space::tests,
        streams::tests,
        undo::tests,
    ];
    writ_testkit::run(env!("CARGO_BIN_EXE_writ"), modules.map(|tests| tests()))
}
