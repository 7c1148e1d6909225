//! The instance's configuration and the issuer's keys, read again whenever their files change.

use std::cell::RefCell;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;
use writ_ipc::Layout;
use writ_protocol::instance::Instance;
use writ_protocol::keys::KeyRing;
use writ_protocol::{Refusal, Timestamp};

pub struct Trust {
    pub instance: Instance,
    /// The issuer may not have started yet.
    issuer: Result<KeyRing, Refusal>,
    /// `None` if the files could change again and keep their stamps.
    stamps: Option<[Stamp; 2]>,
}

impl Trust {
    pub fn issuer_keys(&self) -> Result<&KeyRing, Refusal> {
        self.issuer.as_ref().map_err(Refusal::clone)
    }
}

type Stamp = Option<(u64, i64, i64)>;

#[derive(Default)]
pub struct TrustCache(RefCell<Option<Rc<Trust>>>);

impl TrustCache {
    /// The same `Rc` for as long as nothing has changed.
    pub fn current(&self, layout: &Layout) -> Result<Rc<Trust>, Refusal> {
        let stamp =
            |path: &Path| path.metadata().ok().map(|file| (file.ino(), file.ctime(), file.ctime_nsec()));
        let stamps = [stamp(&layout.instance_file()), stamp(&layout.issuer_keys_file())];
        let mut cached = self.0.borrow_mut();
        if let Some(trust) =
            cached.as_ref().filter(|trust| trust.stamps == Some(stamps) && trust.issuer.is_ok())
        {
            return Ok(trust.clone());
        }
        // Where times are whole seconds, a file that is replaced twice in one can get its old stamp back.
        let now = Timestamp::now().as_second();
        let is_ambiguous =
            |&(_, seconds, nanoseconds): &(u64, i64, i64)| nanoseconds == 0 && now.abs_diff(seconds) <= 2;
        let stamps = if stamps.iter().flatten().any(is_ambiguous) { None } else { Some(stamps) };
        let trust = Trust { instance: layout.instance()?, issuer: layout.issuer_keys(), stamps };
        Ok(cached.insert(Rc::new(trust)).clone())
    }
}
