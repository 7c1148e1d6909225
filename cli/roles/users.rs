//! Who is who on an instance: naming users, choosing uids, and keeping them apart.

use anyhow::{Context as _, Result, bail, ensure};
use nix::unistd::{Gid, Group, Uid, User};
use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use writ_ipc::random;
pub use writ_operator::words::user as name;
use writ_protocol::instance::{Account, Agent, Instance, Users};
use writ_protocol::text;

/// Above what containers use, and below the installed instance's workers.
const FREE: Range<u32> = 0x7000_0000..0x7800_0000;
/// The uids of one instance: the issuer, the broker, then the workers.
const BLOCK: u32 = 8192;

/// A user given by name or number. One with no account is named after its uid.
pub fn find(user: &str) -> Result<Agent> {
    // To the kernel, the largest uid means "unchanged".
    if let Some(uid) = user.parse().ok().filter(|&uid| uid != u32::MAX) {
        return Ok(Agent { name: name(uid), uid });
    }
    let account = User::from_name(user).ok().flatten();
    let account =
        account.with_context(|| format!("There is no user {}. Give a name or a uid.", text::quote(user)))?;
    Ok(Agent { name: account.name, uid: account.uid.as_raw() })
}

/// Who ran sudo, if that is how this process became root.
pub fn sudoer() -> Option<u32> {
    std::env::var("SUDO_UID").ok().filter(|_| Uid::effective().is_root())?.parse().ok()
}

/// Whether the group is named after the user and has no other members.
pub fn is_private_group(gid: u32, uid: u32) -> bool {
    match Group::from_gid(Gid::from_raw(gid)) {
        Ok(Some(group)) => group.name == name(uid) && group.mem.iter().all(|member| *member == group.name),
        Ok(None) => gid == uid,
        Err(_) => false,
    }
}

/// Whether this uid exists in the current user namespace.
pub fn is_mapped(uid: u32) -> bool {
    fs::read_to_string("/proc/self/uid_map").map_or(true, |map| maps_all(&map, &(uid..uid.saturating_add(1))))
}

pub fn choose_separate() -> Result<Users> {
    let (first, account) = (unused_block()?, |id| Account { uid: id, gid: id });
    let (issuer, broker) = (account(first), account(first + 1));
    Ok(Users::Separate { issuer, broker, first_worker: first + 2, workers: BLOCK - 2 })
}

/// The account of the page of an instance that is not installed.
pub fn choose_for_the_page(instance: &Instance) -> Result<Account> {
    if instance.is_single_user() {
        return Ok(instance.broker());
    }
    loop {
        let id = unused_block()?;
        if id != instance.issuer().uid {
            return Ok(Account { uid: id, gid: id });
        }
    }
}

/// Its first uid. It is picked at random, so that instances started side by side do not share uids.
fn unused_block() -> Result<u32> {
    let mapped = |file| fs::read_to_string(file).is_ok_and(|map| maps_all(&map, &FREE));
    ensure!(
        mapped("/proc/self/uid_map") && mapped("/proc/self/gid_map"),
        "This container has too few uids to separate writ's users. Run `writ up` as an ordinary user."
    );
    let processes = fs::read_dir("/proc")?.flatten().filter_map(|entry| entry.metadata().ok());
    let running: Vec<u32> = processes.map(|process| process.uid()).collect();
    let delegated = fs::read_to_string("/etc/subuid").unwrap_or_default();
    for _ in 0..100 {
        let first = FREE.start + u32::from_le_bytes(random::bytes()) % (FREE.len() as u32 / BLOCK) * BLOCK;
        let block = first..first + BLOCK;
        let named = (first..first + 3).any(|id| {
            matches!(User::from_uid(Uid::from_raw(id)), Ok(Some(_)))
                || matches!(Group::from_gid(Gid::from_raw(id)), Ok(Some(_)))
        });
        if !named && !running.iter().any(|uid| block.contains(uid)) && !delegates_any(&delegated, &block) {
            return Ok(first);
        }
    }
    bail!("Found no unused uids from {} to {}. Use `writ install` instead.", FREE.start, FREE.end)
}

