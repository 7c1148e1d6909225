//! Every key of a job file, and its default.

use super::table::{Field, Reader, Table};
use super::{Draft, Lines, servers, units};
use crate::job::{
    Action, Check, Command, Directory, Http, Job, Limits, Pin, Reach, SHELL, Schedule, Service, Step,
    SystemUser, Work, Workspace,
};
use crate::now;
use crate::params::{self, DEFAULT_MAX_LENGTH, Kind, Param, Piece};
use crate::text::{self, quote};
use std::collections::BTreeMap;
use toml::de::DeTable;

const DEFAULT_LIFETIME: u64 = 8 * 3600;
/// A host's own tools send several commands for each file that they read, and one a second for each process that they watch.
const DEFAULT_ACTIONS_WITH_A_SHELL: u64 = 100_000;
const DEFAULT_TIMEOUT: u64 = 10 * 60;
/// Stands in for the machine's time zone until the job is resolved.
const UTC: &str = "UTC";
const NO_SCHEDULE: &str = "The job has no schedule.";
const ADD_A_SCHEDULE: &str = "Add one such as schedule = \"0 3 * * *\", or remove this.";

/// The draft, and the steps that have no `write` of their own.
pub fn draft<'a>(reader: &'a Reader, root: &'a DeTable<'a>) -> (Draft, Vec<String>) {
    let mut table = Table::new(reader, String::new(), root);
    let id = table.required("id", "fix-tests").unwrap_or_default();
    let title = table.get("title", Field::text).unwrap_or_else(|| text::clip(&id, 64));
    let agent = table.get("agent", Field::word);
    let (outside, hide) =
        table.or_empty("hide", directories).into_iter().partition(|path| path.starts_with(['/', '~']));
    let workspace = workspace(&mut table, hide);
    let (mut ca_files, mut heirs) = (BTreeMap::new(), Vec::new());
    let mut usual_limits = Limits::default();
    if root.contains_key(SHELL) {
        usual_limits.actions = DEFAULT_ACTIONS_WITH_A_SHELL;
    }
    let timezone = table.get("timezone", Field::text);
    let mut job = Job {
        id,
        title,
        workspace,
        hide: outside,
        cache: table.or_empty("cache", directories),
        tools: table.or_empty("tools", directories),
        env: table.or_empty("env", Field::words),
        lifetime: table.get("expires", |field| field.measure(units::duration)).unwrap_or(DEFAULT_LIFETIME),
        limits: table.get("limits", |field| limits(field, usual_limits)).unwrap_or(usual_limits),
        review: table.or_empty("review", Field::flag),
        approvers: table.get("approvers", Field::number).unwrap_or(1),
        after: table.or_empty("after", Field::texts),
        schedule: schedule(&mut table, timezone.as_deref()),
        on_failure: table.or_empty("on_failure", Field::texts),
        services: table
            .or_empty("services", |field| field.map(|name, field| service(name, field, &mut ca_files))),
        steps: table.or_empty("steps", |field| field.map(|name, field| step(name, field, &mut heirs))),
        checks: table.or_empty("checks", |field| field.map(|_, field| check(field))),
        ..Job::default()
    };
    if job.schedule.is_none() && now::is_used(&job) {
        job.timezone = Some(timezone.unwrap_or_else(|| UTC.to_owned()));
    } else if timezone.is_some() && !root.contains_key("schedule") {
        table.fault("timezone", NO_SCHEDULE, ADD_A_SCHEDULE);
    }
    let servers =
        table.or_empty("mcp", |field| field.map(|name, field| servers::server(name, field, &mut heirs)));
    for (name, step) in servers.into_values().flatten() {
        if job.steps.insert(name.clone(), step).is_some() {
            table.fault(
                "mcp",
                format!("There is a step {} too.", quote(&name)),
                "Give that step another name.",
            );
        }
    }
    let shell = table.get(SHELL, |field| shell(field, &mut heirs));
    let draft = table.get("draft", Field::flag);
    job.draft = draft.unwrap_or(shell.is_some());
    if let Some(step) = shell {
        job.shell = true;
        if job.steps.insert(SHELL.to_owned(), step).is_some() {
            table.fault(SHELL, "There is a [steps.shell] too.", "Give that step another name.");
        }
    }
    table.finish(|key| match key {
        "attempts" | "actions" | "duration" | "lease" | "output" | "memory" | "processes" | "disk" => {
            Some("It belongs under [limits].")
        }
        "run" | "http" | "net" | "timeout" | "cwd" | "secrets" | "sockets" | "system" | "user" | "ssh"
        | "stdin" | "stdout" | "undo" => Some("It belongs under [steps.NAME] or [checks.NAME]."),
        _ => None,
    });
    (Draft { job, agent, ca_files, lines: Lines::default() }, heirs)
}

