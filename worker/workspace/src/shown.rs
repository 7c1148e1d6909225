//! Sending files into a view that stays mounted: a shell's, or a server's.

use crate::roots::Roots;
use crate::scope::GIT;
use crate::{failed, name};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use writ_protocol::Refusal;

/// One path as the view is to have it. Its content, or its target, follows.
#[derive(Serialize, Deserialize)]
pub struct Shown {
    #[serde(with = "name::stored")]
    pub path: PathBuf,
    /// With the type bits. `None` if there is nothing.
    pub mode: Option<u32>,
    pub size: u64,
}

/// Gives `send` each of the paths, in an order in which they can be applied. One that may not be shown is removed.
pub fn show(
    roots: &Roots,
    paths: &BTreeSet<PathBuf>,
    may_show: &dyn Fn(&Path) -> bool,
    send: &mut dyn FnMut(&Shown, &mut dyn Read) -> io::Result<()>,
) -> Result<(), Refusal> {
    // A linked worktree's git directory is a view of its own.
    let paths = paths.iter().filter(|path| roots.git.is_none() || *path != Path::new(GIT));
    for path in paths.clone().rev() {
        if !may_show(path) || roots.status(path).map_err(failed(path))?.is_none() {
            send(&Shown { path: path.clone(), mode: None, size: 0 }, &mut io::empty())
                .map_err(failed(path))?;
        }
    }
    for path in paths.filter(|path| may_show(path)) {
        if let Some(opened) = roots.open_at(path).map_err(failed(path))? {
            let shown =
                Shown { path: path.clone(), mode: Some(opened.status.mode), size: opened.content_size() };
            send(&shown, &mut opened.content()).map_err(failed(path))?;
        }
    }
    Ok(())
}
