//! The one place where writ reads the time of day.

use crate::Timestamp;

/// To the millisecond.
pub fn now() -> Timestamp {
    let millisecond = Timestamp::now().as_millisecond().saturating_add(crate::fault::clock_offset());
    Timestamp::from_millisecond(millisecond).unwrap_or(Timestamp::MAX)
}
