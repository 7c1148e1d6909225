//! The MCP Inspector, as a client that shares nothing with ours.

use crate::host::{Offline, installed};
use crate::project::{self, JOB, catalog, names};
use writ_testkit::*;

const INSPECTOR: &str = "inspector/node_modules/.bin/mcp-inspector";

pub fn tests() -> Vec<Test> {
    tests![the_inspector_lists_strictly_and_calls_in_both_protocol_eras]
}

fn the_inspector_lists_strictly_and_calls_in_both_protocol_eras() {
    installed(INSPECTOR);
    let offline = Offline::enter();
    let writ = project::granted();
    let inspect = |flags: &[&str], era: &str, method: &[&str]| {
        let server = json!({ "command": exe(), "args": flags, "env": { "WRIT_DIR": writ.layout.root() } });
        writ.home(writ.agent).write("servers.json", json!({ "mcpServers": { "writ": server } }).to_string());
        let mut command = offline.command(&writ, INSPECTOR);
        command.env("MCP_INSPECTOR_SECRET_STORE", "memory");
        command.args([
            "--cli",
            "--config",
            "servers.json",
            "--server",
            "writ",
            "--protocol-era",
            era,
            "--method",
        ]);
        command.args(method).run().ok().json()
    };
    for era in ["legacy", "modern"] {
        let listed = inspect(&["mcp"], era, &["tools/list", "--strict"]);
        assert_eq!(names(listed["tools"].as_array().unwrap()), names(&catalog(&writ)));
        let called =
            inspect(&["mcp"], era, &["tools/call", "--tool-name", "work_prepare", "--tool-arg", "job=fix"]);
        let result: Value = serde_json::from_str(called["content"][0]["text"].as_str().unwrap()).unwrap();
        assert!(result["job"] == JOB && result["granted"] == true, "{result}");
    }
    for compat in ["openfunction", "hermespec", "omh"] {
        let listed = inspect(&["mcp", "--compat", compat], "modern", &["tools/list", "--strict"]);
        assert!(listed["tools"].as_array().unwrap().len() > catalog(&writ).len());
    }
}
