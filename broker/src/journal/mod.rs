//! The journal: one SQLite database with the broker's records and the events that explain them.

mod events;
mod lookups;
mod schema;
mod tables;

pub use events::Subject;
pub(crate) use tables::record;

use crate::Result;
use crate::records::Attempt;
use rusqlite::{Connection, OptionalExtension, Params};
use rustix::fs::StatVfs;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fmt::Display;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use tokio::sync::Notify;
use writ_ipc::{Layout, files};
use writ_protocol::ids::{AttemptId, ExecutionId, JobKey};
use writ_protocol::keys::PrivateKey;
use writ_protocol::{Code, Digest, Refusal, text};

/// With fewer bytes free, a disk counts as full.
const LEAST_ROOM: u64 = 256 << 10;

/// A JSON document in one of the journal's tables. Every table has the same columns.
pub trait Record: Serialize + DeserializeOwned {
    type Id: AsRef<str> + ?Sized;

    const TABLE: &'static str;

    fn id(&self) -> &Self::Id;

    /// What it is listed under. This never changes.
    fn parent(&self) -> &str {
        ""
    }

    /// Whether the broker or a person still has to do something about it.
    fn is_open(&self) -> bool {
        false
    }

    /// The job whose timers and chores depend on this record.
    fn job(&self) -> Option<&JobKey> {
        None
    }
}

pub struct Journal {
    db: Connection,
    path: PathBuf,
    inode: u64,
    instance: String,
    key: RefCell<PrivateKey>,
    /// The newest event of the transaction in progress, to be signed when it commits.
    unsigned: Cell<Option<(u64, Digest)>>,

    /// See [`Self::take_changed_jobs`].
    changed_jobs: RefCell<BTreeSet<JobKey>>,
    /// Wakes those who wait for any change.
    pub written: Notify,
}

impl Journal {
    pub fn open(layout: &Layout, instance: &str) -> Result<Self> {
        let path = layout.journal();
        // The key is made after the tables, so with a key there must have been a journal.
        let db = schema::open(&path, !layout.receipt_key().exists())?;
        let key = files::load_key(&layout.receipt_key(), &layout.receipt_keys_file());
        let journal = Self {
            db,
            inode: path.metadata().map_err(|error| unavailable(&path, error))?.ino(),
            key: RefCell::new(key.map_err(|error| unavailable(&path, error))?),
            path,
            instance: instance.to_owned(),
            unsigned: Cell::new(None),

            changed_jobs: RefCell::default(),
            written: Notify::new(),
        };
        journal.check_head(&layout.receipt_keys()?)?;
        Ok(journal)
    }

    /// Makes all that `change` does durable, or none of it. Inside another write, it joins that one.
    pub fn write<T>(&self, change: impl FnOnce() -> Result<T>) -> Result<T> {
        if !self.db.is_autocommit() {
            return change();
        }
        if !self.path.metadata().is_ok_and(|file| file.ino() == self.inode) {
            return Err(self.failed("the file was removed or replaced while the broker ran"));
        }
        self.execute("BEGIN IMMEDIATE", ())?;
        let result = change().and_then(|value| {
            self.sign_head()?;
            self.execute("COMMIT", ())?;
            Ok(value)
        });
        if result.is_ok() {
            self.written.notify_waiters();
        } else {
            self.unsigned.set(None);
            // After some errors SQLite has rolled back by itself.
            let _ = self.execute("ROLLBACK", ());
        }
        result
    }

    /// The log reuses its space, so it may take a step's start on a disk that has no room for what the step writes.
    pub fn check_room(&self) -> Result<()> {
        if is_full(&self.path) { Err(self.failed("there is no room for a step")) } else { Ok(()) }
    }

