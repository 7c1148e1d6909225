//! Copies of the records that every call reads several times. Only the journal changes them, as it
//! writes, and it drops them all when a write fails. So a copy is always what the table holds.

use super::Record;
use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;

/// Those whose records are small, and few in use at once.
const TABLES: [&str; 4] = ["agents", "jobs", "grants", "attempts"];
/// For each table. One that is full starts again empty.
const MAX_KEPT: usize = 128;

type Copies = RefCell<BTreeMap<String, Box<dyn Any>>>;

#[derive(Default)]
pub struct Recent {
    records: [Copies; TABLES.len()],
    /// The entry of `meta` that was read last, by its name.
    pub meta: RefCell<Option<(String, Option<String>)>>,
}

impl Recent {
    pub fn find<R: Record>(&self, id: &str) -> Option<R> {
        self.of::<R>()?.borrow().get(id)?.downcast_ref().cloned()
    }

    pub fn keep<R: Record>(&self, record: &R) {
        let Some(mut copies) = self.of::<R>().map(RefCell::borrow_mut) else { return };
        if copies.len() >= MAX_KEPT {
            copies.clear();
        }
        copies.insert(record.id().to_owned(), Box::new(record.clone()));
    }

    pub fn forget<R: Record>(&self, id: &str) {
        self.of::<R>().map(|copies| copies.borrow_mut().remove(id));
    }

    pub fn clear(&self) {
        self.records.iter().for_each(|copies| copies.borrow_mut().clear());
        self.meta.take();
    }

    fn of<R: Record>(&self) -> Option<&Copies> {
        self.records.get(TABLES.iter().position(|table| *table == R::TABLE)?)
    }
}
