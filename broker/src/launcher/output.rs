//! A run's output: its head and tail in memory, and all of it in an artifact when the result shows
//! anything else than the exact bytes.

use crate::launcher::terminal::Terminal;
use serde_json::Value;
use sha2::{Digest as _, Sha256};
use std::cell::{Cell, RefCell};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use writ_egress::scrub::Scrubber;
use writ_protocol::job::Task;
use writ_protocol::mcp::{MAX_ATTACHMENTS, MAX_INLINE_STRUCTURED};
use writ_protocol::receipt::Ran;
use writ_protocol::tools::MAX_INLINE_OUTPUT;
use writ_protocol::{Digest, bounded};

const SPLIT_SECRET: &str =
    "The output held a secret that was split by terminal codes, so only the text shown here is kept.";

/// What a run has printed so far.
#[derive(Default)]
pub struct Live {
    exact: RefCell<Ends>,
    /// The run has secrets and has printed terminal codes, which may have split one.
    is_withheld: Cell<bool>,
}

impl Live {
    pub fn is_withheld(&self) -> bool {
        self.is_withheld.get()
    }

    /// The exact bytes from `offset` on, as far as they are in the head. `None` if only the artifact has more.
    pub fn head_from(&self, offset: u64) -> Option<Vec<u8>> {
        let exact = self.exact.borrow();
        let rest = exact.head.get(usize::try_from(offset).ok()?..)?;
        (!rest.is_empty() || exact.tail.is_empty()).then(|| rest.to_vec())
    }

    pub fn text(&self) -> String {
        if self.is_withheld.get() {
            return "This step has a secret and prints terminal codes, so its output is shown when it ends."
                .to_owned();
        }
        let (exact, mut terminal) = (self.exact.borrow(), Terminal::default());
        terminal.push(exact.excerpt(exact.total).as_bytes());
        terminal.finish();
        String::from_utf8_lossy(&terminal.take_text().shown).into_owned()
    }
}

pub struct Capture {
    pub live: Rc<Live>,
    hash: Sha256,
    /// Only a program's output is meant for a terminal.
    rendering: Option<Box<Rendering>>,
    /// Where an artifact may go.
    path: Option<PathBuf>,
    /// Whether the artifact was begun. It has no `file` after a write has failed.
    spilled: bool,
    file: Option<File>,
    /// The structured result of a server's tool.
    pub structured: Option<Value>,
    attachments: usize,
}

pub struct Output {
    pub text: String,
    /// Whether `text` is not the exact output.
    pub cut: bool,
    pub bytes: u64,
    pub digest: Digest,
}

impl Capture {
    /// For output that is shown as it came.
    pub fn new(artifact: Option<PathBuf>) -> Self {
        let (live, hash) = (Rc::default(), Sha256::new());
        Self {
            live,
            hash,
            rendering: None,
            path: artifact,
            spilled: false,
            file: None,
            structured: None,
            attachments: 0,
        }
    }

    /// A program's output is shown as a terminal would show it. A file's content, a reply and a tool's result are not.
    pub fn of(task: Task<'_>, artifact: Option<PathBuf>) -> Self {
        // Only rendering finds a secret that codes have split, so a server that has one is treated as any program is.
        let has_secrets = task.action().is_some_and(|action| !action.reach.secrets.is_empty());
        let is_for_a_terminal = task.command().is_some() && (task.server().is_none() || has_secrets);
        Self { rendering: is_for_a_terminal.then(Box::default), ..Self::new(artifact) }
    }

