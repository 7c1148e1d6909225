//! Which changes a job allows. Pure: `hide` beats `pin` beats `write`.

use super::pattern::{self, Patterns};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use writ_protocol::Refusal;
use writ_protocol::job::{Job, Workspace};
use writ_protocol::rules::GIT_CONTROLS;

pub const GIT: &str = ".git";
const HEAD: &str = "HEAD";
/// The extension that a merge adds to a draft's version of a path, when the owner's version takes that path.
pub const KEPT_ASIDE: &str = "draft-conflict";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Link,
    Directory,
}

/// Why a change is not committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denial {
    Hidden,
    Pinned,
    PinnedExisting,
    Cache,
    OutsideWrite,
    Git,
    GitControl,
    GitProgram,
    GitUnread,
    GitHead,
    JobFile,
    LinkLeaves,
    Special,
    SetId,
    NotOwners,
    InTheWay,
    TooDeep,
}

impl Denial {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Hidden => "it is hidden",
            Self::Pinned => "it is pinned",
            Self::PinnedExisting => "it is pinned as it was reviewed, so additions belong in a new file",
            Self::Cache => "it is in a cache, which is never committed",
            Self::OutsideWrite => writ_protocol::receipt::Discarded::OUTSIDE_WRITE,
            Self::Git => "it is under .git, and no `write` pattern names .git",
            Self::GitControl => "git's hooks and config need a `write` pattern of their own",
            Self::GitProgram => {
                "git's config has git run it, so like hooks it needs a `write` pattern that names it"
            }
            Self::GitUnread => "it is in a repository whose config cannot be read, so git may run it",
            Self::GitHead => {
                "a file named HEAD can make its directory a git repository, so `write` must name it"
            }
            Self::JobFile => "it is the job file, and no `write` pattern names it",
            Self::LinkLeaves => "it is a link that could lead out of the workspace, or to a hidden file",
            Self::Special => "it is not a file, a directory or a link",
            Self::SetId => "its set-id bits were dropped",
            Self::NotOwners => "the workspace's owner could not have made this change",
            Self::InTheWay => "something that must stay is in its way",
            Self::TooDeep => "its path is too long or too deep",
        }
    }
}

/// The rules that hold for every step of a job.
#[derive(Clone, Debug)]
pub struct Scope {
    pub hide: Patterns,
    pub pin: Patterns,
    caches: Vec<PathBuf>,
    job_file: Option<PathBuf>,
    /// A version that was kept aside is then judged as its original, so that the agent can clear it away.
    pub is_of_a_candidate: bool,
}

impl Scope {
    pub fn new(job: &Job, workspace: &Workspace) -> Result<Self, Refusal> {
        let inside = |path: &String| match Path::new(path) {
            path if path.is_relative() => Some(path.to_owned()),
            path => path.strip_prefix(&workspace.root.path).ok().map(Path::to_owned),
        };
        let reaching_in = job.hide.iter().flat_map(|hidden| pattern::beneath(hidden, &workspace.root.path));
        Ok(Self {
            hide: Patterns::new(workspace.hide.iter().cloned().chain(reaching_in))?,
            pin: Patterns::of_pins(&workspace.pin)?,
            caches: job.cache.iter().filter_map(inside).collect(),
            job_file: job.source.as_ref().and_then(inside),
            is_of_a_candidate: false,
        })
    }

    pub fn is_cache(&self, path: &Path) -> bool {
        self.caches.iter().any(|cache| path.starts_with(cache))
    }

    /// Those inside the workspace.
    pub fn caches(&self) -> &[PathBuf] {
        &self.caches
    }

    /// Whether a draft is made without this path. What is beneath such a path is never asked about.
    pub fn is_left_out(&self, path: &Path, is_dir: bool) -> bool {
        self.hide.matches(path, is_dir) || self.is_cache(path)
    }

    /// Whether the sandbox makes this directory in order to mount a cache beneath it.
    pub fn leads_to_cache(&self, path: &Path) -> bool {
        self.caches.iter().any(|cache| cache.starts_with(path))
    }

    /// Whether a step with these `write` patterns may make, change or remove a `kind` at `path`.
    pub fn allows(&self, write: &Patterns, path: &Path, kind: Kind) -> Result<(), Denial> {
        if self.is_of_a_candidate && is_aside(path) {
            return self.allows(write, &original_path(path), kind);
        }
        let is_dir = kind == Kind::Directory;
        let named = |word: &OsStr| write.covers_naming(path, is_dir, word);
        let unnamed = |place: &PathBuf| path.starts_with(place) && !place.file_name().is_some_and(named);
        let git = in_git(path);
        Err(if self.hide.covers(path, is_dir) {
            Denial::Hidden
        } else if self.is_cache(path) {
            Denial::Cache
        } else if self.pin.lists(path) {
            Denial::PinnedExisting
        } else if self.pin.covers(path, is_dir)
            && (git.is_none() || self.pin.covers_naming(path, is_dir, GIT.as_ref()))
        {
            Denial::Pinned
        } else if !write.covers(path, is_dir) {
            Denial::OutsideWrite
        } else if git.is_some() && !named(GIT.as_ref()) {
            Denial::Git
        } else if git.is_some_and(|inside| !git_allows(write, path, inside, kind)) {
            Denial::GitControl
        } else if git.is_none() && !is_dir && path.ends_with(HEAD) && !named(HEAD.as_ref()) {
            Denial::GitHead
        } else if self.job_file.iter().any(unnamed) {
            Denial::JobFile
        } else {
            return Ok(());
        })
    }
}

