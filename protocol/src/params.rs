//! Typed parameters: checking what an agent sent, and placing it in an argv.

use crate::job::{Job, Task};
use crate::{Code, Refusal, text};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;

/// The longest string, in characters, for a parameter that sets no `max_length`.
pub const DEFAULT_MAX_LENGTH: u64 = 4096;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Param {
    pub kind: Kind,
    pub description: String,
    pub default: Option<Value>,
    /// May be left out although it has no default. Only built-in steps and tools use this.
    pub optional: bool,
    pub allow_dash: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Kind {
    String { pattern: Option<String>, max_length: u64 },
    Integer { min: Option<i64>, max: Option<i64> },
    Boolean,
    Enum { values: Vec<String> },
    Path,
}

/// Checked values in one spelling, with defaults filled in. Checking them again changes nothing.
pub type Values = BTreeMap<String, Value>;

impl Param {
    pub fn new(kind: Kind) -> Self {
        Self { kind, description: String::new(), default: None, optional: false, allow_dash: false }
    }

    pub fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    pub fn is_required(&self) -> bool {
        !self.optional && self.default.is_none()
    }

    pub fn schema(&self) -> Value {
        let mut schema = match &self.kind {
            Kind::String { pattern, max_length } => {
                let pattern = pattern.as_ref().map(|pattern| format!("^(?:{pattern})$"));
                json!({ "type": "string", "pattern": pattern, "maxLength": max_length })
            }
            Kind::Integer { min, max } => json!({ "type": "integer", "minimum": min, "maximum": max }),
            Kind::Boolean => json!({ "type": "boolean" }),
            Kind::Enum { values } => json!({ "type": "string", "enum": values }),
            Kind::Path => json!({ "type": "string", "description": "A path inside the workspace" }),
        };
        schema["default"] = json!(self.default);
        if !self.description.is_empty() {
            schema["description"] = json!(self.description);
        }
        if let Value::Object(fields) = &mut schema {
            fields.retain(|_, value| !value.is_null());
        }
        schema
    }
}

impl Kind {
    /// What a value must be, to finish the sentence "`name` must be …".
    pub fn expected(&self) -> String {
        match self {
            Self::String { pattern: None, max_length } => {
                format!("a string of at most {max_length} characters")
            }
            Self::String { pattern: Some(pattern), max_length } => {
                format!("a string of at most {max_length} characters that matches `{pattern}`")
            }
            Self::Integer { min: Some(min), max: Some(max) } => format!("an integer from {min} to {max}"),
            Self::Integer { min: Some(min), max: None } => format!("an integer of at least {min}"),
            Self::Integer { min: None, max: Some(max) } => format!("an integer of at most {max}"),
            Self::Integer { .. } => "an integer".to_owned(),
            Self::Boolean => "true or false".to_owned(),
            Self::Enum { values } => format!("one of: {}", values.join(", ")),
            Self::Path => "a path inside the workspace".to_owned(),
        }
    }

    /// The value in its one spelling, if it fits. Models often send a number as a string or
    /// the reverse, and that is accepted where it can mean only one thing.
    pub fn accept(&self, value: &Value, workspace: Option<&str>) -> Option<Value> {
        let word = match value {
            Value::String(text) => text.clone(),
            Value::Number(number) => number.to_string(),
            Value::Bool(flag) if !matches!(self, Self::String { .. } | Self::Path) => flag.to_string(),
            _ => return None,
        };
        match self {
            Self::String { pattern, max_length } => {
                let short = word.chars().count() as u64 <= *max_length;
                let matches = |pattern: &String| matches_whole(pattern, &word);
                (short && pattern.as_ref().is_none_or(matches)).then(|| word.into())
            }
            Self::Integer { min, max } => {
                let digits = word.trim();
                let number: i64 = digits.strip_suffix(".0").unwrap_or(digits).parse().ok()?;
                let fits = min.is_none_or(|min| number >= min) && max.is_none_or(|max| number <= max);
                fits.then(|| number.into())
            }
            Self::Boolean => word.to_lowercase().parse::<bool>().ok().map(Value::from),
            Self::Enum { values } => values.contains(&word).then(|| word.into()),
            Self::Path => inside(&word, workspace?).map(Value::from),
        }
    }
}

/// Compiles a parameter's pattern so that it must match a whole value.
pub fn whole(pattern: &str) -> Result<regex::Regex, regex::Error> {
    // Alone first: `a)|(b` is valid only once wrapped, and would escape the anchors.
    regex_syntax::parse(pattern).map_err(|error| regex::Error::Syntax(error.to_string()))?;
    regex::RegexBuilder::new(&format!(r"\A(?:{pattern})\z")).size_limit(64 << 20).build()
}

fn matches_whole(pattern: &str, word: &str) -> bool {
    // A counted Unicode class such as `\w{1,80}` takes milliseconds to compile. On ASCII, its ASCII part decides the same.
    if pattern.is_ascii()
        && word.is_ascii()
        && !pattern.contains("\\x")
        && regex_syntax::ast::parse::Parser::new().parse(pattern).is_ok()
        && let Ok(quick) =
            regex::bytes::RegexBuilder::new(&format!(r"\A(?:{pattern})\z")).unicode(false).build()
    {
        return quick.is_match(word.as_bytes());
    }
    whole(pattern).is_ok_and(|regex| regex.is_match(word))
}

/// `path` relative to the workspace with no `.` or `..` left, unless it leads out.
/// The workspace itself is `.`.
pub fn inside(path: &str, workspace: &str) -> Option<String> {
    if path.len() > 4096 || path.contains('\0') {
        return None;
    }
    let relative = match path.strip_prefix(workspace) {
        _ if !path.starts_with('/') => path,
        Some(rest) if rest.is_empty() || rest.starts_with('/') => rest,
        _ => return None,
    };
    let mut parts = Vec::new();
    for part in relative.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()?),
            _ => parts.push(part),
        }
    }
    Some(if parts.is_empty() { ".".to_owned() } else { parts.join("/") })
}

