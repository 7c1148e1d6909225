//! The uids of an instance's roles and agents.

use serde::{Deserialize, Serialize};

/// The version of `instance.json`.
pub const FORMAT: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Users {
    Single {
        uid: u32,
        gid: u32,
    },
    /// Workers and egress processes take their uids from `first_worker..first_worker + workers`.
    Separate {
        issuer: Account,
        broker: Account,
        first_worker: u32,
        workers: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Agent {
    pub name: String,
    pub uid: u32,
}
