//! Ways for an agent's user to become root or one of writ's own users, which ends every promise.

use super::access::{self, Person};
use super::finding::Finding;
use crate::deploy::{accounts, system};
use crate::operate::style::shell_word;
use nix::unistd::{Group, geteuid};
use std::path::Path;
use writ_worker::PATH;

const POWERFUL_GROUPS: [(&str, &str); 10] = [
    ("docker", "can start a container as root with the whole disk in it"),
    ("lxd", "can start a container as root with the whole disk in it"),
    ("incus-admin", "can start a container as root with the whole disk in it"),
    ("libvirt", "can attach the disk to a virtual machine"),
    ("disk", "can read and write the disk directly"),
    ("kmem", "can read the machine's memory"),
    ("shadow", "can read every password hash"),
    ("root", "can write what root leaves open to its group"),
    (accounts::ISSUER, "shares files with the issuer"),
    (accounts::BROKER, "shares files with the broker"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sudo {
    No,
    WithPassword,
    /// By this rule.
    Passwordless(String),
    /// Only root can ask about another user.
    NotChecked,
}

impl Sudo {
    pub fn observe(agent: &Person) -> Self {
        let mut list = system::command("sudo");
        list.args(["-n", "-l"]);
        if geteuid().is_root() {
            list.args(["-U", &agent.name]);
        }
        if !std::env::split_paths(PATH).any(|directory| directory.join("sudo").exists()) {
            Self::No
        } else if geteuid().is_root() {
            // sudo also fails for a uid that has no account, and so no rule.
            system::output(&mut list).map_or(Self::No, |listing| Self::parse(&listing))
        } else if geteuid().as_raw() == agent.uid {
            // With no password given, sudo lists the rules only if one of them needs none.
            system::output(&mut list).map_or(Self::NotChecked, |listing| Self::parse(&listing))
        } else {
            Self::NotChecked
        }
    }

    /// From what `sudo -l` prints.
    fn parse(listing: &str) -> Self {
        let Some((defaults, rules)) = listing.split_once("may run the following commands") else {
            return Self::No;
        };
        let never_asks = defaults.contains("!authenticate");
        let mut rules = rules.lines().skip(1).map(str::trim).filter(|rule| !rule.is_empty());
        let open = rules.find(|rule| never_asks || rule.contains("NOPASSWD:"));
        open.map_or(Self::WithPassword, |rule| Self::Passwordless(rule.to_owned()))
    }

    pub fn judge(&self, agent: &str) -> Finding {
        match self {
            Self::No => Finding::ok("sudo", format!("{agent} cannot use sudo")),
            Self::WithPassword => Finding::note(
                "sudo",
                format!("{agent} can use sudo with a password, and sudo remembers it for a while"),
                "Approve with `sudo -k writ authorize JOB.toml`, or give the agent a user of its own.",
            ),
            Self::Passwordless(rule) => Finding::problem(
                "sudo",
                format!("{agent} can use sudo with no password, and so may approve its own jobs: {rule}"),
                "Remove the rule with `sudo visudo` (see /etc/sudoers.d too), or give the agent a user of its own.",
            ),
            Self::NotChecked => {
                Finding::note("sudo", format!("not checked for {agent}"), "Run `writ doctor` as root.")
            }
        }
    }
}

pub fn group_names(agent: &Person) -> Vec<String> {
    agent.groups.iter().filter_map(|&gid| Some(Group::from_gid(gid.into()).ok()??.name)).collect()
}

pub fn judge_groups(agent: &str, groups: &[String]) -> Vec<Finding> {
    let powerful = POWERFUL_GROUPS.iter().filter(|(name, _)| groups.iter().any(|group| group == name));
    let finding = |(group, power): &(&str, &str)| {
        let remedy = format!("Run `sudo gpasswd -d {} {group}`, then end its sessions.", shell_word(agent));
        Finding::problem("groups", format!("{agent} is in the group {group}, and so {power}"), remedy)
    };
    let findings: Vec<_> = powerful.map(finding).collect();
    if findings.is_empty() {
        return vec![Finding::ok("groups", format!("{agent} is in no group known to lead to root"))];
    }
    findings
}

/// `None` when the agent has no way to change the executable.
pub fn examine_executable(agent: &Person, executable: &Path) -> Option<Finding> {
    let shown = executable.display();
    Some(match access::way_to_change(agent, executable) {
        Ok(way) => {
            let way = way?;
            let message = format!("{} can replace {shown}, which root runs", agent.name);
            Finding::problem("executable", message, close(&way))
        }
        Err(error) => Finding::note(
            "executable",
            format!("{shown} was not checked: {error}"),
            "Run `writ doctor` as root.",
        ),
    })
}

/// Whether the agent can put a `writ` where systemd would find it before `executable`.
pub fn examine_search_path(agent: &Person, executable: &Path) -> Option<Finding> {
    let mut earlier =
        std::env::split_paths(PATH).take_while(|directory| Some(&**directory) != executable.parent());
    let way = earlier.find_map(|directory| access::way_to_change(agent, &directory).ok()?)?;
    let message = format!("{} can write {}, where systemd looks for writ first", agent.name, way.display());
    Some(Finding::problem("executable", message, close(&way)))
}

/// The remedy for a file or directory that an agent must not be able to write.
pub fn close(way: &Path) -> String {
    format!(
        "Move it out of the agent's reach, or run: sudo chown root {0} && sudo chmod go-w {0}",
        shell_word(way)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sudo_rules_are_told_apart_by_whether_they_ask() {
        let listing = |defaults: &str, rules: &str| {
            Sudo::parse(&format!(
                "Matching Defaults entries for a on h:\n    env_reset{defaults}\n\n\
                 User a may run the following commands on h:\n{rules}"
            ))
        };
        assert_eq!(Sudo::parse("User a is not allowed to run sudo on h."), Sudo::No);
        assert_eq!(listing("", "    (ALL : ALL) ALL\n"), Sudo::WithPassword);
        let second = listing("", "    (ALL) ALL\n    (root) NOPASSWD: /bin/vi\n");
        assert_eq!(second, Sudo::Passwordless("(root) NOPASSWD: /bin/vi".into()));
        assert_eq!(listing(", !authenticate", "    (ALL) ALL\n"), Sudo::Passwordless("(ALL) ALL".into()));
    }

    #[test]
    fn each_powerful_group_has_its_own_remedy() {
        let findings = judge_groups("a", &["users", "docker", "disk"].map(String::from));
        assert_eq!(findings.iter().filter(|finding| finding.is_problem()).count(), 2);
        assert!(findings[0].remedy.as_ref().unwrap().contains("gpasswd -d a docker"));
        assert!(!judge_groups("a", &["users".into()])[0].is_problem());
    }
}
