//! Looking up the paths, users and time zone that a job file names.

use super::files::{certificates, real};
use super::{Person, links, programs, workspace};
use nix::unistd::{Uid, User};
use std::path::Path;
use std::{fs, io};
use writ_protocol::job::{Action, Job, SystemUser};
use writ_protocol::jobfile::Draft;
use writ_protocol::rules::{self, Fault, below};
use writ_protocol::text::quote;

/// Resolves all but the agent and the pins. Relative paths start at `folder`.
pub fn look_up(draft: Draft, folder: &Path, person: &Person) -> Result<Job, Vec<Fault>> {
    let Draft { mut job, ca_files, lines, .. } = draft;
    let mut faults = Vec::new();
    job.home = person.home.clone();
    let locate = |written: &str| folder.join(person.expand(written));
    if let Some(workspace) = &mut job.workspace {
        faults.extend(workspace::bind(workspace, &locate(&workspace.root.path)).err());
        workspace.git_env = person.git_env.clone();
    }
    let has_workspace = faults.is_empty();
    workspace::spell_out(&mut job);

    let written = job.tools.iter().chain(&job.cache).map(|path| locate(path)).collect();
    for (at, tool) in job.tools.iter_mut().enumerate() {
        let path = locate(tool);
        faults.extend(real_tool(format!("tools[{at}]"), tool, &path).err());
    }
    outside_paths(&mut job, person, &mut faults);
    for (name, file) in ca_files {
        match certificates(&locate(&file)) {
            Ok(pem) => {
                if let Some(service) = job.services.get_mut(&name) {
                    service.ca = Some(pem);
                }
            }
            Err(error) => faults.push(unreadable(format!("services.{name}.ca"), &file, &error)),
        }
    }
    if let Some(zone) = job.schedule.as_mut().map(|schedule| &mut schedule.timezone).or(job.timezone.as_mut())
    {
        faults.extend(time_zone(zone, lines.has("timezone")).err());
    }

    let steps = job.steps.iter_mut().map(|(name, step)| (format!("steps.{name}"), &mut step.action));
    let checks = job.checks.iter_mut().map(|(name, check)| (format!("checks.{name}"), &mut check.action));
    for (key, action) in steps.chain(checks) {
        faults.extend(look_up_action(&key, action, person).err());
    }
    for value in job.env.values_mut() {
        *value = expand_list(person, value);
    }
    if has_workspace {
        programs::resolve(&mut job, person, &mut faults);
        job.links = links::find(&job, written);
    }
    if faults.is_empty() { Ok(job) } else { Err(faults) }
}

/// Replaces `tool`, which is at `path`, with where it really is.
pub(super) fn real_tool(key: String, tool: &mut String, path: &Path) -> Result<(), Fault> {
    let found = fs::canonicalize(path).and_then(|path| real(&path));
    *tool = found.map_err(|error| unreadable(key, tool, &error))?;
    Ok(())
}

/// Makes caches and hidden paths absolute, or relative where they lie in the workspace.
fn outside_paths(job: &mut Job, person: &Person, faults: &mut Vec<Fault>) {
    let root = job.workspace.as_ref().map(|workspace| workspace.root.path.clone());
    let inside = |path: &str| Some(below(path, root.as_ref()?).filter(|rest| !rest.is_empty())?.to_owned());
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
        let pattern = follow_directories(person.expand(&pattern));
        if let Some(relative) = inside(&pattern)
            && let Some(workspace) = &mut job.workspace
        {
            workspace.hide.push(relative);
        } else if let Some(rest) = below(&pattern, &person.home)
            && !rest.is_empty()
        {
            job.hide.push(format!("{}/{rest}", rules::literal(&person.home)));
        } else {
            job.hide.push(pattern);
        }
    }
}

/// Follows the links in an absolute pattern's directories. A link at its end is hidden by its own name.
fn follow_directories(pattern: String) -> String {
    if let Some((directory, name)) = pattern.rsplit_once('/')
        && directory.starts_with('/')
        && let Ok(directory) = real(Path::new(directory))
    {
        return format!("{}/{name}", directory.trim_end_matches('/'));
    }
    pattern
}

pub(super) fn look_up_action(key: &str, action: &mut Action, person: &Person) -> Result<(), Fault> {
    for value in action.env.values_mut() {
        *value = expand_list(person, value);
    }
    for socket in &mut action.reach.sockets {
        *socket = person.expand(socket);
    }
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
    let found = match name.parse() {
        Ok(uid) => User::from_uid(Uid::from_raw(uid)),
        Err(_) => User::from_name(name),
    };
    let user = found.ok()??;
    let groups =
        nix::unistd::getgrouplist(&std::ffi::CString::new(user.name.as_str()).ok()?, user.gid).ok()?;
    let groups = groups.into_iter().map(nix::unistd::Gid::as_raw).collect();
    Some(SystemUser { name: user.name, uid: user.uid.as_raw(), gid: user.gid.as_raw(), groups })
}

/// Expands `~` in each part of a value such as `PATH`'s.
fn expand_list(person: &Person, value: &str) -> String {
    value.split(':').map(|part| person.expand(part)).collect::<Vec<_>>().join(":")
}

fn time_zone(name: &mut String, is_given: bool) -> Result<(), Fault> {
    use jiff::tz::{self, TimeZone};
    let zone = if is_given { TimeZone::get(name) } else { Ok(TimeZone::system()) };
    let zone = zone.map_err(|_| {
        let all: Vec<_> = tz::db().available().map(|zone| zone.as_str().to_owned()).collect();
        let near =
            all.iter().min_by_key(|known| strsim::levenshtein(known, name)).map_or("UTC", String::as_str);
        Fault::new(
            "timezone",
            format!("This machine knows no time zone {}.", quote(name)),
            format!("Did you mean `{near}`?"),
        )
    })?;
    *name = zone.iana_name().unwrap_or("UTC").to_owned();
    Ok(())
}

fn unreadable(key: String, path: &str, error: &io::Error) -> Fault {
    Fault::new(key, format!("{} cannot be used: {error}.", quote(path)), "Check the path, or remove it.")
}
