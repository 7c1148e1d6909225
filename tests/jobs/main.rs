//! From a job file to a grant, and all else that a person approves.

mod apply;
mod authorize;
mod files;
mod grants;
mod inbox;
mod inherited;
mod init;
mod patterns;
mod proposals;
mod resolve;
mod terms;
mod trial;

use std::process::ExitCode;
use writ_testkit::{Output, Value, Writ};

fn main() -> ExitCode {
    let areas = [
        apply::tests(),
        authorize::tests(),
        files::tests(),
        grants::tests(),
        inbox::tests(),
        inherited::tests(),
        init::tests(),
        patterns::tests(),
        proposals::tests(),
        resolve::tests(),
        terms::tests(),
        trial::tests(),
    ];
    writ_testkit::run(env!("CARGO_BIN_EXE_writ"), areas)
}

const SIMPLE: &str = "id = 'j'\nworkspace = '.'\nwrite = ['src/**']\nchecks.ok.run = ['true']\n";

/// Saves `job` as `writ.toml` and prepares it.
fn prepare(writ: &Writ, job: impl AsRef<[u8]>) -> Output {
    writ.workspace.write("writ.toml", job);
    let preview = writ.home(writ.operator).path("preview");
    writ.run(&["--json", "prepare", "writ.toml", "--out", preview.to_str().unwrap()])
}

/// What would be signed for `job`.
#[track_caller]
fn resolved(writ: &Writ, job: impl AsRef<[u8]>) -> Value {
    prepare(writ, job).ok();
    serde_json::from_str::<Value>(&writ.home(writ.operator).read("preview")).unwrap()["job"].take()
}

/// `text` with its line breaks and indents taken out.
fn unwrapped(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_no_grants(writ: &Writ) {
    assert_eq!(writ.json(&["grants", "list"]), Value::Array(Vec::new()));
}
