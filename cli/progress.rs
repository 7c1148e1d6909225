//! One line on standard error that shows a person that a long command is still at work.

use crate::jobs::terminal;
use crate::operate::style;
use rustix::fs::{FileType, fstat};
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// What ends sooner shows nothing.
const MOMENT: Duration = Duration::from_millis(400);
const TICK: Duration = Duration::from_millis(150);
const ERASE: &str = "\r\x1b[2K";
const UNKNOWN: u64 = u64::MAX;

/// The outermost piece of work takes the line, since it knows best what is going on.
static TAKEN: AtomicBool = AtomicBool::new(false);
static PERCENT: AtomicU64 = AtomicU64::new(UNKNOWN);

/// For the rest of this command.
pub fn hide() {
    TAKEN.store(true, Ordering::Relaxed);
}

/// Shows a spinner while `work` takes its time.
pub fn while_waiting<T>(doing: &str, work: impl FnOnce() -> T) -> T {
    let _progress = Progress::start(doing);
    work()
}

/// A spinner, with a percentage once [`Progress::reach`] knows how far the work is. It goes when dropped.
pub struct Progress(Option<(Sender<()>, JoinHandle<()>)>);

impl Progress {
    pub fn hidden() -> Self {
        Self(None)
    }

    pub fn start(doing: &str) -> Self {
        // What reads a pipe may be drawing on this terminal itself, as a pager does.
        let piped = fstat(io::stdout()).is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_fifo());
        if piped || !style::takes_escapes(io::stderr()) || TAKEN.swap(true, Ordering::Relaxed) {
            return Self::hidden();
        }
        PERCENT.store(UNKNOWN, Ordering::Relaxed);
        let (doing, started, (stop, stopped)) = (doing.to_owned(), Instant::now(), mpsc::channel());
        let painter = thread::Builder::new().spawn(move || {
            let goes_on = |time| stopped.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
            if !goes_on(MOMENT) {
                return;
            }
            for spinner in r"|/-\".chars().cycle().take_while(|_| goes_on(TICK)) {
                let percent = Some(PERCENT.load(Ordering::Relaxed)).filter(|&it| it != UNKNOWN);
                let width = terminal::look(io::stderr()).width;
                draw(&line(spinner, &doing, percent, started.elapsed(), width));
            }
            draw("");
        });
        Self(painter.ok().map(|painter| (stop, painter)))
    }

    /// A `total` of 0 is not known.
    pub fn reach(&self, done: u64, total: u64) {
        if self.0.is_some() && total > 0 {
            PERCENT.store((done.saturating_mul(100) / total).min(100), Ordering::Relaxed);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        let Some((stop, painter)) = self.0.take() else { return };
        drop(stop);
        let _ = painter.join();
        TAKEN.store(false, Ordering::Relaxed);
    }
}

fn line(spinner: char, doing: &str, percent: Option<u64>, elapsed: Duration, width: usize) -> String {
    let percent = percent.map(|it| format!(" {it}%")).unwrap_or_default();
    let whole = format!("{spinner} {doing}{percent} {}s", elapsed.as_secs());
    // A line that wrapped could not be erased.
    whole.chars().take(width.saturating_sub(1)).collect()
}

fn draw(line: &str) {
    let _ = io::stderr().write_all(format!("{ERASE}{line}").as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_line_says_how_far_the_work_is_and_stays_inside_the_terminal() {
        let at = |percent, width| line('|', "Verifying", percent, Duration::from_millis(3900), width);
        assert_eq!(at(None, 80), "| Verifying 3s");
        assert_eq!(at(Some(42), 80), "| Verifying 42% 3s");
        assert_eq!(at(Some(42), 8), "| Verif");
    }
}
