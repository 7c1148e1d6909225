//! Globs over workspace paths. `*` stops at `/`, and a match on a directory covers all beneath it.

use globset::GlobSet;
use std::ffi::OsStr;
use std::path::Path;
use writ_protocol::rules::glob;
use writ_protocol::{Code, Refusal, text};

#[derive(Clone, Debug, Default)]
pub struct Patterns {
    texts: Vec<String>,
    set: GlobSet,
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
        Ok(Self { texts, set })
    }

    pub fn is_empty(&self) -> bool {
        self.texts.is_empty()
    }

    /// Whether a pattern matches this very path. As a directory, `src` matches `src/**`.
    pub fn matches(&self, path: &Path, is_dir: bool) -> bool {
        !self.is_empty() && (self.set.is_match(path) || (is_dir && self.set.is_match(path.join(""))))
    }

    /// Whether a pattern matches this path or a directory above it.
    pub fn covers(&self, path: &Path, is_dir: bool) -> bool {
        self.matches(path, is_dir) || parents(path).any(|parent| self.matches(parent, true))
    }

    /// Like [`Self::covers`], counting only patterns that spell out `word` as a whole name.
    pub fn covers_naming(&self, path: &Path, is_dir: bool, word: &OsStr) -> bool {
        let literal = word.to_str().map(globset::escape).unwrap_or_default();
        let names = |index: usize| {
            let text = &self.texts[index];
            text.split('/').chain(text.split(['/', '{', ',', '}'])).any(|part| part == literal)
        };
        let spellings = [path.to_owned()].into_iter().chain(is_dir.then(|| path.join("")));
        let mut spellings = spellings.chain(parents(path).map(Path::to_owned));
        spellings.any(|spelling| self.set.matches(spelling).into_iter().any(names))
    }

    /// False when it is certain that no pattern matches anything beneath `directory`.
    pub fn may_match_beneath(&self, directory: &Path) -> bool {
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
    fn a_walk_is_cut_short_only_where_nothing_can_match() {
        let may = |pattern, at| Patterns::new([pattern]).unwrap().may_match_beneath(Path::new(at));
        assert!(
            may("tests/**", "tests/a/b") && may("*/x", "a") && may("{a/b,c}/x", "a/b") && may("**/x", "a")
        );
        assert!(!may("tests/**", "src") && !may("*/x", "a/b/c") && !may(".env", "src"));
    }
}
