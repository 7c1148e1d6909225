//! Other MCP servers under a grant. `tests/hosts/install.sh servers` installs the official ones.

mod calls;
mod drafting;
mod faults;
mod files;
mod notes;
mod official;

fn main() -> std::process::ExitCode {
    let tests = [official::tests(), calls::tests(), faults::tests(), files::tests(), drafting::tests()];
    writ_testkit::run(env!("CARGO_BIN_EXE_writ"), tests)
}
