//! The places in the workspace from which git takes code to run.
//!
//! Every include is followed, whatever its condition, and every value counts, also one that a later one
//! overrides: a step can switch the branch that a condition names.

use crate::commands::{self, Named};
use crate::config::{self, MAX_FILES, Setting};
use crate::disk::{Disk, unreadable};
use crate::repository::{self, Repository};
use crate::shell::UNKNOWN;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use writ_protocol::Refusal;
use writ_workspace::git::{Name, Places};
use writ_workspace::hooks::{GuardedPath, Role};
use writ_workspace::name;
use writ_workspace::scope::{GIT, is_git};

/// For a directory of hooks that cannot be listed, or that is the workspace and so is not guarded whole.
const HOOKS: &str = "applypatch-msg commit-msg fsmonitor-watchman p4-changelist p4-post-changelist p4-pre-submit \
                     p4-prepare-changelist post-applypatch post-checkout post-commit post-index-change post-merge \
                     post-receive post-rewrite post-update pre-applypatch pre-auto-gc pre-commit pre-merge-commit \
                     pre-push pre-rebase pre-receive prepare-commit-msg proc-receive push-to-checkout \
                     reference-transaction sendemail-validate update";
/// Files of a git directory that say where its config is, or which program finishes a rebase or a pick.
const STEERING: [&str; 3] = ["commondir", "rebase-merge/strategy", "sequencer/opts"];
/// The most directories from which one command's paths may start.
const MAX_STARTS: usize = 256;

/// `known` are directories of the workspace in which the parent has seen a `.git` or a `HEAD`.
pub fn find(disk: &Disk, known: &[PathBuf]) -> Result<Places, Refusal> {
    let mut finder = Finder { disk, owners: Vec::new(), places: BTreeSet::new(), indexes: Vec::new() };
    finder.owners = finder.read_configs(disk.subject.all_configs())?;
    // Repositories elsewhere reach the workspace by the absolute paths in the owner's config.
    finder.add_settings(&finder.owners.clone(), &[]);

    for above in disk.root().ancestors().skip(1) {
        let added = finder.add_directory(above);
        // Anyone can put a broken repository in /tmp, and the owner's git would not use it.
        if disk.status(&above.join(GIT)).is_some_and(|status| status.uid() == disk.subject.workspace.root.uid)
        {
            added?;
        }
    }
    finder.add_directory(disk.root())?;
    let mut tops = repository::search(disk);
    tops.extend(known.iter().cloned());
    for top in tops.iter().filter(|top| !top.as_os_str().is_empty()) {
        if let Err(refusal) = finder.add_directory(&disk.root().join(top)) {
            disk.note(format!("No change in {} will be committed. {}", name::quote(top), refusal.message));
            finder.places.insert(GuardedPath { path: top.clone(), role: Role::Unread });
        }
    }

    let Finder { places, indexes, .. } = finder;
    let whole = places.iter().filter(|place| matches!(place.role, Role::Control | Role::Programs));
    let whole: BTreeSet<&Path> = whole.map(|place| place.path.as_path()).collect();
    // Whoever may change a directory of hooks may change all that is in it.
    let is_needed = |place: &&GuardedPath| {
        let mut above = place.path.ancestors().skip(usize::from(place.role != Role::Way));
        place.role == Role::Unread || !above.any(|directory| whole.contains(directory))
    };
    let places = places.iter().filter(is_needed).cloned().collect();
    Ok(Places { places, repositories: tops.into_iter().map(Name).collect(), indexes })
}

struct Finder<'a> {
    disk: &'a Disk<'a>,
    /// The settings of the machine and of the owner, which hold in every repository.
    owners: Vec<Setting>,
    places: BTreeSet<GuardedPath>,
    indexes: Vec<Name>,
}