/// In TOML, a line added at the end of the file lands in the last table.
pub fn at_top(key: &str) -> Option<&'static str> {
    const KEYS: [&str; 19] = [
        "id",
        "title",
        "agent",
        "workspace",
        "draft",
        "expires",
        "write",
        "hide",
        "pin",
        "pin_existing",
        "cache",
        "tools",
        "review",
        "approvers",
        "after",
        "schedule",
        "timezone",
        "on_schedule",
        "on_failure",
    ];
    KEYS.contains(&key).then_some("It is a key of the job: move it above the first [table].")
}

pub fn patterns(field: &Field<'_>) -> Option<Vec<String>> {
    field.list(|item| Some(units::path_pattern(&item.text()?)))
}

fn file(field: &Field<'_>) -> Option<String> {
    Some(units::path(&field.text()?))
}

fn directories(field: &Field<'_>) -> Option<Vec<String>> {
    field.list(|item| Some(units::directory(&item.text()?)))
}

pub fn seconds(field: &Field<'_>) -> Option<u64> {
    field.measure(units::seconds)
}

fn workspace(table: &mut Table<'_>, hide: Vec<String>) -> Option<Workspace> {
    let path = table.take("workspace").map(|field| field.text().unwrap_or_else(|| ".".to_owned()));
    let (write, pin) = (table.or_empty("write", patterns), table.or_empty("pin", patterns));
    let pin_existing = table.or_empty("pin_existing", patterns);
    let Some(path) = path else {
        let lists = [("write", &write), ("pin", &pin), ("pin_existing", &pin_existing), ("hide", &hide)];
        for (key, _) in lists.iter().filter(|(_, list)| !list.is_empty()) {
            table.fault(
                key,
                "The job has no workspace.",
                "Add workspace = \".\" at the top, or remove this.",
            );
        }
        return None;
    };
    if path.is_empty() {
        table.fault("workspace", "It is empty.", "Write \".\" for the folder that holds the job file.");
    }
    let pin =
        pin.into_iter().map(Pin::of_all).chain(pin_existing.into_iter().map(Pin::of_existing)).collect();
    Some(Workspace {
        root: Directory { path, ..Directory::default() },
        write,
        hide,
        pin,
        ..Workspace::default()
    })
}

pub fn limits(field: &Field<'_>, default: Limits) -> Option<Limits> {
    let mut table = field.table()?;
    let size = |field: &Field<'_>| field.measure(units::size);
    let limits = Limits {
        attempts: table.get("attempts", Field::number).unwrap_or(default.attempts),
        actions: table.get("actions", Field::number).unwrap_or(default.actions),
        duration: table.get("duration", seconds).unwrap_or(default.duration),
        lease: table.get("lease", seconds).unwrap_or(default.lease),
        output: table.get("output", size).unwrap_or(default.output),
        memory: table.get("memory", size).unwrap_or(default.memory),
        processes: table.get("processes", Field::number).unwrap_or(default.processes),
        disk: table.get("disk", size).unwrap_or(default.disk),
    };
    table.finish(at_top);
    Some(limits)
}

fn schedule(table: &mut Table<'_>, timezone: Option<&str>) -> Option<Schedule> {
    let (cron, steps) = (table.take("schedule"), table.take("on_schedule"));
    let Some(cron) = cron else {
        if let Some(field) = steps {
            field.fault(NO_SCHEDULE, ADD_A_SCHEDULE);
        }
        return None;
    };
    Some(Schedule {
        cron: cron.text()?.split_whitespace().collect::<Vec<_>>().join(" "),
        timezone: timezone.unwrap_or(UTC).to_owned(),
        steps: steps.and_then(|field| field.texts()).unwrap_or_default(),
    })
}

fn service(name: &str, field: &Field<'_>, ca_files: &mut BTreeMap<String, String>) -> Option<Service> {
    let mut table = field.table()?;
    let service = Service {
        url: table.required("url", "https://api.example.com").unwrap_or_default(),
        secret: table.get("secret", Field::text),
        header: table.get("header", Field::text),
        basic_user: table.get("basic_user", Field::text),
        allow: table.or_empty("allow", Field::texts),
        ca: None,
    };
    ca_files.extend(table.get("ca", Field::text).map(|file| (name.to_owned(), file)));
    table.finish(at_top);
    Some(service)
}

