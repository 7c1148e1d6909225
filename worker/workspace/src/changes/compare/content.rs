//! What a file in the view holds. If a step changed only its name, mode or times, that is in a real file.

use super::{Item, Level, Walk};
use crate::changes::layer;
use crate::folder::Status;
use crate::node::{Node, Opened, kind_of};
use crate::scope::Kind;
use crate::{conflict, failed};
use std::io;
use std::path::{Path, PathBuf};
use writ_protocol::Refusal;

/// A file, link or directory as the step left it.
pub(super) struct NewVersion {
    pub node: Node,
    /// Whether it began as a copy of a real file.
    pub was_copied_up: bool,
    /// The real file that its content was read from, if the upper layer has only its metadata.
    pub source: Option<(PathBuf, Status)>,
}

impl Walk<'_> {
    /// Whether the view still shows the real file's own content and mode. Neither file is read to find that out,
    /// since git touches a pack, however large, whenever it is about to write an object that the pack has.
    pub(super) fn is_only_touched(
        &self,
        level: &Level<'_>,
        path: &Path,
        old: Item<'_>,
        new: Item<'_>,
    ) -> bool {
        let is_alike = (old.status.mode, old.status.size) == (new.status.mode, new.status.size);
        let Some(marks) = new.marks.filter(|_| is_alike) else { return false };
        // The full comparison meets an error here again, and reports it.
        let source = layer::content_source(marks, self.base, level.source, new.name);
        source.is_ok_and(|source| source.as_deref() == Some(path))
    }

    pub(super) fn new_version(
        &self,
        level: &Level<'_>,
        path: &Path,
        new: Option<Item<'_>>,
    ) -> Result<Option<NewVersion>, Refusal> {
        let is_upper_file = |item: &Item<'_>| item.in_upper && kind_of(item.status.mode) == Some(Kind::File);
        let Some(item) = new.filter(is_upper_file) else {
            let node = self.node(path, new)?;
            return Ok(node.map(|(node, _)| NewVersion { node, was_copied_up: false, source: None }));
        };
        let fail = failed(path);
        let Some(upper) = Opened::at(item.folder, item.name).map_err(&fail)? else { return Ok(None) };
        if upper.file.is_none() {
            return Ok(None);
        }
        let marks = item.marks.ok_or_else(|| fail(io::Error::other("its marks could not be read")))?;
        let was_copied_up = marks.origin.is_some();
        let Some(source) = layer::content_source(marks, self.base, level.source, item.name).map_err(&fail)?
        else {
            return Ok(Some(NewVersion { node: upper.node().map_err(&fail)?, was_copied_up, source: None }));
        };
        let is_what_the_step_saw = |real: &Opened| {
            kind_of(real.status.mode) == Some(Kind::File)
                && real.status.size == upper.status.size
                && !self.hidden.has(&source, false)
        };
        let real = self.roots.open_at(&source).map_err(failed(&source))?;
        let Some(real) = real.filter(is_what_the_step_saw) else {
            return Err(conflict([source.as_path()]));
        };
        let node = Node { mode: upper.status.mode, ..real.node().map_err(failed(&source))? };
        Ok(Some(NewVersion { node, was_copied_up, source: Some((source, real.status)) }))
    }
}
