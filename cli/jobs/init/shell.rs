//! `writ init --shell`: a job for everyday development, made from what the project's tests need.

use super::registries::{self, Registry};
use super::{Project, Suggestion, hidden, job_id, list, string};
use std::path::Path;
use writ_protocol::text;

const DEFAULT_TITLE: &str = "Develop this project";
const PYTHON_PACKAGES: &str = "~/.cache/writ-python";

/// Turns the suggestion for a job that makes tests pass into one for a job that may also add tests and dependencies.
pub fn adapt(project: &Project, language: Option<&str>, suggestion: &mut Suggestion) {
    suggestion.write = vec!["**".to_owned()];
    suggestion.pin_existing = std::mem::take(&mut suggestion.pin);
    suggestion.pin_existing.retain(|pattern| pattern != "package.json");
    let registry = match language {
        Some("rust") => {
            suggestion.suite.retain(|word| word != "--offline");
            registries::cargo(project)
        }
        Some("go") => {
            suggestion.env.retain(|(name, _)| *name != "GOPROXY");
            registries::go(project)
        }
        Some("node") => node(project, suggestion),
        Some("python") => python(project, suggestion),
        _ => Registry::default(),
    };
    suggestion.env.extend(registry.env);
    suggestion.net = registry.hosts;
    // Python's is the test runner itself. The others' packages are fetched when they are needed.
    suggestion.fetch.take_if(|_| language != Some("python"));
}

/// The check does not see what the shell has installed, so it first installs what the manifest names.
fn after(install: &str, suite: &[String]) -> Vec<String> {
    let suite = shlex::try_join(suite.iter().map(String::as_str)).unwrap_or_default();
    vec!["sh".to_owned(), "-c".to_owned(), format!("{install} && {suite}")]
}

fn node(project: &Project, suggestion: &mut Suggestion) -> Registry {
    suggestion.cache = vec!["node_modules".to_owned(), "~/.cache/writ-npm".to_owned()];
    suggestion.env.push(("npm_config_cache", suggestion.cache[1].clone()));
    if let Ok(npm) = project.find("npm")
        && !["pnpm-lock.yaml", "yarn.lock"].iter().any(|lock| project.has(lock))
    {
        project.install(&npm, suggestion);
        suggestion.suite = after("npm install --no-audit --no-fund --no-save", &suggestion.suite);
    }
    registries::npm(project)
}

fn python(project: &Project, suggestion: &mut Suggestion) -> Registry {
    // Python and pytest load these by their names alone, so a new one could change how every test runs.
    suggestion.pin = vec!["**/{conftest,{site,user}customize}.py".to_owned()];
    suggestion.env.push(("PYTEST_ADDOPTS", "-p no:cacheprovider".to_owned()));
    let python = project.root.join(project.person.expand(&suggestion.suite[0]));
    project.set_path(&[&python], suggestion);
    let environment = python.ancestors().nth(2).filter(|prefix| prefix.join("pyvenv.cfg").exists());
    match environment.and_then(|directory| directory.strip_prefix(&project.root).ok()) {
        Some(inside) => suggestion.cache.push(inside.to_string_lossy().into_owned()),
        None => install_apart(suggestion),
    }
    if project.has("requirements.txt") {
        suggestion.suite[0] =
            Path::new(&suggestion.suite[0]).file_name().unwrap_or_default().to_string_lossy().into_owned();
        let install = format!("{} -m pip install -q -r requirements.txt", suggestion.suite[0]);
        suggestion.suite = after(&install, &suggestion.suite);
    }
    registries::pip(project)
}

/// Where there is no environment of the project's own to write to, pip installs into a cache.
fn install_apart(suggestion: &mut Suggestion) {
    suggestion.cache.push(PYTHON_PACKAGES.to_owned());
    suggestion.env.push(("PIP_TARGET", PYTHON_PACKAGES.to_owned()));
    match suggestion.env.iter_mut().find(|(name, _)| *name == "PYTHONPATH") {
        Some((_, path)) => *path = format!("{path}:{PYTHON_PACKAGES}"),
        None => suggestion.env.push(("PYTHONPATH", PYTHON_PACKAGES.to_owned())),
    }
}

pub fn job_file(project: &Project, suggestion: &Suggestion, title: Option<&str>, file: &str) -> String {
    let (id, title) = (job_id("dev", project), string(title.unwrap_or(DEFAULT_TITLE)));
    let mut text = format!(
        "# A job for everyday development. The agent gets a shell on a private draft of this folder, and your files\n\
         # change only when the draft lands. It counts once you sign it:\n#\n#   writ authorize {}\n\
         id = \"{id}\"\ntitle = {title}\nworkspace = \".\"\nexpires = \"8h\"\n",
        text::visible(file)
    );
    for (comment, key, items) in [
        ("What may land. All else stays in the draft.", "write", &suggestion.write),
        (
            "These stay as they are now. New files may be added beside them.",
            "pin_existing",
            &suggestion.pin_existing,
        ),
        ("These stay as they are now, and none may be added.", "pin", &suggestion.pin),
        ("What the agent cannot see.", "hide", &hidden(project, suggestion)),
        (
            "What it may read besides the workspace and the system's own directories.",
            "tools",
            &suggestion.tools,
        ),
        (
            "Kept as private copies, which never land. The shell and the check each have their own.",
            "cache",
            &suggestion.cache,
        ),
    ] {
        if !items.is_empty() {
            text += &format!("\n# {comment}\n{key} = {}\n", list(items));
        }
    }
    text +=
        "\n# To read the diff before it lands:\n# review = true\n\n[limits]\nattempts = 20\nlease = \"2h\"\n";
    if !suggestion.env.is_empty() {
        text += "\n[env]\n";
        text.extend(suggestion.env.iter().map(|(name, value)| format!("{name} = {}\n", string(value))));
    }
    let net = list(&suggestion.net);
    text + &format!(
        "\n# Any command, inside these walls. `net` is for fetching packages: empty it to keep the agent offline.\n\
         [shell]\nnet = {net}\n\n\
         # The proof: only a tree on which this passes lands.\n[checks.suite]\nrun = {}\nnet = {net}\n",
        list(&suggestion.suite)
    )
}
