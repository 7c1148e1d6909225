//! System settings that lie outside the system's directories, behind a link: on openSUSE, `/etc/ssl/certs`
//! leads into `/var/lib`. One is shown only if every user may read it, and only root can have led the way there.

use super::root::{ADD_ONS, is_system};
use crate::trusted::{changeable_part, links_on_the_way};
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// What ordinary programs read. Any other link in `/etc` may lead to a service's data, and is not followed.
const KNOWN: [&str; 23] = [
    "/etc/ssl",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
    "/etc/ssl/certs",
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/ssl/certs/java/cacerts",
    "/etc/ssl/openssl.cnf",
    "/etc/pki/java/cacerts",
    "/etc/pki/tls/cert.pem",
    "/etc/pki/tls/certs",
    "/etc/pki/tls/certs/ca-bundle.crt",
    // openSUSE's Java has its link to this one in /usr.
    "/var/lib/ca-certificates/java-cacerts",
    "/etc/alternatives",
    "/etc/gitconfig",
    "/etc/hosts",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/mime.types",
    "/etc/nsswitch.conf",
    "/etc/os-release",
    "/etc/protocols",
    "/etc/services",
    "/etc/timezone",
];

/// The bits of a mode that are for other users.
const READ: u32 = 0o004;
const WRITE: u32 = 0o002;
const ENTER: u32 = 0o001;

pub struct Setting {
    /// Has no links in it.
    pub path: PathBuf,
    /// Those on the way to it that are outside the system's directories, each with where it leads.
    pub links: BTreeMap<PathBuf, PathBuf>,
}

/// A directory comes before what is in it.
pub fn linked() -> Vec<Setting> {
    let mut found: Vec<_> =
        KNOWN.into_iter().chain(ADD_ONS).filter_map(|path| follow(path.as_ref())).collect();
    found.sort_by(|first, second| first.path.cmp(&second.path));
    found
}

/// `None` if the way stays inside the system's directories, or is not to be followed.
fn follow(known: &Path) -> Option<Setting> {
    let path = fs::canonicalize(known).ok().filter(|path| path != known || !is_system(path))?;
    let mut links = links_on_the_way(known);
    links.retain(|link, _| !is_system(link));
    if links.is_empty() && is_system(&path) {
        return None;
    }
    // No setting is a whole top-level directory, or one like /var/tmp that anyone can fill.
    let is_setting =
        path.components().count() > 2 && !others_may(&path, WRITE) && (path.is_dir() || path.is_file());
    let is_reachable = |part: &PathBuf| part.ancestors().skip(1).all(|above| others_may(above, ENTER));
    let is_public = others_may(&path, READ) && is_reachable(&path) && links.keys().all(is_reachable);
    let is_roots = changeable_part(known, None).ok()?.is_none();
    (is_setting && is_public && is_roots).then_some(Setting { path, links })
}

fn others_may(path: &Path, access: u32) -> bool {
    fs::metadata(path).is_ok_and(|status| status.mode() & access == access)
}
