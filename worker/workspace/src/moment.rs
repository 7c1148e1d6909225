//! The clock that stamps files. It can lag the time of day by a tick, so it is read from a file.
//!
//! Some filesystems round their times down, to a whole second or even two. Within one such interval a
//! time cannot say which of two changes came first, so writ lets the interval end where that matters.

use super::folder::{Folder, Status};
use rustix::fs::{self, AtFlags, MemfdFlags, Mode, OFlags, StatxFlags};
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

pub(crate) const SECOND: i64 = 1_000_000_000;
/// The longest tick of the kernel's clock.
const TICK: i64 = SECOND / 100;
/// The magic number that ext2, ext3 and ext4 share.
const EXT: u32 = 0xef53;

/// The nanoseconds to which a filesystem rounds its times down.
///
/// Where it has to be inferred it may be too coarse, which costs time and misses no change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Resolution(i64);

impl Resolution {
    pub const FINEST: Self = Self(1);

    /// That of the filesystem which holds `directory`.
    pub fn of(directory: impl AsFd) -> io::Result<Self> {
        let status = fs::statx(&directory, "", AtFlags::EMPTY_PATH, StatxFlags::CTIME | StatxFlags::BTIME)?;
        let inferred = Self::of_time(crate::folder::nanoseconds(status.stx_ctime));
        if !inferred.is_coarse() {
            return Ok(inferred);
        }
        // A directory that came from a disk image can have a round time on any filesystem. But a local
        // one whose inodes have room for a birth time has room for nanoseconds too.
        let filesystem = fs::fstatfs(&directory)?.f_type as u32;
        let has_birth_time = status.stx_mask & StatxFlags::BTIME.bits() != 0;
        if has_birth_time && crate::tree::is_on_disk(filesystem) {
            Ok(Self::FINEST)
        } else if filesystem == EXT {
            Ok(inferred.min(Self(SECOND)))
        } else {
            Ok(inferred)
        }
    }

    /// The coarsest that could have given this time: a power of ten, or the two seconds of FAT.
    fn of_time(time: i64) -> Self {
        if time % (2 * SECOND) == 0 {
            return Self(2 * SECOND);
        }
        let mut interval = SECOND;
        while time % interval != 0 {
            interval /= 10;
        }
        Self(interval)
    }

    pub fn is_coarse(self) -> bool {
        self.0 >= TICK
    }

    /// The start of the interval that holds `time`.
    pub fn round(self, time: i64) -> i64 {
        time - time.rem_euclid(self.0)
    }

    /// Waits for the next interval, and gives its start. That is later than the ctime of every change
    /// made so far, and no later than that of any to come.
    ///
    /// With fine times this takes microseconds since Linux 6.13. Before, it waits for the next tick.
    pub fn next_interval(self) -> io::Result<i64> {
        let file = fs::memfd_create("writ-clock", MemfdFlags::CLOEXEC)?;
        let first = self.round(Status::of(&file)?.changed);
        loop {
            fs::fchmod(&file, Mode::RUSR)?;
            let time = Status::of(&file)?.changed;
            if self.round(time) != first {
                return Ok(self.round(time));
            }
            sleep((first + self.0 - time).max(200_000));
        }
    }

    /// Like [`Self::next_interval`], for the files beneath `roots` outside the directories to `skip`.
    /// If none of them has changed in the present interval, its start will do, and nothing waits.
    pub fn mark(self, roots: &[&Folder], skip: &dyn Fn(&Path) -> bool) -> io::Result<i64> {
        if !self.is_coarse() {
            return self.next_interval();
        }
        let start = self.round(Self::FINEST.next_interval()?);
        let search = Search { start, end: start + self.0, skip };
        if roots.iter().all(|root| search.is_quiet(root, Path::new("")).unwrap_or(false)) {
            return Ok(start);
        }
        // A long search may have outlasted the interval. What has changed since then has changed in the step.
        let present = self.round(Self::FINEST.next_interval()?);
        if present == start { self.next_interval() } else { Ok(present) }
    }
}

/// A search for changes in one interval.
struct Search<'a> {
    start: i64,
    end: i64,
    skip: &'a dyn Fn(&Path) -> bool,
}

