//! The fields of a form, from a query or a body.

use crate::connections::PATIENCE;
use crate::failure::{Failure, Result};
use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use serde::de::DeserializeOwned;
use std::str::FromStr;
use writ_protocol::text;

/// Bytes of a body. A passkey's answer takes a few thousand.
pub const MAX_BODY: usize = 64 << 10;
/// Of the body of a decision, which can name thousands of files.
pub const MAX_DECISION: usize = 4 << 20;

pub struct Fields(Vec<(String, String)>);

impl Fields {
    pub fn parse(encoded: impl AsRef<[u8]>) -> Self {
        Self(url::form_urlencoded::parse(encoded.as_ref()).into_owned().collect())
    }

    pub async fn read(body: Body, limit: usize) -> Result<Self> {
        let too_large = || {
            let message = format!("The request is broken off, or larger than {}.", text::size(limit as u64));
            Failure::new(StatusCode::PAYLOAD_TOO_LARGE, message, "")
        };
        if body.size_hint().lower() > limit as u64 {
            return Err(too_large());
        }
        match tokio::time::timeout(PATIENCE, axum::body::to_bytes(body, limit)).await {
            Ok(read) => read.map(Self::parse).map_err(|_| too_large()),
            Err(_) => {
                Err(Failure::new(StatusCode::REQUEST_TIMEOUT, "The request took too long to arrive.", ""))
            }
        }
    }

    pub fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(given, _)| given == name).map(|(_, value)| value.as_str())
    }

    /// `None` also if it is blank.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.all(name).next().map(str::trim).filter(|value| !value.is_empty())
    }

    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// Each line of a text area that is not blank.
    pub fn lines(&self, name: &str) -> Vec<String> {
        let lines = self.get(name).unwrap_or_default().lines().map(str::trim);
        lines.filter(|line| !line.is_empty()).map(str::to_owned).collect()
    }

    pub fn required<T: FromStr>(&self, name: &str) -> Result<T> {
        let value = self.get(name).and_then(|value| value.parse().ok());
        value.ok_or_else(|| Failure::malformed(format!("`{name}` is missing or wrong")))
    }

    pub fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        serde_json::from_str(self.get(name).unwrap_or_default()).map_err(Failure::malformed)
    }
}

/// Undoes [`writ_protocol::page::part`], with which a page carries a name that it could not show as it is.
pub fn exact(encoded: &str) -> String {
    percent_encoding::percent_decode_str(encoded).decode_utf8_lossy().into_owned()
}
