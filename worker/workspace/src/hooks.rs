//! The places in a workspace from which git takes hooks or config, which run code outside any sandbox.
//!
//! The rules for what is under a `.git` are in `scope`. These are the places that a repository's own
//! settings and links add to those.

use super::links;
use super::pattern::Patterns;
use super::scope::{Denial, GIT, Kind, is_git};
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use writ_protocol::job::Workspace;

/// How many names of a directory of hooks are looked at.
pub const MAX_HOOKS: usize = 200;
/// How many of a repository's config files are read. Includes can go round in a circle.
const MAX_CONFIGS: usize = 32;

/// A workspace, in which what is under `.git/` is a linked worktree's main repository.
pub trait Files {
    fn exists(&self, path: &Path) -> bool;
    fn link(&self, path: &Path) -> Option<PathBuf>;
    fn text(&self, path: &Path) -> Option<String>;
    /// At most [`MAX_HOOKS`].
    fn names(&self, path: &Path) -> Vec<OsString>;
}

/// Judges paths by each repository that they lie in.
pub struct Guard<'a> {
    workspace: &'a Workspace,
    /// For each directory above the last path, from the top.
    above: RefCell<Vec<(PathBuf, Places)>>,
}

impl<'a> Guard<'a> {
    pub fn new(workspace: &'a Workspace) -> Self {
        Self { workspace, above: RefCell::default() }
    }

    pub fn allows(&self, files: &dyn Files, write: &Patterns, path: &Path, kind: Kind) -> Result<(), Denial> {
        let mut above = self.above.borrow_mut();
        let kept = above.iter().take_while(|(top, _)| path != top && path.starts_with(top)).count();
        above.truncate(kept);
        let tops: Vec<_> = path.ancestors().skip(1).collect();
        for top in tops.into_iter().rev().skip(kept) {
            above.push((top.to_owned(), Places::of(self.workspace, top, files)));
        }
        if above.iter().all(|(_, it)| it.allow(write, path, kind)) { Ok(()) } else { Err(Denial::GitControl) }
    }
}

/// Those of one repository.
#[derive(Default)]
pub struct Places {
    /// A pattern must name one to change it, or anything in it. Links on the way to them are among these.
    pub guarded: BTreeSet<PathBuf>,
    /// The other names on the way. A link at one would lead git elsewhere.
    way: BTreeSet<PathBuf>,
}

impl Places {
    /// None unless a repository has its files in `top`.
    pub fn of(workspace: &Workspace, top: &Path, files: &dyn Files) -> Self {
        if top.iter().any(is_git) {
            return Self::default();
        }
        let (root, main) = (workspace.root.path.as_ref(), workspace.git.as_ref().map(|it| it.path.as_ref()));
        let (search, has) =
            (Search { root, main, files, found: RefCell::default() }, |it| files.exists(&top.join(it)));
        if has(GIT) {
            search.checkout(top);
        } else if has("HEAD") && has("objects") {
            search.repository(top, top, top);
        }
        let Self { guarded, mut way } = search.found.into_inner();
        way.retain(|name| !guarded.iter().any(|it| name.starts_with(it)));
        let is_topmost = |place: &&PathBuf| !place.ancestors().skip(1).any(|it| guarded.contains(it));
        Self { guarded: guarded.iter().filter(is_topmost).cloned().collect(), way }
    }

    fn allow(&self, write: &Patterns, path: &Path, kind: Kind) -> bool {
        let named = |word: &OsStr| write.covers_naming(path, kind == Kind::Directory, word);
        let unnamed = |place: &PathBuf| path.starts_with(place) && !place.file_name().is_some_and(named);
        !(self.guarded.iter().any(unnamed) || (kind == Kind::Link && self.way.contains(path)))
    }
}

struct Search<'a> {
    root: &'a Path,
    /// For a linked worktree, the git directory that `.git/` stands for.
    main: Option<&'a Path>,
    files: &'a dyn Files,
    found: RefCell<Places>,
}

