//! Where symbolic links lead, worked out name by name from a function that reads one link.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

/// As in the kernel.
const MAX_LINKS: usize = 40;

/// `path` with every link in it followed, relative to the workspace at `root`.
/// `None` if it leaves the workspace at any point. A circle of links ends at one of them.
pub fn resolve(root: &Path, path: &Path, read: &impl Fn(&Path) -> Option<PathBuf>) -> Option<PathBuf> {
    let (mut at, mut followed) = (PathBuf::new(), 0);
    let mut left: Vec<OsString> = Vec::new();
    let mut next = Some(path.to_owned());
    loop {
        if let Some(path) = next.take() {
            if path.is_absolute() {
                at.clear();
            }
            let path = if path.is_absolute() { path.strip_prefix(root).ok()? } else { &path };
            left.extend(path.iter().rev().map(OsString::from));
        }
        match left.pop() {
            None => return Some(at),
            Some(name) if name == "." => {}
            // Above the machine's own root there is only that root again.
            Some(name) if name == ".." => (at.pop() || root == Path::new("/")).then_some(())?,
            Some(name) => {
                at.push(name);
                next = read(&at);
                if next.is_some() {
                    followed += 1;
                    if followed > MAX_LINKS {
                        return Some(at);
                    }
                    at.pop();
                }
            }
        }
    }
}

/// Where a new link at `path` would lead, if that is surely inside the workspace.
///
/// `..` after a name is refused: a later step could make that name a link, and so move this one.
pub fn destination(
    root: &Path,
    path: &Path,
    target: &Path,
    read: &impl Fn(&Path) -> Option<PathBuf>,
) -> Option<PathBuf> {
    let mut after_a_name =
        target.components().skip_while(|part| matches!(part, Component::CurDir | Component::ParentDir));
    if after_a_name.any(|part| part == Component::ParentDir) {
        return None;
    }
    resolve(root, &path.parent()?.join(target), read)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(path: &Path) -> Option<PathBuf> {
        let links = [("out", "/etc"), ("d/up", ".."), ("loop", "loop")];
        links.iter().find(|(at, _)| path == Path::new(at)).map(|(_, target)| target.into())
    }

    #[test]
    fn a_link_may_not_leave_by_any_chain() {
        let to = |target| destination("/w".as_ref(), "d/new".as_ref(), Path::new(target), &read);
        for (target, place) in
            [("x", "d/x"), ("../x", "x"), ("./up/d/x", "d/x"), ("/w/x", "x"), ("..", ""), ("../loop", "loop")]
        {
            assert_eq!(to(target), Some(place.into()), "{target}");
        }
        for target in ["../..", "/etc", "/work", "/w/..", "up/..", "up/out/x", "../../w/x", "x/../y"] {
            assert_eq!(to(target), None, "{target}");
        }
    }
}
