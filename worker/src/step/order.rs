//! A step's argv and environment, from the signed job and checked parameters.

use super::SshSetup;
use crate::outside::Outside;
use jiff::ZonedDateTime;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use writ_jailer::sandbox::{Confined, GIT_SETTINGS};
use writ_protocol::job::{Job, Limits, Reach, Task};
use writ_protocol::launch::Run;
use writ_protocol::net::SERVICE_SLOT;
use writ_protocol::params::{self, Kind, Values};
use writ_protocol::secret::SecretValue;
use writ_protocol::{Code, Refusal, Timestamp, now, text};

/// A step's, when its job sets none.
pub const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// The file among git's settings that stands in for its system-wide ones.
pub const GIT_CONFIG: &str = "system";

const PROXY_VARIABLES: [&str; 6] =
    ["http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"];

/// All that the supervisor tells a worker.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Order {
    pub params: Values,
    /// Only those for the program's own environment, by name. A service's never come here.
    pub secrets: BTreeMap<String, SecretValue>,
    pub idempotency_key: String,
    /// The ports, on the sandbox's loopback, of the proxy and of each of the step's services.
    pub proxy: Option<u16>,
    pub services: Vec<u16>,
    pub ssh: Option<SshSetup>,
    /// When its attempt started.
    pub started: Timestamp,
    pub memory_is_watched: bool,
    /// The worker is to stay, as the shell's server. The parameters then come with each command.
    pub serves_commands: bool,
}

impl Order {
    pub fn for_the_shell(outside: &Outside, memory_is_watched: bool) -> Self {
        let (proxy, services) = (outside.proxy, outside.services.clone());
        Self { proxy, services, memory_is_watched, serves_commands: true, ..Self::default() }
    }

    /// For the one execution of a step, or for the first of a server's.
    pub fn new(run: &Run, task: Task, params: &Values, outside: &Outside, memory_is_watched: bool) -> Self {
        Self {
            params: params.clone(),
            secrets: Self::own_secrets(run, task),
            idempotency_key: run.idempotency_key.clone(),
            proxy: outside.proxy,
            services: outside.services.clone(),
            ssh: outside.ssh.clone(),
            started: run.started,
            memory_is_watched,
            serves_commands: false,
        }
    }

    /// Those of the run's secrets that go into the program's environment.
    pub fn own_secrets(run: &Run, task: Task) -> BTreeMap<String, SecretValue> {
        let mut secrets = run.secrets.clone();
        secrets.retain(|name, _| {
            task.action().is_some_and(|action| action.reach.secrets.values().any(|own| own == name))
        });
        secrets
    }

