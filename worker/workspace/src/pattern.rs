//! Globs over workspace paths. `*` stops at `/`, and a match on a directory covers all beneath it.

use globset::GlobSet;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};
use writ_protocol::job::Pin;
use writ_protocol::rules::{self, glob};
use writ_protocol::{Code, Refusal, text};

#[derive(Clone, Debug, Default)]
pub struct Patterns {
    texts: Vec<String>,
    set: GlobSet,
    /// Paths that match besides. There can be thousands, and they need not be UTF-8, so they are not globs.
    files: BTreeSet<PathBuf>,
}

impl Patterns {
    pub fn new(texts: impl IntoIterator<Item = impl Into<String>>) -> Result<Self, Refusal> {
        let texts: Vec<String> = texts.into_iter().map(Into::into).collect();
        let wrong = |pattern: &str, why: String| {
            let message = format!("The pattern {} cannot be used: {why}.", text::quote(pattern));
            Refusal::new(Code::InvalidJob, message, "Correct it in the job file.")
        };
        let mut set = GlobSet::builder();
        for text in &texts {
            set.add(glob(text).map_err(|why| wrong(text, why))?);
        }
        let set = set.build().map_err(|error| wrong(&texts.join(" "), error.kind().to_string()))?;
        Ok(Self { texts, set, files: BTreeSet::new() })
    }

    /// What these pins hold still.
    pub fn of_pins(pins: &[Pin]) -> Result<Self, Refusal> {
        let globs = pins.iter().filter(|pin| pin.existing.is_none()).map(|pin| &pin.pattern);
        let files = pins.iter().flat_map(|pin| pin.existing.iter().flatten());
        Ok(Self { files: files.map(|file| crate::name::parse(file)).collect(), ..Self::new(globs)? })
    }

    /// Whether `path` is one of the files that `pin_existing` listed.
    pub fn lists(&self, path: &Path) -> bool {
        self.files.contains(path)
    }

    pub fn is_empty(&self) -> bool {
        self.texts.is_empty() && self.files.is_empty()
    }

    /// Whether a pattern matches this very path. As a directory, `src` matches `src/**`.
    pub fn matches(&self, path: &Path, is_dir: bool) -> bool {
        if self.is_empty() {
            return false;
        }
        self.lists(path) || self.set.is_match(path) || (is_dir && self.set.is_match(path.join("")))
    }

    /// Whether a pattern matches this path or a directory above it.
    pub fn covers(&self, path: &Path, is_dir: bool) -> bool {
        self.matches(path, is_dir) || parents(path).any(|parent| self.matches(parent, true))
    }

    /// Like [`Self::covers`], counting only patterns that spell out `word` as a whole name.
    pub fn covers_naming(&self, path: &Path, is_dir: bool, word: &OsStr) -> bool {
        self.covers_naming_all(path, is_dir, &[word])
    }

    pub fn covers_naming_all(&self, path: &Path, is_dir: bool, words: &[&OsStr]) -> bool {
        let names = |index: usize| {
            let parts = || rules::parts(&self.texts[index]);
            let mut literals = words.iter().map(|word| word.to_str().map(globset::escape));
            literals.all(|literal| literal.is_some_and(|literal| parts().any(|part| part == literal)))
        };
        let spellings = [path.to_owned()].into_iter().chain(is_dir.then(|| path.join("")));
        let mut spellings = spellings.chain(parents(path).map(Path::to_owned));
        spellings.any(|spelling| self.set.matches(spelling).into_iter().any(names))
    }

    /// False when it is certain that no pattern matches anything beneath `directory`.
    pub fn may_match_beneath(&self, directory: &Path) -> bool {
        if self.files.range(directory.to_owned()..).next().is_some_and(|file| file.starts_with(directory)) {
            return true;
        }
        self.texts.iter().any(|text| {
            let mut parts = text.split('/');
            for name in directory {
                match parts.next() {
                    None => return false,
                    Some(part) if part.contains("**") || part.contains(['{', '[', '\\']) => return true,
                    Some(part) if part.contains(['*', '?']) || name == part => {}
                    Some(_) => return false,
                }
            }
            true
        })
    }

    pub fn texts(&self) -> &[String] {
        &self.texts
    }
}

