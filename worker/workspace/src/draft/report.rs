//! What a draft would land, for a person. This needs no grant.

use super::{CANDIDATE, Draft};
use crate::node::Opened;
use crate::pattern::Selection;
use crate::plan::Pages;
use crate::roots::Roots;
use crate::{failed, name};
use std::io;
use std::path::Path;
use writ_protocol::Refusal;
use writ_protocol::report::{DiffPart, DraftSize};

/// The changed files that a size names.
const LISTED: usize = 50;

impl Draft {
    /// Sends each file that differs from the base, with each content of up to `largest` bytes.
    pub fn diff(
        &self,
        largest: u64,
        chosen: &Selection,
        send: &mut dyn FnMut(Vec<DiffPart>) -> io::Result<()>,
    ) -> Result<(), Refusal> {
        let (trees, mut pages) = ([self.tree(&self.name.base)?, self.tree(CANDIDATE)?], Pages::new(send));
        for path in self.changed()?.into_iter().filter(|path| chosen.covers(path)) {
            send_file(&trees, &path, largest, &mut pages).map_err(failed(&path))?;
        }
        pages.flush().map_err(failed(".".as_ref()))
    }

    pub fn size(&self) -> Result<DraftSize, Refusal> {
        let (trees, mut size) = ([self.tree(&self.name.base)?, self.tree(CANDIDATE)?], DraftSize::default());
        for path in self.changed()? {
            let look =
                |tree: &Roots| tree.status(&path).map(|status| status.filter(|status| !status.is_dir()));
            let (before, after) =
                (look(&trees[0]).map_err(failed(&path))?, look(&trees[1]).map_err(failed(&path))?);
            if before.is_none() && after.is_none() {
                continue;
            }
            size.files += 1;
            size.bytes += after.map_or(0, |status| status.size);
            if size.paths.len() < LISTED {
                size.paths.push(name::show(&path));
            }
        }
        Ok(size)
    }
}

fn send_file(trees: &[Roots; 2], path: &Path, largest: u64, pages: &mut Pages) -> io::Result<()> {
    // Digesting reads a file to its end, so it is opened again for its content.
    let open =
        |side: usize| Ok::<_, io::Error>(trees[side].open_at(path)?.filter(|found| !found.status.is_dir()));
    let node = |side: usize| open(side)?.as_ref().map(Opened::node).transpose();
    let (before, after) = (node(0)?, node(1)?);
    if before.is_none() && after.is_none() {
        return Ok(());
    }
    pages.file(path, before.as_ref(), after.as_ref())?;
    for (side, part) in [DiffPart::Before, DiffPart::After].into_iter().enumerate() {
        if let Some(opened) = open(side)?.filter(|opened| opened.content_size() <= largest) {
            io::copy(&mut opened.content(), &mut pages.content(part))?;
        }
    }
    Ok(())
}