/// The JSON Schema of a step's parameters.
pub fn schema(params: &BTreeMap<String, Param>) -> Value {
    let properties: Map<_, _> = params.iter().map(|(name, param)| (name.clone(), param.schema())).collect();
    let required: Vec<_> =
        params.iter().filter(|(_, param)| param.is_required()).map(|(name, _)| name).collect();
    json!({ "type": "object", "properties": properties, "required": required })
}

/// Checks `given` against a task's parameters and its argv. Reports every fault at once.
pub fn check<'a>(
    job: &Job,
    task: Task<'_>,
    given: impl IntoIterator<Item = (&'a String, &'a Value)>,
) -> Result<Values, Refusal> {
    let params = task.params();
    let workspace = job.workspace.as_ref().map(|workspace| workspace.root.path.as_str());
    if let Task::Step(step) = task
        && let Some(tool) = step.tool()
    {
        let given = given.into_iter().map(|(name, value)| (name.clone(), value.clone()));
        return crate::mcp::check_arguments(step, tool, workspace, given.collect());
    }
    let given: BTreeMap<_, _> = given.into_iter().filter(|(_, value)| !value.is_null()).collect();
    let unknown = given.keys().filter(|name| !params.contains_key(**name)).take(10);
    let mut faults: Vec<_> =
        unknown.map(|name| format!("there is no parameter {}", text::quote(name))).collect();
    let mut values = Values::new();
    for (name, param) in params.iter() {
        let Some(value) = given.get(name).copied().or(param.default.as_ref()) else {
            faults.extend(param.is_required().then(|| format!("`{name}` is missing")));
            continue;
        };
        match (param.kind.accept(value, workspace), value) {
            (Some(value), _) => drop(values.insert(name.clone(), value)),
            (None, Value::String(path)) if param.kind == Kind::Path => {
                let message = format!("{} is not a path inside the workspace.", text::quote(path));
                return Err(Refusal::new(
                    Code::PathDenied,
                    message,
                    "Give a path relative to the workspace.",
                ));
            }
            (None, _) => faults.push(format!("`{name}` must be {}", param.kind.expected())),
        }
    }
    if let (true, Some(command)) = (faults.is_empty(), task.command()) {
        faults.extend(command.args.iter().filter_map(|arg| argument_fault(arg, &params, &values)));
    }
    if faults.is_empty() {
        return Ok(values);
    }
    let describe = |(name, param): (&String, &Param)| {
        format!("{name}{} ({})", if param.is_required() { "" } else { "?" }, param.kind.expected())
    };
    let next = match params.iter().map(describe).collect::<Vec<_>>().as_slice() {
        [] => "This step takes no parameters.".to_owned(),
        expected => format!("Expected: {}.", expected.join("; ")),
    };
    Err(Refusal::new(Code::InvalidParams, format!("Wrong parameters: {}.", faults.join("; ")), next))
}

