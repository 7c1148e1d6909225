//! From a job as it was written to the job that is signed: every path, program and user looked up.

mod amend;
mod files;
pub mod git;
mod links;
mod lookup;
pub mod patterns;
mod person;
pub(crate) mod pins;
pub mod programs;
pub mod servers;
mod streams;
mod submission;
pub(crate) mod workspace;

use crate::narrow::Narrowing;
use anyhow::{Context as _, Result, anyhow, bail};
use files::real;
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use writ_protocol::job::{Grantee, Job};
use writ_protocol::jobfile::{self, Draft, Lines};
use writ_protocol::mcp::Tool;
use writ_protocol::report::{AgentReport, InboxItem, Waiting};
use writ_protocol::rules::{self, Fault};
use writ_protocol::text::{self, quote};
use writ_protocol::{Code, Refusal};

pub use files::{certificates, read_small};
pub use lookup::look_up;
pub use person::Person;

/// A job file whose paths, programs and users are looked up. That much needs no instance.
pub struct JobFile {
    job: Job,
    /// The agent that the file names, if it names one.
    agent: Option<String>,
    origin: Origin,
}

impl JobFile {
    pub fn read(path: &Path, person: &Person) -> Result<Self> {
        let name = path.display().to_string();
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(jobfile::MAX_FILE as u64 + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read the job file {name} (`writ init` writes one)"))?;
        let (mut draft, origin) = Origin::parse(name, &bytes)?;

        let source = fs::canonicalize(path).ok().filter(|source| source.is_file());
        let folder = source.as_deref().and_then(Path::parent).unwrap_or(Path::new("."));
        draft.job.source = source.as_deref().and_then(Path::to_str).map(str::to_owned);
        let agent = draft.agent.clone();
        let job = look_up(draft, folder, person).map_err(|faults| origin.refusal(faults))?;
        Ok(Self { job, agent, origin })
    }
}

/// Runs a [`servers::listing`] job. Its error is a cause and a fix, and `None` says that the server cannot be asked.
pub type ListTools<'a> = &'a mut dyn FnMut(Job) -> Result<Option<Vec<Tool>>, (String, String)>;

/// Makes jobs ready to be signed for one instance.
#[derive(Serialize, Deserialize)]
pub struct Resolver {
    /// The operator who is to approve them.
    pub approver: u32,
    pub agents: Vec<AgentReport>,
    /// The instance's own directory, which no job may reach.
    pub directory: PathBuf,
}

impl Resolver {
    pub fn file(&self, file: JobFile, list: ListTools) -> Result<Job, Refusal> {
        let JobFile { mut job, agent, origin } = file;
        job.agent = grantee(&self.agents, agent.as_deref()).map_err(|fault| origin.refusal(vec![fault]))?;
        self.define_tools(self.check_and_pin(job, &origin)?, &origin, list)
    }

    /// Whose home the proposal in `item` is resolved with.
    pub fn author(&self, item: &InboxItem) -> Person {
        let agent = self.agents.iter().find(|agent| agent.name == item.agent);
        Person::agent(agent.map_or(u32::MAX, |agent| agent.uid))
    }

    /// The job that `item` proposes, as `narrowing` leaves it.
    ///
    /// Its faults tell of files that the agent may not see, so they must go to the operator first.
    pub fn proposal(&self, item: &InboxItem, author: &Person, narrowing: &Narrowing) -> Result<Job> {
        let Waiting::Proposal { proposal, .. } = &item.waiting else { bail!("{} is no proposal", item.id) };
        let file = proposal.job.as_deref().unwrap_or_default();
        let (draft, origin) = Origin::parse(format!("Proposal {}", item.id), file.as_bytes())?;
        let agent = grantee(&self.agents, Some(&item.agent)).map_err(|fault| origin.refusal(vec![fault]))?;
        if draft.agent.as_ref().is_some_and(|named| *named != agent.name && *named != agent.uid.to_string()) {
            let fault = Fault::new("agent", "An agent can propose only for itself.", "Reject it.");
            bail!(origin.refusal(vec![fault]));
        }
        let mut job = look_up(draft, Path::new("/"), author).map_err(|faults| origin.refusal(faults))?;
        job.agent = agent;
        // The broker checked the proposal's type too, but a name may only now have turned out to be a directory.
        let faults = jobfile::type_faults(proposal, &job);
        if !faults.is_empty() {
            bail!(origin.refusal(faults));
        }
        Ok(self.check_and_pin(narrowing.apply(job)?, &origin)?)
    }

    /// The job that was signed before, bound to its agent, workspace, pinned files and tools as they are now.
    /// What its job file says by now plays no part.
    pub fn renewal(&self, signed: &Job, lifetime: Option<u64>, list: ListTools) -> Result<Job> {
        let mut job = Job { lifetime: lifetime.unwrap_or(signed.lifetime), amends: None, ..signed.clone() };
        let gone = |fault: Fault| anyhow!("{} cannot be renewed: {fault}", signed.id);
        job.agent = grantee(&self.agents, Some(&signed.agent.name)).map_err(gone)?;
        if let Some(workspace) = &mut job.workspace {
            workspace::bind(workspace, &PathBuf::from(&workspace.root.path)).map_err(gone)?;
        }
        let origin = Origin { name: signed.id.clone(), lines: Lines::default() };
        Ok(self.define_tools(self.check_and_pin(job, &origin)?, &origin, list)?)
    }

