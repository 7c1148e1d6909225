//! What can be shown of deployment without installing anything. The rest is in tests/vm.

mod doctor;
mod install;
mod manual;
mod package;
mod readme;
mod shell;
mod tutorial;

fn main() -> std::process::ExitCode {
    writ_testkit::run(
        env!("CARGO_BIN_EXE_writ"),
        [
            doctor::tests(),
            install::tests(),
            manual::tests(),
            package::tests(),
            readme::tests(),
            tutorial::tests(),
        ],
    )
}
