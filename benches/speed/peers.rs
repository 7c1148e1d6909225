//! Other agent sandboxes from their command lines. These are cold starts, which a step is not.

use crate::measure::{Row, fetched, medians, paused, program, run};
use nix::sched::{CloneFlags, unshare};
use std::process::Command;

pub fn cold_starts() -> Result<Vec<Row>, String> {
    let (home, ip) = (fetched("home")?, program("ip")?);
    let (mut codex, mut srt) =
        (Command::new(fetched("node_modules/.bin/codex")?), Command::new(fetched("node_modules/.bin/srt")?));
    ["bwrap", "socat", "rg"].into_iter().try_for_each(|it| program(it).map(drop))?;
    codex.args(["sandbox", "--", "/bin/true"]).env("HOME", &home).current_dir(&home);
    srt.arg("/bin/true").env("HOME", &home).current_dir(&home);
    // On a thread with a network of its own, so that neither can call anywhere.
    let measure = move || {
        unshare(CloneFlags::CLONE_NEWNET).map_err(|_| "needs root")?;
        run(Command::new(ip).args(["link", "set", "lo", "up"]));
        let [codex, srt] =
            medians(11, [&mut || paused(|| run(&mut codex)), &mut || paused(|| run(&mut srt))]);
        Ok(vec![
            Row::reference("`codex sandbox -- /bin/true`, a cold start", codex),
            Row::reference("sandbox-runtime's `srt /bin/true`, a cold start", srt),
        ])
    };
    std::thread::spawn(measure).join().unwrap()
}
