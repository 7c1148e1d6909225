//! What a step may reach outside its sandbox, and the checks that a job says so soundly.

mod host;
mod path;
mod request;
mod service;

pub use host::{Endpoint, Host, Hosts, Origin};
pub use path::{Allow, Path, percent_decode};
pub use request::{Request, request};
pub use service::{Address, SECRET_SLOT, belongs_to_connection, credential_header, misleads};

use crate::job::{Action, Job, Work};
use crate::params::{self, Param, Piece};
use crate::rules::Fault;
use crate::{secret, text};
use std::collections::BTreeMap;

/// What precedes a service's name in `{service:NAME}`.
pub const SERVICE_SLOT: &str = "service:";

/// Every fault in a job's hosts, services, `http` actions and use of secrets.
pub fn faults(job: &Job) -> Vec<Fault> {
    let mut faults = Vec::new();
    for (name, service) in &job.services {
        faults.extend(below(format!("services.{name}"), service::faults(service)));
    }
    let none = BTreeMap::new();
    let steps =
        job.steps.iter().map(|(name, step)| ("steps", name, &step.action, &step.params, &step.readback));
    let checks = job.checks.iter().map(|(name, check)| ("checks", name, &check.action, &none, &None));
    for (table, name, action, params, readback) in steps.chain(checks) {
        let run = action.work.command().map(|command| ("run", command));
        let mut args = Vec::new();
        for (key, command) in run.into_iter().chain(readback.iter().map(|command| ("readback", command))) {
            args.extend(command.args.iter().zip(1..).map(|(arg, at)| (format!("{key}[{at}]"), arg.as_str())));
        }
        let mut found = reach_faults(job, action, params);
        found.extend(secret::step_faults(job, action, params, &args));
        let env = action.env.iter().map(|(name, value)| (format!("env.{name}"), value.as_str()));
        found.extend(args.into_iter().chain(env).flat_map(|(key, text)| slot_fault(action, key, text)));
        faults.extend(below(format!("{table}.{name}"), found));
    }
    faults
}

fn below(table: String, faults: Vec<Fault>) -> impl Iterator<Item = Fault> {
    faults.into_iter().map(move |fault| Fault { key: format!("{table}.{}", fault.key), ..fault })
}

fn reach_faults(job: &Job, action: &Action, params: &BTreeMap<String, Param>) -> Vec<Fault> {
    let (reach, mut faults) = (&action.reach, Vec::new());
    for (at, entry) in reach.net.iter().enumerate().filter(|(_, entry)| Hosts::parse([entry]).is_none()) {
        let cause = format!("{} is not a host and a port.", text::quote(entry));
        faults.push(Fault::new(
            format!("net[{at}]"),
            cause,
            format!("Write it like \"{}\".", host::meant(entry)),
        ));
    }
    if reach.system && !(reach.net.is_empty() && reach.services.is_empty()) {
        // On the machine's own loopback, any user could borrow a service's credential.
        let cause = "`system` shares the machine's network, so it cannot have `net` or a service.";
        faults.push(Fault::new("system", cause, "Remove them, or split the step in two."));
    }
    let called = match &action.work {
        Work::Http(http) => Some(http),
        Work::Run(_) => None,
    };
    for (at, name) in reach.services.iter().enumerate() {
        let is_called = called.is_some_and(|http| http.service == *name);
        let key = if is_called { "http.service".to_owned() } else { format!("services[{at}]") };
        match job.services.get(name) {
            None => {
                let choices = text::visible(&text::choices(name, job.services.keys().map(String::as_str)));
                faults.push(Fault::new(key, format!("There is no service {}.", text::quote(name)), choices));
            }
            Some(service) if service.allow.is_empty() && !is_called => {
                let cause = format!("The service {} allows nothing.", text::quote(name));
                faults.push(Fault::new(key, cause, "Give it a line such as allow = [\"GET /**\"]."));
            }
            Some(_) => {}
        }
    }
    if let Some(http) = called {
        if !reach.services.contains(&http.service) {
            faults.push(Fault::new("http.service", "It is not among the step's `services`.", "Add it."));
        }
        faults.extend(below("http".to_owned(), request::faults(job, http, params)));
    }
    faults
}

fn slot_fault(action: &Action, key: String, template: &str) -> Option<Fault> {
    let unlisted = |slot: &str| {
        slot.strip_prefix(SERVICE_SLOT)
            .is_some_and(|name| !action.reach.services.iter().any(|service| service == name))
    };
    params::pieces(template, unlisted).into_iter().find_map(|piece| {
        let Piece::Slot(slot) = piece else { return None };
        let name = text::visible(&text::clip(&slot[SERVICE_SLOT.len()..], 64));
        let cause = format!("`{name}` is not among its `services`.");
        Some(Fault::new(&key, cause, format!("Add services = [\"{name}\"].")))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::{Command, Service, Step};

    fn faults_of(change: impl FnOnce(&mut Action)) -> String {
        let mut step = Step::default();
        change(&mut step.action);
        let url = "https://forge.example".to_owned();
        let service = Service { url, allow: vec!["GET /**".into()], ..Service::default() };
        let (steps, services) = ([("s".into(), step)].into(), [("forge".into(), service)].into());
        faults(&Job { steps, services, ..Job::default() }).iter().map(Fault::to_string).collect()
    }

    #[test]
    fn a_service_must_exist_and_be_listed_by_the_step_that_names_it() {
        let run = Work::Run(Command { program: "/bin/x".into(), args: vec!["{service:forge}/a".into()] });
        assert!(faults_of(|action| action.work = run.clone()).contains("Add services = [\"forge\"]"));
        assert!(
            faults_of(|action| action.reach.services = vec!["forg".into()]).contains("Did you mean `forge`")
        );
        assert_eq!(
            faults_of(|action| (action.work, action.reach.services) = (run, vec!["forge".into()])),
            ""
        );
    }

    #[test]
    fn a_service_is_never_offered_on_the_machines_own_loopback() {
        let found =
            faults_of(|action| (action.reach.system, action.reach.services) = (true, vec!["forge".into()]));
        assert!(found.contains("cannot have `net` or a service"));
    }
}
