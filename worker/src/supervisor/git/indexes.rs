//! Git's indexes around a step: the copies that it sees, and the real ones that others may refresh.

use super::is_plain;
use crate::GitReader;
use crate::git_reader::WALL;
use crate::supervisor::scratch::Prepared;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use writ_jailer::requests::BuildOptions;
use writ_protocol::{Digest, Refusal};
use writ_workspace::git::{self, Files, MAX_INDEX, Question, Stamp, Subject};
use writ_workspace::scope::GIT;
use writ_workspace::{Tree, Uppers};

/// The most indexes that are held open during a step.
const MAX_HELD: usize = 200;

/// The copies of indexes in which git skips hidden files.
pub struct Marked {
    /// For the path of each in the workspace, the number of its view and its path there.
    copies: BTreeMap<PathBuf, (usize, PathBuf)>,
    layers: Prepared,
    /// The paths that were hidden when they were made.
    pub hidden: Vec<PathBuf>,
    pub sources: Vec<Stamp>,
}

/// The content of each such copy, and the files that they were made from.
pub fn marked(reader: &GitReader, hidden: &[PathBuf]) -> Result<(Files, Vec<Stamp>), Refusal> {
    let (answer, files) =
        reader.ask::<()>(&Question::MarkHidden { hidden: git::names(hidden) }, &Files::new())?;
    for path in files.keys() {
        if !is_plain(path) || !path.ends_with("index") || hidden.iter().any(|top| path.starts_with(top)) {
            return Err(WALL.cannot("use its answer")("it names a file that is no index"));
        }
    }
    Ok((files, answer.sources))
}

impl Marked {
    pub fn read(
        reader: &GitReader,
        subject: &Subject,
        tree: &Tree,
        hidden: &[PathBuf],
        scratch: &Path,
    ) -> Result<Self, Refusal> {
        let (files, sources) = marked(reader, hidden)?;
        let (mut copies, layers) = (BTreeMap::new(), Prepared::new(scratch)?);
        for (path, content) in files {
            // One that is a link, or on another mount, is no file that a step's git could replace.
            let Some(real) = tree.open_file(&path) else { continue };
            // Git doubts the entries that are as new as their index, so the copy must keep its time.
            let modified = real.metadata().and_then(|status| status.modified());
            let modified = modified.map_err(WALL.cannot("read the time of an index"))?;
            let (view, inside) = match (&subject.workspace.git, path.strip_prefix(GIT)) {
                (Some(_), Ok(inside)) => (1, inside.to_owned()),
                _ => (0, path.clone()),
            };
            layers.add(&Path::new(&view.to_string()).join(&inside), &content, modified)?;
            copies.insert(path, (view, inside));
        }
        Ok(Self { copies, layers, hidden: hidden.to_vec(), sources })
    }

    pub fn substitute(&self, options: &mut BuildOptions) {
        options.substitutes = self.copies.values().map(|(view, path)| (*view, path.into())).collect();
        options.substitute_layers = self.layers.name.clone();
    }

    /// The marks are for steps alone: the owner's git must go on seeing those files.
    pub fn unmark(&self, reader: &GitReader, tree: &Tree, uppers: &Uppers) -> Result<(), Refusal> {
        let mut written = Files::new();
        for path in self.copies.keys() {
            uppers.add_index(tree, path, &mut written)?;
        }
        if written.is_empty() {
            return Ok(());
        }
        let (_, unmarked) =
            reader.ask::<()>(&Question::UnmarkHidden { hidden: git::names(&self.hidden) }, &written)?;
        for (path, content) in unmarked.iter().filter(|(path, _)| self.copies.contains_key(*path)) {
            uppers.rewrite(path, content)?;
        }
        Ok(())
    }
}

/// The real indexes as they were when a step began. Git replaces an index and never writes into it,
/// so an open file keeps the old content.
#[derive(Default)]
pub struct AtStart(Vec<(PathBuf, File)>);

impl AtStart {
    pub fn hold(tree: &Tree, indexes: &[PathBuf]) -> Self {
        let open = |path: &PathBuf| Some((path.clone(), tree.open_file(path)?));
        Self(indexes.iter().filter(|path| is_plain(path)).filter_map(open).take(MAX_HELD).collect())
    }

    /// Those that have been replaced since by one with the same entries, and the digest of that one.
    pub fn refreshed(self, reader: &GitReader, tree: &Tree) -> BTreeMap<PathBuf, Digest> {
        let inode = |file: &File| file.metadata().ok().map(|status| status.ino());
        let content = |file: File| {
            let mut content = Vec::new();
            file.take(MAX_INDEX).read_to_end(&mut content).ok().map(|_| content)
        };
        let compare = |(path, old): (PathBuf, File)| {
            let new = content(tree.open_file(&path).filter(|new| inode(new) != inode(&old))?)?;
            let digest = Digest::of(&new);
            reader.same_entries(&path, content(old)?, new).then_some((path, digest))
        };
        self.0.into_iter().filter_map(compare).collect()
    }
}
