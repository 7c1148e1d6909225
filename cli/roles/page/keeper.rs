//! The page under `writ up`, which holds its address, restarts it, and follows `writ web`.

use super::super::{process, up};
use anyhow::{Context as _, Result, ensure};
use std::fs::Permissions;
use std::io::{PipeWriter, Read};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixListener;
use tokio::process::Child;
use writ_ipc::{Layout, socket};
use writ_protocol::instance::Web;

const RESTART_DELAY: Duration = Duration::from_secs(1);
const DONE: &str = "done";

/// A connection to this has `writ up` look at the page's settings again. It answers [`DONE`], or what went wrong.
fn socket_of_up(layout: &Layout) -> PathBuf {
    layout.root().join("up.sock")
}

/// Has a running `writ up` apply the settings. False if none is running.
pub fn tell(layout: &Layout) -> Result<bool> {
    let Ok(mut up) = socket::connect(&socket_of_up(layout), nix::unistd::geteuid().as_raw()) else {
        return Ok(false);
    };
    let mut answer = String::new();
    up.read_to_string(&mut answer)?;
    ensure!(answer == DONE, "{}", if answer.is_empty() { "`writ up` has ended." } else { &answer });
    Ok(true)
}

pub struct Keeper<'a> {
    layout: &'a Layout,
    stderr: &'a PipeWriter,
    orders: UnixListener,
    /// The settings that `listeners` were opened for.
    web: Option<Web>,
    listeners: Vec<TcpListener>,
    process: Option<Child>,
}

impl<'a> Keeper<'a> {
    pub fn new(layout: &'a Layout, stderr: &'a PipeWriter) -> Result<Self> {
        let orders = socket::listen(&socket_of_up(layout))?;
        std::fs::set_permissions(socket_of_up(layout), Permissions::from_mode(0o600))?;
        orders.set_nonblocking(true)?;
        let orders = UnixListener::from_std(orders)?;
        Ok(Self { layout, stderr, orders, web: None, listeners: Vec::new(), process: None })
    }

    /// Brings the page into line with the instance's settings.
    pub async fn apply(&mut self) -> Result<()> {
        let web = self.layout.instance()?.web;
        if web == self.web && self.process.is_some() {
            return Ok(());
        }
        self.stop().await;
        if web.as_ref().map(|web| web.listen) != self.web.as_ref().map(|web| web.listen) {
            (self.web, self.listeners) = (None, Vec::new());
            self.listeners = web.as_ref().map(super::listen).transpose()?.unwrap_or_default();
        }
        self.web = web;
        if self.web.is_some() {
            let mut command = process::command("page", self.layout);
            command
                .stdin(super::socket_holding(&self.listeners).context("cannot pass the page its address")?);
            let page = self.process.insert(up::spawn(command, "page", self.stderr)?);
            up::wait_until_ready(page, "page").await?;
        }
        Ok(())
    }

    /// Never returns. The rest of the instance works without the page, so no failure here ends it.
    pub async fn keep(&mut self) {
        loop {
            let ended = async {
                match &mut self.process {
                    Some(page) => page.wait().await,
                    None => std::future::pending().await,
                }
            };
            let asker = tokio::select! {
                Ok((asker, _)) = self.orders.accept() => Some(asker),
                _ = ended => {
                    up::warn("the page has ended, and is started again");
                    self.process = None;
                    tokio::time::sleep(RESTART_DELAY).await;
                    None
                }
            };
            let outcome = self.apply().await.map_or_else(|error| format!("{error:#}"), |()| DONE.to_owned());
            if let Some(mut asker) = asker {
                let _ = asker.write_all(outcome.as_bytes()).await;
            }
        }
    }

    /// The page stores nothing, so it can be killed at any moment.
    pub async fn stop(&mut self) {
        if let Some(mut page) = self.process.take() {
            let _ = page.kill().await;
        }
    }
}
