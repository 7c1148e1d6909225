//! Finding each program where a step will be able to see it.

use super::Person;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use writ_protocol::job::{Action, Command, Job, Work};
use writ_protocol::rules::{Fault, below};
use writ_protocol::text::{quote, visible};
use writ_worker::{PATH as SYSTEM_PATH, changeable_part};

pub fn is_system(path: &Path) -> bool {
    writ_worker::SYSTEM.iter().any(|tree| path.starts_with(tree))
}

/// Whether `path` is there in a step of `job`.
pub fn sees(job: &Job, path: &Path) -> bool {
    is_system(path) || job.trees().any(|tree| path.starts_with(tree))
}

pub fn is_program(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|status| status.is_file() && status.mode() & 0o111 != 0)
}

/// A cause and its fix.
type Unusable = (String, String);

pub fn resolve(job: &mut Job, person: &Person, faults: &mut Vec<Fault>) {
    let view = View { job: job.clone(), person };
    for (name, step) in &mut job.steps {
        let key = format!("steps.{name}");
        if let Some(readback) = &mut step.readback
            && let Err((cause, fix)) = view.bind(readback, &step.action)
        {
            faults.push(Fault::new(format!("{key}.readback[0]"), cause, fix));
        }
        view.action(&key, &mut step.action, faults);
    }
    for (name, check) in &mut job.checks {
        view.action(&format!("checks.{name}"), &mut check.action, faults);
    }
}

struct View<'a> {
    job: Job,
    person: &'a Person,
}

