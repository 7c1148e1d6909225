//! Granting less than was proposed. Each change is refused unless it is certain to allow no more.

use crate::resolve::{git, pins, workspace};
use crate::review::git_controls;
use anyhow::{Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::Path;
use writ_protocol::amendment::Additions;
use writ_protocol::job::{Job, Rate, SHELL, Step, Work};
use writ_protocol::params::{self, Kind, Param};
use writ_protocol::text::{self, quote};
use writ_protocol::{jobfile, rules};
use writ_workspace::hooks::{GuardedPath, Role};

/// What an operator takes away from a proposal. Refusals call each field by its option in `writ approve`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Narrowing {
    /// A shorter lifetime, in seconds.
    pub expires: Option<u64>,
    /// The only steps to keep. If it is empty, all are kept.
    pub steps: Vec<String>,
    /// Steps to take out.
    pub without: Vec<String>,
    /// The only patterns that may be changed. If it is empty, they stay as proposed.
    pub write: Vec<String>,
    pub no_write: bool,
    /// Further patterns to hide.
    pub hide: Vec<String>,
    /// A parameter, as `STEP.NAME` or `NAME`, with one value to allow. A parameter may come several times.
    pub param: Vec<(String, String)>,
    /// A step with its slower rate, such as `1/1h`.
    pub rate: Vec<(String, String)>,
    /// Steps that must wait for approval each time.
    pub hold: Vec<String>,
    /// Whether a person must accept the result.
    pub review: bool,
    /// Of a request, the only hosts and the only tools to keep. If a list is empty, all are kept.
    pub net: Vec<String>,
    pub tools: Vec<String>,
    /// The parts of a request to leave out: `net`, `tools`, `limits` or `expires`.
    pub drop: Vec<String>,
}

impl Narrowing {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn apply(&self, job: Job) -> Result<Job> {
        let is_for_a_request = !(self.net.is_empty() && self.tools.is_empty() && self.drop.is_empty());
        ensure!(!is_for_a_request, "--net, --tool and --drop narrow a request, and not a proposal");
        self.narrow(job)
    }

    /// Narrows only what a request adds to `signed`. Also gives that job, with any further `hide` and `review`.
    pub fn apply_to_additions(&self, mut additions: Additions, signed: &Job) -> Result<(Additions, Job)> {
        let drops = |part: &str| self.drop.iter().any(|dropped| dropped == part);
        for (option, kept, asked) in
            [("net", &self.net, &mut additions.net), ("tools", &self.tools, &mut additions.tools)]
        {
            if let Some(other) = kept.iter().find(|item| !asked.contains(item)) {
                bail!(
                    "{} was not requested. {}",
                    quote(other),
                    text::choices(other, asked.iter().map(String::as_str))
                );
            }
            asked.retain(|item| !drops(option) && (kept.is_empty() || kept.contains(item)));
        }
        if drops("limits") {
            additions.limits = signed.limits;
        }

        // The additions are narrowed as if they were a job of their own.
        let lifetime = if drops("expires") { 0 } else { additions.longer };
        let mut added = Job { lifetime, steps: additions.steps, ..signed.clone() };
        if let Some(workspace) = &mut added.workspace {
            workspace.write.clone_from(&additions.write);
        }
        let Job { lifetime, steps, workspace, review, .. } = self.narrow(added)?;
        let mut base = Job { review, ..signed.clone() };
        if let Some((base, narrowed)) = base.workspace.as_mut().zip(workspace) {
            (base.hide, additions.write) = (narrowed.hide, narrowed.write);
        }
        Ok((Additions { longer: lifetime, steps, ..additions }, base))
    }

