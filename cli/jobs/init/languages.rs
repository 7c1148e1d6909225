//! What each language's tests need in a sandbox. Found by looking only: nothing of the project's is run.

use super::{Project, Suggestion};
use anyhow::Result;
use std::path::{Path, PathBuf};
use writ_operator::resolve::{programs, read_small};

pub struct Language {
    pub name: &'static str,
    markers: &'static [&'static str],
    pub suggest: fn(&Project) -> Result<Suggestion>,
}

impl Language {
    pub const ALL: &[Self] = &[
        Self { name: "rust", markers: &["Cargo.toml"], suggest: rust },
        Self { name: "go", markers: &["go.mod"], suggest: go },
        Self {
            name: "python",
            markers: &["pyproject.toml", "setup.py", "setup.cfg", "pytest.ini", "tox.ini"],
            suggest: python,
        },
        Self { name: "node", markers: &["package.json"], suggest: node },
    ];
}

fn words(line: &str) -> Vec<String> {
    line.split(' ').map(str::to_owned).collect()
}

fn or_else(found: Vec<String>, otherwise: &str) -> Vec<String> {
    if found.is_empty() { words(otherwise) } else { found }
}

/// By its manifest, or else by loose Python files.
pub fn detect(project: &Project) -> Option<&'static Language> {
    let by_marker =
        Language::ALL.iter().find(|language| language.markers.iter().any(|marker| project.has(marker)));
    let has_python = || {
        [".", "tests"]
            .iter()
            .flat_map(|directory| project.entries(directory))
            .any(|name| name.ends_with(".py"))
    };
    by_marker.or_else(|| Language::ALL.iter().find(|language| language.name == "python" && has_python()))
}

pub fn unknown(project: &Project) -> Suggestion {
    Suggestion {
        write: or_else(project.existing(&["src", "lib"]), "src/**"),
        pin: project.existing(&["test", "tests", "Makefile"]),
        suite: words("make test"),
        ..Suggestion::default()
    }
}

fn rust(project: &Project) -> Result<Suggestion> {
    let manifest: toml::Table = project.read("Cargo.toml").parse().unwrap_or_default();
    let members = manifest.get("workspace").and_then(|workspace| workspace.get("members")?.as_array());
    let members = members
        .into_iter()
        .flatten()
        .filter_map(|member| Some(member.as_str()?.trim_start_matches("./").trim_end_matches('/')));
    let members: Vec<_> =
        members.filter(|member| !matches!(*member, "" | ".") && !member.contains("..")).collect();
    let under = |name: &str| members.iter().map(|member| format!("{member}/{name}/**")).collect::<Vec<_>>();
    let all = if members.is_empty() { "" } else { " --workspace" };
    let mut suggestion = Suggestion {
        write: or_else([project.existing(&["src"]), under("src")].concat(), "src/**"),
        pin: [
            project.existing(&["tests", "src/tests", "src/tests.rs"]),
            under("tests")
                .into_iter()
                .filter(|pattern| pattern.contains("*/tests") || project.has(pattern.trim_end_matches("/**")))
                .collect(),
        ]
        .concat(),
        suite: words(&format!("cargo test --offline{all}")),
        filtered: Some(words(&format!("cargo test --offline{all} {{filter}}"))),
        fetch: Some("cargo fetch".to_owned()),
        ..Suggestion::default()
    };
    let (cargo, shorten) = (project.find("cargo")?, |path: &Path| project.person.shorten(path));
    let home = project.place("CARGO_HOME", ".cargo");
    // Cargo unpacks crates and takes locks in its home, so that cannot be read-only. A target
    // directory inside the workspace would be a mount, which `cargo clean` cannot remove.
    suggestion.cache = vec![shorten(&home), "~/.cache/writ-target".to_owned()];
    suggestion.hide = ["credentials", "credentials.toml"].map(|name| shorten(&home.join(name))).into();
    suggestion.env = vec![("CARGO_HOME", shorten(&home)), ("CARGO_TARGET_DIR", suggestion.cache[1].clone())];
    if cargo.with_file_name("rustup").exists() {
        let rustup = project.place("RUSTUP_HOME", ".rustup");
        project.expose(&rustup, &mut suggestion);
        suggestion.env.push(("RUSTUP_HOME", shorten(&rustup)));
    }
    project.install(&cargo, &mut suggestion);
    project.set_path(&[&cargo], &mut suggestion);
    // A target directory of the person's own is large, and no input to the tests.
    suggestion.hide.push("target".to_owned());
    Ok(suggestion)
}

