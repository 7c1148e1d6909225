//! A server's changes follow `write`, and its view follows the files.

use crate::notes::Notes;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        changes_are_committed_within_write_or_not_at_all,
        a_server_keeps_its_memory_and_sees_what_others_change,
        a_file_that_it_holds_open_is_never_written_in_vain,
        an_edit_that_no_watch_reports_is_not_written_over,
        what_comes_to_be_hidden_leaves_its_view,
        in_a_draft_its_changes_land_at_the_end,
        whatever_is_done_to_the_files_its_view_stays_the_same_as_they_are,
    ]
}

fn changes_are_committed_within_write_or_not_at_all() {
    let writ = Writ::start();
    writ.workspace.write("notes/a", "old").write("other", "old");
    let mut notes = Notes::begin(&writ, "", "write = ['notes/**']", "");
    let both = "Path('notes/a').write_text('new'); Path('other').write_text('new')";
    notes.look(both).ok().has("changed", json!([]));
    notes.run(&format!("{both}; 1 / 0")).has("outcome", "failed").says("ZeroDivisionError");
    notes.run("os.rename('notes/a', 'moved')").has("code", "path_denied");
    assert_eq!([writ.workspace.read("notes/a"), writ.workspace.read("other")], ["old"; 2]);
    notes.read("notes/a").has("output", "old");
    notes.read("moved").has("outcome", "failed");

    let done = notes.run(both).ok().has("changed", json!(["notes/a"])).has("discarded", json!(["other"]));
    assert_eq!([writ.workspace.read("notes/a"), writ.workspace.read("other")], ["new", "old"]);
    notes.read("other").has("output", "old");
    writ.run(&["undo", done.text("execution")]).ok();
    notes.read("notes/a").has("output", "old");
    assert_eq!(notes.seen().len(), 8);
}

fn a_server_keeps_its_memory_and_sees_what_others_change() {
    let writ = Writ::start();
    writ.workspace.write("a", "1").write("gone", "1");
    let mut notes = Notes::begin(&writ, "write = ['**']", "", "");
    notes.read("a").has("output", "1");
    notes.read("gone").ok();
    notes.read("new/b").has("outcome", "failed");
    notes.agent.step("j", "file.write", json!({ "path": "a", "content": "2" })).ok();
    writ.sh(&writ.workspace, "mkdir new && printf 3 >new/b && rm gone");
    notes.read("a").has("output", "2");
    notes.read("new/b").has("output", "3");
    notes.read("gone").has("outcome", "failed");
    notes.run("Path('c').write_text('4')").ok().has("changed", json!(["c"]));
    writ.workspace.write("c", "5");
    notes.run("Path('d').write_text(Path('c').read_text())").ok().has("changed", json!(["d"]));
    assert_eq!(writ.workspace.read("d"), "5");
    assert_eq!(notes.seen().len(), 8);
}

fn a_file_that_it_holds_open_is_never_written_in_vain() {
    let writ = Writ::start();
    let mut notes = Notes::begin(&writ, "write = ['db*']", "", "");
    let add = "db = kept.setdefault('db', None) or sqlite3.connect('db'); kept['db'] = db\n\
        db.execute('create table if not exists t(n)'); db.execute('insert into t values (1)'); db.commit()";
    let rows = || {
        let db = rusqlite::Connection::open(writ.workspace.path("db")).unwrap();
        db.query_row("select count(*) from t", [], |row| row.get::<_, i64>(0)).unwrap()
    };
    notes.run(add).ok();
    notes.run(add).ok();
    assert_eq!((rows(), notes.seen().len()), (2, 2));
    rusqlite::Connection::open(writ.workspace.path("db"))
        .unwrap()
        .execute("insert into t values (2)", [])
        .unwrap();
    notes.run(add).ok().says("started anew");
    assert_eq!(rows(), 4);
}

fn an_edit_that_no_watch_reports_is_not_written_over() {
    let writ = Writ::start();
    let mut notes = Notes::begin(&writ, "write = ['log']", "", "");
    let append = "print('server', file=open('log', 'a'), flush=True)";
    notes.run(append).ok();
    notes.read("log").has("output", "server\n");
    // Inotify tells only the directory through which a file is written.
    let link = writ.new_workspace("elsewhere").path("link");
    std::fs::hard_link(writ.workspace.path("log"), &link).unwrap();
    std::fs::write(link, "owner\n").unwrap();
    notes.run(append).ok();
    assert_eq!(writ.workspace.read("log"), "owner\nserver\n");
}

fn what_comes_to_be_hidden_leaves_its_view() {
    let writ = Writ::start();
    let mut notes = Notes::begin(&writ, "hide = ['**/.env']", "", "");
    notes.seen();
    writ.workspace.write("app/.env", "key").write("app/readme", "words");
    eventually("the server that could read it ends", || crate::notes::server(&writ).is_none());
    notes.read("app/readme").has("output", "words");
    notes.read("app/.env").has("outcome", "failed");
}

fn in_a_draft_its_changes_land_at_the_end() {
    let writ = Writ::start();
    let mut notes = Notes::begin(&writ, "write = ['*.txt']", "", "[shell]\n[checks.ok]\nrun = ['true']");
    notes.run("Path('a.txt').write_text('a')").ok();
    notes.agent.step("j", "shell", json!({ "command": "cat a.txt a.txt >b.txt" })).ok();
    notes.read("b.txt").has("output", "aa");
    assert!(!writ.workspace.exists("a.txt"));
    notes.agent.verify("j").has("passed", true);
    notes.agent.finish("j").has("state", "completed");
    assert_eq!(writ.workspace.read("b.txt"), "aa");
}

fn whatever_is_done_to_the_files_its_view_stays_the_same_as_they_are() {
    const LIST: &str = "cd w; find . -mindepth 1 -printf '%p %y %m\\n' -type f -exec cat {} ';' | sort";
    let writ = Writ::start();
    writ.workspace.write("w/a/x", "0\n").write("w/b", "0\n");
    let mut notes = Notes::begin(&writ, "", "write = ['w/a/**', 'w/b/**', 'w/c/**']", "");
    let mut dice = Dice(19);
    for round in 0..120 {
        let mut path = || dice.pick(&["a", "b", "c", "d", "a/x", "a/y", "b/x", "c/x", "c/x/y", "d/x"]);
        let (one, other) = (path(), path());
        let lines = [
            format!("echo {round} >{one}"),
            format!("echo {round} >>{one}"),
            format!("mkdir -p {one}"),
            format!("rm -r {one}"),
            format!("mv -T {one} {other}"),
            format!("chmod 750 {one}"),
        ];
        let line = format!("cd w; {} 2>/dev/null || true", dice.pick(&lines));
        match dice.pick(&["owner", "owner", "server", "server", "failing"]) {
            "owner" => drop(writ.sh(&writ.workspace, &line)),
            "server" => drop(notes.run(&format!("os.system({line:?})"))),
            _ => drop(notes.run(&format!("os.system({line:?}); 1 / 0"))),
        }
        let seen =
            notes.look(&format!("result = os.popen({LIST:?}).read()")).ok().has("discarded", json!([]));
        assert_eq!(
            seen.text("output"),
            writ.sh(&writ.workspace, &format!("LC_ALL=C.UTF-8; {LIST}")).stdout,
            "after {line}"
        );
    }
}
