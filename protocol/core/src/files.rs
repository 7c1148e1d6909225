//! Reading small state files, only in a format that this writ knows.

use serde::{Deserialize, de::DeserializeOwned};
use std::path::Path;
use std::{fs, io};
use zeroize::Zeroizing;

/// Puts the path in an error's message.
pub fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// Reads a JSON object whose `format` field must be `format`.
pub fn read_versioned<T: DeserializeOwned>(path: &Path, format: u32) -> io::Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let read = || {
        let bytes = Zeroizing::new(fs::read(path)?);
        match serde_json::from_slice::<Versioned>(&bytes)?.format {
            found if found == format => Ok(serde_json::from_slice(&bytes)?),
            found => Err(io::Error::other(format!(
                "has format {found}, and this writ reads {format}; upgrade writ"
            ))),
        }
    };
    read().map_err(at(path))
}
