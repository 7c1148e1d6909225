//! A small addition to a job's grant. Approving it signs a whole new grant, which names the one that it amends.

use crate::job::{Job, Limits, SHELL, Step, Target};
use crate::params::Values;
use crate::receipt::{Discarded, Ran};
use crate::rules::{self, Fault};
use crate::{Code, jobfile, text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::collections::BTreeMap;

/// The most paths, and apart from them the most hosts, that writ suggests by itself; and the bytes of each.
const MAX_SUGGESTED: usize = 5;
const SUGGESTED_BYTES: usize = 200;

/// The parameters by which a built-in step names the files that it changes.
pub const PATH_PARAMS: [&str; 3] = ["path", "from", "to"];

/// As an agent or an operator wrote it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Amendment {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub write: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub net: Vec<String>,
    /// The step or check that `net` and `write` are for. By default it is the shell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<String>,
    /// `[steps.NAME]` tables, as in a job file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steps: Option<String>,
    /// New values, as under a job file's `[limits]`.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub limits: Map<String, Value>,
    /// How much longer the grant is to last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<String>,
}

/// An amendment that has been read. Its tools, programs and users have yet to be looked up.
#[derive(Clone, Debug)]
pub struct Additions {
    pub write: Vec<String>,
    pub net: Vec<String>,
    pub step: Option<String>,
    pub tools: Vec<String>,
    pub steps: BTreeMap<String, Step>,
    pub limits: Limits,
    /// Seconds.
    pub longer: u64,
}

impl Amendment {
    pub fn is_empty(&self) -> bool {
        *self == Self { step: self.step.clone(), ..Self::default() }
    }

    /// Reads it as an addition to `job`. This looks at no file, so its faults may go to the agent.
    pub fn read(&self, job: &Job) -> Result<Additions, Vec<Fault>> {
        let mut faults = Vec::new();
        let mut fault = |key: &str, cause: String, fix: &str| faults.push(Fault::new(key, cause, fix));
        let step = self.step.clone().or_else(|| job.shell.then(|| SHELL.to_owned()));
        let names = || job.actions().map(|(name, _)| name);
        match &step {
            Some(step) if names().all(|name| name != step) => {
                let cause = format!("The job has no step or check {}.", text::quote(step));
                fault("step", cause, &text::choices(step, names()));
            }
            None if !self.net.is_empty() => {
                fault("step", "The job has no shell.".into(), "Name the step or check that needs `net`.");
            }
            _ => {}
        }
        if !self.write.is_empty() && job.workspace.is_none() {
            fault("write", "The job has no workspace.".into(), "Propose another job.");
        }
        for tool in self.tools.iter().filter(|tool| !tool.starts_with(['/', '~'])) {
            fault(
                "tools",
                format!("{} is not absolute.", text::quote(tool)),
                "Give the whole path, from `/`.",
            );
        }
        let longer = self.expires.as_deref().map_or(Ok(0), jobfile::duration).unwrap_or_else(|fix| {
            fault("expires", "It is not a span of time.".into(), &fix);
            0
        });
        let steps = jobfile::further_steps(self.steps.as_deref().unwrap_or_default(), job);
        let limits = jobfile::raised_limits(&self.limits, job.limits);
        match (steps, limits) {
            (Ok(steps), Ok(limits)) if faults.is_empty() => Ok(Additions {
                write: self.write.iter().map(|pattern| jobfile::path_pattern(pattern)).collect(),
                net: self.net.clone(),
                step,
                tools: self.tools.clone(),
                steps,
                limits,
                longer,
            }),
            (steps, limits) => {
                Err([faults, steps.err().unwrap_or_default(), limits.err().unwrap_or_default()].concat())
            }
        }
    }

    /// What would have let a run keep its changes and reach its hosts. A pin or a hidden file is no such case.
    pub fn curing(target: &Target, params: &Values, ran: &Ran) -> Self {
        let mut cure = Self::default();
        if matches!(target, Target::Step(_)) {
            let outside = ran.discarded.iter().filter(|discard| discard.reason == Discarded::OUTSIDE_WRITE);
            cure.suggest_writes(outside.map(|discard| discard.path.as_str()));
        }
        let is_outside_write = |why: &crate::Refusal| {
            why.code == Code::PathDenied && why.message.contains(Discarded::OUTSIDE_WRITE)
        };
        if let Some(why) = ran.problem.as_ref().filter(|why| is_outside_write(why)) {
            let paths = PATH_PARAMS.iter().filter_map(|name| params.get(*name)?.as_str());
            cure.suggest_writes(paths.filter(|path| why.message.contains(path)));
        }
        let hosts = ran.network.iter().filter_map(|destination| {
            destination.allow_with.as_ref()?.strip_prefix("net = [\"")?.strip_suffix("\"]")
        });
        suggest(&mut cure.net, hosts.map(str::to_owned));
        let is_builtin = crate::builtin::Builtin::named(target.name()).is_some();
        cure.step = (!cure.is_empty() && !is_builtin).then(|| target.name().to_owned());
        cure
    }

    pub fn suggest_writes<'a>(&mut self, paths: impl Iterator<Item = &'a str>) {
        // A backslash stands for bytes that no pattern can name.
        suggest(&mut self.write, paths.filter(|path| !path.contains('\\')).map(rules::literal));
    }

    /// Joins a later cure to this one. An amendment has hosts for one step only, so the later step's stay.
    pub fn join(&mut self, later: Self) {
        if later.step.is_some() && later.step != self.step && (self.net.is_empty() || !later.net.is_empty()) {
            self.step = later.step;
            self.net.clear();
        }
        suggest(&mut self.write, later.write.into_iter());
        suggest(&mut self.net, later.net.into_iter());
        suggest(&mut self.tools, later.tools.into_iter());
    }
}

