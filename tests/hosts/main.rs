//! The agent's side: the front end, `writ connect`, the older tool names, and real hosts.
//!
//! `install.sh` installs the hosts. The tests of OpenClaw, Claude Code and the newer Hermes run only under `--ignored`.

mod compat;
mod connect;
mod container;
mod demo;
mod dialects;
mod front;
mod hermes;
mod hermes_refusals;
mod hermes_terminal;
mod host;
mod import;
mod inspector;
mod model;
mod native;
mod native_terminal;
mod package;
mod patches;
mod plugins;
mod profile;
mod project;
mod unattended;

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
            native_terminal::tests(),
            hermes::tests(),
            hermes_terminal::tests(),
            hermes_refusals::tests(),
            container::tests(),
            unattended::tests(),
            patches::tests(),
        ],
    )
}
