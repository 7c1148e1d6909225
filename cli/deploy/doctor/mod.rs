//! `writ doctor`. Each module observes one part of the machine, and judges it with pure functions.

pub mod access;
mod agents;
mod filesystems;
pub mod finding;
mod grants;
mod hosts;
pub mod kernel;
mod page;
mod state;

use super::{accounts, system};
use crate::context::Context;
use crate::progress::while_waiting;
use access::Person;
use anyhow::Result;
use filesystems::Filesystem;
use finding::Finding;
use kernel::Kernel;
use std::process::ExitCode;
use writ_ipc::Layout;
use writ_protocol::instance::{Instance, SINGLE_USER_WARNING};

pub fn run(context: &Context, agent: Option<&str>) -> Result<ExitCode> {
    let findings = examine(context, agent.map(accounts::find).transpose()?);
    let problems = findings.iter().filter(|finding| finding.is_problem()).count();
    context.show(&serde_json::json!({ "ok": problems == 0, "findings": findings }), || {
        let verdict = match problems {
            0 => "Nothing needs attention.".to_owned(),
            1 => "1 problem needs attention.".to_owned(),
            _ => format!("{problems} problems need attention."),
        };
        format!("{}\n{verdict}", findings.iter().map(|finding| finding.words() + "\n").collect::<String>())
    })?;
    Ok(if problems == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Whether this machine can run steps at all.
pub fn examine_machine(layout: &Layout, kernel: &Kernel, single_user: Option<bool>) -> Vec<Finding> {
    let mut findings = kernel.judge(single_user);
    let is_single_user = single_user.unwrap_or(!rustix::process::geteuid().is_root());
    let linux = (!is_single_user).then(|| kernel::version(&kernel.release));
    findings.extend(
        Filesystem::observe(layout.root()).map(|filesystem| filesystem.judge_instance(layout.root(), linux)),
    );
    findings
}

/// `prospect` is a user to judge as an agent although the instance may not list it.
pub fn examine(context: &Context, prospect: Option<Person>) -> Vec<Finding> {
    let (layout, kernel) = (&context.layout, Kernel::observe());
    let instance = layout.instance();
    let mut findings = examine_machine(layout, &kernel, instance.as_ref().ok().map(Instance::is_single_user));
    let instance = match instance {
        Ok(instance) => instance,
        Err(refusal) => {
            let never_installed = system::is_installed_instance(layout) && !layout.instance_file().exists();
            let report = if never_installed { Finding::note } else { Finding::problem };
            let restore = "Restore instance.json from a backup, or use the writ that wrote it.".to_owned();
            let remedy = if layout.instance_file().exists() { restore } else { refusal.next };
            findings.push(report("instance", refusal.message, remedy));
            findings.extend(prospect.iter().flat_map(examine_agent));
            return findings;
        }
    };
    findings.extend(state::examine_files(layout, &instance));
    findings.extend(state::examine_services(layout));
    findings.extend(state::examine_notifier(context));
    findings.extend(page::examine(layout, &instance));
    findings.extend(instance.agents.iter().flat_map(|agent| hosts::examine(layout, agent)));
    if instance.is_single_user() {
        let remedy = "For real work: sudo writ install --agent USER";
        findings.push(Finding::note("separation", SINGLE_USER_WARNING, remedy));
        return findings;
    }

    let mut people: Vec<_> = instance.agents.iter().map(|agent| Person::with_uid(agent.uid)).collect();
    people.extend(prospect.filter(|person| instance.agent(person.uid).is_none()));
    findings.extend(state::judge_workers(&instance, &accounts::taken()));
    findings.extend(people.iter().flat_map(examine_agent));
    let root_is_agent = people.iter().any(|person| person.uid == 0);
    people.retain(|person| person.uid != 0);
    // No owner or mode keeps root out, so there is nothing to mend for it, and nothing to call safe.
    findings.extend(
        examine_executable(layout, &people).filter(|finding| !root_is_agent || finding.remedy.is_some()),
    );
    findings.extend(people.iter().filter_map(|agent| examine_place(layout, agent)));
    findings.extend(while_waiting("Looking over the grants", || grants::examine(context, &kernel.release)));
    findings
}

fn examine_agent(agent: &Person) -> Vec<Finding> {
    if agent.uid == 0 {
        let message = "root is an agent, and so can approve its own jobs and change any file";
        return vec![Finding::problem("separation", message, "Run the agent as another user: --agent USER.")];
    }
    let mut findings = vec![agents::Sudo::observe(agent).judge(&agent.name)];
    findings.extend(agents::judge_groups(&agent.name, &agents::group_names(agent)));
    findings
}

fn examine_executable(layout: &Layout, people: &[Person]) -> Option<Finding> {
    let installed = system::service_executable().filter(|_| state::is_run_by_systemd(layout));
    let executable = installed.clone().or_else(|| std::env::current_exe().ok())?;
    let fault = people.iter().find_map(|agent| agents::examine_executable(agent, &executable));
    let fault = fault.or_else(|| {
        let installed = installed?;
        let shadowed = people.iter().find_map(|agent| agents::examine_search_path(agent, &installed));
        shadowed.or_else(|| state::examine_executable(&installed))
    });
    fault.or_else(|| Some(Finding::ok("executable", format!("no agent can change {}", executable.display()))))
}

fn examine_place(layout: &Layout, agent: &Person) -> Option<Finding> {
    let way = access::way_to_change(agent, layout.root()).ok()??;
    let message =
        format!("{} can put an instance of its own in place of {}", agent.name, layout.root().display());
    Some(Finding::problem("state", message, agents::close(&way)))
}
