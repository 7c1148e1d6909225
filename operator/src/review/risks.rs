//! The powers in a job that deserve a second look, gravest first.

use crate::words::{list, word};
use std::collections::{BTreeMap, BTreeSet};
use writ_protocol::job::{Action, Job, Step, Work};
use writ_protocol::params::{self, Piece};
use writ_protocol::rules::{GIT_CONTROLS, below, spells_out};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Root,
    System,
    Sockets,
    Secrets,
    Network,
    Tools,
    Writes,
    Reads,
    Commands,
    Unattended,
    Proof,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Root => "runs as root",
            Self::System => "runs on the machine",
            Self::Sockets => "sockets",
            Self::Secrets => "secrets",
            Self::Network => "network",
            Self::Tools => "a server's tools",
            Self::Writes => "sensitive writes",
            Self::Reads => "sensitive reads",
            Self::Commands => "free commands",
            Self::Unattended => "runs unattended",
            Self::Proof => "no proof",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Risk {
    pub kind: Kind,
    pub words: String,
}

const SHELL_GIVES_UP: &str = "shell: the agent can run any command inside these walls, on all that is not hidden, and leave it \
    running. None is held for you, and one may happen twice: use a named step for what must not.";

/// Where programs keep the keys to other things.
const KEY_STORES: [&str; 9] =
    [".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".netrc", ".password-store", ".git-credentials"];

pub fn of(job: &Job) -> Vec<Risk> {
    let mut risks = Vec::new();
    let mut add = |kind, words| risks.push(Risk { kind, words });
    system(job, &mut add);
    for (name, action) in reaching(job) {
        reach(job, name, action, &mut add);
    }
    tools(job, &mut add);
    network(job, &mut add);
    writes(job, &mut add);
    saved(job, &mut add);
    for path in job.trees().filter(|tree| is_private(job, tree)) {
        add(
            Kind::Reads,
            format!("The agent can read {}, which may hold keys and private files.", word(path)),
        );
    }
    if job.shell {
        add(Kind::Commands, SHELL_GIVES_UP.to_owned());
    }
    for (name, step) in job.steps.iter().filter(|(name, _)| !super::is_the_shell(job, name)) {
        commands(name, step, &mut add);
    }
    let reaches_the_machine = |action: &Action| action.reach.system || !action.reach.sockets.is_empty();
    if job.draft && job.actions().any(|(_, action)| reaches_the_machine(action)) {
        add(Kind::System, "A service of the machine reads the real files, not the draft.".to_owned());
    }
    if let Some(schedule) = job.schedule.as_ref().filter(|schedule| !schedule.steps.is_empty()) {
        add(
            Kind::Unattended,
            format!("writ runs {} on a schedule, with nobody watching.", list(&schedule.steps)),
        );
    }
    if super::proof(job).is_empty() {
        let result = if job.draft {
            "its draft lands only when you accept it"
        } else {
            "the job can never be proven done"
        };
        add(Kind::Proof, format!("There is no required check or step, so {result}."));
    }
    risks.sort_by_key(|risk| risk.kind);
    risks
}

/// Each step and check by its name, and each server once.
fn reaching(job: &Job) -> Vec<(&str, &Action)> {
    let server = |name| job.steps.get(name).and_then(Step::server);
    let mut all: Vec<_> =
        job.actions().map(|(name, action)| (server(name).unwrap_or(name), action)).collect();
    all.dedup_by(|(one, ours), (other, theirs)| {
        one == other && ours.reach == theirs.reach && ours.work == theirs.work
    });
    all
}

fn tools(job: &Job, add: &mut impl FnMut(Kind, String)) {
    for (server, tools) in job.servers() {
        if tools.iter().any(|(_, step)| !step.action.reach.secrets.is_empty()) {
            add(
                Kind::Secrets,
                format!(
                    "{server}: the agent chooses its tools' arguments, so grant none that can reveal its secret."
                ),
            );
        }
        let free: Vec<_> =
            tools.iter().filter(|(_, step)| !step.hold && !step.read_only).map(|(name, _)| *name).collect();
        if !free.is_empty() {
            let free = free.join(", ");
            add(
                Kind::Tools,
                format!(
                    "{server}: the agent calls {free} unasked. Of what they do, only changes to the workspace can be undone."
                ),
            );
        }
    }
}

fn system(job: &Job, add: &mut impl FnMut(Kind, String)) {
    let mut by_user: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for (name, action) in job.actions().filter(|(_, action)| action.reach.system) {
        let user = action.reach.user.as_ref().map(|user| (user.uid, word(&user.name)));
        by_user.entry(user).or_default().push(name);
    }
    for (who, names) in by_user {
        let (kind, who) = match who {
            Some((0, _)) => (Kind::Root, "ROOT".to_owned()),
            Some((_, name)) => (Kind::System, name),
            None => (Kind::System, "the job's own uid".to_owned()),
        };
        let given_up = "What it has other programs do is outside the sandbox: not limited to the grant, not in the \
            diff or the receipt, and not undone. It may reach any host, and any secret that its user can.";
        let names = names.join(", ");
        add(kind, format!("{names}: as {who}, with this machine's processes, network and /run. {given_up}"));
    }
}

fn reach(job: &Job, name: &str, action: &Action, add: &mut impl FnMut(Kind, String)) {
    let reach = &action.reach;
    if !reach.sockets.is_empty() {
        let given_up = "What the program behind a socket does is outside the sandbox: not limited to the grant, \
            not in the diff, and not undone.";
        add(Kind::Sockets, format!("{name}: talks to {}. {given_up}", list(&reach.sockets)));
    }
    if !reach.secrets.is_empty() {
        add(
            Kind::Secrets,
            format!("{name}: its program is given the secret {}.", list(reach.secrets.values())),
        );
    }
    if let Some(key) = &reach.ssh {
        let powers = "It can do there all that the key may, and can sign commits with it.";
        add(
            Kind::Secrets,
            format!("{name}: logs in with the ssh key {key}, at the hosts that this is bound to. {powers}"),
        );
    }
    for service in reach.services.iter().filter_map(|service| job.services.get(service)) {
        let is_server = matches!(action.work, Work::Http(_))
            && job.steps.values().any(|step| step.mcp.is_some() && std::ptr::eq(&step.action, action));
        let allowed =
            if is_server { "the granted tools".to_owned() } else { super::patterns(&service.allow) };
        let url = word(&service.url);
        let trust = if service.ca.is_some() { ", trusting the job's own certificates" } else { "" };
        match &service.secret {
            Some(secret) => {
                add(Kind::Secrets, format!("{name}: uses the secret {secret} at {url} for {allowed}{trust}."))
            }
            None => add(Kind::Network, format!("{name}: reaches {url} for {allowed}{trust}.")),
        }
    }
}

fn network(job: &Job, add: &mut impl FnMut(Kind, String)) {
    let mut by_hosts: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for (name, action) in reaching(job).into_iter().filter(|(_, action)| !action.reach.net.is_empty()) {
        by_hosts.entry(list(&action.reach.net)).or_default().push(name);
    }
    for (hosts, names) in by_hosts {
        let names = names.join(", ");
        add(Kind::Network, format!("{names}: reaches {hosts}, and can send there all that it can read."));
    }
}

fn writes(job: &Job, add: &mut impl FnMut(Kind, String)) {
    let Some(workspace) = &job.workspace else { return };
    let root = &workspace.root.path;
    let all: BTreeSet<_> =
        workspace.write.iter().chain(job.steps.values().flat_map(|step| &step.write)).collect();
    let (code, rest): (Vec<_>, Vec<_>) =
        all.iter().copied().partition(|pattern| git_controls(pattern).next().is_some());
    let history: Vec<_> = rest.into_iter().filter(|pattern| spells_out(pattern, ".git")).collect();
    if !code.is_empty() {
        add(
            Kind::Writes,
            format!("It may change {}, and so run its own code when you next use git.", list(code)),
        );
    }
    if !history.is_empty() {
        add(Kind::Writes, format!("It may change git's history and branches: {}.", list(history)));
    }
    let open_to_new_files = workspace.pin_existing_patterns();
    if !all.is_empty() && !open_to_new_files.is_empty() {
        let places = list(open_to_new_files);
        add(
            Kind::Writes,
            format!("A new file in {places} can change how the pinned ones run. Read each in the diff."),
        );
    }
    if let Some(source) = &job.source
        && let Some(source) = below(source, root)
        && all.iter().any(|pattern| spells_out(pattern, source.rsplit('/').next().unwrap_or(source)))
    {
        add(
            Kind::Writes,
            format!("It may change its own job file, {}, which you might sign again.", word(source)),
        );
    }
    let configures = ["/usr", "/boot"].iter().any(|directory| below(root, directory).is_some());
    if !all.is_empty() && (configures || is_private(job, root)) {
        add(
            Kind::Writes,
            format!("It may change files in {}, which programs outside the sandbox obey.", word(root)),
        );
    } else if all.iter().any(|pattern| *pattern == "**") {
        add(
            Kind::Writes,
            "It may change any file that is not pinned or hidden, build scripts too.".to_owned(),
        );
    }
}

fn saved(job: &Job, add: &mut impl FnMut(Kind, String)) {
    let saved = job.saved_with_secrets();
    if !saved.is_empty() {
        let readers =
            job.actions().filter(|(_, action)| action.work.command().is_some()).map(|(name, _)| name);
        add(
            Kind::Secrets,
            format!(
                "A program with a secret saves {}, unscrubbed. The file steps cannot read that; {} can.",
                list(&saved),
                readers.collect::<Vec<_>>().join(", ")
            ),
        );
    }
    for (name, step) in job.steps.iter().filter(|(_, step)| step.irreversible && !step.write.is_empty()) {
        add(Kind::Writes, format!("{name}: its changes to {} cannot be undone.", list(&step.write)));
    }
}

/// The places that `pattern` spells out from which git takes code to run.
pub fn git_controls(pattern: &str) -> impl Iterator<Item = &'static str> {
    let in_git_directory: &[&str] = if spells_out(pattern, ".git") { &GIT_CONTROLS } else { &[] };
    in_git_directory.iter().copied().chain([".husky", ".githooks"]).filter(|name| spells_out(pattern, name))
}