impl Search<'_> {
    fn checkout(&self, top: &Path) {
        let dot_git = top.join(GIT);
        let pointer = self.text(&dot_git);
        let pointer = pointer.strip_prefix("gitdir:").map(|it| top.join(it.trim()));
        let (own, common) = match pointer {
            Some(own) if self.main.is_some() && top.as_os_str().is_empty() => {
                (dot_git.join("worktrees").join(own.file_name().unwrap_or_default()), dot_git)
            }
            Some(own) => {
                let own = self.in_main(&own).unwrap_or(own);
                (own.clone(), own.join(self.text(&own.join("commondir")).trim()))
            }
            None => (dot_git.clone(), dot_git),
        };
        for directory in [&own, &common].into_iter().filter_map(|it| self.follow(it)) {
            // Under a `.git`, steps may be allowed to commit.
            if !directory.iter().any(is_git) {
                self.guard(&directory);
            }
        }
        self.repository(top, &own, &common);
    }

    /// A linked worktree's submodules keep their git directories in the main repository's.
    fn in_main(&self, path: &Path) -> Option<PathBuf> {
        let whole = links::resolve("/".as_ref(), &self.root.join(path), &|_| None)?;
        Some(Path::new(GIT).join(Path::new("/").join(whole).strip_prefix(self.main?).ok()?))
    }

    /// Hooks run in `top`. The other two are its git directories, which differ only in a linked worktree.
    fn repository(&self, top: &Path, own: &Path, common: &Path) {
        let mut hooks = vec![common.join("hooks")];
        let mut configs = vec![common.join("config"), own.join("config.worktree")];
        for at in 0..MAX_CONFIGS {
            let Some(file) = configs.get(at).cloned() else { break };
            let text = self.guard(&file).and_then(|it| self.files.text(&it)).unwrap_or_default();
            hooks.extend(settings(&text, "hookspath").flat_map(|it| self.meanings(top, it)));
            let beside = file.parent().unwrap_or(top);
            configs.extend(settings(&text, "path").flat_map(|it| self.meanings(beside, it)));
        }
        for directory in hooks.iter().filter_map(|it| self.guard(it)) {
            let each = self.files.names(&directory).into_iter().map(|name| directory.join(name));
            each.filter(|it| it.extension().is_none_or(|it| it != "sample"))
                .for_each(|it| drop(self.guard(&it)));
        }
    }

    /// `~` is the home of whoever runs git, so it is taken for each directory that holds the workspace.
    fn meanings(&self, from: &Path, setting: &str) -> Vec<PathBuf> {
        let Some((_, in_home)) = setting.split_once('/').filter(|_| setting.starts_with('~')) else {
            return vec![from.join(setting)];
        };
        self.root.ancestors().map(|home| home.join(in_home)).filter(|it| it.starts_with(self.root)).collect()
    }

    fn text(&self, path: &Path) -> String {
        self.follow(path).and_then(|it| self.files.text(&it)).unwrap_or_default()
    }

    fn guard(&self, path: &Path) -> Option<PathBuf> {
        let real = self.follow(path)?;
        self.found.borrow_mut().guarded.extend(real.file_name().map(|_| real.clone()));
        Some(real)
    }

    /// Notes the way, also if it leads out of the workspace.
    fn follow(&self, path: &Path) -> Option<PathBuf> {
        links::resolve(self.root, path, &|name| {
            let (link, mut found) = (self.files.link(name), self.found.borrow_mut());
            if !name.iter().any(is_git) {
                if link.is_some() { &mut found.guarded } else { &mut found.way }.insert(name.to_owned());
            }
            link
        })
    }
}

