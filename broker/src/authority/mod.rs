//! What may be done at all: grants, stops and secrets. Nothing here starts or ends work.

mod grants;
mod oauth;
mod passkeys;
mod secrets;
mod sign_ins;
mod stops;
mod trust;

pub use grants::{LoadedGrant, NewGrant, Registration};
pub use stops::{Stop, TAKEN_BACK};
pub use trust::Trust;

pub use sign_ins::RETRY as RENEWAL_RETRY;

use crate::Result;
use crate::journal::Journal;
use crate::launcher::Launcher;
use secrets::Secrets;
use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::rc::Rc;
use stops::Stops;
use trust::TrustCache;
use writ_ipc::Layout;
use writ_protocol::ids::JobKey;

pub struct Authority {
    layout: &'static Layout,
    journal: &'static Journal,
    launcher: &'static Launcher,
    pub secrets: Secrets,
    pub stops: Stops,
    trust: TrustCache,
    /// The grant that was last verified for each job.
    loaded: RefCell<HashMap<JobKey, LoadedGrant>>,
    /// By secret. Whoever holds one is dealing with that sign-in's server.
    dealings: RefCell<HashMap<String, Rc<tokio::sync::Mutex<()>>>>,
}

impl Authority {
    pub fn open(
        layout: &'static Layout,
        journal: &'static Journal,
        launcher: &'static Launcher,
    ) -> io::Result<Self> {
        Ok(Self {
            layout,
            journal,
            launcher,
            secrets: Secrets::open(layout.broker_private().join("secrets"))?,
            stops: Stops::open(&layout.broker_private().join("stops.json"))?,
            trust: TrustCache::default(),
            loaded: RefCell::default(),
            dealings: RefCell::default(),
        })
    }

    /// The instance's configuration and the issuer's keys, as their files are now.
    pub fn trust(&self) -> Result<Rc<Trust>> {
        self.trust.current(self.layout)
    }
}
