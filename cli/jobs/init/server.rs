//! `writ init mcp`: a job for an MCP server, with each of its tools held.

use super::{Project, Suggestion, hidden, list, string};
use crate::context::Context;
use crate::jobs::listing::list_tools;
use crate::progress::while_waiting;
use anyhow::{Result, anyhow, bail, ensure};
use std::io::Read;
use std::path::{Path, PathBuf};
use writ_operator::resolve::{self, programs, servers};
use writ_protocol::mcp::Tool;
use writ_protocol::{jobfile, rules, text};

/// The words of a path that do not tell one server from another.
const COMMON_WORDS: [&str; 13] =
    ["mcp", "server", "index", "main", "cli", "dist", "build", "bin", "src", "lib", "js", "mjs", "py"];
const INTERPRETERS: [&str; 8] = ["node", "python", "deno", "bun", "java", "ruby", "npx", "uvx"];

pub struct Drafted {
    pub text: String,
    pub server: String,
    pub tools: Vec<String>,
}

pub fn draft(
    context: &Context,
    project: &Project,
    argv: &[String],
    name: Option<&str>,
    file: &str,
) -> Result<Drafted> {
    ensure!(
        !argv.is_empty(),
        "give the server's command after `--`, as in `writ init mcp -- node server.js`"
    );
    let downloads =
        argv[0].ends_with("uvx") || (argv[0].ends_with("npx") && argv.iter().any(|word| word == "-y"));
    ensure!(
        !downloads,
        "{} would download the server, which has no network until its job is signed. Install it first, as with \
         `npm install --prefix ~/mcp PACKAGE` or `uv tool install PACKAGE`, and name its own program",
        text::quote(&argv[0])
    );
    let server = name.map_or_else(|| name_for(argv), str::to_owned);
    ensure!(rules::is_name(&server) && !server.contains('.'), "`--name` takes a-z, A-Z, 0-9, `-` and `_`");
    let head = head(project, argv, &server, file)?;
    let tools = while_waiting("Asking the server for its tools", || ask(context, project, &head, &server))?;
    ensure!(!tools.is_empty(), "the server has no tools");
    ensure!(
        tools.len() <= rules::MAX_ENTRIES,
        "the server has {} tools, and a job at most {}; write [mcp.{server}] with those that you need",
        tools.len(),
        rules::MAX_ENTRIES
    );
    let text = head + &tools.iter().map(|tool| table(&server, tool)).collect::<String>();
    Ok(Drafted { text, server, tools: tools.into_iter().map(|tool| tool.name).collect() })
}

fn ask(context: &Context, project: &Project, head: &str, server: &str) -> Result<Vec<Tool>> {
    let refusal = |faults: Vec<String>| anyhow!("no job can run this server:\n  {}", faults.join("\n  "));
    let draft = jobfile::parse(format!("{head}[mcp.{server}.tools.any]").as_bytes())
        .map_err(|faults| refusal(faults.iter().map(|located| located.fault.to_string()).collect()))?;
    let job = resolve::look_up(draft, &project.root, &project.person).map_err(|faults| {
        refusal(faults.iter().map(|fault| format!("{} {}", fault.cause, fault.fix)).collect())
    })?;
    let Some(step) = job.steps.values().next() else { bail!("the job has no server") };
    let listed = list_tools(context, servers::listing(&job, server, &step.action));
    Ok(listed.map_err(|(cause, fix)| anyhow!("{cause} {fix}"))?.unwrap_or_default())
}

