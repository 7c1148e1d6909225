//! `writ try`: steps under a trial grant, on a view that ends with the operator's connection.

use super::Operator;
use crate::Result;
use crate::decisions::admission::recorded_params;
use crate::journal::Subject;
use crate::launcher::Session;
use crate::launcher::output::Capture;
use crate::records::nothing_done;
use writ_ipc::{clock, random};
use writ_protocol::audit::Audit;
use writ_protocol::envelope::Envelope;
use writ_protocol::ids::{ExecutionId, GrantId};
use writ_protocol::job::{Target, Task};
use writ_protocol::launch::{Request, Run};
use writ_protocol::params::{self, Values};
use writ_protocol::report::Tried;
use writ_protocol::{Code, Refusal};

pub struct Trial {
    grant: GrantId,
    session: Session,
}

impl Operator {
    pub(super) async fn try_out(
        &mut self,
        envelope: Envelope,
        target: Target,
        params: Values,
    ) -> Result<Tried> {
        let Self { broker, uid, trial, .. } = self;
        let grant = broker.authority.verify(&envelope)?;
        grant.check_time(clock::now(), false)?;
        if grant.trial.is_none() || !grant.approvers.contains(uid) {
            return Err(Refusal::new(
                Code::GrantInvalid,
                "This is not a trial grant of yours.",
                "Run `writ try`.",
            ));
        }
        let task = grant.job.task(&target)?;
        let params = params::check(&grant.job, task, &params)?;
        let live = grant.trial.is_some_and(|trial| trial.live);
        let (secrets, ssh) = if live {
            broker.authority.renew_tokens(&grant.job, task, &grant.approvers).await?;
            let (stored, approvers, now) = (&broker.authority.secrets, &grant.approvers, clock::now());
            (stored.release(&grant.job, task, approvers, now)?, stored.release_ssh_key(task, approvers, now)?)
        } else {
            Default::default()
        };

        let id = GrantId::new(&grant.id);
        let subject = Subject::agent(&grant.job.agent.name).by(*uid);
        let open = match trial.take().filter(|open| open.grant == id && open.session.is_usable()) {
            Some(open) => open,
            None => {
                broker
                    .journal
                    .event(subject, Audit::TrialOpened { id: id.clone(), grant: envelope.clone() })?;
                let mut session = broker.launcher.open_session()?;
                session.tell(&Request::Open { grant: envelope }).await?;
                Trial { grant: id.clone(), session }
            }
        };
        let execution = ExecutionId::new(random::id('x'));
        let audit = Audit::TrialStarted {
            execution: execution.clone(),
            grant: id.clone(),
            target: target.clone(),
            params: recorded_params(&params),
        };
        broker.journal.event(subject, audit)?;

        let run = Run { params, secrets, ssh, ..Run::new(&execution, target, grant.issued_at) };
        let mut output = Capture::of(task, None);
        let session = &mut trial.insert(open).session;
        session.prepare(run)?;
        let mut ran = session.run(&mut output, std::future::pending()).await?;
        let audit = Audit::TrialEnded {
            execution,
            end: ran.end.clone(),
            succeeded: ran.succeeded,
            network: ran.network.clone(),
        };
        broker.journal.event(subject, audit)?;
        let structured = output.structured.take();
        let mut output = output.finish_run(&mut ran).text;
        if let Some(structured) = structured.filter(|_| output.is_empty()) {
            output = structured.to_string();
        }
        if let Task::Builtin(builtin, _) = task
            && builtin.changes_files()
            && !ran.succeeded
            && !output.is_empty()
        {
            output = nothing_done(builtin);
            ran.fields.clear();
        }
        Ok(Tried { ran, output })
    }
}