    /// Takes the run's secrets, before any of its output.
    pub fn keep_out(&mut self, secrets: Scrubber) {
        if let Some(rendering) = &mut self.rendering {
            rendering.scrubbed = Some((Scrubbed::new(secrets.clone()), Scrubbed::new(secrets)));
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.hash.update(bytes);
        if self.live.exact.borrow().total + bytes.len() as u64 > MAX_INLINE_OUTPUT as u64 {
            self.spill();
            // A full disk shortens the artifact. The step and its receipt do not depend on it.
            self.file = self.file.take().filter(|mut file| file.write_all(bytes).is_ok());
        }
        self.live.exact.borrow_mut().push(bytes);
        if let Some(rendering) = &mut self.rendering {
            rendering.push(bytes);
            self.live.is_withheld.set(rendering.scrubbed.is_some() && !rendering.terminal.is_plain());
        }
    }

    pub fn take_structured(&mut self, json: &str) {
        self.structured =
            (json.len() <= MAX_INLINE_STRUCTURED).then(|| bounded::parse(json.as_bytes()).ok()).flatten();
    }

    /// Keeps the next attachment beside the artifact. A full disk loses it, and nothing else.
    pub fn attach(&mut self, content: &[u8]) {
        self.attachments += 1;
        if let Some(path) = self.path.as_ref().filter(|_| self.attachments <= MAX_ATTACHMENTS) {
            let path = path.with_extension(self.attachments.to_string());
            let written =
                path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&path, content));
            if written.is_err() {
                let _ = fs::remove_file(path);
            }
        }
    }

    /// Like [`Self::finish`], with the output as a terminal would show it where that differs.
    pub fn finish_run(mut self, ran: &mut Ran) -> Output {
        let Some(rendering) = self.rendering.take().filter(|rendering| !rendering.terminal.is_plain()) else {
            return self.finish();
        };
        let (shown, held_secret) = rendering.finish(ran.end.is_conclusive());
        let text = shown.excerpt(self.live.exact.borrow().total);
        if !held_secret {
            return self.finish_as(text);
        }
        // Whoever read the exact bytes could put the secret together, so the text takes their place.
        if let Some(path) = &self.path {
            let _ = fs::remove_file(path);
        }
        ran.warnings.push(SPLIT_SECRET.to_owned());
        Output { cut: false, bytes: text.len() as u64, digest: Digest::of(&text), text }
    }

    pub fn finish(self) -> Output {
        let exact = self.live.exact.borrow();
        let text = exact.excerpt(exact.total);
        drop(exact);
        self.finish_as(text)
    }

    fn finish_as(mut self, text: String) -> Output {
        let live = self.live.clone();
        let exact = live.exact.borrow();
        let cut = !exact.tail.is_empty() || text.as_bytes() != exact.head;
        if cut {
            self.spill();
        }
        if let Some(file) = &self.file {
            let _ = file.sync_data();
        }
        Output { text, cut, bytes: exact.total, digest: Digest(self.hash.finalize().into()) }
    }

    /// Begins the artifact with all that has come so far, which still fits in the head.
    fn spill(&mut self) {
        if std::mem::replace(&mut self.spilled, true) {
            return;
        }
        let Some(path) = &self.path else { return };
        let created = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create(path));
        self.file = created.ok().filter(|mut file| file.write_all(&self.live.exact.borrow().head).is_ok());
    }
}

/// A piece of an artifact, and the size of the whole file.
pub fn read_artifact(path: &Path, offset: u64, length: usize) -> io::Result<(Vec<u8>, u64)> {
    let file = File::open(path)?;
    let (size, mut bytes) = (file.metadata()?.len(), vec![0; length]);
    let count = file.read_at(&mut bytes, offset.min(size))?;
    bytes.truncate(count);
    Ok((bytes, size))
}

/// The beginning and the end of a stream, which do not overlap.
#[derive(Default)]
struct Ends {
    head: Vec<u8>,
    tail: Vec<u8>,
    total: u64,
}

