//! `file.write`, `file.edit`, `file.move` and `file.delete`.
//! A step that refuses has all its changes to the view thrown away.

use super::encoding::{self, Encoding, Unwritable};
use super::view::View;
use super::{Params, Report, invalid, patch, twins};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use writ_protocol::{Code, Digest, Refusal, text};
use writ_workspace::scope::Kind;
use writ_workspace::{name, node};

pub const READ_AGAIN: &str = "Read the file again, and work from what it holds now.";

pub fn write(view: &View<'_>, params: Params<'_>) -> Result<Report, Refusal> {
    let (path, content) = (view.resolve(params.text("path"))?, params.text("content"));
    view.allow(&path, Kind::File)?;
    expect(view, &path, params)?;
    let old = view.status(&path)?.map(|_| view.open(&path)).transpose()?;
    let new_names = twins::NewNames::of(view, [path.as_path()]);
    view.write(&path, content.as_bytes())?;
    new_names.refuse_twins(view)?;
    let verb = if old.is_some() { "Replaced" } else { "Created" };
    Ok(Report::new(format!("{verb} {}.\n", name::quote(&path))).with_digest(Digest::of(content)))
}

pub fn edit(view: &View<'_>, params: Params<'_>) -> Result<Report, Refusal> {
    let path = view.resolve(params.text("path"))?;
    view.allow(&path, Kind::File)?;
    expect(view, &path, params)?;
    let (text, encoding) = decode(&path, &view.read(&path)?)?;
    let replaced = patch::replace(&text, params.text("old"), params.text("new")).map_err(|why| {
        invalid(format!("In {}, {why}{}.", name::quote(&path), encoding.caveat()), READ_AGAIN)
    })?;
    if encoding.may_split_character(&text, replaced.offset) {
        let message = format!(
            "{} is not UTF-8, and in its encoding `old` may start in the middle of a character.",
            name::quote(&path)
        );
        return Err(invalid(message, "Start `old` at a space, or at the start of its line."));
    }
    let bytes = encode(&path, &text, &replaced.text, encoding)?;
    view.write(&path, &bytes)?;
    let output = format!("Edited {} at line {}.\n", name::quote(&path), replaced.line);
    Ok(Report::new(output).with_digest(Digest::of(bytes)))
}

pub fn rename(view: &View<'_>, params: Params<'_>) -> Result<Report, Refusal> {
    let (from, to) = (view.resolve_parent(params.text("from"))?, view.resolve_parent(params.text("to"))?);
    let sources = view.beneath(&from)?;
    let moved = |path: &Path| -> PathBuf { to.iter().chain(path.iter().skip(from.iter().count())).collect() };
    for (path, kind) in &sources {
        view.allow(&moved(path), *kind)?;
        if *kind == Kind::Link {
            view.allow_link(path, &moved(path))?;
        }
    }
    expect(view, &from, params)?;
    if view.status(&to)?.is_some() {
        return Err(taken(&to));
    }
    if to.starts_with(&from) {
        return Err(invalid(
            format!("{} cannot be moved into itself.", name::quote(&from)),
            "Choose another `to`.",
        ));
    }
    let new_names = twins::NewNames::of(view, [to.as_path()]);
    view.make_parents(&to)?;
    match move_one(&view.at(&from), &view.at(&to)) {
        // Without root, a view cannot rename a directory that it did not make.
        Err(error) if error.kind() == ErrorKind::CrossesDevices => {
            for (path, kind) in &sources {
                let (old, new) = (view.at(path), view.at(&moved(path)));
                let make = || {
                    fs::create_dir(&new)
                        .and_then(|()| fs::set_permissions(&new, old.metadata()?.permissions()))
                };
                (if *kind == Kind::Directory { make() } else { move_one(&old, &new) })
                    .map_err(view.failed(path))?;
            }
            fs::remove_dir_all(view.at(&from)).map_err(view.failed(&from))?;
        }
        renamed => renamed.map_err(view.failed(&from))?,
    }
    new_names.refuse_twins(view)?;
    Ok(Report::new(format!("Moved {} to {}.\n", name::quote(&from), name::quote(&to))))
}

/// A view notes where a moved file's content is. If that path is too long for the note, the file is copied.
fn move_one(old: &Path, new: &Path) -> std::io::Result<()> {
    match fs::rename(old, new) {
        Err(error) if error.kind() == ErrorKind::CrossesDevices && old.symlink_metadata()?.is_file() => {
            fs::copy(old, new)?;
            fs::remove_file(old)
        }
        renamed => renamed,
    }
}

pub fn delete(view: &View<'_>, params: Params<'_>) -> Result<Report, Refusal> {
    let path = view.resolve_parent(params.text("path"))?;
    if view.status(&path)?.is_none() {
        view.allow(&path, Kind::Directory)?;
    }
    let doomed = view.beneath(&path)?;
    expect(view, &path, params)?;
    for (path, kind) in doomed.iter().rev() {
        let remove = if *kind == Kind::Directory { fs::remove_dir } else { fs::remove_file };
        remove(view.at(path)).map_err(view.failed(path))?;
    }
    Ok(Report::new(format!("Deleted {}.\n", name::quote(&path))))
}

/// Holds the file to `expected_digest`, if one was given.
pub fn expect(view: &View<'_>, path: &Path, params: Params<'_>) -> Result<(), Refusal> {
    let Some(expected) = params.optional("expected_digest") else { return Ok(()) };
    let wrong = |why| {
        invalid(format!("`expected_digest` is wrong: {why}."), "Give the `digest` that file.read gave.")
    };
    let expected: Digest = expected.trim().parse().map_err(wrong)?;
    let found = match view.status(path)? {
        None => "does not exist".to_owned(),
        Some(_) => match node::copy(view.open(path)?.0, io::sink()).map_err(view.failed(path))? {
            (_, digest) if digest == expected => return Ok(()),
            _ => "has changed".to_owned(),
        },
    };
    let message = format!("{} {found}: it does not match `expected_digest`.", name::quote(path));
    Err(Refusal::new(Code::Conflict, message, twins::suggest(view, path).unwrap_or(READ_AGAIN.to_owned())))
}

pub fn decode(path: &Path, bytes: &[u8]) -> Result<(String, Encoding), Refusal> {
    encoding::decode(bytes).ok_or_else(|| {
        let message =
            format!("{} is a binary file, or text in an encoding with NUL bytes.", name::quote(path));
        invalid(message, "It can be replaced, moved or deleted.")
    })
}

/// The bytes of a file whose text changes from `old` to `new`.
pub fn encode(path: &Path, old: &str, new: &str, encoding: Encoding) -> Result<Vec<u8>, Refusal> {
    encoding.encode_change(old, new).map_err(|Unwritable(added)| {
        let message = format!(
            "{} is not UTF-8 and does not say what its encoding is, so {} cannot be written in it.",
            name::quote(path),
            text::quote(&added)
        );
        invalid(
            message,
            "Add only ASCII, or change the file with a program that is told its encoding, such as iconv.",
        )
    })
}

pub fn taken(path: &Path) -> Refusal {
    Refusal::new(
        Code::Conflict,
        format!("{} exists already.", name::quote(path)),
        "Delete it first, or choose another name.",
    )
}
