//! What a test needs of its machine. Without it the test is reported as not run, and fails under CI.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

pub fn that(condition: bool, why: &str) {
    if !condition {
        not_run(why.to_owned());
    }
}

pub fn root() {
    that(is_root(), "needs root");
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Where the program is on `PATH`.
pub fn program(name: &str) -> PathBuf {
    let runnable =
        |path: &Path| path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).map(|dir| dir.join(name)).find(|it| runnable(it));
    found.unwrap_or_else(|| not_run(format!("needs `{name}`")))
}

/// A file that `tests/hosts/install.sh` installed.
pub fn installed(path: &str) -> PathBuf {
    let path = PathBuf::from(std::env::var_os("WRIT_TEST_HOSTS").unwrap_or("/opt/writ-test-hosts".into()))
        .join(path);
    that(path.exists(), &format!("needs {}, from tests/hosts/install.sh", path.display()));
    path
}

fn not_run(why: String) -> ! {
    std::panic::resume_unwind(Box::new(crate::runner::NotRun(why)))
}