impl Ends {
    fn push(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        let (head, rest) = bytes.split_at(bytes.len().min(MAX_INLINE_OUTPUT - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend_from_slice(rest);
        self.tail.drain(..self.tail.len().saturating_sub(MAX_INLINE_OUTPUT));
    }

    /// `whole` is the size to name if it is cut.
    fn excerpt(&self, whole: u64) -> String {
        let kept = [self.head.as_slice(), self.tail.as_slice()].concat();
        excerpt(&String::from_utf8_lossy(&kept), whole, MAX_INLINE_OUTPUT)
    }
}

/// The supervisor has scrubbed the exact bytes. But a secret with a colour code in the middle, or one that
/// is drawn in pieces, is whole only after rendering. So what the terminal gives is scrubbed again.
#[derive(Default)]
struct Rendering {
    terminal: Terminal,
    /// For a run without secrets.
    shown: Ends,
    /// For a run with secrets: what is shown, and all that was printed, which a later code may have erased.
    scrubbed: Option<(Scrubbed, Scrubbed)>,
}

impl Rendering {
    fn push(&mut self, bytes: &[u8]) {
        self.terminal.push(bytes);
        self.pass_on();
    }

    fn pass_on(&mut self) {
        let text = self.terminal.take_text();
        match &mut self.scrubbed {
            Some((shown, printed)) => {
                shown.push(&text.shown);
                printed.push(&text.printed);
            }
            None => self.shown.push(&text.shown),
        }
    }

    /// Gives the text, and whether the output held a secret.
    fn finish(mut self, is_whole: bool) -> (Ends, bool) {
        self.terminal.finish();
        self.pass_on();
        let Some((shown, printed)) = self.scrubbed else { return (self.shown, false) };
        match printed.finish(is_whole) {
            // The screen may show a secret of which only a part was overwritten, and no scrubber finds that.
            (text, true) => (text, true),
            (_, false) => shown.finish(is_whole),
        }
    }
}

/// The ends of a scrubbed stream. The digests of what went in and came out tell whether it held a secret.
struct Scrubbed {
    scrubber: Scrubber,
    ends: Ends,
    input: Sha256,
    output: Sha256,
}

impl Scrubbed {
    fn new(scrubber: Scrubber) -> Self {
        Self { scrubber, ends: Ends::default(), input: Sha256::new(), output: Sha256::new() }
    }

    fn push(&mut self, bytes: &[u8]) {
        let safe = self.scrubber.push(bytes);
        self.input.update(bytes);
        self.output.update(&safe);
        self.ends.push(&safe);
    }

    /// A stream that is not whole loses its last line, which may end in half a secret.
    fn finish(mut self, is_whole: bool) -> (Ends, bool) {
        let rest = self.scrubber.clone().finish();
        self.output.update(&rest);
        self.ends.push(&if is_whole { rest } else { self.scrubber.cut() });
        (self.ends, self.input.finalize() != self.output.finalize())
    }
}

/// `text` if it takes at most `budget` bytes in JSON, and otherwise its head and tail.
pub fn excerpt(text: &str, total: u64, budget: usize) -> String {
    if fitting(text.chars(), budget) == text.len() {
        return text.to_owned();
    }
    let marker = format!("\n[… cut; the whole is {total} bytes …]\n");
    let room = budget.saturating_sub(marker.len() + 2);
    // The end gets more: that is where a test run says what failed.
    let (head, tail) = (fitting(text.chars(), room / 3), fitting(text.chars().rev(), room - room / 3));
    format!("{}{marker}{}", &text[..head], &text[text.len() - tail..])
}

/// How many bytes of these characters fit in `budget` bytes of JSON.
pub fn fitting(chars: impl Iterator<Item = char>, mut budget: usize) -> usize {
    let fits = |c: &char| {
        let size = match c {
            '"' | '\\' | '\n' | '\r' | '\t' => 2,
            '\0'..='\x1f' => 6,
            _ => c.len_utf8(),
        };
        budget.checked_sub(size).map(|left| budget = left).is_some()
    };
    chars.take_while(fits).map(char::len_utf8).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn captured(bytes: &[u8]) -> Output {
        let mut capture = Capture::new(None);
        bytes.chunks(777).for_each(|chunk| capture.push(chunk));
        capture.finish()
    }

    #[test]
    fn short_text_is_kept_whole() {
        let output = captured("é".repeat(MAX_INLINE_OUTPUT / 2).as_bytes());
        assert_eq!((output.text.len(), output.cut), (MAX_INLINE_OUTPUT, false));
        assert!(captured(b"\xff").cut);
    }

    #[test]
    fn long_output_keeps_both_ends_within_the_budget_however_it_escapes() {
        for (filler, count) in [("a", MAX_INLINE_OUTPUT), ("\x01", 3000), ("\"", 50_000), ("😀", 50_000)] {
            let whole = format!("start{}end", filler.repeat(count));
            let output = captured(whole.as_bytes());
            assert!(output.cut && output.text.starts_with("start") && output.text.ends_with("end"));
            assert!(writ_protocol::text::json(&output.text).len() <= MAX_INLINE_OUTPUT + 2);
            assert_eq!((output.bytes, output.digest), (whole.len() as u64, Digest::of(&whole)));
        }
    }
}
