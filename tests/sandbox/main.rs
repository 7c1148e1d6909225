//! The launcher and the sandbox: what a step can do, and what it cannot.

mod bursts;
mod caches;
mod direct;
mod disk;
mod helpers;
mod impostor;
mod launcher;
mod limits;
mod links;
mod memory;
mod ordinary;
mod shell;
mod walls;

fn main() -> std::process::ExitCode {
    if let Some(status) = impostor::play_role() {
        return status;
    }
    let modules = [
        launcher::tests(),
        helpers::tests(),
        ordinary::tests(),
        walls::tests(),
        caches::tests(),
        limits::tests(),
        disk::tests(),
        memory::tests(),
        links::tests(),
        bursts::tests(),
    ];
    writ_testkit::run(env!("CARGO_BIN_EXE_writ"), modules)
}
