//! How the machine's uids look from a user namespace, such as a container's.

use std::fs;

/// The kernel's default for a uid that a namespace does not map.
const OVERFLOW: u32 = 65_534;

/// What this process sees in place of the machine's `uid`.
pub fn uid_here(uid: u32) -> u32 {
    let Ok(map) = fs::read_to_string("/proc/self/uid_map") else { return uid };
    translate(&map, uid).unwrap_or_else(|| {
        let overflow = fs::read_to_string("/proc/sys/kernel/overflowuid").unwrap_or_default();
        overflow.trim().parse().unwrap_or(OVERFLOW)
    })
}

/// Each line of `map` is a first uid inside, the same outside, and a count.
fn translate(map: &str, outer: u32) -> Option<u32> {
    map.lines().find_map(|line| {
        let numbers: Vec<u32> = line.split_whitespace().map_while(|number| number.parse().ok()).collect();
        let [inside, outside, count] = numbers[..] else { return None };
        inside.checked_add(outer.checked_sub(outside).filter(|offset| *offset < count)?)
    })
}

#[cfg(test)]
mod tests {
    use super::translate;

    #[test]
    fn a_uid_is_translated_only_within_a_range() {
        let map = "         0       1000          1\n         1     100000      65536\n";
        let seen = [999, 1000, 1001, 109_999, 165_535, 165_536].map(|uid| translate(map, uid));
        assert_eq!(seen, [None, Some(0), None, Some(10_000), Some(65_536), None]);
        assert_eq!(translate("0 0 4294967295\n", 997), Some(997));
    }
}
