//! One file's change as a unified diff in git's form.

use super::files::File;
use serde::Serialize;
use similar::udiff::UnifiedHunkHeader;
use similar::{Algorithm, ChangeTag, DiffOp, DiffTag};
use std::cell::Cell;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};
use writ_protocol::report::Version;
use writ_protocol::text;

const KIND: u32 = 0o170_000;
const REGULAR: u32 = 0o100_000;
const LINK: u32 = 0o120_000;
/// Once comparing has taken this long, a diff is still right, but may not be the shortest.
const EFFORT: Duration = Duration::from_secs(5);
/// Each file gets this long even so, or a small edit to it would show as a whole new file.
const EFFORT_FOR_EACH: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LineKind {
    /// Names the file, or its mode.
    Header,
    Hunk,
    Added,
    Removed,
    Plain,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Lines {
    pub added: u64,
    pub removed: u64,
}

/// A line has no newline at its end.
type Line = (LineKind, Vec<u8>);
/// A version, if there is one, and its content.
type Side<'a> = Option<(&'a Version, &'a [u8])>;

/// Writes the files of one diff.
pub struct Unified {
    effort_left: Cell<Duration>,
}

impl Default for Unified {
    fn default() -> Self {
        Self { effort_left: Cell::new(EFFORT) }
    }
}

impl Unified {
    /// Every byte as it is, as `git diff --text` writes it. `None` if a content that it needs was too large.
    pub fn patch(&self, file: &File) -> Option<Vec<u8>> {
        let digest = |version: &Option<Version>| version.as_ref().map(|version| version.digest);
        if !file.is_whole() && digest(&file.versions.before) != digest(&file.versions.after) {
            return None;
        }
        let mut patch = Vec::new();
        for (_, line) in self.lines(file, true) {
            patch.extend(line);
            patch.push(b'\n');
        }
        Some(patch)
    }

    /// Safe to show: what a file holds cannot hide or imitate a line of the diff.
    pub fn view(&self, file: &File) -> Vec<(LineKind, String)> {
        let mut view = Vec::new();
        for (kind, line) in self.lines(file, file.is_text()) {
            let mut shown = String::new();
            for chunk in line.utf8_chunks() {
                shown += &text::visible_lines(chunk.valid());
                shown += &chunk.invalid().escape_ascii().to_string();
            }
            view.push((kind, shown));
        }
        view
    }

    /// `None` for a file that is not text.
    pub fn count(&self, file: &File) -> Option<Lines> {
        if !file.is_text() {
            return None;
        }
        let mut lines = Lines::default();
        for operation in self.compare(&split(&file.before), &split(&file.after)) {
            if operation.tag() != DiffTag::Equal {
                lines.added += operation.new_range().len() as u64;
                lines.removed += operation.old_range().len() as u64;
            }
        }
        Some(lines)
    }

    fn lines(&self, file: &File, with_content: bool) -> Vec<Line> {
        let path = &file.versions.path;
        let before = file.versions.before.as_ref().map(|version| (version, file.before.as_slice()));
        let after = file.versions.after.as_ref().map(|version| (version, file.after.as_slice()));
        match (before, after) {
            // A file that became a link, or the reverse, is removed and made again.
            (Some((old, _)), Some((new, _))) if old.mode & KIND != new.mode & KIND => {
                let mut lines = self.change(path, before, None, with_content);
                lines.extend(self.change(path, None, after, with_content));
                lines
            }
            _ => self.change(path, before, after, with_content),
        }
    }

    fn change(&self, path: &str, before: Side, after: Side, with_content: bool) -> Vec<Line> {
        let header = |line: String| (LineKind::Header, line.into_bytes());
        let [old, new] = [before, after].map(|side| side.map(|(version, _)| version));
        let (a, b) = (name("a", path), name("b", path));
        let mut lines = vec![header(format!("diff --git {a} {b}"))];
        match (old.map(mode), new.map(mode)) {
            (None, Some(new)) => lines.push(header(format!("new file mode {new:o}"))),
            (Some(old), None) => lines.push(header(format!("deleted file mode {old:o}"))),
            (Some(old), Some(new)) if old != new => {
                lines.push(header(format!("old mode {old:o}")));
                lines.push(header(format!("new mode {new:o}")));
            }
            _ => {}
        }
        let digest = |version: Option<&Version>| {
            version.filter(|version| version.size > 0).map(|version| version.digest)
        };
        if digest(old) == digest(new) {
            return lines;
        }
        let a = if old.is_some() { a } else { "/dev/null".to_owned() };
        let b = if new.is_some() { b } else { "/dev/null".to_owned() };
        if !with_content {
            let [old, new] = [old, new].map(|version| text::size(version.map_or(0, |version| version.size)));
            lines.push(header(format!("Binary files {a} and {b} differ")));
            lines.push((
                LineKind::Plain,
                format!("Not text, or too large to show: {old} before, {new} after.").into(),
            ));
            return lines;
        }
        // A tab ends a name that has spaces in it.
        let end = |name: &str| if name.contains(' ') { "\t" } else { "" };
        lines.push(header(format!("--- {a}{}", end(&a))));
        lines.push(header(format!("+++ {b}{}", end(&b))));
        let [old, new] = [before, after].map(|side| side.map_or(&[][..], |(_, content)| content));
        lines.extend(self.hunks(old, new));
        lines
    }

    fn compare(&self, old: &[&[u8]], new: &[&[u8]]) -> Vec<DiffOp> {
        let (began, effort) = (Instant::now(), self.effort_left.get());
        let deadline = Some(began + effort.max(EFFORT_FOR_EACH));
        let operations = similar::capture_diff_slices_deadline(Algorithm::Myers, old, new, deadline);
        self.effort_left.set(effort.saturating_sub(began.elapsed()));
        operations
    }

    fn hunks(&self, old: &[u8], new: &[u8]) -> Vec<Line> {
        let (old, new) = (split(old), split(new));
        let mut lines = Vec::new();
        for hunk in similar::group_diff_ops(self.compare(&old, &new), 3) {
            lines.push((LineKind::Hunk, UnifiedHunkHeader::new(&hunk).to_string().into_bytes()));
            for change in hunk.iter().flat_map(|operation| operation.iter_changes(&old, &new)) {
                let (kind, sign) = match change.tag() {
                    ChangeTag::Equal => (LineKind::Plain, b" "),
                    ChangeTag::Delete => (LineKind::Removed, b"-"),
                    ChangeTag::Insert => (LineKind::Added, b"+"),
                };
                let whole = change.value().strip_suffix(b"\n");
                lines.push((kind, [sign, whole.unwrap_or(change.value())].concat()));
                if whole.is_none() {
                    lines.push((LineKind::Plain, br"\ No newline at end of file".to_vec()));
                }
            }
        }
        lines
    }
}

fn split(content: &[u8]) -> Vec<&[u8]> {
    content.split_inclusive(|&byte| byte == b'\n').collect()
}

fn mode(version: &Version) -> u32 {
    if version.mode & KIND == LINK { LINK } else { REGULAR | version.mode & !KIND }
}

/// Quoted as git does, if it holds anything that would not show as itself.
fn name(side: &str, path: &str) -> String {
    let is_plain =
        |c: char| !"\"\\".contains(c) && text::visible(c.encode_utf8(&mut [0; 4])).len() == c.len_utf8();
    if path.chars().all(is_plain) {
        return format!("{side}/{path}");
    }
    let octal = |bytes: &[u8]| bytes.iter().map(|byte| format!("\\{byte:03o}")).collect::<String>();
    let mut quoted = format!("\"{side}/");
    for chunk in writ_workspace::name::parse(path).as_os_str().as_bytes().utf8_chunks() {
        for c in chunk.valid().chars() {
            quoted += &if is_plain(c) { c.to_string() } else { octal(c.to_string().as_bytes()) };
        }
        quoted += &octal(chunk.invalid());
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    use super::*;
    use writ_protocol::Digest;
    use writ_protocol::report::FileVersions;

    fn file(path: &str, before: Option<(u32, &[u8])>, after: Option<(u32, &[u8])>) -> File {
        let version = |(mode, content): (u32, &[u8])| Version {
            mode,
            size: content.len() as u64,
            digest: Digest::of(content),
            text: None,
        };
        let content = |side: Option<(u32, &[u8])>| side.map_or(Vec::new(), |(_, content)| content.to_vec());
        let versions =
            FileVersions { path: path.to_owned(), before: before.map(version), after: after.map(version) };
        File { versions, before: content(before), after: content(after) }
    }

    fn shown(path: &str, before: Option<(u32, &[u8])>, after: Option<(u32, &[u8])>) -> String {
        Unified::default().view(&file(path, before, after)).into_iter().map(|(_, line)| line + "\n").collect()
    }

    #[test]
    fn an_edit_reads_as_git_writes_it() {
        let diff = shown("a.txt", Some((0o100_644, b"one\ntwo\n")), Some((0o100_755, b"one\n2")));
        let expected = "diff --git a/a.txt b/a.txt\nold mode 100644\nnew mode 100755\n--- a/a.txt\n+++ b/a.txt\n\
            @@ -1,2 +1,2 @@\n one\n-two\n+2\n\\ No newline at end of file\n";
        assert_eq!(diff, expected);
    }

    #[test]
    fn neither_a_name_nor_a_line_can_move_the_cursor_or_fake_a_line() {
        let diff = shown("a\n+b\x1b", None, Some((0o100_644, b"x\r-y\x1b[2K\xe2\x80\xae\x9b\n")));
        assert!(diff.contains("+++ \"b/a\\012+b\\033\"\n"), "{diff}");
        assert!(diff.ends_with("@@ -0,0 +1 @@\n+x\\r-y\\u{1b}[2K\\u{202e}\\x9b\n"), "{diff}");
    }

    #[test]
    fn a_file_that_is_not_text_says_so_and_one_that_became_a_link_shows_both() {
        assert!(shown("a", Some((0o100_644, b"\0")), None).contains("Binary files a/a and /dev/null differ"));
        let diff = shown("a", Some((0o100_644, b"x\n")), Some((0o120_777, b"b")));
        assert!(
            diff.contains("deleted file mode 100644\n") && diff.contains("new file mode 120000\n"),
            "{diff}"
        );
    }

    #[test]
    fn no_patch_is_made_of_a_content_that_was_left_out() {
        let mut edited = file("a", Some((0o100_644, b"x\n")), Some((0o100_644, b"y\n")));
        edited.after.clear();
        assert_eq!(Unified::default().patch(&edited), None);

        let mut made_executable = file("a", Some((0o100_644, b"x\n")), Some((0o100_755, b"x\n")));
        (made_executable.before, made_executable.after) = (Vec::new(), Vec::new());
        let expected = b"diff --git a/a b/a\nold mode 100644\nnew mode 100755\n";
        assert_eq!(Unified::default().patch(&made_executable).unwrap(), expected);
    }
}
