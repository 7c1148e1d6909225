//! Crashes, resends, full disks and load: nothing lost, nothing torn, nothing done twice.

mod audit;
mod commands;
mod drafts;
mod fixture;
mod kills;
mod load;
mod model;
mod moved;
mod progress;
mod repeats;
mod sizes;
mod stops;
mod storage;
mod tool_calls;
mod undo;
mod unknown;

fn main() -> std::process::ExitCode {
    let modules = [
        kills::tests(),
        model::tests(),
        drafts::tests(),
        tool_calls::tests(),
        repeats::tests(),
        unknown::tests(),
        undo::tests(),
        moved::tests(),
        sizes::tests(),
        stops::tests(),
        storage::tests(),
        audit::tests(),
        commands::tests(),
        progress::tests(),
        load::tests(),
    ];
    writ_testkit::run(env!("CARGO_BIN_EXE_writ"), modules)
}
