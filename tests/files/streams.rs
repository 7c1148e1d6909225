//! `stdout`, `stdin`, `{now:…}` and `undo = false`.

use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        output_is_saved_exactly_and_past_the_limit_on_printed_output,
        a_step_that_fails_or_fills_its_disk_leaves_the_old_file,
        the_time_is_the_attempts_start_in_the_jobs_zone,
        neither_stream_follows_a_link,
        a_step_without_undo_keeps_no_contents_and_spares_the_other_paths,
        a_stream_that_cannot_work_is_reported_with_its_line,
    ]
}

fn job(body: &str) -> String {
    format!("id = 'j'\nworkspace = '.'\nchecks.ok.run = ['true']\n{body}")
}

#[track_caller]
fn begin(writ: &Writ, body: &str) -> Mcp {
    writ.grant(&job(body));
    let mut agent = writ.mcp();
    agent.start("j").ok();
    agent
}

const SAVE: &str =
    "[steps.save]\nrun = ['sh', '-ec', '{line}']\nparams.line.type = 'string'\nstdout = 'out/saved'\n";

fn save(agent: &mut Mcp, line: &str) -> Reply {
    agent.step("j", "save", json!({ "line": line }))
}

fn output_is_saved_exactly_and_past_the_limit_on_printed_output() {
    let writ = Writ::start();
    writ.sh(&writ.workspace, "head -c 3000000 /dev/urandom >input");
    let mut agent = begin(&writ, &format!("limits.output = '4KiB'\n{SAVE}stdin = 'input'"));
    let saved = save(&mut agent, "cat; echo remark >&2; echo stray >beside").ok();
    saved.has("changed", json!(["out/saved"])).has("output", "remark\n");
    writ.sh(&writ.workspace, "cmp input out/saved; ! test -e beside");
    writ.run(&["undo", "j"]).ok();
    assert!(!writ.workspace.exists("out"));
}

fn a_step_that_fails_or_fills_its_disk_leaves_the_old_file() {
    let writ = Writ::start();
    writ.workspace.write("out/saved", "old");
    let mut agent = begin(&writ, &format!("limits.disk = '4MiB'\n{SAVE}"));
    let before = writ.workspace.snapshot();
    save(&mut agent, "echo partial; exit 1").has("outcome", "failed");
    save(&mut agent, "head -c 9000000 /dev/zero").has("outcome", "failed").says("disk");
    assert_eq!(writ.workspace.snapshot(), before);
}

fn the_time_is_the_attempts_start_in_the_jobs_zone() {
    let writ = Writ::start();
    let evening: jiff::Timestamp = "2027-06-30T22:30:00Z".parse().unwrap();
    writ.shift_clock(evening.as_second() - jiff::Timestamp::now().as_second());
    let step = "[steps.stamp]\nrun = ['echo', '{now:%F %H %Z}', '{text}']\nparams.text.type = 'string'\nstdout = '{now:%Y/%m}.txt'";
    let mut agent = begin(&writ, &format!("timezone = 'Europe/Berlin'\nlimits.lease = '8h'\n{step}"));
    writ.shift_clock(2 * 3600);
    agent.step("j", "stamp", json!({ "text": "{now:%F}" })).ok();
    assert_eq!(writ.workspace.read("2027/07.txt"), "2027-07-01 00 CEST {now:%F}\n");
}

fn neither_stream_follows_a_link() {
    let writ = Writ::start();
    writ.workspace.write("other", "precious");
    let mut agent =
        begin(&writ, &format!("write = ['other', 'in']\n{SAVE}[steps.show]\nrun = ['cat']\nstdin = 'in'"));
    agent.step("j", "show", json!({})).has("ok", false).says("`stdin`");
    writ.workspace.symlink("out/saved", "../other").symlink("in", "/etc/passwd");
    save(&mut agent, "echo new").has("ok", false).says("a link");
    agent.step("j", "show", json!({})).has("ok", false).says("a link");
    assert_eq!(writ.workspace.read("other"), "precious");
}

fn a_step_without_undo_keeps_no_contents_and_spares_the_other_paths() {
    let writ = Writ::start();
    writ.sh(&writ.workspace, "mkdir out; head -c 3000000 /dev/urandom >out/saved");
    let mut agent = begin(&writ, &format!("write = ['note']\n{SAVE}undo = false"));
    writ.run(&["grants", "show", "j"]).ok().says("cannot be undone");
    agent.step("j", "file.write", json!({ "path": "note", "content": "a" })).ok();
    save(&mut agent, "head -c 3000000 /dev/urandom").ok();
    writ.restart();
    let kept = std::process::Command::new("du").arg("-sk").arg(writ.layout.launcher_private()).run().stdout;
    assert!(kept.split('\t').next().unwrap().parse::<u32>().unwrap() < 1000, "{kept}");

    writ.run(&["diff", "j"]).ok().says("out/saved");
    writ.run(&["undo", "j"]).fails("`undo = false`").says("out/saved");
    assert!(writ.workspace.exists("note"));
    writ.run(&["undo", "j", "note"]).ok();
    assert!(!writ.workspace.exists("note") && writ.workspace.exists("out/saved"));
}

fn a_stream_that_cannot_work_is_reported_with_its_line() {
    let writ = Writ::start();
    for (top, keys, words) in [
        ("", "stdout = '../out'", "line 7"),
        ("", "stdin = '/etc/passwd'", "line 7"),
        ("", "stdout = 'a-{now:%!}'", "strftime"),
        ("", "stdout = 'a'\nstdin = 'a'", "would be emptied"),
        ("hide = ['a']", "stdout = 'a'", "would never be kept"),
        ("draft = true", "undo = false", "can always be undone"),
        ("timezone = 'Mars/Olympus'", "stdout = '{now:%F}'", "Mars/Olympus"),
    ] {
        let file = writ.workspace.job_file(&job(&format!("{top}\n[steps.s]\nrun = ['true']\n{keys}")));
        writ.authorize(writ.operator, &file, true).fails(words);
    }
}
