//! Writing the present versions of some paths into a shell's or a server's view. An overlay allows no other way in.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use writ_ipc::files;
use writ_jailer::channel;
use writ_protocol::job::{Job, Workspace};
use writ_workspace::Shown;
use writ_workspace::node::kind_of;
use writ_workspace::scope::{GIT, Kind};

pub fn apply(job: &Job, supervisor: &UnixStream) -> io::Result<()> {
    let workspace = job.workspace.as_ref().ok_or(io::ErrorKind::InvalidInput)?;
    let mut view = View { workspace, modes: BTreeMap::new() };
    let mut receive_all = || {
        while let (Some(shown), _) = channel::receive::<Option<Shown>>(supervisor)? {
            view.put(&shown, &mut supervisor.take(shown.size)).map_err(files::at(&shown.path))?;
        }
        view.set_modes()
    };
    channel::send(supervisor, &receive_all().err().map(|error| error.to_string()), &[])
}

struct View<'a> {
    workspace: &'a Workspace,
    /// The directories that are writable for now, with the modes that they get at the end.
    modes: BTreeMap<PathBuf, u32>,
}

impl View<'_> {
    fn put(&mut self, shown: &Shown, content: &mut impl Read) -> io::Result<()> {
        let (top, inside) = match (&self.workspace.git, shown.path.strip_prefix(GIT)) {
            (Some(git), Ok(inside)) => (Path::new(&git.path), inside),
            _ => (Path::new(&self.workspace.root.path), shown.path.as_path()),
        };
        let (path, mut above) = (top.join(inside), top.to_owned());
        self.open_up(&above)?;
        for name in inside.parent().into_iter().flatten() {
            above.push(name);
            if shown.mode.is_none() && !is_directory(&above) {
                return Ok(());
            }
            self.open_up(&above)?;
        }
        let Some((mode, kind)) = shown.mode.zip(shown.mode.and_then(kind_of)) else {
            // A directory stays for what the shell has put there that will not land.
            if is_directory(&path) && fs::remove_dir(&path).is_err() {
                return Ok(());
            }
            return self.remove(&path);
        };
        if kind == Kind::Directory {
            self.open_up(&path)?;
            self.modes.insert(path, mode);
            return Ok(());
        }
        self.remove(&path)?;
        if kind == Kind::Link {
            let mut target = Vec::new();
            content.read_to_end(&mut target)?;
            return std::os::unix::fs::symlink(OsStr::from_bytes(&target), path);
        }
        let mut file = File::create_new(path)?;
        io::copy(content, &mut file)?;
        file.set_permissions(Permissions::from_mode(mode))
    }

    /// Sees to it that there is a directory at `path` in which this process can write.
    fn open_up(&mut self, path: &Path) -> io::Result<()> {
        if !is_directory(path) {
            self.remove(path)?;
            return fs::create_dir(path);
        }
        let mode = path.metadata()?.permissions().mode();
        if mode & 0o700 != 0o700 {
            self.modes.entry(path.to_owned()).or_insert(mode);
            fs::set_permissions(path, Permissions::from_mode(mode | 0o700))?;
        }
        Ok(())
    }

    fn remove(&mut self, path: &Path) -> io::Result<()> {
        self.modes.remove(path);
        files::unless_absent(if is_directory(path) {
            fs::remove_dir_all(path)
        } else {
            fs::remove_file(path)
        })
    }

    fn set_modes(&self) -> io::Result<()> {
        let mut directories = self.modes.iter().rev().filter(|(path, _)| is_directory(path));
        directories.try_for_each(|(path, mode)| fs::set_permissions(path, Permissions::from_mode(*mode)))
    }
}

fn is_directory(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|status| status.is_dir())
}
