//! `writ web enable` and `writ web disable`.

use crate::context::Context;
use crate::deploy::page_units;
use crate::roles::page::keeper;
use crate::roles::{directory, users};
use anyhow::{Result, ensure};
use serde_json::json;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::ExitCode;
use url::Url;
use writ_ipc::Layout;
use writ_protocol::instance::{Instance, Web};

/// Only root can listen on a port below this.
const FIRST_FREE_PORT: u16 = 1024;
const PORT_BEHIND_A_PROXY: u16 = 877;
const PORT_OF_A_SINGLE_USER: u16 = 8877;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Serve the page on loopback, now and from each start on
    Enable {
        /// What the browser will show: http://localhost:PORT, or the https address of a proxy in front
        #[arg(long, value_name = "URL", value_parser = origin)]
        origin: Url,
        /// Where to listen [default: the port of a localhost origin, or else 127.0.0.1:877]
        #[arg(long, value_name = "ADDRESS", value_parser = loopback)]
        listen: Option<SocketAddr>,
    },
    /// Stop serving the page. Passkeys stay enrolled
    Disable,
}

impl Command {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let layout = &context.layout;
        let mut before = None;
        let instance = directory::change(layout, |instance| {
            before = instance.web.take();
            if let Self::Enable { origin, listen } = &self {
                instance.web = Some(settings(layout, instance, origin, *listen, before.as_ref())?);
            }
            Ok(())
        })?;
        let is_running = apply(layout, &instance).inspect_err(|_| {
            // The first error is the one to report.
            let _ = restore(layout, before);
        })?;
        let report = json!({ "web": instance.web, "running": is_running && instance.web.is_some() });
        let words = words(layout, &instance, is_running)?;
        context.show(&report, || words)
    }
}

fn settings(
    layout: &Layout,
    instance: &Instance,
    origin: &Url,
    listen: Option<SocketAddr>,
    before: Option<&Web>,
) -> Result<Web> {
    let port = match origin.port_or_known_default() {
        Some(port) if origin.scheme() == "http" => port,
        _ if instance.is_single_user() => PORT_OF_A_SINGLE_USER,
        _ => PORT_BEHIND_A_PROXY,
    };
    let account = match before {
        _ if page_units::are_used(layout) => page_units::account()?,
        Some(before) => before.account,
        None => users::choose_for_the_page(instance)?,
    };
    let listen = listen.unwrap_or((Ipv4Addr::LOCALHOST, port).into());
    Ok(Web { origin: origin.origin().ascii_serialization(), listen, account })
}

/// Gives whether the instance is running.
fn apply(layout: &Layout, instance: &Instance) -> Result<bool> {
    if page_units::are_used(layout) {
        return page_units::apply(instance.web.as_ref()).map(|()| true);
    }
    keeper::tell(layout)
}

fn restore(layout: &Layout, web: Option<Web>) -> Result<bool> {
    let instance = directory::change(layout, |instance| {
        instance.web = web;
        Ok(())
    })?;
    apply(layout, &instance)
}

fn words(layout: &Layout, instance: &Instance, is_running: bool) -> Result<String> {
    let Some(Web { origin, listen, .. }) = &instance.web else {
        let stuck = "\nOnly passkeys can approve, so nothing can be approved until it is on again.";
        return Ok(format!("The page is off.{}", if instance.require_passkey { stuck } else { "" }));
    };
    let mut lines = vec![match is_running {
        true => format!("The page is at {origin}, and listens on {listen}."),
        false => format!("The page will be at {origin} once the instance is running."),
    }];
    if origin.starts_with("https:") {
        lines.push(format!(
            "Have your TLS proxy pass that address on to http://{listen}, with its Host header."
        ));
    }
    lines.extend(free_port_warning(layout, instance).map(|warning| format!("Warning: {warning}.")));
    let host = |origin: &str| Url::parse(origin).ok().and_then(|url| url.host_str().map(str::to_owned));
    if !layout.passkeys()?.passkeys.iter().any(|passkey| host(&passkey.origin) == host(origin)) {
        lines.push("No passkey is enrolled for that host name. Next: writ passkey add".to_owned());
    }
    Ok(lines.join("\n"))
}

/// systemd holds the address from boot on, but `writ up` only while it runs.
pub fn free_port_warning(layout: &Layout, instance: &Instance) -> Option<String> {
    let port = instance.web.as_ref()?.listen.port();
    (port >= FIRST_FREE_PORT && !instance.is_single_user() && !page_units::are_used(layout)).then(|| {
        format!("while `writ up` is not running, any user can listen on port {port}; below {FIRST_FREE_PORT} only root can")
    })
}

fn origin(given: &str) -> Result<Url> {
    let url = Url::parse(given).ok().filter(|url| url.has_host());
    let url = url.ok_or_else(|| anyhow::anyhow!("write it as `https://HOST` or `http://localhost:PORT`"))?;
    ensure!(
        url.domain().is_some(),
        "passkeys need a host name and not an address; for this machine, use `localhost`"
    );
    ensure!(
        url.scheme() == "https" || (url.scheme() == "http" && url.domain() == Some("localhost")),
        "only `http://localhost:PORT` may be plain HTTP; any other origin must be https"
    );
    ensure!(url.port() != Some(0), "its port cannot be 0");
    ensure!(
        url.as_str() == url.origin().ascii_serialization() + "/",
        "an origin has no path, query or login, so the page needs a host name of its own"
    );
    Ok(url)
}

fn loopback(given: &str) -> Result<SocketAddr> {
    let address = given.replace("localhost", "127.0.0.1").parse::<SocketAddr>().ok();
    let address = address.filter(|address| address.ip().is_loopback() && address.port() != 0);
    address.ok_or_else(|| anyhow::anyhow!("write a loopback address with its port, such as `127.0.0.1:877`"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_localhost_may_be_plain_and_only_loopback_is_listened_on() {
        for good in ["http://localhost:8080", "https://Writ.Example.com/", "https://writ.example.com:8443"] {
            assert!(origin(good).is_ok(), "{good}");
        }
        let bad = "localhost:8080 http://writ.example.com http://127.0.0.1:8080 https://10.0.0.1 http://localhost.evil.test \
            https://a.test/writ https://me@a.test https://a.test?x ftp://localhost http://localhost:0";
        for bad in bad.split(' ') {
            assert!(origin(bad).is_err(), "{bad}");
        }
        assert!(["127.0.0.1:877", "[::1]:877", "localhost:877"].iter().all(|good| loopback(good).is_ok()));
        assert!(
            ["0.0.0.0:877", "[::]:877", "10.0.0.1:877", "127.0.0.1:0", "877"]
                .iter()
                .all(|bad| loopback(bad).is_err())
        );
    }
}
