//! What each language's tests need in a sandbox. Found by looking only: nothing of the project's is run.

use super::{Plan, Project};
use anyhow::Result;
use std::path::{Path, PathBuf};
use writ_operator::resolve::{programs, read_small};

pub struct Language {
    pub name: &'static str,
    markers: &'static [&'static str],
    pub plan: fn(&Project) -> Result<Plan>,
}

impl Language {
    pub const ALL: &[Self] = &[
        Self { name: "rust", markers: &["Cargo.toml"], plan: rust },
        Self { name: "go", markers: &["go.mod"], plan: go },
        Self {
            name: "python",
            markers: &["pyproject.toml", "setup.py", "setup.cfg", "pytest.ini", "tox.ini"],
            plan: python,
        },
        Self { name: "node", markers: &["package.json"], plan: node },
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
    let by_marker = Language::ALL.iter().find(|it| it.markers.iter().any(|marker| project.has(marker)));
    let has_python =
        || [".", "tests"].iter().flat_map(|it| project.entries(it)).any(|it| it.ends_with(".py"));
    by_marker.or_else(|| Language::ALL.iter().find(|it| it.name == "python" && has_python()))
}

pub fn unknown(project: &Project) -> Plan {
    Plan {
        write: or_else(project.existing(&["src", "lib"]), "src/**"),
        pin: project.existing(&["test", "tests", "Makefile"]),
        suite: words("make test"),
        ..Plan::default()
    }
}

fn rust(project: &Project) -> Result<Plan> {
    let manifest: toml::Table = project.read("Cargo.toml").parse().unwrap_or_default();
    let members = manifest.get("workspace").and_then(|it| it.get("members")?.as_array());
    let members = members
        .into_iter()
        .flatten()
        .filter_map(|it| Some(it.as_str()?.trim_start_matches("./").trim_end_matches('/')));
    let members: Vec<_> = members.filter(|it| !matches!(*it, "" | ".") && !it.contains("..")).collect();
    let under = |name: &str| members.iter().map(|it| format!("{it}/{name}/**")).collect::<Vec<_>>();
    let all = if members.is_empty() { "" } else { " --workspace" };
    let mut plan = Plan {
        write: or_else([project.existing(&["src"]), under("src")].concat(), "src/**"),
        pin: [
            project.existing(&["tests", "src/tests", "src/tests.rs"]),
            under("tests")
                .into_iter()
                .filter(|it| it.contains("*/tests") || project.has(it.trim_end_matches("/**")))
                .collect(),
        ]
        .concat(),
        suite: words(&format!("cargo test --offline{all}")),
        filtered: Some(words(&format!("cargo test --offline{all} {{filter}}"))),
        fetch: Some("cargo fetch".to_owned()),
        ..Plan::default()
    };
    let (cargo, shorten) = (project.find("cargo")?, |path: &Path| project.person.shorten(path));
    let home = project.place("CARGO_HOME", ".cargo");
    // Cargo unpacks crates and takes locks in its home, so that cannot be read-only. A target
    // directory inside the workspace would be a mount, which `cargo clean` cannot remove.
    plan.cache = vec![shorten(&home), "~/.cache/writ-target".to_owned()];
    plan.hide = ["credentials", "credentials.toml"].map(|it| shorten(&home.join(it))).into();
    plan.env = vec![("CARGO_HOME", shorten(&home)), ("CARGO_TARGET_DIR", plan.cache[1].clone())];
    if cargo.with_file_name("rustup").exists() {
        let rustup = project.place("RUSTUP_HOME", ".rustup");
        project.expose(&rustup, &mut plan);
        plan.env.push(("RUSTUP_HOME", shorten(&rustup)));
    }
    project.install(&cargo, &mut plan);
    project.set_path(&[&cargo], &mut plan);
    // A target directory of the person's own is large, and no input to the tests.
    plan.hide.push("target".to_owned());
    Ok(plan)
}

fn go(project: &Project) -> Result<Plan> {
    let go = project.find("go")?;
    let modules = match std::env::var_os("GOMODCACHE") {
        Some(_) => project.place("GOMODCACHE", ""),
        None => project.place("GOPATH", "go").join("pkg/mod"),
    };
    let modules = project.person.shorten(&modules);
    let mut plan = Plan {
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
        ..Plan::default()
    };
    project.install(&go, &mut plan);
    project.set_path(&[&go], &mut plan);
    Ok(plan)
}

fn node(project: &Project) -> Result<Plan> {
    let package: serde_json::Value = serde_json::from_str(&project.read("package.json")).unwrap_or_default();
    let has_script = package["scripts"]["test"].as_str().is_some_and(|it| !it.contains("no test specified"));
    let has_dependencies = ["dependencies", "devDependencies"].iter().any(|it| package.get(it).is_some());
    let installer =
        [("pnpm-lock.yaml", "pnpm"), ("yarn.lock", "yarn")].into_iter().find(|it| project.has(it.0));
    let is_source = |name: &&String| {
        [".js", ".mjs", ".cjs", ".ts"].iter().any(|it| name.ends_with(it))
            && !["test", "spec", "config"].iter().any(|it| name.contains(it))
    };
    let sources = project.entries(".").iter().filter(is_source).cloned().collect();
    let mut plan = Plan {
        write: or_else([project.existing(&["src", "lib"]), sources].concat(), "src/**"),
        pin: project.existing(&["package.json", "test", "tests", "__tests__", "test.js"]),
        env: vec![("CI", "true".to_owned()), ("npm_config_update_notifier", "false".to_owned())],
        suite: words(if has_script { "npm test" } else { "node --test" }),
        fetch: has_dependencies.then(|| format!("{} install", installer.map_or("npm", |it| it.1))),
        ..Plan::default()
    };
    if has_dependencies || project.has("node_modules") {
        plan.cache = words("node_modules");
    }
    let beside = ["src", "lib", "."].into_iter().flat_map(|it| project.entries(it));
    let beside: Vec<_> = beside.collect();
    for kind in
        ["test", "spec"].into_iter().filter(|kind| beside.iter().any(|it| it.contains(&format!(".{kind}."))))
    {
        plan.pin.push(format!("**/*.{kind}.*"));
    }
    let mut found = vec![project.find("node")?];
    if has_script {
        found.push(project.find("npm")?);
    }
    found.iter().for_each(|it| project.install(it, &mut plan));
    project.set_path(&found.iter().map(PathBuf::as_path).collect::<Vec<_>>(), &mut plan);
    Ok(plan)
}

fn python(project: &Project) -> Result<Plan> {
    let active = std::env::var_os("VIRTUAL_ENV").map(PathBuf::from);
    let venv = [".venv", "venv", "env"].map(|it| project.root.join(it)).into_iter().chain(active);
    let venv = venv
        .into_iter()
        .find(|it| it.join("pyvenv.cfg").exists() && programs::is_program(&it.join("bin/python")));
    let python = match &venv {
        Some(venv) => venv.join("bin/python"),
        None => behind_pyenv(project, project.find("python3")?),
    };
    let is_test =
        |name: &str| name.starts_with("test") || name.ends_with("_test.py") || name == "conftest.py";
    let is_source = |name: &String| project.has(&format!("{name}/__init__.py")) || name.ends_with(".py");
    let (tests, mut sources): (Vec<_>, Vec<_>) =
        project.entries(".").into_iter().filter(is_source).partition(|it| is_test(it));
    sources.retain(|it| !["setup.py", "noxfile.py", "docs", "examples"].contains(&it.as_str()));
    let mut plan = Plan {
        write: or_else([project.existing(&["src"]), project.existing(&sources)].concat(), "src/**"),
        pin: [project.existing(&["tests", "test"]), project.existing(&tests)].concat(),
        env: vec![("PYTHONDONTWRITEBYTECODE", "1".to_owned())],
        ..Plan::default()
    };
    plan.pin.sort();
    plan.pin.dedup();
    project.install(&python, &mut plan);
    // Without this, the tests of a `src` layout would import an installed copy, or nothing.
    if project.has("src") && !project.has("src/__init__.py") {
        plan.env.push(("PYTHONPATH", project.person.shorten(&project.root.join("src"))));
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
        project.expose(packages, &mut plan);
    }
    let directory = ["tests", "test"].into_iter().find(|it| project.root.join(it).is_dir());
    if is_installed || personal.is_some() || !uses_unittest(project, directory.unwrap_or(".")) {
        plan.suite = run("-m pytest -q -p no:cacheprovider");
        plan.filtered = Some(run("-m pytest -q -p no:cacheprovider -k {filter}"));
        plan.fetch =
            (!is_installed && personal.is_none()).then(|| format!("{program} -m pip install pytest"));
    } else {
        let start =
            directory.filter(|it| !project.has(&format!("{it}/__init__.py"))).map(|it| format!(" -s {it}"));
        plan.suite = run(&format!("-m unittest discover{}", start.unwrap_or_default()));
        plan.filtered = Some([plan.suite.clone(), words("-k *{filter}*")].concat());
    }
    Ok(plan)
}

fn uses_unittest(project: &Project, directory: &str) -> bool {
    let tests =
        project.entries(directory).into_iter().filter(|it| it.starts_with("test") && it.ends_with(".py"));
    let tests: Vec<_> = tests.take(50).map(|it| project.read(&format!("{directory}/{it}"))).collect();
    tests.iter().any(|it| it.contains("TestCase")) && !tests.iter().any(|it| it.contains("import pytest"))
}

/// The directory of packages under `prefix` that has pytest.
fn pytest_under(prefix: &Path) -> Option<PathBuf> {
    let versions = std::fs::read_dir(prefix.join("lib")).ok()?.flatten().map(|it| it.path());
    let mut packages = versions.flat_map(|it| [it.join("site-packages"), it.join("dist-packages")]);
    packages.find(|it| it.join("pytest").is_dir())
}

/// The interpreter that a pyenv shim would pick. The shim needs a shell and all of pyenv.
fn behind_pyenv(project: &Project, python: PathBuf) -> PathBuf {
    let Some(pyenv) = python.parent().filter(|it| it.ends_with("shims")).and_then(Path::parent) else {
        return python;
    };
    let files = project.root.ancestors().map(|it| it.join(".python-version")).chain([pyenv.join("version")]);
    let chosen =
        std::env::var("PYENV_VERSION").ok().or_else(|| files.into_iter().find_map(|it| read_small(&it).ok()));
    let chosen = chosen.as_deref().and_then(|it| it.split([':', '\n', '\r', ' ']).next()).unwrap_or("system");
    let installed = std::fs::read_dir(pyenv.join("versions")).into_iter().flatten().flatten();
    let names = installed.filter_map(|it| it.file_name().into_string().ok());
    let version = names
        .filter(|it| it == chosen || it.starts_with(&format!("{chosen}.")))
        .max_by_key(|it| (it == chosen, it.len(), it.clone()));
    match version {
        Some(version) => pyenv.join("versions").join(version).join("bin/python3"),
        None if chosen == "system" => PathBuf::from("/usr/bin/python3"),
        None => python,
    }
}
