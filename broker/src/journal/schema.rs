//! The journal's tables, and the steps from each version of them to the next.

use super::unavailable;
use crate::Result;
use rusqlite::{Connection, Transaction, TransactionBehavior};
use std::error::Error;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use writ_protocol::{Code, Refusal};

/// Entry N takes the schema from version N to N + 1. A released entry is never edited.
const MIGRATIONS: &[fn(&Connection) -> rusqlite::Result<()>] = &[create, add_indexes];

/// A larger journal is not read whole at each start; its faults show when a page is needed.
const CHECKED_UP_TO: u64 = 64 << 20;

fn create(db: &Connection) -> rusqlite::Result<()> {
    db.execute_batch(
        "CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT, WITHOUT ROWID;
         CREATE TABLE events (
             seq INTEGER PRIMARY KEY, at INTEGER NOT NULL, job TEXT, hash BLOB NOT NULL, body TEXT NOT NULL
         ) STRICT;
         CREATE TRIGGER events_stay BEFORE DELETE ON events BEGIN SELECT raise(ABORT, 'events are append-only'); END;
         CREATE TRIGGER events_hold BEFORE UPDATE ON events BEGIN SELECT raise(ABORT, 'events are append-only'); END;",
    )?;
    let tables = "agents jobs prepared grants envelopes attempts executions repeats commits retained \
        contracts questions notices entries";
    for table in tables.split(' ') {
        db.execute_batch(&format!(
            "CREATE TABLE {table} (
                 n INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, parent TEXT NOT NULL,
                 open INTEGER NOT NULL, doc TEXT NOT NULL
             ) STRICT;
             CREATE INDEX {table}_parent ON {table} (parent);
             CREATE INDEX {table}_open ON {table} (open) WHERE open = 1;"
        ))?;
    }
    Ok(())
}

/// With these, a report costs no more after a long history, or beside many other jobs. The queries name them.
fn add_indexes(db: &Connection) -> rusqlite::Result<()> {
    db.execute_batch(
        "CREATE INDEX events_at ON events (at);
         CREATE INDEX jobs_name ON jobs (substr(id, length(parent) + 2));
         CREATE INDEX grants_completion ON grants (doc ->> '$.report.completion_grant');
         CREATE INDEX grants_flagged ON grants (open)
             WHERE open = 1 AND (doc ->> '$.expiry_warned' OR doc ->> '$.pin_change' IS NOT NULL);
         CREATE INDEX attempts_waiting ON attempts (open)
             WHERE open = 1 AND (doc ->> '$.state' = 'needs_review' OR doc ->> '$.state' = 'blocked');",
    )
}

pub fn open(path: &Path, may_create: bool) -> Result<Connection> {
    let failed = |error: rusqlite::Error| unavailable(path, error);
    let db = Connection::open(path).map_err(failed)?;
    let version: u32 = db.query_row("PRAGMA user_version", (), |row| row.get(0)).map_err(failed)?;
    if version as usize > MIGRATIONS.len() {
        let message = format!(
            "The journal {} has schema version {version}, which is newer than this writ's {}.",
            path.display(),
            MIGRATIONS.len()
        );
        return Err(Refusal::new(Code::StorageUnavailable, message, "Upgrade writ. Nothing was changed."));
    }
    if version == 0 && !may_create {
        let next = "Restore a copy from `writ backup`. To begin again with no history and no grants, \
            move receipt-key.pem, beside it, away.";
        return Err(Refusal { next: next.into(), ..unavailable(path, "it is missing or empty") });
    }
    if path.metadata().is_ok_and(|file| file.len() <= CHECKED_UP_TO) {
        let verdict: String = db.query_row("PRAGMA quick_check(1)", (), |row| row.get(0)).map_err(failed)?;
        if verdict != "ok" {
            return Err(unavailable(path, format!("it is corrupt: {verdict}")));
        }
    }
    db.set_prepared_statement_cache_capacity(96);
    // The broker has one thread, so it never waits long for another program's lock.
    // A write changes a little of many pages and syncs each whole, so a new journal gets small ones.
    db.execute_batch(
        "PRAGMA page_size = 1024; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA busy_timeout = 100;
         PRAGMA temp_store = MEMORY; PRAGMA journal_size_limit = 8388608;",
    )
    .map_err(failed)?;
    migrate(&db, version as usize, MIGRATIONS).map_err(failed)?;
    // Only a matter of speed, so a full disk does not keep the broker from starting.
    let _ = lengthen_log(&db, path);
    Ok(db)
}

/// A commit that lengthens the log has to sync its new length and blocks as well. So the log starts as long
/// as it gets between checkpoints. SQLite reads no further than the last frame whose checksum holds.
fn lengthen_log(db: &Connection, path: &Path) -> std::result::Result<(), Box<dyn Error>> {
    const FRAME_HEADER: u32 = 24;
    let setting = |name| db.pragma_query_value(None, name, |row| row.get::<_, u32>(0));
    let wanted = u64::from(setting("page_size")? + FRAME_HEADER) * u64::from(setting("wal_autocheckpoint")?);
    // This is the only writer while the transaction lasts. SQLite's locks are on other files than this one.
    let _writing = Transaction::new_unchecked(db, TransactionBehavior::Immediate)?;
    let mut name = path.as_os_str().to_owned();
    name.push("-wal");
    let mut log = File::options().append(true).open(name)?;
    io::copy(&mut io::repeat(0).take(wanted.saturating_sub(log.metadata()?.len())), &mut log)?;
    Ok(log.sync_all()?)
}

