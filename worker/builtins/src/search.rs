//! `file.search`. Files are searched in any order, and the answer is the first page of matches in the order of paths.

use super::look::{self, Page, Text};
use super::view::{MAX_FILE, View};
use super::{Params, Report, encoding, invalid};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{Searcher, SearcherBuilder, sinks};
use ignore::{DirEntry, WalkState};
use regex::Regex;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use writ_protocol::job::Limits;
use writ_protocol::tools::MAX_INLINE_OUTPUT;
use writ_protocol::{Refusal, text};

/// How much of a matching line is shown.
const MATCH_WIDTH: usize = 300;
const MAX_THREADS: usize = 8;
/// Threads count against a step's limits, so a step with less than either of these starts none.
const PROCESSES_FOR_THREADS: u64 = 32;
const MEMORY_FOR_THREADS: u64 = 512 << 20;
/// Most files are read whole with this much, and no more is read of a binary one.
const FIRST_READ: usize = 64 << 10;
/// Only one file above this size is in memory at a time.
const LARGE_FILE: u64 = 1 << 20;

pub fn search(view: &View<'_>, params: Params<'_>, limits: &Limits) -> Result<Report, Refusal> {
    let pattern = Pattern::new(params.text("pattern"))?;
    let mut walk = look::walker(view, &view.resolve(params.text("path"))?)?;
    let search = Search { view, matches: Mutex::default(), large_file: Mutex::default() };
    let threads = threads(limits);
    if threads > 1 {
        walk.threads(threads).build_parallel().run(|| {
            let mut visitor = Visitor::new(&search, pattern.clone());
            Box::new(move |entry| entry.map_or(WalkState::Continue, |entry| visitor.visit(&entry)))
        });
    } else {
        let mut visitor = Visitor::new(&search, pattern);
        for entry in walk.sort_by_file_name(Ord::cmp).build().flatten() {
            // In this order, all that follows lies beyond the page too.
            if visitor.visit(&entry) == WalkState::Skip {
                break;
            }
        }
    }
    std::mem::take(&mut *lock(&search.matches)).report()
}

fn threads(limits: &Limits) -> usize {
    if limits.processes < PROCESSES_FOR_THREADS || limits.memory < MEMORY_FOR_THREADS {
        return 1;
    }
    std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS)
}

/// What the threads of one search share.
struct Search<'a> {
    view: &'a View<'a>,
    matches: Mutex<Matches>,
    large_file: Mutex<()>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One thread's part of a search.
struct Visitor<'a> {
    search: &'a Search<'a>,
    pattern: Pattern,
    searcher: Searcher,
    buffer: Vec<u8>,
}

impl<'a> Visitor<'a> {
    fn new(search: &'a Search<'a>, pattern: Pattern) -> Self {
        let searcher = SearcherBuilder::new().bom_sniffing(false).build();
        Self { search, pattern, searcher, buffer: Vec::with_capacity(FIRST_READ) }
    }

    /// Skips an entry that lies beyond the page.
    fn visit(&mut self, entry: &DirEntry) -> WalkState {
        if lock(&self.search.matches).ends_before(entry.path()) {
            return WalkState::Skip;
        }
        if entry.file_type().is_some_and(|kind| kind.is_file()) {
            let mut hits =
                Hits { root: self.search.view.root(), path: entry.path(), lines: Vec::new(), bytes: 0 };
            let failure = self.search_file(&mut hits).err();
            if !hits.lines.is_empty() || failure.is_some() {
                lock(&self.search.matches).insert(hits, failure);
            }
        }
        WalkState::Continue
    }

    /// Passes over a file that is binary or cannot be opened.
    fn search_file(&mut self, hits: &mut Hits<'_>) -> Result<(), Refusal> {
        let Ok(mut file) = File::open(hits.path) else { return Ok(()) };
        self.buffer.clear();
        if file.by_ref().take(FIRST_READ as u64).read_to_end(&mut self.buffer).is_err() {
            return Ok(());
        }
        if self.buffer.len() < FIRST_READ {
            self.pattern.search_bytes(&mut self.searcher, &self.buffer, hits);
            return Ok(());
        }
        let Ok(status) = file.metadata() else { return Ok(()) };
        if look::starts_as_binary(&self.buffer) {
            return Ok(());
        }
        let _turn = (status.len() > LARGE_FILE).then(|| lock(&self.search.large_file));
        if status.len() > MAX_FILE {
            return self.search_line_by_line(hits);
        }
        let mut bytes = self.buffer.clone();
        if file.read_to_end(&mut bytes).is_ok() {
            self.pattern.search_bytes(&mut self.searcher, &bytes, hits);
        }
        Ok(())
    }

    /// For a file that is too large to hold.
    fn search_line_by_line(&self, hits: &mut Hits<'_>) -> Result<(), Refusal> {
        let (view, path) = (self.search.view, hits.relative_path());
        let Ok(Some(mut text)) = Text::open(view, path) else { return Ok(()) };
        for number in 1.. {
            let Some((line, _)) = text.next(MAX_FILE).map_err(view.failed(path))? else { break };
            if !hits.add_if_match(&self.pattern.exact, number, &line) {
                break;
            }
        }
        Ok(())
    }
}

