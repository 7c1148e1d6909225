//! Whose `~` and whose `PATH` a job is resolved with.

use nix::unistd::{Uid, User, geteuid};
use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use writ_workspace::git;

pub struct Person {
    pub home: String,
    pub path: Vec<PathBuf>,
    /// The variables that tell this person's git where its config is.
    pub git_env: BTreeMap<String, String>,
    is_under_sudo: bool,
}

impl Person {
    /// Who typed the command. `sudoer` is their uid if sudo made this process root.
    pub fn current(sudoer: Option<u32>) -> Self {
        let variable = |name| env::var_os(name).map(PathBuf::from);
        let home = match sudoer {
            Some(uid) => account_home(uid).or_else(|| variable("SUDO_HOME")).or_else(|| variable("HOME")),
            None => variable("HOME")
                .filter(|home| home.is_absolute())
                .or_else(|| account_home(geteuid().as_raw())),
        };
        let path = env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .filter(|directory| directory.is_absolute())
            .collect();
        let mut person = Self { is_under_sudo: sudoer.is_some(), ..Self::new(home, path) };
        for name in git::VARIABLES {
            if let Ok(path) = env::var(name)
                && path.starts_with('/')
            {
                person.git_env.insert(name.to_owned(), path);
            }
        }
        person
    }

    /// The author of a proposal. Nothing of the operator's enters, so each operator gets the same job.
    pub fn agent(uid: u32) -> Self {
        Self::new(account_home(uid), Vec::new())
    }

    fn new(home: Option<PathBuf>, path: Vec<PathBuf>) -> Self {
        let home = home
            .filter(|home| home.is_absolute())
            .and_then(|home| super::real(&home).ok())
            .filter(|home| home != "/");
        Self {
            home: home.unwrap_or_else(|| "/home/writ".to_owned()),
            path,
            git_env: BTreeMap::new(),
            is_under_sudo: false,
        }
    }

    /// `text`, with the home directory for a leading `~`.
    pub fn expand(&self, text: &str) -> String {
        match text.strip_prefix('~') {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => format!("{}{rest}", self.home),
            _ => text.to_owned(),
        }
    }

    /// The reverse, for a path that goes into a job file.
    pub fn shorten(&self, path: &Path) -> String {
        let path =
            path.strip_prefix(&self.home).map_or_else(|_| path.to_owned(), |rest| Path::new("~").join(rest));
        path.to_string_lossy().into_owned()
    }

    /// Where this person's programs are: their `PATH`, then the usual homes of toolchains, which sudo
    /// takes off it. Under sudo those come first, as they do in the person's own shell.
    pub fn toolchains(&self) -> Vec<PathBuf> {
        let home = Path::new(&self.home);
        let usual =
            [".cargo/bin", ".pyenv/shims", ".local/bin", "go/bin"].map(|directory| home.join(directory));
        let usual = usual.into_iter().chain(nvm(home)).chain([PathBuf::from("/usr/local/go/bin")]);
        let path = self.path.iter().cloned();
        if self.is_under_sudo { usual.chain(path).collect() } else { path.chain(usual).collect() }
    }
}

fn account_home(uid: u32) -> Option<PathBuf> {
    Some(User::from_uid(Uid::from_raw(uid)).ok()??.dir)
}

/// The programs of nvm's default Node, or else of its newest.
fn nvm(home: &Path) -> Option<PathBuf> {
    let default = super::read_small(&home.join(".nvm/alias/default")).unwrap_or_default();
    let numbers = |name: &str| {
        name.trim().trim_start_matches('v').split('.').map_while(|number| number.parse().ok()).collect()
    };
    let default: Vec<u32> = numbers(&default);
    let versions = std::fs::read_dir(home.join(".nvm/versions/node")).ok()?.flatten();
    let best = versions.max_by_key(|entry| {
        let version: Vec<u32> = numbers(&entry.file_name().to_string_lossy());
        (version.starts_with(&default), version)
    });
    Some(best?.path().join("bin"))
}
