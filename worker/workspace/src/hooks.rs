//! The places in a workspace from which git takes code to run, which it does outside any sandbox.
//!
//! The rules for what is under a `.git` are in `scope`. These are the places that git's config and
//! links add to those. The git reader finds them; this only judges a path by its answer.

use super::name;
use super::pattern::Patterns;
use super::scope::{Denial, Kind};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// What a path is to git.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Role {
    /// Hooks, config, or a link on the way to a guarded place. It covers all that is beneath it.
    Control,
    /// A file that a command names.
    Program,
    /// A directory of programs. It covers all that is beneath it.
    Programs,
    /// A directory beneath which a command names programs with a wildcard.
    Matching { prefix: String, suffix: String },
    /// A name on the way to a guarded place. A link here would lead git elsewhere.
    Way,
    /// A repository whose config cannot be read, so that anything in it may be a hook.
    Unread,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GuardedPath {
    #[serde(with = "name::stored")]
    pub path: PathBuf,
    pub role: Role,
}

#[derive(Debug, Default)]
pub struct Guard {
    roles: BTreeMap<PathBuf, Vec<Role>>,
}

impl Guard {
    pub fn new(places: impl IntoIterator<Item = GuardedPath>) -> Self {
        let mut guard = Self::default();
        for place in places {
            guard.roles.entry(place.path).or_default().push(place.role);
        }
        guard
    }

    /// A change to a guarded place needs a pattern that spells out the place's own name.
    pub fn allows(&self, write: &Patterns, path: &Path, kind: Kind) -> Result<(), Denial> {
        let is_dir = kind == Kind::Directory;
        let is_named =
            |place: &Path| place.file_name().is_some_and(|word| write.covers_naming(path, is_dir, word));
        for place in path.ancestors() {
            for role in self.roles.get(place).into_iter().flatten() {
                match role {
                    Role::Control if !is_named(place) => return Err(Denial::GitControl),
                    Role::Way if place == path && kind == Kind::Link => return Err(Denial::GitControl),
                    Role::Unread => return Err(Denial::GitUnread),
                    Role::Programs if !is_named(place) => return Err(Denial::GitProgram),
                    Role::Program if place == path && !is_dir && !is_named(place) => {
                        return Err(Denial::GitProgram);
                    }
                    Role::Matching { prefix, suffix } if place != path && !is_dir => {
                        let name = path.strip_prefix(place).unwrap_or(path).as_os_str().as_bytes();
                        let depth = |name: &[u8]| name.iter().filter(|&&byte| byte == b'/').count();
                        // At the top of the workspace, `*.sh` must not stand for every script in it.
                        let matches = name.starts_with(prefix.as_bytes())
                            && name.ends_with(suffix.as_bytes())
                            && (depth(name) == depth(suffix.as_bytes()) || place.file_name().is_some());
                        if matches && !is_named(path) && !is_named(place) {
                            return Err(Denial::GitProgram);
                        }
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allowed(write: &str, path: &str, kind: Kind) -> bool {
        let places = [
            ("a/hooks", Role::Control),
            ("a", Role::Way),
            ("bin/lint", Role::Program),
            ("", Role::Matching { prefix: "on-".into(), suffix: ".sh".into() }),
        ];
        let guard = Guard::new(places.map(|(path, role)| GuardedPath { path: path.into(), role }));
        guard.allows(&Patterns::new(write.split(' ')).unwrap(), path.as_ref(), kind).is_ok()
    }

    #[test]
    fn each_place_needs_a_pattern_that_names_it() {
        for (path, naming) in [("a/hooks/x", "**/hooks/*"), ("bin/lint", "bin/lint"), ("on-x.sh", "on-x.sh")]
        {
            assert!(!allowed("** a/** bin/**", path, Kind::File), "{path}");
            assert!(allowed(naming, path, Kind::File), "{path}");
        }
        for free in ["a/other", "bin/lint/inside", "bin/on-x.sh", "x.sh"] {
            assert!(allowed("**", free, Kind::File), "{free}");
        }
    }

    #[test]
    fn no_link_can_be_put_on_the_way_to_one() {
        assert!(!allowed("** a", "a", Kind::Link));
        assert!(allowed("**", "a", Kind::Directory) && allowed("**", "a/other", Kind::Link));
    }
}
