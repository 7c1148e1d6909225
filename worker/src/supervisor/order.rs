//! What the worker is told to run: argv and environment, from the signed job and checked parameters.

use super::step::Execution;
use crate::outside::Outside;
use crate::sandbox::blueprint::Blueprint;
use crate::sandbox::{GIT_CONFIG, Order};
use std::collections::BTreeMap;
use std::path::Path;
use writ_protocol::job::Limits;
use writ_protocol::params::{self, Kind};

/// A step's, when its job sets none.
pub const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub fn of(execution: &Execution, sandbox: &Blueprint, outside: &Outside) -> Order {
    let Execution { job, task, values, .. } = execution;
    let Some((action, command)) = task.action().zip(task.command()) else {
        return Order::Builtin { name: execution.run.target.name().to_owned(), params: values.clone() };
    };
    let home = sandbox.home.to_string_lossy();
    let root = job.workspace.as_ref().map_or(&*home, |it| &it.root.path);
    let inner = action.cwd.as_deref().filter(|it| *it != ".");
    let start = if outside.guarded { "/" } else { root };
    let cwd = inner.map_or(start.to_owned(), |inner| format!("{root}/{inner}"));

    let declared = task.params();
    let lookup = |name: &str| {
        let Some(word) = values.get(name).map(params::word) else { return outside.slot(name) };
        Some(match (&declared.get(name)?.kind, inner) {
            (Kind::Path, Some(inner)) => seen_from(inner, &word, root),
            (Kind::Path, None) if outside.guarded => format!("{root}/{word}"),
            _ => word,
        })
    };
    let args = command.args.iter().map(|template| params::fill(template, lookup)).collect();

    let defaults = [
        ("PATH", PATH),
        ("HOME", &home),
        ("PWD", &cwd),
        ("USER", &sandbox.user),
        ("LOGNAME", &sandbox.user),
        ("LANG", "C.UTF-8"),
        // Programs like `tput` fail when no terminal is named.
        ("TERM", "dumb"),
        ("GIT_CONFIG_SYSTEM", GIT_CONFIG),
        // Or `git status` would rewrite the index, to be discarded each time.
        ("GIT_OPTIONAL_LOCKS", "0"),
        ("GIT_TERMINAL_PROMPT", "0"),
    ];
    // systemctl would take the sandbox's root for a chroot, and do nothing.
    let system = sandbox.system.then_some(("SYSTEMD_IGNORE_CHROOT", "1"));
    let mut env: BTreeMap<_, _> =
        defaults.into_iter().chain(system).map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    let filled =
        |(name, value): (&String, &String)| (name.clone(), params::fill(value, |it| outside.slot(it)));
    env.extend(job.env.iter().chain(&action.env).map(filled).chain(outside.env.clone()));
    // LeakSanitizer needs `ptrace`, and without it fails every program built with AddressSanitizer as it exits.
    put_first(&mut env, "ASAN_OPTIONS", "detect_leaks=0");
    if let Some(option) = java_memory(job.limits.memory) {
        put_first(&mut env, "JAVA_TOOL_OPTIONS", &option);
    }
    Order::Program { program: command.program.clone(), args, env, cwd }
}

/// Adds to a list of options in which a later one wins, so that the job's own still do.
fn put_first(env: &mut BTreeMap<String, String>, name: &str, option: &str) {
    let options = match env.get(name) {
        Some(own) => format!("{option} {own}"),
        None => option.to_owned(),
    };
    env.insert(name.to_owned(), options);
}

/// A JVM sizes its heap by the machine's memory, since a step sees no cgroup. It also announces this variable in its
/// output, which can upset a script, so a job that has left the limit alone does not get it.
fn java_memory(limit: u64) -> Option<String> {
    let machine = rustix::system::sysinfo();
    if limit == Limits::default().memory || limit >= machine.totalram * u64::from(machine.mem_unit) {
        return None;
    }
    // Its usual quarter leaves room for other programs, which a limit for this step alone need not.
    Some(format!("-XX:MaxRAM={limit} -XX:MaxRAMPercentage=50.0"))
}

/// A path parameter is relative to the workspace, and the program may start further in.
fn seen_from(cwd: &str, path: &str, workspace: &str) -> String {
    match Path::new(path).strip_prefix(cwd).ok().and_then(Path::to_str) {
        Some("") => ".".to_owned(),
        Some(rest) if rest.starts_with('-') => format!("./{rest}"),
        Some(rest) => rest.to_owned(),
        None => format!("{workspace}/{path}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_names_the_same_file_from_a_cwd_and_never_becomes_an_option() {
        let seen = ["web/a", "web", "web/-rf", "webs/a"].map(|path| seen_from("web", path, "/w"));
        assert_eq!(seen, ["a", ".", "./-rf", "/w/webs/a"]);
    }
}
