//! Looking at cgroups, which the jailer makes.

use std::path::Path;
use writ_ipc::Layout;
use writ_jailer::sandbox::cgroup::{OURS, has_controllers};
pub use writ_jailer::sandbox::cgroup::{SCOPE_PREFIX, delegated, of};

/// Whether the launcher beside this broker has divided their cgroup, and so gives one to each step.
pub fn is_divided(broker: i32) -> bool {
    let Some(own) = of(&broker.to_string()) else { return false };
    own.ends_with(OURS) && has_controllers(&own.with_file_name("cgroup.subtree_control"))
}

/// Whether this instance limits the memory of a step as a whole. In doubt, it does not.
pub fn steps_have_cgroups(layout: &Layout) -> bool {
    let Ok(instance) = layout.instance() else { return false };
    let Ok(broker) = writ_ipc::socket::connect(&layout.operator_socket(), instance.broker().uid) else {
        return false;
    };
    rustix::net::sockopt::socket_peercred(broker).is_ok_and(|peer| is_divided(peer.pid.as_raw_pid()))
}

/// How often each limit of a cgroup has been met.
#[derive(Clone, Copy)]
pub(crate) struct Events {
    memory: u64,
    processes: u64,
}

impl Events {
    pub fn of(cgroup: &Path) -> Self {
        let count = |file: &str, key: &str| {
            let text = std::fs::read_to_string(cgroup.join(file)).unwrap_or_default();
            text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok()).unwrap_or(0)
        };
        Self { memory: count("memory.events", "oom_kill "), processes: count("pids.events", "max ") }
    }

    /// The name of a limit that has been met since `before`.
    pub fn met_since(self, before: Self) -> Option<&'static str> {
        let processes = (self.processes > before.processes).then_some("processes");
        (self.memory > before.memory).then_some("memory").or(processes)
    }
}
