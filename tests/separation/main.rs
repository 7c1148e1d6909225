//! Who can do what, with real uids: the issuer, the roles' privileges, and `writ up`.

mod fixture;
mod grants;
mod issuer;
mod jailer;
mod limits;
mod logs;
mod release;
mod up;
mod users;

fn main() -> std::process::ExitCode {
    let modules = [
        users::tests(),
        grants::tests(),
        issuer::tests(),
        up::tests(),
        limits::tests(),
        logs::tests(),
        release::tests(),
        jailer::tests(),
    ];
    writ_testkit::run(env!("CARGO_BIN_EXE_writ"), modules)
}
