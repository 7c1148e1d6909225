//! Binding a job to the contents of the files that must not change.

use std::collections::BTreeSet;
use std::path::Path;
use writ_protocol::job::{Job, Pin};
use writ_protocol::rules::{self, Fault, below};
use writ_protocol::{Refusal, now, params, text};
use writ_workspace::survey;

/// Half of what a resolved job may take.
const MAX_LISTED_BYTES: u64 = 512 << 10;

/// Digests each pin, and adds one for each file that a command names and that nothing may change.
pub fn bind(job: &mut Job) -> Result<(), Fault> {
    let Some(workspace) = &job.workspace else { return Ok(()) };
    let patterns = workspace.pin.iter().map(|pin| &pin.pattern);
    let caches = job.cache.iter().map(|path| rules::literal(path));
    let left_alone: Vec<_> = patterns.chain(&workspace.hide).cloned().chain(caches).collect();
    let named = named_files(job, &workspace.root.path);
    let whole: Vec<_> = workspace.pin_patterns().into_iter().chain(&workspace.hide).cloned().collect();
    // `pin_existing` does not cover a file that is yet to be made.
    let is_covered = |file: &str| {
        matches(if Path::new(&workspace.root.path).join(file).exists() { &left_alone } else { &whole }, file)
    };
    let loose = named.iter().filter(|file| !is_writable(job, file) && !is_covered(file));
    let added = loose.map(|path| Pin::of_all(rules::literal(path)));

    let mut pins: Vec<Pin> = Vec::new();
    for pin in workspace.pin.iter().cloned().chain(added) {
        let key = if pin.existing.is_some() { "pin_existing" } else { "pin" };
        let at = pins.iter().filter(|earlier| earlier.existing.is_some() == pin.existing.is_some()).count();
        let fault = |Refusal { message, next, .. }| Fault::new(format!("{key}[{at}]"), message, next);
        pins.push(survey::bind(job, &pin).map_err(fault)?);
    }
    check_size(&pins)?;
    if let Some(workspace) = &mut job.workspace {
        workspace.pin = pins;
    }
    Ok(())
}

/// Adds the pins that [`bind`] would add, and leaves the job's own as they were signed.
pub fn bind_new(job: &mut Job) -> Result<(), Fault> {
    let signed = job.workspace.as_ref().map(|workspace| workspace.pin.clone()).unwrap_or_default();
    bind(job)?;
    if let Some(workspace) = &mut job.workspace {
        workspace.pin.splice(..signed.len(), signed);
    }
    Ok(())
}

fn check_size(pins: &[Pin]) -> Result<(), Fault> {
    let paths: Vec<_> = pins.iter().flat_map(|pin| pin.existing.iter().flatten()).collect();
    if text::json(&paths).len() as u64 <= MAX_LISTED_BYTES {
        return Ok(());
    }
    let (files, limit) = (paths.len(), text::size(MAX_LISTED_BYTES));
    let cause = format!("It covers {files} files, and their names take over {limit} in the grant.");
    Err(Fault::new("pin_existing", cause, "Narrow it, and use `pin` for directories that need no new files."))
}

/// Whether any step's change to this workspace path would be committed.
pub fn is_writable(job: &Job, path: &str) -> bool {
    let lists = job
        .workspace
        .iter()
        .map(|workspace| &workspace.write)
        .chain(job.steps.values().map(|step| &step.write));
    lists.collect::<BTreeSet<_>>().into_iter().any(|write| survey::covers(job, write, path))
}

/// Whether a pattern matches `path` or a directory above it.
pub fn matches(patterns: &[String], path: &str) -> bool {
    let matchers =
        patterns.iter().filter_map(|pattern| rules::glob(pattern).ok()).map(|glob| glob.compile_matcher());
    matchers.into_iter().any(|glob| Path::new(path).ancestors().any(|ancestor| glob.is_match(ancestor)))
}

/// The workspace's files that are a program, an argument, the value in `--option=value` or a `stdin`.
fn named_files(job: &Job, root: &str) -> BTreeSet<String> {
    let mut files = BTreeSet::new();
    for (action, command) in job.commands() {
        // The input of a program that has a secret is pinned even before it exists.
        let is_pinned =
            |input: &&String| !action.reach.secrets.is_empty() || Path::new(root).join(input).is_file();
        files.extend(
            action.stdin.iter().filter(|input| now::slots(input).next().is_none()).filter(is_pinned).cloned(),
        );
        let values = command.args.iter().filter_map(|argument| Some(argument.split_once('=')?.1));
        for word in std::iter::once(&command.program).chain(&command.args).map(String::as_str).chain(values) {
            let path = Path::new(root).join(action.cwd.as_deref().unwrap_or_default()).join(word);
            if !path.is_file() || params::inside(&path.to_string_lossy(), root).is_none() {
                continue;
            }
            // A link is pinned with what it leads to.
            let name =
                path.parent().and_then(|parent| Some(parent.canonicalize().ok()?.join(path.file_name()?)));
            let chain = name.iter().flat_map(|name| super::programs::links(name));
            files.extend(chain.filter_map(|link| Some(below(link.to_str()?, root)?.to_owned())));
        }
    }
    files
}
