//! Names that look the same and are not, such as `é` as one character or two, or a no-break space for
//! a space. A model can seldom tell them apart, so it is given the real name and never makes a second.

use super::view::View;
use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use unicode_normalization::UnicodeNormalization;
use writ_protocol::{Code, Refusal, text};
use writ_workspace::name;

/// The files and directories that a step is about to make.
pub struct NewNames {
    /// Each with a whole path that the step was given, and that leads through it.
    paths: BTreeMap<PathBuf, PathBuf>,
}

impl NewNames {
    /// Is called before the step makes `paths`.
    pub fn of<'a>(view: &View<'_>, paths: impl IntoIterator<Item = &'a Path>) -> Self {
        let mut new = BTreeMap::new();
        for path in paths {
            for absent in path.ancestors().take_while(|part| view.at(part).symlink_metadata().is_err()) {
                new.insert(absent.to_owned(), path.to_owned());
            }
        }
        Self { paths: new }
    }

    /// Is called after the step's changes, so that a name can take the place of its own twin.
    pub fn refuse_twins(&self, view: &View<'_>) -> Result<(), Refusal> {
        let mut directories = HashMap::new();
        for (new, whole) in &self.paths {
            let (Some(parent), Some(name)) = (new.parent(), new.file_name()) else { continue };
            let entries = directories.entry(parent).or_insert_with(|| Entries::of(view, parent));
            if let Some(twin) = entries.twin_of(name) {
                let meant = follow(view, parent.join(twin), whole.iter().skip(new.iter().count()));
                let message = format!(
                    "{} would be a second name that looks the same as {}.",
                    spelled_apart(new, &parent.join(twin)),
                    spelled_apart(&parent.join(twin), new)
                );
                let next = did_you_mean(&meant, whole) + " If not, choose another name.";
                return Err(Refusal::new(Code::Conflict, message, next));
            }
        }
        Ok(())
    }
}

/// `path`, with its twin in place of each name that does not exist.
pub fn meant(view: &View<'_>, path: &Path) -> PathBuf {
    follow(view, PathBuf::new(), path.iter())
}

/// Asks whether that was meant, if it is not `path` itself.
pub fn suggest(view: &View<'_>, path: &Path) -> Option<String> {
    let meant = meant(view, path);
    (meant != path).then(|| did_you_mean(&meant, path))
}

pub fn did_you_mean(meant: &Path, given: &Path) -> String {
    format!("Did you mean {}?", spelled_apart(meant, given))
}

/// Goes from `start` through `names`, taking the twin of each that does not exist.
fn follow<'a>(view: &View<'_>, mut start: PathBuf, names: impl Iterator<Item = &'a OsStr>) -> PathBuf {
    for name in names {
        if view.at(&start.join(name)).symlink_metadata().is_ok() {
            start.push(name);
        } else {
            let entries = Entries::of(view, &start);
            start.push(entries.twin_of(name).unwrap_or(name));
        }
    }
    start
}

/// The whole of `path` in quotes. If it is a twin of `other`, what sets it apart is written as bytes,
/// which survive being read and sent back by a model.
fn spelled_apart(path: &Path, other: &Path) -> String {
    let is_twin = appearance(path.as_os_str()) == appearance(other.as_os_str());
    let other = name::show(other);
    let stands_out = |c: char| text::deceives(c) || (is_twin && !c.is_ascii() && !other.contains(c));
    format!("`{}`", name::show_escaping(path, stands_out))
}

/// The names in a directory, by their appearance.
struct Entries(HashMap<String, Vec<OsString>>);

impl Entries {
    fn of(view: &View<'_>, directory: &Path) -> Self {
        let mut entries: HashMap<String, Vec<OsString>> = HashMap::new();
        for entry in view.at(directory).read_dir().into_iter().flatten().flatten() {
            let name = entry.file_name();
            entries.entry(appearance(&name)).or_default().push(name);
        }
        Self(entries)
    }

    fn twin_of(&self, name: &OsStr) -> Option<&OsStr> {
        self.0.get(&appearance(name))?.iter().map(OsString::as_os_str).filter(|other| *other != name).min()
    }
}

/// A name with its accents composed, every kind of space, quotation mark and hyphen made plain, and
/// what is invisible left out.
fn appearance(name: &OsStr) -> String {
    let shown = name::show(name.as_ref());
    if shown.is_ascii() {
        return shown;
    }
    let seen = |c: char| match c {
        '\u{2018}' | '\u{2019}' | '\u{2bc}' => Some('\''),
        '\u{201c}' | '\u{201d}' => Some('"'),
        '\u{2010}' | '\u{2011}' => Some('-'),
        _ if c.is_control() || !text::deceives(c) => Some(c),
        _ if c.is_whitespace() => Some(' '),
        _ => None,
    };
    shown.chars().filter_map(seen).nfc().collect()
}
