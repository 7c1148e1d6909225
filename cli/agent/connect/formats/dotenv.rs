//! A file of `NAME=VALUE` lines. A value is kept as it is written, with any quotes and comment.

use serde_json::Value;

fn assignment(line: &str) -> Option<(&str, &str)> {
    let line = line.trim_start_matches('\u{feff}').trim();
    let (name, value) = line.strip_prefix("export ").unwrap_or(line).split_once('=')?;
    Some((name.trim(), value.trim()))
}

pub fn parse(text: &str) -> Value {
    text.lines().filter_map(assignment).collect()
}

pub fn replace(text: &str, name: &str, value: Option<&Value>) -> String {
    let assigned = value.and_then(Value::as_str).map(|value| format!("{name}={value}"));
    let (mut new, mut was_there) = (String::new(), false);
    for line in text.split_inclusive('\n') {
        if assignment(line).is_none_or(|(found, _)| found != name) {
            new += line;
            continue;
        }
        was_there = true;
        if let Some(assigned) = &assigned {
            new += assigned;
            new += &line[line.trim_end_matches(['\r', '\n']).len()..];
        }
    }
    if !was_there && let Some(assigned) = assigned {
        if !new.is_empty() && !new.ends_with('\n') {
            new.push('\n');
        }
        new += &format!("{assigned}\n");
    }
    new
}
