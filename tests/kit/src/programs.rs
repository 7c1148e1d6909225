//! One scratch directory for each run, with programs in it that every uid can start.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, OnceLock, PoisonError};

static SCRATCH: OnceLock<PathBuf> = OnceLock::new();

/// [`run`](crate::run) makes it; a benchmark makes its own. It is removed when dropped.
pub struct Scratch;

impl Scratch {
    /// Comes before any thread: a file that is being written when another thread forks cannot be run.
    pub fn create(built: &str) -> Self {
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
        let dir = tempfile::Builder::new().prefix("writ-test-").tempdir().unwrap().keep();
        fs::set_permissions(&dir, Permissions::from_mode(0o755)).unwrap();
        SCRATCH.set(dir.canonicalize().unwrap()).unwrap();
        fs::create_dir(tools()).unwrap();
        fs::create_dir(scratch().join("bin")).unwrap();
        let source = fs::canonicalize(std::env::var_os("WRIT_EXE").unwrap_or(built.into())).unwrap();
        let open_to_all = source.metadata().unwrap().permissions().mode() & 0o005 == 0o005;
        if !open_to_all || fs::hard_link(&source, exe()).is_err() {
            fs::copy(&source, exe()).unwrap();
            fs::set_permissions(exe(), Permissions::from_mode(0o755)).unwrap();
        }
        Self
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove_tree(scratch());
    }
}

pub(crate) fn scratch() -> &'static Path {
    SCRATCH.get().expect("tests start in writ_testkit::run")
}

/// Also removes directories of mode 000, which overlayfs makes.
pub(crate) fn remove_tree(path: &Path) {
    if fs::remove_dir_all(path).is_err() && path.exists() {
        let _ = Command::new("chmod").args(["-R", "u+rwx"]).arg(path).output();
        if let Err(error) = fs::remove_dir_all(path) {
            eprintln!("cannot remove {}: {error}", path.display());
        }
    }
}

/// The executable under test.
pub fn exe() -> PathBuf {
    scratch().join("bin/writ")
}

/// The directory that [`compile`] fills. A job names it in `tools`.
pub fn tools() -> PathBuf {
    scratch().join("tools")
}

/// Builds a C program, once for each name.
pub fn compile(name: &str, source: &str) -> PathBuf {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let compiler = crate::needs::program("cc");
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let (program, file) = (tools().join(name), scratch().join(format!("{name}.c")));
    if !program.exists() {
        fs::write(&file, source).unwrap();
        crate::Run::run(Command::new(compiler).args(["-Wall", "-pthread", "-o"]).arg(&program).arg(file))
            .ok();
    }
    program
}
