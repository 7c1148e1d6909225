//! Pi: a package of native tools.

use super::{Executable, has, read};
use crate::agent::connect::formats::Format;
use crate::agent::connect::record::Terminal;
use crate::agent::connect::setup::{Entry, Setup};
use crate::agent::connect::survey::Exposure;
use anyhow::Result;
use serde_json::json;
use std::path::Path;
use writ_protocol::report::Mode;

const CONFIG: &str = "settings.json";
const FOLDER: &str = "writ";
const TERMINAL: &str = "terminal.js";
pub const CLIENT: (&str, &str) = ("writ.js", include_str!("../../../../plugins/pi/writ.js"));
const FILES: [(&str, &str); 5] = [
    ("package.json", include_str!("../../../../plugins/pi/package.json")),
    ("index.js", include_str!("../../../../plugins/pi/index.js")),
    (TERMINAL, include_str!("../../../../plugins/pi/terminal.js")),
    ("shell.js", include_str!("../../../../plugins/pi/shell.js")),
    CLIENT,
];

pub fn setup(home: &Path, writ: &Executable, mode: Mode, terminal: Option<&Terminal>) -> Setup {
    let folder = home.join(FOLDER);
    let mut entries = vec![Entry::Listed(&["packages"], folder.to_string_lossy().into_owned())];
    if terminal.is_some() {
        entries.push(Entry::Listed(&["extensions"], folder.join(TERMINAL).to_string_lossy().into_owned()));
        // Without that extension, Pi then has no tools, and not its built-in ones.
        entries.push(Entry::Setting(&["defaultTools"], json!([])));
    }
    Setup::new(home).plugin(&folder, &FILES, writ.settings(mode, terminal)).config(
        home.join(CONFIG),
        Format::Json,
        entries,
    )
}

pub fn exposure(home: &Path, has_terminal: bool) -> Result<Option<Exposure>> {
    let (config, folder) = (read(&home.join(CONFIG), Format::Json)?, home.join(FOLDER));
    if !has(&config["packages"], &folder.to_string_lossy()) {
        return Ok(None);
    }
    let mut exposure = Exposure::default();
    if has_terminal && !has(&config["extensions"], &folder.join(TERMINAL).to_string_lossy()) {
        exposure.faults.push(format!("`extensions` does not name {TERMINAL}"));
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
