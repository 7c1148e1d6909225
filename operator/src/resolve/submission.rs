//! A job that a command has resolved and left for a passkey. The command may have been an agent's, so what it says
//! of the files is not believed.

use super::{Origin, Person, Resolver, workspace};
use anyhow::{Result, anyhow, ensure};
use std::path::PathBuf;
use writ_protocol::job::{Job, Pin};
use writ_protocol::jobfile::Lines;

impl Resolver {
    /// `job`, which came from the uid `by`, bound to its workspace and its pinned files as they are now.
    /// `signed` are the pins of the grant that it amends, which stay as they were reviewed.
    pub fn submission(&self, job: &Job, by: u32, author: &Person, signed: &[Pin]) -> Result<Job> {
        let (mut job, origin) = (job.clone(), Origin { name: job.id.clone(), lines: Lines::default() });
        let Some(bound) = &mut job.workspace else { return Ok(self.check_and_pin(job, &origin)?) };
        workspace::bind(bound, &PathBuf::from(&bound.root.path)).map_err(|fault| anyhow!("{fault}"))?;
        // Git's settings are read with the access of the workspace's owner, and name files that steps then get.
        if by != bound.root.uid && self.agents.iter().any(|agent| agent.uid == by) {
            ensure!(
                bound.git_env.is_empty() && job.home == author.home,
                "an agent's user has sent this job for someone else's workspace, with a home or git settings of its \
                 own choice. Run the command as the workspace's owner, or with sudo"
            );
        }
        let submitted = bound.pin.clone();
        let mut job = self.check_and_pin(job, &origin)?;
        let pins = job.workspace.iter_mut().flat_map(|workspace| &mut workspace.pin);
        for (pin, submitted) in pins.zip(submitted).filter(|(_, submitted)| signed.contains(submitted)) {
            *pin = submitted;
        }
        Ok(job)
    }
}