fn is_private(job: &Job, path: &str) -> bool {
    let home =
        matches!(path.split('/').collect::<Vec<_>>()[..], ["", "home"] | ["", "home", _] | ["", "root"]);
    home || below(&job.home, path).is_some()
        || ["/etc", "/run", "/var/lib", "/var/log"].iter().any(|directory| below(path, directory).is_some())
        || path.ends_with("/.config")
        || path.split('/').any(|part| KEY_STORES.contains(&part))
}

/// A parameter that a program would read as code or as an option.
fn commands(name: &str, step: &Step, add: &mut impl FnMut(Kind, String)) {
    let Work::Run(command) = &step.action.work else { return };
    let is_text = |name: &str| {
        step.params
            .get(name)
            .is_some_and(|param| matches!(param.kind, params::Kind::String { .. } | params::Kind::Path))
    };
    let program = command.program.rsplit('/').next().unwrap_or_default();
    let family = program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    if ["sh", "bash", "dash", "zsh", "python", "node", "perl", "ruby"].contains(&family) {
        let takes_code =
            |flag: &str| flag.starts_with('-') && !flag.starts_with("--") && flag.ends_with(['c', 'e']);
        let scripts = command.args.windows(2).filter(|pair| takes_code(&pair[0]));
        for piece in scripts.flat_map(|pair| params::pieces(&pair[1], is_text)) {
            if let Piece::Slot(param) = piece {
                add(
                    Kind::Commands,
                    format!(
                        "{name}: {{{param}}} becomes part of a script, so the agent can write code there."
                    ),
                );
            }
        }
    }
    for (param, _) in step.params.iter().filter(|(name, param)| param.allow_dash && is_text(name)) {
        add(Kind::Commands, format!("{name}: {{{param}}} lets the agent pass options to {}.", word(program)));
    }
}