impl View<'_> {
    fn action(&self, key: &str, action: &mut Action, faults: &mut Vec<Fault>) {
        let Work::Run(mut command) = action.work.clone() else { return };
        let searched = !command.program.contains('/') && action.reach.secrets.is_empty();
        if let Err((cause, fix)) = self.bind(&mut command, action) {
            return faults.push(Fault::new(format!("{key}.run[0]"), cause, fix));
        }
        // A toolchain's programs call their siblings by name.
        let directory = command.program.rsplit_once('/').map_or("", |(directory, _)| directory);
        if searched
            && self.path(action).is_none()
            && !SYSTEM_PATH.split(':').any(|system| system == directory)
        {
            action.env.insert("PATH".to_owned(), format!("{directory}:{SYSTEM_PATH}"));
        }
        action.work = Work::Run(command);
    }

    fn path<'a>(&'a self, action: &'a Action) -> Option<&'a String> {
        action.env.get("PATH").or(self.job.env.get("PATH"))
    }

    fn cwd(&self, action: &Action) -> Option<PathBuf> {
        Some(
            Path::new(&self.job.workspace.as_ref()?.root.path)
                .join(action.cwd.as_deref().unwrap_or_default()),
        )
    }

    fn bind(&self, command: &mut Command, action: &Action) -> Result<(), Unusable> {
        let written = self.person.expand(&command.program);
        let program = if written.contains('/') {
            self.named(&written, action)?
        } else {
            self.search(&written, action)?
        };
        let mut way = links(&program);
        // The sandbox makes the links in between, except for a step with secrets.
        if action.reach.secrets.is_empty() && way.len() > 2 {
            way.drain(1..way.len() - 1);
        }
        if let Some(hidden) = way.into_iter().find(|part| !self.sees(part)) {
            return Err(self.unseen(&hidden));
        }
        let is_granted = self.job.trees().any(|tree| program.starts_with(tree));
        if (!is_granted || !action.reach.secrets.is_empty())
            && let Some(open) = changeable_part(&program, None).map_err(|error| {
                (format!("{}.", visible(&error.to_string())), "Check the path.".to_owned())
            })?
        {
            let cause = format!("{} can be replaced without root, through {}.", show(&program), show(&open));
            let fix = if is_granted {
                "Only a program on root's own path gets `secrets`."
            } else {
                "Give it to root, or name it in `tools`."
            };
            return Err((cause, fix.to_owned()));
        }
        command.program = program.to_string_lossy().into_owned();
        Ok(())
    }

    fn named(&self, written: &str, action: &Action) -> Result<PathBuf, Unusable> {
        let relative =
            || ("A relative program needs a workspace.".to_owned(), "Give its whole path.".to_owned());
        let path = if written.starts_with('/') {
            written.into()
        } else {
            self.cwd(action).ok_or_else(relative)?.join(written)
        };
        let path = self.as_seen(path.components().collect());
        if is_program(&path) || self.may_appear(&path) {
            Ok(path)
        } else if path.is_file() {
            Err((
                format!("{} is not executable.", show(&path)),
                "Run `chmod +x` on it, or put its interpreter first.".to_owned(),
            ))
        } else {
            Err((format!("There is no program {}.", show(&path)), "Check the path.".to_owned()))
        }
    }

    /// The job's own `PATH` if it has one. Otherwise its tools come before the system, with or without sudo.
    fn search(&self, name: &str, action: &Action) -> Result<PathBuf, Unusable> {
        let directories: Vec<PathBuf> = match self.path(action) {
            Some(path) => std::env::split_paths(path).filter(|directory| directory.is_absolute()).collect(),
            None => self.default_path(name),
        };
        let named_as_tool = self.job.tools.iter().map(PathBuf::from).filter(|tool| tool.ends_with(name));
        let candidates =
            named_as_tool.chain(directories.iter().map(|directory| self.as_seen(directory.join(name))));
        let found: Vec<_> = candidates.filter(|candidate| is_program(candidate)).collect();
        if let Some(found) = found.iter().find(|program| self.sees(program)).or(found.first()) {
            return Ok(found.clone());
        }
        let elsewhere = self
            .person
            .toolchains()
            .into_iter()
            .map(|directory| directory.join(name))
            .find(|program| is_program(program));
        let cause = format!("There is no program {} on the step's PATH.", quote(name));
        match elsewhere {
            Some(program) if !self.sees(&program) => Err(self.unseen(&program)),
            Some(program) => {
                Err((cause, format!("Write {}, or add its directory to PATH in `env`.", show(&program))))
            }
            None if self.cwd(action).is_some_and(|cwd| cwd.join(name).is_file()) => {
                Err((cause, format!("For the one in the workspace, write {}.", quote(&format!("./{name}")))))
            }
            None if name.contains(' ') => Err((cause, "Give each argument as a text of its own.".to_owned())),
            None => Err((cause, "Install it, or give its whole path.".to_owned())),
        }
    }

    /// Where to look for `name` in a job with no `PATH`: the person's toolchains that the job grants, the job's
    /// tools, the system's directories, and the person's toolchains among the system's files.
    fn default_path(&self, name: &str) -> Vec<PathBuf> {
        let toolchains = self.person.toolchains();
        let mut directories = Vec::new();
        for toolchain in &toolchains {
            let program = self.as_seen(toolchain.join(name));
            if self.job.trees().any(|tree| program.starts_with(tree)) {
                directories.extend(program.parent().map(Path::to_owned));
            }
        }
        for tool in self.job.tools.iter().map(Path::new) {
            directories.extend([tool.join("bin"), tool.to_owned()]);
        }
        directories.extend(std::env::split_paths(SYSTEM_PATH));
        directories.extend(toolchains.into_iter().filter(|toolchain| is_system(toolchain)));
        directories
    }

    /// The path by which a step reaches a program. Its own name stays, as programs act on it.
    fn as_seen(&self, path: PathBuf) -> PathBuf {
        let climbs = path.components().any(|part| part == std::path::Component::ParentDir);
        let real = || Some(PathBuf::from(super::real(path.parent()?).ok()?).join(path.file_name()?));
        if self.sees(&path) && !climbs { path } else { real().unwrap_or(path) }
    }

    fn sees(&self, path: &Path) -> bool {
        sees(&self.job, path)
    }

    /// Whether a step could make the program before another runs it.
    fn may_appear(&self, path: &Path) -> bool {
        let (job, path) = (&self.job, path.to_string_lossy());
        let relative = job.workspace.as_ref().and_then(|workspace| below(&path, &workspace.root.path));
        let cached = |cache: &String| below(&path, cache).or_else(|| below(relative?, cache)).is_some();
        !Path::new(&*path).exists()
            && (job.cache.iter().any(cached)
                || relative.is_some_and(|relative| super::pins::is_writable(job, relative)))
    }

    fn unseen(&self, program: &Path) -> Unusable {
        let tool = self.person.shorten(installation(program, self.person));
        (format!("A step cannot see {}.", show(program)), format!("Add {} to `tools`.", quote(&tool)))
    }
}

/// The directory that a program was installed into: the one above `bin`, unless that holds much else.
pub fn installation<'a>(program: &'a Path, person: &Person) -> &'a Path {
    let directory = program.parent().unwrap_or(program);
    let shared = |path: &Path| Path::new(&person.home).starts_with(path) || path.ends_with(".local");
    let above = directory
        .parent()
        .filter(|parent| (directory.ends_with("bin") || directory.ends_with("shims")) && !shared(parent));
    above.unwrap_or(if shared(directory) { program } else { directory })
}

/// The program, each link on the way from it, and the file at the end.
pub fn links(program: &Path) -> Vec<PathBuf> {
    let follow = |link: &PathBuf| {
        let target = link.parent()?.join(fs::read_link(link).ok()?);
        Some(fs::canonicalize(target.parent()?).ok()?.join(target.file_name()?))
    };
    std::iter::successors(Some(program.to_owned()), follow)
        .take(40)
        .chain(fs::canonicalize(program))
        .collect()
}

fn show(path: &Path) -> String {
    quote(&path.to_string_lossy())
}
