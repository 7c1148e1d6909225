//! Rules that a job must obey to be signed or run.

use crate::job::Job;

/// The longest life of a grant, in seconds.
pub const MAX_LIFETIME: u64 = 30 * 86_400;

/// Every way in which `job` breaks a rule, given the uids that approve it.
pub fn faults(job: &Job, approvers: &[u32]) -> Vec<String> {
    let mut faults = Vec::new();
    if job.lifetime == 0 || job.lifetime > MAX_LIFETIME {
        faults.push("`expires` must be between 1s and 30d".to_owned());
    }
    for &approver in approvers.iter().filter(|&&uid| uid != 0) {
        let directories = job.workspace.iter().flat_map(|it| std::iter::once(&it.root).chain(&it.git));
        for directory in directories.filter(|it| it.uid != approver && it.uid != job.agent.uid) {
            faults.push(format!(
                "{} belongs to uid {}, not to the approver or the agent, so only root can grant it",
                directory.path, directory.uid
            ));
        }
        for (name, _) in job.actions().filter(|(_, it)| it.reach.system || it.reach.user.is_some()) {
            faults.push(format!("`{name}` uses `system` or `user`, which only root can grant"));
        }
    }
    faults
}
