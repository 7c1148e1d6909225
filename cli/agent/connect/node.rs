//! Pi and OpenClaw: a JavaScript plugin each, named in a JSON configuration that may have comments.

use super::Edits;
use anyhow::{Context, Result};
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstNode, CstObject, CstRootNode};
use serde_json::Value;
use std::path::Path;

const CLIENT: (&str, &str) = ("writ.js", include_str!("../../../plugins/pi/writ.js"));
const PI: [(&str, &str); 3] = [
    ("package.json", include_str!("../../../plugins/pi/package.json")),
    ("index.js", include_str!("../../../plugins/pi/index.js")),
    CLIENT,
];
const OPENCLAW: [(&str, &str); 4] = [
    ("package.json", include_str!("../../../plugins/openclaw/package.json")),
    ("openclaw.plugin.json", include_str!("../../../plugins/openclaw/openclaw.plugin.json")),
    ("index.js", include_str!("../../../plugins/openclaw/index.js")),
    CLIENT,
];

pub fn pi(home: &Path, settings: &Value) -> Result<Edits> {
    let (mut edits, folder) = (Edits::default(), home.join("writ"));
    edits.skill(home)?;
    edits.plugin(&folder, &PI, settings)?;
    edits.edit(&home.join("settings.json"), |old| {
        edit(old, |config| include(config, "packages", &folder.to_string_lossy()))
    })?;
    Ok(edits)
}

pub fn openclaw(home: &Path, config: &Path, settings: &Value) -> Result<Edits> {
    let (mut edits, folder) = (Edits::default(), home.join("writ"));
    edits.skill(home)?;
    edits.plugin(&folder, &OPENCLAW, settings)?;
    edits.edit(config, |old| edit(old, |config| enable_in_openclaw(config, &folder.to_string_lossy())))?;
    Ok(edits)
}

fn enable_in_openclaw(config: &CstObject, folder: &str) -> Result<()> {
    let restricts = |section: &CstObject| {
        section.array_value("allow").is_some_and(|allowed| !allowed.elements().is_empty())
    };
    let plugins = section(config, "plugins")?;
    include(&section(&plugins, "load")?, "paths", folder)?;
    // Starting an allowlist would switch every other plugin off.
    if restricts(&plugins) {
        include(&plugins, "allow", "writ")?;
    }
    let entry = section(&section(&plugins, "entries")?, "writ")?;
    match entry.get("enabled") {
        Some(enabled) => enabled.set_value(true.into()),
        None => drop(entry.append("enabled", true.into())),
    }
    // OpenClaw refuses `allow` and `alsoAllow` side by side.
    let tools = section(config, "tools")?;
    include(&tools, if restricts(&tools) { "allow" } else { "alsoAllow" }, "writ")
}

fn edit(old: &str, change: impl FnOnce(&CstObject) -> Result<()>) -> Result<String> {
    let root = CstRootNode::parse(old, &ParseOptions::default()).context("it is not valid JSON")?;
    change(&root.object_value_or_create().context("it does not hold an object")?)?;
    Ok(root.to_string())
}

fn section(parent: &CstObject, key: &str) -> Result<CstObject> {
    parent.object_value_or_create(key).with_context(|| format!("`{key}` is not an object"))
}

fn include(parent: &CstObject, key: &str, item: &str) -> Result<()> {
    let list = parent.array_value_or_create(key).with_context(|| format!("`{key}` is not a list"))?;
    let text = |node: &CstNode| node.as_string_lit()?.decoded_value().ok();
    if !list.elements().iter().filter_map(text).any(|listed| listed == item) {
        list.append(item.into());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn enabled(old: &str) -> Result<String> {
        edit(old, |config| enable_in_openclaw(config, "/p"))
    }

    #[test]
    fn allowlists_are_extended_but_never_started() {
        let new = enabled("{ // mine\n plugins: { allow: ['a'] }, tools: { allow: ['read',] } }").unwrap();
        assert!(new.contains("// mine") && new.contains(r#"['a', "writ"]"#), "{new}");
        assert!(new.contains(r#"['read', "writ""#) && !new.contains("alsoAllow"), "{new}");
        assert_eq!(enabled(&new).unwrap(), new);

        let new: Value = serde_json::from_str(&enabled("").unwrap()).unwrap();
        assert!(new["plugins"]["allow"].is_null());
        assert_eq!(new["tools"]["alsoAllow"][0], "writ");
    }

    #[test]
    fn a_configuration_of_another_shape_is_refused() {
        for old in ["{", "[]", "{ plugins: 1 }", "{ tools: { alsoAllow: 'x' } }"] {
            assert!(enabled(old).is_err(), "{old}");
        }
    }
}
