//! Steps that follow each other at once. Their sandboxes are built ahead.

use crate::direct::{Launcher, sh};
use crate::shell::probe;
use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use writ_testkit::{Setup, Test, needs, tests};

pub fn tests() -> Vec<Test> {
    tests![
        each_step_of_a_burst_gets_a_fresh_and_current_sandbox,
        what_a_step_does_to_the_top_of_its_view_is_not_seen_again,
        no_step_gets_the_network_of_another,
    ]
}

fn each_step_of_a_burst_gets_a_fresh_and_current_sandbox() {
    let launcher = Launcher::start(Setup::default());
    let mut session = launcher.open(&launcher.grant());
    for round in 0..30 {
        let workspace = launcher.writ.workspace.write("next", round.to_string());
        std::fs::rename(workspace.path("next"), workspace.path("file")).unwrap();
        let (ran, output) = session.ran(&sh("cat file && mkdir /tmp/once once"));
        assert_eq!((ran.succeeded, output), (true, round.to_string()));
    }
}

fn what_a_step_does_to_the_top_of_its_view_is_not_seen_again() {
    for single_user in [!needs::is_root(), true] {
        let launcher = Launcher::start(Setup { single_user, ..Setup::default() });
        let mode = launcher.writ.workspace.root.metadata().unwrap().permissions().mode() & 0o7777;
        let mut session = launcher.open(&launcher.grant());
        for _ in 0..30 {
            let line = "find . -maxdepth 0 -mtime -1 -printf %m; touch gone; rm gone; chmod 1711 .; touch -d 2001-01-01 .";
            assert_eq!(session.ran(&sh(line)).1, format!("{mode:o}"));
        }
    }
}

fn no_step_gets_the_network_of_another() {
    let ((probe, _), launcher) = (probe(), Launcher::start(Setup::default()));
    let mut grant = launcher.grant();
    grant.job.tools = vec![writ_testkit::tools().display().to_string()];
    let mut session = launcher.open(&grant);
    let network =
        |_| session.ran(&sh(&format!("{probe} network"))).1.split(' ').next().unwrap().parse().unwrap();
    assert_eq!((0..10).map(network).collect::<BTreeSet<u64>>().len(), 10);
}
