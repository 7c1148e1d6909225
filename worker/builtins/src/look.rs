//! `file.read` and `file.list`, and what `file.search` shares with them. Each answer fits in one tool result.

use super::view::{MAX_FILE, View};
use super::{Params, Report, encoding, invalid};
use ignore::{DirEntry, WalkBuilder};
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};
use writ_protocol::tools::MAX_INLINE_OUTPUT;
use writ_protocol::{Refusal, rules, text};
use writ_workspace::scope::is_git;
use writ_workspace::{name, node};

/// Of a line that is longer than a page, this much is given, as an artifact.
const MAX_LINE: u64 = 128 << 10;
/// A NUL within so many bytes of its start marks a file as binary, however large it is.
const SNIFFED: usize = 8 << 10;

/// Output that takes whole lines for as long as they fit.
#[derive(Default)]
pub struct Page {
    text: String,
    /// As JSON.
    size: usize,
    pub lines: u64,
    full: bool,
}

impl Page {
    /// The first line always fits. Room is left for a closing note.
    pub fn push(&mut self, line: &str) -> bool {
        self.size += text::json(&line).len() - 2;
        self.full = self.size > MAX_INLINE_OUTPUT - 200 && self.lines > 0;
        if !self.full {
            self.text.push_str(line);
            self.lines += 1;
        }
        !self.full
    }

    pub fn finish(mut self, if_empty: &str, if_full: &str) -> Report {
        self.text += if self.full {
            if_full
        } else if self.lines == 0 {
            if_empty
        } else {
            ""
        };
        Report::new(self.text).with("truncated", self.full.then_some(true))
    }
}

/// A file as lines of text.
pub struct Text {
    lines: Box<dyn BufRead>,
    encoding: Option<&'static str>,
}

impl Text {
    /// `None` for a binary file. One too large to hold is taken for UTF-8.
    pub fn open(view: &View<'_>, path: &Path) -> Result<Option<Self>, Refusal> {
        let (file, size) = view.open(path)?;
        let mut lines = BufReader::with_capacity(SNIFFED, file);
        let start = lines.fill_buf().map_err(view.failed(path))?;
        if starts_as_binary(start) {
            return Ok(None);
        }
        if size > MAX_FILE {
            return Ok(Some(Self { lines: Box::new(lines), encoding: None }));
        }
        let mut bytes = Vec::new();
        lines.read_to_end(&mut bytes).map_err(view.failed(path))?;
        Ok(encoding::decode(&bytes)
            .map(|(text, encoding)| Self { lines: Box::new(Cursor::new(text)), encoding: encoding.name() }))
    }

    /// The next line with its ending, and whether it was cut at `most` bytes.
    pub fn next(&mut self, most: u64) -> io::Result<Option<(String, bool)>> {
        let mut line = Vec::new();
        self.lines.by_ref().take(most).read_until(b'\n', &mut line)?;
        let cut = !line.ends_with(b"\n") && self.lines.skip_until(b'\n')? > 0;
        Ok((!line.is_empty()).then(|| (String::from_utf8_lossy(&line).into_owned(), cut)))
    }
}

/// UTF-16 has NULs too, and is known by its byte order mark.
pub fn starts_as_binary(bytes: &[u8]) -> bool {
    let start = &bytes[..bytes.len().min(SNIFFED)];
    start.contains(&0) && !matches!(start, [0xff, 0xfe, ..] | [0xfe, 0xff, ..])
}

pub fn read(view: &View<'_>, params: Params<'_>) -> Result<Report, Refusal> {
    let path = view.resolve(params.text("path"))?;
    let (size, digest) = node::copy(view.open(&path)?.0, io::sink()).map_err(view.failed(&path))?;
    let Some(mut text) = Text::open(view, &path)? else {
        let output = format!("{} is a binary file of {}.\n", name::quote(&path), text::size(size));
        return Ok(Report::new(output)
            .with_digest(digest)
            .with("size", Some(size))
            .with("binary", Some(true)));
    };
    let (first, limit) = (params.count("offset").unwrap_or(1), params.count("limit").unwrap_or(u64::MAX));
    let (mut page, mut lines, mut truncated) = (Page::default(), 0, false);
    while let Some((line, cut)) = text.next(MAX_LINE).map_err(view.failed(&path))? {
        lines += 1;
        if lines >= first && page.lines < limit && !page.full {
            truncated |= page.push(&line) && cut;
        }
    }
    let next = first.saturating_add(page.lines);
    Ok(Report::new(page.text)
        .with_digest(digest)
        .with("size", Some(size))
        .with("lines", Some(lines))
        .with("next_offset", (next <= lines).then_some(next))
        .with("truncated", (truncated || page.full).then_some(true))
        .with("encoding", text.encoding))
}

