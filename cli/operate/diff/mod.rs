//! `writ diff`: what a job changed, for a person, for `git apply` or as JSON.

mod stat;

use super::style::{self, Paint};
use crate::context::{self, Context};
use crate::pager;
use crate::progress::while_waiting;
use anyhow::{Result, bail};
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use writ_ipc::client::{Client, Door};
use writ_operator::diff::{Files, LineKind, Unified};
use writ_protocol::operator::Request;
use writ_protocol::receipt::is_in_git;
use writ_protocol::report::DiffOf;
use writ_protocol::text;
use writ_workspace::name;
use writ_workspace::pattern::Selection;

/// The largest file whose lines a person is shown, or `--json` gives.
const LARGEST_SHOWN: u64 = 16 << 20;
/// The largest file in a patch. Comparing takes several times its size in memory.
const LARGEST_IN_A_PATCH: u64 = 256 << 20;
/// An inbox item is held in memory whole. Files past this much text are only named in it.
const TEXT_IN_AN_ITEM: usize = 32 << 20;

#[derive(clap::Args)]
pub struct Diff {
    /// A job for its latest attempt, or the id of an attempt or an execution
    #[arg(value_name = "JOB")]
    id: String,
    /// Only these files, directories or patterns, from the top of the workspace
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Write a patch for `git apply`: every byte as it is, and none of git's own files
    #[arg(long)]
    raw: bool,
    /// Show only how many lines each file gained and lost
    #[arg(long, conflicts_with = "raw")]
    stat: bool,
    /// Print straight to the terminal, and not through $PAGER or less
    #[arg(long)]
    no_pager: bool,
}

impl Diff {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let as_patch = self.raw && !context.json;
        let largest = if as_patch { LARGEST_IN_A_PATCH } else { LARGEST_SHOWN };
        let (of, mut files) = fetch(context, &self.id, &as_in_receipts(&self.paths), largest)?;
        if let DiffOf::Earlier(attempt) = &of {
            note(&format!("The latest attempt has changed nothing yet. This is the work of {attempt}."));
        }
        if context.json && self.stat {
            return context.show(&stat::gather(&mut files)?, String::new);
        }
        if context.json {
            let mut versions = Vec::new();
            while let Some(file) = files.next_file()? {
                versions.push(file.into_versions());
            }
            return context.show(&versions, String::new);
        }
        if files.is_empty()? {
            note(&match of {
                DiffOf::NothingSince(attempt) => {
                    format!("No changes. `writ diff {attempt}` shows those of an earlier attempt.")
                }
                _ if self.paths.is_empty() => "No changes.".to_owned(),
                _ => "No changes there. Paths start at the top of the workspace.".to_owned(),
            });
        } else if as_patch {
            print_patch(&mut files)?;
        } else {
            self.print_for_a_person(&mut files)?;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn print_for_a_person(&self, files: &mut Files) -> Result<()> {
        let colour = style::colour(&io::stdout());
        let mut print = || match self.stat {
            true => context::print(&stat::table(&stat::gather(files)?, colour)),
            false => describe(files, colour, usize::MAX, context::print).map(drop),
        };
        if self.no_pager { print() } else { pager::around(print) }
    }
}

/// Contents of over `largest` bytes are left out.
fn fetch(context: &Context, id: &str, only: &[String], largest: u64) -> Result<(DiffOf, Files<'static>)> {
    // A wrong path is refused even if nothing has changed.
    Selection::new(only)?;
    let mut broker = Client::connect(&context.layout, Door::Operator)?;
    let request = Request::Diff { id: id.to_owned(), largest, only: only.to_vec() };
    let of = while_waiting("Comparing", || broker.call(&request))?;
    Ok((of, Files::new(move || while_waiting("Comparing", || broker.call(&Request::DiffPage)))))
}

/// Paths from the command line, as the broker takes them.
pub fn as_in_receipts(paths: &[PathBuf]) -> Vec<String> {
    paths.iter().map(|path| name::show(path)).collect()
}

fn note(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}

fn print_patch(files: &mut Files) -> Result<()> {
    let (unified, mut in_git) = (Unified::default(), 0);
    while let Some(file) = files.next_file()? {
        if is_in_git(&file.versions.path) {
            in_git += 1;
            continue;
        }
        let Some(patch) = unified.patch(&file) else {
            bail!(
                "the patch is not whole: {} is over {}, the most that a patch holds of one file, \
                 or the disk had no room to keep its old content",
                text::quote(&file.versions.path),
                text::size(LARGEST_IN_A_PATCH)
            );
        };
        context::print_bytes(&patch)?;
    }
    if in_git > 0 {
        note(&format!("{in_git} of git's own files changed too. Git applies no patch to those."));
    }
    Ok(())
}

/// The diff of an inbox item, with no colour, and how many files changed.
pub fn for_an_item(context: &Context, id: &str, only: &[String]) -> Result<(String, u64)> {
    let (_, mut files) = fetch(context, id, only, LARGEST_SHOWN)?;
    let mut diff = String::new();
    let count = describe(&mut files, false, TEXT_IN_AN_ITEM, |lines| {
        diff += lines;
        Ok(())
    })?;
    Ok((diff, count))
}

/// Gives `show` each file's lines, until they have taken `room` bytes, and only its headers after that.
/// Returns how many files changed.
fn describe(
    files: &mut Files,
    colour: bool,
    mut room: usize,
    mut show: impl FnMut(&str) -> Result<()>,
) -> Result<u64> {
    let (unified, mut count, mut bookkeeping) = (Unified::default(), 0, 0);
    while let Some(mut file) = files.next_file()? {
        count += 1;
        if file.is_git_bookkeeping() {
            bookkeeping += 1;
            continue;
        }
        if room == 0 {
            (file.before, file.after) = (Vec::new(), Vec::new());
        }
        let lines: String =
            unified.view(&file).iter().map(|(kind, line)| painted(*kind, line, colour) + "\n").collect();
        room = room.saturating_sub(lines.len());
        show(&lines)?;
    }
    show(&bookkeeping_line(bookkeeping))?;
    Ok(count)
}

fn painted(kind: LineKind, line: &str, colour: bool) -> String {
    match kind {
        LineKind::Header => Paint::Bold.on(line, colour),
        LineKind::Hunk => Paint::Cyan.on(line, colour),
        LineKind::Added => Paint::Green.on(line, colour),
        LineKind::Removed => Paint::Red.on(line, colour),
        LineKind::Plain => line.to_owned(),
    }
}

fn bookkeeping_line(files: usize) -> String {
    match files {
        0 => String::new(),
        _ => format!("{files} of git's own files changed. `git log` and `git status` show how.\n"),
    }
}
