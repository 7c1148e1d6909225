//! JSON that may have comments.

use anyhow::{Context, Result};
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstArray, CstInputValue, CstObject, CstRootNode};
use serde_json::Value;

fn open(text: &str) -> Result<(CstRootNode, CstObject)> {
    let root = CstRootNode::parse(text, &ParseOptions::default()).context("it is not valid JSON")?;
    let top = root.object_value_or_create().context("it does not hold an object")?;
    Ok((root, top))
}

pub fn parse(text: &str) -> Result<Value> {
    open(text)?.1.to_serde_value().context("it is not valid JSON")
}

/// The object that holds `key`, made if need be, and the key's name in it.
fn holder<'a>(mut section: CstObject, key: &[&'a str]) -> Result<(CstObject, &'a str)> {
    let (last, names) = key.split_last().context("no key is named")?;
    for name in names {
        section =
            section.object_value_or_create(name).with_context(|| format!("`{name}` is not an object"))?;
    }
    Ok((section, last))
}

pub fn replace(text: &str, key: &[&str], value: Option<&Value>) -> Result<String> {
    let (root, top) = open(text)?;
    let (section, name) = holder(top, key)?;
    match (section.get(name), value) {
        (Some(property), Some(value)) => property.set_value(input(value)),
        (Some(property), None) => property.remove(),
        (None, Some(value)) => drop(section.append(name, input(value))),
        (None, None) => {}
    }
    Ok(root.to_string())
}

fn list(top: CstObject, key: &[&str]) -> Result<CstArray> {
    let (section, name) = holder(top, key)?;
    section.array_value(name).with_context(|| format!("`{name}` is not a list"))
}

pub fn append(text: &str, key: &[&str], item: &str) -> Result<String> {
    let (root, top) = open(text)?;
    list(top, key)?.append(item.into());
    Ok(root.to_string())
}

pub fn take_out(text: &str, key: &[&str], item: &str) -> Result<String> {
    let (root, top) = open(text)?;
    for element in list(top, key)?.elements() {
        if element.to_serde_value().is_some_and(|listed| listed == item) {
            element.remove();
        }
    }
    Ok(root.to_string())
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(value) => CstInputValue::Bool(*value),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(fields) => {
            CstInputValue::Object(fields.iter().map(|(name, field)| (name.clone(), input(field))).collect())
        }
    }
}
