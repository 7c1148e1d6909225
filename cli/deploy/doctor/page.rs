//! The owner's page, and whether anything can be approved on it.

use super::finding::Finding;
use crate::deploy::{page_units, system};
use writ_ipc::Layout;
use writ_operator::words::count;
use writ_protocol::instance::Instance;

const SUBJECT: &str = "page";

pub fn examine(layout: &Layout, instance: &Instance) -> Vec<Finding> {
    // What only annoys elsewhere stops all approval where passkeys are required.
    let lacking = if instance.require_passkey { Finding::problem } else { Finding::note };
    let enable = "Run `sudo writ web enable --origin URL`.";
    let Some(web) = &instance.web else {
        let off = || Finding::problem(SUBJECT, "only passkeys can approve, and the page is off", enable);
        return Vec::from_iter(instance.require_passkey.then(off));
    };
    let mut findings = Vec::new();
    if page_units::are_used(layout) && system::systemctl("is-active", &[page_units::SOCKET]).is_err() {
        let message = format!(
            "{} is not active, so any user may be able to listen on {}",
            page_units::SOCKET,
            web.listen
        );
        findings.push(Finding::problem(SUBJECT, message, enable));
    }
    if let Some(warning) = crate::web::free_port_warning(layout, instance) {
        findings.push(Finding::note(SUBJECT, warning, "Enable the page on such a port, or install writ."));
    }
    let passkeys = layout.passkeys().map_or(0, |enrolled| enrolled.passkeys.len() as u64);
    findings.push(match passkeys {
        0 => lacking(SUBJECT, "no passkey is enrolled".to_owned(), "Run `sudo writ passkey add`."),
        _ => Finding::ok(
            SUBJECT,
            format!("it is enabled at {}, with {}", web.origin, count(passkeys, "passkey")),
        ),
    });
    findings
}
