//! Where symbolic links lead, worked out name by name from a function that reads one link.

use super::scope::GIT;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

/// As in the kernel.
const MAX_LINKS: usize = 40;
/// How many names of a directory of hooks are looked at.
pub const MAX_HOOKS: usize = 200;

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
            Some(name) if name == ".." => at.pop().then_some(())?,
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
        target.components().skip_while(|it| matches!(it, Component::CurDir | Component::ParentDir));
    if after_a_name.any(|it| it == Component::ParentDir) {
        return None;
    }
    resolve(root, &path.parent()?.join(target), read)
}

/// The places in the workspace, outside `.git`, from which git takes its hooks or config.
pub fn git_aliases(
    root: &Path,
    read_link: &impl Fn(&Path) -> Option<PathBuf>,
    read_text: &impl Fn(&Path) -> Option<String>,
    read_names: &impl Fn(&Path) -> Vec<OsString>,
) -> Vec<PathBuf> {
    let real = |path: &Path| resolve(root, path, read_link);
    let text = |path: &Path| real(path).and_then(|path| read_text(&path)).unwrap_or_default();
    let git = PathBuf::from(text(GIT.as_ref()).strip_prefix("gitdir:").map_or(GIT, str::trim));
    let config = text(&git.join("config"));
    let setting = |name: &str| -> Vec<PathBuf> {
        let settings = config.lines().filter_map(|line| line.split_once('='));
        let named = settings.filter(|(key, _)| key.trim().eq_ignore_ascii_case(name));
        named.map(|(_, value)| value.trim().trim_matches('"').into()).collect()
    };
    let includes = setting("path").into_iter().map(|it| git.join(it));
    let hooks: Vec<_> =
        setting("hookspath").into_iter().chain([git.join("hooks")]).filter_map(|it| real(&it)).collect();
    let each_hook = hooks.iter().flat_map(|at| read_names(at).into_iter().map(|name| at.join(name)));
    let each_hook = each_hook.filter(|it| it.extension().is_none_or(|it| it != "sample"));
    let others =
        each_hook.chain(includes).chain([git.join("config"), git.clone()]).filter_map(|it| real(&it));
    let others: Vec<_> = others.filter(|it| !hooks.iter().any(|at| it.starts_with(at))).collect();
    let places = hooks.into_iter().chain(others);
    places.filter(|place| !place.starts_with(GIT) && place.file_name().is_some()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(path: &Path) -> Option<PathBuf> {
        let links = [
            ("out", "/etc"),
            ("d/up", ".."),
            ("loop", "loop"),
            (".git/hooks", "../hooks"),
            ("hooks/pre-push", "../bin/lint"),
        ];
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

    #[test]
    fn hooks_are_found_behind_a_link_and_in_the_config() {
        let text = |path: &Path| {
            (path == Path::new(".git/config"))
                .then(|| "[core]\n\thooksPath = .husky/_\n[include]\npath = ../shared\n".into())
        };
        let found = git_aliases("/w".as_ref(), &read, &text, &|_| vec!["pre-push".into()]);
        assert_eq!(found, [".husky/_", "hooks", "bin/lint", "shared"].map(Path::new));
    }
}
