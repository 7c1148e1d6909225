//! The parts of an amendment that are written as in a job file.

use super::table::{Reader, Table};
use super::{MAX_FAULTS, complete_writes, decode, read, syntax};
use crate::job::{Job, Limits, Step};
use crate::rules::Fault;
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;
use toml::de::DeTable;

/// Reads `[steps.NAME]` tables. A step with no `write` gets the job's.
pub fn further_steps(text: &str, job: &Job) -> Result<BTreeMap<String, Step>, Vec<Fault>> {
    let mut heirs = Vec::new();
    let mut steps: BTreeMap<String, Step> = read_only(text, "steps", |table| {
        table.or_empty("steps", |field| field.map(|name, field| read::step(name, field, &mut heirs)))
    })?;
    let write = job.workspace.as_ref().map_or(&[][..], |workspace| &workspace.write);
    complete_writes(&mut steps, &heirs, write);
    let taken = steps.keys().filter(|name| job.actions().any(|(known, _)| known == *name));
    let mut faults: Vec<_> = taken
        .map(|name| {
            Fault::new(format!("steps.{name}"), "The job has that step already.", "Give it another name.")
        })
        .collect();
    // In a job that had no proof, such a step would take the place of the operator's review.
    for (name, _) in steps.iter().filter(|(_, step)| step.required) {
        let cause = "An amendment cannot change what counts as done.";
        faults.push(Fault::new(format!("steps.{name}.required"), cause, "Leave it out."));
    }
    if faults.is_empty() { Ok(steps) } else { Err(faults) }
}

pub fn raised_limits(asked: &Map<String, Value>, present: Limits) -> Result<Limits, Vec<Fault>> {
    // A string or a number is written alike in JSON and in TOML, and anything else is a fault in either case.
    let lines: String =
        asked.iter().map(|(name, value)| format!("limits.{} = {value}\n", json!(name))).collect();
    let limits =
        read_only(&lines, "limits", |table| table.get("limits", |field| read::limits(field, present)))?;
    let (limits, before) = (limits.unwrap_or(present), json!(present));
    let after = json!(limits);
    let lowered = asked.keys().filter(|name| after[name].as_u64() < before[name].as_u64());
    let faults: Vec<_> = lowered
        .map(|name| {
            Fault::new(format!("limits.{name}"), "An amendment can only raise it.", "Give the new value.")
        })
        .collect();
    if faults.is_empty() { Ok(limits) } else { Err(faults) }
}

/// Any key that `take` leaves in the text is a fault.
fn read_only<T>(text: &str, key: &str, take: impl FnOnce(&mut Table<'_>) -> T) -> Result<T, Vec<Fault>> {
    let as_whole = |located: super::Located| vec![Fault { key: key.to_owned(), ..located.fault }];
    let text = decode(text.as_bytes()).map_err(as_whole)?;
    let reader = Reader::new(&text);
    let root = DeTable::parse(&text).map_err(|error| as_whole(syntax(&text, &reader, &error)))?;
    let mut table = Table::new(&reader, String::new(), root.get_ref());
    let taken = take(&mut table);
    table.finish(|_| Some("Only [steps.NAME] tables can be added this way."));
    let mut faults = reader.faults.take();
    faults.truncate(MAX_FAULTS);
    if faults.is_empty() { Ok(taken) } else { Err(faults) }
}
