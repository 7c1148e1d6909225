//! One line on standard error that shows a person that a long command is still at work.

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use rustix::fs::{FileType, fstat};
use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// What ends sooner shows nothing.
const MOMENT: Duration = Duration::from_millis(400);
const TICK: Duration = Duration::from_millis(150);

/// The outermost piece of work takes the line, since it knows best what is going on.
static TAKEN: AtomicBool = AtomicBool::new(false);

/// For the rest of this command.
pub fn hide() {
    TAKEN.store(true, Ordering::Relaxed);
}

/// A spinner, or a bar once [`Progress::reach`] knows how far the work is. It goes when dropped.
pub struct Progress(Option<Shown>);

struct Shown {
    bar: ProgressBar,
    stop: Sender<()>,
    painter: JoinHandle<()>,
}

impl Progress {
    pub fn hidden() -> Self {
        Self(None)
    }

    pub fn start(doing: &str) -> Self {
        // What reads a pipe may be drawing on this terminal itself, as a pager does.
        let piped = fstat(io::stdout()).is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_fifo());
        if piped || !io::stderr().is_terminal() || TAKEN.swap(true, Ordering::Relaxed) {
            return Self::hidden();
        }
        let bar = ProgressBar::hidden().with_style(style("{spinner} {msg} {elapsed}"));
        let (bar, (stop, stopped)) = (bar.with_message(doing.to_owned()), mpsc::channel());
        let painted = bar.clone();
        let painter = thread::Builder::new().spawn(move || {
            let goes_on = |time| stopped.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
            if goes_on(MOMENT) {
                painted.set_draw_target(ProgressDrawTarget::stderr());
                while goes_on(TICK) {
                    painted.tick();
                }
            }
        });
        Self(painter.ok().map(|painter| Shown { bar, stop, painter }))
    }

    /// A `total` of 0 is not known.
    pub fn reach(&self, done: u64, total: u64) {
        let Some(Shown { bar, .. }) = self.0.as_ref().filter(|_| total > 0) else { return };
        if bar.length().is_none() {
            bar.set_style(style("{msg} {wide_bar} {percent}%"));
            bar.set_length(total);
        }
        bar.set_position(done);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        let Some(Shown { bar, stop, painter }) = self.0.take() else { return };
        drop(stop);
        let _ = painter.join();
        bar.finish_and_clear();
        TAKEN.store(false, Ordering::Relaxed);
    }
}

fn style(template: &'static str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is fixed")
}
