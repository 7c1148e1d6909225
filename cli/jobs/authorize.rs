//! `prepare` and `authorize`: show a job, get a person's word, have it signed, and register the grant.

use super::listing::list_tools;
use super::page::Page;
use super::review::with_notes;
use super::terminal::{self, Terminal};
use crate::context::Context;
use crate::progress::while_waiting;
use crate::roles::users::sudoer;
use anyhow::{Context as _, Result, bail};
use nix::fcntl::OFlag;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use writ_operator::resolve::{self, JobFile, Person};
use writ_operator::review;
use writ_operator::words;
use writ_protocol::issuing::{self, Signing};
use writ_protocol::job::Job;
use writ_protocol::operator::{Approval, Request};
use writ_protocol::report::GrantReport;
use writ_protocol::{Code, Digest, Refusal, rules, text};

#[derive(clap::Args)]
pub struct Prepare {
    #[arg(value_name = "JOB.toml", default_value = "writ.toml")]
    file: PathBuf,
    /// Where to write the resolved job, for `authorize --preview`
    #[arg(long, value_name = "PREVIEW")]
    out: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Authorize {
    #[arg(value_name = "JOB.toml", default_value = "writ.toml", conflicts_with = "preview")]
    file: PathBuf,
    /// Sign a job that `prepare` resolved
    #[arg(long)]
    preview: Option<PathBuf>,
    #[command(flatten)]
    consent: Consent,
}

// A script's way of saying yes.
#[derive(clap::Args, Default)]
pub struct Consent {
    /// Ask nothing, and go on only if the content has this digest
    #[arg(long)]
    pub digest: Option<Digest>,
    /// With --digest, also let the job complete on its proof alone
    #[arg(long, requires = "digest")]
    pub complete: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Preview {
    format: u32,
    digest: Digest,
    job: Job,
}

impl Preview {
    const FORMAT: u32 = 1;

    fn read(path: &Path) -> Result<Job> {
        let again = "write it again with `writ prepare JOB.toml --out PREVIEW`";
        if std::fs::metadata(path)
            .is_ok_and(|metadata| !metadata.is_file() || metadata.len() > 8 * rules::MAX_JOB as u64)
        {
            bail!("{} is not a preview; {again}", path.display());
        }
        let preview: Self = writ_ipc::files::read_versioned(path, Self::FORMAT)
            .with_context(|| format!("cannot read the preview; {again}"))?;
        if preview.job.digest() != preview.digest {
            bail!("{} was altered: it no longer has its digest; {again}", path.display());
        }
        let mut faults = rules::faults(&preview.job, &[nix::unistd::geteuid().as_raw()]);
        if faults.is_empty() {
            faults.extend(resolve::patterns::faults(&preview.job).iter().map(ToString::to_string));
        }
        if !faults.is_empty() {
            let message = format!("{} cannot be granted:\n  {}", path.display(), faults.join("\n  "));
            bail!(Refusal::new(Code::InvalidJob, message, "Nothing was signed and nothing ran."));
        }
        Ok(preview.job)
    }
}

impl Prepare {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let job = resolve_file(context, &self.file)?;
        let digest = job.digest();
        if let Some(out) = &self.out {
            let preview =
                serde_json::to_string_pretty(&Preview { format: Preview::FORMAT, digest, job: job.clone() })?;
            write_in_place(out, &(preview + "\n"))
                .with_context(|| format!("cannot write {}", out.display()))?;
        }
        // A login that an agent shares may look at a job, but not list it.
        let (instance, uid) = (context.layout.instance()?, nix::unistd::geteuid().as_raw());
        if instance.is_operator(uid) || !instance.is_approver(uid) {
            context.broker::<()>(&Request::Prepare { job: Box::new(job.clone()) })?;
        }
        let mut page = with_notes(context, &job)?;
        let what = match &self.out {
            Some(out) => format!("--preview {}", words::word(&out.to_string_lossy())),
            None => words::word(&self.file.to_string_lossy()),
        };
        page.heading(format!("Not granted yet. To sign it: writ authorize {what}"));
        context.show(&json!({ "job": job.id, "digest": digest }), || terminal::render(&page))
    }
}

/// Follows no link: under sudo, the folder may be one that an agent can write.
fn write_in_place(path: &Path, text: &str) -> Result<()> {
    let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK;
    let is_link = "it is a link; remove it, or name another file";
    anyhow::ensure!(!path.is_symlink(), is_link);
    let mut file =
        File::options().write(true).create(true).truncate(false).custom_flags(flags.bits()).open(path)?;
    let found = file.metadata()?;
    anyhow::ensure!(found.nlink() == 1, is_link);
    if found.is_file() {
        file.set_len(0)?;
    }
    Ok(file.write_all(text.as_bytes())?)
}

impl Authorize {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let job = match &self.preview {
            Some(preview) => Preview::read(preview)?,
            None => resolve_file(context, &self.file)?,
        };
        check_no_passkey_required(context, &job, &self.consent)?;
        let complete = self.consent.obtain(&job, || with_notes(context, &job))?;
        let others = "They run `writ authorize --preview PREVIEW`, on the file from your `writ prepare JOB.toml --out PREVIEW`.";
        sign(context, job, complete, None, others)
    }
}

