//! `writ diff --stat`: how many lines each file gained and lost.

use crate::operate::style::Paint;
use anyhow::Result;
use serde::Serialize;
use unicode_width::UnicodeWidthStr;
use writ_operator::diff::{File, Files, Lines, Unified};
use writ_operator::words::count;
use writ_protocol::text;

/// A longer name pushes its own counts to the right, and not those of every file.
const WIDEST_NAME: usize = 60;
const WIDEST_BAR: u64 = 30;

#[derive(Serialize)]
pub struct FileStat {
    path: String,
    /// `None` for a file that is not text, or is too large to compare.
    lines: Option<Lines>,
    size_before: Option<u64>,
    size_after: Option<u64>,
    #[serde(skip)]
    is_git_bookkeeping: bool,
}

pub fn gather(files: &mut Files) -> Result<Vec<FileStat>> {
    let (unified, mut stats) = (Unified::default(), Vec::new());
    while let Some(file) = files.next_file()? {
        let (lines, is_git_bookkeeping) = (unified.count(&file), file.is_git_bookkeeping());
        let File { versions, .. } = file;
        let [size_before, size_after] = [versions.before, versions.after].map(|version| Some(version?.size));
        stats.push(FileStat { path: versions.path, lines, size_before, size_after, is_git_bookkeeping });
    }
    Ok(stats)
}

/// A line for each file, and one for their sum. Empty if there is no file.
pub fn table(stats: &[FileStat], colour: bool) -> String {
    let (bookkeeping, shown): (Vec<_>, Vec<_>) = stats.iter().partition(|stat| stat.is_git_bookkeeping);
    let names: Vec<_> = shown.iter().map(|stat| text::visible(&stat.path)).collect();
    let name_width = names.iter().map(|name| name.width()).max().unwrap_or(0).min(WIDEST_NAME);
    let counted = || shown.iter().filter_map(|stat| stat.lines);
    let most = counted().map(|lines| lines.added + lines.removed).max().unwrap_or(0);
    let digits = most.to_string().len();

    let mut table = String::new();
    for (stat, name) in shown.iter().zip(names) {
        let padding = " ".repeat(name_width.saturating_sub(name.width()));
        let change = match stat.lines {
            Some(lines) => format!("{:digits$} {}", lines.added + lines.removed, bar(lines, most, colour)),
            None => {
                let [before, after] =
                    [stat.size_before, stat.size_after].map(|size| text::size(size.unwrap_or(0)));
                format!("{before} -> {after}")
            }
        };
        table += &format!(" {name}{padding} | {}\n", change.trim_end());
    }
    if !shown.is_empty() {
        let files = count(shown.len() as u64, "file");
        let insertions = count(counted().map(|lines| lines.added).sum(), "insertion");
        let deletions = count(counted().map(|lines| lines.removed).sum(), "deletion");
        table += &format!(" {files} changed, {insertions}(+), {deletions}(-)\n");
    }
    table + &super::bookkeeping_line(bookkeeping.len())
}

/// Scaled so that a file with `most` changed lines fills the bar, and any change shows.
fn bar(lines: Lines, most: u64, colour: bool) -> String {
    let marks =
        |mark: &str, lines: u64, paint: Paint| match (lines * WIDEST_BAR).div_ceil(most.max(WIDEST_BAR)) {
            0 => String::new(),
            length => paint.on(&mark.repeat(length as usize), colour),
        };
    marks("+", lines.added, Paint::Green) + &marks("-", lines.removed, Paint::Red)
}
