//! `file.patch`. It works out what each file becomes, and only then changes the view.

use super::change::{READ_AGAIN, decode, encode, expect, taken};
use super::patch::{self, FilePatch, Form};
use super::view::View;
use super::{Params, Report, invalid, twins};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use writ_protocol::{Code, Digest, Refusal};
use writ_workspace::scope::Kind;
use writ_workspace::{name, pattern};

/// How many files the output names.
const MAX_LISTED: usize = 100;

pub fn patch(view: &View<'_>, params: Params<'_>) -> Result<Report, Refusal> {
    let files = patch::parse(params.text("patch")).map_err(|why| {
        invalid(
            format!("The patch cannot be read: {why}."),
            "Send a unified diff: `--- a/PATH`, `+++ b/PATH`, then `@@` hunks.",
        )
    })?;
    if files.len() > 1 && params.optional("expected_digest").is_some() {
        return Err(invalid(
            "`expected_digest` is for a patch of one file.",
            "Leave it out, or split the patch.",
        ));
    }
    let mut draft = Draft::new(view);
    let mut lines = Vec::new();
    for commit in files.chunk_by(|one, next| one.commit == next.commit) {
        draft.begin_commit(commit)?;
        for file in commit {
            lines.push(draft.add(file, params)?);
        }
    }
    if lines.len() > MAX_LISTED {
        lines.truncate(MAX_LISTED);
        lines.push("… and more.\n".to_owned());
    }
    let report = Report::new(lines.concat());
    Ok(match draft.write()?[..] {
        [(_, only)] => report.with_digest(Digest::of(&only.bytes)),
        _ => report,
    })
}

#[derive(Clone)]
struct Content {
    bytes: Vec<u8>,
    mode: u32,
}

/// Files as the patch leaves them. `None` stands for one that is gone.
type Files = BTreeMap<PathBuf, Option<Content>>;

/// The workspace with the patch so far laid over it.
///
/// The parts of a patch take effect in their order, with one exception. Git's renames and copies all
/// start from the files as they were before their commit, so that two files can change places.
struct Draft<'a> {
    view: &'a View<'a>,
    earlier_commits: Files,
    this_commit: Files,
    /// The files that git's renames in this commit have yet to take away.
    leaving: BTreeSet<PathBuf>,
    /// Those of them whose names have gone to other files already.
    succeeded: BTreeSet<PathBuf>,
    /// Removed files whose directories go too once they are empty, as they do with git and patch.
    pruned: Vec<PathBuf>,
}

impl<'a> Draft<'a> {
    fn new(view: &'a View<'a>) -> Self {
        Self {
            view,
            earlier_commits: Files::new(),
            this_commit: Files::new(),
            leaving: BTreeSet::new(),
            succeeded: BTreeSet::new(),
            pruned: Vec::new(),
        }
    }

    fn begin_commit(&mut self, files: &[FilePatch]) -> Result<(), Refusal> {
        self.earlier_commits.append(&mut self.this_commit);
        self.leaving.clear();
        self.succeeded.clear();
        for file in files.iter().filter(|file| is_git_rename(file) && !file.copies) {
            if let (Some(from), to) = file.paths(|_| true)
                && to != Some(from)
            {
                self.leaving.insert(self.view.resolve_parent(from)?);
            }
        }
        Ok(())
    }

    /// Takes in one file's part of the patch, and gives a line that says what it does.
    fn add(&mut self, file: &FilePatch, params: Params<'_>) -> Result<String, Refusal> {
        let view = self.view;
        let (from, to) = file.paths(|given| view.resolve(given).is_ok_and(|path| self.exists(&path)));
        // A link that is deleted or renamed must not take its target with it.
        let in_place = from == to;
        let resolve = |given: &str| if in_place { view.resolve(given) } else { view.resolve_parent(given) };
        let (from, to) = (from.map(resolve).transpose()?, to.map(resolve).transpose()?);
        let removed = from.as_ref().filter(|_| !in_place && !file.copies);
        for path in removed.into_iter().chain(&to) {
            view.allow(path, Kind::File)?;
        }
        let Some(path) = from.as_ref().or(to.as_ref()) else { return Ok(String::new()) };
        expect(view, path, params)?;

        let old = match &from {
            Some(from) if is_git_rename(file) => self.source_of_rename(from, file)?,
            Some(from) => self.current(from)?,
            None => Content { bytes: Vec::new(), mode: 0o644 },
        };
        if let Some(to) = to.as_ref().filter(|to| !in_place && self.exists(to)) {
            let is_free = self.leaving.contains(to) && !self.this_commit.contains_key(to);
            if !is_free || from.as_ref() == Some(to) {
                return Err(taken(to));
            }
            self.succeeded.insert(to.clone());
        }
        let new = changed(path, old, file)?;
        if to.is_none() && !new.bytes.is_empty() && (file.has_hunks() || file.is_verbatim()) {
            return Err(mismatch(path, "it deletes the file, which holds more than the patch shows"));
        }
        if let Some(removed) = removed {
            self.remove(removed, file);
        }
        if let Some(to) = &to {
            self.this_commit.insert(to.clone(), Some(new));
        }

        let name = name::quote(path);
        Ok(match (&from, &to) {
            (None, _) => format!("Created {name}.\n"),
            (Some(_), None) => format!("Deleted {name}.\n"),
            (Some(_), Some(_)) if in_place => format!("Patched {name}.\n"),
            (Some(_), Some(to)) if file.copies => format!("Copied {name} to {}.\n", name::quote(to)),
            (Some(_), Some(to)) => format!("Moved {name} to {}.\n", name::quote(to)),
        })
    }

