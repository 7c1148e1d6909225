//! The files of a diff, put together again from the broker's pages.

use crate::context::Context;
use crate::progress::Progress;
use writ_ipc::client::{Client, Door};
use writ_protocol::Refusal;
use writ_protocol::operator::Request;
use writ_protocol::receipt::is_in_git;
use writ_protocol::report::{DiffOf, DiffPart, FileVersions, Version};
use writ_protocol::rules::GIT_CONTROLS;
use writ_workspace::name;
use writ_workspace::pattern::Selection;

/// A file before and after.
pub struct File {
    pub versions: FileVersions,
    /// Empty where there is no such version, or where it was too large to send.
    pub before: Vec<u8>,
    pub after: Vec<u8>,
}

impl File {
    /// Whether both contents are here.
    pub fn is_whole(&self) -> bool {
        let size = |version: &Option<Version>| version.as_ref().map_or(0, |version| version.size);
        size(&self.versions.before) == self.before.len() as u64
            && size(&self.versions.after) == self.after.len() as u64
    }

    /// Whether both contents are here, and neither has a NUL.
    pub fn is_text(&self) -> bool {
        self.is_whole() && !self.before.contains(&0) && !self.after.contains(&0)
    }

    /// Whether it is an object, a ref, an index or the like, and not a file that tells git what to run.
    pub fn is_git_bookkeeping(&self) -> bool {
        let path = &self.versions.path;
        let is_control = |name: &str| GIT_CONTROLS.iter().any(|control| name.eq_ignore_ascii_case(control));
        is_in_git(path) && !path.split('/').skip_while(|name| *name != ".git").any(is_control)
    }

    /// With each content that is text in its version, as `--json` prints it.
    pub fn into_versions(mut self) -> FileVersions {
        let sides = [(&mut self.versions.before, self.before), (&mut self.versions.after, self.after)];
        for (version, content) in sides {
            if let Some(version) = version
                && version.size == content.len() as u64
                && !content.contains(&0)
            {
                version.text = String::from_utf8(content).ok();
            }
        }
        self.versions
    }
}

/// Holds one file at a time, so a diff can be larger than memory.
pub struct Files {
    broker: Client,
    selection: Selection,
    page: std::vec::IntoIter<DiffPart>,
    /// The file whose contents are coming in. `None` while they are those of one that is not selected.
    current: Option<File>,
    /// A whole file that [`Self::is_empty`] has read ahead.
    first: Option<File>,
}

impl Files {
    /// Contents of over `largest` bytes are left out.
    pub fn of(
        context: &Context,
        id: &str,
        selection: Selection,
        largest: u64,
    ) -> Result<(DiffOf, Self), Refusal> {
        let _progress = Progress::start("Comparing");
        let mut broker = Client::connect(&context.layout, Door::Operator)?;
        let of = broker.call(&Request::Diff { id: id.to_owned(), largest })?;
        Ok((of, Self { broker, selection, page: Vec::new().into_iter(), current: None, first: None }))
    }

    pub fn is_empty(&mut self) -> Result<bool, Refusal> {
        self.first = self.next()?;
        Ok(self.first.is_none())
    }

    pub fn next(&mut self) -> Result<Option<File>, Refusal> {
        if self.first.is_some() {
            return Ok(self.first.take());
        }
        while let Some(part) = self.next_part()? {
            match (part, &mut self.current) {
                (DiffPart::File(versions), current) => {
                    let finished = current.take();
                    if self.selection.covers(&name::parse(&versions.path)) {
                        *current = Some(File { versions, before: Vec::new(), after: Vec::new() });
                    }
                    if finished.is_some() {
                        return Ok(finished);
                    }
                }
                (DiffPart::Before(bytes), Some(file)) => file.before.extend(bytes),
                (DiffPart::After(bytes), Some(file)) => file.after.extend(bytes),
                (_, None) => {}
            }
        }
        Ok(self.current.take())
    }

    fn next_part(&mut self) -> Result<Option<DiffPart>, Refusal> {
        if self.page.len() == 0 {
            let _progress = Progress::start("Comparing");
            self.page = self.broker.call::<Vec<DiffPart>>(&Request::DiffPage)?.into_iter();
        }
        Ok(self.page.next())
    }
}
