//! `writ audit`: the journal as JSON Lines, and its verification.

use crate::context::{Context, print};
use crate::progress::Progress;
use anyhow::{Context as _, Result, anyhow};
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use writ_ipc::{files, wire};
use writ_operator::audit::{self, Keys, PasskeyDecision, Verifier};
use writ_operator::words::{self, count};
use writ_protocol::keys::{KeyRing, PublicKey};
use writ_protocol::operator::Request;
use writ_protocol::text;

#[derive(clap::Subcommand)]
pub enum Audit {
    /// Print the whole journal as JSON Lines, ending with its signed head
    Export,
    /// Check an export's hash chain, its signed head, the signature of each grant in it, and each passkey's assertion
    ///
    /// With FILE and --key this needs no instance, and can run on another machine.
    Verify {
        /// An export, or `-` for standard input [default: the running instance's journal]
        file: Option<PathBuf>,
        /// A file of public keys to trust instead of the instance's, as `writ audit keys` prints
        #[arg(long, value_name = "PEM")]
        key: Vec<PathBuf>,
    },
    /// Print the public keys that verify this instance's exports, retired ones included
    Keys,
}

impl Audit {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        match self {
            Self::Export if io::stdout().is_terminal() => {
                export(context, None, |line| print(&text::visible_json(line)))?
            }
            Self::Export => export(context, Some("Exporting"), print)?,
            Self::Verify { file, key } => return verify(context, file.as_deref(), &key),
            Self::Keys => {
                let keys = instance_keys(context)?;
                return context.show(&keys, || keys.to_pem());
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn export(context: &Context, doing: Option<&str>, take: impl FnMut(&str) -> Result<()>) -> Result<()> {
    let progress = doing.map_or_else(Progress::hidden, Progress::start);
    let fetch = |after| context.broker(&Request::Log { after, job: None, since: None, wait: false });
    audit::export(fetch, |done, total| progress.reach(done, total), take)
}

fn verify(context: &Context, file: Option<&Path>, key_files: &[PathBuf]) -> Result<ExitCode> {
    let keys = if key_files.is_empty() {
        instance_keys(context).context("There is no key to trust; name one with --key")?
    } else {
        let mut keys = Keys::default();
        for path in key_files {
            let pem = files::read_capped(path, "a file of keys", 1 << 20).map_err(files::at(path))?;
            keys.add_pem(&pem).map_err(|why| anyhow!("{}: {why}.", path.display()))?;
        }
        keys
    };
    let mut verifier = Verifier::new(keys);
    let failed = |why| anyhow!("Verification failed: {why}.");
    match file {
        None => export(context, Some("Verifying"), |line| verifier.line(line.as_bytes()).map_err(failed))?,
        Some(path) => each_line(path, |line| verifier.line(line).map_err(failed))?,
    }
    let verified = verifier.finish().map_err(failed)?;
    context.show(&verified, || {
        let decisions: String = verified.decisions.iter().map(decision_line).collect();
        format!(
            "{decisions}Verified {} of instance {}, with {} and {}.\nThe newest is {}{}.",
            count(verified.events, "event"),
            text::visible(&verified.instance),
            count(verified.grants, "grant"),
            count(verified.receipts, "receipt"),
            verified.head,
            verified.until.map(|at| format!(", of {}", words::time(at))).unwrap_or_default(),
        )
    })
}

fn decision_line(PasskeyDecision { at, decision, passkey, name, operator, .. }: &PasskeyDecision) -> String {
    let (at, name) = (words::time(*at), words::word(name));
    text::visible(&format!("{at}  passkey {passkey} ({name}) of uid {operator}: {decision}")) + "\n"
}

fn each_line(path: &Path, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let (source, size): (Box<dyn Read>, u64) = if path == Path::new("-") {
        (Box::new(io::stdin()), 0)
    } else {
        let file = File::open(path).map_err(files::at(path))?;
        let size = file.metadata()?.len();
        (Box::new(file), size)
    };
    let progress = Progress::start("Verifying");
    let (mut reader, mut line, mut done) = (BufReader::new(source), Vec::new(), 0);
    // No event is longer than a message, so a longer line fails as soon as it is cut here.
    while reader
        .by_ref()
        .take(wire::MAX_FRAME as u64)
        .read_until(b'\n', &mut line)
        .map_err(files::at(path))?
        > 0
    {
        take(line.trim_ascii_end())?;
        done += line.len() as u64;
        progress.reach(done, size);
        line.clear();
    }
    Ok(())
}

fn instance_keys(context: &Context) -> Result<Keys> {
    let all = |ring: KeyRing| ring.all().cloned().collect::<Vec<PublicKey>>();
    Ok(Keys { issuer: all(context.layout.issuer_keys()?), broker: all(context.layout.receipt_keys()?) })
}
