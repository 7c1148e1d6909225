//! What writ adds to the call of another MCP server's tool.

use crate::job::{Job, workspace};
use crate::measure::{Row, medians, paused};
use std::path::Path;
use std::process::{Command, Stdio};
use writ_testkit::{Mcp, Writ, json};

const INSTALLED: &str = "/opt/writ-test-hosts";

pub fn a_call() -> Result<Vec<Row>, String> {
    let [node, servers] = ["node", "servers"].map(|name| Path::new(INSTALLED).join(name));
    let script = servers.join("node_modules/.bin/mcp-server-filesystem");
    if !script.exists() {
        return Err("needs `tests/hosts/install.sh servers`".to_owned());
    }
    let (writ, mut rows) = (Writ::start(), Vec::new());
    for (id, files, measure) in [
        ("small", 10, "What a call of a server's tool adds"),
        ("large", 50_000, "The same among 50,000 files"),
    ] {
        let workspace = workspace(&writ, id);
        for number in 0..files {
            workspace.write(format!("{}/{number}", number / 100), "a line\n");
        }
        let server =
            format!("[mcp.files]\nrun = ['node', {script:?}, '.']\ntools.read_text_file.read_only = true");
        let mut job = Job::start(&writ, id, &format!("tools = [{node:?}, {servers:?}]\n{server}"));
        let mut other = Job { id: job.id.clone(), agent: writ.mcp() };
        let mut direct = Mcp::spawn(
            Command::new(node.join("bin/node")).arg(&script).arg(&workspace.root).stderr(Stdio::null()),
        );
        let arguments = json!({ "path": workspace.path("0/0") });
        let call = json!({ "name": "read_text_file", "arguments": arguments });
        let [through, alone, step] = medians(
            200,
            [
                &mut || paused(|| job.step("files.read_text_file", arguments.clone())),
                &mut || {
                    paused(|| {
                        assert_eq!(
                            direct.request("tools/call", call.clone())["result"]["content"][0]["text"],
                            "a line\n"
                        )
                    })
                },
                &mut || paused(|| other.nothing()),
            ],
        );
        rows.push(Row::ratio(measure, through.saturating_sub(alone), ("a `/bin/true` step", step), 1.5));
    }
    Ok(rows)
}