/// Where only a passkey can approve, this leaves the job in the inbox, and fails with the link to it.
pub fn check_no_passkey_required(context: &Context, job: &Job, consent: &Consent) -> Result<(), Refusal> {
    let instance = context.layout.instance()?;
    if !instance.require_passkey {
        return Ok(());
    }
    consent.matches(job.digest())?;
    let id: String = context.broker(&Request::Submit { job: Box::new(job.clone()) })?;
    instance.check_no_passkey_required(&writ_protocol::page::item(&id)).map_err(|refusal| Refusal {
        message: format!("{} is not granted yet, and waits in the inbox. {}", job.id, refusal.message),
        ..refusal
    })
}

/// The job in a file, ready to be signed.
pub fn resolve_file(context: &Context, path: &Path) -> Result<Job> {
    let file = JobFile::read(path, &Person::current(sudoer()))?;
    let resolver = context.resolver()?;
    Ok(while_waiting("Checking the job's files", || {
        resolver.file(file, &mut |job| list_tools(context, job))
    })?)
}

impl Consent {
    /// Fails unless the person agrees to `job`. Answers whether they also grant its completion.
    pub fn obtain(&self, job: &Job, page: impl FnOnce() -> Result<Page>) -> Result<bool> {
        let (agent, life) = (&job.agent.name, text::duration(job.lifetime));
        let purpose = format!("grant {} to agent {agent} for {life}", job.id);
        let Some(mut terminal) = self.authorize(job, &purpose, page)? else { return Ok(self.complete) };
        let question = match review::proof(job).as_slice() {
            [_, ..] if !job.review => {
                "Type COMPLETE to let it finish on its proof, or Enter to judge it yourself."
            }
            _ => {
                "Type COMPLETE to add a completion grant, or press Enter. Either way, this job cannot finish on its proof alone."
            }
        };
        ask_to_complete(&mut terminal, question)
    }

    /// The first of the two questions. Answers the terminal, if it was asked there.
    pub fn authorize(
        &self,
        job: &Job,
        purpose: &str,
        page: impl FnOnce() -> Result<Page>,
    ) -> Result<Option<Terminal>> {
        self.authorize_content(job.digest(), &review::gist(job), purpose, page)
    }

    /// The same for whatever has this `digest`. `gist` is repeated under a page that is longer than the screen.
    pub fn authorize_content(
        &self,
        digest: Digest,
        gist: &str,
        purpose: &str,
        page: impl FnOnce() -> Result<Page>,
    ) -> Result<Option<Terminal>> {
        if self.matches(digest)? {
            return Ok(None);
        }
        let Some(mut terminal) = Terminal::open() else {
            let message = "There is no terminal to show the review on and to read AUTHORIZE from.";
            let next =
                "Run this in a terminal. A script passes --digest, with the digest that ends the review.";
            bail!(Refusal::new(Code::NotPermitted, message, next));
        };
        terminal.show(&page()?, gist)?;
        if terminal.ask(&format!("Type AUTHORIZE to {purpose}."))? != "AUTHORIZE" {
            bail!("That was not AUTHORIZE, so nothing was signed.");
        }
        Ok(Some(terminal))
    }

    /// Whether a digest was given. Fails if it is not `actual`.
    pub fn matches(&self, actual: Digest) -> Result<bool, Refusal> {
        match self.digest {
            Some(given) if given != actual => {
                let message = format!("This is not what was reviewed: its digest is not {given}.");
                Err(Refusal::new(Code::Conflict, message, "Nothing was approved. Review it again."))
            }
            given => Ok(given.is_some()),
        }
    }
}

pub fn ask_to_complete(terminal: &mut Terminal, question: &str) -> Result<bool> {
    loop {
        match terminal.ask(question)?.as_str() {
            "COMPLETE" => return Ok(true),
            word if word.eq_ignore_ascii_case("complete") => {}
            _ => return Ok(false),
        }
    }
}

/// What `--json` prints for a job that has been granted.
pub fn granted(report: &GrantReport, digest: Digest) -> Value {
    json!({
        "grant": report.id, "completion_grant": report.completion_grant, "job": report.job, "digest": digest,
        "expires_at": report.expires_at,
    })
}

/// The same for one that waits for further approvers.
pub fn waiting(job: &str, digest: Digest, approvers: &[u32], needed: u32) -> Value {
    json!({ "grant": null, "completion_grant": null, "job": job, "digest": digest, "approvers": approvers, "needed": needed })
}

/// Has the issuer sign, and the broker take the grant. `others` says how further approvers join in.
pub fn sign(
    context: &Context,
    job: Job,
    complete: bool,
    proposal: Option<Approval>,
    others: &str,
) -> Result<ExitCode> {
    let (id, digest) = (job.id.clone(), job.digest());
    let (grant, completion) =
        match context.issuer(&issuing::Request::Sign { job: Box::new(job), digest, complete })? {
            Signing::Signed { grant, completion } => (grant, completion),
            Signing::Waiting { approvers, needed } => {
                let (data, have) = (waiting(&id, digest, &approvers, needed), approvers.len());
                return context.show(&data, || {
                    format!("Not granted yet: {have} of {needed} operators have approved {id}.\n{others}")
                });
            }
        };

    let report: GrantReport = context.broker(&Request::Register { grant, completion, proposal })?;
    context.show(&granted(&report, digest), || {
        let (agent, until) = (text::visible(&report.agent), words::time(report.expires_at));
        let finish = if report.completion_grant.is_some() { "" } else { "Its result will wait for you in `writ inbox`.\n" };
        format!(
            "Granted {id} to agent {agent} until {until} ({}).\n{finish}Follow it with `writ status`; stop it with `writ grants revoke {id}`.",
            report.id
        )
    })
}
