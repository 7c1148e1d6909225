//! Reads git's diffs, plain unified diffs, and the `*** Begin Patch` forms of Codex and Hermes.

use super::names::{self, header_name, whole_name};
use super::{FilePatch, Form, Hunk, Line, Position};
use std::mem;
use writ_protocol::text;

const NOT_A_FILE: &str = "is about a link or a submodule, which a patch cannot change";
/// How the ids of git's empty file start, with SHA-1 and with SHA-256.
const EMPTY_BLOBS: [&str; 2] = ["index e69de29", "index 473a0f4"];

pub fn parse(patch: &str) -> Result<Vec<FilePatch>, String> {
    let lines: Vec<&str> = patch.strip_suffix('\n').unwrap_or(patch).split('\n').collect();
    let mut reader = Reader { rest: &lines, ..Reader::default() };
    while let Some(first) = reader.rest.first() {
        let number = lines.len() - reader.rest.len() + 1;
        reader.step().map_err(|why| format!("line {number}, {}, {why}", text::quote(first)))?;
    }
    let mut files = reader.files;
    names::share_prefixes(&mut files);
    // A file whose hunks are only context is passed over, as in Hermes, unless git or diff made them.
    let is_refused = |file: &&FilePatch| changes_nothing(file) && (file.stamped || !file.has_hunks());
    let idle = files.iter().find(is_refused).or(files.first().filter(|_| files.iter().all(changes_nothing)));
    match idle {
        Some(file) => {
            let name = text::quote(file.to.as_deref().unwrap_or_default());
            Err(format!("it has no hunk that changes {name}"))
        }
        None if files.is_empty() => Err("it names no file".to_owned()),
        None => Ok(files),
    }
}

fn changes_nothing(file: &FilePatch) -> bool {
    file.hunks.iter().flat_map(|hunk| &hunk.lines).all(|line| line.sign == ' ')
        && file.executable.is_none()
        && file.from.is_some()
        && file.to.is_some()
        && (!file.renames || file.from == file.to)
}

#[derive(Default)]
struct Reader<'a> {
    rest: &'a [&'a str],
    files: Vec<FilePatch>,
    state: State,
    /// How many commits have begun.
    commit: usize,
    /// What the `@@` lines since the last hunk named.
    anchors: Vec<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    /// Before the first file, or in a commit's message.
    #[default]
    Prose,
    /// Between `diff --git` and the first hunk.
    GitHeader,
    /// After `*** Move File`, which takes no hunks.
    Moved,
    Hunks,
}

