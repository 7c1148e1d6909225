//! The network and secrets, through the executable. All traffic goes to servers started here, on loopback.

mod canary;
mod custody;
mod inside;
mod lan;
mod limits;
mod links;
mod login;
mod notify;
mod outcomes;
mod peers;
mod postgres;
mod provider;
mod reach;
mod refresh;
mod requests;
mod saved;
mod server;
mod ssh;
mod statuses;
mod steps;
mod tcp;
mod templates;

fn main() -> std::process::ExitCode {
    let tests = [
        postgres::tests(),
        reach::tests(),
        tcp::tests(),
        ssh::tests(),
        saved::tests(),
        canary::tests(),
        requests::tests(),
        outcomes::tests(),
        statuses::tests(),
        inside::tests(),
        links::tests(),
        limits::tests(),
        custody::tests(),
        login::tests(),
        refresh::tests(),
        notify::tests(),
        templates::tests(),
    ];
    writ_testkit::run(env!("CARGO_BIN_EXE_writ"), tests)
}
