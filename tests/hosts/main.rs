//! The agent's side: the front end, `writ connect`, the older tool names, and real hosts.
//!
//! `install.sh` installs the hosts. OpenClaw's tests run only under `--ignored`.

mod compat;
mod connect;
mod demo;
mod front;
mod hermes;
mod host;
mod import;
mod inspector;
mod model;
mod native;
mod patches;
mod plugins;
mod project;

fn main() -> std::process::ExitCode {
    writ_testkit::run(
        env!("CARGO_BIN_EXE_writ"),
        [
            front::tests(),
            demo::tests(),
            connect::tests(),
            plugins::tests(),
            compat::tests(),
            import::tests(),
            inspector::tests(),
            native::tests(),
            hermes::tests(),
            patches::tests(),
        ],
    )
}
