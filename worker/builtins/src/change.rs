//! `file.write`, `file.edit`, `file.patch`, `file.move` and `file.delete`.
//! Each checks all that it can before it changes anything.

use super::encoding::{self, Encoding};
use super::view::View;
use super::{Params, Report, invalid};
use crate::patch::{self, FilePatch};
use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use writ_protocol::{Code, Digest, Refusal};
use writ_workspace::scope::Kind;
use writ_workspace::{name, node};

const READ_AGAIN: &str = "Read the file again, and work from what it holds now.";

pub fn write(view: &View<'_>, params: Params<'_>) -> Result<Report, Refusal> {
    let (path, content) = (view.resolve(params.text("path"))?, params.text("content"));
    view.allow(&path, Kind::File)?;
    expect(view, &path, params)?;
    let old = view.status(&path)?.map(|_| view.open(&path)).transpose()?;
    view.write(&path, content.as_bytes())?;
    let verb = if old.is_some() { "Replaced" } else { "Created" };
    Ok(Report::new(format!("{verb} {}.\n", name::quote(&path))).with_digest(Digest::of(content)))
}

pub fn edit(view: &View<'_>, params: Params<'_>) -> Result<Report, Refusal> {
    let path = view.resolve(params.text("path"))?;
    view.allow(&path, Kind::File)?;
    expect(view, &path, params)?;
    let (text, encoding) = decode(&path, &view.read(&path)?)?;
    let (text, line) = patch::replace(&text, params.text("old"), params.text("new"))
        .map_err(|why| invalid(format!("In {}, {why}.", name::quote(&path)), READ_AGAIN))?;
    let bytes = encode(&path, &text, encoding)?;
    view.write(&path, &bytes)?;
    Ok(Report::new(format!("Edited {} at line {line}.\n", name::quote(&path))).with_digest(Digest::of(bytes)))
}

/// Each file that a patch names, as it leaves it: its bytes and mode, or nothing.
type Patched = BTreeMap<PathBuf, Option<(Vec<u8>, u32)>>;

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
    let (mut patched, mut output) = (Patched::new(), String::new());
    for (number, file) in files.iter().enumerate() {
        let line = patch_one(view, file, params, &mut patched)?;
        output += match number {
            ..100 => &line,
            100 => "… and more.\n",
            _ => "",
        };
    }
    for path in patched.iter().filter(|(_, it)| it.is_none()).map(|(path, _)| path) {
        view.status(path)?.map_or(Ok(()), |_| fs::remove_file(view.at(path))).map_err(view.failed(path))?;
    }
    let written: Vec<_> = patched.iter().filter_map(|(path, it)| Some((path, it.as_ref()?))).collect();
    for (path, (bytes, mode)) in &written {
        view.write(path, bytes)?;
        if view.status(path)?.is_some_and(|it| it.permissions().mode() & 0o777 != *mode) {
            fs::set_permissions(view.at(path), Permissions::from_mode(*mode)).map_err(view.failed(path))?;
        }
    }
    Ok(match written[..] {
        [(_, (bytes, _))] => Report::new(output).with_digest(Digest::of(bytes)),
        _ => Report::new(output),
    })
}

fn patch_one(
    view: &View<'_>,
    file: &FilePatch,
    params: Params<'_>,
    patched: &mut Patched,
) -> Result<String, Refusal> {
    let exists = |path: &Path| {
        patched.get(path).map_or_else(|| view.at(path).symlink_metadata().is_ok(), Option::is_some)
    };
    let (from, to) = file.paths(|given| view.resolve(given).is_ok_and(|it| exists(&it)));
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
    if let Some(to) = to.as_ref().filter(|to| !in_place && exists(to)) {
        return Err(taken(to));
    }
    let (bytes, mut mode) = match from.as_ref().map(|from| patched.get(from)) {
        Some(Some(known)) => known.clone().ok_or_else(|| view.failed(path)(ErrorKind::NotFound.into()))?,
        Some(None) if view.at(path).is_symlink() => {
            return Err(invalid(
                format!("{} is a link.", name::quote(path)),
                "Use file.move or file.delete on it.",
            ));
        }
        Some(None) => {
            (view.read(path)?, view.status(path)?.map_or(0o644, |it| it.permissions().mode() & 0o777))
        }
        None => (Vec::new(), 0o644),
    };
    let mismatch = |why| {
        Refusal::new(
            Code::Conflict,
            format!("The patch does not fit {}: {why}.", name::quote(path)),
            READ_AGAIN,
        )
    };
    let bytes = if file.hunks.is_empty() {
        bytes
    } else {
        let (text, encoding) = decode(path, &bytes)?;
        let text = patch::apply(&text, &file.hunks).map_err(mismatch)?;
        if to.is_none() && !text.is_empty() {
            return Err(mismatch("it deletes the file, which holds more than the patch shows".to_owned()));
        }
        encode(path, &text, encoding)?
    };
    match file.executable {
        Some(true) => mode |= (mode & 0o444) >> 2,
        Some(false) => mode &= !0o111,
        None => {}
    }
    patched.extend(removed.map(|it| (it.clone(), None)));
    patched.extend(to.clone().map(|it| (it, Some((bytes, mode)))));
    Ok(match (&from, &to) {
        (Some(_), Some(to)) if !in_place => {
            format!(
                "{} {} to {}.\n",
                if file.copies { "Copied" } else { "Moved" },
                name::quote(path),
                name::quote(to)
            )
        }
        (Some(_), Some(_)) => format!("Patched {}.\n", name::quote(path)),
        (Some(_), None) => format!("Deleted {}.\n", name::quote(path)),
        (None, _) => format!("Created {}.\n", name::quote(path)),
    })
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
    view.make_parents(&to)?;
    match fs::rename(view.at(&from), view.at(&to)) {
        // Without root, a view cannot rename a directory that it did not make.
        Err(error) if error.kind() == ErrorKind::CrossesDevices => {
            for (path, kind) in &sources {
                let (old, new) = (view.at(path), view.at(&moved(path)));
                let make = || {
                    fs::create_dir(&new)
                        .and_then(|()| fs::set_permissions(&new, old.metadata()?.permissions()))
                };
                (if *kind == Kind::Directory { make() } else { fs::rename(&old, &new) })
                    .map_err(view.failed(path))?;
            }
            fs::remove_dir_all(view.at(&from)).map_err(view.failed(&from))?;
        }
        renamed => renamed.map_err(view.failed(&from))?,
    }
    Ok(Report::new(format!("Moved {} to {}.\n", name::quote(&from), name::quote(&to))))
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
fn expect(view: &View<'_>, path: &Path, params: Params<'_>) -> Result<(), Refusal> {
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
    Err(Refusal::new(Code::Conflict, message, READ_AGAIN))
}

fn decode(path: &Path, bytes: &[u8]) -> Result<(String, Encoding), Refusal> {
    let binary = || {
        invalid(format!("{} is a binary file.", name::quote(path)), "It can be replaced, moved or deleted.")
    };
    encoding::decode(bytes).ok_or_else(binary)
}

fn encode(path: &Path, text: &str, encoding: Encoding) -> Result<Vec<u8>, Refusal> {
    encoding.encode(text).map_err(|lacking| {
        let message = format!("{} is not UTF-8, and its encoding has no {lacking:?}.", name::quote(path));
        invalid(message, "Do without that character, or replace the whole file with file.write.")
    })
}

fn taken(path: &Path) -> Refusal {
    Refusal::new(
        Code::Conflict,
        format!("{} exists already.", name::quote(path)),
        "Delete it first, or choose another name.",
    )
}
