//! `[mcp.NAME]`: a server, and those of its tools that the job grants.

use super::read::{at_top, command, param, patterns, seconds};
use super::table::{Field, Table};
use super::units;
use crate::job::{Action, Command, Http, Reach, Step, Work};
use crate::mcp::{Mcp, Tool};
use std::collections::BTreeMap;

/// That of most MCP clients.
const DEFAULT_TIMEOUT: u64 = 60;
/// The keys that a tool has of its own. All else of its step is the server's.
const KEYS_OF_A_TOOL: [&str; 7] =
    ["description", "params", "read_only", "hold", "rate", "requires", "required"];

/// The server's tools, as steps by their names. Those that get the job's `write` are added to `heirs`.
pub fn server(name: &str, field: &Field<'_>, heirs: &mut Vec<String>) -> Option<BTreeMap<String, Step>> {
    let mut table = field.table()?;
    if name.contains('.') || !crate::rules::is_name(name) {
        field.fault("It is not a valid name for a server.", "Use a-z, A-Z, 0-9, `-` and `_`.");
    }
    let action = action(&mut table);
    let write = table.get("write", patterns);
    let tools =
        table.or_empty("tools", |field| field.map(|tool_name, field| tool(name, tool_name, field, &action)));
    if tools.is_empty() {
        let fix = format!(
            "Add a table such as [mcp.{name}.tools.search] for each. `writ init mcp` lists them all."
        );
        field.fault("It grants none of the server's tools.", fix);
    }
    table.finish(
        |key| if KEYS_OF_A_TOOL.contains(&key) { Some("It belongs to a tool.") } else { at_top(key) },
    );

    let mut steps = BTreeMap::new();
    for (tool_name, mut step) in tools {
        let step_name = format!("{name}.{tool_name}");
        match &write {
            _ if step.read_only => {}
            Some(write) => step.write.clone_from(write),
            None if action.work.command().is_some() => heirs.push(step_name.clone()),
            None => {}
        }
        steps.insert(step_name, step);
    }
    Some(steps)
}

fn action(table: &mut Table<'_>) -> Action {
    let mut reach = Reach {
        net: table.or_empty("net", Field::texts),
        services: table.or_empty("services", Field::texts),
        secrets: table.or_empty("secrets", |field| field.map(|_, field| field.text())),
        ..Reach::default()
    };
    let work = match (table.take("run"), table.get("service", Field::text), table.get("path", Field::text)) {
        (Some(run), None, None) => command(&run).map(Work::Run),
        (None, Some(service), path) => {
            reach.services.push(service.clone());
            let (method, path) = ("POST".to_owned(), path.unwrap_or_else(|| "/".to_owned()));
            Some(Work::Http(Http { service, method, path, ..Http::default() }.into()))
        }
        _ => {
            let fix = "Write run = [\"node\", \"server.js\"], or service = \"NAME\" with path = \"/mcp\".";
            table.fault("run", "A server is either a program or a service.", fix);
            None
        }
    };
    let stand_in = || Work::Run(Command { program: "true".to_owned(), args: Vec::new() });
    Action {
        work: work.unwrap_or_else(stand_in),
        cwd: table.get("cwd", Field::text).map(|given| units::path(&given)).filter(|path| path != "."),
        env: table.or_empty("env", Field::words),
        ok_exit: vec![0],
        timeout: table.get("timeout", seconds).unwrap_or(DEFAULT_TIMEOUT),
        reach,
        stdin: None,
    }
}

fn tool(server: &str, name: &str, field: &Field<'_>, action: &Action) -> Option<Step> {
    let mut table = field.table()?;
    let timeout = table.get("timeout", seconds).unwrap_or(action.timeout);
    let tool = Tool { name: name.to_owned(), ..Tool::default() };
    let step = Step {
        description: table.or_empty("description", Field::text),
        action: Action { timeout, ..action.clone() },
        params: table.or_empty("params", |field| field.map(|_, field| param(field))),
        requires: table.or_empty("requires", Field::texts),
        required: table.or_empty("required", Field::flag),
        rate: table.get("rate", |field| field.measure(units::rate)),
        hold: table.or_empty("hold", Field::flag),
        read_only: table.or_empty("read_only", Field::flag),
        mcp: Some(Mcp { server: server.to_owned(), tool: Some(tool) }.into()),
        ..Step::default()
    };
    table.finish(|key| match key {
        "run" | "service" | "path" | "write" | "env" | "net" | "services" | "secrets" | "cwd" => {
            Some("It belongs to the server, under [mcp.NAME].")
        }
        _ => at_top(key),
    });
    Some(step)
}

/// The rules know a tool as a step. Gives the key in the file for theirs, if `is_written` knows such a tool.
pub fn key_in_file(key: &str, is_written: impl Fn(&str) -> bool) -> Option<String> {
    let (server, rest) = key.strip_prefix("steps.")?.split_once('.')?;
    // A tool's name may have dots of its own.
    let mut ends = rest.match_indices('.').map(|(at, _)| at).chain([rest.len()]);
    let table = |end: usize| format!("mcp.{server}.tools.{}", &rest[..end]);
    let end = ends.find(|&end| is_written(&table(end)))?;
    let below = &rest[end..];
    let first = below.split(['.', '[']).nth(1).unwrap_or_default();
    let is_tools =
        below.is_empty() || KEYS_OF_A_TOOL.contains(&first) || is_written(&format!("{}.{first}", table(end)));
    Some(match is_tools {
        true => format!("{}{below}", table(end)),
        false => format!("mcp.{server}{}", below.strip_prefix(".http").unwrap_or(below)),
    })
}
