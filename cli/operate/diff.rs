//! `writ diff`: versions of files as a unified diff in git's form.

use super::style::{self, Paint};
use crate::context::Context;
use anyhow::Result;
use similar::udiff::UnifiedHunkHeader;
use similar::{ChangeTag, TextDiff};
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};
use writ_protocol::operator::Request;
use writ_protocol::report::{FileVersions, Version};
use writ_protocol::text;

const KIND: u32 = 0o170_000;
const REGULAR: u32 = 0o100_000;
const LINK: u32 = 0o120_000;
const DIRECTORY: u32 = 0o040_000;
/// After this long a diff is still right, but may not be the shortest.
const EFFORT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Diff {
    /// A job for its latest attempt, or the id of an attempt or an execution
    #[arg(value_name = "JOB")]
    id: String,
    /// Leave control characters as they are, for `git apply`
    #[arg(long)]
    raw: bool,
}

impl Diff {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let files: Vec<FileVersions> =
            style::while_waiting("Comparing", || context.broker(&Request::Diff { id: self.id }))?;
        if files.is_empty() && !context.json {
            let _ = writeln!(io::stderr(), "No changes.");
        }
        context.show(&files, || match self.raw {
            true => lines(&files).into_iter().map(|(_, line)| line + "\n").collect(),
            false => render(&files, style::colour(io::stdout())),
        })
    }
}

/// Safe for a terminal: what a file holds cannot hide or imitate a line of the diff.
pub fn render(files: &[FileVersions], colour: bool) -> String {
    let show = |(paint, line): Line| {
        let line = text::visible_lines(&line);
        paint.map_or_else(|| line.clone(), |paint| paint.on(&line, colour)) + "\n"
    };
    lines(files).into_iter().map(show).collect()
}

type Line = (Option<Paint>, String);

fn lines(files: &[FileVersions]) -> Vec<Line> {
    let (mut lines, deadline) = (Vec::new(), Instant::now() + EFFORT);
    for FileVersions { path, before, after } in files {
        match (before.as_ref(), after.as_ref()) {
            (before, after) if before == after => {}
            (Some(before), Some(after)) if before.mode & KIND != after.mode & KIND => {
                file(&mut lines, path, Some(before), None, deadline);
                file(&mut lines, path, None, Some(after), deadline);
            }
            (before, after) => file(&mut lines, path, before, after, deadline),
        }
    }
    lines
}

fn file(
    lines: &mut Vec<Line>,
    path: &str,
    before: Option<&Version>,
    after: Option<&Version>,
    deadline: Instant,
) {
    let mut header = |line: String| lines.push((Some(Paint::Bold), line));
    let (a, b) = (name("a", path), name("b", path));
    if before.or(after).is_some_and(|version| version.mode & KIND == DIRECTORY) {
        // Git has no form for a directory, and skips a line that it does not know.
        return header(match (before, after) {
            (Some(old), Some(new)) => {
                format!("Directory {b}: mode {:o}, now {:o}", old.mode & !KIND, new.mode & !KIND)
            }
            (None, _) => format!("Directory {b} made"),
            (_, None) => format!("Directory {a} removed"),
        });
    }
    header(format!("diff --git {a} {b}"));
    match (before.map(mode), after.map(mode)) {
        (None, Some(new)) => header(format!("new file mode {new:o}")),
        (Some(old), None) => header(format!("deleted file mode {old:o}")),
        (Some(old), Some(new)) if old != new => {
            header(format!("old mode {old:o}"));
            header(format!("new mode {new:o}"));
        }
        _ => {}
    }
    let content = |version: Option<&Version>| version.filter(|it| it.size > 0).map(|it| it.digest);
    if content(before) == content(after) {
        return;
    }
    let side = |version: Option<&Version>, name: String| version.map_or("/dev/null".to_owned(), |_| name);
    let (a, b) = (side(before, a), side(after, b));
    let [Some(old), Some(new)] = [before, after].map(|it| it.map_or(Some(""), |it| it.text.as_deref()))
    else {
        let [old, new] = [before, after].map(|it| text::size(it.map_or(0, |it| it.size)));
        header(format!("Binary files {a} and {b} differ"));
        return lines.push((None, format!("Not text, or too large to show: {old} before, {new} after.")));
    };
    // A tab ends a name that has spaces in it.
    let end = |name: &str| if name.contains(' ') { "\t" } else { "" };
    header(format!("--- {a}{}", end(&a)));
    header(format!("+++ {b}{}", end(&b)));
    hunks(lines, old, new, deadline);
}

