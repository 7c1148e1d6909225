//! What the sandbox needs of the kernel.

use super::finding::Finding;
use crate::deploy::system;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use std::fs::read_to_string;
use std::path::Path;

const MINIMUM: (u32, u32) = (6, 1);
const MINIMUM_LANDLOCK: u32 = 2;

#[derive(Clone, Debug)]
pub struct Kernel {
    pub release: String,
    landlock: Option<u32>,
    seccomp: bool,
    overlay: bool,
    controllers: String,
    /// Whether the caller is root, and so needs no user namespace.
    privileged: bool,
    /// Why the caller cannot make namespaces.
    no_namespaces: Option<String>,
}

/// The major and minor number of a kernel release.
pub fn version(release: &str) -> (u32, u32) {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

/// Changes the calling process for good, so it runs in one of its own.
pub fn enter_namespaces() -> nix::Result<()> {
    let mut kinds = CloneFlags::CLONE_NEWNS
        | CloneFlags::CLONE_NEWPID
        | CloneFlags::CLONE_NEWNET
        | CloneFlags::CLONE_NEWIPC
        | CloneFlags::CLONE_NEWUTS;
    kinds.set(CloneFlags::CLONE_NEWUSER, !nix::unistd::geteuid().is_root());
    unshare(kinds)?;
    // AppArmor can allow a user namespace and then deny every use of it.
    mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>)
}

impl Kernel {
    pub fn observe() -> Self {
        let read = |path: &str| read_to_string(path).unwrap_or_default();
        let release = rustix::system::uname().release().to_string_lossy().into_owned();
        let probed = system::output(system::command("/proc/self/exe").arg("probe-namespaces"));
        let cause = |error: anyhow::Error| format!("{error:#}").rsplit(": ").next().map(str::to_owned);
        Self {
            landlock: writ_worker::landlock_abi(),
            seccomp: read("/proc/self/status").contains("\nSeccomp_filters:"),
            overlay: read("/proc/filesystems").contains("\toverlay\n")
                || Path::new(&format!("/lib/modules/{release}/kernel/fs/overlayfs")).exists(),
            controllers: read("/sys/fs/cgroup/cgroup.controllers"),
            privileged: nix::unistd::geteuid().is_root(),
            no_namespaces: probed.err().and_then(cause),
            release,
        }
    }

    /// `single_user` is `None` when there is no instance yet.
    pub fn judge(&self, single_user: Option<bool>) -> Vec<Finding> {
        let mut findings = vec![self.age(), self.landlock(), self.cgroups()];
        for (present, subject, option) in [
            (self.seccomp, "seccomp", "CONFIG_SECCOMP_FILTER"),
            (self.overlay, "overlayfs", "CONFIG_OVERLAY_FS"),
        ] {
            findings.push(if present {
                Finding::ok(subject, "available")
            } else {
                Finding::problem(
                    subject,
                    "missing, so no step can run",
                    format!("Boot a kernel that has {option}."),
                )
            });
        }
        findings.extend(self.namespaces(single_user));
        findings
    }

    fn age(&self) -> Finding {
        if version(&self.release) >= MINIMUM {
            return Finding::ok("kernel", format!("Linux {}", self.release));
        }
        let message = format!("Linux {} is too old", self.release);
        Finding::problem("kernel", message, format!("Boot Linux {}.{} or later.", MINIMUM.0, MINIMUM.1))
    }

    fn landlock(&self) -> Finding {
        match self.landlock {
            Some(abi) if abi >= MINIMUM_LANDLOCK => Finding::ok("landlock", format!("ABI {abi}")),
            Some(abi) => Finding::problem(
                "landlock",
                format!("ABI {abi}, and steps need {MINIMUM_LANDLOCK}"),
                "Boot a newer kernel.",
            ),
            None => Finding::problem(
                "landlock",
                "not enabled, so no step can run",
                "Add `landlock` to the kernel's lsm= boot parameter; /sys/kernel/security/lsm has the present list.",
            ),
        }
    }

    fn cgroups(&self) -> Finding {
        let has = |name| self.controllers.split_whitespace().any(|controller| controller == name);
        if has("memory") && has("pids") {
            return Finding::ok("cgroups", "version 2, with the memory and pids controllers");
        }
        Finding::note(
            "cgroups",
            "no version 2 memory and pids controllers: a step's memory is limited only process by process",
            "Boot with systemd.unified_cgroup_hierarchy=1 cgroup_enable=memory.",
        )
    }

    fn namespaces(&self, single_user: Option<bool>) -> Option<Finding> {
        if !self.privileged && single_user == Some(false) {
            // The launcher is root, so what this user may do says nothing about it.
            return None;
        }
        let Some(cause) = &self.no_namespaces else {
            return Some(Finding::ok("namespaces", "can be made"));
        };
        if self.privileged {
            let remedy = "In a container, allow CAP_SYS_ADMIN and mounts, or run writ on the host.";
            return Some(Finding::problem("namespaces", format!("root cannot make them: {cause}"), remedy));
        }
        let message = format!("this user cannot make them ({cause}), and single-user mode needs that");
        let remedy =
            "Use `sudo writ install --agent USER`, which does not, or allow unprivileged user namespaces.";
        let report = if single_user.is_some() { Finding::problem } else { Finding::note };
        Some(report("namespaces", message, remedy))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn debian() -> Kernel {
        Kernel {
            release: "6.1.0-50-amd64".into(),
            landlock: Some(2),
            seccomp: true,
            overlay: true,
            controllers: "cpu memory pids\n".into(),
            privileged: false,
            no_namespaces: None,
        }
    }

    fn problems(kernel: Kernel, single_user: Option<bool>) -> Vec<&'static str> {
        kernel
            .judge(single_user)
            .iter()
            .filter(|finding| finding.is_problem())
            .map(|finding| finding.subject)
            .collect()
    }

    #[test]
    fn each_missing_feature_is_a_problem_of_its_own() {
        assert!(problems(debian(), None).is_empty());
        let old = Kernel { release: "5.15.0-91".into(), landlock: Some(1), ..debian() };
        assert_eq!(problems(old, None), ["kernel", "landlock"]);
        let bare = Kernel { landlock: None, seccomp: false, overlay: false, ..debian() };
        assert_eq!(problems(bare, None), ["landlock", "seccomp", "overlayfs"]);
    }

    #[test]
    fn restricted_user_namespaces_matter_only_in_single_user_mode() {
        let ubuntu = || Kernel { no_namespaces: Some("Permission denied".into()), ..debian() };
        assert_eq!(problems(ubuntu(), Some(true)), ["namespaces"]);
        assert!(problems(ubuntu(), Some(false)).is_empty() && problems(ubuntu(), None).is_empty());
        assert_eq!(problems(Kernel { privileged: true, ..ubuntu() }, None), ["namespaces"]);
    }
}
