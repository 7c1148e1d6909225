//! The journal's tables, and the steps from each version of them to the next.

use super::unavailable;
use crate::Result;
use rusqlite::Connection;
use std::path::Path;
use writ_protocol::{Code, Refusal};

/// Entry N takes the schema from version N to N + 1. A released entry is never edited.
const MIGRATIONS: &[fn(&Connection) -> rusqlite::Result<()>] = &[create];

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
    // The log holds 4,000 of them before a checkpoint, which is as many bytes as by default.
    db.execute_batch(
        "PRAGMA page_size = 1024; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA busy_timeout = 100;
         PRAGMA temp_store = MEMORY; PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 8388608;",
    )
    .map_err(failed)?;
    migrate(&db, version as usize, MIGRATIONS).map_err(failed)?;
    Ok(db)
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