fn hunks(lines: &mut Vec<Line>, old: &str, new: &str, deadline: Instant) {
    let [old, new]: [Vec<&str>; 2] = [old, new].map(|text| text.split_inclusive('\n').collect());
    let diff = TextDiff::configure().deadline(deadline).diff_slices(&old, &new);
    for hunk in diff.grouped_ops(3) {
        lines.push((Some(Paint::Cyan), UnifiedHunkHeader::new(&hunk).to_string()));
        for change in hunk.iter().flat_map(|operation| diff.iter_changes(operation)) {
            let (paint, sign) = match change.tag() {
                ChangeTag::Equal => (None, ' '),
                ChangeTag::Delete => (Some(Paint::Red), '-'),
                ChangeTag::Insert => (Some(Paint::Green), '+'),
            };
            let whole = change.value().strip_suffix('\n');
            lines.push((paint, format!("{sign}{}", whole.unwrap_or(change.value()))));
            if whole.is_none() {
                lines.push((None, r"\ No newline at end of file".to_owned()));
            }
        }
    }
}

fn mode(version: &Version) -> u32 {
    if version.mode & KIND == LINK { LINK } else { REGULAR | version.mode & !KIND }
}

/// Quoted as git does, if it holds anything that would not show as itself.
fn name(side: &str, path: &str) -> String {
    let plain =
        |c: char| !"\"\\".contains(c) && text::visible(c.encode_utf8(&mut [0; 4])).len() == c.len_utf8();
    if path.chars().all(plain) {
        return format!("{side}/{path}");
    }
    let escape = |c: char| match plain(c) {
        true => c.to_string(),
        false => c.to_string().bytes().map(|byte| format!("\\{byte:03o}")).collect(),
    };
    format!("\"{side}/{}\"", path.chars().map(escape).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;
    use writ_protocol::Digest;

    fn version(mode: u32, text: &str) -> Option<Version> {
        let (size, digest) = (text.len() as u64, Digest::of(text));
        Some(Version { mode, size, digest, text: (!text.contains('\0')).then(|| text.to_owned()) })
    }

    fn shown(path: &str, before: Option<Version>, after: Option<Version>) -> String {
        render(&[FileVersions { path: path.to_owned(), before, after }], false)
    }

    #[test]
    fn an_edit_reads_as_git_writes_it() {
        let diff = shown("a.txt", version(0o100_644, "one\ntwo\n"), version(0o100_755, "one\n2"));
        let expected = "diff --git a/a.txt b/a.txt\nold mode 100644\nnew mode 100755\n--- a/a.txt\n+++ b/a.txt\n\
            @@ -1,2 +1,2 @@\n one\n-two\n+2\n\\ No newline at end of file\n";
        assert_eq!(diff, expected);
    }

    #[test]
    fn neither_a_name_nor_a_line_can_move_the_cursor_or_fake_a_line() {
        let diff = shown("a\n+b\x1b", None, version(0o100_644, "x\r-y\x1b[2K\u{202e}\n"));
        assert!(diff.contains("+++ \"b/a\\012+b\\033\"\n"), "{diff}");
        assert!(diff.ends_with("@@ -0,0 +1 @@\n+x\\r-y\\u{1b}[2K\\u{202e}\n"), "{diff}");
    }

    #[test]
    fn a_file_that_is_not_text_says_so_and_one_that_became_a_link_shows_both() {
        assert!(shown("a", version(0o100_644, "\0"), None).contains("Binary files a/a and /dev/null differ"));
        let diff = shown("a", version(0o100_644, "x\n"), version(0o120_777, "b"));
        assert!(
            diff.contains("deleted file mode 100644\n") && diff.contains("new file mode 120000\n"),
            "{diff}"
        );
    }
}
