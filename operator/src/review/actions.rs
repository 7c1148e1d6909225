//! Steps, checks and services in words.

use super::{Entries, Section};
use crate::words::{self, count, word};
use std::collections::BTreeMap;
use writ_protocol::job::{Action, Check, Command, Http, Job, Service, Step, Task, Work};
use writ_protocol::mcp::Tool;
use writ_protocol::params::{self, Param, Values};
use writ_protocol::{Digest, net, text};

pub fn step(name: &str, step: &Step) -> Section {
    let mut entries = Entries::default();
    entries.quote(&step.description);
    match step.tool() {
        Some(tool) => definition(tool, step, &mut entries),
        None => action(&step.action, &mut entries),
    }
    for (name, param) in &step.params {
        entries.row(&format!("{{{name}}}"), allowed_values(param));
        entries.quote(&param.description);
    }
    entries.list("saves output", &step.stdout);
    entries.row("may change", super::patterns(&step.write));
    if step.irreversible {
        entries.row("no undo", "nothing is kept from which its changes could be taken back");
    }
    entries.list("only after", &step.requires);
    if let Some(rate) = step.rate {
        entries.row("at most", format!("{} in {}", count(rate.count, "time"), text::duration(rate.per)));
    }
    if step.hold {
        entries.row("held", "until an operator approves the exact change or request, each time");
    }
    if step.read_only {
        entries.row("read-only", "by the job's own word, so it may be repeated freely");
    }
    if let Some(readback) = &step.readback {
        entries.row("readback", command_line(readback));
    }
    entries.under(format!("{} {name}", if step.tool().is_some() { "Tool" } else { "Step" }))
}

/// How a server is reached, which `action` says for each of its tools.
pub fn server(name: &str, action: &Action) -> Section {
    let mut entries = Entries::default();
    match &action.work {
        Work::Run(command) => entries.row("runs", command_line(command)),
        Work::Http(http) => entries
            .row("at", format!("{} of {}, by POST, GET and DELETE", word(&http.path), word(&http.service))),
    }
    reach(action, &mut entries);
    entries.under(format!("MCP server {name}"))
}

/// All of the server's text that the agent will be shown. Any of it could hold instructions.
fn definition(tool: &Tool, step: &Step, entries: &mut Entries) {
    entries.quote(&tool.description);
    entries.row("takes", &tool.input_schema);
    if let Some(schema) = &tool.output_schema {
        entries.row("gives", schema);
    }
    entries.row("timeout", text::duration(step.action.timeout));
}

pub fn shell(step: &Step) -> Section {
    let mut entries = Entries::default();
    let program = step.action.work.command().map_or("", |command| &command.program);
    let (program, timeout, write) =
        (word(program), text::duration(step.action.timeout), super::patterns(&step.write));
    entries.row("runs", format!("any line, with {program}, for up to {timeout}, and may change {write}"));
    reach(&step.action, &mut entries);
    entries.under("Shell")
}

pub fn check(name: &str, check: &Check) -> Section {
    let mut entries = Entries::default();
    entries.quote(&check.description);
    action(&check.action, &mut entries);
    if !check.inputs.is_empty() {
        entries.row(
            "watches",
            format!("only {}: other edits leave its evidence fresh", words::list(&check.inputs)),
        );
    }
    if let Some(age) = check.max_age {
        entries.row("fresh for", text::duration(age));
    }
    if check.share_cache {
        entries.row("caches", "shared with the steps, which can therefore sway it");
    }
    entries.under(format!("Check {name}{}", if check.required { "" } else { " (optional)" }))
}

/// What a task would do with these values.
pub fn request(job: &Job, task: Task<'_>, values: &Values) -> Entries {
    let mut entries = Entries::default();
    if let Some(action) = task.action() {
        if let Task::Step(step) = task
            && let Some((server, tool)) = step.server().zip(step.tool())
        {
            entries.row("calls", format!("{} of the MCP server {}", word(&tool.name), word(server)));
        }
        match &action.work {
            Work::Run(command) => entries.row("runs", command_line(&filled(command, values))),
            Work::Http(_) if task.server().is_some() => {}
            Work::Http(http) => filled_http(job, http, values, &mut entries),
        }
        surroundings(action, &mut entries);
    }
    for (name, value) in values {
        entries.row(&format!("{{{name}}}"), word(&params::word(value)));
    }
    entries
}

