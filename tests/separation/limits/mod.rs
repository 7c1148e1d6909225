//! The limits on input in docs/limits.md, tried with every process under a memory cap.

mod calls;
mod job_files;
mod messages;

use writ_testkit::*;

const MIB: usize = 1 << 20;
const CAP: usize = 256 * MIB;

const JOB: &str = "id = 'j'\nworkspace = '.'\nwrite = ['out']\nchecks.ok.run = ['true']\n";

pub fn tests() -> Vec<Test> {
    [tests![the_cap_binds_every_process], messages::tests(), calls::tests(), job_files::tests()]
        .into_iter()
        .flatten()
        .collect()
}

fn capped() -> Writ {
    Setup { memory: Some(CAP as u64), ..Setup::default() }.start()
}

/// Grants [`JOB`] with `more` lines, and starts it.
fn begin(writ: &Writ, more: &str) -> Mcp {
    writ.grant(&format!("{JOB}{more}"));
    let mut agent = writ.mcp();
    agent.start("j").ok();
    agent
}

/// The issuer, both of the broker's sockets, the launcher and this front end all still work.
#[track_caller]
fn assert_serving(writ: &Writ, agent: &mut Mcp) {
    writ.grant(JOB);
    agent.start("j").ok();
    agent.verify("j").has("passed", true);
}

fn the_cap_binds_every_process() {
    let writ = capped();
    let mut agent = begin(&writ, "");
    assert_serving(&writ, &mut agent);
    let roles = [writ.up(), writ.issuer(), writ.broker(), writ.launcher(), agent.process()];
    for process in roles.into_iter().chain(writ.jailers()).chain(writ.supervisors()) {
        let limits = std::fs::read_to_string(format!("/proc/{}/limits", process.pid)).unwrap();
        let data = limits.lines().find(|line| line.starts_with("Max data size")).unwrap();
        assert_eq!(data.matches(&CAP.to_string()).count(), 2, "{:?}: {data}", process.argv());
    }
    let take = |bytes: usize| {
        let words = ["if=/dev/zero", "of=/dev/null", "count=1", &format!("bs={bytes}")];
        writ.command_as(writ.operator, "dd").args(words).run()
    };
    take(CAP / 2).ok();
    take(CAP).fails("memory");
}
