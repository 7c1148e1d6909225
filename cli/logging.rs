//! The log of each role: one line on standard error for each `tracing` event.
//!
//! This subscriber also runs as root, in processes that fork and never execute. So it starts no thread, takes no
//! lock, and writes each line with one system call. It ignores spans: an event names all that it is about.
//!
//! An event carries ids, names and codes. It never carries a step's parameters or output, a header, or a secret.

use std::ffi::OsString;
use std::fmt::{Debug, Write};
use std::sync::OnceLock;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};
use writ_protocol::text;

const LEVEL_VARIABLE: &str = "WRIT_LOG";
/// systemd sets this to the device and inode of the stream that leads to the journal.
const JOURNAL_VARIABLE: &str = "JOURNAL_STREAM";
/// What a role keeps of its environment for the sake of its log.
pub const VARIABLES: [&str; 2] = [LEVEL_VARIABLE, JOURNAL_VARIABLE];

/// A pipe takes 4,096 bytes in one piece, so the lines of different processes never mix.
const MAX_LINE: usize = 4000;
const MAX_VALUE: usize = 200;

/// The level of `writ up --log`.
static CHOSEN: OnceLock<LevelFilter> = OnceLock::new();

pub fn parse_level(name: &str) -> Result<LevelFilter, &'static str> {
    match name.to_ascii_lowercase().as_str() {
        "off" => Ok(LevelFilter::OFF),
        "error" => Ok(LevelFilter::ERROR),
        "warn" => Ok(LevelFilter::WARN),
        "info" => Ok(LevelFilter::INFO),
        "debug" => Ok(LevelFilter::DEBUG),
        "trace" => Ok(LevelFilter::TRACE),
        _ => Err("write off, error, warn, info, debug or trace"),
    }
}

/// Has the roles that this process starts log at `level`, whatever its own environment says.
pub fn choose(level: LevelFilter) {
    let _ = CHOSEN.set(level);
}

/// The variables to pass on to a role.
pub fn environment() -> Vec<(&'static str, OsString)> {
    let level = match CHOSEN.get() {
        Some(level) => Some(level.to_string().into()),
        None => std::env::var_os(LEVEL_VARIABLE),
    };
    let values = [level, std::env::var_os(JOURNAL_VARIABLE)];
    VARIABLES.into_iter().zip(values).filter_map(|(name, value)| Some((name, value?))).collect()
}

/// Logs the events of this process, and of those that it forks, under the name `role`.
pub fn start(role: &str) {
    let Some(stream) = stderr_identity() else { return };
    let wanted = std::env::var_os(LEVEL_VARIABLE).filter(|name| !name.is_empty());
    let level = wanted.map_or(Ok(LevelFilter::WARN), |name| parse_level(&name.to_string_lossy()));
    let is_journal = std::env::var_os(JOURNAL_VARIABLE).is_some_and(|journal| journal == *stream);
    let log = Log { role: role.to_owned(), level: level.unwrap_or(LevelFilter::WARN), stream, is_journal };
    // This fails only if the process has its subscriber already.
    let _ = tracing::subscriber::set_global_default(log);
    if let Err(fix) = level {
        tracing::warn!("{LEVEL_VARIABLE} names no level, and is ignored; {fix}");
    }
}

/// The device and inode of standard error, as systemd writes them.
fn stderr_identity() -> Option<String> {
    let status = rustix::fs::fstat(rustix::stdio::stderr()).ok()?;
    Some(format!("{}:{}", status.st_dev, status.st_ino))
}

struct Log {
    role: String,
    level: LevelFilter,
    /// What standard error was at the start.
    stream: String,
    is_journal: bool,
}

impl Log {
    fn line(&self, event: &Event<'_>) -> String {
        let level = *event.metadata().level();
        // The journal adds the time by itself, and reads the priority from the start of the line.
        let head = if self.is_journal {
            format!("<{}>", syslog_priority(level))
        } else {
            format!("{:.3} {level:5} ", writ_ipc::clock::now())
        };
        let mut fields = Fields::default();
        event.record(&mut fields);
        let line = format!("{head}{}[{}]: {}{}", self.role, std::process::id(), fields.message, fields.pairs);
        text::clip(&text::visible(&line), MAX_LINE) + "\n"
    }
}

fn syslog_priority(level: Level) -> u8 {
    match level {
        Level::ERROR => 3,
        Level::WARN => 4,
        Level::INFO => 6,
        _ => 7,
    }
}

impl Subscriber for Log {
    /// Only writ's own events are logged, since a library's may quote what it was given.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= self.level && metadata.target().starts_with("writ")
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.level)
    }

    fn event(&self, event: &Event<'_>) {
        // A forked worker has its step's output as standard error, and the agent must not read the log there.
        if stderr_identity().as_ref() != Some(&self.stream) {
            return;
        }
        // A log that cannot be written is no reason to stop the work.
        let _ = rustix::io::write(rustix::stdio::stderr(), self.line(event).as_bytes());
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

/// An event's message, and its other fields as ` name=value`.
#[derive(Default)]
struct Fields {
    message: String,
    pairs: String,
}

impl Visit for Fields {
    /// A value that is not one plain word is quoted, so that it cannot pass for another field.
    fn record_str(&mut self, field: &Field, value: &str) {
        if field.name() == "message" {
            self.message = text::clip(value, MAX_LINE);
            return;
        }
        let value = text::clip(value, MAX_VALUE);
        let is_plain = value.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:".contains(c));
        let _ = if is_plain && !value.is_empty() {
            write!(self.pairs, " {field}={value}")
        } else {
            write!(self.pairs, " {field}={value:?}")
        };
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