/// The paths that a person has named. As in git, each word is tried both as a path and as a pattern, so `app/[id]`
/// needs no escapes. With no word, it is every path.
#[derive(Default)]
pub struct Selection {
    paths: Vec<PathBuf>,
    patterns: Vec<Patterns>,
}

impl Selection {
    /// The words are written as a receipt writes paths.
    pub fn new(words: &[String]) -> Result<Self, Refusal> {
        let mut selection = Self::default();
        for word in words {
            let path = crate::name::parse(word);
            if path.is_absolute() || path.components().any(|part| part == Component::ParentDir) {
                let message = format!("{} is not a path inside the workspace.", text::quote(word));
                let next = "Write it from the workspace's top, as in `src/main.rs`.";
                return Err(Refusal::new(Code::InvalidParams, message, next));
            }
            let path: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
            selection.patterns.extend(path.to_str().and_then(|pattern| Patterns::new([pattern]).ok()));
            selection.paths.push(path);
        }
        Ok(selection)
    }

    pub fn is_everything(&self) -> bool {
        self.paths.is_empty()
    }

    pub fn covers(&self, path: &Path) -> bool {
        self.is_everything()
            || self.paths.iter().any(|chosen| path.starts_with(chosen))
            || self.patterns.iter().any(|pattern| pattern.covers(path, false))
    }
}

/// The relative patterns that match beneath `root` just what the absolute `pattern` does.
pub fn beneath(pattern: &str, root: &str) -> Vec<String> {
    let parts: Vec<&str> = pattern.split('/').skip(1).collect();
    // Each index in `parts` from which the rest of a path can go on matching.
    let past_stars = |at: usize| at..=at + parts.iter().skip(at).take_while(|part| **part == "**").count();
    let mut states = BTreeSet::from([0]);
    for name in root.split('/').filter(|name| !name.is_empty()) {
        let step = |at: usize| match *parts.get(at)? {
            "**" => Some(at),
            part => glob(part).is_ok_and(|glob| glob.compile_matcher().is_match(name)).then_some(at + 1),
        };
        states = states.into_iter().flat_map(past_stars).filter_map(step).collect();
    }
    states.into_iter().filter(|&at| at < parts.len()).map(|at| parts[at..].join("/")).collect()
}

/// The directories above `path`, nearest first, without the workspace itself.
pub fn parents(path: &Path) -> impl Iterator<Item = &Path> {
    path.ancestors().skip(1).filter(|parent| !parent.as_os_str().is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::ffi::OsStrExt;

    #[test]
    fn a_star_stops_at_a_slash_and_a_directory_covers_what_is_beneath() {
        let cases: [(&str, &[u8], bool); 9] = [
            ("*.rs", b"a.rs", true),
            ("*.rs", b"src/a.rs", false),
            ("src", b"src/deep/a.rs", true),
            ("src/**", b"src", false),
            ("src/**", b"src2/a", false),
            (".env", b"sub/.env", false),
            ("**/.env", b".env", true),
            ("**/.env", b"line\nbreak/\xff/.env", true),
            ("**", b".hidden/x", true),
        ];
        for (pattern, path, covered) in cases {
            let (patterns, path) = (Patterns::new([pattern]).unwrap(), Path::new(OsStr::from_bytes(path)));
            assert_eq!(patterns.covers(path, false), covered, "{pattern} on {path:?}");
        }
    }

    #[test]
    fn an_absolute_pattern_is_carried_into_the_workspace() {
        assert_eq!(beneath("/home/**/.env", "/home/u/w"), ["**/.env"]);
        assert_eq!(beneath("/home/*/w/keys/*", "/home/u/w"), ["keys/*"]);
        assert_eq!(beneath("/**/w/key", "/home/w"), ["**/w/key", "key"]);
        assert!(beneath("/home/u/.ssh", "/home/u/w").is_empty());
    }

    #[test]
    fn a_walk_is_cut_short_only_where_nothing_can_match() {
        let may = |pattern, at| Patterns::new([pattern]).unwrap().may_match_beneath(Path::new(at));
        assert!(
            may("tests/**", "tests/a/b") && may("*/x", "a") && may("{a/b,c}/x", "a/b") && may("**/x", "a")
        );
        assert!(!may("tests/**", "src") && !may("*/x", "a/b/c") && !may(".env", "src"));
    }
}
