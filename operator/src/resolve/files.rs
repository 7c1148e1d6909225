//! Reading files and paths that someone else may have named.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use writ_protocol::text;

/// An absolute path with no links in the part of it that exists.
pub fn real(path: &Path) -> io::Result<String> {
    let mut path = path.to_owned();
    for ancestor in path.clone().ancestors() {
        if let Ok(head) = fs::canonicalize(ancestor)
            && let Ok(rest) = path.strip_prefix(ancestor)
        {
            path = head.components().chain(rest.components()).collect();
            break;
        }
    }
    path.into_os_string().into_string().map_err(|_| io::Error::other("its name is not UTF-8"))
}

/// Reads a file that someone else may have named: never a device or a pipe, and never much.
pub fn read_small(path: &Path) -> io::Result<String> {
    const MAX: u64 = 512 * 1024;
    if !fs::metadata(path).map(|status| status.is_file() && status.len() <= MAX)? {
        return Err(io::Error::other(format!("it is not a plain file of at most {}", text::size(MAX))));
    }
    let flags = nix::fcntl::OFlag::O_NONBLOCK | nix::fcntl::OFlag::O_NOCTTY;
    io::read_to_string(File::options().read(true).custom_flags(flags.bits()).open(path)?.take(MAX))
}

/// The certificates in a PEM file, and nothing else of it: such files often hold a key too.
pub fn certificates(path: &Path) -> io::Result<String> {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    let text = read_small(path)?;
    let bodies = text.split(BEGIN).skip(1).filter_map(|block| Some(block.split_once(END)?.0));
    let is_base64 = |body: &&str| body.chars().all(|c| c.is_ascii_alphanumeric() || "+/=\r\n".contains(c));
    let pem: String =
        bodies.filter(is_base64).map(|body| format!("{BEGIN}{}{END}\n", body.replace('\r', ""))).collect();
    if pem.is_empty() { Err(io::Error::other("it holds no PEM certificate")) } else { Ok(pem) }
}