    pub fn put<R: Record>(&self, record: &R) -> Result<()> {
        let sql = format!(
            "INSERT INTO {} (id, parent, open, doc) VALUES (?1, ?2, ?3, ?4)
             ON CONFLICT (id) DO UPDATE SET open = ?3, doc = ?4",
            R::TABLE
        );
        if let Some(key) = record.job() {
            self.changed_jobs.borrow_mut().insert(key.clone());
        }
        self.write(|| {
            self.execute(&sql, (record.id().as_ref(), record.parent(), record.is_open(), text::json(record)))
        })
    }

    /// The jobs whose own record, grants or attempts were written since the last call, even if that was rolled back.
    pub fn take_changed_jobs(&self) -> BTreeSet<JobKey> {
        self.changed_jobs.take()
    }

    /// Changes a record that must exist, and returns it as changed.
    pub fn update<R: Record>(&self, id: &R::Id, change: impl FnOnce(&mut R)) -> Result<R> {
        let mut record = self.get(id)?;
        change(&mut record);
        self.put(&record)?;
        Ok(record)
    }

    pub fn delete<R: Record>(&self, id: &R::Id) -> Result<()> {
        self.write(|| self.execute(&format!("DELETE FROM {} WHERE id = ?1", R::TABLE), [id.as_ref()]))
    }

    pub fn find<R: Record>(&self, id: &R::Id) -> Result<Option<R>> {
        Ok(self.select("WHERE id = ?1", [id.as_ref()])?.pop())
    }

    /// A record that another one refers to.
    pub fn get<R: Record>(&self, id: &R::Id) -> Result<R> {
        self.find(id)?
            .ok_or_else(|| self.failed(format!("{} is missing from its table `{}`", id.as_ref(), R::TABLE)))
    }

    /// Oldest first, as are all lists but [`Journal::newest`].
    pub fn under<R: Record>(&self, parent: &str) -> Result<Vec<R>> {
        self.select("WHERE parent = ?1 ORDER BY n", [parent])
    }

    /// The executions whose changes an attempt has in the workspace, oldest first.
    pub fn commit_ids(&self, attempt: &AttemptId) -> Result<Vec<ExecutionId>> {
        let read = || -> rusqlite::Result<Vec<ExecutionId>> {
            let mut query = self.db.prepare_cached("SELECT id FROM commits WHERE parent = ?1 ORDER BY n")?;
            query
                .query_map([attempt.as_str()], |row| row.get::<_, String>(0).map(ExecutionId::new))?
                .collect()
        };
        read().map_err(|error| self.failed(error))
    }

    pub fn newest<R: Record>(&self, parent: &str, count: u32) -> Result<Vec<R>> {
        self.select("WHERE parent = ?1 ORDER BY n DESC LIMIT ?2", (parent, count))
    }

    /// A job's attempts, but for one, that have commits whose undo data is still kept. Newest first.
    pub fn attempts_with_commits(
        &self,
        job: &JobKey,
        except: &AttemptId,
        count: u32,
    ) -> Result<Vec<Attempt>> {
        let clause = "WHERE parent = ?1 AND id != ?2 \
            AND EXISTS (SELECT 1 FROM retained WHERE retained.id = attempts.id AND doc ->> 'dropped' IS NULL) \
            AND EXISTS (SELECT 1 FROM commits WHERE commits.parent = attempts.id) ORDER BY n DESC LIMIT ?3";
        self.select(clause, (job.as_str(), except.as_str(), count))
    }

    pub fn count<R: Record>(&self, parent: &str) -> Result<u32> {
        let sql = format!("SELECT count(*) FROM {} WHERE parent = ?1", R::TABLE);
        self.db.query_row(&sql, [parent], |row| row.get(0)).map_err(|error| self.failed(error))
    }

    pub fn all<R: Record>(&self) -> Result<Vec<R>> {
        self.select("ORDER BY n", ())
    }

    pub fn oldest_open<R: Record>(&self) -> Result<Option<R>> {
        Ok(self.select("WHERE open = 1 ORDER BY n LIMIT 1", ())?.pop())
    }

    pub fn open_ones<R: Record>(&self) -> Result<Vec<R>> {
        self.select("WHERE open = 1 ORDER BY n", ())
    }

