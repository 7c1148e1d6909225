//! The launcher and the sandbox: what a step can do, and what it cannot.

mod direct;
mod launcher;

fn main() -> std::process::ExitCode {
    writ_testkit::run(env!("CARGO_BIN_EXE_writ"), [launcher::tests()])
}