/// Refuses a value that a program would read as an option, or that an argv cannot hold.
fn argument_fault(template: &str, params: &BTreeMap<String, Param>, values: &Values) -> Option<String> {
    let mut at_start = true;
    for piece in pieces(template, |name| values.contains_key(name)) {
        let Piece::Slot(name) = piece else {
            at_start = false;
            continue;
        };
        let (param, word) = (params.get(name)?, word(values.get(name)?));
        if word.contains('\0') {
            return Some(format!("`{name}` must not contain a NUL character"));
        }
        let dash_allowed = param.allow_dash || matches!(param.kind, Kind::Enum { .. });
        if at_start && word.starts_with('-') && !dash_allowed {
            return Some(format!(
                "`{name}` must not start with `-`, which the program would read as an option"
            ));
        }
        at_start &= word.is_empty();
    }
    None
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Piece<'a> {
    /// Never empty.
    Text(&'a str),
    Slot(&'a str),
}

/// Splits a template at each `{name}` that `is_slot` knows. Other braces are plain text.
pub fn pieces(template: &str, is_slot: impl Fn(&str) -> bool) -> Vec<Piece<'_>> {
    let (mut pieces, mut done, mut open) = (Vec::new(), 0, None);
    for (at, byte) in template.bytes().enumerate() {
        if byte == b'{' {
            open = Some(at);
        } else if byte == b'}'
            && let Some(start) = open.take().filter(|start| is_slot(&template[start + 1..at]))
        {
            pieces.extend((done < start).then(|| Piece::Text(&template[done..start])));
            pieces.push(Piece::Slot(&template[start + 1..at]));
            done = at + 1;
        }
    }
    pieces.extend((done < template.len()).then(|| Piece::Text(&template[done..])));
    pieces
}

/// Fills a template in one pass, so a value is never read as a template itself.
pub fn fill(template: &str, lookup: impl Fn(&str) -> Option<String>) -> String {
    let text = |piece| match piece {
        Piece::Text(text) => text.to_owned(),
        Piece::Slot(name) => lookup(name).unwrap_or_default(),
    };
    pieces(template, |name| lookup(name).is_some()).into_iter().map(text).collect()
}

/// A checked value as it appears in an argument.
pub fn word(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::{Command, Step, Work, Workspace};

    fn checked(args: &[&str], params: Vec<(&str, Kind)>, given: Value) -> Result<Value, Code> {
        let mut step = Step::default();
        let args = args.iter().map(|&arg| arg.to_owned()).collect();
        step.action.work = Work::Run(Command { program: "/bin/x".into(), args });
        step.params = params.into_iter().map(|(name, kind)| (name.into(), Param::new(kind))).collect();
        let mut workspace = Workspace::default();
        workspace.root.path = "/w".into();
        let job = Job { workspace: Some(workspace), ..Job::default() };
        let values = check(&job, Task::Step(&step), given.as_object().unwrap());
        values.map(|values| json!(values)).map_err(|refusal| refusal.code)
    }

    fn string(pattern: Option<&str>) -> Kind {
        Kind::String { pattern: pattern.map(Into::into), max_length: 10 }
    }

    #[test]
    fn a_pattern_must_match_the_whole_value() {
        let run =
            |pattern, value| checked(&["{p}"], vec![("p", string(Some(pattern)))], json!({ "p": value }));
        assert_eq!(run("a|b", "b"), Ok(json!({ "p": "b" })));
        for (pattern, value) in [("a|b", "ab"), ("a", "a\n"), ("a)|(b", "ax")] {
            assert_eq!(run(pattern, value), Err(Code::InvalidParams));
        }
    }

    #[test]
    fn a_value_cannot_start_an_option_even_behind_an_empty_one() {
        let run = |arg| {
            checked(&[arg], vec![("a", string(None)), ("b", string(None))], json!({ "a": "", "b": "-x" }))
        };
        assert_eq!(run("{a}{b}"), Err(Code::InvalidParams));
        assert!(run("--name={a}{b}").is_ok());
    }

    #[test]
    fn paths_are_made_relative_and_never_lead_out() {
        let run = |path| checked(&[], vec![("p", Kind::Path)], json!({ "p": path }));
        for path in ["src/a", "./src//a", "/w/src/a", "x/../src/a/"] {
            assert_eq!(run(path), Ok(json!({ "p": "src/a" })));
        }
        for path in ["..", "a/../../w/a", "/etc/passwd", "/work/a", "/w/../a", "a\0"] {
            assert_eq!(run(path), Err(Code::PathDenied));
        }
    }

    #[test]
    fn unambiguous_spellings_are_accepted() {
        let params = || vec![("n", Kind::Integer { min: Some(1), max: Some(9) }), ("b", Kind::Boolean)];
        let run = |given| checked(&[], params(), given);
        assert_eq!(run(json!({ "n": "3", "b": "True", "other": null })), Ok(json!({ "b": true, "n": 3 })));
        for n in [json!(3.5), json!(10), json!("3x"), json!([3]), json!(null)] {
            assert_eq!(run(json!({ "n": n, "b": true })), Err(Code::InvalidParams));
        }
    }

    #[test]
    fn only_declared_names_are_filled_and_only_once() {
        let lookup = |name: &str| (name == "a").then(|| "{a}".to_owned());
        assert_eq!(fill("{{a}} {b} {a", lookup), "{{a}} {b} {a");
        assert_eq!(fill("x{a}y", |_| Some("{z}".into())), "x{z}y");
    }
}