impl Search<'_> {
    /// Whether nothing at or beneath `folder` has changed. It gives up when the interval is over.
    fn is_quiet(&self, folder: &Folder, at: &Path) -> io::Result<bool> {
        let is_recent = |status: &Status| (self.start..self.end).contains(&status.changed);
        if is_recent(&Status::of(folder)?) || at.iter().count() > crate::folder::MAX_DEPTH {
            return Ok(false);
        }
        for entry in folder.names()? {
            let (name, is_dir) = entry?;
            if now() >= self.end || folder.status(&name)?.as_ref().is_none_or(is_recent) {
                return Ok(false);
            }
            if is_dir
                && !(self.skip)(&at.join(&name))
                && let Some(inner) = folder.folder(&name)?
                && !self.is_quiet(&inner, &at.join(&name))?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// If any of these directories has coarse times, waits until a change there gets a later time than all
/// that has been written so far, and gives that time.
pub fn outlast_writes(directories: &[&Path]) -> io::Result<Option<i64>> {
    let mut coarsest = Resolution::FINEST;
    for directory in directories {
        let opened = fs::open(*directory, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        coarsest = coarsest.max(Resolution::of(opened)?);
    }
    if coarsest.is_coarse() { coarsest.next_interval().map(Some) } else { Ok(None) }
}

/// Until when a file with this ctime can change again and keep it, if its filesystem has coarse times.
pub(crate) fn ambiguous_until(changed: i64) -> Option<i64> {
    let resolution = Resolution::of_time(changed);
    resolution.is_coarse().then(|| changed.saturating_add(resolution.0 + 2 * TICK))
}

/// Until then, a change to a file with this ctime might give it the same again.
pub(crate) fn tick_end(changed: i64) -> i64 {
    ambiguous_until(changed).unwrap_or(changed.saturating_add(2 * TICK))
}

/// A value that differs between two looks at a file if it changed between them: its ctime, or the time
/// of day while the file could still change and keep that ctime.
pub fn version(seconds: i64, nanoseconds: i64) -> i64 {
    let (changed, now) = (seconds.saturating_mul(SECOND).saturating_add(nanoseconds), now());
    if changed <= now && ambiguous_until(changed) > Some(now) { now } else { changed }
}

/// Waits until any further change to a file with this coarse ctime gives it another.
pub(crate) fn outlast(changed: i64) {
    // A ctime in the future is from before the clock was set back.
    if changed <= now()
        && let Some(end) = ambiguous_until(changed)
    {
        sleep(end.saturating_sub(now()));
    }
}

fn sleep(nanoseconds: i64) {
    std::thread::sleep(Duration::from_nanos(nanoseconds.try_into().unwrap_or(0)));
}

/// The time of day, which no ctime so far exceeds unless the clock was set back.
pub(crate) fn now() -> i64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Realtime);
    now.tv_sec.saturating_mul(SECOND).saturating_add(now.tv_nsec)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resolution_is_never_inferred_finer_than_it_is() {
        for interval in [1, 100, 1000, TICK, SECOND, 2 * SECOND] {
            for count in [1, 7, 10, 123_456_789] {
                assert!(Resolution::of_time(count * interval) >= Resolution(interval));
            }
        }
        assert_eq!(ambiguous_until(7 * SECOND + 1), None);
        assert!(ambiguous_until(7 * SECOND) > Some(8 * SECOND));
        assert!(ambiguous_until(8 * SECOND) > Some(10 * SECOND));
    }

    #[test]
    fn a_whole_second_is_no_version_until_it_is_over() {
        let second = now() / SECOND;
        assert_eq!(version(second - 3, 0), (second - 3) * SECOND);
        assert_eq!(version(second, 1), second * SECOND + 1);
        let (first, has_ended) = (version(second, 0), now() / SECOND > second);
        assert!(has_ended || first > second * SECOND);
    }

    #[test]
    fn a_mark_parts_earlier_changes_from_later_ones_at_any_resolution() {
        let directory = tempfile::tempdir().unwrap();
        let root = Folder(std::fs::File::open(&directory).unwrap().into());
        for resolution in [1, 1000, TICK, 2 * SECOND].map(Resolution) {
            let change = || {
                std::fs::write(directory.path().join("a"), "x").unwrap();
                root.status("a".as_ref()).unwrap().unwrap().changed
            };
            let (before, mark, after) = (change(), resolution.mark(&[&root], &|_| false).unwrap(), change());
            assert!(resolution.round(before) < mark && mark <= resolution.round(after), "{resolution:?}");
        }
    }
}
