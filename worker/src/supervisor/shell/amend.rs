//! A shell goes on, with its processes, under a grant that adds only to its `write` and its `net`.

use super::{run_of_the_shell, target};
use crate::authority::Authority;
use crate::jailer;
use crate::outside::Reaching;
use crate::supervisor::{Session, misuse};
use std::collections::BTreeMap;
use std::sync::Arc;
use writ_jailer::Authorization;
use writ_jailer::requests::Request;
use writ_protocol::Refusal;
use writ_protocol::envelope::Envelope;
use writ_protocol::launch::Reply;
use writ_protocol::secret::SecretValue;

impl Session<'_> {
    /// After a refusal the broker ends the shell, so nothing here has to be taken back.
    pub(in crate::supervisor) fn amend_shell(
        &mut self,
        grant: Envelope,
        secrets: BTreeMap<String, SecretValue>,
    ) -> Result<Reply, Refusal> {
        let shell = self.shell.as_mut().ok_or_else(|| misuse("has no shell"))?;
        jailer::ask::<()>(&Request::Amend(grant.clone()))?;
        let authority = Arc::new(Authority::verify(&Authorization::Grant(grant))?);
        let (job, task) = (authority.job(), authority.allow(&target())?);
        let Some(action) = task.action().filter(|_| job.has_same_shell(self.authority.job())) else {
            return Err(misuse("cannot keep its shell under that grant"));
        };
        if self.authority.job().task(&target())?.action() != Some(action) {
            let run = &run_of_the_shell(secrets);
            let reaching = Reaching { job, action, command: task.command(), run, values: &run.params };
            shell.warden.live().reopen_network(&reaching)?;
        }
        shell.following.judge_afresh();
        shell.warden.set_authority(authority.clone());
        self.authority = authority;
        Ok(Reply::Done)
    }
}
