//! Hermes's own tools in writ's shell, beside the same on its local backend.

use crate::job::{Job, workspace};
use crate::measure::{PAUSE, Row, medians, program, run};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;
use writ_testkit::{Run, Writ};

/// A Python process with Hermes's tools and plugins loaded, as the agent's user.
struct Hermes {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Hermes {
    fn start(writ: &Writ, python: &Path, backend: &str, flags: &[&str]) -> Self {
        let home = writ.home(writ.agent).path(backend);
        writ.writ_as(writ.agent, &[&["connect", "hermes", "--yes"], flags].concat())
            .env("HERMES_HOME", &home)
            .run()
            .ok();
        let mut command = writ.command_as(writ.agent, python);
        command.args(["-c", include_str!("hermes_tools.py")]).current_dir(workspace(writ, "hermes").root);
        command.env("HERMES_HOME", home).env("TERMINAL_ENV", backend).env("TIRITH_ENABLED", "false");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { answers: BufReader::new(child.stdout.take().unwrap()), child }
    }

    fn time(&mut self, tool: &str) -> Duration {
        std::thread::sleep(PAUSE);
        writeln!(self.child.stdin.as_mut().unwrap(), "{tool}").unwrap();
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        Duration::from_nanos(line.trim().parse().unwrap())
    }
}

impl Drop for Hermes {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn tools() -> Result<Vec<Row>, String> {
    let hosts = std::env::var_os("WRIT_TEST_HOSTS").map_or("/opt/writ-test-hosts".into(), PathBuf::from);
    let (python, ip) = (hosts.join("hermes/bin/python"), program("ip")?);
    if !python.exists() || !writ_testkit::needs::is_root() {
        return Err("needs root and `tests/hosts/install.sh hermes`".to_owned());
    }
    // This thread, and all that it starts, has only loopback.
    let offline = std::thread::spawn(move || {
        nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNET).unwrap();
        run(Command::new(ip).args(["link", "set", "lo", "up"]));
        measure(&python)
    });
    Ok(offline.join().unwrap())
}

fn measure(python: &Path) -> Vec<Row> {
    let writ = Writ::start();
    workspace(&writ, "hermes").write("file.txt", "A line of an ordinary file.\n".repeat(100));
    let _job = Job::start(&writ, "hermes", "write = ['**']\n[shell]");
    let mut ours = Hermes::start(&writ, python, "writ", &["--terminal", "hermes"]);
    let mut local = Hermes::start(&writ, python, "local", &[]);
    let rows = ["terminal", "read_file"].map(|tool| {
        let [ours, local] = medians(100, [&mut || ours.time(tool), &mut || local.time(tool)]);
        Row::ratio(&format!("Hermes's `{tool}`"), ours, ("its local backend", local), 1.5)
    });
    assert!(writ.receipts().len() > 200, "Hermes went around writ");
    rows.into()
}