/// Whether a path is, or is inside, a version that was kept aside.
pub fn is_aside(path: &Path) -> bool {
    path.ancestors().any(|path| path.extension().is_some_and(|extension| extension == KEPT_ASIDE))
}

/// The path that a version which was kept aside is of. Any other path is given back as it is.
pub fn original_path(path: &Path) -> PathBuf {
    let names = path.iter().map(Path::new);
    names.map(|name| if is_aside(name) { name.with_extension("") } else { name.to_owned() }).collect()
}

/// Case is ignored, as some filesystems do.
pub fn is_git(name: &OsStr) -> bool {
    name.eq_ignore_ascii_case(GIT)
}

/// The part of `path` beneath its first `.git`.
fn in_git(path: &Path) -> Option<&Path> {
    let mut names = path.iter();
    names.find(|name| is_git(name)).map(|_| names.as_path())
}

/// Hooks and config run code outside any sandbox, and so does whatever tells git where they are.
fn git_allows(write: &Patterns, path: &Path, inside: &Path, kind: Kind) -> bool {
    let names: Vec<&OsStr> = inside.iter().collect();
    let names = match names.as_slice() {
        [first, _, rest @ ..] if *first == "worktrees" => rest,
        all => all,
    };
    // A branch may be called `config`.
    let is_ref = names.first().is_some_and(|first| *first == "refs" || *first == "logs");
    let control = names.iter().find(|name| GIT_CONTROLS.iter().any(|word| name.eq_ignore_ascii_case(word)));
    match control.filter(|_| !is_ref) {
        Some(word) => write.covers_naming_all(path, kind == Kind::Directory, &[GIT.as_ref(), word]),
        // A `.git` file, or a link in `.git`, can put any config in place.
        None if kind == Kind::Link || (kind == Kind::File && path.file_name().is_some_and(is_git)) => {
            write.covers_naming_all(&path.join("config"), false, &[GIT.as_ref(), "config".as_ref()])
        }
        None => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use writ_protocol::job::Pin;

    fn judge(write: &str, path: &str, kind: Kind) -> Result<(), Denial> {
        let mut workspace = Workspace { hide: vec!["**/.env".into()], ..Workspace::default() };
        workspace.root.path = "/w".into();
        workspace.pin = vec![Pin::of_all("tests/**".into())];
        let job = Job { source: Some("/w/writ.toml".into()), cache: vec!["target".into()], ..Job::default() };
        let scope = Scope::new(&job, &workspace).unwrap();
        scope.allows(&Patterns::new(write.split(' ')).unwrap(), Path::new(path), kind)
    }

    #[test]
    fn hide_beats_pin_beats_write() {
        let cases = [
            ("**", "tests/.env", Err(Denial::Hidden)),
            ("tests/a", "tests/a", Err(Denial::Pinned)),
            ("target/**", "target/a", Err(Denial::Cache)),
            ("src/**", "README", Err(Denial::OutsideWrite)),
            ("*.toml", "writ.toml", Err(Denial::JobFile)),
            ("writ.toml", "writ.toml", Ok(())),
            ("**", "target2/.gitignore", Ok(())),
        ];
        for (write, path, expected) in cases {
            assert_eq!(judge(write, path, Kind::File), expected, "{write} on {path}");
        }
    }

    #[test]
    fn git_needs_naming_and_its_hooks_and_config_need_their_own_pattern() {
        let control = Err(Denial::GitControl);
        let cases = [
            ("** .git*", ".git/index", Err(Denial::Git)),
            ("** .git/**", "vendor/x/.git/index", Err(Denial::Git)),
            ("**", "a/.GIT/config", Err(Denial::Git)),
            (".git/**", ".git/index", Ok(())),
            (".git/**", ".git/refs/heads/config", Ok(())),
            (".git/**", ".git/worktrees/w/logs/hooks", Ok(())),
            (".git/** hooks/**", ".git/hooks/pre-commit", control),
            (".git/** **/config", ".git/config", control),
            (".git/**", ".git/rebase-merge/git-rebase-todo", control),
            ("src/**", "src/HEAD", Err(Denial::GitHead)),
            ("**/HEAD", "fixture/HEAD", Ok(())),
            (".git/**", ".git/commondir", control),
            (".git/**", ".git/modules/refs/hooks/post-merge", control),
            (".git/**", ".git/worktrees/w/config.worktree", control),
            (".git/**", ".git/objects/info/alternates", control),
            ("**/.git", "sub/.git", control),
            (".git/hooks/**", ".git/hooks/pre-commit", Ok(())),
            (".git/{config,index}", ".git/config", Ok(())),
        ];
        for (write, path, expected) in cases {
            assert_eq!(judge(write, path, Kind::File), expected, "{write} on {path}");
        }
        assert_eq!(judge(".git/**", ".git/modules", Kind::Link), control);
    }
}