/// A walk over all beneath `start` that git would not ignore.
pub fn walker(view: &View<'_>, start: &Path) -> Result<WalkBuilder, Refusal> {
    view.at(start).metadata().map_err(view.failed(start))?;
    let mut walker = WalkBuilder::new(view.at(start));
    walker.hidden(false).git_global(false).require_git(false);
    walker.filter_entry(|entry| !is_git(entry.file_name()) && !is_installed(entry));
    Ok(walker)
}

/// The entries of that walk in order, with paths relative to the workspace.
fn walk<'a>(
    view: &'a View<'_>,
    start: &Path,
    depth: Option<usize>,
) -> Result<impl Iterator<Item = (PathBuf, DirEntry)> + use<'a>, Refusal> {
    let entries = walker(view, start)?.max_depth(depth).sort_by_file_name(Ord::cmp).build().flatten();
    Ok(entries.filter_map(|entry| Some((entry.path().strip_prefix(view.root()).ok()?.to_owned(), entry))))
}

/// Dependencies and build output, which a tree without a .gitignore has too.
fn is_installed(entry: &DirEntry) -> bool {
    let holds = |marker: &&str| entry.path().join(marker).exists();
    is_dir(entry) && (entry.file_name() == "node_modules" || ["pyvenv.cfg", "CACHEDIR.TAG"].iter().any(holds))
}

fn is_dir(entry: &DirEntry) -> bool {
    entry.file_type().is_some_and(|kind| kind.is_dir())
}

/// A name on one line.
pub fn shown(path: &Path) -> String {
    name::show_escaping(path, |c| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}'))
}

pub fn list(view: &View<'_>, params: Params<'_>) -> Result<Report, Refusal> {
    let start = view.resolve(params.text("path"))?;
    let glob = params.optional("glob").map(|glob| {
        // As in .gitignore, a glob without a slash matches a name at any depth.
        let glob =
            if glob.contains('/') { glob.trim_start_matches("./").to_owned() } else { format!("**/{glob}") };
        let wrong = |why| invalid(format!("The glob is not valid: {why}."), "For example: `src/**/*.rs`.");
        // Brackets can be a wildcard or part of a name, as in `app/[id]`, and a listing shows both.
        let set = match (rules::glob(&glob), rules::glob(&rules::escape(&glob, &['[', ']']))) {
            (Err(why), Err(_)) => return Err(wrong(why)),
            (wildcard, name) => globset::GlobSet::new(wildcard.into_iter().chain(name)),
        };
        set.map_err(|error| wrong(error.kind().to_string()))
    });
    let glob = glob.transpose()?;
    let fill = |depth: Option<usize>| {
        let mut page = Page::default();
        for (path, entry) in walk(view, &start, depth)? {
            let wanted = match &glob {
                Some(glob) => {
                    !is_dir(&entry)
                        && (glob.is_match(&path)
                            || path.strip_prefix(&start).is_ok_and(|rest| glob.is_match(rest)))
                }
                None => !is_dir(&entry) || Some(entry.depth()) == depth,
            };
            if wanted && !page.push(&format!("{}{}\n", shown(&path), if is_dir(&entry) { "/" } else { "" })) {
                break;
            }
        }
        Ok::<_, Refusal>(page)
    };
    let (none, more) = ("No files.\n", "… and more. Give a narrower `path` or `glob`.\n");
    let all = fill(None)?;
    if !all.full || glob.is_some() {
        return Ok(all.finish(none, more));
    }
    // The top of a large tree says more than the start of it.
    let two = fill(Some(2))?;
    let top = if two.full { fill(Some(1))? } else { two };
    let note = if top.full {
        more
    } else {
        "… and more in each directory that ends in `/`. Give one as `path`.\n"
    };
    Ok(Page { full: true, ..top }.finish(none, note))
}
