//! The files and directories that writ makes for each sandbox, all in one tmpfs.

use super::blueprint::Blueprint;
use super::landlock::Access;
use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

pub const ROOT: &str = "root";
pub const HOME: &str = "home";
pub const EMPTY_DIRECTORY: &str = "no-directory";
pub const EMPTY_FILE: &str = "no-file";

pub const DEVICES: [&str; 6] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

const TEMPORARY: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];
const LINKS: [(&str, &str); 6] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
    ("/var/run", "../run"),
];

/// Returns what Landlock is to allow of it.
pub fn make(
    blueprint: &Blueprint,
    stage: &Path,
    links: &[(&str, PathBuf)],
) -> io::Result<Vec<(PathBuf, Access)>> {
    let directory = |path: PathBuf, mode| DirBuilder::new().mode(mode).create(path);
    let inside = |path: &str| stage.join(ROOT).join(path.trim_start_matches('/'));
    for path in ["/", "/dev", "/var", "/run"] {
        directory(inside(path), 0o755)?;
    }
    for path in TEMPORARY {
        directory(inside(path), 0o1777)?;
    }
    let system = links.iter().map(|(path, target)| (*path, target.as_path()));
    for (path, target) in LINKS.map(|(path, target)| (path, Path::new(target))).into_iter().chain(system) {
        symlink(target, inside(path))?;
    }
    directory(stage.join(HOME), 0o700)?;
    std::os::unix::fs::chown(stage.join(HOME), Some(blueprint.identity.uid), Some(blueprint.identity.gid))?;
    directory(stage.join(EMPTY_DIRECTORY), 0o555)?;
    file(&stage.join(EMPTY_FILE), b"")?;

    // A `system` step has the machine's /var, read-only.
    let temporary = TEMPORARY.into_iter().filter(|path| !(blueprint.system && path.starts_with("/var")));
    Ok(temporary.map(|path| (path.into(), Access::All)).chain([("/".into(), Access::List)]).collect())
}

/// A copy of `/etc/passwd` or `/etc/group` that names the step's ids first.
pub fn account(blueprint: &Blueprint, stage: &Path, real: &Path) -> io::Result<PathBuf> {
    let (Blueprint { user, identity, .. }, home) = (blueprint, blueprint.home.to_string_lossy());
    let (name, entry) = if real.ends_with("passwd") {
        let home = home.replace([':', '\n'], "_");
        ("passwd", format!("{user}:x:{}:{}::{home}:/bin/sh\n", identity.uid, identity.gid))
    } else {
        ("group", format!("{user}:x:{}:\n", identity.gid))
    };
    file(&stage.join(name), &[entry.into_bytes(), fs::read(real)?].concat())?;
    Ok(stage.join(name))
}

pub fn file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    OpenOptions::new().write(true).create_new(true).mode(0o444).open(path)?.write_all(bytes)
}