pub fn step(name: &str, field: &Field<'_>, heirs: &mut Vec<String>) -> Option<Step> {
    let mut table = field.table()?;
    let step = Step {
        description: table.or_empty("description", Field::text),
        action: action(&mut table),
        params: table.or_empty("params", |field| field.map(|_, field| param(field))),
        write: table.get("write", patterns).unwrap_or_else(|| {
            heirs.push(name.to_owned());
            Vec::new()
        }),
        requires: table.or_empty("requires", Field::texts),
        required: table.or_empty("required", Field::flag),
        rate: table.get("rate", |field| field.measure(units::rate)),
        hold: table.or_empty("hold", Field::flag),
        read_only: table.or_empty("read_only", Field::flag),
        readback: table.get("readback", command),
        stdout: table.get("stdout", file),
        irreversible: table.get("undo", Field::flag) == Some(false),
        mcp: None,
    };
    unfilled_slots(&table, &step);
    table.finish(|key| match key {
        "inputs" | "max_age" | "share_cache" => Some("It belongs to a check, not to a step."),
        _ => at_top(key),
    });
    Some(step)
}

/// Braces around anything but a parameter's name are plain text, so a slip would pass in silence.
fn unfilled_slots(table: &Table<'_>, step: &Step) {
    for (name, value) in &step.action.env {
        if params::pieces(value, |name| step.params.contains_key(name))
            .iter()
            .any(|piece| matches!(piece, Piece::Slot(_)))
        {
            table.fault(
                &format!("env.{name}"),
                "A parameter cannot go into the environment.",
                "Pass it as an argument.",
            );
        }
    }
    let Work::Run(command) = &step.action.work else { return };
    let all = command.args.iter().flat_map(|argument| params::pieces(argument, crate::rules::is_name));
    let slots: Vec<_> = all
        .filter_map(|piece| if let Piece::Slot(name) = piece { Some(name) } else { None })
        .take(256)
        .collect();
    let unused = || step.params.keys().take(64).map(String::as_str).filter(|name| !slots.contains(name));
    for slot in slots.iter().filter(|slot| !step.params.contains_key(**slot)) {
        if let Some(meant) = text::nearest(slot, unused().filter(|name| crate::rules::is_name(name))) {
            table.fault(
                "run",
                format!("There is no parameter `{slot}`."),
                format!("Did you mean `{{{meant}}}`?"),
            );
        }
    }
}

fn shell(field: &Field<'_>, heirs: &mut Vec<String>) -> Option<Step> {
    let (mut table, mut step) = (field.table()?, crate::shell::step());
    match table.get("write", patterns) {
        Some(write) => step.write = write,
        None => heirs.push(SHELL.to_owned()),
    }
    step.action.env = table.or_empty("env", Field::words);
    step.action.timeout = table.get("timeout", seconds).unwrap_or(DEFAULT_TIMEOUT);
    step.action.reach.net = table.or_empty("net", Field::texts);
    step.action.reach.services = table.or_empty("services", Field::texts);
    table.finish(|key| match key {
        "secrets" => Some("A shell gets no secret, as any command could print it. Use a service."),
        "run" | "system" | "user" | "sockets" | "hold" | "rate" | "requires" | "required" | "readback"
        | "ssh" => Some("It belongs to a named step, under [steps.NAME]."),
        _ => at_top(key),
    });
    Some(step)
}

fn check(field: &Field<'_>) -> Option<Check> {
    let mut table = field.table()?;
    let check = Check {
        description: table.or_empty("description", Field::text),
        action: action(&mut table),
        inputs: table.or_empty("inputs", patterns),
        required: table.get("required", Field::flag).unwrap_or(true),
        max_age: table.get("max_age", seconds),
        share_cache: table.or_empty("share_cache", Field::flag),
    };
    table.finish(|key| match key {
        "params" | "write" | "requires" | "rate" | "hold" | "read_only" | "readback" | "stdout" | "undo" => {
            Some("It belongs to a step: a check takes no parameters and changes nothing.")
        }
        _ => at_top(key),
    });
    Some(check)
}

