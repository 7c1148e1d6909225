//! Drafts and the shell: any command under the grant, and only a tree that passed lands.

mod amendments;
mod fixture;
mod landing;
mod languages;
mod limits;
mod proof;
mod review;
mod shell;
mod stops;
mod streams;

fn main() -> std::process::ExitCode {
    let modules = [
        amendments::tests(),
        landing::tests(),
        languages::tests(),
        limits::tests(),
        proof::tests(),
        review::tests(),
        shell::tests(),
        stops::tests(),
        streams::tests(),
    ];
    writ_testkit::run(env!("CARGO_BIN_EXE_writ"), modules)
}