impl Reader<'_> {
    /// Takes a header line or a whole hunk. Prose and code fences around them are passed over.
    fn step(&mut self) -> Result<(), &'static str> {
        if starts_file(self.rest) {
            return self.unified_header();
        }
        let raw = self.rest[0];
        let line = raw.trim_end_matches('\r');
        self.rest = &self.rest[1..];
        if let Some(why) = unsupported(line, self.rest.first().copied().unwrap_or_default()) {
            return Err(why);
        }
        if let Some(header) = line.strip_prefix("@@") {
            return self.hunk(header);
        }
        if let Some((verb, argument)) = directive(line) {
            return self.directive(&verb, argument);
        }
        if let Some(pair) = line.strip_prefix("diff --git ") {
            let (from, to) = names::split_pair(pair);
            let prefixes = from.as_ref().zip(to.as_ref()).and_then(|(from, to)| names::prefixes(from, to));
            self.begin(FilePatch { form: Form::Git, from, to, prefixes, ..FilePatch::default() });
            self.state = State::GitHeader;
        } else if starts_commit(line) {
            self.commit += 1;
            self.state = State::Prose;
        } else if line.starts_with(['+', '-']) {
            if self.state != State::Prose && !matches!(line.trim_end(), "--" | "---") {
                return Err(
                    "is in no hunk: a hunk starts with `@@`, and each of its lines with a space, `-` or `+`",
                );
            }
        } else if let (State::GitHeader, Some(file)) = (self.state, self.files.last_mut()) {
            // A patch that was given CRLF line ends on its way is no longer as git made it.
            file.stamped |= line.starts_with("index ") && line == raw;
            return git_header(file, line);
        }
        Ok(())
    }

    fn begin(&mut self, file: FilePatch) {
        self.files.push(FilePatch { commit: self.commit, ..file });
        self.anchors.clear();
        self.state = State::Hunks;
    }

    /// Takes the `---` and `+++` lines.
    fn unified_header(&mut self) -> Result<(), &'static str> {
        let (old, new) = (&self.rest[0][4..], &self.rest[1][4..]);
        self.rest = &self.rest[2..];
        let (mut from, mut to) = (header_name(old), header_name(new));
        let name = to.clone().or(from.clone()).ok_or("names no file")?;

        if let (State::GitHeader, Some(file)) = (self.state, self.files.last_mut()) {
            let known = file.to.clone().or(file.from.clone()).unwrap_or_default();
            // A header that is complete without hunks may be followed by a plain diff of another file.
            if changes_nothing(file) || last_part(&known) == last_part(&name) {
                if !file.renames {
                    file.prefixes = file.prefixes.take().filter(|_| known == name || to.is_none());
                    (file.from, file.to) = (from, to);
                }
                self.state = State::Hunks;
                return Ok(());
            }
        }

        let prefixes =
            from.as_ref().zip(to.as_ref()).map(|(from, to)| names::prefixes(from, to).unwrap_or_default());
        let first_hunk = self.rest.first().copied().unwrap_or_default();
        if names::is_time_zero(old) && first_hunk.starts_with("@@ -0,0 ") {
            from = None;
        } else if names::is_time_zero(new) && first_hunk.contains(" +0,0 @@") {
            // If the other file is as old, this one may only have been emptied.
            if names::is_time_zero(old) {
                return Err("has the time zero on both sides, so it could empty the file or delete it");
            }
            to = None;
        }
        if from.is_none() && to.is_none() {
            return Err("names no file");
        }
        let stamped = names::stamp(old).or(names::stamp(new)).is_some();
        self.begin(FilePatch { from, to, prefixes, stamped, ..FilePatch::default() });
        Ok(())
    }

    fn directive(&mut self, verb: &str, argument: &str) -> Result<(), &'static str> {
        let file = |from: Option<&str>, to: Option<&str>| FilePatch {
            form: Form::Directive,
            from: from.map(|from| from.trim_ascii().to_owned()),
            to: to.map(|to| to.trim_ascii().to_owned()),
            renames: true,
            ..FilePatch::default()
        };
        match verb {
            "Begin Patch" | "End Patch" => return Ok(()),
            "End of File" => {
                if let Some(hunk) = self.files.last_mut().and_then(|file| file.hunks.last_mut()) {
                    hunk.ends_file = true;
                }
                return Ok(());
            }
            _ if argument.is_empty() => return Err("names no file"),
            "Add File" => self.begin(file(None, Some(argument))),
            "Update File" => self.begin(file(Some(argument), Some(argument))),
            "Delete File" => self.begin(file(Some(argument), None)),
            "Move File" => {
                let arrow = argument.split_once("->").filter(|(from, to)| !from.is_empty() && !to.is_empty());
                let (from, to) = arrow.ok_or("is not of the form `*** Move File: FROM -> TO`")?;
                self.begin(file(Some(from), Some(to)));
                self.state = State::Moved;
                return Ok(());
            }
            "Move to" => {
                let is_update = |file: &&mut FilePatch| file.form == Form::Directive && file.from == file.to;
                let updated =
                    self.files.last_mut().filter(is_update).ok_or("does not follow `*** Update File`")?;
                updated.to = Some(argument.to_owned());
            }
            _ => return Err("is not a known directive"),
        }
        // The first hunk needs no `@@` line. Blank lines before it are not a part of it.
        while self.rest.first().is_some_and(|line| is_blank(line)) {
            self.rest = &self.rest[1..];
        }
        self.hunk("")
    }

    /// Takes the lines of a hunk. `header` is what follows its `@@`.
    fn hunk(&mut self, header: &str) -> Result<(), &'static str> {
        if self.state == State::Moved {
            return Err(
                "follows `*** Move File`, which takes no hunks; add `*** Update File` for the new name",
            );
        }
        let file = self.files.last_mut().ok_or("starts a hunk before any file is named")?;
        let header = Header::read(header);
        let counted = header.counts.and_then(|counts| counted_length(self.rest, counts, file));
        let length = counted.unwrap_or_else(|| match file.form {
            Form::Directive => directive_length(self.rest),
            Form::Unified | Form::Git => apparent_length(self.rest),
        });
        let (body, rest) = self.rest.split_at(length);
        (self.rest, self.state) = (rest, State::Hunks);

        let is_stacked = !self.anchors.is_empty();
        self.anchors.extend(header.hint.into_iter().chain(header.heading).map(str::to_owned));
        let lines = hunk_lines(body);
        if lines.is_empty() {
            return Ok(());
        }
        let mut anchors = mem::take(&mut self.anchors);
        let position = match (header.start, anchors.len()) {
            (Some(start), _) if !is_stacked => {
                let heading = header.heading.unwrap_or_default().trim().to_owned();
                Position::Numbered { start, counted: counted.is_some(), heading }
            }
            (_, 0) => Position::Unstated,
            (_, 1) if header.hint.is_some() => Position::Hint(anchors.remove(0)),
            (_, 1) => Position::Anchor(anchors.remove(0)),
            _ => Position::Nested(anchors),
        };
        file.hunks.push(Hunk { position, ends_file: false, lines });
        Ok(())
    }
}

