//! From a job as it was written to the job that is signed: every path, program and user looked up.

pub mod git;
mod links;
pub mod patterns;
mod person;
pub mod pins;
pub mod programs;
pub mod workspace;

use crate::context::Context;
use anyhow::{Context as _, Result};
use nix::unistd::{Uid, User};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use writ_protocol::job::{Action, Grantee, Job, SystemUser};
use writ_protocol::jobfile::{self, Draft, Lines, Located};
use writ_protocol::report::{AgentReport, GrantReport, name_of};
use writ_protocol::rules::{self, Fault, below};
use writ_protocol::text::{self, quote};
use writ_protocol::{Code, Refusal, operator};
use writ_workspace::survey;

pub use person::Person;

/// The job in a file, ready to be signed.
pub fn file(context: &Context, path: &Path) -> Result<Job> {
    let name = path.display().to_string();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(jobfile::MAX_FILE as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read the job file {name} (`writ init` writes one)"))?;
    let mut draft = jobfile::parse(&bytes).map_err(|faults| invalid(&name, &faults))?;
    let lines = draft.lines.clone();
    let located = |faults| invalid(&name, &lines.locate(faults));

    let source = fs::canonicalize(path).ok().filter(|it| it.is_file());
    let folder = source.as_deref().and_then(Path::parent).unwrap_or(Path::new("."));
    draft.job.source = source.as_deref().and_then(Path::to_str).map(str::to_owned);
    let wanted = draft.agent.clone();
    let mut job = look_up(draft, folder, &Person::current()).map_err(located)?;
    job.agent = grantee(&context.broker::<Vec<_>>(&operator::Request::Agents)?, wanted.as_deref())
        .map_err(|it| located(vec![it]))?;
    Ok(finish(context, job, &name, &lines)?)
}

/// Pins the job, once it is known to obey every rule.
pub fn finish(context: &Context, mut job: Job, name: &str, lines: &Lines) -> Result<Job, Refusal> {
    let mut faults = rules::resolved(&job, &[nix::unistd::geteuid().as_raw()]);
    faults.extend(reaches_instance(context, &job));
    if faults.is_empty() {
        faults = crate::operate::style::while_waiting("Checking the patterns", || patterns::faults(&job));
    }
    if faults.is_empty() {
        faults.extend(pins::bind(&mut job).err());
    }
    if faults.is_empty() { Ok(job) } else { Err(invalid(name, &lines.locate(faults))) }
}

pub fn invalid(name: &str, faults: &[Located]) -> Refusal {
    let listed: String = faults.iter().map(|it| format!("\n  {it}")).collect();
    let message = format!("{} cannot be granted:{listed}", text::visible(name));
    Refusal::new(Code::InvalidJob, message, "Nothing was signed and nothing ran.")
}

pub fn grantee(agents: &[AgentReport], wanted: Option<&str>) -> Result<Grantee, Fault> {
    let names = || agents.iter().map(|it| it.name.as_str());
    let active: Vec<_> = agents.iter().filter(|it| !it.revoked || agents.len() == 1).collect();
    let agent = match (wanted, active.as_slice()) {
        (Some(name), _) => {
            agents.iter().find(|it| it.name == name || it.uid.to_string() == name).ok_or_else(|| {
                Fault::new(
                    "agent",
                    format!("There is no agent {}.", quote(name)),
                    text::choices(name, names()),
                )
            })?
        }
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

/// Resolves all but the agent and the pins. Relative paths start at `folder`.
pub fn look_up(draft: Draft, folder: &Path, person: &Person) -> Result<Job, Vec<Fault>> {
    let Draft { mut job, ca_files, lines, .. } = draft;
    let mut faults = Vec::new();
    job.home = person.home.clone();
    let locate = |written: &str| folder.join(person.expand(written));
    if let Some(it) = &mut job.workspace {
        faults.extend(workspace::bind(it, &locate(&it.root.path)).err());
        it.git_env = person.git_env.clone();
    }
    let has_workspace = faults.is_empty();
    workspace::spell_out(&mut job);

    let written = job.tools.iter().chain(&job.cache).map(|path| locate(path)).collect();
    for (at, tool) in job.tools.iter_mut().enumerate() {
        match fs::canonicalize(locate(tool)).and_then(|it| real(&it)) {
            Ok(path) => *tool = path,
            Err(error) => faults.push(unreadable(format!("tools[{at}]"), tool, &error)),
        }
    }
    outside_paths(&mut job, person, &mut faults);
    for (name, file) in ca_files {
        match certificates(&locate(&file)) {
            Ok(pem) => drop(job.services.entry(name).and_modify(|it| it.ca = Some(pem))),
            Err(error) => faults.push(unreadable(format!("services.{name}.ca"), &file, &error)),
        }
    }
    if let Some(schedule) = &mut job.schedule {
        faults.extend(time_zone(&mut schedule.timezone, lines.has("timezone")).err());
    }

    let steps = job.steps.iter_mut().map(|(name, it)| (format!("steps.{name}"), &mut it.action));
    let checks = job.checks.iter_mut().map(|(name, it)| (format!("checks.{name}"), &mut it.action));
    for (key, it) in steps.chain(checks) {
        faults.extend(action(&key, it, person).err());
    }
    job.env.values_mut().for_each(|value| *value = expand_list(person, value));
    if has_workspace {
        programs::resolve(&mut job, person, &mut faults);
        job.links = links::find(&job, written);
    }
    if faults.is_empty() { Ok(job) } else { Err(faults) }
}

/// Makes caches and hidden paths absolute, or relative where they lie in the workspace.
fn outside_paths(job: &mut Job, person: &Person, faults: &mut Vec<Fault>) {
    let root = job.workspace.as_ref().map(|it| it.root.path.clone());
    let inside = |path: &str| Some(below(path, root.as_ref()?).filter(|it| !it.is_empty())?.to_owned());
    for (at, cache) in job.cache.iter_mut().enumerate() {
        let path = person.expand(cache);
        if path.starts_with('/') {
            match real(Path::new(&path)) {
                Ok(path) => *cache = inside(&path).unwrap_or(path),
                Err(error) => faults.push(unreadable(format!("cache[{at}]"), cache, &error)),
            }
        }
    }
    for pattern in std::mem::take(&mut job.hide) {
        let pattern = person.expand(&pattern);
        // Only the directories are followed: a link that is hidden is hidden by its own name.
        let followed =
            pattern.rsplit_once('/').filter(|it| it.0.starts_with('/')).and_then(|(directory, name)| {
                Some(format!("{}/{name}", real(Path::new(directory)).ok()?.trim_end_matches('/')))
            });
        let pattern = followed.unwrap_or(pattern);
        match inside(&pattern).zip(job.workspace.as_mut()) {
            Some((relative, workspace)) => workspace.hide.push(relative),
            None => job.hide.push(match below(&pattern, &person.home).filter(|it| !it.is_empty()) {
                Some(rest) => format!("{}/{rest}", rules::literal(&person.home)),
                None => pattern,
            }),
        }
    }
}

fn action(key: &str, action: &mut Action, person: &Person) -> Result<(), Fault> {
    action.env.values_mut().for_each(|value| *value = expand_list(person, value));
    action.reach.sockets.iter_mut().for_each(|socket| *socket = person.expand(socket));
    let Some(user) = &mut action.reach.user else { return Ok(()) };
    *user = account(&user.name).ok_or_else(|| {
        Fault::new(
            format!("{key}.user"),
            format!("There is no user {}.", quote(&user.name)),
            "Name an account of this machine.",
        )
    })?;
    Ok(())
}

fn account(name: &str) -> Option<SystemUser> {
    let user = name
        .parse()
        .map_or_else(|_| User::from_name(name), |uid| User::from_uid(Uid::from_raw(uid)))
        .ok()??;
    let groups =
        nix::unistd::getgrouplist(&std::ffi::CString::new(user.name.as_str()).ok()?, user.gid).ok()?;
    let groups = groups.into_iter().map(nix::unistd::Gid::as_raw).collect();
    Some(SystemUser { name: user.name, uid: user.uid.as_raw(), gid: user.gid.as_raw(), groups })
}

/// Expands `~` in each part of a value such as `PATH`'s.
fn expand_list(person: &Person, value: &str) -> String {
    value.split(':').map(|it| person.expand(it)).collect::<Vec<_>>().join(":")
}

fn time_zone(name: &mut String, is_given: bool) -> Result<(), Fault> {
    use jiff::tz::{self, TimeZone};
    let zone = if is_given { TimeZone::get(name) } else { Ok(TimeZone::system()) };
    let zone = zone.map_err(|_| {
        let all: Vec<_> = tz::db().available().map(|it| it.as_str().to_owned()).collect();
        let near = all.iter().min_by_key(|it| strsim::levenshtein(it, name)).map_or("UTC", String::as_str);
        Fault::new(
            "timezone",
            format!("This machine knows no time zone {}.", quote(name)),
            format!("Did you mean `{near}`?"),
        )
    })?;
    *name = zone.iana_name().unwrap_or("UTC").to_owned();
    Ok(())
}

/// The certificates in a PEM file, and nothing else of it: such files often hold a key too.
pub fn certificates(path: &Path) -> io::Result<String> {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    let text = read_small(path)?;
    let bodies = text.split(BEGIN).skip(1).filter_map(|it| Some(it.split_once(END)?.0));
    let is_base64 = |body: &&str| body.chars().all(|c| c.is_ascii_alphanumeric() || "+/=\r\n".contains(c));
    let pem: String =
        bodies.filter(is_base64).map(|body| format!("{BEGIN}{}{END}\n", body.replace('\r', ""))).collect();
    if pem.is_empty() { Err(io::Error::other("it holds no PEM certificate")) } else { Ok(pem) }
}

fn unreadable(key: String, path: &str, error: &io::Error) -> Fault {
    Fault::new(key, format!("{} cannot be used: {error}.", quote(path)), "Check the path, or remove it.")
}

/// The launcher would refuse these too, but only once the agent asks.
fn reaches_instance(context: &Context, job: &Job) -> Vec<Fault> {
    let Ok(instance) = fs::canonicalize(context.layout.root()) else { return Vec::new() };
    let workspace = job.workspace.iter().map(|it| ("workspace", &it.root.path));
    let paths = workspace
        .chain(job.tools.iter().map(|it| ("tools", it)))
        .chain(job.cache.iter().map(|it| ("cache", it)));
    let overlaps = |path: &str| instance.starts_with(path) || Path::new(path).starts_with(&instance);
    let fault = |(key, path): (&str, &String)| {
        let cause =
            format!("{} overlaps writ's own directory, {}.", quote(path), quote(&instance.to_string_lossy()));
        Fault::new(key, cause, "Name a narrower path, or keep the instance elsewhere.")
    };
    paths.filter(|(_, path)| overlaps(path)).map(fault).collect()
}

/// What an operator should know about this machine before signing `job`.
pub fn notes(context: &Context, job: &Job) -> Result<Vec<String>> {
    let mut notes =
        crate::operate::style::while_waiting("Looking over the workspace", || survey::warnings(job));
    notes.extend(doubts(context, job)?);
    notes.extend(git::notes(job));
    let grants: Vec<GrantReport> = context.broker(&operator::Request::Grants)?;
    if let Some(last) = grants.iter().find(|it| it.job == job.id && it.agent == job.agent.name) {
        let (id, state) = (&job.id, name_of(last.state));
        notes.push(format!(
            "This REPLACES grant {} ({state}) of the existing job {id}, also for jobs that wait for it.",
            last.id
        ));
    }
    let actions = job.actions().flat_map(|(_, it)| it.reach.secrets.values());
    let mut missing: std::collections::BTreeSet<_> =
        actions.chain(job.services.values().flat_map(|it| &it.secret)).collect();
    if !missing.is_empty() {
        let set: Vec<writ_protocol::secret::SecretInfo> = context.broker(&operator::Request::Secrets)?;
        missing.retain(|name| !set.iter().any(|it| it.name == **name));
    }
    let unset =
        |name| format!("The secret {name} is not set yet: `writ secret set {name} --for ORIGIN_OR_PROGRAM`.");
    notes.extend(missing.into_iter().map(unset));
    notes.extend(context.layout.instance()?.warning().map(str::to_owned));
    Ok(notes)
}

/// The notes on what will not work as the job is written, which its author can put right.
pub fn doubts(context: &Context, job: &Job) -> Result<Vec<String>> {
    let grants: Vec<GrantReport> = context.broker(&operator::Request::Grants)?;
    let mut doubts =
        super::review::obstacles(job, writ_ipc::clock::now(), &context.layout.instance()?, &grants);
    doubts.extend(crate::operate::style::while_waiting("Checking the patterns", || patterns::notes(job)));
    Ok(doubts)
}

/// An absolute path with no links in the part of it that exists.
fn real(path: &Path) -> io::Result<String> {
    let existing =
        path.ancestors().find_map(|it| Some((fs::canonicalize(it).ok()?, path.strip_prefix(it).ok()?)));
    let path = existing
        .map_or_else(|| path.to_owned(), |(head, rest)| head.components().chain(rest.components()).collect());
    path.into_os_string().into_string().map_err(|_| io::Error::other("its name is not UTF-8"))
}

/// Reads a file that someone else may have named: never a device or a pipe, and never much.
pub fn read_small(path: &Path) -> io::Result<String> {
    const MAX: u64 = 512 * 1024;
    if !fs::metadata(path).map(|it| it.is_file() && it.len() <= MAX)? {
        return Err(io::Error::other(format!("it is not a plain file of at most {}", text::size(MAX))));
    }
    let flags = nix::fcntl::OFlag::O_NONBLOCK | nix::fcntl::OFlag::O_NOCTTY;
    io::read_to_string(File::options().read(true).custom_flags(flags.bits()).open(path)?.take(MAX))
}