    fn narrow(&self, mut job: Job) -> Result<Job> {
        if let Some(lifetime) = self.expires {
            ensure!(
                lifetime <= job.lifetime,
                "--expires can only shorten the {} proposed",
                text::duration(job.lifetime)
            );
            job.lifetime = lifetime;
        }
        self.drop_steps(&mut job)?;
        self.narrow_paths(&mut job)?;
        self.narrow_params(&mut job)?;
        for (name, rate) in &self.rate {
            let step = step(&mut job, name)?;
            let rate = jobfile::rate(rate).map_err(|fix| anyhow!("--rate: {fix}"))?;
            ensure!(
                step.rate.is_none_or(|old| is_slower(rate, old)),
                "--rate would let {} run more often than proposed",
                quote(name)
            );
            step.rate = Some(rate);
        }
        for name in &self.hold {
            step(&mut job, name)?.hold = true;
        }
        job.review |= self.review;
        Ok(job)
    }

    fn drop_steps(&self, job: &mut Job) -> Result<()> {
        for name in self.steps.iter().chain(&self.without) {
            step(job, name)?;
        }
        let is_kept = |name: &String| {
            (self.steps.is_empty() || self.steps.contains(name)) && !self.without.contains(name)
        };
        if let Some((name, _)) = job.steps.iter().find(|(name, step)| step.required && !is_kept(name)) {
            bail!(
                "{} is part of the proof, and the job would be easier to finish without it; keep it, or reject the proposal",
                quote(name)
            );
        }
        let before = job.steps.len();
        job.steps.retain(|name, _| is_kept(name));
        job.shell &= job.steps.contains_key(SHELL);
        if job.steps.len() < before {
            let used: Vec<_> = job.actions().flat_map(|(_, action)| action.reach.services.clone()).collect();
            job.services.retain(|name, _| used.contains(name));
        }
        Ok(())
    }

    fn narrow_paths(&self, job: &mut Job) -> Result<()> {
        let aliases = if self.write.is_empty() { Vec::new() } else { git::guarded(job)? };
        let Some(workspace) = &mut job.workspace else {
            ensure!(
                self.write.is_empty() && self.hide.is_empty(),
                "the job has no workspace, so it has no paths to narrow"
            );
            return Ok(());
        };
        workspace.hide.extend(self.hide.iter().map(|pattern| jobfile::path_pattern(pattern)));
        if self.write.is_empty() && !self.no_write {
            return Ok(());
        }
        let wanted: Vec<_> = self
            .write
            .iter()
            .map(|pattern| workspace::spelt_out(&workspace.root, &jobfile::path_pattern(pattern)))
            .collect();
        let is_within = |inner: &str, outer: &str| is_within(inner, outer, &aliases);
        let mut lists: Vec<_> =
            job.steps.values_mut().map(|step| &mut step.write).chain([&mut workspace.write]).collect();
        for new in &wanted {
            // A name such as `[id]` is not inside its own escaped spelling, and the reason is worth giving.
            let spelt = rules::escape(new, &['[', ']']);
            let proposed = || lists.iter().flat_map(|list| list.iter());
            if !proposed().any(|old| is_within(new, old)) && proposed().any(|old| is_within(&spelt, old)) {
                bail!("--write {} reads its brackets as a wildcard; write {}", quote(new), quote(&spelt));
            }
            let is_proposed = proposed().any(|old| is_within(new, old));
            ensure!(
                is_proposed,
                "--write {} is not clearly inside a proposed pattern; name one of those, or a directory or file under one",
                quote(new)
            );
        }
        for list in &mut lists {
            let narrower = wanted.iter().filter(|new| list.iter().any(|old| is_within(new, old)));
            let kept = list
                .iter()
                .filter(|old| !wanted.contains(old) && wanted.iter().any(|new| is_within(old, new)));
            **list = narrower.chain(kept).cloned().collect();
        }
        Ok(())
    }

