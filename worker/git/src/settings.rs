//! The part of the owner's config that says how git treats files, written out for a sandbox.
//!
//! Only listed keys pass, so nothing about remotes, credentials or signing does. Each included file
//! becomes a file of its own under the same condition, which git in the step then judges for itself.

use crate::config::{self, MAX_FILES, Setting};
use crate::disk::{Disk, MAX_TEXT, Resolved, unreadable};
use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use writ_protocol::Refusal;
use writ_workspace::git::{DEFAULTS, Files, OWNERS, SETTINGS};

/// Each section, with the keys that pass from it and from its subsections.
const PASSED: [(&str, &str); 6] = [
    (
        "core",
        "autocrlf checkroundtripencoding eol filemode ignorecase precomposeunicode safecrlf symlinks whitespace",
    ),
    ("filter", "clean process smudge"),
    ("merge", "conflictstyle default driver name recursive renormalize"),
    ("diff", "binary funcname wordregex xfuncname"),
    ("apply", "ignorewhitespace whitespace"),
    ("lfs", "clean priority smudge"),
];
/// The keys of `core` that name a list, and the file that git reads where they are not set.
const LISTS: [(&str, &str); 2] = [("attributesfile", "attributes"), ("excludesfile", "ignore")];
/// As in git.
const MAX_DEPTH: usize = 10;
/// Git in a step fails on this file, and so names it.
const UNREAD: &str = "the-owners-git-config-cannot-be-read";

pub fn make(disk: &Disk) -> Files {
    let mut writer = Writer { disk, files: Files::new(), configs: 0, filters: BTreeSet::new() };
    let Err(refusal) = writer.write_all() else { return writer.files };
    disk.note(format!(
        "Git will fail in steps, as it would not treat files as yours does. {}",
        refusal.message
    ));
    let include = format!("[include]\npath = {UNREAD}\n");
    Files::from([(OWNERS.into(), include.into_bytes()), (UNREAD.into(), b"[\n".to_vec())])
}

struct Writer<'a> {
    disk: &'a Disk<'a>,
    files: Files,
    /// How many config files have been read.
    configs: usize,
    /// The names of the filters that pass.
    filters: BTreeSet<Option<Vec<u8>>>,
}

