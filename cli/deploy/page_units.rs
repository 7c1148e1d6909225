//! The page of an installed instance. A socket unit holds its address from boot on, and starts its service.

use super::{accounts, package, system};
use crate::roles::page;
use anyhow::{Context as _, Result};
use std::fs;
use std::path::Path;
use writ_ipc::{Layout, files};
use writ_protocol::instance::{Account, Web};

pub const SOCKET: &str = "writ-web.socket";
const SERVICE: &str = "writ-web.service";
const SETTINGS: &str = "/etc/systemd/system/writ-web.socket.d";

/// Without systemd, the installed instance's directory is served by `writ up`.
pub fn are_used(layout: &Layout) -> bool {
    let is_installed = [package::LOCAL, package::PACKAGED].into_iter().any(package::is_under);
    system::is_installed_instance(layout) && system::has_systemd() && is_installed
}

pub fn account() -> Result<Account> {
    accounts::service(accounts::PAGE).context("Run `sudo writ install` first")
}

/// Starts the page anew, or with `None` takes it down.
pub fn apply(web: Option<&Web>) -> Result<()> {
    let file = Path::new(SETTINGS).join("listen.conf");
    let written = fs::read_to_string(&file).ok();
    let heading = |web: &Web| format!("# Written by `writ web enable`, for {}.\n", web.listen);
    let keeps_address =
        web.zip(written.as_ref()).is_some_and(|(web, written)| written.starts_with(&heading(web)));
    if written.is_some() && !keeps_address {
        system::systemctl("stop", &[SOCKET, SERVICE])?;
        system::systemctl("disable", &[SOCKET])?;
        files::remove(&file)?;
        // It stays if the administrator has settings of their own in it.
        let _ = fs::remove_dir(SETTINGS);
    }
    let Some(web) = web else { return Ok(()) };
    if !keeps_address {
        // Opening the addresses shows which of them this machine has, and gives a clear error for one that is in use.
        let mut settings = heading(web) + "[Socket]\n";
        for listener in page::listen(web)? {
            settings += &format!("ListenStream={}\n", listener.local_addr()?);
        }
        fs::create_dir_all(SETTINGS).map_err(files::at(Path::new(SETTINGS)))?;
        files::replace(&file, settings.as_bytes(), 0o644)?;
    }
    system::systemctl("daemon-reload", &[])?;
    system::systemctl("reenable", &[SOCKET])?;
    system::systemctl("start", &[SOCKET])?;
    system::systemctl("restart", &[SERVICE]).map(drop)
}
