//! Job files: from the text that a person or an agent wrote to a job that has yet to be resolved.

mod additions;
mod proposal;
mod read;
mod servers;
mod table;
mod units;

use crate::job::{Job, SHELL, Step};
use crate::rules::{self, Fault};
use crate::{now, text};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use toml::de::DeTable;

pub use additions::{further_steps, raised_limits};
pub use proposal::{check_proposal, type_faults};
pub use units::{duration, path_pattern, rate};

/// The largest job file, in bytes.
pub const MAX_FILE: usize = 256 * 1024;
/// The most faults that are reported for one file.
const MAX_FAULTS: usize = 50;

/// A job as it was written. Its paths may be relative or start with `~`, its programs and users are
/// bare names, its pins have no digests, and it has no agent yet.
#[derive(Clone, Debug)]
pub struct Draft {
    pub job: Job,
    pub agent: Option<String>,
    /// Service to the file that holds its certificates.
    pub ca_files: BTreeMap<String, String>,
    pub lines: Lines,
}

/// The line on which each key was written.
#[derive(Clone, Debug, Default)]
pub struct Lines(BTreeMap<String, usize>);

/// A fault, with the line of its key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Located {
    pub line: usize,
    pub fault: Fault,
}

impl fmt::Display for Located {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.fault)
    }
}

impl Lines {
    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    /// Puts faults in the file's order. One whose key was left out gets the line of its table.
    pub fn locate(&self, mut faults: Vec<Fault>) -> Vec<Located> {
        // The rules know the shell as a step, and the file has it as [shell].
        if self.has(SHELL) && !self.has("steps.shell") {
            let is_of_shell = |key: &str| key == "steps.shell" || key.starts_with("steps.shell.");
            for fault in faults.iter_mut().filter(|fault| is_of_shell(&fault.key)) {
                fault.key.drain(.."steps.".len());
            }
        }
        for fault in &mut faults {
            if let Some(key) = servers::key_in_file(&fault.key, |key| self.has(key)) {
                fault.key = key;
            }
        }
        let line = |key: &str| {
            let parents = key.rmatch_indices(['.', '[']).map(|(at, _)| &key[..at]);
            std::iter::once(key).chain(parents).find_map(|key| self.0.get(key).copied()).unwrap_or(1)
        };
        in_order(faults.into_iter().map(|fault| Located { line: line(&fault.key), fault }).collect())
    }
}

fn in_order(mut faults: Vec<Located>) -> Vec<Located> {
    faults.sort_by_key(|fault| fault.line);
    // Each of a server's tools has the faults of that server.
    let mut seen = BTreeSet::new();
    faults.retain(|fault| seen.insert(fault.to_string()));
    if let Some(line) = faults.get(MAX_FAULTS).map(|fault| fault.line) {
        let cause = format!("{} more faults follow.", faults.len() - MAX_FAULTS);
        faults.truncate(MAX_FAULTS);
        faults.push(Located { line, fault: Fault::new("", cause, "Mend those above first.") });
    }
    faults
}

/// Reads a job file, or reports all that is wrong with it.
pub fn parse(bytes: &[u8]) -> Result<Draft, Vec<Located>> {
    parse_with(bytes, |_| Vec::new())
}

