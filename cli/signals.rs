//! A process inherits the signals that its parent ignored or blocked. These undo that where it would do harm.

use nix::sys::signal::SigSet;
use signal_hook::consts::{SIGCHLD, SIGINT};
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// Unblocks every signal, and makes sure that this process and those it starts can wait for their children.
/// It must come before any thread.
pub fn restore() -> io::Result<()> {
    // While SIGCHLD is ignored, the kernel discards each child's exit status. A handler that does nothing
    // ends that, and becomes the default action in each program that is started from here.
    signal_hook::flag::register(SIGCHLD, Arc::default())?;
    Ok(SigSet::empty().thread_set_mask()?)
}

/// Makes Ctrl-C end the process, even if it was started with SIGINT ignored. Otherwise a question would stay
/// open, and the next Enter could sign what the person believes to be cancelled.
pub fn end_on_interrupt() -> io::Result<()> {
    let always = Arc::new(AtomicBool::new(true));
    signal_hook::flag::register_conditional_default(SIGINT, always).map(drop)
}
