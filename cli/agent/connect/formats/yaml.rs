//! YAML. One key is replaced in the text, and the other lines and their comments stay as they are.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

pub fn parse(text: &str) -> Result<Value> {
    let value: Value =
        yaml_serde::from_str(text.trim_start_matches('\u{feff}')).context("it is not valid YAML")?;
    Ok(if value.is_null() { json!({}) } else { value })
}

pub fn replace(text: &str, path: &[&str], value: Option<&Value>) -> Result<String> {
    let (last, names) = path.split_last().context("no key is named")?;
    let mut wanted = parse(text)?;
    let mut section = &mut wanted;
    let misplaced = || format!("`{}` is not inside a mapping", path.join("."));
    for name in names {
        section = section.as_object_mut().with_context(misplaced)?.entry(*name).or_insert(Value::Null);
        if section.is_null() {
            *section = json!({});
        }
    }
    let section = section.as_object_mut().with_context(misplaced)?;
    match value {
        Some(value) => section.insert((*last).to_owned(), value.clone()),
        None => section.shift_remove(*last),
    };
    let (mark, body) = text.split_at(if text.starts_with('\u{feff}') { 3 } else { 0 });
    let lines = splice(&body.lines().collect::<Vec<_>>(), path, &wanted);
    let end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let edited = mark.to_owned() + &lines.iter().map(|line| format!("{line}{end}")).collect::<String>();
    // The splice knows only the common layouts, so the parser has the last word.
    ensure!(parse(&edited).is_ok_and(|got| got == wanted), "its layout is one that writ cannot edit safely");
    Ok(edited)
}

/// `lines` hold one block mapping, which must come to mean `wanted`. They differ only along `path`.
fn splice(lines: &[&str], path: &[&str], wanted: &Value) -> Vec<String> {
    let Some((key, deeper)) = path.split_first() else { return Vec::new() };
    let indent = lines.iter().find(|line| has_content(line)).map_or(0, |line| depth(line));
    let kept = |lines: &[&str]| lines.iter().map(|&line| line.to_owned()).collect::<Vec<_>>();
    let value_of = |line: &str| {
        let (name, value) = line.trim().split_once(':')?;
        (depth(line) == indent && name.trim_matches(['"', '\'', ' ']) == *key).then(|| value.to_owned())
    };
    let Some((start, value)) = lines.iter().enumerate().find_map(|(at, line)| Some((at, value_of(line)?)))
    else {
        return [kept(lines), entry(key, &wanted[key], indent)].concat();
    };
    // A list may sit at the depth of its key.
    let inside = |line: &&&str| !has_content(line) || depth(line) > indent || line.trim().starts_with("- ");
    let below: Vec<&str> = lines[start + 1..].iter().take_while(inside).copied().collect();
    let below = &below[..below.iter().rposition(|line| has_content(line)).map_or(0, |last| last + 1)];
    let new = if wanted.get(key).is_none() {
        Vec::new()
    } else if deeper.is_empty() || has_content(&value) || below.is_empty() {
        entry(key, &wanted[key], indent)
    } else {
        [kept(&lines[start..=start]), splice(below, deeper, &wanted[key])].concat()
    };
    [kept(&lines[..start]), new, kept(&lines[start + 1 + below.len()..])].concat()
}

fn has_content(line: &str) -> bool {
    !line.trim().is_empty() && !line.trim().starts_with('#')
}

fn depth(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

/// Values are written as JSON, which means the same in every version of YAML.
pub fn entry(key: &str, value: &Value, indent: usize) -> Vec<String> {
    let plain = key.starts_with(char::is_alphabetic) && key.chars().all(|c| c.is_alphanumeric() || c == '_');
    let head = format!("{:indent$}{}:", "", if plain { key.to_owned() } else { json!(key).to_string() });
    let body: Vec<String> = match value {
        Value::Object(fields) => {
            fields.iter().flat_map(|(key, field)| entry(key, field, indent + 2)).collect()
        }
        Value::Array(items) => items.iter().map(|item| format!("{:indent$}  - {item}", "")).collect(),
        _ => Vec::new(),
    };
    if body.is_empty() { vec![format!("{head} {value}")] } else { [vec![head], body].concat() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(text: &str) -> String {
        replace(text, &["servers", "writ"], Some(&json!({ "on": 1 }))).unwrap()
    }

    #[test]
    fn comments_and_neighbours_stay_as_they_were() {
        assert_eq!(
            edited("a: off # why\nservers: # mine\n    x:\n    - 1\n\n# next\nb: 2"),
            "a: off # why\nservers: # mine\n    x:\n    - 1\n    writ:\n      on: 1\n\n# next\nb: 2\n"
        );
        assert_eq!(
            edited("\u{feff}servers:\r\n  'writ':\r\n    old: 1\r\n  x: 2\r\n"),
            "\u{feff}servers:\r\n  writ:\r\n    on: 1\r\n  x: 2\r\n"
        );
    }

    #[test]
    fn a_missing_empty_or_inline_section_is_written_out() {
        for text in ["", "servers:\n", "servers: {}\n", "servers: null", "servers: {\n  writ: 2 }\n"] {
            assert_eq!(edited(text), "servers:\n  writ:\n    on: 1\n", "{text:?}");
        }
        assert_eq!(edited("servers: {x: [a]}"), "servers:\n  x:\n    - \"a\"\n  writ:\n    on: 1\n");
    }

    #[test]
    fn what_cannot_be_edited_safely_is_refused() {
        for text in ["a: [", "servers: [1]", "- 1", "{a: 1}", "servers:\n  writ: &w {a: 1}\n  other: *w\n"] {
            assert!(replace(text, &["servers", "writ"], Some(&json!(1))).is_err(), "{text:?}");
        }
    }
}
