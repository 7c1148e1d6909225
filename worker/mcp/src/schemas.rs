//! Holding a call's arguments to the whole of its tool's schema.

use boon::{Compiler, SchemaIndex, SchemeUrlLoader};
use serde_json::Value;
use std::collections::HashMap;
use writ_protocol::mcp::Tool;
use writ_protocol::{Code, Refusal, text};

/// The schemas of the tools that have been called, by name.
#[derive(Default)]
pub struct Schemas(HashMap<String, (boon::Schemas, SchemaIndex)>);

impl Schemas {
    pub fn check(&mut self, tool: &Tool, arguments: &Value) -> Result<(), Refusal> {
        if !self.0.contains_key(&tool.name) {
            // The patterns of JavaScript and Python can look around, and Rust's cannot. Those are left to the server.
            let compiled = compile(tool.schema()).or_else(|_| compile(without_patterns(tool.schema())));
            self.0.insert(tool.name.clone(), compiled.map_err(|why| unusable(tool, &why))?);
        }
        let (schemas, index) = &self.0[&tool.name];
        schemas.validate(arguments, *index).map_err(|error| {
            let faults: Vec<_> = error.causes.iter().take(10).map(ToString::to_string).collect();
            let message = format!("Wrong parameters: {}.", text::clip(&faults.join("; "), 2000));
            Refusal::new(Code::InvalidParams, message, "work_prepare with this `step` shows its schema.")
        })
    }
}

fn compile(schema: Value) -> Result<(boon::Schemas, SchemaIndex), String> {
    const NAME: &str = "urn:writ:tool";
    let (mut compiler, mut schemas) = (Compiler::new(), boon::Schemas::new());
    // It knows no scheme, so a `$ref` loads nothing.
    compiler.use_loader(Box::new(SchemeUrlLoader::new()));
    let in_words = |error| format!("{error:#}");
    compiler.add_resource(NAME, schema).map_err(in_words)?;
    let index = compiler.compile(NAME, &mut schemas).map_err(in_words)?;
    Ok((schemas, index))
}

/// Takes out each `pattern` that cannot be compiled.
fn without_patterns(schema: Value) -> Value {
    match schema {
        Value::Object(fields) => {
            let is_usable = |(key, value): &(String, Value)| {
                key != "pattern"
                    || !value.is_string()
                    || compile(serde_json::json!({ "pattern": value })).is_ok()
            };
            fields.into_iter().filter(is_usable).map(|(key, value)| (key, without_patterns(value))).collect()
        }
        Value::Array(items) => items.into_iter().map(without_patterns).collect(),
        other => other,
    }
}

fn unusable(tool: &Tool, why: &str) -> Refusal {
    let message =
        format!("The schema of {} is not valid: {}.", text::quote(&tool.name), text::clip(why, 500));
    Refusal::new(Code::InvalidJob, message, "Its server must be mended, and then granted again.")
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn check(property: Value, value: Value) -> Result<(), Code> {
        let tool = Tool::new("t", "", json!({ "properties": { "a": property } }), None);
        Schemas::default().check(&tool, &json!({ "a": value })).map_err(|refusal| refusal.code)
    }

    #[test]
    fn only_a_pattern_that_looks_around_is_left_to_the_server() {
        let both = json!({ "allOf": [{ "pattern": "^(?!x)" }, { "pattern": "^[a-z]+$" }] });
        assert_eq!(check(both.clone(), json!("xy")), Ok(()));
        assert_eq!(check(both, json!("x1")), Err(Code::InvalidParams));
    }

    #[test]
    fn a_reference_loads_no_file() {
        assert_eq!(check(json!({ "$ref": "file:///dev/zero" }), json!(1)), Err(Code::InvalidJob));
    }
}
