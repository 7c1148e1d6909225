//! The filter of steps and of the egress process: the policy in `syscalls`, compiled to a search tree over ranges of call numbers.
//! The kernel runs a new filter once for each number, so a linear one takes milliseconds to install.

use super::WALL;
use super::syscalls::{ARCHITECTURE, COMMON, NATIVE, Rules, UNLISTED, Verdict};
use libc::{BPF_ABS, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W};
use seccompiler::sock_filter as Instruction;
use std::collections::BTreeMap;
use std::sync::LazyLock;
use writ_protocol::Refusal;

// Offsets in `struct seccomp_data`. An argument's low half comes first.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const FIRST_ARGUMENT: u32 = 16;
const THIRD_ARGUMENT: u32 = 32;

static FILTER: LazyLock<Vec<Instruction>> = LazyLock::new(|| compile(&[COMMON, NATIVE]));

/// The processes that are forked after this need not compile the filter again.
pub fn compile_ahead() {
    LazyLock::force(&FILTER);
}

pub fn for_programs() -> Result<(), Refusal> {
    seccompiler::apply_filter(&FILTER).map_err(WALL.cannot("install the filter"))
}

fn compile(policy: &[Rules]) -> Vec<Instruction> {
    let rules = policy.iter().copied().flatten();
    let listed: BTreeMap<_, _> =
        rules.flat_map(|&(verdict, calls)| calls.iter().map(move |&call| (call as u32, verdict))).collect();
    let end = listed.last_key_value().map_or(0, |(last, _)| last + 1);
    let mut ranges: Vec<_> = (0..=end).map(|call| (call, *listed.get(&call).unwrap_or(&UNLISTED))).collect();
    ranges.dedup_by_key(|range| range.1);
    let mut filter = vec![load(ARCH), jump(BPF_JEQ, ARCHITECTURE, 1, 0), deny(libc::ENOSYS), load(NUMBER)];
    filter.extend(search(&ranges));
    filter
}

/// Each range runs from its number to the next one's.
fn search(ranges: &[(u32, Verdict)]) -> Vec<Instruction> {
    if let [(_, verdict)] = ranges {
        return decide(*verdict);
    }
    let (low, high) = ranges.split_at(ranges.len() / 2);
    let below = search(low);
    let fork = match u8::try_from(below.len()) {
        Ok(length) => vec![jump(BPF_JGE, high[0].0, length, 0)],
        Err(_) => vec![jump(BPF_JGE, high[0].0, 0, 1), jump(BPF_JA, below.len() as u32, 0, 0)],
    };
    [fork, below, search(high)].concat()
}

fn decide(verdict: Verdict) -> Vec<Instruction> {
    let allow_each = |values: &[i32]| -> Vec<_> {
        values.iter().flat_map(|&value| [jump(BPF_JEQ, value as u32, 0, 1), allow()]).collect()
    };
    match verdict {
        Verdict::Allow => vec![allow()],
        Verdict::Deny(error) => vec![deny(error)],
        Verdict::WithoutFlags(flags) => {
            vec![load(FIRST_ARGUMENT), jump(BPF_JSET, flags as u32, 0, 1), deny(libc::EPERM), allow()]
        }
        Verdict::Sockets { families, netlink } => [
            vec![load(FIRST_ARGUMENT)],
            allow_each(families),
            vec![
                jump(BPF_JEQ, libc::AF_NETLINK as u32, 1, 0),
                deny(libc::EAFNOSUPPORT),
                load(THIRD_ARGUMENT),
            ],
            allow_each(netlink),
            vec![deny(libc::EPROTONOSUPPORT)],
        ]
        .concat(),
    }
}

fn load(offset: u32) -> Instruction {
    Instruction { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset }
}

fn jump(test: u32, value: u32, if_so: u8, if_not: u8) -> Instruction {
    Instruction { code: (BPF_JMP | test) as u16, jt: if_so, jf: if_not, k: value }
}

fn allow() -> Instruction {
    Instruction { code: BPF_RET as u16, jt: 0, jf: 0, k: libc::SECCOMP_RET_ALLOW }
}

fn deny(error: i32) -> Instruction {
    Instruction { k: libc::SECCOMP_RET_ERRNO | error as u32, ..allow() }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The error number that the filter gives, or 0.
    fn judge(filter: &[Instruction], arch: u32, call: u32, first: i32, third: i32) -> i32 {
        let data = BTreeMap::from([
            (ARCH, arch),
            (NUMBER, call),
            (FIRST_ARGUMENT, first as u32),
            (THIRD_ARGUMENT, third as u32),
        ]);
        let (mut at, mut value) = (0, 0);
        loop {
            let Instruction { code, jt, jf, k } = filter[at];
            let skip = |taken| usize::from(if taken { jt } else { jf });
            at += 1 + match u32::from(code) {
                BPF_RET => return (k & libc::SECCOMP_RET_DATA) as i32,
                code if code == BPF_JMP | BPF_JA => k as usize,
                code if code == BPF_JMP | BPF_JEQ => skip(value == k),
                code if code == BPF_JMP | BPF_JGE => skip(value >= k),
                code if code == BPF_JMP | BPF_JSET => skip(value & k != 0),
                _ => {
                    value = data[&k];
                    0
                }
            };
        }
    }

    #[test]
    fn the_tree_gives_every_call_its_listed_verdict() {
        for call in (0..1024).chain([0x4000_0000, 0x4000_0001, u32::MAX]) {
            let rules = [COMMON, NATIVE].into_iter().flatten();
            let listed: Vec<_> =
                rules.filter(|rule| rule.1.contains(&call.into())).map(|rule| rule.0).collect();
            let expected = match listed[..] {
                [] => libc::ENOSYS,
                [Verdict::Deny(error)] => error,
                [_] => 0,
                _ => panic!("call {call} is listed twice"),
            };
            assert_eq!(judge(&FILTER, ARCHITECTURE, call, libc::AF_UNIX, 0), expected, "call {call}");
            assert_eq!(judge(&FILTER, 0x4000_0003, call, libc::AF_UNIX, 0), libc::ENOSYS);
        }
    }

    #[test]
    fn arguments_decide_clone_and_socket() {
        let step = |call: libc::c_long, first, third| judge(&FILTER, ARCHITECTURE, call as u32, first, third);
        assert_eq!(step(libc::SYS_clone, libc::CLONE_VM | libc::SIGCHLD, 0), 0);
        assert_eq!(step(libc::SYS_clone, libc::CLONE_NEWUSER | libc::SIGCHLD, 0), libc::EPERM);
        assert_eq!(step(libc::SYS_socket, libc::AF_INET6, 6), 0);
        assert_eq!(step(libc::SYS_socketpair, libc::AF_TIPC, 0), libc::EAFNOSUPPORT);
        assert_eq!(step(libc::SYS_socket, libc::AF_VSOCK, 0), libc::EAFNOSUPPORT);
        assert_eq!(step(libc::SYS_socket, libc::AF_NETLINK, libc::NETLINK_ROUTE), 0);
        assert_eq!(step(libc::SYS_socket, libc::AF_NETLINK, libc::NETLINK_NETFILTER), libc::EPROTONOSUPPORT);
    }
}
