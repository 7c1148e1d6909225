//! The life of a command in the shell.
//!
//! A command holds its job's turn only to begin and to end, so commands overlap. At its end, what the shell has changed
//! is gathered, and committed to the draft as a step's changes are.

use crate::Result;
use crate::decisions::admission::{Cause, Order};
use crate::decisions::drafts::fresh_shell_notice;
use crate::decisions::proof::Digests;
use crate::launcher::{Session, Shell, unreported};
use crate::records::{Envelopes, Execution, JobRecord};
use crate::work::{Activity, Authorized, Turn, Work};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use writ_ipc::{clock, fault};
use writ_protocol::grant::VerifiedGrant;
use writ_protocol::ids::{ExecutionId, GrantId, JobKey};
use writ_protocol::job::{SHELL, Target};
use writ_protocol::receipt::{InDraft, Ran};
use writ_protocol::secret::SecretValue;
use writ_protocol::shell::Output;
use writ_protocol::{Code, Refusal};

/// The most commands of one job that may run at once.
const MAX_COMMANDS: usize = 32;

/// For a caller whose input and output pass through.
pub struct Streams {
    pub input: UnixStream,
    pub output: mpsc::Sender<Output>,
}

/// A command that is on record. It starts when it is followed.
pub struct Command {
    execution: Execution,
    session: Session,
    grant: Rc<VerifiedGrant>,
    notice: Option<String>,
}

impl Command {
    pub fn id(&self) -> &ExecutionId {
        &self.execution.receipt.execution
    }
}

fn shell_step() -> Target {
    Target::Step(SHELL.to_owned())
}

impl Work {
    /// Admits a command. A refusal means that nothing started. From here on, a stop of the job reaches `activity`.
    pub async fn begin_command(
        &self,
        turn: &Turn,
        order: &Order,
        activity: &Rc<Activity>,
        streams: Option<Streams>,
    ) -> Result<Command> {
        if turn.slot.commands().len() >= MAX_COMMANDS {
            let message = format!("{MAX_COMMANDS} commands of this job are running already.");
            return Err(Refusal::new(Code::Busy, message, "Wait for one, or stop them with work_cancel."));
        }
        let _ = self.make_room(true).await;
        let grant = self.authorize(turn, &Cause::Command)?.grant;
        self.authority.renew_tokens(&grant.job, grant.job.task(&shell_step())?, &grant.approvers).await?;
        let (shell, notice) = self.shell(turn).await?;
        self.make_way_for_a_session(true)?;
        let mut session = shell.session_for_a_command(streams.as_ref().map(|streams| &streams.input))?;
        session.relay = streams.map(|streams| streams.output);
        let grant = self.authorize(turn, &Cause::Command)?.grant;
        let execution = self.admit(turn, order, &Digests::new(), &mut session)?;
        turn.slot.add_command(activity);
        fault::point("broker.admitted");
        Ok(Command { execution, session, grant, notice })
    }

    /// Runs a command to its recorded end.
    pub async fn follow_command(&'static self, command: Command, activity: &Rc<Activity>) -> Execution {
        let Command { mut execution, mut session, grant, notice } = command;
        if let Ok(task) = grant.job.task(&shell_step()) {
            self.run(activity, &grant, task, &mut execution, &mut session).await;
        }
        drop(session);
        fault::point("broker.ran");
        execution.receipt.ran.warnings.splice(..0, notice);

        let turn = self.turn_however_late(&execution.key).await;
        match self.shell_to_gather_from(&turn).await {
            Ok(shell) => {
                // Its changes are committed under the grant that judges them, which may amend the one that it began with.
                execution.receipt.grant = GrantId::new(&shell.grant.borrow().id);
                let gathered = shell.gather(&execution.receipt.execution).await;
                self.commit_gathered(&turn, &mut execution, gathered).await;
            }
            // The changes wait in the shell's layer for the next command.
            Err(why) if execution.receipt.ran.end.is_conclusive() => {
                let message = format!("It ran, but its changes are not in the draft yet. {}", why.message);
                execution.receipt.ran.succeeded = false;
                execution.receipt.ran.problem = Some(Refusal { message, ..why });
                execution.judge();
            }
            Err(_) => {}
        }
        let execution = self.persist(&turn, || self.record_end(execution.clone())).await;
        fault::point("broker.recorded");
        turn.slot.remove_command(activity);
        execution
    }