#[derive(Clone)]
struct Pattern {
    /// Decides whether one line matches, and where.
    exact: Regex,
    /// Finds the lines that may match, in a whole file at once.
    candidates: RegexMatcher,
}

impl Pattern {
    fn new(pattern: &str) -> Result<Self, Refusal> {
        let wrong = |error: &dyn std::error::Error| {
            invalid(
                format!("The pattern is not a valid regular expression: {error}"),
                "Put `\\` before each of `.*+?()[]{}|^$\\` that is meant literally.",
            )
        };
        let exact = Regex::new(pattern).map_err(|error| wrong(&error))?;
        let mut builder = RegexMatcherBuilder::new();
        builder.multi_line(true).line_terminator(Some(b'\n')).dfa_size_limit(2 << 20);
        // grep-regex refuses a few valid patterns, such as one with `\n` in it. Then every line is a candidate.
        let candidates =
            builder.build(pattern).or_else(|_| builder.build("")).map_err(|error| wrong(&error))?;
        Ok(Self { exact, candidates })
    }

    fn search_bytes(&self, searcher: &mut Searcher, bytes: &[u8], hits: &mut Hits<'_>) {
        let Some(text) = searchable(bytes) else { return };
        let sink = sinks::UTF8(|number, line| Ok(hits.add_if_match(&self.exact, number, line)));
        // Searching a slice fails only if the sink does, and the text is valid UTF-8.
        let _ = searcher.search_slice(&self.candidates, text.as_bytes(), sink);
    }
}

/// A file's text with `\n` alone at each line's end, or `None` for a binary file.
fn searchable(bytes: &[u8]) -> Option<Cow<'_, str>> {
    if memchr::memchr2(0, b'\r', bytes).is_none()
        && let Ok(text) = str::from_utf8(bytes)
    {
        return Some(text.strip_prefix(encoding::BOM).unwrap_or(text).into());
    }
    let (text, _) = encoding::decode(bytes)?;
    if !text.contains('\r') {
        return Some(text.into());
    }
    let mut plain = String::with_capacity(text.len() + 1);
    for line in text.split_inclusive('\n') {
        plain.push_str(line.trim_end_matches(['\n', '\r']));
        plain.push('\n');
    }
    Some(plain.into())
}

/// The lines of output for one file.
struct Hits<'a> {
    root: &'a Path,
    path: &'a Path,
    lines: Vec<String>,
    bytes: usize,
}

impl<'a> Hits<'a> {
    fn relative_path(&self) -> &'a Path {
        self.path.strip_prefix(self.root).unwrap_or(self.path)
    }

    /// Answers whether the page may have room for more of this file.
    fn add_if_match(&mut self, pattern: &Regex, number: u64, line: &str) -> bool {
        let line = line.trim_end_matches(['\n', '\r']);
        if let Some(found) = pattern.find(line) {
            let is_far_in = found.end() > MATCH_WIDTH;
            let from = if is_far_in { line.floor_char_boundary(found.start().saturating_sub(80)) } else { 0 };
            let gap = if from > 0 { "…" } else { "" };
            let (name, excerpt) = (look::shown(self.relative_path()), text::clip(&line[from..], MATCH_WIDTH));
            let shown = format!("{name}:{number}:{gap}{excerpt}\n");
            self.bytes += shown.len();
            self.lines.push(shown);
        }
        self.bytes <= ENOUGH
    }
}

/// So many bytes of matches overflow a page for certain, even if its first line is longer than a page.
const ENOUGH: usize = 3 * MAX_INLINE_OUTPUT;

/// The earliest matches so far, by path. Those that cannot be on the page are dropped.
#[derive(Default)]
struct Matches {
    files: BTreeMap<PathBuf, FileMatches>,
    bytes: usize,
}

struct FileMatches {
    lines: Vec<String>,
    bytes: usize,
    /// Why the rest of the file could not be read.
    failure: Option<Refusal>,
}

impl Matches {
    fn insert(&mut self, Hits { path, lines, bytes, .. }: Hits<'_>, failure: Option<Refusal>) {
        self.bytes += bytes;
        self.files.insert(path.to_owned(), FileMatches { lines, bytes, failure });
        while let Some(last) = self.files.last_entry()
            && self.bytes - last.get().bytes > ENOUGH
        {
            self.bytes -= last.remove().bytes;
        }
    }

    /// Whether the page is full before `path`, and so before all that is beneath it.
    fn ends_before(&self, path: &Path) -> bool {
        self.bytes > ENOUGH && self.files.last_key_value().is_some_and(|(last, _)| last.as_path() < path)
    }

    fn report(self) -> Result<Report, Refusal> {
        let mut page = Page::default();
        'files: for file in self.files.into_values() {
            for line in file.lines {
                if !page.push(&line) {
                    break 'files;
                }
            }
            if let Some(failure) = file.failure {
                return Err(failure);
            }
        }
        let matches = page.lines;
        let report = page.finish("No matches.\n", "… and more. Give a narrower `pattern` or `path`.\n");
        Ok(report.with("matches", Some(matches)))
    }
}