/// A range for each line: after `skip` fields comes its start, and the last field is its length.
fn ranges(text: &str, separator: char, skip: usize) -> impl Iterator<Item = Range<u64>> {
    text.lines().filter_map(move |line| {
        let mut fields = line.split(separator).filter(|field| !field.is_empty()).skip(skip);
        let (start, length): (u32, u32) = (fields.next()?.parse().ok()?, fields.last()?.parse().ok()?);
        Some(u64::from(start)..u64::from(start) + u64::from(length))
    })
}

fn maps_all(uid_map: &str, ids: &Range<u32>) -> bool {
    ranges(uid_map, ' ', 0).any(|range| range.start <= ids.start.into() && range.end >= ids.end.into())
}

fn delegates_any(subuid: &str, ids: &Range<u32>) -> bool {
    ranges(subuid, ':', 1).any(|range| range.start < ids.end.into() && range.end > ids.start.into())
}

pub fn add_agent(instance: &mut Instance, agent: Agent) {
    if instance.agent(agent.uid).is_none() {
        instance.agents.push(agent);
    }
}

/// Root, and the user of a single-user instance, are operators already.
pub fn add_operator(instance: &mut Instance, uid: u32) {
    if !instance.is_approver(uid) {
        instance.operators.push(uid);
    }
}

/// Refuses an instance in which one uid has two parts, or no grant could ever be signed.
pub fn check(instance: &Instance) -> Result<()> {
    let people = || instance.agents.iter().map(|agent| agent.uid).chain(instance.operators.iter().copied());
    match instance.users {
        Users::Single { uid, .. } => ensure!(
            people().all(|person| person == uid),
            "In single-user mode you are the only agent and operator. For others, start a new instance as root."
        ),
        Users::Separate { issuer, broker, first_worker, workers } => {
            let worker = |uid: u32| uid.checked_sub(first_worker).is_some_and(|index| index < workers);
            let page = instance.web.as_ref().map(|web| web.account.uid);
            let own: Vec<u32> = [issuer.uid, broker.uid].into_iter().chain(page).collect();
            let apart = BTreeSet::from_iter(&own).len() == own.len()
                && own.iter().all(|&uid| uid != 0 && !worker(uid));
            ensure!(
                apart && !worker(0),
                "The issuer, the broker, the page and the workers each need uids of their own."
            );
            if let Some(uid) = people().find(|&uid| own.contains(&uid) || worker(uid)) {
                bail!("Uid {uid} is one of writ's own, so it cannot be an agent or an operator.");
            }
        }
    }
    for (index, agent) in instance.agents.iter().enumerate() {
        let name = text::quote(&agent.name);
        ensure!(
            instance.require_passkey || !instance.operators.contains(&agent.uid),
            "{name} cannot be both an agent and an operator: it could approve its own jobs. Approve with sudo instead, \
             or let only passkeys approve, with `writ config --require-passkey`."
        );
        let twice =
            instance.agents[..index].iter().any(|other| other.name == agent.name || other.uid == agent.uid);
        ensure!(!twice, "There is already an agent with the name or the uid of {name}.");
    }
    let (needed, able) = (instance.approvers, instance.operators.len() + 1);
    ensure!(
        (1..=able).contains(&(needed as usize)),
        "Each grant would need {needed} approvers, and that must be from 1 to the number of operators, {able}."
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uids_must_be_mapped_and_not_delegated() {
        assert!(maps_all("         0          0 4294967295\n", &FREE));
        assert!(!maps_all("0 1000 1\n1 100000 65536\n", &FREE));
        assert!(delegates_any("ann:100:10\n", &(109..200)));
        assert!(!delegates_any("ann:100:10\n1000:200:5\n", &(110..200)));
    }
}
