//! `writ init`: a first job file, fitted to the project in this folder or copied from a template.

mod languages;
mod registries;
mod server;
mod shell;

use super::page;
use crate::context::Context;
use crate::roles::users::sudoer;
use anyhow::{Context as _, Result, anyhow, bail, ensure};
use languages::Language;
use serde_json::json;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use writ_operator::resolve::{self, Person, programs};
use writ_operator::words;
use writ_protocol::text;

macro_rules! templates {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../../../examples/", $name, ".toml")))),*] };
}

const TEMPLATES: &[(&str, &str)] = templates![
    "github-pr",
    "nginx",
    "pg-backup",
    "push",
    "restic-backup",
    "restic-check",
    "service-triage",
    "ssh-deploy",
    "update-deps",
    "webhook"
];

/// In place of a template's name, asks for a job made from a server's tools.
const MCP: &str = "mcp";

#[derive(clap::Args)]
pub struct Init {
    /// A language, a template or `mcp`; `--list` names them [default: the language of this folder]
    template: Option<String>,
    #[arg(long, value_name = "JOB.toml", default_value = "writ.toml")]
    out: PathBuf,
    /// Name the languages and templates, and write nothing
    #[arg(long)]
    list: bool,
    /// Write a job for everyday development: any command, on a private draft
    #[arg(long)]
    shell: bool,
    /// What the agent is to do
    #[arg(long, value_name = "TEXT", requires = "shell")]
    title: Option<String>,
    /// For `mcp`: what to call the server [default: a name from its command]
    #[arg(long, requires = "command")]
    name: Option<String>,
    /// For `mcp`: the server's program and its arguments
    #[arg(last = true, value_name = "PROGRAM", conflicts_with_all = ["shell", "list"])]
    command: Vec<String>,
}

/// What a project's job needs. Paths are as the job file will spell them.
#[derive(Default)]
struct Suggestion {
    write: Vec<String>,
    pin: Vec<String>,
    pin_existing: Vec<String>,
    hide: Vec<String>,
    cache: Vec<String>,
    tools: Vec<String>,
    env: Vec<(&'static str, String)>,
    /// The hosts that packages come from.
    net: Vec<String>,
    /// Runs every test.
    suite: Vec<String>,
    /// Runs those that `{filter}` picks, where the test runner can.
    filtered: Option<Vec<String>>,
    /// What to run beforehand, since steps have no network.
    fetch: Option<String>,
}

/// The folder, and the person whose toolchains serve it.
struct Project {
    root: PathBuf,
    person: Person,
}

impl Init {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let languages = || Language::ALL.iter().map(|language| language.name);
        let names: Vec<_> = languages().chain(TEMPLATES.iter().map(|template| template.0)).collect();
        if self.list {
            let about = |(name, text): &(&str, &str)| {
                let title = text.lines().find_map(|line| line.strip_prefix("title = ")).unwrap_or_default();
                vec![(*name).to_owned(), title.trim_matches('"').to_owned()]
            };
            let rows =
                languages().map(|name| vec![name.to_owned(), "Make this project's tests pass".to_owned()]);
            return context.show(&names, || {
                page::table(&["TEMPLATE", "JOB"], rows.chain(TEMPLATES.iter().map(about))).join("\n")
                    + "\n\nFor an MCP server: writ init mcp -- PROGRAM [ARGUMENT]..."
            });
        }
        let (wanted, file) = (self.template.as_deref(), words::word(&self.out.to_string_lossy()));
        ensure!(
            self.command.is_empty() || wanted == Some(MCP),
            "a command after `--` goes with `writ init mcp`"
        );
        if let Some((name, text)) = TEMPLATES.iter().find(|template| Some(template.0) == wanted) {
            ensure!(!self.shell, "`--shell` goes with a language, and `{name}` is a template");
            create(&self.out, text)?;
            return context.show(&json!({ "file": self.out, "template": name }), || {
                format!("Wrote {file} from the {name} template. Fit it to your case as its comments say, then:\n  writ authorize {file}")
            });
        }

