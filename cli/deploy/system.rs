//! Running the machine's own administration tools.

use crate::progress::while_waiting;
use anyhow::{Context, Result, bail, ensure};
use std::path::Path;
use std::process::{Command, Stdio};
use writ_ipc::{Layout, layout};
use writ_worker::PATH;

/// In the order in which they start.
pub const UNITS: [&str; 2] = ["writ-issuer.service", "writ-broker.service"];

pub fn has_systemd() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

pub fn is_installed_instance(layout: &Layout) -> bool {
    layout.root() == Path::new(layout::INSTALLED)
}

/// Refuses unless `writ VERB` can change this machine's installation.
pub fn require_control(layout: &Layout, verb: &str) -> Result<()> {
    ensure!(
        is_installed_instance(layout),
        "WRIT_DIR names {}, but `writ {verb}` acts only on {}. Unset WRIT_DIR.",
        layout.root().display(),
        layout::INSTALLED
    );
    ensure!(
        nix::unistd::geteuid().is_root(),
        "Only root can {verb} writ. Run it with sudo: sudo {} {verb} …",
        std::env::current_exe()?.display()
    );
    ensure!(
        has_systemd(),
        "This machine does not run systemd. Have your own supervisor run, as root: \
         writ up --dir {} --agent USER",
        layout::INSTALLED
    );
    Ok(())
}

/// A command that takes nothing from the caller's environment.
pub fn command(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", PATH).env("LC_ALL", "C").current_dir("/").stdin(Stdio::null());
    command
}

/// What the command printed. If it fails, that is in the error.
pub fn output(command: &mut Command) -> Result<String> {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    let doing = format!("Running {}", command.get_program().display());
    let ran = while_waiting(&doing, || command.output()).with_context(|| format!("cannot run `{line}`"))?;
    let (out, errors) = (String::from_utf8_lossy(&ran.stdout), String::from_utf8_lossy(&ran.stderr));
    if !ran.status.success() {
        bail!("`{line}` failed:\n{}", format!("{out}{errors}").trim());
    }
    Ok(out.trim().to_owned())
}

pub fn systemctl(verb: &str, units: &[&str]) -> Result<String> {
    output(command("systemctl").arg(verb).args(units))
}

/// Whether the unit runs this very file, and not one that it has replaced.
pub fn runs(unit: &str, executable: &Path) -> bool {
    let pid = output(command("systemctl").args(["show", "--value", "--property=MainPID", unit]));
    pid.is_ok_and(|pid| same_file(Path::new(&format!("/proc/{pid}/exe")), executable))
}

pub fn same_file(a: &Path, b: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let identity = |path: &Path| path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
    identity(a).is_some_and(|first| Some(first) == identity(b))
}

/// The executable that systemd starts for the units. It searches the same directories as a step does.
pub fn service_executable() -> Option<std::path::PathBuf> {
    std::env::split_paths(PATH).map(|directory| directory.join("writ")).find(|path| path.exists())
}
