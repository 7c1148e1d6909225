//! The record of all that the key has signed: one line of JSON each, durable before the answer.

use serde_json::{Value, json};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use writ_ipc::{Layout, clock, files};
use writ_protocol::keys::PrivateKey;

const FORMAT: u32 = 1;

pub fn append(layout: &Layout, key: &PrivateKey, kind: &str, data: Value) -> io::Result<()> {
    let entry =
        json!({ "format": FORMAT, "at": clock::now(), "key": key.public().id(), "kind": kind, "data": data });
    let path = layout.issuer_private().join("signed.jsonl");
    let write = || {
        let mut file = File::options().read(true).append(true).create(true).mode(0o600).open(&path)?;
        let mut last = [b'\n'];
        match file.metadata()?.len() {
            0 => files::sync_parent(&path)?,
            length => file.read_exact_at(&mut last, length - 1)?,
        }
        // A crash or a full disk can leave half a line, for a signature that nobody received.
        let start = if last == [b'\n'] { "" } else { "\n" };
        file.write_all(format!("{start}{entry}\n").as_bytes())?;
        file.sync_data()
    };
    write().map_err(files::at(&path))?;
    let [grant, attempt, agent, job] = ["grant", "attempt", "agent", "job"].map(|name| data[name].as_str());
    tracing::info!(kind, grant, attempt, agent, job, "signed");
    Ok(())
}
