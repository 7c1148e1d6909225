//! Small state files: replaced whole and durably, and read only in a format that this writ knows.

use serde::Serialize;
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
pub use writ_core::files::{at, read_versioned};
use writ_protocol::keys::{KeyRing, PrivateKey};
use writ_protocol::text;
use zeroize::Zeroizing;

/// Removes a file, if it is there.
pub fn remove(path: &Path) -> io::Result<()> {
    unless_absent(fs::remove_file(path)).map_err(at(path))
}

/// What is not there counts as removed.
pub fn unless_absent(removed: io::Result<()>) -> io::Result<()> {
    removed.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Reads a text of at most `max` bytes. The error for a longer one calls it `what`.
pub fn read_capped(path: &Path, what: &str, max: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(max + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > max {
        return Err(io::Error::other(format!("{what} may be at most {}", text::size(max))));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other(format!("{what} must be UTF-8 text")))
}

/// After a crash the file is wholly old or wholly new.
pub fn replace(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let staged = path.with_added_extension("new");
    remove(&staged)?;
    let write = || {
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&staged)?;
        file.write_all(bytes)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        file.sync_all()?;
        fs::rename(&staged, path)?;
        sync_parent(path)
    };
    write().map_err(at(path))
}

/// Makes the creation, renaming or removal of `path` durable.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    File::open(parent.unwrap_or(Path::new(".")))?.sync_all()
}

pub fn write_json(path: &Path, value: &impl Serialize, mode: u32) -> io::Result<()> {
    let mut bytes = Zeroizing::new(serde_json::to_vec_pretty(value)?);
    bytes.push(b'\n');
    replace(path, &bytes, mode)
}

/// Loads a role's private key, making it the first time, and brings its public ring up to date.
pub fn load_key(private: &Path, ring: &Path) -> io::Result<PrivateKey> {
    let key = match fs::read_to_string(private).map(Zeroizing::new) {
        Ok(pem) => PrivateKey::from_pem(&pem).map_err(io::Error::other).map_err(at(private))?,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return rotate_key(private, ring),
        Err(error) => return Err(at(private)(error)),
    };
    publish(&key, ring)?;
    Ok(key)
}

/// Replaces a role's private key. If a crash comes between the two files, [`load_key`] finishes.
pub fn rotate_key(private: &Path, ring: &Path) -> io::Result<PrivateKey> {
    let key = PrivateKey::from_seed(&Zeroizing::new(crate::random::bytes()));
    replace(private, key.to_pem().as_bytes(), 0o600)?;
    publish(&key, ring)?;
    Ok(key)
}

fn publish(key: &PrivateKey, path: &Path) -> io::Result<()> {
    let ring = match read_versioned::<KeyRing>(path, KeyRing::FORMAT) {
        Ok(ring) if ring.current == key.public() => return Ok(()),
        Ok(mut ring) => {
            ring.rotate(key.public(), crate::clock::now());
            ring
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => KeyRing::new(key.public()),
        Err(error) => return Err(error),
    };
    write_json(path, &ring, 0o644)
}