/// Reports the faults that `more` finds together with the file's own.
fn parse_with(bytes: &[u8], more: impl Fn(&Draft) -> Vec<Fault>) -> Result<Draft, Vec<Located>> {
    let text = decode(bytes).map_err(|fault| vec![fault])?;
    let mut reader = table::Reader::new(&text);
    let (root, errors) = DeTable::parse_recoverable(&text);
    if !errors.is_empty() {
        let mut faults: Vec<_> = errors.iter().map(|error| syntax(&text, &reader, error)).collect();
        // One slip often trips the parser several times on its line.
        faults.sort_by_key(|fault| fault.line);
        faults.dedup_by_key(|fault| fault.line);
        return Err(in_order(faults));
    }
    let (mut draft, heirs) = read::draft(&reader, root.get_ref());
    let mut faults = reader.faults.take();
    draft.lines = Lines(std::mem::take(reader.lines.get_mut()));
    // A value that could not be read has a stand-in, about which the rules have nothing useful to say.
    let unread = |key: &str| {
        let within = |rest: &str| rest.is_empty() || rest.starts_with(['.', '[']);
        faults.iter().take(MAX_FAULTS).any(|fault| key.strip_prefix(&fault.key).is_some_and(within))
    };
    let broken: Vec<_> = rules::written(&draft.job)
        .into_iter()
        .chain(more(&draft))
        .filter(|fault| !unread(&fault.key))
        .collect();
    faults.extend(broken);
    if !faults.is_empty() {
        return Err(draft.lines.locate(faults));
    }
    // Only now, so that a fault in the job's `write` is reported once.
    let write = draft.job.workspace.as_ref().map(|workspace| workspace.write.clone()).unwrap_or_default();
    complete_writes(&mut draft.job.steps, &heirs, &write);
    Ok(draft)
}

/// Gives the job's `write` to the `heirs`, which have none of their own, and lets each step write its `stdout`.
fn complete_writes(steps: &mut BTreeMap<String, Step>, heirs: &[String], write: &[String]) {
    for (name, step) in steps {
        if heirs.contains(name) {
            step.write = write.to_vec();
        }
        let saved = step.stdout.as_deref().map(now::pattern);
        step.write.extend(saved.filter(|pattern| !step.write.contains(pattern)));
    }
}

/// The text, with `\n` for line ends, from UTF-8 or from UTF-16 that has a byte order mark.
fn decode(bytes: &[u8]) -> Result<String, Located> {
    let fault = |line, cause: &str, fix: &str| Located { line, fault: Fault::new("", cause, fix) };
    if bytes.len() > MAX_FILE {
        let cause = format!("A job file may be at most {}.", text::size(MAX_FILE as u64));
        return Err(fault(1, &cause, "Split the job, or move long scripts into files."));
    }
    let not_text = |line| fault(line, "This is not UTF-8 text.", "Save the file as UTF-8.");
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = bytes.as_chunks();
        let units: Vec<u16> = pairs.iter().copied().map(unit).collect();
        String::from_utf16(&units).ok().filter(|_| odd.is_empty()).ok_or_else(|| not_text(1))
    };
    let text = match bytes {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes)?,
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes)?,
        _ => {
            let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
            let end = valid.find('\0').unwrap_or(valid.len());
            if end < bytes.len() {
                return Err(not_text(1 + valid[..end].matches('\n').count()));
            }
            valid.to_owned()
        }
    };
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    Ok(unfenced(&text).unwrap_or(text))
}

/// A job as it comes out of a chat, between Markdown fences. Lines keep their numbers.
fn unfenced(text: &str) -> Option<String> {
    let (before, rest) = text.trim_end().strip_suffix("\n```")?.split_once("```")?;
    let (_language, body) = rest.split_once('\n')?;
    before.trim().is_empty().then(|| format!("{before}\n{body}"))
}

fn syntax(text: &str, reader: &table::Reader, error: &toml::de::Error) -> Located {
    let line = reader.line(error.span().map_or(0, |span| span.start.min(text.len().saturating_sub(1))));
    let written = reader.text_of(text, line);
    let message = error.message();
    let fix = if message.contains("recurs") {
        "Nest lists and tables less deeply."
    } else if written.contains(['“', '”', '‘', '’']) {
        "Use straight quotes (\"), not curly ones."
    } else if written.chars().any(|c| c.is_whitespace() && !c.is_ascii()) {
        "The line holds a no-break or other unusual space: type it again."
    } else if message.contains("escape") {
        "Double each backslash, or put the text in 'single quotes'."
    } else if message.contains("duplicate") {
        "Keep only one of them."
    } else {
        "Write key = \"text\", key = [\"a\", \"b\"] or [table]; text needs its quotes."
    };
    let cause = format!(
        "{} is not valid TOML: {}.",
        text::quote(written.trim()),
        text::visible(&text::clip(message, 200))
    );
    Located { line, fault: Fault::new("", cause, fix) }
}
