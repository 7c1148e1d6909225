//! What a job must give up to have a secret in a program's environment.
//!
//! The program is trusted with the secret. Code and settings that an agent can place within its
//! reach are not, and neither is anything that outlives the step.

use crate::job::{Action, Job};
use crate::params::Param;
use crate::rules::Fault;
use crate::text;
use std::collections::BTreeMap;

/// Whether a variable names no code, file or command, so that any job may set it.
pub(super) fn is_harmless(name: &str) -> bool {
    const NAMES: [&str; 12] = [
        "CI",
        "COLUMNS",
        "LANG",
        "LC_ALL",
        "NO_COLOR",
        "PGDATABASE",
        "PGHOST",
        "PGPORT",
        "PGUSER",
        "RUST_LOG",
        "TERM",
        "TZ",
    ];
    NAMES.contains(&name) || ["_REPOSITORY", "_REGION"].iter().any(|end| name.ends_with(end))
}

/// Whether a program would run, load or print the value of this variable instead of keeping it.
fn is_acted_on(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let ends = ["PATH", "_COMMAND", "_CMD", "_FILE", "_DIR", "_PROXY", "_OPTIONS", "_OPTS"];
    ["ENV", "BASH_ENV", "HOME", "PS4", "TMPDIR", "LANG", "TERM", "TZ"].contains(&name.as_str())
        || ["LD_", "LC_", "WRIT_"].iter().any(|start| name.starts_with(start))
        || ends.iter().any(|end| name.ends_with(end))
}

/// Whether an argument reads like `--password-command` or `-o sftp.command=…`.
fn names_a_command(arg: &str) -> bool {
    let (option, value) = arg.split_once('=').unwrap_or((arg, ""));
    let ends = ["command", "cmd", "exec", "program", "rsh", ".args"];
    let is_option = option.starts_with('-') || (!value.is_empty() && !option.contains(' '));
    let inner = value.split_once('=').filter(|_| option.starts_with('-')).map(|(name, _)| name);
    let mut names = std::iter::once(option).chain(inner).map(str::to_ascii_lowercase);
    is_option && names.any(|name| ends.iter().any(|end| name.ends_with(end)))
}

/// Some programs, such as ssh, find the home directory without asking `HOME`.
fn holds_settings(path: &str, home: &str) -> bool {
    let is_dot_file = path.strip_prefix(home).is_some_and(|rest| rest.starts_with("/."));
    home.starts_with('/') && (is_dot_file || std::path::Path::new(home).starts_with(path))
}

/// `args` are those of the action and its readback, each with its key.
pub(crate) fn step_faults(
    job: &Job,
    action: &Action,
    params: &BTreeMap<String, Param>,
    args: &[(String, &str)],
) -> Vec<Fault> {
    let (reach, mut faults) = (&action.reach, Vec::new());
    if reach.secrets.is_empty() {
        return faults;
    }
    let mut add = |key: &str, cause: &str, fix: &str| faults.push(Fault::new(key, cause, fix));
    if !job.cache.is_empty() {
        let cause = "`secrets` is not allowed in a job with `cache`: other steps share what is in it.";
        add("secrets", cause, "Remove `cache`, or use a service.");
    }
    let mut seen = job.workspace.iter().map(|workspace| &workspace.root.path).chain(&job.tools);
    if let Some(path) = seen.find(|path| holds_settings(path, &job.home)) {
        let cause = format!(
            "With `secrets`, a job cannot show {}: programs read their settings there.",
            text::quote(path)
        );
        add("secrets", &cause, "Name a path that is neither the home directory nor a dot-file in it.");
    }
    if action.cwd.is_some() {
        let cause = "A step with `secrets` starts outside the workspace, whose files could steer it.";
        add("cwd", cause, "Remove `cwd`, and use absolute paths.");
    }
    if reach.user.as_ref().is_some_and(|user| user.uid == job.agent.uid && user.uid != 0) {
        add("user", "The agent could read `secrets` from a process of its own user.", "Name another user.");
    }
    for (name, _) in params.iter().filter(|(_, param)| param.allow_dash) {
        let cause = "With `secrets`, the agent may not choose a program's options.";
        add(&format!("params.{name}"), cause, "Remove `allow_dash`, or use an enum.");
    }
    for variable in reach.secrets.keys().filter(|name| is_acted_on(name)) {
        let cause = "Programs run, open or print what is in this variable.";
        add(&format!("secrets.{variable}"), cause, "Name the one that takes the secret itself.");
    }
    for (key, arg) in args.iter().filter(|(_, arg)| names_a_command(arg)) {
        let cause = format!("{} would let another program read the secret.", text::quote(arg));
        add(key, &cause, "Put the command in a root-owned script, and bind the secret to that.");
    }
    faults
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_that_start_other_programs_are_recognised() {
        for arg in
            ["--password-command", "--password-command=env", "sftp.command=x", "--option=rclone.program=x"]
        {
            assert!(names_a_command(arg), "{arg}");
        }
        for arg in ["check", "--read-data-subset=5%", "--tag=command", "exec", "--repo=rest:http://a/?b=c"] {
            assert!(!names_a_command(arg), "{arg}");
        }
    }

    #[test]
    fn a_job_with_secrets_keeps_nothing_and_chooses_no_directory() {
        let found = |change: fn(&mut Job, &mut Action)| {
            let (mut job, mut action) = (Job::default(), Action::default());
            action.reach.secrets.insert("RESTIC_PASSWORD".into(), "restic".into());
            change(&mut job, &mut action);
            step_faults(&job, &action, &BTreeMap::new(), &[]).len()
        };
        assert_eq!(found(|_, _| {}), 0);
        assert_eq!(found(|job, _| (job.home, job.tools) = ("/h/a".into(), vec!["/h/a/data".into()])), 0);
        assert_eq!(found(|job, _| (job.home, job.tools) = ("/h/a".into(), vec!["/h/a/.ssh".into()])), 1);
        assert_eq!(found(|job, _| (job.home, job.tools) = ("/h/a".into(), vec!["/h".into()])), 1);
        assert_eq!(found(|job, _| job.cache.push("a".into())), 1);
        assert_eq!(found(|_, action| action.cwd = Some("a".into())), 1);
        assert_eq!(found(|_, action| drop(action.reach.secrets.insert("LD_PRELOAD".into(), "a".into()))), 1);
    }
}