    fn narrow_params(&self, job: &mut Job) -> Result<()> {
        let mut allowed: BTreeMap<_, Vec<&str>> = BTreeMap::new();
        for (key, value) in &self.param {
            allowed.entry(key).or_default().push(value);
        }
        let root = job.workspace.as_ref().map(|workspace| workspace.root.path.clone());
        let mut all = Vec::new();
        for (step_name, step) in &job.steps {
            for name in step.params.keys() {
                all.push((format!("{step_name}.{name}"), step_name.clone(), name.clone()));
            }
        }
        for (key, values) in allowed {
            let named: Vec<_> = all.iter().filter(|(full, _, name)| full == key || name == key).collect();
            if named.is_empty() {
                let known = text::choices(key, all.iter().map(|(full, ..)| full.as_str()));
                bail!("there is no parameter {}. {known}", quote(key));
            }
            for (full, step_name, name) in named {
                let step = step(job, step_name)?;
                let keeps_type = matches!(step.action.work, Work::Http(_));
                let starts_elsewhere = step.action.cwd.is_some() || !step.action.reach.secrets.is_empty();
                let Some(param) = step.params.get_mut(name) else { continue };
                let needs_whole_path = starts_elsewhere && param.kind == Kind::Path;
                param.kind = only(param, &values, root.as_deref(), keeps_type)
                    .map_err(|why| anyhow!("--param {full}: {why}"))?;
                // An enum's value is passed as it is, so it must name the same file from any directory.
                if needs_whole_path
                    && let Some(base) = &root
                    && let Kind::Enum { values } = &mut param.kind
                {
                    for value in values {
                        *value = format!("{base}/{value}");
                    }
                }
                param.default = param
                    .default
                    .take()
                    .filter(|default| param.kind.accept(default, root.as_deref()).is_some());
            }
        }
        Ok(())
    }
}

fn step<'a>(job: &'a mut Job, name: &str) -> Result<&'a mut Step> {
    let known = text::choices(name, job.steps.keys().map(String::as_str));
    job.steps.get_mut(name).ok_or_else(|| anyhow!("the job has no step {}. {known}", quote(name)))
}

/// Whether `new` allows no more than `old` in any of `old`'s periods.
fn is_slower(new: Rate, old: Rate) -> bool {
    new.per > 0 && new.count.saturating_mul(old.per.div_ceil(new.per)) <= old.count
}

/// Whether `outer` is certain to allow all that `inner` does.
fn is_within(inner: &str, outer: &str, git_aliases: &[GuardedPath]) -> bool {
    let is_new = |part: &&str| rules::parts(outer).all(|known| known != *part);
    let unlocks = rules::parts(inner).filter(is_new).any(|part| is_guarded(part, inner, git_aliases));
    let fixed = rules::fixed_start(inner);
    let goes_deeper = rules::literal_path(inner).is_none();
    let outer_directory = outer.strip_suffix("/**").and_then(rules::literal_path);
    let is_under = !fixed.is_empty()
        && (pins::matches(&[outer.to_owned()], &fixed)
            || (goes_deeper && outer_directory.as_ref() == Some(&fixed)));
    !unlocks && (inner == outer || outer == "**" || is_under)
}

/// Whether `pattern`, by spelling out `part`, unlocks what a wildcard does not.
fn is_guarded(part: &str, pattern: &str, git_aliases: &[GuardedPath]) -> bool {
    let fixed = rules::fixed_start(pattern);
    let is_alias = |GuardedPath { path, role }: &GuardedPath| {
        let is_named = path.file_name().is_some_and(|name| rules::literal(&name.to_string_lossy()) == part);
        let is_match = match role {
            Role::Matching { suffix, .. } => part.ends_with(suffix.rsplit('/').next().unwrap_or_default()),
            _ => false,
        };
        (is_named || is_match) && (path.starts_with(&fixed) || Path::new(&fixed).starts_with(path))
    };
    git_controls(pattern).chain([".git"]).any(|name| part.eq_ignore_ascii_case(name))
        || (part == "HEAD" && !pattern.starts_with(".git/"))
        || git_aliases.iter().any(is_alias)
}