    /// Empties the stored output of an attempt's executions. Their receipts stay.
    pub fn drop_output(&self, attempt: &AttemptId) -> Result<()> {
        let sql = "UPDATE executions SET doc = json_set(doc, '$.output', '') WHERE parent = ?1";
        self.write(|| self.execute(sql, [attempt.as_str()]))
    }

    /// Writes a copy that knows that it is one. It has a thread and a connection of its own, so
    /// that a large journal keeps no revocation waiting.
    pub async fn back_up(&self, to: PathBuf) -> Result<()> {
        let from = self.path.clone();
        let copy = move || -> std::result::Result<(), Box<dyn std::error::Error + Send + Sync>> {
            let staged = to.with_added_extension("new");
            files::remove(&staged)?;
            Connection::open(from)?.execute("VACUUM INTO ?1", [staged.to_string_lossy()])?;
            Connection::open(&staged)?.execute("INSERT OR REPLACE INTO meta VALUES ('backup', '')", ())?;
            std::fs::rename(&staged, &to)?;
            Ok(files::sync_parent(&to)?)
        };
        let copied = tokio::task::spawn_blocking(copy).await.unwrap_or_else(|error| Err(error.into()));
        copied.map_err(|error| self.failed(format!("the backup failed: {error}")))
    }

    /// Whether this journal is a restored backup. Call it in the write that acts on the answer.
    pub fn take_backup_mark(&self) -> Result<bool> {
        let marked = self.meta("backup")?.is_some();

        self.execute("DELETE FROM meta WHERE name = 'backup'", ())?;
        Ok(marked)
    }

    /// Leaves everything in the main file, so that a stopped instance has no log to mislay.
    pub fn checkpoint(&self) {
        let _ = self.db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", (), |_| Ok(()));
    }

    pub fn meta(&self, name: &str) -> Result<Option<String>> {
        let query = self.db.prepare_cached("SELECT value FROM meta WHERE name = ?1");
        let value = query.and_then(|mut query| query.query_row([name], |row| row.get(0)).optional());
        value.map_err(|error| self.failed(error))
    }

    pub fn set_meta(&self, name: &str, value: &str) -> Result<()> {
        let sql = "INSERT INTO meta VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = ?2";

        self.write(|| self.execute(sql, [name, value]))
    }

    fn select<R: Record>(&self, clause: &str, params: impl Params) -> Result<Vec<R>> {
        let read = || -> rusqlite::Result<Vec<String>> {
            let mut query = self.db.prepare_cached(&format!("SELECT doc FROM {} {clause}", R::TABLE))?;
            query.query_map(params, |row| row.get(0))?.collect()
        };
        let docs = read().map_err(|error| self.failed(error))?;
        let parse = |doc: String| {
            serde_json::from_str(&doc).map_err(|error| self.failed(format!("it is corrupt: {error}")))
        };
        docs.into_iter().map(parse).collect()
    }

    fn execute(&self, sql: &str, params: impl Params) -> Result<()> {
        let done = self.db.prepare_cached(sql).and_then(|mut statement| statement.execute(params));

        done.map(drop).map_err(|error| self.failed(error))
    }

    fn failed(&self, cause: impl Display) -> Refusal {
        unavailable(&self.path, cause)
    }
}

/// Some filesystems give no sizes at all.
fn is_full(path: &Path) -> bool {
    let is_short =
        |disk: StatVfs| disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < LEAST_ROOM;
    rustix::fs::statvfs(path).is_ok_and(is_short)
}

fn unavailable(path: &Path, cause: impl Display) -> Refusal {
    let cause = if is_full(path) { format!("{cause}; its disk is full") } else { cause.to_string() };
    Refusal::new(
        Code::StorageUnavailable,
        format!("The journal {} cannot be used: {cause}.", path.display()),
        "Nothing runs unrecorded. The operator can free space or mend the file, and work goes on; \
         or stop writ and restore a copy from `writ backup`.",
    )
}