fn filled_http(job: &Job, http: &Http, values: &Values, entries: &mut Entries) {
    let request = match net::request(job, http, values) {
        Ok(request) => request,
        Err(refusal) => return entries.row("refused", refusal.message),
    };
    let target = match request.query {
        Some(query) => format!("{}?{query}", request.path),
        None => request.path,
    };
    let url = job.services.get(&http.service).map_or("", |service| &service.url);
    entries.row("sends", format!("{} {} to {}", request.method, word(&target), word(url)));
    for (name, value) in request.headers.iter().filter(|(name, _)| http.headers.contains_key(name)) {
        entries.row("header", format!("{name}: {}", word(value)));
    }
    if let Some(body) = request.body {
        entries.row("body", body);
    }
}

pub fn filled(command: &Command, values: &Values) -> Command {
    let fill = |argument: &String| params::fill(argument, |name| values.get(name).map(params::word));
    Command { program: command.program.clone(), args: command.args.iter().map(fill).collect() }
}

fn action(action: &Action, entries: &mut Entries) {
    match &action.work {
        Work::Run(command) => entries.row("runs", command_line(command)),
        Work::Http(request) => http(request, entries),
    }
    surroundings(action, entries);
}

fn surroundings(action: &Action, entries: &mut Entries) {
    reach(action, entries);
    entries.row("timeout", text::duration(action.timeout));
}

/// Where an action runs, and what it can reach.
fn reach(action: &Action, entries: &mut Entries) {
    entries.list("in", &action.cwd);
    entries.list("input", &action.stdin);
    env(&action.env, entries);
    let reach = &action.reach;
    if reach.system {
        let user = match &reach.user {
            Some(user) => {
                format!("{} (uid {}, gid {}, groups {:?})", word(&user.name), user.uid, user.gid, user.groups)
            }
            None => "the job's own uid".to_owned(),
        };
        entries.row("system", format!("on the machine itself, as {user}"));
    }
    entries.list("hosts", &reach.net);
    entries.list("services", &reach.services);
    entries.list("sockets", &reach.sockets);
    entries.list("ssh key", &reach.ssh);
    for (variable, secret) in &reach.secrets {
        entries.row("secret", format!("{secret}, in ${variable}"));
    }
    if action.ok_exit != [0] {
        entries.row("succeeds on", format!("exit status {}", any_of(&action.ok_exit)));
    }
}

fn http(http: &Http, entries: &mut Entries) {
    entries.row("sends", format!("{} {} to {}", word(&http.method), word(&http.path), word(&http.service)));
    for (name, value) in &http.query {
        entries.row("query", format!("{}={}", word(name), word(value)));
    }
    for (name, value) in &http.headers {
        entries.row("header", format!("{name}: {}", word(value)));
    }
    if let Some(json) = &http.json {
        entries.row("body", text::json(json));
    }
    for (name, value) in http.form.iter().flatten() {
        entries.row("form", format!("{}={}", word(name), word(value)));
    }
    entries.list("body", &http.body);
    if !http.ok_status.is_empty() {
        entries.row("succeeds on", format!("status {}", any_of(&http.ok_status)));
    }
    for (pointer, value) in &http.ok_json {
        entries.row("reply needs", format!("{} = {value}", word(pointer)));
    }
}

pub fn service(name: &str, service: &Service) -> Section {
    let mut entries = Entries::default();
    entries.row("at", word(&service.url));
    entries.row("allows", super::patterns(&service.allow));
    entries.list("secret", &service.secret);
    entries.list("header", &service.header);
    entries.list("basic user", &service.basic_user);
    if let Some(ca) = &service.ca {
        let certificates = count(ca.matches("-----BEGIN").count() as u64, "certificate");
        entries.row("trusts", format!("{certificates} from the job, {}", super::short(Digest::of(ca))));
    }
    entries.under(format!("Service {name}"))
}

pub fn env(env: &BTreeMap<String, String>, entries: &mut Entries) {
    for (at, (name, value)) in env.iter().enumerate() {
        entries.row(if at == 0 { "environment" } else { "" }, format!("{name}={}", word(value)));
    }
}

pub fn command_line(command: &Command) -> String {
    std::iter::once(&command.program)
        .chain(&command.args)
        .map(|argument| word(argument))
        .collect::<Vec<_>>()
        .join(" ")
}

fn allowed_values(param: &Param) -> String {
    let mut allowed = match &param.kind {
        params::Kind::Enum { values } => format!("one of {}", words::list(values)),
        kind => kind.expected(),
    };
    if param.allow_dash {
        allowed += "; may start with `-`";
    }
    if let Some(default) = &param.default {
        allowed += &format!("; by default {}", word(&params::word(default)));
    }
    allowed
}

fn any_of(numbers: &[impl ToString]) -> String {
    numbers.iter().map(ToString::to_string).collect::<Vec<_>>().join(" or ")
}
