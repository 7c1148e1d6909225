//! The file names in a patch's headers, and which files they mean.

use super::{FilePatch, Form, Position};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use writ_workspace::name;

/// How many spaces in a `diff --git` line are tried as the gap between its names.
const MAX_GAPS: usize = 64;

impl FilePatch {
    /// The file to start from and the file to end with, without prefixes such as `a/` and `b/`.
    pub fn paths(&self, exists: impl Fn(&str) -> bool) -> (Option<&str>, Option<&str>) {
        let (from, to) = (self.from.as_deref(), self.to.as_deref());
        if self.renames {
            return (from, to);
        }
        let Some((from, to)) = from.zip(to) else {
            let (old, new) = self.prefixes.as_ref().map_or(("a/", "b/"), |(old, new)| (old, new));
            return (from.map(|from| without(old, from)), to.map(|to| without(new, to)));
        };
        let candidates = self.candidates(from, to);
        match candidates.iter().find(|path| exists(path)) {
            Some(path) => (Some(path), Some(path)),
            None if self.could_create() => (None, Some(candidates[0])),
            None => (Some(candidates[0]), Some(candidates[0])),
        }
    }

    /// The files that two names could mean, the likeliest first.
    fn candidates<'a>(&self, from: &'a str, to: &'a str) -> Vec<&'a str> {
        let is_from_git = self.form == Form::Git && (self.is_verbatim() || !self.has_hunks());
        // Of `f` and `f.new`, git and patch both take the shorter.
        let in_order =
            |from: &'a str, to: &'a str| if to.starts_with(from) { vec![from, to] } else { vec![to, from] };
        match from.split_once('/').zip(to.split_once('/')) {
            Some((("a", from), ("b", to)) | (("b", from), ("a", to))) => in_order(from, to),
            _ if from == to && (is_from_git || self.is_verbatim()) => vec![to],
            Some(((_, inside), (_, same))) if inside == same && is_from_git => vec![inside],
            Some(((_, inside), (_, same))) if inside == same && from != to => vec![inside, to, from],
            _ => [in_order(from, to), vec![to.strip_prefix("b/").unwrap_or(without("a/", to))]].concat(),
        }
    }

    /// Models often leave out `/dev/null` for a new file.
    fn could_create(&self) -> bool {
        let is_sure_to_exist = self.form == Form::Git && self.is_verbatim();
        let starts_further_in =
            |position: &Position| matches!(position, Position::Numbered { start: 2.., .. });
        !is_sure_to_exist
            && self.has_hunks()
            && self.hunks.iter().all(|hunk| hunk.only_adds() && !starts_further_in(&hunk.position))
    }
}

fn without<'a>(prefix: &str, name: &'a str) -> &'a str {
    name.strip_prefix(prefix).unwrap_or(name)
}

/// The first directories of two names that are otherwise the same. Equal names have no prefixes.
pub fn prefixes(from: &str, to: &str) -> Option<(String, String)> {
    if from == to {
        return Some(Default::default());
    }
    let ((old, inside), (new, same)) = from.split_once('/').zip(to.split_once('/'))?;
    (inside == same).then(|| (format!("{old}/"), format!("{new}/")))
}

/// A new or deleted file may have only one name, which shows no prefix. It takes those of the others.
pub fn share_prefixes(files: &mut [FilePatch]) {
    let shown = |file: &FilePatch| file.prefixes.clone().filter(|(old, _)| !old.is_empty());
    let Some((old, new)) = files.iter().find_map(shown) else { return };
    for file in files.iter_mut().filter(|file| shown(file).is_none()) {
        let has_prefix = match (&file.from, &file.to) {
            (Some(from), None) => from.starts_with(&old),
            (None, Some(to)) => to.starts_with(&new),
            _ => false,
        };
        if has_prefix {
            file.prefixes = Some((old.clone(), new.clone()));
        }
    }
}

/// The two names of a `diff --git` line. Unquoted names may hold spaces, but then they differ only
/// in their prefixes, or are given again.
pub fn split_pair(names: &str) -> (Option<String>, Option<String>) {
    let split = |gap: usize| (whole_name(&names[..gap]), whole_name(&names[gap + 1..]));
    let middle = Some(names.len() / 2).filter(|&at| names.as_bytes().get(at) == Some(&b' '));
    let gaps = middle.into_iter().chain(names.match_indices(' ').map(|(at, _)| at).take(MAX_GAPS));
    let is_one_file = |(from, to): &(Option<String>, Option<String>)| {
        from.as_ref().zip(to.as_ref()).is_some_and(|(from, to)| prefixes(from, to).is_some())
    };
    gaps.map(split).find(is_one_file).unwrap_or_else(|| {
        let (from, to) = names.trim_ascii().rsplit_once(' ').unwrap_or((names, names));
        (header_name(from), header_name(to))
    })
}

/// The name in what follows `---` or `+++`. A tab ends it, and keeps the spaces before it.
pub fn header_name(field: &str) -> Option<String> {
    let field = field.trim_ascii_start();
    whole_name(field.split_once('\t').map_or(field.trim_ascii_end(), |(name, _)| name))
}

/// A name that may be in git's quotes. `None` stands for no file.
pub fn whole_name(field: &str) -> Option<String> {
    let quoted = field.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    let is_none = matches!(field.trim_ascii_end(), "/dev/null" | "a/dev/null" | "b/dev/null" | "");
    (!is_none).then(|| quoted.map_or_else(|| field.to_owned(), unquote))
}

/// The time stamp in what follows `---` or `+++`.
pub fn stamp(field: &str) -> Option<&str> {
    let (_, stamp) = field.split_once('\t')?;
    (stamp.contains(':') && stamp.ends_with(|c: char| c.is_ascii_digit())).then_some(stamp)
}

/// `diff -N` gives a file that is absent the time zero, in the local time zone.
pub fn is_time_zero(field: &str) -> bool {
    stamp(field).is_some_and(|stamp| {
        ["1970-01-01 ", "1969-12-31 "].iter().any(|day| stamp.starts_with(day))
            || [" 1970", " 1969"].iter().any(|year| stamp.ends_with(year))
    })
}

fn unquote(quoted: &str) -> String {
    let (mut bytes, mut rest) = (Vec::new(), quoted.as_bytes());
    loop {
        let (byte, length) = match *rest {
            [] => return name::show(OsString::from_vec(bytes).as_ref()),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => {
                ((a & 7) << 6 | (b & 7) << 3 | c & 7, 4)
            }
            [b'\\', b'a', ..] => (0x07, 2),
            [b'\\', b'b', ..] => (0x08, 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'v', ..] => (0x0b, 2),
            [b'\\', b'f', ..] => (0x0c, 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', other, ..] => (other, 2),
            [other, ..] => (other, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}
