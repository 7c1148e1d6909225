//! Lists a directory of the upper layer, with the overlay's marks on its files.
//!
//! Only the jailer can read marks, and waking it costs more than the reading. So it is asked about many files at once.

use crate::changes::layer;
use crate::failed;
use crate::folder::{Folder, Status};
use crate::node::kind_of;
use crate::privileged::{MARKS_AT_ONCE, Marks, provider};
use crate::scope::Kind;
use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use writ_protocol::Refusal;

pub(super) struct UpperEntry {
    pub name: OsString,
    /// `None` for a whiteout, which says that the step removed the name.
    pub status: Option<Status>,
    /// Only a regular file that could be opened has these.
    pub marks: Option<Marks>,
}

/// The next few of the `names` in `upper`, which is at `path` in the view. Empty when no name is left.
pub(super) fn next_entries(
    upper: &Folder,
    path: &Path,
    names: &mut impl Iterator<Item = io::Result<OsString>>,
) -> Result<Vec<UpperEntry>, Refusal> {
    let (mut entries, mut files) = (Vec::new(), Vec::new());
    for name in names.take(MARKS_AT_ONCE) {
        let name = name.map_err(failed(path))?;
        let status = upper.status(&name).map_err(failed(path))?.filter(|status| !status.is_whiteout);
        if let Some(status) = status.filter(|status| kind_of(status.mode) == Some(Kind::File)) {
            // The walk meets these errors again, and reports them unless it passes over the file.
            let opened = layer::make_readable(upper, &name, &status).and_then(|()| upper.file(&name));
            if let Ok(Some((file, _))) = opened {
                files.push((entries.len(), file));
            }
        }
        entries.push(UpperEntry { name, status, marks: None });
    }
    if !files.is_empty() {
        let descriptors: Vec<_> = files.iter().map(|(_, file)| file.as_fd()).collect();
        let marks = provider().marks(&descriptors).map_err(failed(path))?;
        for ((position, _), marks) in files.iter().zip(marks) {
            entries[*position].marks = Some(marks);
        }
    }
    Ok(entries)
}
