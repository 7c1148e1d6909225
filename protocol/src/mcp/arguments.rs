//! A tool's arguments, held to the job's own limits and to the names and types in the tool's schema.
//!
//! The rest of a schema is the server's text, and can be costly to apply. So that is left to the confined client.

use super::Tool;
use crate::job::Step;
use crate::params::{self, Kind, Param, Values};
use crate::{Code, Refusal, bounded, text};
use serde_json::{Map, Value, json};

/// Gives the arguments in one spelling, with the job's defaults. Reports every fault at once.
pub fn check(
    step: &Step,
    tool: &Tool,
    workspace: Option<&str>,
    mut given: Values,
) -> Result<Values, Refusal> {
    let schema = tool.schema();
    let property = |name: &str| &schema["properties"][name];
    // Models send null for what they mean to leave out.
    given.retain(|name, value| {
        !value.is_null() || (types(property(name)).contains(&"null") && !step.params.contains_key(name))
    });
    let unknown = given.keys().filter(|name| !is_known(&schema, step, name)).take(10);
    let mut faults: Vec<_> =
        unknown.map(|name| format!("there is no parameter {}", text::quote(name))).collect();

    for (name, param) in &step.params {
        if let Some(default) = &param.default {
            let is_list = types(property(name)) == ["array"];
            given
                .entry(name.clone())
                .or_insert_with(|| if is_list { json!([default]) } else { default.clone() });
        }
    }
    for (name, value) in &mut given {
        let wanted = types(property(name));
        let Some(typed) = as_one_of(&wanted, value) else {
            faults.push(format!("{} must be of the type {}", text::quote(name), wanted.join(" or ")));
            continue;
        };
        *value = typed;
        let Some(param) = step.params.get(name) else { continue };
        match within_limit(&param.kind, value, workspace) {
            Some(allowed) => *value = allowed,
            None if param.kind == Kind::Path => {
                let message = format!("`{name}` is not a path inside the workspace.");
                return Err(Refusal::new(
                    Code::PathDenied,
                    message,
                    "Give a path relative to the workspace.",
                ));
            }
            None => faults.push(format!("`{name}` must be {}", param.kind.expected())),
        }
    }
    let missing = required(&schema, step).into_iter().filter(|name| !given.contains_key(name)).take(10);
    faults.extend(missing.map(|name| format!("{} is missing", text::quote(&name))));
    if faults.is_empty() {
        return Ok(given);
    }
    let message = format!("Wrong parameters: {}.", text::clip(&faults.join("; "), 2000));
    Err(Refusal::new(Code::InvalidParams, message, "work_prepare with this `step` shows its schema."))
}

/// The tool's own schema, with the job's limits laid over it.
pub fn schema(step: &Step, tool: &Tool) -> Value {
    let Value::Object(mut schema) = tool.schema() else { return json!({ "type": "object" }) };
    let required = required(&Value::Object(schema.clone()), step);
    for (name, param) in &step.params {
        let own = schema.get_mut("properties").and_then(|all| all.get_mut(name));
        if let Some(Value::Object(own)) = own {
            lay_over(own, param);
        }
    }
    if !step.params.is_empty() {
        let has_no_default = |name: &String| step.params.get(name).is_none_or(Param::is_required);
        schema.insert("required".to_owned(), required.into_iter().filter(has_no_default).collect());
    }
    schema.into()
}

fn lay_over(own: &mut Map<String, Value>, param: &Param) {
    let Value::Object(mut limit) = param.schema() else { return };
    limit.remove("type");
    own.remove("default");
    match own.get_mut("items") {
        Some(Value::Object(items)) => items.extend(limit),
        _ => own.extend(limit),
    }
}

/// Left out, a limited argument would be the server's to choose.
fn required(schema: &Value, step: &Step) -> Vec<String> {
    let by_server = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let mut names: Vec<_> =
        by_server.filter(|name| !step.params.contains_key(*name)).map(str::to_owned).collect();
    names.extend(step.params.keys().cloned());
    names
}

/// A name that the schema does not have could be another spelling of a limited one, which the server would take.
fn is_known(schema: &Value, step: &Step, name: &str) -> bool {
    let is_open = match &schema["additionalProperties"] {
        Value::Null => schema["properties"].is_null() || !schema["patternProperties"].is_null(),
        others => *others != false,
    };
    !schema["properties"][name].is_null() || (is_open && step.params.is_empty())
}

