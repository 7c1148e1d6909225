//! Reads git's diffs, plain unified diffs, and the `*** Begin Patch` form.

use super::{FilePatch, Hunk, Line};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use writ_protocol::text;
use writ_workspace::name;

pub fn parse(patch: &str) -> Result<Vec<FilePatch>, String> {
    let lines: Vec<&str> = patch.strip_suffix('\n').unwrap_or(patch).split('\n').collect();
    let mut reader = Reader { rest: &lines, files: Vec::new(), in_git_header: false };
    while let Some(first) = reader.rest.first() {
        let number = lines.len() - reader.rest.len() + 1;
        reader.step().map_err(|why| format!("line {number}, {}, {why}", text::quote(first)))?;
    }
    let idle = |it: &&FilePatch| {
        it.hunks.is_empty()
            && it.executable.is_none()
            && it.from.is_some()
            && it.to.is_some()
            && (!it.renames || it.from == it.to)
    };
    match reader.files.iter().find(idle) {
        Some(file) => {
            Err(format!("it has no hunk for {}", text::quote(file.to.as_deref().unwrap_or_default())))
        }
        None if reader.files.is_empty() => Err("it names no file".to_owned()),
        None => Ok(reader.files),
    }
}

struct Reader<'a> {
    rest: &'a [&'a str],
    files: Vec<FilePatch>,
    /// Between `diff --git` and the first hunk.
    in_git_header: bool,
}

impl Reader<'_> {
    /// Takes a header line or a whole hunk. Prose and code fences around them are passed over.
    fn step(&mut self) -> Result<(), &'static str> {
        if starts_file(self.rest) {
            let (from, to) = (file_name(&self.rest[0][4..]), file_name(&self.rest[1][4..]));
            self.rest = &self.rest[2..];
            match self.files.last_mut().filter(|_| std::mem::take(&mut self.in_git_header)) {
                _ if from.is_none() && to.is_none() => return Err("names no file"),
                Some(file) if file.renames => {}
                Some(file) => (file.from, file.to) = (from, to),
                None => self.files.push(FilePatch { from, to, ..FilePatch::default() }),
            }
            return Ok(());
        }
        let line = self.rest[0].trim_end_matches('\r');
        self.rest = &self.rest[1..];
        if let Some(header) = line.strip_prefix("@@") {
            return self.hunk(header);
        }
        if let Some(names) = line.strip_prefix("diff --git ") {
            // Unquoted names may hold spaces, but then they are equal or are given again.
            let middle = names.floor_char_boundary(names.len() / 2);
            let (from, to) = if names[middle..].starts_with(' ') {
                names.split_at(middle)
            } else {
                names.rsplit_once(' ').unwrap_or((names, names))
            };
            self.files.push(FilePatch { from: file_name(from), to: file_name(to), ..FilePatch::default() });
            self.in_git_header = true;
        } else if let Some((verb, path)) = line.strip_prefix("*** ").and_then(|it| it.split_once(": ")) {
            return self.directive(verb, path.trim());
        } else if line.starts_with("GIT binary patch")
            || (line.starts_with("Binary files ") && line.ends_with(" differ"))
        {
            return Err("is a binary patch, which is not supported");
        } else if let Some(file) = self.files.last_mut().filter(|_| self.in_git_header) {
            return git_header(file, line);
        } else if !self.files.is_empty()
            && line.starts_with(['+', '-'])
            && !matches!(line.trim_end(), "--" | "---")
        {
            return Err("is in no hunk: each line of a hunk starts with a space, `-` or `+`");
        }
        Ok(())
    }

    fn directive(&mut self, verb: &str, path: &str) -> Result<(), &'static str> {
        let named = |wanted: bool| wanted.then(|| path.to_owned());
        match (verb, self.files.last_mut()) {
            ("Move to", Some(file)) => file.to = named(true),
            ("Add File" | "Update File" | "Delete File", _) => {
                let (from, to) = (named(verb != "Add File"), named(verb != "Delete File"));
                self.files.push(FilePatch { from, to, renames: true, ..FilePatch::default() });
            }
            _ => return Err("is not a known directive"),
        }
        if self.rest.first().is_some_and(|it| it.starts_with([' ', '-', '+'])) {
            self.hunk("")
        } else {
            Ok(())
        }
    }

    fn hunk(&mut self, header: &str) -> Result<(), &'static str> {
        let (ranges, heading) = header.split_once("@@").unwrap_or(if header.trim_start().starts_with('-') {
            (header, "")
        } else {
            ("", header)
        });
        let range = |sign: char| {
            let range = ranges.split(' ').find_map(|it| it.strip_prefix(sign))?;
            let (start, count) = range.split_once(',').unwrap_or((range, "1"));
            start.parse::<usize>().ok().zip(count.parse::<usize>().ok())
        };
        let counted =
            range('-').zip(range('+')).and_then(|(old, new)| counted_length(self.rest, old.1, new.1));
        let (body, rest) = self.rest.split_at(counted.unwrap_or_else(|| apparent_length(self.rest)));
        let mut hunk =
            Hunk { start: range('-').map(|it| it.0), heading: heading.trim().to_owned(), lines: Vec::new() };
        for line in body {
            match (sign(line), hunk.lines.last_mut()) {
                (Some('\\'), Some(last)) => last.unended = true,
                (Some('\\') | None, _) => {}
                (Some(sign), _) => {
                    hunk.lines.push(Line {
                        sign,
                        text: line.strip_prefix(sign).unwrap_or(line).to_owned(),
                        unended: false,
                    });
                }
            }
        }
        (self.rest, self.in_git_header) = (rest, false);
        let file = self.files.last_mut().ok_or("starts a hunk before any file is named")?;
        file.hunks.extend((!hunk.lines.is_empty()).then_some(hunk));
        Ok(())
    }
}

