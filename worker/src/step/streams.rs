//! A step's `stdin` and `stdout`. They are opened in the view, so what is saved is a change like any other.

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use std::fs::File;
use std::io;
use std::path::Path;
use std::process::Command;
use writ_protocol::job::{Job, Task};
use writ_protocol::{Code, Refusal, now, params, text};

pub fn connect(
    command: &mut Command,
    job: &Job,
    task: Task,
    time: Option<&jiff::ZonedDateTime>,
) -> Result<(), Refusal> {
    let root = Path::new(job.workspace.as_ref().map_or("/", |workspace| &workspace.root.path));
    let fill = |template: &String| params::fill(template, |slot| now::word(slot, time?));
    // What a secret has fetched is for the workspace's owner alone.
    let has_secrets = task.action().is_some_and(|action| !action.reach.secrets.is_empty());
    if has_secrets && !task.write().is_empty() {
        rustix::process::umask(Mode::RWXG | Mode::RWXO);
    }
    if let Some(name) = task.stdin().map(fill) {
        let file = open(&root.join(&name), OFlags::RDONLY, Mode::empty());
        command.stdin(file.map_err(unusable("stdin", &name))?);
    }
    if let Some(name) = task.stdout().map(fill) {
        let path = root.join(&name);
        let made = path.parent().map_or(Ok(()), std::fs::create_dir_all);
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC;
        let file = made.and_then(|()| open(&path, flags, Mode::from_raw_mode(0o666))).and_then(|file| {
            if has_secrets {
                rustix::fs::fchmod(&file, Mode::RUSR | Mode::WUSR)?;
            }
            Ok(file)
        });
        command.stdout(file.map_err(unusable("stdout", &name))?);
    }
    Ok(())
}

/// Follows no link, and waits for no pipe.
fn open(path: &Path, flags: OFlags, mode: Mode) -> io::Result<File> {
    let flags = flags | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let file = File::from(match rustix::fs::openat2(CWD, path, flags, mode, ResolveFlags::NO_SYMLINKS) {
        Err(rustix::io::Errno::LOOP) => return Err(io::Error::other("a link is on the way to it")),
        opened => opened?,
    });
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a file")) }
}

fn unusable(key: &str, name: &str) -> impl FnOnce(io::Error) -> Refusal {
    move |error| {
        let message = format!("The step's `{key}`, {}, cannot be opened: {error}.", text::quote(name));
        Refusal::new(Code::NotFound, message, format!("Put that right, or correct `{key}` in the job."))
    }
}
