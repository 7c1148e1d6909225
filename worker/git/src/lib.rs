//! The git reader: the one process of writ's that parses git's config and index.
//!
//! It is confined before it reads anything. It can read what the workspace's owner can, writes no file
//! and runs no program. The questions that it answers are in [`writ_workspace::git`].

mod commands;
mod config;
mod disk;
mod hidden;
mod history;
mod index;
mod places;
mod repository;
mod settings;
mod shell;

use disk::Disk;
use serde::Serialize;
use std::io;
use std::os::unix::net::UnixStream;
use writ_protocol::Refusal;
use writ_workspace::git::{self, Answer, Files, Question, Subject, paths};

/// Answers questions until the parent closes the socket. The working directory must be the workspace.
pub fn serve(parent: &UnixStream) -> io::Result<()> {
    let (subject, _): (Subject, _) = git::receive(parent)?;
    loop {
        let (question, files) = match git::receive(parent) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
            received => received?,
        };
        let disk = Disk::new(&subject);
        match question {
            Question::Places { repositories } => {
                let found = places::find(&disk, &paths(repositories));
                answer(parent, disk, found, Files::new())
            }
            Question::Settings => {
                let made = settings::make(&disk);
                answer_with_files(parent, disk, Ok(made))
            }
            Question::MarkHidden { hidden } => {
                let marked = hidden::mark(&disk, &paths(hidden));
                answer_with_files(parent, disk, marked)
            }
            Question::UnmarkHidden { hidden } => {
                let unmarked = hidden::unmark(&disk, &paths(hidden), &files);
                answer_with_files(parent, disk, unmarked)
            }
            Question::CheckHistory { changed, hidden, discarded } => {
                let (changed, hidden, discarded) = (paths(changed), paths(hidden), paths(discarded));
                let step = history::Step { changed, hidden, discarded, indexes: files };
                let checked = history::check(&disk, &step);
                answer(parent, disk, checked, Files::new())
            }
            Question::SameEntries { index } => {
                let same = index::have_same_entries(&disk, &index.0, &files);
                answer(parent, disk, same, Files::new())
            }
        }?;
    }
}

fn answer(
    parent: &UnixStream,
    disk: Disk,
    value: Result<impl Serialize, Refusal>,
    files: Files,
) -> io::Result<()> {
    let (sources, notes) = disk.finish();
    git::send(parent, &value.map(|value| Answer { value, sources, notes }), &files)
}

fn answer_with_files(parent: &UnixStream, disk: Disk, files: Result<Files, Refusal>) -> io::Result<()> {
    match files {
        Ok(files) => answer(parent, disk, Ok(()), files),
        Err(refusal) => answer(parent, disk, Err::<(), _>(refusal), Files::new()),
    }
}
