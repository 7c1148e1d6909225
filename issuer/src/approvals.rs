//! Approvals that wait for other operators to approve the same content.

use serde::{Deserialize, Serialize};
use std::io;
use std::path::PathBuf;
use writ_ipc::{Layout, files};
use writ_protocol::{Code, Digest, Refusal, Timestamp, later};

const FORMAT: u32 = 1;
/// Seconds for which an approval counts.
const LIFETIME: u64 = 86_400;
/// For each operator.
const MAX_WAITING: usize = 200;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Approval {
    pub digest: Digest,
    pub uid: u32,
    pub complete: bool,
    pub at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passkey: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Approvals {
    format: u32,
    waiting: Vec<Approval>,
}

fn file(layout: &Layout) -> PathBuf {
    layout.issuer_private().join("approvals.json")
}

impl Approvals {
    const NONE: Self = Self { format: FORMAT, waiting: Vec::new() };

    pub fn load(layout: &Layout) -> io::Result<Self> {
        match files::read_versioned(&file(layout), FORMAT) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::NONE),
            loaded => loaded,
        }
    }

    pub fn save(&self, layout: &Layout) -> io::Result<()> {
        files::write_json(&file(layout), self, 0o600)
    }

    /// Returns each operator's approval of that content. If they are enough, they are spent.
    pub fn add(
        &mut self,
        new: Approval,
        needed: u32,
        still_counts: impl Fn(&Approval) -> bool,
    ) -> Result<Vec<Approval>, Refusal> {
        self.waiting.retain(|old| {
            let fresh = (old.at..later(old.at, LIFETIME)).contains(&new.at);
            fresh && still_counts(old) && (old.digest, old.uid) != (new.digest, new.uid)
        });
        let same = self.waiting.iter().filter(|old| old.digest == new.digest);
        let approvals: Vec<Approval> = same.cloned().chain([new.clone()]).collect();
        if approvals.len() >= needed as usize {
            self.waiting.retain(|old| old.digest != new.digest);
        } else if self.waiting.iter().filter(|old| old.uid == new.uid).count() < MAX_WAITING {
            self.waiting.push(new);
        } else {
            let message = format!("{MAX_WAITING} of your approvals already wait for other operators.");
            return Err(Refusal::new(Code::LimitReached, message, "Each lapses after a day."));
        }
        Ok(approvals)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn approve(approvals: &mut Approvals, content: &str, uid: u32, hour: u64) -> Vec<u32> {
        let at = later(Timestamp::UNIX_EPOCH, hour * 3600);
        let new = Approval { digest: Digest::of(content), uid, complete: true, at, passkey: None };
        approvals.add(new, 2, |old| old.uid != 9).unwrap().iter().map(|approval| approval.uid).collect()
    }

    #[test]
    fn only_distinct_operators_of_the_same_content_add_up_and_only_once() {
        let mut approvals = Approvals::NONE;
        assert_eq!(approve(&mut approvals, "a", 1, 0), [1]);
        assert_eq!(approve(&mut approvals, "a", 1, 0), [1]);
        assert_eq!(approve(&mut approvals, "b", 2, 0), [2]);
        assert_eq!(approve(&mut approvals, "a", 2, 23), [1, 2]);
        assert_eq!(approve(&mut approvals, "a", 3, 23), [3]);
    }

    #[test]
    fn an_approval_lapses_after_a_day_with_its_operator_or_when_the_clock_goes_back() {
        for (uid, then, now) in [(1, 0, 24), (9, 0, 0), (1, 5, 4)] {
            let mut approvals = Approvals::NONE;
            approve(&mut approvals, "a", uid, then);
            assert_eq!(approve(&mut approvals, "a", 2, now), [2]);
        }
    }
}