    /// A server that cannot be asked keeps the definitions that it was signed with, if it was.
    fn define_tools(&self, mut job: Job, origin: &Origin, list: ListTools) -> Result<Job, Refusal> {
        let (written, mut faults) = (job.clone(), Vec::new());
        for (server, tools) in written.servers() {
            let (key, (_, first)) = (format!("mcp.{server}"), tools[0]);
            match list(servers::listing(&written, server, &first.action)) {
                Ok(Some(offered)) => faults.extend(servers::define(&mut job, server, &offered)),
                Ok(None) if first.tool().is_some_and(|tool| !tool.input_schema.is_empty()) => {}
                Ok(None) => {
                    let cause = "Its tools cannot be listed: where a passkey is required, no command can use a secret.";
                    let fix = "Grant it once after `sudo writ config --no-require-passkey`. Renewals then need no listing.";
                    faults.push(Fault::new(key, cause, fix));
                }
                Err((cause, fix)) => faults.push(Fault::new(key, cause, fix)),
            }
        }
        // The definitions may have made it too large.
        if faults.is_empty() && job != written {
            faults = rules::resolved(&job, &[self.approver]);
        }
        let next = "Nothing was signed, and no tool was called.".to_owned();
        if faults.is_empty() { Ok(job) } else { Err(Refusal { next, ..origin.refusal(faults) }) }
    }

    fn check_and_pin(&self, mut job: Job, origin: &Origin) -> Result<Job, Refusal> {
        let mut faults = self.faults(&job);
        if faults.is_empty() {
            faults.extend(pins::bind(&mut job).err());
        }
        if faults.is_empty() { Ok(job) } else { Err(origin.refusal(faults)) }
    }

    /// The second stage reads more of the disk than the first, and runs only if that found no fault.
    fn faults(&self, job: &Job) -> Vec<Fault> {
        let mut faults = rules::resolved(job, &[self.approver]);
        faults.extend(reaches_instance(&self.directory, job));
        faults.extend(streams::faults(job, self.approver));
        if faults.is_empty() { patterns::faults(job) } else { faults }
    }
}

/// Where a job was written, so that each fault can name its file and line.
struct Origin {
    name: String,
    lines: Lines,
}

impl Origin {
    fn parse(name: String, bytes: &[u8]) -> Result<(Draft, Self), Refusal> {
        let draft = jobfile::parse(bytes).map_err(|faults| invalid(&name, &faults))?;
        let lines = draft.lines.clone();
        Ok((draft, Self { name, lines }))
    }

    fn refusal(&self, faults: Vec<Fault>) -> Refusal {
        invalid(&self.name, &self.lines.locate(faults))
    }
}

fn invalid(name: &str, faults: &[impl std::fmt::Display]) -> Refusal {
    let listed: String = faults.iter().map(|fault| format!("\n  {fault}")).collect();
    let message = format!("{} cannot be granted:{listed}", text::visible(name));
    Refusal::new(Code::InvalidJob, message, "Nothing was signed and nothing ran.")
}

fn grantee(agents: &[AgentReport], wanted: Option<&str>) -> Result<Grantee, Fault> {
    let names = || agents.iter().map(|agent| agent.name.as_str());
    let active: Vec<_> = agents.iter().filter(|agent| !agent.revoked || agents.len() == 1).collect();
    let agent = match (wanted, active.as_slice()) {
        (Some(name), _) => agents
            .iter()
            .find(|agent| agent.name == name || agent.uid.to_string() == name)
            .ok_or_else(|| {
                Fault::new(
                    "agent",
                    format!("There is no agent {}.", quote(name)),
                    text::choices(name, names()),
                )
            })?,
        (None, [only]) => only,
        (None, []) => {
            return Err(Fault::new(
                "agent",
                "This instance has no agent.",
                "Add one with `writ agents add`.",
            ));
        }
        (None, _) => {
            let fix = format!("Add agent = \"NAME\" at the top. {}", text::choices("", names()));
            return Err(Fault::new("agent", "This instance has several agents.", fix));
        }
    };
    if agent.revoked {
        let fix = format!("`writ agents rotate {}` lets it back in.", agent.name);
        return Err(Fault::new("agent", format!("{} is revoked.", quote(&agent.name)), fix));
    }
    Ok(Grantee { name: agent.name.clone(), uid: agent.uid, generation: agent.generation })
}

/// Paths that overlap the instance's directory. A step would be refused them too, but only once the agent asks.
fn reaches_instance(directory: &Path, job: &Job) -> Vec<Fault> {
    let Ok(instance) = fs::canonicalize(directory) else { return Vec::new() };
    let workspace = job.workspace.iter().map(|workspace| ("workspace", &workspace.root.path));
    let paths = workspace
        .chain(job.tools.iter().map(|tool| ("tools", tool)))
        .chain(job.cache.iter().map(|cache| ("cache", cache)));
    let overlaps = |path: &str| instance.starts_with(path) || Path::new(path).starts_with(&instance);
    let fault = |(key, path): (&str, &String)| {
        let cause =
            format!("{} overlaps writ's own directory, {}.", quote(path), quote(&instance.to_string_lossy()));
        Fault::new(key, cause, "Name a narrower path, or keep the instance elsewhere.")
    };
    paths.filter(|(_, path)| overlaps(path)).map(fault).collect()
}