fn suggest(list: &mut Vec<String>, more: impl Iterator<Item = String>) {
    add(list, more.filter(|item| item.len() <= SUGGESTED_BYTES));
    list.truncate(MAX_SUGGESTED);
}

fn add(list: &mut Vec<String>, more: impl IntoIterator<Item = String>) {
    for item in more {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}

impl Additions {
    /// `job` with these. `write` goes to the named step, and unless that has a list of its own, to the job's list and
    /// to each step that shares it.
    pub fn added_to(self, job: &Job) -> Job {
        let mut new = Job { limits: self.limits, ..job.clone() };
        new.lifetime = job.lifetime.saturating_add(self.longer).min(rules::MAX_LIFETIME);
        new.steps.extend(self.steps);
        add(&mut new.tools, self.tools);
        let name = self.step.unwrap_or_default();
        if let Some(workspace) = &mut new.workspace {
            let shared = workspace.write.clone();
            let is_for_one = name != SHELL && new.steps.get(&name).is_some_and(|step| step.write != shared);
            for (step_name, step) in &mut new.steps {
                let never_writes =
                    step.mcp.is_some() && (step.read_only || step.action.work.command().is_none());
                if !never_writes && (*step_name == name || (!is_for_one && step.write == shared)) {
                    add(&mut step.write, self.write.clone());
                }
            }
            if !is_for_one {
                add(&mut workspace.write, self.write);
            }
        }
        // A server has one network for all its tools.
        let server = job.steps.get(&name).and_then(Step::server);
        for step in new.steps.values_mut().filter(|step| server.is_some() && step.server() == server) {
            add(&mut step.action.reach.net, self.net.clone());
        }
        let step = new.steps.get_mut(&name).map(|step| &mut step.action);
        if let Some(action) = step.or(new.checks.get_mut(&name).map(|check| &mut check.action)) {
            add(&mut action.reach.net, self.net);
        }
        new
    }
}

impl Job {
    /// Whether a shell that was built for this job is, but for `write` and `net`, the one that `other` would get.
    pub fn has_same_shell(&self, other: &Self) -> bool {
        let walls = |job: &Self| {
            let mut job = Self { lifetime: 0, amends: None, review: false, ..job.clone() };
            job.steps.retain(|name, _| name == SHELL);
            job.checks.clear();
            for shell in job.steps.values_mut() {
                (shell.write, shell.action.reach.net) = Default::default();
            }
            if let Some(workspace) = &mut job.workspace {
                workspace.write.clear();
            }
            let Limits { memory, processes, disk, .. } = job.limits;
            Self { limits: Limits { memory, processes, disk, ..Limits::default() }, ..job }
        };
        walls(self) == walls(other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn job() -> Job {
        let file = "id = 'j'\nworkspace = '/w'\nwrite = ['src/**']\nchecks.c.run = ['x']\n\
            steps.heir.run = ['x']\nsteps.own = { run = ['x'], write = ['out'] }\n[shell]";
        jobfile::parse(file.as_bytes()).unwrap().job
    }

    fn amended(asked: Value) -> Result<Job, String> {
        let additions = serde_json::from_value::<Amendment>(asked).unwrap().read(&job());
        Ok(additions.map_err(|faults| format!("{faults:?}"))?.added_to(&job()))
    }

    #[test]
    fn write_reaches_the_steps_that_share_the_jobs_list_or_else_one() {
        let gained = |asked| {
            let job = amended(asked).unwrap();
            let lists = [&job.workspace.unwrap().write, &job.steps["heir"].write, &job.steps["own"].write];
            lists.map(|list| list.contains(&"docs/**".to_owned()))
        };
        assert_eq!(gained(json!({ "write": ["docs/**"] })), [true, true, false]);
        assert_eq!(gained(json!({ "write": ["docs/**"], "step": "own" })), [false, false, true]);
    }

    #[test]
    fn it_can_only_add() {
        for (asked, words) in [
            (json!({ "steps": "[steps.own]\nrun = ['y']" }), "has that step already"),
            (json!({ "steps": "[checks.c]\nrun = ['true']" }), "checks"),
            (json!({ "steps": "pin = []" }), "pin"),
            (json!({ "steps": "steps.new = { run = ['true'], required = true }" }), "counts as done"),
            (json!({ "limits": { "memory": "1MiB" } }), "only raise"),
            (json!({ "limits": { "memory": ["x"] } }), "memory"),
            (json!({ "limits": { "a\n[steps.x]": 1 } }), "limits"),
            (json!({ "net": ["a:1"], "step": "hair" }), "heir"),
            (json!({ "tools": ["bin"] }), "not absolute"),
            (json!({ "expires": "soon" }), "expires"),
        ] {
            let faults = amended(asked).unwrap_err();
            assert!(faults.contains(words), "{faults}");
        }
    }

    #[test]
    fn a_shell_is_the_same_unless_its_walls_change() {
        let keeps = |asked| amended(asked).unwrap().has_same_shell(&job());
        let new_step = "[steps.new]\nrun = ['y']";
        assert!(keeps(json!({ "write": ["a"], "net": ["a:1"], "steps": new_step, "expires": "1h" })));
        assert!(keeps(json!({ "limits": { "attempts": 9, "output": "1GiB" } })));
        assert!(!keeps(json!({ "tools": ["/opt/x"] })) && !keeps(json!({ "limits": { "memory": "9GiB" } })));
    }
}