    /// Brings into the draft what the shell's background processes have changed, with a receipt of its own.
    pub(super) async fn gather_background(&self, turn: &Turn) -> Result<()> {
        let Ok(Authorized { job, attempt, grant }) = self.authorize(turn, &Cause::Command) else {
            return Ok(());
        };
        if !grant.job.shell || attempt.draft.as_ref().is_none_or(|draft| !draft.has_had_shell) {
            return Ok(());
        }
        // All that its commands were answered for is in the draft, so a shell that cannot be reached stops nothing.
        let Ok(shell) = self.shell_to_gather_from(turn).await else { return Ok(()) };
        let mut execution = self.new_execution(&job, &attempt, Some(shell_step()))?;
        (execution.receipt.draft, execution.receipt.ran) = (Some(InDraft::Command), Ran::done());
        execution.reaches_outside = true;
        let gathered = match shell.gather(&execution.receipt.execution).await {
            Ok(Ran { problem: Some(why), .. }) => return Err(why),
            Ok(ran) if ran.changes.is_empty() && ran.discarded.is_empty() && ran.network.is_empty() => {
                return Ok(());
            }
            Ok(ran) => ran,
            Err(why) => {
                turn.slot.end_shell(&why);
                return Ok(());
            }
        };
        self.record_start(self.journal.get(&turn.key)?, &execution)?;
        self.commit_gathered(turn, &mut execution, Ok(gathered)).await;
        let execution = self.persist(turn, || self.record_end(execution.clone())).await;
        execution.receipt.ran.problem.map_or(Ok(()), Err)
    }

    async fn commit_gathered(&self, turn: &Turn, execution: &mut Execution, gathered: Result<Ran>) {
        let gathered = gathered.unwrap_or_else(|why| {
            turn.slot.end_shell(&why);
            Ran { problem: Some(why), ..Ran::default() }
        });
        let ran = &mut execution.receipt.ran;
        (ran.changes, ran.unlisted_changes) = (gathered.changes, gathered.unlisted_changes);
        (ran.discarded, ran.discarded_total) = (gathered.discarded, gathered.discarded_total);
        ran.left |= gathered.left;
        ran.network.extend(gathered.network);
        ran.warnings.extend(gathered.warnings);
        // A limit that the command has met says more than the gathering's failure, which follows from it.
        if ran.end.is_conclusive() && gathered.problem.is_some() {
            (ran.succeeded, ran.problem) = (false, gathered.problem);
        }
        execution.judge();
        if execution.is_staged() {
            match self.may_commit(turn, &Cause::Command) {
                Ok(()) => self.commit(turn, execution).await,
                Err(why) => self.abandon(turn, execution, why).await,
            }
        }
    }

    /// The attempt's shell, with its view up to date, and a word for the agent if it takes the place of another.
    async fn shell(&self, turn: &Turn) -> Result<(Rc<Shell>, Option<String>)> {
        let mut end = None;
        if let Some(shell) = self.live_shell(turn).await? {
            match shell.show().await {
                Ok(None) => return Ok((shell, None)),
                ended => end = ended.ok().flatten(),
            }
            turn.slot.drop_shell();
        }
        let shell = self.open_shell(turn).await?;
        turn.slot.keep_shell(&shell);
        let attempt = self.authorize(turn, &Cause::Command)?.attempt;
        let had_another = attempt.draft.is_some_and(|draft| draft.has_had_shell);
        Ok((shell, had_another.then(|| fresh_shell_notice(end.as_ref()))))
    }