fn migrate(
    db: &Connection,
    from: usize,
    steps: &[fn(&Connection) -> rusqlite::Result<()>],
) -> rusqlite::Result<()> {
    for (version, step) in steps.iter().enumerate().skip(from) {
        let transaction = db.unchecked_transaction()?;
        step(db)?;
        db.execute_batch(&format!("PRAGMA user_version = {}", version + 1))?;
        transaction.commit()?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::{events, lookups};

    #[test]
    fn commits_fit_in_the_log_as_it_starts_and_survive_a_crash_there() {
        let directory = tempfile::tempdir().unwrap();
        let file = |name: &str| directory.path().join(name);
        let length = |name| file(name).metadata().unwrap().len();
        let add = |db: &Connection, name| db.execute("INSERT INTO meta VALUES (?1, '')", [name]).unwrap();
        let crash = |from: &str, to: &str| {
            for suffix in ["", "-wal"] {
                std::fs::copy(file(&format!("{from}{suffix}")), file(&format!("{to}{suffix}"))).unwrap();
            }
            open(&file(to), false).unwrap()
        };
        drop(open(&file("a"), true).unwrap());
        // A clean stop leaves no log, so this one begins with zeroes.
        let first = open(&file("a"), false).unwrap();
        let at_start = length("a-wal");
        let second = crash("a", "b");
        add(&first, "one");
        assert_eq!((at_start, length("a-wal")), (1_048_000, 1_048_000));

        add(&second, "one");
        let third = crash("b", "c");
        add(&third, "two");
        let count = crash("c", "d").query_row("SELECT count(*) FROM meta", (), |row| row.get::<_, u32>(0));
        assert_eq!(count.unwrap(), 2);
    }

    #[test]
    fn a_journal_of_version_1_gets_indexes_that_hold_its_old_rows() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("journal.db");
        let old = Connection::open(&path).unwrap();
        migrate(&old, 0, &[create]).unwrap();
        old.execute_batch(
            r#"INSERT INTO events VALUES (1, 5, NULL, x'', 'early'), (2, 9, NULL, x'', 'late');
               INSERT INTO jobs VALUES (1, 'ann/fix', 'ann', 0, 'the job');
               INSERT INTO grants VALUES
                   (1, 'g-1', 'ann/fix', 1, '{"report":{"completion_grant":"c-1"},"expiry_warned":false}'),
                   (2, 'g-2', 'ann/fix', 1, '{"report":{"completion_grant":null},"expiry_warned":true}'),
                   (3, 'g-3', 'ann/fix', 1, '{"expiry_warned":false,"pin_change":{}}'),
                   (4, 'g-4', 'ann/fix', 0, '{"expiry_warned":true}');
               INSERT INTO attempts VALUES
                   (1, 'a-1', 'ann/fix', 1, '{"state":"running"}'), (2, 'a-2', 'ann/fix', 1, '{"state":"blocked"}');"#,
        )
        .unwrap();
        drop(old);

        let db = open(&path, false).unwrap();
        let ids = |table: &str, clause: &str, given: &[&str]| -> Vec<String> {
            let mut query = db.prepare(&format!("SELECT id FROM {table} {clause}")).unwrap();
            let rows = query.query_map(rusqlite::params_from_iter(given), |row| row.get(0)).unwrap();
            rows.map(|row| row.unwrap()).collect()
        };
        assert_eq!(ids("jobs", lookups::JOBS_WITH_ID, &["fix"]), ["ann/fix"]);
        assert_eq!(ids("grants", lookups::GRANT_WITH_COMPLETION, &["c-1"]), ["g-1"]);
        assert_eq!(ids("grants", lookups::FLAGGED_GRANTS, &[]), ["g-2", "g-3"]);
        assert_eq!(ids("attempts", lookups::WAITING_ATTEMPTS, &[]), ["a-2"]);
        assert_eq!(db.query_row(events::FIRST_SINCE, [6], |row| row.get::<_, i64>(0)).unwrap(), 2);
    }

    #[test]
    fn a_migration_keeps_the_data_and_a_failed_one_changes_nothing() {
        let db = Connection::open_in_memory().unwrap();
        let number = |sql| db.query_row(sql, (), |row| row.get::<_, u32>(0)).unwrap();
        migrate(&db, 0, &[create]).unwrap();
        db.execute_batch("INSERT INTO meta VALUES ('a', 'b')").unwrap();

        assert!(migrate(&db, 1, &[create, |db| db.execute_batch("DELETE FROM meta; NOT SQL")]).is_err());
        assert_eq!((number("PRAGMA user_version"), number("SELECT count(*) FROM meta")), (1, 1));

        migrate(&db, 1, &[create, |db| db.execute_batch("ALTER TABLE meta ADD extra INTEGER DEFAULT 7")])
            .unwrap();
        assert_eq!((number("PRAGMA user_version"), number("SELECT extra FROM meta")), (2, 7));
    }
}