/// What follows `@@`: `RANGES @@ HEADING`, `HINT @@`, or a heading alone.
struct Header<'a> {
    start: Option<usize>,
    /// Of the old lines and the new.
    counts: Option<(usize, usize)>,
    hint: Option<&'a str>,
    /// With its indentation.
    heading: Option<&'a str>,
}

impl<'a> Header<'a> {
    fn read(header: &'a str) -> Self {
        // Models also write placeholders, such as `-X,Y +X,Y` and `...`.
        let is_ranges = |text: &str| {
            let is_range =
                |word: &str| word.len() > 1 && word.starts_with(['-', '+']) && !word.starts_with("--");
            let starts_with_number = |rest: &str| rest.starts_with(|c: char| c.is_ascii_digit());
            text.split_whitespace().all(|word| is_range(word) || matches!(word, "..." | "…"))
                || text.trim_start().strip_prefix('-').is_some_and(starts_with_number)
        };
        let (ranges, hint, heading) = match header.split_once("@@") {
            Some((ranges, heading)) if is_ranges(ranges) => (ranges, "", heading),
            Some((hint, heading)) => ("", hint.trim(), heading),
            None if is_ranges(header) => (header, "", ""),
            None => ("", "", header),
        };
        let range = |sign: char| {
            let range = ranges.split(' ').find_map(|word| word.strip_prefix(sign))?;
            let (start, count) = range.split_once(',').unwrap_or((range, "1"));
            start.parse::<usize>().ok().zip(count.parse::<usize>().ok())
        };
        let heading = heading.strip_prefix(' ').unwrap_or(heading).trim_end();
        Self {
            start: range('-').map(|(start, _)| start),
            counts: range('-').zip(range('+')).map(|((_, old), (_, new))| (old, new)),
            hint: (!hint.is_empty()).then_some(hint),
            heading: (!heading.is_empty()).then_some(heading),
        }
    }
}

/// A line without a sign is context that lost its space.
fn hunk_lines(body: &[&str]) -> Vec<Line> {
    let mut lines: Vec<Line> = Vec::new();
    for line in body {
        let sign = sign(line).unwrap_or(' ');
        if sign != '\\' {
            let text = line.strip_prefix(sign).unwrap_or(line).to_owned();
            lines.push(Line { sign, text, unended: false });
        } else if let Some(last) = lines.last_mut() {
            last.unended = true;
        }
    }
    lines
}

fn git_header(file: &mut FilePatch, line: &str) -> Result<(), &'static str> {
    let after = |starts: [&str; 2]| starts.iter().find_map(|start| line.strip_prefix(start));
    if let Some(mode) = after(["new file mode ", "new mode "]) {
        file.executable = Some(match mode.trim() {
            "100755" => true,
            "100644" | "100664" => false,
            _ => return Err(NOT_A_FILE),
        });
    }
    if after(["index ", "deleted file mode "]).is_some()
        && (line.ends_with(" 120000") || line.ends_with(" 160000"))
    {
        return Err(NOT_A_FILE);
    }
    file.was_empty |= after(EMPTY_BLOBS).is_some();
    if line.starts_with("new file mode") {
        file.from = None;
    } else if line.starts_with("deleted file mode") {
        file.to = None;
    } else if let Some(from) = after(["rename from ", "copy from "]) {
        file.from = Some(whole_name(from).ok_or("names no file")?);
        (file.renames, file.copies, file.prefixes) = (true, line.starts_with("copy"), None);
    } else if let Some(to) = after(["rename to ", "copy to "]) {
        file.to = Some(whole_name(to).ok_or("names no file")?);
    }
    Ok(())
}

/// Why a line starts a kind of diff that is not read. To pass over it would apply only a part of the patch.
fn unsupported(line: &str, next: &str) -> Option<&'static str> {
    let is_command = line.starts_with(|c: char| c.is_ascii_digit())
        && matches!(line.trim_matches(|c: char| c.is_ascii_digit() || c == ','), "a" | "c" | "d");
    if line.starts_with("GIT binary patch")
        || (line.starts_with("Binary files ") && line.ends_with(" differ"))
    {
        Some("is a binary patch, which is not supported")
    } else if ["diff --cc ", "diff --combined ", "@@@ -"].iter().any(|start| line.starts_with(start)) {
        Some("is a combined diff of a merge, which cannot be applied")
    } else if (line.starts_with("--- ") && next.starts_with("***************"))
        || (line.starts_with("***************") && next.starts_with("*** "))
    {
        Some("is a context diff, which is not supported; use `diff -u`")
    } else if is_command && next.starts_with(['<', '>']) {
        Some("is a diff without context, which is not supported; use `diff -u`")
    } else {
        None
    }
}

