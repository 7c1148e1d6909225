//! One config file, as a list of its settings in order.

use crate::disk::{Disk, MAX_TEXT, unreadable};
use gix_config::parse::{EventRef, Events};
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use writ_protocol::Refusal;

/// The most config files that one repository, or the owner, may have with all their includes.
pub const MAX_FILES: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    /// In lower case, as `key` is.
    pub section: String,
    pub subsection: Option<Vec<u8>>,
    pub key: String,
    /// `None` for a key that stands alone, which means true.
    pub value: Option<Vec<u8>>,
}

impl Setting {
    pub fn is(&self, section: &str, key: &str) -> bool {
        self.section == section && self.subsection.is_none() && self.key == key
    }

    pub fn is_include(&self) -> bool {
        self.is("include", "path") || (self.section == "includeif" && self.key == "path")
    }

    /// The value as a path. Git lets one be marked as optional.
    pub fn path(&self) -> Option<&Path> {
        let value = self.value.as_deref()?;
        let value = value.strip_prefix(b":(optional)").unwrap_or(value);
        (!value.is_empty()).then(|| Path::new(OsStr::from_bytes(value)))
    }

    /// The setting as each version of git may read it. Before 2.45 git turned blanks outside quotes into
    /// spaces, and blanks before a line that continues with nothing are no part of the value.
    pub fn readings(self) -> Vec<Self> {
        let Some(value) = &self.value else { return vec![self] };
        let spaced: Vec<u8> =
            value.iter().map(|&byte| if b"\t\r".contains(&byte) { b' ' } else { byte }).collect();
        let mut values =
            vec![value.clone(), value.trim_ascii_end().to_vec(), spaced.trim_ascii_end().to_vec(), spaced];
        values.sort();
        values.dedup();
        values.into_iter().map(|value| Self { value: Some(value), ..self.clone() }).collect()
    }
}

/// A file that does not exist has no settings.
pub fn read(disk: &Disk, file: &Path) -> Result<Vec<Setting>, Refusal> {
    let content = match disk.read(file, MAX_TEXT) {
        // Git passes over the owner's own config if it may not read it.
        Err(error)
            if error.kind() == ErrorKind::PermissionDenied
                && disk.subject.all_configs().iter().any(|own| own == file) =>
        {
            None
        }
        content => content.map_err(unreadable(file))?,
    };
    parse(&content.unwrap_or_default()).map_err(unreadable(file))
}

/// The error gives only a line's number, as the line may hold a credential.
fn parse(content: &[u8]) -> Result<Vec<Setting>, String> {
    let events = Events::from_bytes(content, None)
        .map_err(|error| format!("line {} is not valid config", error.line_number()))?;
    let (mut settings, mut raw, mut has_value) = (Vec::new(), Vec::new(), false);
    let mut next = Setting { section: String::new(), subsection: None, key: String::new(), value: None };
    for event in events.iter() {
        match event {
            EventRef::SectionHeader { name, separator, subsection_name } => {
                // To git, `[a.b "c"]` is the subsection `b.c` of `a`.
                let mut whole = name.to_ascii_lowercase();
                if let Some(subsection) = subsection_name {
                    let is_dotted = separator.is_some_and(|separator| separator == ".");
                    whole.push(b'.');
                    whole.extend(if is_dotted {
                        subsection.to_ascii_lowercase()
                    } else {
                        subsection.to_vec()
                    });
                }
                // Git would cut the whole name of each setting there, and so read another key.
                if whole.contains(&0) {
                    return Err("a section's name holds a NUL".to_owned());
                }
                let mut parts = whole.splitn(2, |&byte| byte == b'.');
                next.section = String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned();
                next.subsection = parts.next().map(<[u8]>::to_vec);
            }
            EventRef::SectionValueName(key) => {
                next.key = String::from_utf8_lossy(key).to_ascii_lowercase();
                has_value = false;
            }
            EventRef::KeyValueSeparator => has_value = true,
            EventRef::ValueNotDone(part) => raw.extend_from_slice(part),
            EventRef::Value(part) | EventRef::ValueDone(part) => {
                raw.extend_from_slice(part);
                // Git keeps a value as a C string.
                let value = gix_config::value::normalize(raw.as_slice())
                    .iter()
                    .copied()
                    .take_while(|&byte| byte != 0)
                    .collect();
                settings.push(Setting { value: has_value.then_some(value), ..next.clone() });
                raw.clear();
            }
            EventRef::Comment { .. } | EventRef::Newline(_) | EventRef::Whitespace(_) => {}
        }
    }
    Ok(settings)
}