impl Finder<'_> {
    /// Adds the repository that has its work tree in `top`, and the bare one that `top` may be.
    fn add_directory(&mut self, top: &Path) -> Result<(), Refusal> {
        let disk = self.disk;
        // A `.git` that leads nowhere yet counts too: a step could make what it names.
        let dot_git = disk.resolve(&top.join(GIT));
        if disk.status(&dot_git.real).is_some() || dot_git.links.contains(&top.join(GIT)) {
            let checkout = Repository::checkout(disk, top)?;
            for directory in [&checkout.own, &checkout.common] {
                // Under a `.git`, steps may be allowed to commit.
                if self.follow(directory).is_some_and(|inside| !inside.iter().any(is_git)) {
                    self.guard(directory, Role::Control);
                }
            }
            self.indexes.extend(checkout.own_file(disk, "index").map(Name));
            self.add_with_worktrees(&checkout)?;
        }
        let has = |name: &str| disk.status(&top.join(name)).is_some();
        if has("HEAD") && (has("objects") || has("commondir")) {
            self.add_with_worktrees(&Repository::with_git_directory(disk, top, top.to_owned())?)?;
        } else if has("HEAD") {
            // A step could add what it lacks to be a repository.
            for name in ["hooks", "config", "commondir"] {
                self.guard(&top.join(name), Role::Control);
            }
        }
        Ok(())
    }

    fn add_with_worktrees(&mut self, repository: &Repository) -> Result<(), Refusal> {
        self.add_repository(repository)?;
        for other in repository.worktrees(self.disk)? {
            self.add_repository(&other)?;
        }
        Ok(())
    }

    fn add_repository(&mut self, Repository { top, own, common }: &Repository) -> Result<(), Refusal> {
        for name in STEERING {
            self.guard(&own.join(name), Role::Control);
        }
        self.add_hooks(&common.join("hooks"));
        let mut settings = self.read_configs(vec![common.join("config"), own.join("config.worktree")])?;
        settings.extend(self.owners.iter().cloned());
        // Git runs most things at the top of the work tree, and those for a push in the git directory.
        let mut starts = vec![top.clone(), own.clone()];
        let moved =
            settings.iter().filter(|setting| setting.is("core", "worktree")).filter_map(Setting::path);
        starts.extend(moved.map(|worktree| own.join(worktree)));
        self.add_settings(&settings, &starts);
        Ok(())
    }

    /// Guards these files and all that they include, and returns their settings.
    fn read_configs(&mut self, mut waiting: Vec<PathBuf>) -> Result<Vec<Setting>, Refusal> {
        let (mut settings, mut seen) = (Vec::new(), BTreeSet::new());
        while let Some(file) = waiting.pop() {
            self.guard(&file, Role::Control);
            // An include starts beside the name by which its file was reached, not beside the real file.
            let beside = self.disk.resolve(file.parent().unwrap_or(&file)).real;
            if !seen.insert((beside.clone(), self.disk.resolve(&file).real)) {
                continue;
            }
            if seen.len() > MAX_FILES {
                return Err(unreadable(&file)(format!("it is one of more than {MAX_FILES} included files")));
            }
            for setting in config::read(self.disk, &file)?.into_iter().flat_map(Setting::readings) {
                if let Some(included) = setting.path().filter(|_| setting.is_include()) {
                    waiting.extend(self.meanings(included, std::slice::from_ref(&beside)));
                }
                settings.push(setting);
            }
        }
        Ok(settings)
    }

    /// Relative paths are taken from each of `starts`.
    fn add_settings(&mut self, settings: &[Setting], starts: &[PathBuf]) {
        for setting in settings {
            if let Some(path) = setting.path().filter(|_| setting.is("core", "hookspath")) {
                for directory in self.meanings(path, starts) {
                    self.add_hooks(&directory);
                }
            } else if let Some(path) = setting.path().filter(|_| setting.is("init", "templatedir")) {
                for template in self.meanings(path, starts) {
                    self.add_hooks(&template.join("hooks"));
                    self.guard(&template.join("config"), Role::Control);
                }
            } else if let Some(named) = commands::named_by(setting) {
                self.add_named(&named, starts);
            }
        }
    }

    fn add_hooks(&mut self, directory: &Path) {
        self.guard(directory, Role::Control);
        // Husky's hooks are in a directory named `_`, and each only runs its namesake in the one above.
        if let Some(above) = directory.parent().filter(|_| directory.ends_with("_"))
            && self.disk.resolve(above).real != self.disk.root()
        {
            self.guard(above, Role::Matching { prefix: String::new(), suffix: String::new() });
        }
        let hooks = match self.disk.resolve(directory).real == self.disk.root() {
            true => None,
            false => self.disk.list(directory).ok(),
        };
        let hooks = hooks.unwrap_or_else(|| HOOKS.split(' ').map(|hook| directory.join(hook)).collect());
        // Any of them may be a link to somewhere else.
        for hook in hooks.iter().filter(|hook| hook.extension().is_none_or(|extension| extension != "sample"))
        {
            self.guard(hook, Role::Control);
        }
    }

    fn add_named(&mut self, named: &Named, starts: &[PathBuf]) {
        let mut starts = starts.to_vec();
        for directory in &named.starts {
            starts.extend(self.word_meanings(directory, &starts));
            starts.truncate(MAX_STARTS);
        }
        for (words, role) in [(&named.files, Role::Program), (&named.directories, Role::Programs)] {
            for word in words {
                for path in self.word_meanings(word, &starts) {
                    self.guard(&path, role.clone());
                }
            }
        }
        for pattern in &named.patterns {
            let is_open = |byte: &u8| *byte == UNKNOWN || b"*?[]".contains(byte);
            let unknown = pattern.iter().take_while(|&&byte| byte == UNKNOWN).count();
            let fixed = unknown + pattern[unknown..].iter().take_while(|byte| !is_open(byte)).count();
            let cut =
                pattern[..fixed].iter().rposition(|&byte| byte == b'/').map_or(unknown, |slash| slash + 1);
            let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
            let (prefix, suffix) =
                (text(&pattern[cut..fixed]), text(pattern.rsplit(is_open).next().unwrap_or_default()));
            // `for name in *` is about directories or data far more often than about programs.
            if prefix.is_empty()
                && suffix.is_empty()
                && pattern[unknown..cut].iter().all(|byte| b"./".contains(byte))
            {
                continue;
            }
            for directory in self.word_meanings(&[&pattern[..cut], b"."].concat(), &starts) {
                self.guard(&directory, Role::Matching { prefix: prefix.clone(), suffix: suffix.clone() });
            }
        }
    }

    /// A word that starts with a variable or a command's output, as in `$(git rev-parse --show-toplevel)/x`,
    /// may start at any directory that the command could know.
    fn word_meanings(&self, word: &[u8], starts: &[PathBuf]) -> Vec<PathBuf> {
        let unknown = word.iter().take_while(|&&byte| byte == UNKNOWN).count();
        let rest = &word[unknown..];
        if rest.is_empty() || rest.contains(&UNKNOWN) {
            return Vec::new();
        }
        let rest = Path::new(OsStr::from_bytes(rest));
        if unknown == 0 {
            return self.meanings(rest, starts);
        }
        let rest = rest.strip_prefix("/").unwrap_or(rest);
        starts.iter().map(|start| start.join(rest)).chain(self.in_homes(rest)).collect()
    }

    fn meanings(&self, path: &Path, starts: &[PathBuf]) -> Vec<PathBuf> {
        let mut names = path.iter();
        match names.next() {
            _ if path.is_absolute() => vec![path.to_owned()],
            Some(first) if first.as_bytes().starts_with(b"~") => self.in_homes(names.as_path()),
            _ => starts.iter().map(|start| start.join(path)).collect(),
        }
    }

    /// `~` is the home of whoever runs git: the owner's, or any directory that holds the workspace.
    fn in_homes(&self, path: &Path) -> Vec<PathBuf> {
        let root = self.disk.root();
        let guessed =
            root.ancestors().skip(1).map(|home| home.join(path)).filter(|path| path.starts_with(root));
        self.disk.subject.homes.iter().map(|home| home.0.join(path)).chain(guessed).collect()
    }

    fn guard(&mut self, path: &Path, role: Role) {
        let Some(path) = self.follow(path) else { return };
        if role == Role::Program {
            // Whoever may change a program may make it a link.
            self.places.remove(&GuardedPath { path: path.clone(), role: Role::Way });
        }
        // No pattern could name the workspace itself.
        if path.file_name().is_some() || matches!(role, Role::Matching { .. }) {
            self.places.insert(GuardedPath { path, role });
        }
    }

    /// Where `path` leads, if that is in the workspace. The way there is guarded wherever it leads.
    fn follow(&mut self, path: &Path) -> Option<PathBuf> {
        let resolved = self.disk.resolve(path);
        for (names, role) in [(&resolved.links, Role::Control), (&resolved.way, Role::Way)] {
            let inside = names.iter().filter_map(|name| self.disk.inside(name));
            // Links under a `.git` have a rule of their own.
            let inside = inside.filter(|name| name.file_name().is_some() && !name.iter().any(is_git));
            self.places.extend(inside.map(|path| GuardedPath { path, role: role.clone() }));
        }
        self.disk.inside(&resolved.real)
    }
}