fn action(table: &mut Table<'_>) -> Action {
    let work = match (table.take("run"), table.take("http")) {
        (Some(run), None) => command(&run).map(Work::Run),
        (None, Some(request)) => http(&request).map(|http| Work::Http(http.into())),
        (Some(_), Some(_)) => {
            table.fault("run", "There is an `http` too.", "Keep one of them.");
            None
        }
        (None, None) => {
            table.fault(
                "run",
                "It is missing.",
                "Add a line such as run = [\"make\", \"test\"], or an `http`.",
            );
            None
        }
    };
    let mut reach = Reach {
        net: table.or_empty("net", Field::texts),
        services: table.or_empty("services", Field::texts),
        secrets: table.or_empty("secrets", |field| field.map(|_, field| field.text())),
        sockets: table.or_empty("sockets", |field| field.list(|item| Some(units::path(&item.text()?)))),
        system: table.or_empty("system", Field::flag),
        user: table.get("user", Field::word).map(|name| SystemUser {
            name,
            uid: 0,
            gid: 0,
            groups: Vec::new(),
        }),
        ssh: table.get("ssh", Field::text),
    };
    if let Some(Work::Http(http)) = &work
        && !http.service.is_empty()
        && !reach.services.contains(&http.service)
    {
        reach.services.push(http.service.clone());
    }
    let stand_in = || Work::Run(Command { program: "true".to_owned(), args: Vec::new() });
    Action {
        work: work.unwrap_or_else(stand_in),
        cwd: table.get("cwd", Field::text).map(|given| units::path(&given)).filter(|path| path != "."),
        env: table.or_empty("env", Field::words),
        ok_exit: table.get("ok_exit", |field| field.list(Field::number)).unwrap_or_else(|| vec![0]),
        timeout: table.get("timeout", seconds).unwrap_or(DEFAULT_TIMEOUT),
        reach,
        stdin: table.get("stdin", file),
    }
}

pub fn command(field: &Field<'_>) -> Option<Command> {
    if let Some(line) = field.as_str() {
        let argv = if line.contains(['|', '&', ';', '<', '>', '$', '"', '\'', '*']) {
            vec!["sh", "-c", line]
        } else {
            line.split_whitespace().collect()
        };
        let argv: Vec<_> = argv.iter().map(text::json).collect();
        let fix = format!("Write it like [{}].", text::visible(&text::clip(&argv.join(", "), 300)));
        field.fault("It must be a list of arguments, not a shell line.", fix);
        return None;
    }
    let mut argv = field.list(Field::word)?.into_iter();
    Some(Command { program: argv.next().unwrap_or_default(), args: argv.collect() })
}

fn http(field: &Field<'_>) -> Option<Http> {
    let mut table = field.table()?;
    let http = Http {
        service: table.required("service", "chat").unwrap_or_default(),
        method: table.required("method", "POST").unwrap_or_default().to_ascii_uppercase(),
        path: table.get("path", Field::text).unwrap_or_else(|| "/".to_owned()),
        query: table.or_empty("query", Field::words),
        headers: table.or_empty("headers", Field::words),
        json: table.get("json", Field::json),
        form: table.get("form", Field::words),
        body: table.get("body", Field::text),
        ok_status: table.or_empty("ok_status", |field| field.list(Field::number)),
        ok_json: table.or_empty("ok_json", |field| field.map(|_, field| field.json())),
    };
    table.finish(|_| None);
    Some(http)
}

pub fn param(field: &Field<'_>) -> Option<Param> {
    let mut table = field.table()?;
    let kind = match table.required("type", "string")?.as_str() {
        "string" => Kind::String {
            pattern: table.get("pattern", Field::text),
            max_length: table.get("max_length", Field::number).unwrap_or(DEFAULT_MAX_LENGTH),
        },
        "integer" => {
            Kind::Integer { min: table.get("min", Field::number), max: table.get("max", Field::number) }
        }
        "boolean" => Kind::Boolean,
        "enum" => Kind::Enum { values: table.or_empty("values", |field| field.list(Field::word)) },
        "path" => Kind::Path,
        other => {
            let fix = text::choices(other, ["string", "integer", "boolean", "enum", "path"]);
            table.fault("type", format!("There is no type {}.", quote(other)), fix);
            return None;
        }
    };
    let param = Param {
        description: table.or_empty("description", Field::text),
        default: table.get("default", Field::json),
        allow_dash: table.or_empty("allow_dash", Field::flag),
        ..Param::new(kind)
    };
    table.finish(|key| match key {
        "pattern" | "max_length" => Some("It belongs to type = \"string\"."),
        "min" | "max" => Some("It belongs to type = \"integer\"; a string has `max_length`."),
        "values" => Some("It belongs to type = \"enum\"."),
        _ => None,
    });
    Some(param)
}
