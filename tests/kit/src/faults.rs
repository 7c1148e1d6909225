//! The test's end of `writ_ipc::fault`.

use crate::{Writ, eventually};
use std::fs;
use std::path::PathBuf;

/// Whoever comes to this point waits there, until this is dropped.
#[must_use]
pub struct Point(PathBuf);

impl Writ {
    pub fn pause_at(&self, name: &str) -> Point {
        let point = Point(self.scratch.join("faults").join(name));
        let _ = fs::remove_file(point.0.with_added_extension("reached"));
        fs::write(&point.0, "").unwrap();
        point
    }

    /// Moves the instance's time of day, forwards or back.
    pub fn shift_clock(&self, seconds: i64) {
        let file = self.scratch.join("faults/clock");
        let offset: i64 = fs::read_to_string(&file).map_or(0, |text| text.parse().unwrap());
        fs::write(file.with_extension("new"), (offset + seconds * 1000).to_string()).unwrap();
        fs::rename(file.with_extension("new"), file).unwrap();
    }
}

impl Point {
    pub fn is_reached(&self) -> bool {
        self.0.with_added_extension("reached").exists()
    }

    /// Waits until a process has come to the point.
    #[track_caller]
    pub fn wait(&self) {
        eventually(&format!("a process reaches {}", self.0.display()), || self.is_reached());
    }
}

impl Drop for Point {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