fn go(project: &Project) -> Result<Suggestion> {
    let go = project.find("go")?;
    let modules = match std::env::var_os("GOMODCACHE") {
        Some(_) => project.place("GOMODCACHE", ""),
        None => project.place("GOPATH", "go").join("pkg/mod"),
    };
    let modules = project.person.shorten(&modules);
    let mut suggestion = Suggestion {
        write: words("**/*.go"),
        pin: words("**/*_test.go"),
        cache: vec![modules.clone(), "~/.cache/writ-go-build".to_owned()],
        env: vec![
            ("GOMODCACHE", modules),
            ("GOCACHE", "~/.cache/writ-go-build".to_owned()),
            ("GOPROXY", "off".to_owned()),
        ],
        suite: words("go test -count=1 ./..."),
        filtered: Some(words("go test -run={filter} ./...")),
        fetch: Some("go mod download".to_owned()),
        ..Suggestion::default()
    };
    project.install(&go, &mut suggestion);
    project.set_path(&[&go], &mut suggestion);
    Ok(suggestion)
}

fn node(project: &Project) -> Result<Suggestion> {
    let package: serde_json::Value = serde_json::from_str(&project.read("package.json")).unwrap_or_default();
    let has_script =
        package["scripts"]["test"].as_str().is_some_and(|script| !script.contains("no test specified"));
    let has_dependencies = ["dependencies", "devDependencies"].iter().any(|key| package.get(key).is_some());
    let installer =
        [("pnpm-lock.yaml", "pnpm"), ("yarn.lock", "yarn")].into_iter().find(|known| project.has(known.0));
    let is_source = |name: &&String| {
        [".js", ".mjs", ".cjs", ".ts"].iter().any(|extension| name.ends_with(extension))
            && !["test", "spec", "config"].iter().any(|word| name.contains(word))
    };
    let sources = project.entries(".").iter().filter(is_source).cloned().collect();
    let mut suggestion = Suggestion {
        write: or_else([project.existing(&["src", "lib"]), sources].concat(), "src/**"),
        pin: project.existing(&["package.json", "test", "tests", "__tests__", "test.js"]),
        env: vec![("CI", "true".to_owned()), ("npm_config_update_notifier", "false".to_owned())],
        suite: words(if has_script { "npm test" } else { "node --test" }),
        fetch: has_dependencies.then(|| format!("{} install", installer.map_or("npm", |known| known.1))),
        ..Suggestion::default()
    };
    if has_dependencies || project.has("node_modules") {
        suggestion.cache = words("node_modules");
    }
    let beside = ["src", "lib", "."].into_iter().flat_map(|directory| project.entries(directory));
    let beside: Vec<_> = beside.collect();
    for kind in ["test", "spec"]
        .into_iter()
        .filter(|kind| beside.iter().any(|name| name.contains(&format!(".{kind}."))))
    {
        suggestion.pin.push(format!("**/*.{kind}.*"));
    }
    let mut found = vec![project.find("node")?];
    if has_script {
        found.push(project.find("npm")?);
    }
    found.iter().for_each(|program| project.install(program, &mut suggestion));
    project.set_path(&found.iter().map(PathBuf::as_path).collect::<Vec<_>>(), &mut suggestion);
    Ok(suggestion)
}

