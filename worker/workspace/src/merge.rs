//! Merging two edits of one text file, hunk by hunk.

use crate::node::{Node, Opened};
use similar::{ConflictStyle, TextMerge};
use std::io::{self, Read};
use writ_protocol::Digest;

/// A larger file is merged only as a whole.
pub const MAX_TEXT: u64 = 4 << 20;
/// The most merged text that is held in memory. Further files are merged only as wholes.
pub const MAX_MERGED_BYTES: usize = 256 << 20;
/// The lines that begin and end a conflict in a draft.
const MARKERS: [&[u8]; 2] = [b"<<<<<<< draft", b">>>>>>> workspace"];

pub struct Merged {
    pub content: Vec<u8>,
    pub has_conflicts: bool,
}

/// `None` for a link, a directory, a binary file and a large one.
pub fn text_of(opened: &Opened) -> io::Result<Option<Vec<u8>>> {
    if opened.file.is_none() || opened.status.is_dir() || opened.status.size > MAX_TEXT {
        return Ok(None);
    }
    let mut content = Vec::new();
    opened.content().read_to_end(&mut content)?;
    Ok((!content.contains(&0)).then_some(content))
}

pub fn text(base: &[u8], draft: &[u8], workspace: &[u8]) -> io::Result<Merged> {
    let mut merge = TextMerge::from_lines(base, draft, workspace);
    merge.conflict_style(ConflictStyle::Diff3).labels("base", "draft", "workspace");
    let mut content = Vec::new();
    merge.to_writer(&mut content)?;
    Ok(Merged { content, has_conflicts: merge.is_conflicted() })
}

pub fn count_markers(content: &[u8]) -> usize {
    content.split(|&byte| byte == b'\n').filter(|line| MARKERS.contains(&line.trim_ascii_end())).count()
}

/// The mode of the side that has changed it, and the workspace's if both have.
pub fn mode(base: u32, draft: u32, workspace: u32) -> u32 {
    if workspace == base { draft } else { workspace }
}

impl Merged {
    /// The merged file, which replaces `old`.
    pub fn node(&self, mode: u32, old: &Node) -> Node {
        Node {
            mode,
            size: self.content.len() as u64,
            digest: Digest::of(&self.content),
            kept: old.kept.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distant_edits_keep_their_line_ends_and_overlapping_ones_are_marked() {
        let clean = text(b"a\r\nb\r\n\xff", b"A\r\nb\r\n\xff", b"a\r\nb\r\n\xfe").unwrap();
        assert_eq!((&clean.content[..], clean.has_conflicts), (&b"A\r\nb\r\n\xfe"[..], false));
        let marked = text(b"a\r\n", b"b\r\n", b"c").unwrap();
        assert_eq!((marked.has_conflicts, count_markers(&marked.content)), (true, 2));
    }
}
