//! One line on standard error that shows a person that a long command is still at work.

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressState, ProgressStyle};
use rustix::fs::{FileType, fstat};
use std::fmt::Write;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// Work that ends sooner than this shows nothing.
const DELAY: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(150);

/// The outermost piece of work takes the line, since it knows best what is going on.
static TAKEN: AtomicBool = AtomicBool::new(false);

/// Shows no progress for the rest of this command.
pub fn hide() {
    TAKEN.store(true, Ordering::Relaxed);
}

/// Shows a spinner while `work` takes its time.
pub fn while_waiting<T>(doing: &str, work: impl FnOnce() -> T) -> T {
    let _progress = Progress::start(doing);
    work()
}

/// A spinner, with a percentage once [`Progress::reach`] knows how far the work is. It goes when dropped.
pub struct Progress(Option<Spinner>);

struct Spinner {
    bar: ProgressBar,
    /// Dropping this ends the ticker.
    stop: Sender<()>,
    ticker: JoinHandle<()>,
}

impl Progress {
    pub fn hidden() -> Self {
        Self(None)
    }

    pub fn start(doing: &str) -> Self {
        // What reads a pipe may be drawing on this terminal itself, as a pager does.
        let is_piped =
            fstat(io::stdout()).is_ok_and(|status| FileType::from_raw_mode(status.st_mode).is_fifo());
        if is_piped || ProgressDrawTarget::stderr().is_hidden() || TAKEN.swap(true, Ordering::Relaxed) {
            return Self::hidden();
        }
        let bar = ProgressBar::hidden().with_style(style()).with_message(doing.to_owned());
        let (stop, stopped) = mpsc::channel();
        let shared = bar.clone();
        match thread::Builder::new().spawn(move || tick(&shared, &stopped)) {
            Ok(ticker) => Self(Some(Spinner { bar, stop, ticker })),
            Err(_) => Self::hidden(),
        }
    }

    /// A `total` of 0 means that the total is not known.
    pub fn reach(&self, done: u64, total: u64) {
        if let Some(Spinner { bar, .. }) = &self.0
            && total > 0
        {
            bar.update(|state| {
                state.set_len(total);
                state.set_pos(done);
            });
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        let Some(Spinner { bar, stop, ticker }) = self.0.take() else { return };
        drop(stop);
        let _ = ticker.join();
        bar.finish_and_clear();
        TAKEN.store(false, Ordering::Relaxed);
    }
}

fn style() -> ProgressStyle {
    let style =
        ProgressStyle::with_template("{spinner} {msg}{share} {elapsed}").expect("the template is valid");
    style.tick_chars(r"|/-\ ").with_key("share", |state: &ProgressState, line: &mut dyn Write| {
        if state.len().is_some() {
            let _ = write!(line, " {:.0}%", (state.fraction() * 100.0).floor());
        }
    })
}

/// indicatif's own ticker cannot wait before it first draws.
fn tick(bar: &ProgressBar, stopped: &Receiver<()>) {
    let goes_on = |time| stopped.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
    if !goes_on(DELAY) {
        return;
    }
    bar.set_draw_target(ProgressDrawTarget::stderr());
    bar.tick();
    while goes_on(TICK) {
        bar.tick();
    }
}