fn python(project: &Project) -> Result<Suggestion> {
    let active = std::env::var_os("VIRTUAL_ENV").map(PathBuf::from);
    let venv = [".venv", "venv", "env"].map(|name| project.root.join(name)).into_iter().chain(active);
    let venv = venv.into_iter().find(|directory| {
        directory.join("pyvenv.cfg").exists() && programs::is_program(&directory.join("bin/python"))
    });
    let python = match &venv {
        Some(venv) => venv.join("bin/python"),
        None => behind_pyenv(project, project.find("python3")?),
    };
    let is_test =
        |name: &str| name.starts_with("test") || name.ends_with("_test.py") || name == "conftest.py";
    let is_source = |name: &String| project.has(&format!("{name}/__init__.py")) || name.ends_with(".py");
    let (tests, mut sources): (Vec<_>, Vec<_>) =
        project.entries(".").into_iter().filter(is_source).partition(|name| is_test(name));
    sources.retain(|name| !["setup.py", "noxfile.py", "docs", "examples"].contains(&name.as_str()));
    let mut suggestion = Suggestion {
        write: or_else([project.existing(&["src"]), project.existing(&sources)].concat(), "src/**"),
        pin: [project.existing(&["tests", "test"]), project.existing(&tests)].concat(),
        env: vec![("PYTHONDONTWRITEBYTECODE", "1".to_owned())],
        ..Suggestion::default()
    };
    suggestion.pin.sort();
    suggestion.pin.dedup();
    project.install(&python, &mut suggestion);
    // Without this, the tests of a `src` layout would import an installed copy, or nothing.
    if project.has("src") && !project.has("src/__init__.py") {
        suggestion.env.push(("PYTHONPATH", project.person.shorten(&project.root.join("src"))));
    }
    let program = match python.strip_prefix(&project.root) {
        Ok(inside) => inside.to_string_lossy().into_owned(),
        Err(_) => project.person.shorten(&python),
    };
    let run = |rest: &str| [vec![program.clone()], words(rest)].concat();

    let prefix = python.ancestors().nth(2).unwrap_or(&python);
    let personal = pytest_under(&Path::new(&project.person.home).join(".local")).filter(|_| venv.is_none());
    let system = || programs::is_system(&python).then(|| pytest_under(Path::new("/usr/local"))).flatten();
    let is_installed = pytest_under(prefix).or_else(system).is_some();
    if let Some(packages) = personal.as_ref().filter(|_| !is_installed) {
        project.expose(packages, &mut suggestion);
    }
    let directory = ["tests", "test"].into_iter().find(|name| project.root.join(name).is_dir());
    if is_installed || personal.is_some() || !uses_unittest(project, directory.unwrap_or(".")) {
        suggestion.suite = run("-m pytest -q -p no:cacheprovider");
        suggestion.filtered = Some(run("-m pytest -q -p no:cacheprovider -k {filter}"));
        suggestion.fetch =
            (!is_installed && personal.is_none()).then(|| format!("{program} -m pip install pytest"));
    } else {
        let start = directory
            .filter(|name| !project.has(&format!("{name}/__init__.py")))
            .map(|name| format!(" -s {name}"));
        suggestion.suite = run(&format!("-m unittest discover{}", start.unwrap_or_default()));
        suggestion.filtered = Some([suggestion.suite.clone(), words("-k *{filter}*")].concat());
    }
    Ok(suggestion)
}

fn uses_unittest(project: &Project, directory: &str) -> bool {
    let tests = project
        .entries(directory)
        .into_iter()
        .filter(|name| name.starts_with("test") && name.ends_with(".py"));
    let tests: Vec<_> = tests.take(50).map(|name| project.read(&format!("{directory}/{name}"))).collect();
    tests.iter().any(|source| source.contains("TestCase"))
        && !tests.iter().any(|source| source.contains("import pytest"))
}

/// The directory of packages under `prefix` that has pytest.
fn pytest_under(prefix: &Path) -> Option<PathBuf> {
    let versions = std::fs::read_dir(prefix.join("lib")).ok()?.flatten().map(|entry| entry.path());
    let mut packages =
        versions.flat_map(|version| [version.join("site-packages"), version.join("dist-packages")]);
    packages.find(|directory| directory.join("pytest").is_dir())
}

/// The interpreter that a pyenv shim would pick. The shim needs a shell and all of pyenv.
fn behind_pyenv(project: &Project, python: PathBuf) -> PathBuf {
    let Some(pyenv) = python.parent().filter(|directory| directory.ends_with("shims")).and_then(Path::parent)
    else {
        return python;
    };
    let files = project
        .root
        .ancestors()
        .map(|directory| directory.join(".python-version"))
        .chain([pyenv.join("version")]);
    let chosen = std::env::var("PYENV_VERSION")
        .ok()
        .or_else(|| files.into_iter().find_map(|file| read_small(&file).ok()));
    let chosen = chosen
        .as_deref()
        .and_then(|versions| versions.split([':', '\n', '\r', ' ']).next())
        .unwrap_or("system");
    let installed = std::fs::read_dir(pyenv.join("versions")).into_iter().flatten().flatten();
    let names = installed.filter_map(|entry| entry.file_name().into_string().ok());
    let version = names
        .filter(|name| name == chosen || name.starts_with(&format!("{chosen}.")))
        .max_by_key(|name| (name == chosen, name.len(), name.clone()));
    match version {
        Some(version) => pyenv.join("versions").join(version).join("bin/python3"),
        None if chosen == "system" => PathBuf::from("/usr/bin/python3"),
        None => python,
    }
}