        let folder =
            self.out.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let project = Project {
            root: folder.canonicalize().context("cannot open the folder")?,
            person: Person::current(sudoer()),
        };
        if wanted == Some(MCP) {
            return self.for_server(context, &project, &file);
        }
        let language = match wanted {
            Some(name) => {
                Some(Language::ALL.iter().find(|language| language.name == name).ok_or_else(|| {
                    anyhow!(
                        "there is no template {}. {}",
                        text::quote(name),
                        text::choices(name, names.iter().copied())
                    )
                })?)
            }
            None => languages::detect(&project),
        };
        let mut suggestion = language
            .map_or_else(|| Ok(languages::unknown(&project)), |language| (language.suggest)(&project))?;
        let name = language.map(|language| language.name);
        let text = if self.shell {
            shell::adapt(&project, name, &mut suggestion);
            shell::job_file(&project, &suggestion, self.title.as_deref(), &file)
        } else {
            job_file(&project, &suggestion, &file)
        };
        create(&self.out, &text)?;
        context.show(&json!({ "file": self.out, "template": name, "fetch": suggestion.fetch }), || {
            let what = name.map_or(
                "No Rust, Python, Node or Go project is here, so put in your own test command".to_owned(),
                |language| {
                    format!("It runs this {language} project's tests with `{}`", suggestion.suite.join(" "))
                },
            );
            if self.shell {
                let fetch: String = suggestion.fetch.iter().map(|fetch| format!("  {fetch}\n")).collect();
                return text::visible_lines(&format!(
                    "Wrote {file}. {what}.\nTo review and sign it:\n{fetch}  writ authorize {file}"
                ));
            }
            let fetch = suggestion
                .fetch
                .iter()
                .map(|fetch| format!("  {fetch}    # first, as steps have no network\n"))
                .collect::<String>();
            let next = format!("{fetch}  writ try {file}\n  writ authorize {file}");
            text::visible_lines(&format!("Wrote {file}. {what}.\nCheck its `write`, then:\n{next}"))
        })
    }

    fn for_server(&self, context: &Context, project: &Project, file: &str) -> Result<ExitCode> {
        let server::Drafted { text, server, tools } =
            server::draft(context, project, &self.command, self.name.as_deref(), file)?;
        create(&self.out, &text)?;
        context.show(&json!({ "file": self.out, "template": MCP, "server": server, "tools": tools }), || {
            let tools = words::count(tools.len() as u64, "tool");
            text::visible_lines(&format!(
                "Wrote {file}, with the {tools} of the server {server}. Each call would wait for your approval, and \
                 the server could change no file.\nKeep the tools that you need, and check `write` and `net`. Then:\n  writ authorize {file}"
            ))
        })
    }
}

/// Makes a new file that belongs to the folder's owner, also under sudo.
fn create(path: &Path, text: &str) -> Result<()> {
    let mut file = match File::create_new(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            bail!("{} already exists; remove it, or name another file with --out", path.display())
        }
        file => file.with_context(|| format!("cannot create {}", path.display()))?,
    };
    file.write_all(text.as_bytes())?;
    if nix::unistd::geteuid().is_root() {
        let folder = fs::metadata(std::path::absolute(path)?.with_file_name("."))?;
        std::os::unix::fs::fchown(&file, Some(folder.uid()), Some(folder.gid()))?;
    }
    Ok(())
}

fn string(text: &str) -> String {
    text::visible_json(&text::json(&text))
}

fn list(items: &[String]) -> String {
    format!("[{}]", items.iter().map(|item| string(item)).collect::<Vec<_>>().join(", "))
}

/// `first`, and then the words of the folder's name.
fn job_id(first: &str, project: &Project) -> String {
    let name = project.root.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let words =
        name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| word.contains(char::is_alphabetic));
    std::iter::once(first).chain(words).collect::<Vec<_>>().join("-").chars().take(40).collect()
}

fn hidden(project: &Project, suggestion: &Suggestion) -> Vec<String> {
    let with_secrets = project.existing(&[".env.local", ".env.production", ".envrc", ".npmrc", ".pypirc"]);
    [vec!["**/.env".to_owned()], with_secrets, suggestion.hide.clone()].concat()
}