/// The limit on a list holds for each of its items. An empty list often means all, so it is within no limit.
fn within_limit(kind: &Kind, value: &Value, workspace: Option<&str>) -> Option<Value> {
    let one = |value: &Value| {
        let accepted = kind.accept(value, workspace)?;
        // The schema has decided the type, so only a path is spelled anew.
        match kind {
            Kind::Path => Some(accepted),
            _ => (params::word(&accepted) == params::word(value)).then(|| value.clone()),
        }
    };
    match value {
        Value::Array(items) if !items.is_empty() => items.iter().map(one).collect(),
        _ => one(value),
    }
}

/// The types that a property may have. There are none where its schema does not simply say.
fn types(property: &Value) -> Vec<&str> {
    let choices = property["anyOf"].as_array().or(property["oneOf"].as_array());
    match (&property["type"], choices) {
        (Value::String(only), _) => vec![only],
        (Value::Array(several), _) => several.iter().filter_map(Value::as_str).collect(),
        (_, Some(choices)) => {
            choices.iter().map(|choice| choice["type"].as_str()).collect::<Option<_>>().unwrap_or_default()
        }
        _ => Vec::new(),
    }
}

/// Models often send a number or a list as a string, or a string as a number.
fn as_one_of(wanted: &[&str], value: &Value) -> Option<Value> {
    let fits = |value: &Value| wanted.is_empty() || wanted.iter().any(|name| has_type(value, name));
    let other_reading = || match value {
        Value::String(text) => bounded::parse(text.as_bytes()).ok().filter(|parsed| !parsed.is_null()),
        Value::Number(number) => Some(number.to_string().into()),
        _ => None,
    };
    if fits(value) { Some(value.clone()) } else { other_reading().filter(fits) }
}

fn has_type(value: &Value, name: &str) -> bool {
    match value {
        Value::Null => name == "null",
        Value::Bool(_) => name == "boolean",
        Value::Number(number) => {
            name == "number"
                || (name == "integer" && number.as_f64().is_some_and(|number| number.fract() == 0.0))
        }
        Value::String(_) => name == "string",
        Value::Array(_) => name == "array",
        Value::Object(_) => name == "object",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn checked(given: Value) -> Result<Value, Code> {
        let properties = json!({
            "folder": { "type": "string", "default": "anywhere" },
            "paths": { "type": "array", "items": { "type": "string" } },
            "count": { "type": "integer" },
            "note": { "anyOf": [{ "type": "string" }, { "type": "null" }] },
        });
        let schema = json!({ "properties": properties, "additionalProperties": true });
        let params = [
            ("folder".into(), Param::new(Kind::Enum { values: vec!["inbox".into()] })),
            ("paths".into(), Param::new(Kind::Path)),
        ];
        let (step, tool) =
            (Step { params: params.into(), ..Step::default() }, Tool::new("t", "", schema, None));
        let check = |values| check(&step, &tool, Some("/w"), values).map_err(|refusal| refusal.code);
        let values = check(serde_json::from_value(given).unwrap())?;
        assert_eq!(check(values.clone()).as_ref(), Ok(&values));
        Ok(json!(values))
    }

    #[test]
    fn arguments_get_one_spelling() {
        assert_eq!(
            checked(json!({ "folder": "inbox", "paths": ["/w/a", "./b"], "count": "3", "note": null })),
            Ok(json!({ "count": 3, "folder": "inbox", "note": null, "paths": ["a", "b"] }))
        );
    }

    #[test]
    fn a_limit_cannot_be_left_out_or_gone_around() {
        for given in [
            json!({ "paths": ["a"] }),
            json!({ "paths": ["a"], "folder": null }),
            json!({ "paths": ["a"], "folder": "spam" }),
            json!({ "paths": ["a"], "folder": ["inbox"] }),
            json!({ "paths": ["a"], "folder": "inbox", "Folder": "spam" }),
            json!({ "paths": ["a"], "folder": "inbox", "count": "many" }),
        ] {
            assert_eq!(checked(given.clone()), Err(Code::InvalidParams), "{given}");
        }
        for paths in [json!(["a", "../b"]), json!([]), json!([["a"]])] {
            assert_eq!(checked(json!({ "folder": "inbox", "paths": paths })), Err(Code::PathDenied));
        }
    }

    #[test]
    fn a_limited_text_is_not_read_as_a_list_that_the_limit_has_not_seen() {
        assert!(checked(json!({ "folder": "inbox", "paths": r#"["\u002fetc"]"# })).is_err());
    }
}
