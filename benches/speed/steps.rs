//! What one step costs, and that it costs no more in a large workspace or after a long history.

use crate::job::{Job, workspace};
use crate::measure::{PAUSE, Row, fetched, medians, paused, program, run};
use std::io::{BufRead, BufReader, Lines, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;
use writ_protocol::envelope::Envelope;
use writ_protocol::keys::PrivateKey;
use writ_protocol::receipt::{Event, Head};
use writ_protocol::{Digest, text};
use writ_testkit::{Workspace, Writ, json};

/// A Python process that keeps Sandlock loaded, and times each run by itself.
struct Sandlock {
    process: Child,
    times: Lines<BufReader<ChildStdout>>,
}

impl Sandlock {
    fn start(directory: &Path) -> Result<Self, String> {
        let mut python = Command::new(fetched("sandlock/bin/python")?);
        python.args(["-c", include_str!("sandlock_true.py")]).arg(directory);
        let mut process = python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Ok(Self { times: BufReader::new(process.stdout.take().unwrap()).lines(), process })
    }

    fn run(&mut self) -> Duration {
        std::thread::sleep(PAUSE);
        writeln!(self.process.stdin.as_ref().unwrap()).unwrap();
        Duration::from_nanos(self.times.next().unwrap().unwrap().parse().unwrap())
    }
}

impl Drop for Sandlock {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        let _ = self.process.wait();
    }
}

pub fn against_bubblewrap() -> Result<Vec<Row>, String> {
    let mut bwrap = Command::new(program("bwrap")?);
    bwrap.args(["--unshare-all", "--ro-bind", "/", "/", "/bin/true"]);
    let writ = Writ::start();
    let mut job = Job::start(&writ, "step", "");
    let db = rusqlite::Connection::open(writ.scratch.join("bare.db")).map_err(|error| error.to_string())?;
    let change = |sql| db.execute_batch(sql).unwrap();
    change("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE t (n)");
    // From its first checkpoint on, the log is overwritten and not lengthened, as the journal's is.
    (0..1100).for_each(|_| change("INSERT INTO t VALUES (0)"));
    let mut sandlock = Sandlock::start(&writ.new_workspace("sandlock").root)?;
    let [ours, theirs, sandlocks, bare, synced] = medians(
        200,
        [
            &mut || paused(|| job.nothing()),
            &mut || paused(|| run(&mut bwrap)),
            &mut || sandlock.run(),
            &mut || paused(|| run(&mut Command::new("/bin/true"))),
            &mut || paused(|| change("INSERT INTO t VALUES (1); INSERT INTO t VALUES (2)")),
        ],
    );
    Ok(vec![
        Row::ratio("A `/bin/true` step over MCP, 20 ms between calls", ours, ("bubblewrap", theirs), 1.0),
        Row::ratio("The same", ours, ("Sandlock", sandlocks), 1.0),
        Row::reference("bare spawn of `/bin/true`", bare),
        Row::reference("two synced SQLite commits of one small row", synced),
    ])
}

/// A hundred files to a directory. One directory in fifty is pinned, and as many hold a hidden file.
pub fn fill(workspace: &Workspace, files: usize) {
    for file in 0..files {
        let (directory, name) = (file / 100, file % 100);
        let top = if directory % 50 == 0 && name % 2 == 0 { "tests" } else { "src" };
        workspace.write(format!("{top}/d{directory}/f{name}.txt"), format!("line {file}\n").repeat(20));
        if file % 5000 == 0 {
            workspace.write(format!("src/d{directory}/.env"), "KEY=1\n");
        }
    }
    workspace.write("src/d0/edited.txt", "edit 0\n");
}

fn tree(writ: &Writ, id: &str, files: usize) -> Job {
    fill(&workspace(writ, id), files);
    Job::start(writ, id, "write = ['src/**']\nhide = ['**/.env']\npin = ['tests/**']")
}

