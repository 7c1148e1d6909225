//! The network and secrets, through the executable. All traffic goes to loopback servers started here.

mod canary;
mod custody;
mod inside;
mod limits;
mod links;
mod login;
mod notify;
mod outcomes;
mod peers;
mod reach;
mod requests;
mod server;
mod statuses;
mod steps;
mod templates;

fn main() -> std::process::ExitCode {
    let tests = [
        reach::tests(),
        canary::tests(),
        requests::tests(),
        outcomes::tests(),
        statuses::tests(),
        inside::tests(),
        links::tests(),
        limits::tests(),
        custody::tests(),
        login::tests(),
        notify::tests(),
        templates::tests(),
    ];
    writ_testkit::run(env!("CARGO_BIN_EXE_writ"), tests)
}
