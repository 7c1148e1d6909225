//! How much of the operator's attention one agent may ask for.

use crate::Result;
use writ_protocol::{Code, Refusal, Timestamp, later};

/// How many proposals, and apart from them how many questions, one agent may have waiting.
pub const MAX_WAITING: usize = 20;
/// How many of each it may make in an hour.
pub const MAX_HOURLY: u32 = 60;

/// Refuses a flood. `made` holds the times of the agent's latest ones, newest first.
pub fn check_flood(
    what: &str,
    waiting: usize,
    mut made: impl Iterator<Item = Timestamp>,
    now: Timestamp,
) -> Result<()> {
    let message = if waiting >= MAX_WAITING {
        format!("{MAX_WAITING} of your {what} wait for the operator already.")
    } else if made.nth(MAX_HOURLY as usize - 1).is_some_and(|at| later(at, 3600) > now) {
        format!("An agent may make {MAX_HOURLY} {what} in an hour.")
    } else {
        return Ok(());
    };
    Err(Refusal::new(Code::LimitReached, message, "Wait for the operator, and do not send more."))
}
