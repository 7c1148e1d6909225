//! A job's patterns, held against the files that exist. A spelling that would silently mean something
//! else is refused, and a pattern that does nothing gets a note in the review.
//!
//! None of this is among the rules of a grant, so a grant that is already signed keeps its meaning.

mod notes;
mod search;
mod spelling;

use writ_protocol::job::Job;

pub use notes::notes;
pub use spelling::faults;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum List {
    Write,
    Hide,
    Pin,
    Inputs,
}

/// One pattern of a job.
struct Entry<'a> {
    list: List,
    /// The key of its list in the job file, such as `steps.build.write`.
    key: String,
    pattern: &'a str,
}

/// Each pattern once, though a step that has no `write` repeats the job's.
fn entries(job: &Job) -> Vec<Entry<'_>> {
    let mut lists: Vec<(List, String, Vec<&String>)> = Vec::new();
    if let Some(workspace) = &job.workspace {
        lists.push((List::Write, "write".to_owned(), workspace.write.iter().collect()));
        lists.push((List::Pin, "pin".to_owned(), workspace.pin_patterns()));
        lists.push((List::Pin, "pin_existing".to_owned(), workspace.pin_existing_patterns()));
        lists.push((List::Hide, "hide".to_owned(), workspace.hide.iter().collect()));
    }
    lists.push((List::Hide, "hide".to_owned(), job.hide.iter().collect()));
    for (name, step) in &job.steps {
        lists.push((List::Write, format!("steps.{name}.write"), step.write.iter().collect()));
    }
    for (name, check) in &job.checks {
        lists.push((List::Inputs, format!("checks.{name}.inputs"), check.inputs.iter().collect()));
    }

    let (mut entries, mut seen) = (Vec::new(), std::collections::BTreeSet::new());
    for (list, key, patterns) in lists {
        for pattern in patterns {
            if seen.insert((list, pattern)) {
                entries.push(Entry { list, key: key.clone(), pattern });
            }
        }
    }
    entries
}
