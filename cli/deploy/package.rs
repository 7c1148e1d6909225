//! The files that writ puts under a prefix: `/usr` in a package, `/usr/local` otherwise.

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use writ_ipc::files;

pub const PACKAGED: &str = "/usr";
pub const LOCAL: &str = "/usr/local";
pub const EXECUTABLE: &str = "bin/writ";
const BROKER_UNIT: &str = "lib/systemd/system/writ-broker.service";
pub const SYSUSERS: &str = "lib/sysusers.d/writ.conf";

const SYSTEMD: [(&str, &str); 6] = [
    ("lib/systemd/system/writ-issuer.service", include_str!("../../packaging/systemd/writ-issuer.service")),
    (BROKER_UNIT, include_str!("../../packaging/systemd/writ-broker.service")),
    ("lib/systemd/system/writ-web.socket", include_str!("../../packaging/systemd/writ-web.socket")),
    ("lib/systemd/system/writ-web.service", include_str!("../../packaging/systemd/writ-web.service")),
    (SYSUSERS, include_str!("../../packaging/systemd/writ.sysusers")),
    ("lib/tmpfiles.d/writ.conf", include_str!("../../packaging/systemd/writ.tmpfiles")),
];

const COMPLETIONS: [(&str, Shell); 3] = [
    ("share/bash-completion/completions/writ", Shell::Bash),
    ("share/zsh/site-functions/_writ", Shell::Zsh),
    ("share/fish/vendor_completions.d/writ.fish", Shell::Fish),
];

/// Writes each file that differs, and says whether any did.
pub fn write(prefix: &Path) -> Result<bool> {
    let executable = fs::read("/proc/self/exe").context("cannot read writ's own executable")?;
    let mut changed = put(&prefix.join(EXECUTABLE), &executable, 0o755)?;
    for (path, bytes) in data()? {
        changed |= put(&prefix.join(path), &bytes, 0o644)?;
    }
    Ok(changed)
}

pub fn remove(prefix: &Path) -> Result<()> {
    for (path, _) in data()? {
        files::remove(&prefix.join(path))?;
    }
    Ok(files::remove(&prefix.join(EXECUTABLE))?)
}

pub fn is_under(prefix: &str) -> bool {
    Path::new(prefix).join(BROKER_UNIT).exists()
}

pub fn completions(shell: Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut public_commands(), "writ", &mut script);
    script
}

/// Completion scripts would offer the hidden commands too.
fn public_commands() -> clap::Command {
    let all = crate::Cli::command();
    clap::Command::new("writ")
        .version(env!("CARGO_PKG_VERSION"))
        .args(all.get_arguments().cloned())
        .subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()).cloned())
}

/// All but the executable, by path within the prefix.
fn data() -> Result<Vec<(String, Vec<u8>)>> {
    let mut data = Vec::from(SYSTEMD.map(|(path, text)| (path.to_owned(), text.into())));
    data.extend(COMPLETIONS.map(|(path, shell)| (path.to_owned(), completions(shell))));
    let mut top = crate::Cli::command().disable_help_subcommand(true);
    top.build();
    let mut commands = vec![&top];
    while let Some(command) = commands.pop() {
        commands.extend(command.get_subcommands().filter(|command| !command.is_hide_set()));
        let page = clap_mangen::Man::new(command.clone()).source(concat!("writ ", env!("CARGO_PKG_VERSION")));
        let mut roff = Vec::new();
        page.render(&mut roff)?;
        data.push((format!("share/man/man1/{}", page.get_filename()), roff));
    }
    Ok(data)
}

fn put(path: &Path, bytes: &[u8], mode: u32) -> Result<bool> {
    let us = nix::unistd::geteuid().as_raw();
    // A link would leave the content in the hands of whoever owns its target.
    let sound = |found: fs::Metadata| found.is_file() && found.uid() == us && found.mode() & 0o7777 == mode;
    if path.symlink_metadata().is_ok_and(sound) && fs::read(path).is_ok_and(|old| old == bytes) {
        return Ok(false);
    }
    let missing = path
        .ancestors()
        .skip(1)
        .take_while(|directory| !directory.as_os_str().is_empty() && !directory.exists());
    for directory in missing.collect::<Vec<_>>().into_iter().rev() {
        fs::create_dir(directory).map_err(files::at(directory))?;
        fs::set_permissions(directory, Permissions::from_mode(0o755))?;
    }
    files::replace(path, bytes, mode)?;
    Ok(true)
}
