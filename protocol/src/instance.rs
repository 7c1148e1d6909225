//! An instance's settings, and its notifier.

use crate::job::Job;
use serde::{Deserialize, Serialize};
pub use writ_core::instance::*;

/// The job that delivers notifications. It has no grant: only root can store it.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Notifier {
    pub format: u32,
    pub job: Job,
}

impl Notifier {
    pub const FORMAT: u32 = 1;
    /// The name of its one step.
    pub const STEP: &str = "notify";
}