/// The values of a key, in whatever section.
fn settings<'a>(config: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
    let value = move |line: &'a str| {
        let (key, value) = line.split_once('=')?;
        let value = match value.trim().strip_prefix('"') {
            Some(quoted) => quoted.split('"').next(),
            None => value.split(['#', ';']).next().map(str::trim),
        };
        value.filter(|_| key.rsplit(']').next().is_some_and(|it| it.trim().eq_ignore_ascii_case(name)))
    };
    config.lines().filter_map(value).filter(|it| !it.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each path with a link's `-> target`, or a file's text.
    struct Listed(&'static [(&'static str, &'static str)]);

    impl Listed {
        fn get(&self, path: &Path) -> Option<&str> {
            self.0.iter().find(|it| path == Path::new(it.0)).map(|it| it.1)
        }
    }

    impl Files for Listed {
        fn exists(&self, path: &Path) -> bool {
            self.0.iter().any(|it| Path::new(it.0).starts_with(path))
        }

        fn link(&self, path: &Path) -> Option<PathBuf> {
            self.get(path)?.strip_prefix("-> ").map(Into::into)
        }

        fn text(&self, path: &Path) -> Option<String> {
            self.get(path).map(Into::into)
        }

        fn names(&self, path: &Path) -> Vec<OsString> {
            let inside = self.0.iter().map(|it| Path::new(it.0)).filter(|it| it.parent() == Some(path));
            inside.filter_map(Path::file_name).map(Into::into).collect()
        }
    }

    const FILES: Listed = Listed(&[
        (".git/config", "[core]\n\thooksPath = .husky/_ # ours\n[include]\npath = \"../shared\"\n"),
        (".git/config.worktree", "[core] hookspath = via/hooks\nhooksPath = away\nhooksPath = .git/mine"),
        (".git/hooks", "-> ../hooks"),
        ("hooks/pre-push", "-> ../bin/lint"),
        ("shared", "[core]\nhooksPath = a/../included\n[include]\npath = shared\n"),
        ("via", "-> tools"),
        ("away", "-> /usr/share/hooks"),
        ("vendor/lib/.git", "gitdir: ../../.git/modules/lib\n"),
        (".git/modules/lib/config", "[core]\nhooksPath = scripts\n"),
        ("trees/side/.git", "gitdir: /w/.git/worktrees/side\n"),
        (".git/worktrees/side/commondir", "../..\n"),
        ("remote/HEAD", ""),
        ("remote/objects/pack", ""),
        ("remote/config", "hooksPath = ~/w/remote/mine"),
    ]);

    fn allowed(write: &str, paths: &[(&str, Kind)]) -> Vec<bool> {
        let mut workspace = Workspace::default();
        workspace.root.path = "/w".into();
        let (guard, write) = (Guard::new(&workspace), Patterns::new(write.split(' ')).unwrap());
        paths.iter().map(|(path, kind)| guard.allows(&FILES, &write, path.as_ref(), *kind).is_ok()).collect()
    }

    #[test]
    fn each_place_that_a_repository_names_needs_a_pattern_that_names_it() {
        for (path, naming) in [
            (".husky/_/pre-commit", ".husky/_/**"),
            ("hooks/pre-commit", "hooks/*"),
            ("bin/lint", "bin/lint"),
            ("shared", "shared"),
            ("included/pre-commit", "included/**"),
            ("tools/hooks/pre-commit", "**/hooks/**"),
            ("via", "via"),
            ("away/pre-commit", "away/**"),
            (".git/mine/pre-commit", ".git/mine/**"),
            ("vendor/lib/scripts/pre-commit", "vendor/lib/scripts/**"),
            ("trees/side/.husky/_/pre-commit", "**/_/*"),
            ("remote/hooks/post-receive", "remote/hooks/*"),
            ("remote/config", "remote/config"),
            ("remote/mine/post-receive", "remote/mine/*"),
        ] {
            let path = [(path, Kind::File)];
            assert_eq!([allowed("** .git/**", &path), allowed(naming, &path)], [[false], [true]], "{path:?}");
        }
        let free = [
            ".husky/pre-commit",
            "bin/other",
            "scripts/x",
            "vendor/lib/x",
            ".git/modules/lib/index",
            "remote/x",
        ];
        assert_eq!(allowed("** .git/**", &free.map(|it| (it, Kind::File))), [true; 6]);
    }

    #[test]
    fn a_linked_worktrees_submodule_is_read_through_the_main_repository() {
        let files = Listed(&[
            ("lib/.git", "gitdir: ../../main/.git/worktrees/w/modules/lib"),
            (".git/worktrees/w/modules/lib/config", "hooksPath = scripts"),
        ]);
        let mut workspace = Workspace::default();
        workspace.root.path = "/w".into();
        workspace.git.insert(Default::default()).path = "/main/.git".into();
        assert!(Places::of(&workspace, "lib".as_ref(), &files).guarded.contains(Path::new("lib/scripts")));
    }

    #[test]
    fn no_link_can_be_put_on_the_way_to_one() {
        for path in [".husky", "a", "tools", "bin", "trees/side/.husky"] {
            let kinds = [Kind::Link, Kind::Directory].map(|kind| (path, kind));
            assert_eq!(allowed(&format!("** {path}"), &kinds), [false, true], "{path}");
        }
        assert_eq!(
            allowed("** hooks/*", &[("other", Kind::Link), ("hooks/pre-push", Kind::Link)]),
            [true; 2]
        );
    }

    #[test]
    fn one_repository_does_not_judge_the_paths_of_the_next() {
        let paths = ["vendor/lib/scripts/x", "vendor/lib2/scripts/x", "vendor/lib", "vendor/lib/scripts/y"];
        assert_eq!(allowed("**", &paths.map(|it| (it, Kind::File))), [false, true, true, false]);
    }
}
