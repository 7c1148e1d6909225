//! The files of a diff, put together again from the broker's pages.

use writ_protocol::Refusal;
use writ_protocol::receipt::is_in_git;
use writ_protocol::report::{DiffPart, FileVersions, Version};
use writ_protocol::rules::GIT_CONTROLS;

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

type NextPage<'a> = Box<dyn FnMut() -> Result<Vec<DiffPart>, Refusal> + 'a>;

/// Holds one file at a time, so a diff can be larger than memory.
pub struct Files<'a> {
    next_page: NextPage<'a>,
    page: std::vec::IntoIter<DiffPart>,
    /// The file whose contents are coming in.
    current: Option<File>,
    /// A whole file that [`Self::is_empty`] has read ahead.
    first: Option<File>,
}

impl<'a> Files<'a> {
    /// `next_page` asks the broker, and gives an empty page at the end.
    pub fn new(next_page: impl FnMut() -> Result<Vec<DiffPart>, Refusal> + 'a) -> Self {
        Self { next_page: Box::new(next_page), page: Vec::new().into_iter(), current: None, first: None }
    }

    pub fn is_empty(&mut self) -> Result<bool, Refusal> {
        self.first = self.next_file()?;
        Ok(self.first.is_none())
    }

    pub fn next_file(&mut self) -> Result<Option<File>, Refusal> {
        if self.first.is_some() {
            return Ok(self.first.take());
        }
        while let Some(part) = self.next_part()? {
            match (part, &mut self.current) {
                (DiffPart::File(versions), current) => {
                    let finished = current.replace(File { versions, before: Vec::new(), after: Vec::new() });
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
            self.page = (self.next_page)()?.into_iter();
        }
        Ok(self.page.next())
    }
}