/// The kind that takes just `values`, all of which `param` must take already.
fn only(param: &Param, values: &[&str], workspace: Option<&str>, keeps_type: bool) -> Result<Kind> {
    let accept = |value: &str| {
        let outside = || anyhow!("{} is outside what was proposed: {}", quote(value), param.kind.expected());
        param.kind.accept(&Value::from(value), workspace).ok_or_else(outside)
    };
    match (&param.kind, values) {
        (Kind::Integer { .. }, [range]) => {
            let (min, max) = range.split_once("..").unwrap_or((range, range));
            Ok(Kind::Integer { min: accept(min)?.as_i64(), max: accept(max)?.as_i64() })
        }
        (Kind::Integer { .. }, _) => bail!("give an integer one value, or a range such as 1..5"),
        (Kind::Boolean, _) if keeps_type => bail!("a boolean in a request cannot be narrowed; use --hold"),
        (kind, _) => {
            let values =
                values.iter().map(|value| Ok(params::word(&accept(value)?))).collect::<Result<Vec<_>>>()?;
            // An enum's values may start an option, which the proposed kind's may not.
            let may_dash = param.allow_dash || keeps_type || matches!(kind, Kind::Enum { .. });
            ensure!(
                may_dash || !values.iter().any(|value| value.starts_with('-')),
                "the proposal allows no value that starts with `-`"
            );
            Ok(Kind::Enum { values })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_within_another_only_when_that_is_certain() {
        let inside = [
            ("src/**", "**"),
            ("*.md", "**"),
            ("src/a/**", "src/**"),
            ("src/*.rs", "src/**"),
            ("src/a.rs", "src/*.rs"),
            ("out/a", "out"),
            (".git/refs/**", ".git/**"),
            ("src/hooks/**", "src/**"),
            (".git/HEAD", ".git/**"),
            ("tools/**", "**"),
            ("app/[[]id[]]/api/**", "app/[[]id[]]/**"),
            ("tools/hooks/pre-push", "tools/hooks/**"),
        ];
        let outside = [
            ("**", "src/**"),
            ("src2/**", "src/**"),
            ("src", "src/**"),
            ("src*/a", "src/**"),
            ("src/**", "src/*.rs"),
            ("{src,tests}/a", "src/**"),
            (".git/**", "**"),
            (".husky/**", "**"),
            ("src/{a,.git}/**", "src/**"),
            (".git/hooks/**", ".git/**"),
            (".git/config", ".git/**"),
            (".git/rebase-merge/git-rebase-todo", ".git/**"),
            (".git/**", "{.GIT,*}"),
            ("src/HEAD", "src/**"),
            ("app/[[]id[]]/**", "app/[id]/**"),
            ("app/[id]/**", "app/[[]id[]]/**"),
            ("tools/hooks/**", "tools/**"),
            ("*/hooks/pre-push", "**"),
        ];
        let is_within = |inner, outer| {
            is_within(inner, outer, &[GuardedPath { path: "tools/hooks".into(), role: Role::Control }])
        };
        assert!(inside.iter().all(|(inner, outer)| is_within(inner, outer)));
        for (inner, outer) in outside {
            assert!(!is_within(inner, outer), "{inner} in {outer}");
        }
    }

    #[test]
    fn a_narrowed_path_names_the_same_file_from_the_steps_own_directory() {
        let file = "id = 'j'\nworkspace = '/w'\nsteps.s = { run = ['cat', '{p}'], cwd = 'sub', params.p.type = 'path' }";
        let narrowing = Narrowing { param: vec![("p".into(), "./sub/a".into())], ..Narrowing::default() };
        let job = narrowing.apply(jobfile::parse(file.as_bytes()).unwrap().job).unwrap();
        assert_eq!(job.steps["s"].params["p"].kind, Kind::Enum { values: vec!["/w/sub/a".into()] });
    }

    #[test]
    fn a_rate_is_slower_only_if_no_burst_gets_larger() {
        let slower = |new, old| is_slower(jobfile::rate(new).unwrap(), jobfile::rate(old).unwrap());
        assert!(slower("1/1h", "3/1h") && slower("3/1d", "3/1h") && slower("1/20m", "3/1h"));
        assert!(!slower("4/1d", "3/1h") && !slower("1/19m", "3/1h") && !slower("1/0s", "3/1h"));
    }
}
