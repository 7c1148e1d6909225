//! `writ try`: steps under a trial grant, on a view that ends with the operator's connection.

use super::Desk;
use crate::Result;
use crate::journal::Subject;
use crate::launcher::output::Capture;
use crate::launcher::session::Session;
use serde_json::json;
use writ_ipc::{clock, random};
use writ_protocol::envelope::Envelope;
use writ_protocol::job::{Target, Task};
use writ_protocol::launch::{Request, Run};
use writ_protocol::params::{self, Values};
use writ_protocol::report::Tried;
use writ_protocol::{Code, Refusal};

pub struct Trial {
    grant: String,
    session: Session,
}

impl Desk {
    pub(super) async fn try_out(
        &mut self,
        envelope: Envelope,
        target: Target,
        params: Values,
    ) -> Result<Tried> {
        let Self { broker, uid, trial, .. } = self;
        let grant = broker.verify(&envelope)?;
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
        let secrets = if live {
            broker.secrets.release(&grant.job, task, &grant.approvers, clock::now())?
        } else {
            Default::default()
        };

        let subject = Subject::agent(&grant.job.agent.name).by(*uid);
        let open = match trial.take().filter(|it| it.grant == grant.id && it.session.is_usable()) {
            Some(open) => open,
            None => {
                broker.journal.event(
                    "trial_opened",
                    subject,
                    json!({ "id": grant.id, "grant": envelope }),
                )?;
                let mut session = Session::new(&broker.control)?;
                session.tell(&Request::Open { grant: envelope }).await?;
                Trial { grant: grant.id.clone(), session }
            }
        };
        let execution = random::id('x');
        let recorded: Values = params
            .iter()
            .map(|(name, value)| (name.clone(), crate::work::admission::recorded(value)))
            .collect();
        let data = json!({ "execution": execution, "grant": grant.id, "target": target, "params": recorded });
        broker.journal.event("trial_started", subject, data)?;

        let run =
            Run { execution: execution.clone(), target, params, secrets, idempotency_key: execution.clone() };
        let mut output = Capture::of(task, None);
        let session = &mut trial.insert(open).session;
        session.prepare(run)?;
        let mut ran = session.run(&mut output, std::future::pending()).await?;
        let data = json!({ "execution": execution, "end": ran.end, "succeeded": ran.succeeded, "network": ran.network });
        broker.journal.event("trial_ended", subject, data)?;
        let mut output = output.finish_run(&mut ran).text;
        if let Task::Builtin(builtin, _) = task
            && builtin.changes_files()
            && !ran.succeeded
            && !output.is_empty()
        {
            output = crate::work::discards::nothing_done(builtin);
            ran.fields.clear();
        }
        Ok(Tried { ran, output })
    }
}