impl Writer<'_> {
    fn write_all(&mut self) -> Result<(), Refusal> {
        let mut defaults = Vec::new();
        for (key, name) in LISTS {
            if let Some(list) =
                self.disk.subject.owners_file(name).filter(|list| self.disk.status(list).is_some())
            {
                let value = Some(self.list(&list)?);
                write(
                    &Setting { section: "core".into(), subsection: None, key: key.into(), value },
                    &mut defaults,
                );
            }
        }
        let mut owners = Vec::new();
        for file in self.disk.subject.owners_configs() {
            owners.extend(self.config(&file, 0, false)?);
        }
        // Git fails if a required filter lacks either direction.
        for subsection in &self.filters {
            for key in ["clean", "smudge"] {
                let (subsection, value) = (subsection.clone(), Some(b"cat".to_vec()));
                write(
                    &Setting { section: "filter".into(), subsection, key: key.into(), value },
                    &mut defaults,
                );
            }
        }
        for (name, content) in [(DEFAULTS, defaults), (OWNERS, owners)] {
            if !content.is_empty() {
                self.files.insert(name.into(), content);
            }
        }
        Ok(())
    }

    /// What passes of one file. `from_workspace` says that a file of the workspace led to it.
    fn config(&mut self, file: &Path, depth: usize, from_workspace: bool) -> Result<Vec<u8>, Refusal> {
        self.configs += 1;
        if depth > MAX_DEPTH || self.configs > MAX_FILES {
            return Err(unreadable(file)("there are too many includes on the way to it"));
        }
        let Resolved { real, links, .. } = self.disk.resolve(file);
        let from_workspace = from_workspace || links.iter().chain([&real]).any(|path| self.is_inside(path));
        let (beside, mut passed) = (file.parent().unwrap_or(file), Vec::new());
        for mut setting in config::read(self.disk, file)? {
            if setting.is_include() {
                let Some(included) = setting.path().map(|path| beside.join(self.expand(path))) else {
                    continue;
                };
                let content = self.config(&included, depth + 1, from_workspace)?;
                if content.is_empty() {
                    continue;
                }
                setting.subsection = setting.subsection.map(|condition| self.anchor(&condition, file));
                setting.value = Some(self.add_file(content));
            } else if LISTS.iter().any(|(key, _)| setting.is("core", key)) {
                // A step that may change such a file must not have any file of the owner's copied in.
                if let Some(list) =
                    setting.path().map(|path| self.expand(path)).filter(|list| list.is_absolute())
                {
                    if from_workspace {
                        continue;
                    }
                    setting.value = Some(self.list(&list)?);
                }
            } else if !is_passed(&setting) {
                continue;
            } else if setting.section == "filter" && setting.path().is_some() {
                self.require_filter(&setting, &mut passed);
            }
            write(&setting, &mut passed);
        }
        Ok(passed)
    }

    /// A step may not see a filter's program. Git must then fail, and not store the file unfiltered.
    fn require_filter(&mut self, filter: &Setting, passed: &mut Vec<u8>) {
        write(&Setting { key: "required".into(), value: None, ..filter.clone() }, passed);
        self.filters.insert(filter.subsection.clone());
    }

    /// The path at which a step finds a list of attributes or of ignored files.
    fn list(&mut self, list: &Path) -> Result<Vec<u8>, Refusal> {
        let Resolved { real, links, .. } = self.disk.resolve(list);
        // There it is in the step's view already, unless it is hidden. And a link there may lead to any file
        // of the owner's, which the step gets only if it can see it anyway.
        if self.is_inside(&real) || links.iter().any(|link| self.is_inside(link)) {
            return Ok(real.as_os_str().as_bytes().to_vec());
        }
        let content = self.disk.read(list, MAX_TEXT).map_err(unreadable(list))?;
        Ok(self.add_file(content.unwrap_or_default()))
    }

    fn is_inside(&self, path: &Path) -> bool {
        self.disk.inside(path).is_some()
    }

    fn add_file(&mut self, content: Vec<u8>) -> Vec<u8> {
        let name = self.files.len().to_string();
        let path = format!("{SETTINGS}/{name}");
        self.files.insert(name.into(), content);
        path.into_bytes()
    }

    fn expand(&self, path: &Path) -> PathBuf {
        match (path.strip_prefix("~"), self.disk.subject.homes.first()) {
            (Ok(rest), Some(home)) => home.0.join(rest),
            _ => path.to_owned(),
        }
    }

    /// Spells out `~/` and `./` in a condition on the git directory: both mean other places in a sandbox.
    fn anchor(&self, condition: &[u8], file: &Path) -> Vec<u8> {
        for kind in [b"gitdir:".as_slice(), b"gitdir/i:"] {
            let (start, rest) = match condition.strip_prefix(kind) {
                Some([b'~', rest @ ..]) if rest.starts_with(b"/") => (self.expand("~".as_ref()), rest),
                Some([b'.', rest @ ..]) if rest.starts_with(b"/") => (file.join(".."), rest),
                _ => continue,
            };
            let mut anchored = kind.to_vec();
            for &byte in self.disk.resolve(&start).real.as_os_str().as_bytes() {
                anchored.extend(b"*?[\\".contains(&byte).then_some(b'\\'));
                anchored.push(byte);
            }
            return [&anchored, rest].concat();
        }
        condition.to_vec()
    }
}

fn is_passed(setting: &Setting) -> bool {
    PASSED
        .iter()
        .any(|(section, keys)| setting.section == *section && keys.split(' ').any(|key| key == setting.key))
}

fn write(setting: &Setting, to: &mut Vec<u8>) {
    to.extend(format!("[{}", setting.section).bytes());
    if let Some(subsection) = &setting.subsection {
        to.push(b' ');
        write_quoted(subsection, to);
    }
    to.extend(format!("]\n{}", setting.key).bytes());
    if let Some(value) = &setting.value {
        to.extend(b" = ");
        write_quoted(value, to);
    }
    to.push(b'\n');
}

fn write_quoted(text: &[u8], to: &mut Vec<u8>) {
    to.push(b'"');
    for &byte in text {
        match byte {
            b'\n' => to.extend(b"\\n"),
            b'"' | b'\\' => to.extend([b'\\', byte]),
            _ => to.push(byte),
        }
    }
    to.push(b'"');
}
