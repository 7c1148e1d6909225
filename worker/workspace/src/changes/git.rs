//! Git's own files in a step's view, as the git reader needs them. Nothing here looks inside one.

use super::{ChangeSet, layer};
use crate::folder::{Folder, path_of};
use crate::git::{Files, MAX_INDEX, is_index};
use crate::hooks::Guard;
use crate::scope::{GIT, is_git};
use crate::tree::Tree;
use crate::{conflict, failed};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use writ_protocol::{Code, Digest, Refusal};

/// The most indexes, with their shared parts, that are read from one step's view.
const MAX_WRITTEN: usize = 1000;

/// What the git reader knows that a comparison needs.
pub struct GitFacts<'a> {
    /// Called at most once, and only if `write` allows a change.
    pub find_guard: &'a dyn Fn() -> Result<Rc<Guard>, Refusal>,
    /// The indexes that someone's `git status` rewrote during the step, with what each holds now.
    pub refreshed: BTreeMap<PathBuf, Digest>,
}

#[cfg(test)]
impl GitFacts<'static> {
    pub fn none() -> Self {
        Self { find_guard: &|| Ok(Rc::default()), refreshed: BTreeMap::new() }
    }
}

/// A step's upper layers: the workspace's, and that of a linked worktree's git directory.
#[derive(Debug)]
pub struct Uppers {
    pub(crate) workspace: Folder,
    pub(super) git: Option<Folder>,
}

impl Uppers {
    pub fn open(workspace: &Path, git: Option<&Path>) -> Result<Self, Refusal> {
        let open = |path: &Path| File::open(path).map(|layer| Folder(layer.into())).map_err(failed(path));
        Ok(Self { workspace: open(workspace)?, git: git.map(open).transpose()? })
    }

    /// The layer that holds `path`, and the path there.
    pub(crate) fn locate<'a>(&self, path: &'a Path) -> (&Folder, &'a Path) {
        match (&self.git, path.strip_prefix(GIT)) {
            (Some(git), Ok(inside)) => (git, inside),
            _ => (&self.workspace, path),
        }
    }

    /// Adds the index at `path` if the step wrote it, with the shared indexes that it wrote beside it.
    pub fn add_index(&self, tree: &Tree, path: &Path, files: &mut Files) -> Result<(), Refusal> {
        if !self.add(tree, path, files)? {
            return Ok(());
        }
        let directory = path.parent().unwrap_or(path);
        let (layer, inside) = self.locate(directory);
        let Some(folder) = layer.folder(inside).map_err(failed(directory))? else { return Ok(()) };
        for entry in folder.names().map_err(failed(directory))? {
            let (name, _) = entry.map_err(failed(directory))?;
            if name.as_bytes().starts_with(b"sharedindex.") {
                self.add(tree, &directory.join(name), files)?;
            }
        }
        Ok(())
    }

    /// Says whether the step wrote a file at `path`.
    fn add(&self, tree: &Tree, path: &Path, files: &mut Files) -> Result<bool, Refusal> {
        let (layer, inside) = self.locate(path);
        let Some((file, status)) = layer.file(inside).map_err(failed(path))? else { return Ok(false) };
        if files.len() >= MAX_WRITTEN {
            let message = format!("The step wrote more than {MAX_WRITTEN} of git's indexes.");
            return Err(Refusal::new(Code::LimitReached, message, "Change fewer repositories in one step."));
        }
        let held: usize = files.values().map(Vec::len).sum();
        if status.size.saturating_add(held as u64) > MAX_INDEX {
            return Err(failed(path)(io::Error::from(io::ErrorKind::FileTooLarge)));
        }
        let base = Path::new(if inside == path { "" } else { GIT });
        let file = match layer::find_content(layer, base, inside, &file).map_err(failed(path))? {
            Some(source) => tree.open_file(&source).ok_or_else(|| conflict([source.as_path()]))?,
            None => file,
        };
        let mut content = Vec::new();
        file.take(status.size).read_to_end(&mut content).map_err(failed(path))?;
        files.insert(path.to_owned(), content);
        Ok(true)
    }

    /// Gives a file that the step wrote other content.
    pub fn rewrite(&self, path: &Path, content: &[u8]) -> Result<(), Refusal> {
        let (layer, inside) = self.locate(path);
        let Some((file, _)) = layer.file(inside).map_err(failed(path))? else { return Ok(()) };
        std::fs::write(path_of(&file), content).map_err(failed(path))
    }
}

impl ChangeSet {
    /// The paths under a `.git` that the commit changes, less its objects.
    pub fn git_paths(&self) -> Vec<PathBuf> {
        let is_object = |path: &Path| path.ancestors().any(|above| above.ends_with(".git/objects"));
        let changed =
            self.entries.iter().filter(|entry| entry.before != entry.after).map(|entry| &entry.path);
        changed.filter(|path| path.iter().any(is_git) && !is_object(path)).cloned().collect()
    }

    /// The indexes that the step wrote. One that is discarded still says what the new HEAD tracks.
    pub fn written_indexes(&self, tree: &Tree) -> Result<Files, Refusal> {
        let (mut files, committed) = (Files::new(), self.entries.iter().map(|entry| &entry.path));
        let Some(uppers) = &self.uppers else { return Ok(files) };
        for path in committed.chain(self.lost.iter().flatten()).filter(|path| is_index(path)) {
            uppers.add_index(tree, path, &mut files)?;
        }
        Ok(files)
    }
}