fn job_file(project: &Project, suggestion: &Suggestion, file: &str) -> String {
    let id = job_id("fix", project);
    let mut text =
        "# A job for an agent. It can do only what this file lists, and only once you sign it:\n#\n"
            .to_owned();
    text.extend(
        suggestion
            .fetch
            .iter()
            .map(|fetch| format!("#   {}    (first, as steps have no network)\n", text::visible(fetch))),
    );
    text += &format!("#   writ try {0}\n#   writ authorize {0}\n", text::visible(file));
    text += &format!("id = \"{id}\"\ntitle = \"Make the tests pass\"\nworkspace = \".\"\nexpires = \"8h\"\n");
    for (comment, key, items) in [
        (
            "What the agent may change. All else that a step writes is thrown away.",
            "write",
            &suggestion.write,
        ),
        ("What must stay as it is now, so that the tests cannot be bent to pass.", "pin", &suggestion.pin),
        ("What no step can see.", "hide", &hidden(project, suggestion)),
        (
            "What steps may read besides the workspace and the system's own directories.",
            "tools",
            &suggestion.tools,
        ),
        ("Kept from step to step, as private copies. Yours are never changed.", "cache", &suggestion.cache),
    ] {
        text += &format!("\n# {comment}\n{key} = {}\n", list(items));
    }
    text += "\n# Tests that lie inside `write` can be edited too. To read the diff before the job counts as done:\n# review = true\n";
    if !suggestion.env.is_empty() {
        text += "\n[env]\n";
        text.extend(suggestion.env.iter().map(|(name, value)| format!("{name} = {}\n", string(value))));
    }
    text += "\n[steps.test]\n";
    match &suggestion.filtered {
        Some(run) => {
            text += &format!(
                "description = \"Run the tests whose names match the filter, or all of them\"\nrun = {}\n",
                list(run)
            );
            text += "params.filter = { type = \"string\", max_length = 200, default = \"\" }\n";
        }
        None => text += &format!("description = \"Run the tests\"\nrun = {}\n", list(&suggestion.suite)),
    }
    text + &format!(
        "write = []\n\n# The proof: the job is done only when this passes on the final files.\n[checks.suite]\nrun = {}\n",
        list(&suggestion.suite)
    )
}

impl Project {
    fn has(&self, name: &str) -> bool {
        self.root.join(name).exists()
    }

    fn read(&self, name: &str) -> String {
        resolve::read_small(&self.root.join(name)).unwrap_or_default()
    }

    /// Those of `names` that exist, as patterns.
    fn existing(&self, names: &[impl AsRef<str>]) -> Vec<String> {
        let pattern =
            |name: &str| if self.root.join(name).is_dir() { format!("{name}/**") } else { name.to_owned() };
        names.iter().map(AsRef::as_ref).filter(|name| self.has(name)).map(pattern).collect()
    }

    /// The plain names in one of its directories, in order.
    fn entries(&self, directory: &str) -> Vec<String> {
        let entries = fs::read_dir(self.root.join(directory)).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.retain(|name| {
            !name.starts_with(['.', '!', '~'])
                && !name.contains('\\')
                && writ_protocol::rules::is_literal(name)
        });
        names.sort();
        names
    }

    /// Where a variable says, or else a place in the home directory.
    fn place(&self, variable: &str, usual: &str) -> PathBuf {
        let path = std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
        let path = path.unwrap_or_else(|| Path::new(&self.person.home).join(usual));
        path.canonicalize().unwrap_or(path)
    }

    fn find(&self, name: &str) -> Result<PathBuf> {
        let found = self
            .person
            .toolchains()
            .into_iter()
            .map(|directory| directory.join(name))
            .find(|path| programs::is_program(path));
        found.with_context(|| format!("cannot find `{name}`; install it, or put its directory on PATH"))
    }

    /// Lets steps see `path`, unless they do already.
    fn expose(&self, path: &Path, suggestion: &mut Suggestion) {
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let is_granted = suggestion
            .tools
            .iter()
            .chain(&suggestion.cache)
            .any(|directory| path.starts_with(self.person.expand(directory)));
        if path.exists() && !is_granted && !programs::is_system(&path) && !path.starts_with(&self.root) {
            suggestion.tools.push(self.person.shorten(&path));
        }
    }

    /// Lets steps run `program`, with all that was installed along with it.
    fn install(&self, program: &Path, suggestion: &mut Suggestion) {
        for link in programs::links(program) {
            self.expose(programs::installation(&link, &self.person), suggestion);
        }
    }

    /// Puts the directories of `found` before the system's, if any is not among them.
    fn set_path(&self, found: &[&Path], suggestion: &mut Suggestion) {
        let directories = found.iter().filter_map(|program| program.parent()?.canonicalize().ok());
        let mut own: Vec<_> = directories
            .filter(|directory| !std::env::split_paths(writ_worker::PATH).any(|system| system == *directory))
            .map(|directory| self.person.shorten(&directory))
            .collect();
        own.dedup();
        if !own.is_empty() {
            suggestion.env.push(("PATH", format!("{}:/usr/local/bin:/usr/bin:/bin", own.join(":"))));
        }
    }
}
