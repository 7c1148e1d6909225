//! Pi: a package of native tools.

use super::{Executable, has};
use crate::agent::connect::edits;
use crate::agent::connect::formats::Format;
use crate::agent::connect::record::Terminal;
use crate::agent::connect::setup::{Entry, Setup};
use crate::agent::connect::survey::Exposure;
use anyhow::{Context, Result};
use serde_json::{Value, json};
use std::path::Path;
use writ_protocol::report::Mode;

const CONFIG: &str = "settings.json";
const FOLDER: &str = "writ";
pub const CLIENT: (&str, &str) = ("writ.js", include_str!("../../../../plugins/pi/writ.js"));
const FILES: [(&str, &str); 5] = [
    ("package.json", include_str!("../../../../plugins/pi/package.json")),
    ("index.js", include_str!("../../../../plugins/pi/index.js")),
    ("terminal.js", include_str!("../../../../plugins/pi/terminal.js")),
    ("shell.js", include_str!("../../../../plugins/pi/shell.js")),
    CLIENT,
];

/// Pi loads what is in this folder by itself, so a slip in its settings cannot bring its built-in tools back.
const TERMINAL_EXTENSION: &str = "extensions/writ-terminal.js";
const LOAD_TERMINAL: &str = "export { default } from \"../writ/terminal.js\";\n";

/// Pi ignores the whole file unless it is strict JSON.
fn settings(home: &Path) -> Result<Value> {
    let path = home.join(CONFIG);
    let text = edits::read(&path)?.filter(|text| !text.trim().is_empty()).unwrap_or_else(|| "{}".to_owned());
    let parsed = serde_json::from_str(text.trim_start_matches('\u{feff}'));
    parsed.with_context(|| format!("Pi ignores {}, which must be JSON without comments", path.display()))
}

pub fn setup(home: &Path, writ: &Executable, mode: Mode, terminal: Option<&Terminal>) -> Result<Setup> {
    let folder = home.join(FOLDER);
    let mut setup = Setup::new(home).plugin(&folder, &FILES, writ.settings(mode, terminal));
    let mut entries = vec![Entry::Listed(&["packages"], folder.to_string_lossy().into_owned())];
    if terminal.is_some() {
        settings(home).context("Nothing was changed")?;
        setup = setup.file(home.join(TERMINAL_EXTENSION), LOAD_TERMINAL);
        // Without that extension, Pi then has no tools, and not its built-in ones.
        entries.push(Entry::Setting(&["defaultTools"], json!([])));
    }
    Ok(setup.config(home.join(CONFIG), Format::Json, entries))
}

pub fn exposure(home: &Path, has_terminal: bool) -> Result<Option<Exposure>> {
    let (config, folder) = (
        if has_terminal { settings(home)? } else { super::read(&home.join(CONFIG), Format::Json)? },
        home.join(FOLDER),
    );
    if !has(&config["packages"], &folder.to_string_lossy()) {
        return Ok(None);
    }
    let mut exposure = Exposure::default();
    if has_terminal && !home.join(TERMINAL_EXTENSION).exists() {
        exposure.faults.push(format!("{TERMINAL_EXTENSION} is missing"));
    }
    let has_built_in_tools = config["defaultTools"] != json!([]);
    if has_built_in_tools && has_terminal {
        exposure
            .faults
            .push("`defaultTools` is not empty, so Pi can fall back to its built-in tools".to_owned());
    } else if has_built_in_tools {
        exposure.around.push("bash, read, write, edit, grep, find and ls".to_owned());
    }
    exposure.around.push("the tools of any other package, extension or MCP server".to_owned());
    Ok(Some(exposure))
}
