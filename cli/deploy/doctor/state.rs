//! The instance's own files and services.

use super::finding::Finding;
use crate::context::Context;
use crate::deploy::system;
use crate::operate::style::shell_word;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use writ_ipc::Layout;
use writ_ipc::client::Door;
use writ_protocol::instance::{Instance, Users};
use writ_protocol::operator::Request;
use writ_protocol::report::Status;

#[derive(Clone, Debug)]
struct ExpectedFile {
    path: PathBuf,
    owner: u32,
    /// The widest that it may be.
    mode: u32,
}

fn places(layout: &Layout, instance: &Instance) -> Vec<ExpectedFile> {
    let (issuer, broker) = (instance.issuer().uid, instance.broker().uid);
    let root = if instance.is_single_user() { issuer } else { 0 };
    let table = [
        (layout.root().to_owned(), root, 0o755),
        (layout.instance_file(), root, 0o644),
        (layout.launcher_private(), root, 0o700),
        (layout.issuer_private(), issuer, 0o700),
        (layout.signing_key(), issuer, 0o600),
        (layout.issuer_public(), issuer, 0o755),
        (layout.issuer_keys_file(), issuer, 0o644),
        (layout.broker_private(), broker, 0o700),
        (layout.receipt_key(), broker, 0o600),
        (layout.journal(), broker, 0o644),
        (layout.broker_public(), broker, 0o755),
        (layout.receipt_keys_file(), broker, 0o644),
    ];
    table.into_iter().map(|(path, owner, mode)| ExpectedFile { path, owner, mode }).collect()
}

impl ExpectedFile {
    fn judge(&self, subject: &'static str, owner: u32, mode: u32) -> Option<Finding> {
        let (shown, word, mode) = (self.path.display(), shell_word(&self.path), mode & 0o777);
        let (message, mut remedy) = if owner != self.owner {
            let message = format!("{shown} belongs to uid {owner}, not to uid {}", self.owner);
            (message, format!("Run `sudo chown {} {word}`.", self.owner))
        } else if mode & !self.mode != 0 {
            let message = format!("{shown} has mode {mode:04o}, which is wider than {:04o}", self.mode);
            (message, format!("Run `sudo chmod {:o} {word}`.", self.mode))
        } else {
            return None;
        };
        if self.path.extension().is_some_and(|extension| extension == "pem") {
            remedy += " If anyone may have read it, run `writ keys rotate`.";
        }
        Some(Finding::problem(subject, message, remedy))
    }
}

pub fn examine_files(layout: &Layout, instance: &Instance) -> Vec<Finding> {
    let (mut findings, mut closed) = (Vec::new(), false);
    for place in places(layout, instance) {
        match place.path.metadata() {
            Ok(found) => findings.extend(place.judge("state", found.uid(), found.mode())),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => closed = true,
            Err(error) => {
                let message = format!("{}: {error}", place.path.display());
                findings.push(Finding::problem("state", message, mend(layout)));
            }
        }
    }
    if findings.is_empty() {
        let which = if closed { "directories, which are closed to you," } else { "keys and directories" };
        findings.push(Finding::ok("state", format!("the {which} have the right owners and modes")));
    }
    findings
}

/// The installed executable must be root's alone, whoever the agents are.
pub fn examine_executable(path: &Path) -> Option<Finding> {
    let found = path.metadata().ok()?;
    ExpectedFile { path: path.to_owned(), owner: 0, mode: 0o755 }.judge(
        "executable",
        found.uid(),
        found.mode(),
    )
}

pub fn examine_services(layout: &Layout) -> Vec<Finding> {
    let silent = [Door::Issuer, Door::Agent].into_iter().filter_map(|door| door.connect(layout).err());
    let mut findings: Vec<_> =
        silent.map(|why| Finding::problem("services", why.message, why.next)).collect();
    let executable = system::service_executable();
    if let Some(executable) = executable.filter(|_| findings.is_empty() && is_run_by_systemd(layout)) {
        for unit in system::UNITS {
            if system::systemctl("is-enabled", &[unit]).is_err() {
                let remedy = format!("Run `sudo systemctl enable {unit}`.");
                findings.push(Finding::problem("services", format!("{unit} will not start at boot"), remedy));
            } else if nix::unistd::geteuid().is_root() && !system::runs(unit, &executable) {
                let message = format!("{unit} runs an executable that has since been replaced");
                findings.push(Finding::problem("services", message, mend(layout)));
            }
        }
    }
    if findings.is_empty() {
        findings.push(Finding::ok("services", "the issuer and the broker are listening"));
    }
    findings
}

/// Nothing is sent: the broker knows what became of the latest notifications.
pub fn examine_notifier(context: &Context) -> Option<Finding> {
    if !context.layout.notifier_file().exists() {
        return None;
    }
    let finding = match context.broker::<Status>(&Request::Status { job: None }) {
        Ok(Status { undelivered: None, .. }) => Finding::ok("notifier", "no notification is failing"),
        Ok(Status { undelivered: Some(error), .. }) => Finding::problem(
            "notifier",
            format!("notifications are not getting through: {error}"),
            "Check `writ notify show`. Correct the notifier, its secret or its receiver, then run `writ notify test`.",
        ),
        Err(refusal) => Finding::note(
            "notifier",
            format!("the notifier was not checked: {}", refusal.message),
            "Run `writ doctor` as root while the broker is up.",
        ),
    };
    Some(finding)
}

pub fn is_run_by_systemd(layout: &Layout) -> bool {
    use crate::deploy::package::{LOCAL, PACKAGED, is_under};
    system::is_installed_instance(layout) && system::has_systemd() && (is_under(LOCAL) || is_under(PACKAGED))
}

/// An account in the workers' range could signal steps and read their memory.
pub fn judge_workers(instance: &Instance, taken: &[crate::deploy::accounts::Taken]) -> Option<Finding> {
    let Users::Separate { first_worker, workers, .. } = instance.users else { return None };
    let clash = taken.iter().find(|range| range.overlaps(first_worker, workers))?;
    let message =
        format!("{} uses ids among the {workers} from {first_worker}, which are for steps", clash.by);
    Some(Finding::problem("workers", message, "Give it other ids."))
}

fn mend(layout: &Layout) -> String {
    if system::is_installed_instance(layout) {
        "Run `sudo writ install`.".to_owned()
    } else {
        format!("Start `writ up --dir {}` again.", shell_word(layout.root()))
    }
}
