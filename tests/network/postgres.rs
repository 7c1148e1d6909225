//! The `pg-backup` template, against PostgreSQL.

use crate::lan::{Daemon, Lan, on_a_lan};
use crate::server::{Server, hello};
use crate::steps::*;
use std::path::Path;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![thirty_nights_are_dumped_restored_and_rotated_and_an_outage_loses_nothing]
}

const PROGRAMS: &str = "$(ls -d /usr/lib/postgresql/*/bin | tail -n 1)";
const DAY: i64 = 86_400;

fn start(lan: &Lan) -> Daemon {
    let daemon = lan.serve("10.0.0.7:5432", &format!("{PROGRAMS}/postgres -D data -h 10.0.0.7 -k $PWD -F"));
    lan.sh("until pg_isready -qh $PWD; do sleep 0.05; done");
    daemon
}

fn bytes_in(directory: &Path) -> u64 {
    let usage = std::process::Command::new("du").arg("-sb").arg(directory).run();
    usage.stdout.split('\t').next().unwrap().parse().unwrap()
}

fn thirty_nights_are_dumped_restored_and_rotated_and_an_outage_loses_nothing() {
    needs::that(Path::new("/usr/lib/postgresql").exists(), "needs Debian's postgresql");
    on_a_lan(|lan| {
        let (writ, hook) = (&lan.writ, Server::start(hello));
        lan.sh(&format!(
            "{PROGRAMS}/initdb -N -D data; echo 'host all all 10.0.0.0/24 scram-sha-256' >>data/pg_hba.conf"
        ));
        let mut server = Some(start(lan));
        let rows = "CREATE TABLE t AS SELECT md5(n::text) FROM generate_series(1, 20000) n";
        let role = format!("CREATE ROLE backup LOGIN PASSWORD '{CANARY}' IN ROLE pg_read_all_data");
        lan.sh(&format!("createdb -h $PWD app; psql -h $PWD app -c \"{role}\" -c '{rows}'"));
        let wrong = "PGPASSWORD=wrong pg_dump -h db.internal -U backup app";
        writ.command_as(writ.operator, "sh")
            .args(["-c", wrong])
            .run()
            .fails("password authentication failed");

        // Noon on the day before the first night.
        let now = jiff::Timestamp::now().as_second();
        writ.shift_clock("2027-02-28T12:00:00Z".parse::<jiff::Timestamp>().unwrap().as_second() - now);
        writ.run_as(0, &["notify", "webhook", &hook.url]).ok();
        set_secret(
            writ,
            "db",
            CANARY,
            &["--for", "pg_dump", "--for", "db.internal:5432", "--for", "10.0.0.7:5432"],
        )
        .ok();
        let edits = [
            ("db.example.com", "db.internal"),
            ("192.0.2.7", "10.0.0.7"),
            ("\nschedule", "\ntimezone = 'UTC'\nschedule"),
        ];
        writ.grant(&template(writ, "pg-backup", &edits));

        let dumps = || writ.sh(&writ.workspace, "ls dumps").stdout;
        let mut kept: Vec<String> = Vec::new();
        for night in 1..=30 {
            if night == 12 {
                server.take();
            }
            writ.shift_clock(if night == 1 { 14 * 3600 + 1800 } else { DAY });
            let outcome = eventually_some("the night ends", || {
                let mut status = writ.json(&["status"]);
                let outcome = status["jobs"][0]["occurrences"].get_mut(night - 1)?["outcome"].take();
                (outcome != "due" && outcome != "running").then_some(outcome)
            });
            if server.is_some() {
                assert_eq!(outcome, "completed", "{}", writ.run(&["status", "pg-backup"]));
                kept.push(format!("app-2027-03-{night:02}.dump\n"));
                writ.run(&["status", "--check", "pg-backup"]).ok();
            } else {
                assert_eq!(outcome, "failed");
                writ.run(&["status"]).says("| pg_dump: error: connection to server at \"db.internal\"");
                writ.run(&["status", "--check"]).fails("pg-backup");
                writ.run(&["output", "pg-backup"]).ok().says("pg_dump: error");
                let told = |body: &[u8]| {
                    String::from_utf8_lossy(body).contains("pg_dump: error: connection to server")
                };
                eventually("the notification", || hook.requests().iter().any(|request| told(&request.body)));
                server = Some(start(lan));
            }
            assert_eq!(dumps(), kept[kept.len().saturating_sub(7)..].concat(), "after night {night}");
        }
        let restored = writ.sh(&writ.workspace, "pg_restore -f - dumps/app-2027-03-30.dump").stdout;
        assert!(restored.contains("c4ca4238a0b923820dcc509a6f75849b") && !restored.contains(CANARY));
        assert!(!writ.workspace.exists(".restore"));
        let (one_dump, plans) =
            (bytes_in(&writ.workspace.path("dumps")) / 7, bytes_in(&writ.layout.launcher_private()));
        assert!(plans < one_dump, "{plans} bytes of plans, and a dump has {one_dump}");

        let mut search = std::process::Command::new("grep");
        search.args(["-rlF", "-D", "skip", CANARY]).arg(writ.layout.root()).arg(&writ.workspace.root);
        let found = search.arg(writ.scratch.join("up.stderr")).run().stdout;
        assert_eq!(Path::new(found.trim()), writ.layout.broker_private().join("secrets/db.json"));
        assert!(
            hook.requests().iter().all(|request| !String::from_utf8_lossy(&request.body).contains(CANARY))
        );
    });
}