/// All of the job file but its tools.
fn head(project: &Project, argv: &[String], server: &str, file: &str) -> Result<String> {
    let (mut suggestion, mut argv) = (Suggestion::default(), argv.to_vec());
    // The job file may be in another folder than the one from which these were named.
    let here = std::env::current_dir()?;
    for argument in
        argv.iter_mut().filter(|word| here != project.root && !word.is_empty() && Path::new(word).exists())
    {
        *argument = std::path::absolute(&argument)?.to_string_lossy().into_owned();
    }
    let program = if argv[0].contains('/') { project.root.join(&argv[0]) } else { project.find(&argv[0])? };
    let interpreter = interpreter(project, &program);
    let found: Vec<&Path> = interpreter.iter().map(PathBuf::as_path).chain([&*program]).collect();
    for link in found.iter().flat_map(|program| programs::links(program)) {
        project.expose(package(project, &link), &mut suggestion);
    }
    for path in argv[1..].iter().filter_map(|word| project.root.join(word).canonicalize().ok()) {
        project.expose(if path.is_dir() { &path } else { package(project, &path) }, &mut suggestion);
    }
    project.set_path(&found, &mut suggestion);

    let (file, run) = (text::visible(file), list(&argv));
    let (hide, tools) = (list(&hidden(project, &suggestion)), list(&suggestion.tools));
    let env: String =
        suggestion.env.iter().map(|(name, value)| format!("env.{name} = {}\n", string(value))).collect();
    Ok(format!(
        "# A job for an agent. It can call only the tools below, and only once you sign it:\n#\n\
         #   writ authorize {file}\n\
         id = \"{server}\"\ntitle = \"Use the {server} MCP server\"\nworkspace = \".\"\nexpires = \"8h\"\n\n\
         # What neither the server nor the agent can see.\nhide = {hide}\n\n\
         # What they may read besides the workspace and the system's own directories.\ntools = {tools}\n\n\
         [mcp.{server}]\nrun = {run}\n{env}\
         # What the server may change, such as [\"notes/**\"]. All else that it writes is thrown away.\nwrite = []\n\
         # The hosts that it may reach, such as [\"api.example.com:443\"].\nnet = []\n\n\
         # Delete each tool that the agent does not need. With `hold`, each call waits for your approval.\n\
         # For a tool that only looks, write read_only = true instead. To limit an argument, add a line such as\n\
         # params.folder = {{ type = \"enum\", values = [\"inbox\"] }}\n"
    ))
}

fn table(server: &str, tool: &Tool) -> String {
    let comment = |words: &str| format!("# {}\n", text::visible(&text::clip(words, 110)));
    if !rules::is_name(&format!("{server}.{}", tool.name)) {
        return format!("\n{}", comment(&format!("No step can have this tool's name: {}", tool.name)));
    }
    let mut text = "\n".to_owned();
    text.extend(tool.description.lines().map(str::trim).find(|line| !line.is_empty()).map(comment));
    let arguments = tool.arguments();
    if !arguments.is_empty() {
        text += &comment(&format!("Arguments: {}", arguments.join(", ")));
    }
    let key = if tool.name.contains('.') { string(&tool.name) } else { tool.name.clone() };
    text + &format!("[mcp.{server}.tools.{key}]\nhold = true\n")
}

/// The program that a script's first line names.
fn interpreter(project: &Project, script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    std::fs::File::open(script).ok()?.take(256).read_to_end(&mut start).ok()?;
    let start = String::from_utf8_lossy(&start);
    let mut words = start.strip_prefix("#!")?.lines().next()?.split_whitespace();
    match words.next()? {
        env if env.ends_with("/env") => project.find(words.find(|word| !word.starts_with('-'))?).ok(),
        named => Some(named.into()),
    }
}

/// What a file was installed with. A Node package needs those beside it.
fn package<'a>(project: &Project, file: &'a Path) -> &'a Path {
    let modules = file.ancestors().filter(|above| above.ends_with("node_modules")).last();
    modules.unwrap_or_else(|| programs::installation(file, &project.person))
}

/// The last telling part of the program's path, or of its script's.
fn name_for(argv: &[String]) -> String {
    let program = argv[0].rsplit('/').next().unwrap_or_default();
    let is_interpreter =
        INTERPRETERS.contains(&program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'));
    let script = argv[1..].iter().find(|word| is_interpreter && !word.starts_with('-'));
    let telling = |part: &str| {
        let words = part.split(|c: char| !c.is_ascii_alphanumeric());
        let words: Vec<_> = words.filter(|word| !word.is_empty() && !COMMON_WORDS.contains(word)).collect();
        Some(words.join("-").chars().take(20).collect::<String>())
            .filter(|name| !name.is_empty() && name != "file")
    };
    script
        .unwrap_or(&argv[0])
        .to_lowercase()
        .rsplit('/')
        .find_map(telling)
        .unwrap_or_else(|| "server".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_named_after_what_tells_it_apart() {
        let name = |line: &str| name_for(&line.split(' ').map(str::to_owned).collect::<Vec<_>>());
        assert_eq!(name("node /x/server-filesystem/dist/index.js /srv"), "filesystem");
        assert_eq!(name("/opt/venv/bin/python3.11 -m mcp_server_git"), "git");
        assert_eq!(name("/usr/bin/github-mcp-server stdio"), "github");
        assert_eq!(name("node server.js"), "server");
    }
}
