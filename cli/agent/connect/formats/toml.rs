//! TOML.

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::Value;
use toml_edit::ser::ValueSerializer;
use toml_edit::{DocumentMut, Item, Table, TableLike};

pub fn parse(text: &str) -> Result<Value> {
    // The parser's own message quotes the line, which may hold a key.
    toml::from_str(text).map_err(|error| anyhow::anyhow!("it is not valid TOML: {}", error.message()))
}

pub fn replace(text: &str, key: &[&str], value: Option<&Value>) -> Result<String> {
    let mut document: DocumentMut = text.parse().ok().context("it is not valid TOML")?;
    let (last, names) = key.split_last().context("no key is named")?;
    let mut section: &mut dyn TableLike = document.as_table_mut();
    for name in names {
        let mut headless = Table::new();
        headless.set_implicit(true);
        let inner = section.entry(name).or_insert(Item::Table(headless));
        section = inner.as_table_like_mut().with_context(|| format!("`{name}` is not a table"))?;
    }
    match value {
        Some(value) => {
            let item = Item::Value(value.serialize(ValueSerializer::new())?);
            section.insert(last, item.into_table().map_or_else(|plain| plain, Item::Table));
        }
        None => drop(section.remove(last)),
    }
    Ok(document.to_string())
}
