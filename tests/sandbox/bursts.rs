//! Steps that follow each other at once. Their sandboxes are built ahead, on what earlier ones left.

use crate::direct::{Launcher, run, sh, step};
use crate::shell::probe;
use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use writ_protocol::job::{Check, Target};
use writ_testkit::{Setup, Test, eventually, json, needs, tests};

pub fn tests() -> Vec<Test> {
    tests![
        each_step_of_a_burst_gets_a_fresh_and_current_sandbox,
        what_a_step_does_to_the_top_of_its_view_is_not_seen_again,
        only_a_network_that_was_never_used_passes_to_another_step,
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

fn only_a_network_that_was_never_used_passes_to_another_step() {
    needs::root();
    let ((probe, _), launcher) = (probe(), Launcher::start(Setup::default()));
    let mut grant = launcher.grant();
    grant.job.tools = vec![writ_testkit::tools().display().to_string()];
    let action = step(&probe, &["network"]).action;
    grant.job.checks.insert("network".into(), Check { action, ..Check::default() });
    let mut session = launcher.open(&grant);
    let (mut seen, mut used, mut passed_on, mut checks) = (BTreeSet::new(), BTreeSet::new(), 0, 0);
    eventually("networks have been passed on", || {
        for round in 0..20 {
            // Nothing listens there, so it only makes two packets.
            let and_send = if round % 4 == 0 { format!("; {probe} tcp 9") } else { String::new() };
            let output = session.ran(&sh(&format!("{probe} network{and_send}"))).1;
            let network: u64 = output.split(' ').next().unwrap().parse().unwrap();
            assert!(!used.contains(&network), "a step got a network that another had used");
            assert_eq!(output.contains("refused"), round % 4 == 0, "{output}");
            used.extend((round % 4 == 0).then_some(network));
            passed_on += usize::from(!seen.insert(network));
        }
        let output = session.ran(&run(Target::Check("network".into()), json!({}))).1;
        assert!(
            seen.insert(output.split(' ').next().unwrap().parse().unwrap()),
            "a check got a step's network"
        );
        checks += 1;
        passed_on >= 10 && checks >= 5
    });
}