/// The verb and the argument of `*** VERB: ARGUMENT` or of a marker. Hermes allows any spacing.
fn directive(line: &str) -> Option<(String, &str)> {
    let words = line.strip_prefix("***")?;
    let (verb, argument) = words.split_once(':').unwrap_or((words, ""));
    let verb = verb.split_whitespace().collect::<Vec<_>>().join(" ");
    let is_marker = matches!(&*verb, "Begin Patch" | "End Patch" | "End of File");
    let is_directive =
        verb.ends_with(" File") || verb == "Move to" || (line.starts_with("*** ") && line.contains(": "));
    (is_marker || is_directive).then(|| (verb, argument.trim_ascii()))
}

/// The first line of a commit, from `git format-patch`, `git show` or `git log`.
fn starts_commit(line: &str) -> bool {
    let id =
        line.strip_prefix("From ").or(line.strip_prefix("commit ")).and_then(|rest| rest.split(' ').next());
    id.is_some_and(|id| id.len() >= 7 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

fn starts_file(lines: &[&str]) -> bool {
    matches!(lines, [from, to, ..] if from.starts_with("--- ") && to.starts_with("+++ "))
}

/// Tells a header from the removal of `-- x` and the addition of `++ y`, where either could be meant.
fn is_header_of_one_file(lines: &[&str]) -> bool {
    starts_file(lines)
        && lines.get(2).is_some_and(|line| line.starts_with("@@"))
        && header_name(&lines[0][4..])
            .zip(header_name(&lines[1][4..]))
            .is_none_or(|(from, to)| last_part(&from) == last_part(&to))
}

fn last_part(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}

fn is_blank(line: &str) -> bool {
    line.trim_end_matches('\r').is_empty()
}

/// An empty line is context that lost its space.
fn sign(line: &str) -> Option<char> {
    if is_blank(line) { Some(' ') } else { line.chars().next().filter(|first| " -+\\".contains(*first)) }
}

/// The hunk's length by its header, if that is borne out by what comes next.
fn counted_length(lines: &[&str], (mut old, mut new): (usize, usize), file: &FilePatch) -> Option<usize> {
    let mut length = 0;
    while old > 0 || new > 0 || lines.get(length).is_some_and(|line| line.starts_with('\\')) {
        let sign = sign(lines.get(length)?)?;
        old = old.checked_sub(usize::from(sign == ' ' || sign == '-'))?;
        new = new.checked_sub(usize::from(sign == ' ' || sign == '+'))?;
        length += 1;
    }
    // Among stamped files, a header comes after `diff --git` or has a stamp itself.
    let swallows_header = length >= 2
        && is_header_of_one_file(&lines[length - 2..])
        && (!file.stamped || names::stamp(lines[length - 1]).is_some());
    let rest = &lines[length..];
    let goes_on = match file.form {
        Form::Directive => directive_length(rest) > 0,
        // `-- ` starts a mail's signature.
        Form::Unified | Form::Git => rest.first() != Some(&"-- ") && apparent_length(rest) > 0,
    };
    (!swallows_header && !goes_on).then_some(length)
}

/// Up to the next header or prose, less blank lines at the end.
fn apparent_length(lines: &[&str]) -> usize {
    let length =
        (0..lines.len()).take_while(|&at| sign(lines[at]).is_some() && !starts_file(&lines[at..])).count();
    without_blank_end(&lines[..length])
}

/// Up to the next `@@` line or directive. As in Hermes, lines without a sign on the way are context.
fn directive_length(lines: &[&str]) -> usize {
    let ends_hunk = |at: &usize| {
        let line = lines[*at];
        line.starts_with("@@")
            || line.starts_with("diff --git ")
            || directive(line).is_some()
            || is_header_of_one_file(&lines[*at..])
    };
    match (0..lines.len()).find(ends_hunk) {
        Some(end) => without_blank_end(&lines[..end]),
        // Without `*** End Patch`, what follows the last hunk may be prose.
        None => without_blank_end(&lines[..lines.iter().take_while(|line| sign(line).is_some()).count()]),
    }
}

fn without_blank_end(lines: &[&str]) -> usize {
    lines.iter().rposition(|line| !is_blank(line)).map_or(0, |last| last + 1)
}