fn git_header(file: &mut FilePatch, line: &str) -> Result<(), &'static str> {
    let after = |starts: [&str; 2]| starts.iter().find_map(|start| line.strip_prefix(start));
    if let Some(mode) = after(["new file mode ", "new mode "]) {
        file.executable = Some(match mode.trim() {
            "100755" => true,
            "100644" | "100664" => false,
            _ => return Err("is the mode of a link or submodule, which a patch cannot make"),
        });
    }
    if line.starts_with("new file mode") {
        file.from = None;
    } else if line.starts_with("deleted file mode") {
        file.to = None;
    } else if let Some(from) = after(["rename from ", "copy from "]) {
        (file.from, file.renames, file.copies) = (file_name(from), true, line.starts_with("copy"));
    } else if let Some(to) = after(["rename to ", "copy to "]) {
        file.to = file_name(to);
    } else if line.starts_with(['+', '-']) {
        return Err("is in no hunk: a hunk starts with `@@`");
    }
    Ok(())
}

fn starts_file(lines: &[&str]) -> bool {
    matches!(lines, [from, to, ..] if from.starts_with("--- ") && to.starts_with("+++ "))
}

/// Tells a header from the removal of `-- x` and the addition of `++ y`, where a count could mean either.
fn names_one_file(lines: &[&str]) -> bool {
    let last = |line: &str| file_name(&line[4..]).and_then(|it| Some(it.rsplit('/').next()?.to_owned()));
    starts_file(lines) && last(lines[0]).zip(last(lines[1])).is_none_or(|(from, to)| from == to)
}

/// An empty line is context that lost its space.
fn sign(line: &str) -> Option<char> {
    line.trim_end_matches('\r').chars().next().map_or(Some(' '), |it| " -+\\".contains(it).then_some(it))
}

/// The hunk's length by its header, if that is borne out by what comes next.
fn counted_length(lines: &[&str], mut old: usize, mut new: usize) -> Option<usize> {
    let mut length = 0;
    while old > 0 || new > 0 || lines.get(length).is_some_and(|it| it.starts_with('\\')) {
        let sign = sign(lines.get(length)?)?;
        old = old.checked_sub(usize::from(sign == ' ' || sign == '-'))?;
        new = new.checked_sub(usize::from(sign == ' ' || sign == '+'))?;
        length += 1;
    }
    let swallows_header = length >= 2
        && names_one_file(&lines[length - 2..])
        && lines.get(length).is_some_and(|it| it.starts_with("@@"));
    let rest = &lines[length..];
    (!swallows_header && (rest.first() == Some(&"-- ") || apparent_length(rest) == 0)).then_some(length)
}

/// Up to the next header or prose, less blank lines at the end.
fn apparent_length(lines: &[&str]) -> usize {
    let length =
        (0..lines.len()).take_while(|&at| sign(lines[at]).is_some() && !starts_file(&lines[at..])).count();
    lines[..length].iter().rposition(|it| !it.trim_end_matches('\r').is_empty()).map_or(0, |last| last + 1)
}

/// A name from a header, without its time stamp or git's quoting.
fn file_name(field: &str) -> Option<String> {
    let field = field.trim_start().split('\t').next().unwrap_or_default().trim_end();
    let quoted = field.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
    (!matches!(field, "/dev/null" | "a/dev/null" | "b/dev/null" | ""))
        .then(|| quoted.map_or_else(|| field.to_owned(), unquote))
}

fn unquote(quoted: &str) -> String {
    let (mut bytes, mut rest) = (Vec::new(), quoted.as_bytes());
    loop {
        let (byte, length) = match *rest {
            [] => return name::show(OsString::from_vec(bytes).as_ref()),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => {
                ((a & 7) << 6 | (b & 7) << 3 | c & 7, 4)
            }
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', other, ..] => (other, 2),
            [other, ..] => (other, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}
