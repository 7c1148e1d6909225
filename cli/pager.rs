//! Long output for a person, through their pager.

use crate::context::ReaderGone;
use crate::progress;
use anyhow::{Context, Result, ensure};
use signal_hook::consts::SIGINT;
use std::env;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::process::{Command, Stdio};
use std::sync::Arc;

/// For `sh`, as `$PAGER` is. A small system may have no `less`.
const DEFAULT: &str = "if command -v less >/dev/null; then exec less; else exec cat; fi";

/// Runs `print` with the pager as standard output, if that was a terminal, and waits until the person has left it.
pub fn around(print: impl FnOnce() -> Result<()>) -> Result<()> {
    let line = env::var_os("PAGER").unwrap_or_else(|| DEFAULT.into());
    if !io::stdout().is_terminal() || line.is_empty() {
        return print();
    }
    let mut command = Command::new("/bin/sh");
    command.arg("-c").arg(&line).stdin(Stdio::piped());
    if env::var_os("LESS").is_none() {
        // Leave at once if it all fits, show colours, and leave the text on the screen.
        command.env("LESS", "FRX");
    }
    // Whoever may run only writ through sudo must not get a shell from its pager.
    if env::var_os("SUDO_UID").is_some() {
        command.env("LESSSECURE", "1");
    }
    let terminal = io::stdout().as_fd().try_clone_to_owned()?;
    // The terminal is the pager's now, and so is Ctrl-C.
    progress::hide();
    signal_hook::flag::register(SIGINT, Arc::default())?;
    let mut pager = command.spawn().context("cannot start the pager")?;
    rustix::stdio::dup2_stdout(pager.stdin.take().context("the pager has no input")?)?;

    let printed = print();
    rustix::stdio::dup2_stdout(terminal)?;
    let status = pager.wait()?;
    ensure!(
        status.code().is_none_or(|code| code == 0),
        "the pager failed ({status}). Correct PAGER, or use --no-pager."
    );
    match printed {
        // The person has read enough.
        Err(error) if error.is::<ReaderGone>() => Ok(()),
        printed => printed,
    }
}
