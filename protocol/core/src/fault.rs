//! Fault injection. Only a debug build with the `faults` feature has any, which `cargo test` makes.
//!
//! A test names a directory in `WRIT_FAULTS`. While that holds a file named after a point, a process
//! that comes to the point writes its pid to `POINT.reached` and waits, so the test can kill whatever
//! it likes at that moment. The file `clock` holds milliseconds to add to the time of day.

#[cfg(all(feature = "faults", debug_assertions))]
mod active {
    use std::{fs, path::PathBuf, sync::LazyLock, time::Duration};

    pub const VARIABLE: Option<&str> = Some("WRIT_FAULTS");

    static DIRECTORY: LazyLock<Option<PathBuf>> = LazyLock::new(|| Some(std::env::var_os(VARIABLE?)?.into()));

    pub fn point(name: &str) {
        let Some(armed) = DIRECTORY.as_ref().map(|dir| dir.join(name)).filter(|file| file.exists()) else {
            return;
        };
        let _ = fs::write(armed.with_added_extension("reached"), format!("{}\n", std::process::id()));
        while armed.exists() {
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    pub fn clock_offset() -> i64 {
        let text = DIRECTORY.as_ref().and_then(|dir| fs::read_to_string(dir.join("clock")).ok());
        text.and_then(|text| text.trim().parse().ok()).unwrap_or(0)
    }
}

#[cfg(not(all(feature = "faults", debug_assertions)))]
mod active {
    pub const VARIABLE: Option<&str> = None;

    pub fn point(_name: &str) {}

    pub fn clock_offset() -> i64 {
        0
    }
}

pub(crate) use active::clock_offset;
pub use active::point;

/// What a role must keep of its environment when it starts another: nothing, in a release build.
pub fn environment() -> Option<(&'static str, std::ffi::OsString)> {
    active::VARIABLE.and_then(|name| Some((name, std::env::var_os(name)?)))
}

/// The directory that a confined process must be able to write to: none, in a release build.
pub fn directory() -> Option<std::path::PathBuf> {
    environment().map(|(_, directory)| directory.into())
}