    /// The command, and the directory in which it starts.
    pub(super) fn command(
        &self,
        job: &Job,
        task: Task,
        values: &Values,
        sandbox: &Confined,
    ) -> Result<(Command, String), Refusal> {
        let Some((action, command)) = task.action().zip(task.command()) else {
            return Err(super::WALL.cannot("start the step")("it has no program"));
        };
        let home = sandbox.home.to_string_lossy();
        let root = job.workspace.as_ref().map_or(&*home, |workspace| &workspace.root.path);
        let inner = action.cwd.as_deref().filter(|cwd| *cwd != ".");
        // A program that has secrets must find no settings of the agent's where it starts.
        let has_secrets = !action.reach.secrets.is_empty();
        let start = if has_secrets { "/" } else { root };
        let cwd = inner.map_or(start.to_owned(), |inner| format!("{root}/{inner}"));

        let declared = task.params();
        let service = |slot: &str| self.service_url(&action.reach, slot);
        let time = self.time(job)?;
        let lookup = |name: &str| {
            let Some(word) = values.get(name).map(params::word) else {
                return service(name).or_else(|| now::word(name, time.as_ref()?));
            };
            Some(match (&declared.get(name)?.kind, inner) {
                (Kind::Path, Some(inner)) => seen_from(inner, &word, root),
                (Kind::Path, None) if has_secrets => format!("{root}/{word}"),
                _ => word,
            })
        };

        let git_config = format!("{GIT_SETTINGS}/{GIT_CONFIG}");
        let defaults = [
            ("PATH", PATH),
            ("HOME", &home),
            ("PWD", &cwd),
            ("USER", sandbox.user),
            ("LOGNAME", sandbox.user),
            ("LANG", "C.UTF-8"),
            // Programs like `tput` fail when no terminal is named.
            ("TERM", "dumb"),
            ("GIT_CONFIG_SYSTEM", &git_config),
            // Or `git status` would rewrite the index, to be discarded each time.
            ("GIT_OPTIONAL_LOCKS", "0"),
            ("GIT_TERMINAL_PROMPT", "0"),
        ];
        // systemctl would take the sandbox's root for a chroot, and do nothing.
        let system = action.reach.system.then_some(("SYSTEMD_IGNORE_CHROOT", "1"));
        let mut env: BTreeMap<_, _> = defaults
            .into_iter()
            .chain(system)
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect();
        let filled = |(name, value): (&String, &String)| (name.clone(), params::fill(value, service));
        env.extend(job.env.iter().chain(&action.env).map(filled));
        env.extend(self.for_outside(&action.reach)?);
        if let Some(ssh) = self.ssh.as_ref().filter(|_| action.reach.ssh.is_some()) {
            ssh.add_variables(&mut env);
        }
        // LeakSanitizer needs `ptrace`, and without it fails every program built with AddressSanitizer as it exits.
        put_first(&mut env, "ASAN_OPTIONS", "detect_leaks=0");
        if let Some(option) = java_memory(job.limits.memory) {
            put_first(&mut env, "JAVA_TOOL_OPTIONS", &option);
        }
        let mut program = Command::new(&command.program);
        program
            .args(command.args.iter().map(|template| params::fill(template, lookup)))
            .env_clear()
            .envs(env);
        Ok((program, cwd))
    }

    /// What `{now:…}` stands for. Reading a time zone takes time, so a job without it gets `None`.
    pub(super) fn time(&self, job: &Job) -> Result<Option<ZonedDateTime>, Refusal> {
        now::is_used(job).then(|| now::local(job, self.started)).transpose().map_err(|zone| {
            let message = format!("The step cannot see the time zone {}.", text::quote(zone));
            Refusal::new(Code::SandboxUnavailable, message, "Ask the operator to install tzdata.")
        })
    }

    /// What `{service:NAME}` stands for.
    fn service_url(&self, reach: &Reach, slot: &str) -> Option<String> {
        let name = slot.strip_prefix(SERVICE_SLOT)?;
        let number = reach.services.iter().position(|service| service == name)?;
        self.services.get(number).copied().map(url)
    }

    /// The variables of a step that reaches outside, which no job can override.
    fn for_outside(&self, reach: &Reach) -> Result<BTreeMap<String, String>, Refusal> {
        let mut env = BTreeMap::new();
        if reach.is_outside() {
            env.insert("WRIT_IDEMPOTENCY_KEY".to_owned(), self.idempotency_key.clone());
        }
        if !reach.secrets.is_empty() {
            // Programs read settings from their home, and a job can put files of its own at any path that it can name.
            env.insert("HOME".to_owned(), format!("/tmp/{}", writ_ipc::random::id('h')));
        }
        for (variable, name) in &reach.secrets {
            let Some(secret) = self.secrets.get(name) else {
                let message = format!("The secret {} was not released.", text::quote(name));
                return Err(Refusal::new(Code::SecretUnavailable, message, "Try again."));
            };
            env.insert(variable.clone(), secret.expose().to_owned());
        }
        // Nothing is exempt from the proxy, not even loopback: it tells the sandbox's from the machine's.
        if let Some(port) = self.proxy {
            env.extend(PROXY_VARIABLES.map(|name| (name.to_owned(), url(port))));
            env.insert("NODE_USE_ENV_PROXY".to_owned(), "1".to_owned());
        }
        Ok(env)
    }
}

fn url(port: u16) -> String {
    format!("http://127.0.0.1:{port}")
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
