//! Steps, checks and services in words.

use crate::jobs::page::{self, Page, word};
use crate::operate::style::count;
use std::collections::BTreeMap;
use writ_protocol::job::{Action, Check, Command, Http, Job, Service, Step, Task, Work};
use writ_protocol::params::{self, Param, Values};
use writ_protocol::{Digest, net, text};

pub fn step(name: &str, step: &Step, page: &mut Page) {
    page.heading(format!("Step {name}"));
    page.quoted(&step.description);
    action(&step.action, page);
    for (name, it) in &step.params {
        page.row(&format!("{{{name}}}"), param(it));
        page.quoted(&it.description);
    }
    page.row("may change", super::patterns(&step.write));
    page.list("only after", &step.requires);
    if let Some(rate) = step.rate {
        page.row("at most", format!("{} in {}", count(rate.count, "time"), text::duration(rate.per)));
    }
    if step.hold {
        page.row("held", "until an operator approves the exact change or request, each time");
    }
    if step.read_only {
        page.row("read-only", "by the job's own word, so it may be repeated freely");
    }
    if let Some(readback) = &step.readback {
        page.row("readback", command_line(readback));
    }
}

pub fn check(name: &str, check: &Check, page: &mut Page) {
    page.heading(format!("Check {name}{}", if check.required { "" } else { " (optional)" }));
    page.quoted(&check.description);
    action(&check.action, page);
    if !check.inputs.is_empty() {
        page.row(
            "watches",
            format!("only {}: other edits leave its evidence fresh", page::list(&check.inputs)),
        );
    }
    if let Some(age) = check.max_age {
        page.row("fresh for", text::duration(age));
    }
    if check.share_cache {
        page.row("caches", "shared with the steps, which can therefore sway it");
    }
}

/// What a task would do with these values.
pub fn request(job: &Job, task: Task<'_>, values: &Values, page: &mut Page) {
    if let Some(action) = task.action() {
        match &action.work {
            Work::Run(command) => page.row("runs", command_line(&filled(command, values))),
            Work::Http(http) => match net::request(job, http, values) {
                Ok(request) => {
                    let target = request.path + &request.query.map(|it| format!("?{it}")).unwrap_or_default();
                    let url = job.services.get(&http.service).map_or("", |it| &it.url);
                    page.row("sends", format!("{} {} to {}", request.method, word(&target), word(url)));
                    request.body.into_iter().for_each(|body| page.row("body", body));
                }
                Err(refusal) => page.row("refused", refusal.message),
            },
        }
        setting(action, page);
    }
    for (name, value) in values {
        page.row(&format!("{{{name}}}"), word(&params::word(value)));
    }
}

pub fn filled(command: &Command, values: &Values) -> Command {
    let fill = |it: &String| params::fill(it, |name| values.get(name).map(params::word));
    Command { program: command.program.clone(), args: command.args.iter().map(fill).collect() }
}

fn action(action: &Action, page: &mut Page) {
    match &action.work {
        Work::Run(command) => page.row("runs", command_line(command)),
        Work::Http(it) => http(it, page),
    }
    setting(action, page);
}

/// Where an action runs, and what it can reach.
fn setting(action: &Action, page: &mut Page) {
    page.list("in", &action.cwd);
    env(&action.env, page);
    let reach = &action.reach;
    if reach.system {
        let user = reach.user.as_ref().map_or_else(
            || "the job's own uid".to_owned(),
            |it| format!("{} (uid {}, gid {}, groups {:?})", word(&it.name), it.uid, it.gid, it.groups),
        );
        page.row("system", format!("on the machine itself, as {user}"));
    }
    page.list("hosts", &reach.net);
    page.list("services", &reach.services);
    page.list("sockets", &reach.sockets);
    for (variable, secret) in &reach.secrets {
        page.row("secret", format!("{secret}, in ${variable}"));
    }
    if action.ok_exit != [0] {
        page.row("succeeds on", format!("exit status {}", any_of(&action.ok_exit)));
    }
    page.row("timeout", text::duration(action.timeout));
}

fn http(http: &Http, page: &mut Page) {
    page.row("sends", format!("{} {} to {}", word(&http.method), word(&http.path), word(&http.service)));
    for (name, value) in &http.query {
        page.row("query", format!("{}={}", word(name), word(value)));
    }
    if let Some(json) = &http.json {
        page.row("body", text::json(json));
    }
    if !http.ok_status.is_empty() {
        page.row("succeeds on", format!("status {}", any_of(&http.ok_status)));
    }
    for (pointer, value) in &http.ok_json {
        page.row("reply needs", format!("{} = {value}", word(pointer)));
    }
}

pub fn service(name: &str, service: &Service, page: &mut Page) {
    page.heading(format!("Service {name}"));
    page.row("at", word(&service.url));
    page.row("allows", super::patterns(&service.allow));
    page.list("secret", &service.secret);
    page.list("header", &service.header);
    page.list("basic user", &service.basic_user);
    if let Some(ca) = &service.ca {
        let certificates = count(ca.matches("-----BEGIN").count() as u64, "certificate");
        page.row("trusts", format!("{certificates} from the job, {}", super::short(Digest::of(ca))));
    }
}

pub fn env(env: &BTreeMap<String, String>, page: &mut Page) {
    for (at, (name, value)) in env.iter().enumerate() {
        page.row(if at == 0 { "environment" } else { "" }, format!("{name}={}", word(value)));
    }
}

pub fn command_line(command: &Command) -> String {
    std::iter::once(&command.program).chain(&command.args).map(|it| word(it)).collect::<Vec<_>>().join(" ")
}

fn param(param: &Param) -> String {
    let mut words = match &param.kind {
        params::Kind::Enum { values } => format!("one of {}", page::list(values)),
        kind => kind.expected(),
    };
    if param.allow_dash {
        words += "; may start with `-`";
    }
    if let Some(default) = &param.default {
        words += &format!("; by default {}", word(&params::word(default)));
    }
    words
}

fn any_of(numbers: &[impl ToString]) -> String {
    numbers.iter().map(ToString::to_string).collect::<Vec<_>>().join(" or ")
}
