//! Cuts a diff into pages that each fit in a message.

use crate::name;
use crate::node::Node;
use std::io::{self, Write};
use std::path::Path;
use writ_protocol::report::{DiffPart, FileVersions, Version};

/// A page is sent once it holds this much. In JSON it takes a few times more, and still far less than a message.
const PAGE_BYTES: usize = 1 << 20;
/// About what a part takes besides its name or its content.
const PART_BYTES: usize = 300;

pub struct Pages<'a> {
    send: &'a mut dyn FnMut(Vec<DiffPart>) -> io::Result<()>,
    parts: Vec<DiffPart>,
    bytes: usize,
}

impl<'a> Pages<'a> {
    pub fn new(send: &'a mut dyn FnMut(Vec<DiffPart>) -> io::Result<()>) -> Self {
        Self { send, parts: Vec::new(), bytes: 0 }
    }

    pub fn file(&mut self, path: &Path, before: Option<&Node>, after: Option<&Node>) -> io::Result<()> {
        let version =
            |node: &Node| Version { mode: node.mode, size: node.size, digest: node.digest, text: None };
        let file =
            FileVersions { path: name::show(path), before: before.map(version), after: after.map(version) };
        self.add(file.path.len(), DiffPart::File(file))
    }

    /// Takes one content of the latest file. `side` says which.
    pub fn content(&mut self, side: fn(Vec<u8>) -> DiffPart) -> impl Write {
        Content { pages: self, side }
    }

    /// Sends what is left. No page is empty.
    pub fn flush(&mut self) -> io::Result<()> {
        if self.parts.is_empty() {
            return Ok(());
        }
        self.bytes = 0;
        (self.send)(std::mem::take(&mut self.parts))
    }

    fn add(&mut self, bytes: usize, part: DiffPart) -> io::Result<()> {
        self.parts.push(part);
        self.bytes += PART_BYTES + bytes;
        if self.bytes >= PAGE_BYTES { self.flush() } else { Ok(()) }
    }
}

struct Content<'a, 'b> {
    pages: &'a mut Pages<'b>,
    side: fn(Vec<u8>) -> DiffPart,
}

impl Write for Content<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(PAGE_BYTES)];
        self.pages.add(piece.len(), (self.side)(piece.to_vec()))?;
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
