//! The machine's accounts: writ's own, and a range of ids for steps that nobody else uses.

use super::doctor::access::Person;
use super::system;
use anyhow::{Context, Result, ensure};
use nix::unistd::{Group, User};
use std::ops::Range;
use writ_protocol::instance::Account;

pub const ISSUER: &str = "writ-issuer";
pub const BROKER: &str = "writ-broker";
pub const PAGE: &str = "writ-web";
pub const ALL: [&str; 3] = [ISSUER, BROKER, PAGE];

pub const WORKERS: u32 = 65_536;
/// Above what useradd, systemd's containers and SSSD hand out by default and what `writ up` takes.
const UNCLAIMED: Range<u32> = 0x7800_0000..0x7c00_0000;

/// Ids that something else on the machine has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Taken {
    ids: Range<u64>,
    pub by: String,
}

impl Taken {
    pub fn overlaps(&self, first: u32, count: u32) -> bool {
        self.ids.start < u64::from(first) + u64::from(count) && u64::from(first) < self.ids.end
    }
}

/// By name or number. A number needs no account.
pub fn find(user: &str) -> Result<Person> {
    Ok(Person::with_uid(crate::roles::users::find(user)?.uid))
}

pub fn service(name: &str) -> Result<Account> {
    let user = User::from_name(name)?.with_context(|| format!("systemd-sysusers did not make {name}"))?;
    ensure!(!user.uid.is_root(), "The account {name} has uid 0. Delete it, and run this again.");
    Ok(Account { uid: user.uid.into(), gid: user.gid.into() })
}

pub fn delete(name: &str) -> Result<()> {
    if User::from_name(name)?.is_some() {
        system::output(system::command("userdel").arg(name))?;
    }
    if Group::from_name(name)?.is_some() {
        system::output(system::command("groupdel").arg(name))?;
    }
    Ok(())
}

/// All user, group and subordinate ids that can be listed.
pub fn taken() -> Vec<Taken> {
    let mut taken = Vec::new();
    for database in ["passwd", "group"] {
        let listed = system::output(system::command("getent").arg(database));
        let lines = listed.or_else(|_| std::fs::read_to_string(format!("/etc/{database}")));
        taken.extend(parse(database, &lines.unwrap_or_default()));
    }
    for file in ["subuid", "subgid"] {
        taken.extend(parse(file, &std::fs::read_to_string(format!("/etc/{file}")).unwrap_or_default()));
    }
    taken
}

fn parse(database: &str, lines: &str) -> Vec<Taken> {
    let entry = |line: &str| {
        let (name, first, count): (_, u64, u64) = match line.split(':').collect::<Vec<_>>()[..] {
            [name, first, count] => (name, first.parse().ok()?, count.trim().parse().ok()?),
            [name, _, id, ..] => (name, id.parse().ok()?, 1),
            _ => return None,
        };
        Some(Taken { ids: first..first.saturating_add(count), by: format!("{name} in /etc/{database}") })
    };
    lines.lines().filter_map(entry).collect()
}

/// The first of [`WORKERS`] ids in a row that are all free.
pub fn free_range(taken: &[Taken]) -> Option<u32> {
    UNCLAIMED
        .step_by(WORKERS as usize)
        .find(|&first| !taken.iter().any(|range| range.overlaps(first, WORKERS)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_range_for_steps_avoids_accounts_and_subordinate_ids() {
        let start = UNCLAIMED.start;
        let mut taken = parse("subuid", &format!("# note\nann:100000:65536\nbob:{}:11\n", start - 10));
        assert_eq!(free_range(&taken), Some(start + WORKERS));
        taken.extend(parse("passwd", &format!("cy:x:{}:100::/:/bin/sh", start + 2 * WORKERS - 1)));
        assert_eq!(free_range(&taken), Some(start + 2 * WORKERS));
        assert_eq!(free_range(&parse("subuid", &format!("bob:{}:10", start - 10))), Some(start));
        assert_eq!(free_range(&parse("subgid", "all:0:4294967295")), None);
    }
}
