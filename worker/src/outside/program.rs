//! Secrets in a program's environment.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};
use writ_protocol::job::{Command, Reach};
use writ_protocol::secret::SecretValue;
use writ_protocol::{Code, Refusal, text};

const MAX_LINKS: u32 = 40;

/// The variables for a step with `secrets`. The broker has checked that each is bound to this program.
pub fn environment(
    command: &Command,
    reach: &Reach,
    released: &BTreeMap<String, SecretValue>,
) -> Result<BTreeMap<String, String>, Refusal> {
    let refuse = |message, next| Refusal::new(Code::SecretUnavailable, message, next);
    roots_alone(Path::new(&command.program), &mut 0).map_err(|error| {
        let why = text::visible(&error.to_string());
        let message = format!("{} gets no secret: {why}.", text::quote(&command.program));
        refuse(message, "Ask the operator to put the program where only root can change it.")
    })?;
    // Programs read settings from their home, and a job can put files of its own at any path that it can name.
    let mut env = BTreeMap::from([("HOME".to_owned(), format!("/tmp/{}", writ_ipc::random::id('h')))]);
    for (variable, name) in &reach.secrets {
        let missing = || refuse(format!("The secret {} was not released.", text::quote(name)), "Try again.");
        env.insert(variable.clone(), released.get(name).ok_or_else(missing)?.expose().to_owned());
    }
    Ok(env)
}

/// Resolves `path`, unless someone other than root can change a directory, link or file on the way.
fn roots_alone(path: &Path, links: &mut u32) -> io::Result<PathBuf> {
    // In a user namespace, root's files show another uid: the one that owns `/`.
    let root = fs::metadata("/")?;
    let mut real = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            real.pop();
            continue;
        }
        let next = real.join(part);
        let found = fs::symlink_metadata(&next).map_err(writ_ipc::files::at(&next))?;
        // With an ACL, the group's bits are a mask over whoever else it names.
        let has_acl = || rustix::fs::lgetxattr(&next, "system.posix_acl_access", &mut [0_u8; 0]).is_ok();
        let group_writes = found.mode() & 0o020 != 0 && (found.gid() != root.gid() || has_acl());
        let writable = found.mode() & 0o002 != 0 || group_writes;
        let sticky = found.is_dir() && found.mode() & 0o1000 != 0;
        if found.uid() != root.uid() || (writable && !sticky && !found.is_symlink()) {
            return Err(io::Error::other(format!("{} can be changed without root", next.display())));
        }
        real = if found.is_symlink() {
            *links += 1;
            if *links > MAX_LINKS {
                return Err(rustix::io::Errno::LOOP.into());
            }
            roots_alone(&real.join(fs::read_link(&next)?), links)?
        } else {
            next
        };
    }
    Ok(real)
}