    /// The attempt's shell, or if that is gone, one that lasts only while its layer is gathered.
    async fn shell_to_gather_from(&self, turn: &Turn) -> Result<Rc<Shell>> {
        match self.live_shell(turn).await? {
            Some(shell) => Ok(shell),
            None => self.open_shell(turn).await,
        }
    }

    /// The shell, if there is one, under the job's present grant.
    async fn live_shell(&self, turn: &Turn) -> Result<Option<Rc<Shell>>> {
        let Authorized { grant, attempt, .. } = self.authorize(turn, &Cause::Command)?;
        if let Some(shell) = turn.slot.shell().filter(|shell| shell.grant.borrow().id != grant.id) {
            let task = grant.job.task(&shell_step())?;
            let secrets = self.authority.secrets.release(&grant.job, task, &grant.approvers, clock::now());
            let signed = self.journal.get::<Envelopes>(&attempt.grant)?.grant;
            if let Err(why) = async { shell.amend(grant.clone(), signed, secrets?).await }.await {
                turn.slot.end_shell(&why);
            }
        }
        Ok(turn.slot.shell())
    }

    pub(super) fn end_shell_that_cannot_follow(&self, key: &JobKey, grant: &VerifiedGrant) {
        let slot = self.slot(key);
        if slot.shell().is_some_and(|shell| !shell.grant.borrow().job.has_same_shell(&grant.job)) {
            let message = "The grant was amended, and its shell had to start anew.";
            slot.end_shell(&Refusal::new(Code::Cancelled, message, "Run it again."));
        }
    }

    async fn open_shell(&self, turn: &Turn) -> Result<Rc<Shell>> {
        let Authorized { grant, attempt, .. } = self.authorize(turn, &Cause::Command)?;
        let task = grant.job.task(&shell_step())?;
        let release = || self.authority.secrets.release(&grant.job, task, &grant.approvers, clock::now());
        let secrets = release()?;
        let mut session = self.open_session(Some(&attempt.grant)).await?;
        self.use_draft(&turn.key, &attempt.grant, &mut session).await?;
        let shell = Rc::new(Shell::open(session, grant.clone(), secrets.clone()).await?);
        shell.show().await?;
        // A stop, or a change to a secret, that came meanwhile has found no shell to end.
        self.authorize(turn, &Cause::Command)?;
        if !release()?.values().map(SecretValue::expose).eq(secrets.values().map(SecretValue::expose)) {
            return Err(secret_changed());
        }
        Ok(shell)
    }

    async fn turn_however_late(&'static self, key: &JobKey) -> Turn {
        loop {
            if let Ok(turn) = self.turn(key, Instant::now() + Duration::from_secs(60)).await {
                return turn;
            }
            sleep(Duration::from_millis(200)).await;
        }
    }

    /// Gives a receipt to each command that an earlier broker did not live to record, unless its commit had begun.
    pub(super) fn record_lost_commands(&self, job: &JobRecord) -> Result<()> {
        for id in job.commands.iter().filter(|id| job.running.as_ref() != Some(id)) {
            let mut execution: Execution = self.journal.get(id)?;
            execution.receipt.ran = unreported();
            execution.judge();
            self.forget_later(&execution.receipt.attempt, [id.clone()])?;
            self.record_end(execution)?;
        }
        Ok(())
    }

    /// A shell and a server keep the value that they were started with, so a change to the secret ends them.
    pub fn end_those_that_use(&self, secret: &str) {
        for (key, slot) in self.slots.borrow().iter() {
            if slot.shell().is_some_and(|shell| shell.secrets.iter().any(|name| name == secret)) {
                slot.end_shell(&secret_changed());
            }
            if self.authority.last_loaded(key).is_none_or(|loaded| loaded.grant.job.has_server_with(secret)) {
                slot.servers.end();
            }
        }
    }
}

fn secret_changed() -> Refusal {
    Refusal::new(Code::SecretUnavailable, "The operator changed a secret that it used.", "Run it again.")
}