    fn remove(&mut self, path: &Path, file: &FilePatch) {
        let has_successor = is_git_rename(file) && self.succeeded.remove(path);
        self.leaving.remove(path);
        if !has_successor {
            self.this_commit.insert(path.to_owned(), None);
        }
        if file.form == Form::Git || file.is_verbatim() {
            self.pruned.push(path.to_owned());
        }
    }

    /// A directory does not count, as the patch may yet empty it.
    fn exists(&self, path: &Path) -> bool {
        match self.this_commit.get(path).or(self.earlier_commits.get(path)) {
            Some(known) => known.is_some(),
            None => self.view.at(path).symlink_metadata().is_ok_and(|status| !status.is_dir()),
        }
    }

    fn current(&self, path: &Path) -> Result<Content, Refusal> {
        match self.this_commit.get(path) {
            Some(known) => self.present(path, known.clone()),
            None => self.before_commit(path),
        }
    }

    fn source_of_rename(&self, path: &Path, file: &FilePatch) -> Result<Content, Refusal> {
        if !self.this_commit.contains_key(path) || self.succeeded.contains(path) {
            return self.before_commit(path);
        }
        match self.before_commit(path) {
            Err(refusal) if refusal.code == Code::NotFound => self.current(path),
            Ok(_) if !file.copies => Err(mismatch(
                path,
                "it changes the file and then renames it, which may or may not take the change along",
            )),
            before => before,
        }
    }

    fn before_commit(&self, path: &Path) -> Result<Content, Refusal> {
        if let Some(known) = self.earlier_commits.get(path) {
            return self.present(path, known.clone());
        }
        if self.view.at(path).is_symlink() {
            let message = format!("{} is a link.", name::quote(path));
            return Err(invalid(message, "Use file.move or file.delete on it."));
        }
        let bytes = self.view.read(path)?;
        let mode = self.view.status(path)?.map_or(0o644, |status| status.permissions().mode() & 0o777);
        Ok(Content { bytes, mode })
    }

    fn present(&self, path: &Path, known: Option<Content>) -> Result<Content, Refusal> {
        known.ok_or_else(|| self.view.failed(path)(ErrorKind::NotFound.into()))
    }

    /// Changes the view, and gives the files that it wrote.
    fn write(&mut self) -> Result<Vec<(&Path, &Content)>, Refusal> {
        let view = self.view;
        self.earlier_commits.append(&mut self.this_commit);
        let files = &self.earlier_commits;
        let written: Vec<(&Path, &Content)> =
            files.iter().filter_map(|(path, content)| Some((path.as_path(), content.as_ref()?))).collect();
        let new_names = twins::NewNames::of(view, written.iter().map(|(path, _)| *path));

        for (path, content) in files {
            if content.is_none() && view.at(path).symlink_metadata().is_ok_and(|status| !status.is_dir()) {
                fs::remove_file(view.at(path)).map_err(view.failed(path))?;
            }
        }
        self.prune(&written);
        for (path, content) in &written {
            if view.at(path).is_dir() {
                return Err(taken(path));
            }
            view.write(path, &content.bytes)?;
            if view.status(path)?.is_some_and(|status| status.permissions().mode() & 0o777 != content.mode) {
                let mode = Permissions::from_mode(content.mode);
                fs::set_permissions(view.at(path), mode).map_err(view.failed(path))?;
            }
        }
        new_names.refuse_twins(view)?;
        Ok(written)
    }

    /// Removes the directories that the patch has emptied. One that could hold a hidden file stays, as
    /// its removal would fail the commit, unless a file is to take its place.
    fn prune(&self, written: &[(&Path, &Content)]) {
        let view = self.view;
        let files: BTreeSet<&Path> = written.iter().map(|(path, _)| *path).collect();
        let needed: BTreeSet<&Path> = files.iter().flat_map(|path| pattern::parents(path)).collect();
        for path in &self.pruned {
            for directory in pattern::parents(path) {
                let is_replaced = directory.ancestors().any(|place| files.contains(place));
                let may_go = !needed.contains(directory)
                    && (is_replaced || !view.may_hide_files_in(directory))
                    && view.allow(directory, Kind::Directory).is_ok();
                if !may_go || fs::remove_dir(view.at(directory)).is_err() {
                    break;
                }
            }
        }
    }
}

/// Also true of a copy.
fn is_git_rename(file: &FilePatch) -> bool {
    file.form == Form::Git && file.renames
}

/// A file after the patch's hunks and its change of mode.
fn changed(
    path: &Path,
    Content { mut bytes, mut mode }: Content,
    file: &FilePatch,
) -> Result<Content, Refusal> {
    if file.has_hunks() {
        let (mut text, mut encoding) = decode(path, &bytes)?;
        if file.is_verbatim() || file.expects_bom() {
            encoding = encoding.with_bom_in(&mut text);
        }
        if file.is_verbatim() {
            encoding = encoding.for_verbatim_text();
        }
        let patched = patch::apply(&text, file).map_err(|why| mismatch(path, &(why + encoding.caveat())))?;
        bytes = encode(path, &text, &patched, encoding)?;
    }
    match file.executable {
        Some(true) => mode |= (mode & 0o444) >> 2,
        Some(false) => mode &= !0o111,
        None => {}
    }
    Ok(Content { bytes, mode })
}

fn mismatch(path: &Path, why: &str) -> Refusal {
    Refusal::new(Code::Conflict, format!("The patch does not fit {}: {why}.", name::quote(path)), READ_AGAIN)
}