pub fn in_a_large_workspace() -> Result<Vec<Row>, String> {
    let mut git = Command::new(program("git")?);
    let writ = Writ::start();
    let (mut large, mut small) = (tree(&writ, "large", 50_000), tree(&writ, "small", 10));
    let commit = "git init -q; git add .; git -c user.name=n -c user.email=n@x.invalid -c gc.auto=0 commit -qm all; sync";
    writ.sh(&workspace(&writ, "large"), commit);
    git.arg("status").current_dir(workspace(&writ, "large").root);

    let steps = medians(100, [&mut || paused(|| large.nothing()), &mut || paused(|| small.nothing())]);
    let edit = |job: &mut Job, done: &mut u32| {
        *done += 1;
        let params = json!({ "path": "src/d0/edited.txt", "old": format!("edit {}", *done - 1), "new": format!("edit {done}") });
        paused(|| job.step("file.edit", params))
    };
    let mut done = (0, 0);
    let edits = medians(100, [&mut || edit(&mut large, &mut done.0), &mut || edit(&mut small, &mut done.1)]);

    let mut status = || paused(|| run(&mut git));
    let [verify, twice] = medians(
        15,
        [&mut || paused(|| large.agent.verify("large").has("passed", true)), &mut || status() + status()],
    );
    let mut finish = || {
        large.agent.start("large").ok();
        large.agent.verify("large").has("passed", true);
        paused(|| large.agent.finish("large").has("state", "completed"))
    };
    let [finish, once] = medians(15, [&mut finish, &mut status]);
    Ok(vec![
        Row::ratio(
            "That step among 50,000 files, with `hide` and `pin`",
            steps[0],
            ("10 files", steps[1]),
            1.2,
        ),
        Row::ratio("A one-line `file.edit` there", edits[0], ("10 files", edits[1]), 1.2),
        Row::ratio(
            "`work_verify` there: a check between two digests",
            verify,
            ("`git status` twice", twice),
            1.5,
        ),
        Row::ratio("`work_finish` there: one digest", finish, ("`git status`", once), 1.5),
    ])
}

pub fn with_a_long_journal() -> Result<Vec<Row>, String> {
    let (long, short) = (Writ::start(), Writ::start());
    let (mut old, mut new) = (Job::start(&long, "step", ""), Job::start(&short, "step", ""));
    old.nothing();
    long.stop();
    lengthen(&long, 1_000_000).map_err(|error| error.to_string())?;
    long.restart();
    old.agent.reconcile("step").ok();
    let [ours, empty] = medians(200, [&mut || paused(|| old.nothing()), &mut || paused(|| new.nothing())]);
    Ok(vec![Row::ratio("A step with 1,000,000 events in the journal", ours, ("an empty one", empty), 1.2)])
}

/// Repeats the journal's own events, chained and signed as the broker would.
pub fn lengthen(writ: &Writ, length: i64) -> anyhow::Result<()> {
    let mut db = rusqlite::Connection::open(writ.layout.journal())?;
    db.pragma_update(None, "journal_mode", "off")?;
    let batch = db.transaction()?;
    let mut read = batch.prepare("SELECT body FROM events ORDER BY seq")?;
    let bodies = read.query_map((), |row| row.get(0))?.collect::<Result<Vec<String>, _>>()?;
    let mut events = bodies.iter().map(|it| serde_json::from_str(it)).collect::<Result<Vec<Event>, _>>()?;
    events.retain(|it| it.job.is_some() && !it.kind.starts_with("grant"));
    let mut hash = Digest::of(&bodies[bodies.len() - 1]);
    let mut insert = batch.prepare("INSERT INTO events VALUES (?1, ?2, ?3, ?4, ?5)")?;
    for (seq, event) in (bodies.len() as i64 + 1..=length).zip(events.iter().cycle()) {
        let body = text::json(&Event { seq: seq.cast_unsigned(), prev: hash, ..event.clone() });
        hash = Digest::of(&body);
        let job = event.agent.as_ref().zip(event.job.as_ref()).map(|(agent, job)| format!("{agent}/{job}"));
        insert.execute((seq, event.at.as_millisecond(), job, hash.0, body))?;
    }
    let key = PrivateKey::from_pem(&std::fs::read_to_string(writ.layout.receipt_key())?)
        .map_err(anyhow::Error::msg)?;
    let head = Head { instance: writ.layout.instance()?.id, seq: length.cast_unsigned(), hash };
    batch.execute(
        "UPDATE meta SET value = ?1 WHERE name = 'head'",
        [text::json(&Envelope::seal(&head, &key))],
    )?;
    drop((read, insert));
    batch.commit()?;
    Ok(db.pragma_update(None, "journal_mode", "wal")?)
}
