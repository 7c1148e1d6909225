//! Stores: a directory of plans for each job and workspace.
//!
//! A helper writes the plans, so what they say decides nothing here. Beside them is a record that only root can
//! write, which says whose file access, and to which directories, a helper gets for work on that store.

use crate::helpers::Owner;
use crate::inspect::entries;
use crate::launcher::Paths;
use crate::terms::Job;
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use writ_core::directory::Directory;
use writ_core::{Digest, files, random, text};

const FORMAT: u32 = 1;
const RECORD: &str = "store.json";
const PLANS: &str = "plans";
/// A file that is there once the job has had a step with `user` in a workspace of root's.
const ROOT_ACCESS: &str = "root-access";

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Store {
    format: u32,
    job: String,
    /// The workspace, and then a linked worktree's git directory.
    pub directories: Vec<String>,
    pub uid: u32,
    #[serde(skip)]
    path: PathBuf,
}

impl Store {
    /// Makes it durably, unless it is there. A workspace that is made afresh at its path keeps its store.
    pub fn open(
        paths: &Paths,
        job: &str,
        workspace: &Directory,
        git: Option<&Directory>,
    ) -> io::Result<Self> {
        let directories =
            std::iter::once(workspace).chain(git).map(|directory| directory.path.clone()).collect();
        let mut store = Self {
            format: FORMAT,
            job: job.to_owned(),
            directories,
            uid: workspace.uid,
            path: PathBuf::new(),
        };
        store.path = paths.stores().join(format!("{}-{}", Self::prefix(job), Digest::of_json(&store).hex()));
        if !store.path.exists() {
            let new = paths.stores().join(random::id('n'));
            fs::create_dir_all(&new)?;
            let own = rustix::process::geteuid();
            crate::disk::own_directory(
                &new.join(PLANS),
                0o700,
                (if own.is_root() { store.uid } else { own.as_raw() }, None),
            )?;
            fs::write(new.join(RECORD), text::json(&store))?;
            sync(&[&new.join(RECORD), &new.join(PLANS), &new])?;
            // Another session of the job may have been first.
            fs::rename(&new, &store.path)
                .or_else(|error| if store.path.exists() { Ok(()) } else { Err(error) })?;
            sync(&[&paths.stores(), &paths.private])?;
        }
        Ok(store)
    }

    /// `None` for a job without a workspace.
    pub(crate) fn of_job(paths: &Paths, job: &Job) -> io::Result<Option<Self>> {
        let mut directories = job.directories();
        let Some(workspace) = directories.next() else { return Ok(None) };
        let store = Self::open(paths, &job.id, workspace, directories.next())?;
        if store.uid == 0 && job.users().next().is_some() {
            File::create(store.path.join(ROOT_ACCESS))?;
            sync(&[&store.path])?;
        }
        Ok(Some(store))
    }

    /// The store that holds any of these plans. With `job`, only the stores of that job count.
    pub(crate) fn find(paths: &Paths, plans: &[String], job: Option<&str>) -> io::Result<Option<Self>> {
        let prefix = job.map(Self::prefix).unwrap_or_default();
        let mut stores = entries(&paths.stores());
        stores
            .retain(|path| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&prefix)));
        for name in plans.iter().filter(|name| !name.contains(['/', '.']) && !name.is_empty()) {
            // A helper that was killed leaves its plan under the name that it had while it was being written.
            let names = [name.clone(), format!("{name}.new")];
            let holds = |path: &&PathBuf| {
                names.iter().any(|name| path.join(PLANS).join(name).symlink_metadata().is_ok())
            };
            match stores.iter().filter(holds).collect::<Vec<_>>()[..] {
                [] => {}
                [path] => {
                    let record = files::read_versioned(&path.join(RECORD), FORMAT)?;
                    return Ok(Some(Self { path: path.clone(), ..record }));
                }
                // A helper can make any name in its own store, and must not get to answer for another's plan.
                [one, other, ..] => {
                    return Err(io::Error::other(format!("{one:?} and {other:?} both hold {name}")));
                }
            }
        }
        Ok(None)
    }

    /// How the names of a job's stores begin.
    fn prefix(job: &str) -> String {
        Digest::of(job).hex()
    }

    /// Only while no session is open.
    pub(crate) fn remove_empty_ones(paths: &Paths) {
        for store in entries(&paths.stores()) {
            if fs::remove_dir(store.join(PLANS)).is_ok() || !store.join(PLANS).exists() {
                crate::disk::remove(&store);
            }
        }
    }

    pub fn plans(&self) -> PathBuf {
        self.path.join(PLANS)
    }

    pub(crate) fn owner(&self) -> Owner {
        let found = Directory::identify(&self.directories[0]).ok().filter(|(_, found)| found.uid == self.uid);
        let owner = Owner::of(self.uid, found.map(|(_, found)| found.gid));
        Owner { has_root_access: self.path.join(ROOT_ACCESS).exists(), ..owner }
    }
}

fn sync(paths: &[&Path]) -> io::Result<()> {
    paths.iter().try_for_each(|path| File::open(path)?.sync_all())
}
