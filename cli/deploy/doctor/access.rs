//! Whether a user can change what a path holds. Judged from owners, modes and ACLs, so that anyone
//! can ask about anyone.

use std::ffi::CString;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

const WRITE: u32 = 2;
const SEARCH: u32 = 1;
const STICKY: u32 = 0o1000;
/// As in the kernel.
const MAX_LINKS: usize = 40;

#[derive(Clone, Debug)]
pub struct Person {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

impl Person {
    /// A uid with no account has the group with its own number, and no other.
    pub fn with_uid(uid: u32) -> Self {
        let Ok(Some(user)) = nix::unistd::User::from_uid(uid.into()) else {
            return Self { name: uid.to_string(), uid, gid: uid, groups: vec![uid] };
        };
        let name = CString::new(user.name.as_str()).unwrap_or_default();
        let groups = nix::unistd::getgrouplist(&name, user.gid).unwrap_or_else(|_| vec![user.gid]);
        let groups = groups.into_iter().map(u32::from).collect();
        Self { name: user.name, uid, gid: user.gid.into(), groups }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Entry {
    User(u32),
    OwningGroup,
    Group(u32),
}

#[derive(Clone, Debug)]
struct Node {
    /// With no link among its parents.
    path: PathBuf,
    uid: u32,
    gid: u32,
    mode: u32,
    is_link: bool,
    is_directory: bool,
    /// The entries that the group bits mask, with their permissions. Empty without an ACL.
    acl: Vec<(Entry, u32)>,
}

impl Node {
    fn read(path: PathBuf) -> io::Result<Self> {
        let found = path.symlink_metadata()?;
        let mut bytes = [0; 4096];
        let length = rustix::fs::lgetxattr(&path, "system.posix_acl_access", &mut bytes).unwrap_or(0);
        let (acl, is_link, is_directory) = (parse_acl(&bytes[..length]), found.is_symlink(), found.is_dir());
        Ok(Self { path, uid: found.uid(), gid: found.gid(), mode: found.mode(), is_link, is_directory, acl })
    }

    /// As in acl(5), except that an owner may do anything: it can change the mode.
    fn allows(&self, person: &Person, wanted: u32) -> bool {
        if person.uid == 0 || person.uid == self.uid {
            return true;
        }
        let plain = [(Entry::OwningGroup, 7)];
        let entries = if self.acl.is_empty() { &plain[..] } else { &self.acl };
        let grants = |(_, bits): &(Entry, u32)| bits & (self.mode >> 3) & wanted == wanted;
        if let Some(own) = entries.iter().find(|(entry, _)| *entry == Entry::User(person.uid)) {
            return grants(own);
        }
        let is_member = |(entry, _): &&(Entry, u32)| match entry {
            Entry::OwningGroup => person.groups.contains(&self.gid),
            Entry::Group(gid) => person.groups.contains(gid),
            Entry::User(_) => false,
        };
        let mut groups = entries.iter().filter(is_member).peekable();
        if groups.peek().is_some() { groups.any(grants) } else { self.mode & wanted == wanted }
    }

    fn is_writable_by(&self, person: &Person) -> bool {
        !self.is_link && self.allows(person, if self.is_directory { WRITE | SEARCH } else { WRITE })
    }
}

/// The attribute holds a version, then entries of tag, permissions and id.
fn parse_acl(bytes: &[u8]) -> Vec<(Entry, u32)> {
    let entry = |&[tag, _, bits, _, a, b, c, d]: &[u8; 8]| {
        let id = u32::from_le_bytes([a, b, c, d]);
        let entry = match tag {
            0x02 => Entry::User(id),
            0x04 => Entry::OwningGroup,
            0x08 => Entry::Group(id),
            _ => return None,
        };
        Some((entry, u32::from(bits)))
    };
    bytes.get(4..).unwrap_or_default().as_chunks().0.iter().filter_map(entry).collect()
}

/// Every directory and link that the kernel passes on its way to `path`, then the target.
fn trail(path: &Path) -> io::Result<Vec<Node>> {
    let (mut nodes, mut at, mut ahead) = (Vec::new(), PathBuf::new(), std::path::absolute(path)?);
    loop {
        let mut components = ahead.components();
        match components.next() {
            None => return Ok(nodes),
            Some(Component::ParentDir) => drop(at.pop()),
            Some(component) => at.push(component),
        }
        ahead = components.as_path().to_owned();
        let node = Node::read(at.clone())?;
        if node.is_link {
            if nodes.iter().filter(|node: &&Node| node.is_link).count() >= MAX_LINKS {
                return Err(rustix::io::Errno::LOOP.into());
            }
            ahead = fs::read_link(&at)?.join(ahead);
            at.pop();
        }
        nodes.push(node);
    }
}

fn reaches(person: &Person, trail: &[Node], node: &Node) -> bool {
    let mut above =
        trail.iter().filter(|other| other.path != node.path && node.path.starts_with(&other.path));
    above.all(|directory| directory.allows(person, SEARCH))
}

/// The place on a trail at which `person` can change or replace its target.
fn weak_point<'a>(person: &Person, trail: &'a [Node]) -> Option<&'a Node> {
    let target = trail.last().filter(|node| node.is_writable_by(person) && reaches(person, trail, node));
    target.or_else(|| {
        trail.iter().rev().find_map(|node| {
            let parent = trail.iter().find(|other| Some(other.path.as_path()) == node.path.parent())?;
            let protected = parent.mode & STICKY != 0 && ![node.uid, parent.uid].contains(&person.uid);
            (parent.is_writable_by(person) && !protected && reaches(person, trail, parent)).then_some(parent)
        })
    })
}

/// A file or directory by which `person` can change `path` or put something else in its place.
pub fn way_to_change(person: &Person, path: &Path) -> io::Result<Option<PathBuf>> {
    Ok(weak_point(person, &trail(path)?).map(|node| node.path.clone()))
}

/// The same, or else something inside `path` that `person` can write.
pub fn way_to_change_tree(person: &Person, path: &Path) -> io::Result<Option<PathBuf>> {
    let trail = trail(path)?;
    if let Some(node) = weak_point(person, &trail) {
        return Ok(Some(node.path.clone()));
    }
    let mut pending = Vec::from_iter(trail.last().filter(|node| reaches(person, &trail, node)).cloned());
    while let Some(node) = pending.pop() {
        if node.is_writable_by(person) {
            return Ok(Some(node.path));
        }
        if node.is_directory && node.allows(person, SEARCH) {
            // An entry can vanish while a job is at work.
            pending.extend(fs::read_dir(&node.path)?.filter_map(|entry| Node::read(entry.ok()?.path()).ok()));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    const AGENT: u32 = 1000;
    const TEAM: u32 = 50;

    fn agent() -> Person {
        Person { name: "agent".into(), uid: AGENT, gid: AGENT, groups: vec![AGENT, TEAM] }
    }

    fn node(path: &str, uid: u32, gid: u32, mode: u32) -> Node {
        let is_directory = path.ends_with('/');
        Node { path: path.into(), uid, gid, mode, is_link: false, is_directory, acl: Vec::new() }
    }

    fn weak(below_root: &[Node]) -> Option<String> {
        let trail = [&[node("/", 0, 0, 0o755)], below_root].concat();
        weak_point(&agent(), &trail).map(|node| node.path.display().to_string())
    }

    #[test]
    fn a_file_is_as_weak_as_the_directories_above_it() {
        let file = || node("/a/f", 0, 0, 0o755);
        assert_eq!(weak(&[node("/a/", 0, TEAM, 0o755), file()]), None);
        assert_eq!(weak(&[node("/a/", 0, TEAM, 0o775), file()]).unwrap(), "/a/");
        assert_eq!(weak(&[node("/a/", AGENT, 0, 0o555), file()]).unwrap(), "/a/");
    }

    #[test]
    fn a_sticky_directory_protects_what_others_own() {
        assert_eq!(weak(&[node("/tmp/", 0, 0, 0o1777), node("/tmp/f", 0, 0, 0o755)]), None);
        let link = Node { is_link: true, ..node("/tmp/link", AGENT, 0, 0o777) };
        assert_eq!(weak(&[node("/tmp/", 0, 0, 0o1777), link, node("/f", 0, 0, 0o755)]).unwrap(), "/tmp/");
    }

    #[test]
    fn a_writable_file_behind_a_closed_directory_is_safe() {
        assert_eq!(weak(&[node("/a/", 0, 0, 0o700), node("/a/f", 0, 0, 0o777)]), None);
        assert_eq!(weak(&[node("/a/", 0, 0, 0o711), node("/a/f", 0, 0, 0o777)]).unwrap(), "/a/f");
    }

    #[test]
    fn an_acl_grants_only_what_its_mask_lets_through() {
        let named = [2, 0, 0, 0, 2, 0, 6, 0, 0xe8, 3, 0, 0, 4, 0, 4, 0, 255, 255, 255, 255];
        let with_acl = |gid, mode, acl| weak(&[Node { acl, ..node("/f", 0, gid, mode) }]);
        assert!(with_acl(0, 0o664, parse_acl(&named)).is_some());
        assert!(with_acl(0, 0o644, parse_acl(&named)).is_none());
        assert!(with_acl(TEAM, 0o664, vec![(Entry::User(7), 6), (Entry::OwningGroup, 4)]).is_none());
    }
}
