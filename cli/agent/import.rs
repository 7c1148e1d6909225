//! `writ import openfunction`: a work profile becomes one job file for each of its work items.

use crate::context::Context;
use anyhow::{Context as _, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf, absolute};
use std::process::ExitCode;
use writ_ipc::files;
use writ_protocol::rules::{self, MAX_LIFETIME, is_name};
use writ_protocol::{Digest, params, text};

const FIXTURE_CHECK: &str = "fixture-check";
/// Both steps take the fixture's path first. They use Node because the verifier needs it anyway.
const READ_FIXTURE: &str = "const fs = require('fs'), file = process.argv[1], bytes = fs.readFileSync(file); \
    const digest = require('crypto').createHash('sha256').update(bytes).digest('hex'), data = JSON.parse(bytes);";
const INSPECT: &str = "console.log(JSON.stringify({ fixture: data, expectedDigest: digest }));";
const CORRECT: &str = "if (digest !== process.argv[2].replace('sha256:', '')) { \
    console.error('The digest is stale: inspect again.'); process.exit(1); } \
    fs.writeFileSync(file, JSON.stringify({ ...data, status: 'corrected', value: 1 }, null, 2) + require('os').EOL);";
/// `pin` reaches only into the workspace, so a verifier outside it is compared with its digest here.
const VERIFY_PINNED: &str = r#"echo "$0  $2" | sha256sum --check --quiet && exec "$@""#;

#[derive(clap::Subcommand)]
pub enum Import {
    /// An OpenFunction work profile: writes ID.toml for each work item
    Openfunction {
        profile: PathBuf,
        /// Where to write the job files
        #[arg(long, value_name = "DIR", default_value = ".")]
        out: PathBuf,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Profile {
    workspace_root: PathBuf,
    backend: Backend,
    step_catalog: Catalog,
    #[serde(default)]
    limits: Limits,
    grant_ttl_ms: Option<u64>,
    lease_seconds: Option<u64>,
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase", rename_all_fields = "camelCase")]
enum Backend {
    Local { work_items: Vec<Item> },
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase", rename_all_fields = "camelCase")]
enum Catalog {
    Fixture { fixture_path: PathBuf, verifier_path: PathBuf },
    Module {},
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Limits {
    max_attempts: Option<u64>,
    max_duration_ms: Option<u64>,
    max_actions: Option<u64>,
    max_output_bytes: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Item {
    work_item_id: String,
    title: Option<String>,
    contract: Contract,
    plan: HermespecPlan,
    #[serde(default)]
    dependencies: Vec<String>,
    #[serde(default)]
    human_review_required: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Contract {
    include: Vec<String>,
    exclude: Vec<String>,
    acceptance_criteria: Value,
}

#[derive(Deserialize)]
struct HermespecPlan {
    steps: Vec<PlanStep>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PlanStep {
    id: String,
    required: Option<bool>,
    timeout_ms: Option<u64>,
}

/// A fixture catalog, with its paths resolved.
struct Fixture {
    /// Relative to the workspace.
    file: String,
    /// The same, when it is inside.
    verifier: Option<String>,
    verify: Vec<String>,
    tools: Vec<String>,
}

impl Fixture {
    /// Whether `pattern` covers the fixture or its verifier.
    fn reads(&self, pattern: &str) -> bool {
        let Ok(glob) = rules::glob(pattern.trim_start_matches("./").trim_end_matches('/')) else {
            return false;
        };
        let matcher = glob.compile_matcher();
        let mut paths = self.verifier.iter().chain([&self.file]).flat_map(|file| Path::new(file).ancestors());
        paths.any(|path| matcher.is_match(path))
    }
}

impl Import {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let Self::Openfunction { profile: path, out } = self;
        let profile = read(&path).with_context(|| format!("{} cannot be imported", path.display()))?;
        let workspace =
            resolve(absolute(&path)?.parent().unwrap_or(Path::new("/")), &profile.workspace_root)?;
        let mut notes = Vec::new();
        let fixture = match &profile.step_catalog {
            Catalog::Fixture { fixture_path, verifier_path } => {
                Some(fixture(&workspace, fixture_path, verifier_path)?)
            }
            Catalog::Module {} => {
                notes.push(
                    "A module catalog is JavaScript and cannot be imported. Add its steps by hand."
                        .to_owned(),
                );
                None
            }
        };

        let Backend::Local { work_items } = &profile.backend;
        ensure!(!work_items.is_empty(), "The profile has no work items.");
        let mut jobs: Vec<(PathBuf, String)> = Vec::new();
        for item in work_items {
            let id = text::quote(&item.work_item_id);
            ensure!(
                is_name(&item.work_item_id),
                "{id} cannot be a job's id. Use letters, digits, `-`, `_` and `.`."
            );
            let file = out.join(format!("{}.toml", item.work_item_id));
            ensure!(jobs.iter().all(|(other, _)| *other != file), "The profile has two work items {id}.");
            let free = file.symlink_metadata().is_err();
            ensure!(free, "{} exists, so nothing was written. Move it, or use --out DIR.", file.display());
            jobs.push((file, job(&profile, item, &workspace, fixture.as_ref(), &mut notes)));
        }
        fs::create_dir_all(&out).map_err(files::at(&out))?;
        for (file, job) in &jobs {
            File::create_new(file)
                .and_then(|mut file| file.write_all(job.as_bytes()))
                .map_err(files::at(file))?;
        }

        let written: Vec<_> = jobs.iter().map(|(file, _)| file.to_string_lossy()).collect();
        context.show(&json!({ "files": written, "notes": notes }), || {
            let lines = written.iter().map(|file| format!("Wrote {file}")).chain(notes.iter().cloned());
            let next = format!("Read each file, then sign it: writ authorize {}", written[0]);
            lines.chain([next]).map(|line| text::visible(&line) + "\n").collect()
        })
    }
}

fn read(path: &Path) -> Result<Profile> {
    let text = files::read_capped(path, "a profile", 1 << 20)?;
    let text = text.trim_start_matches('\u{feff}');
    let version = serde_json::from_str::<Value>(text)?.get("schemaVersion").cloned().unwrap_or_default();
    ensure!(version == 1, "its schemaVersion is {version}, and writ reads 1");
    Ok(serde_json::from_str(text)?)
}

fn resolve(base: &Path, path: &Path) -> Result<String> {
    let path = base.join(path);
    let real = path
        .canonicalize()
        .map_err(files::at(&path))
        .context("The profile names a path that is not there")?;
    real.into_os_string().into_string().ok().with_context(|| format!("{} is not UTF-8.", path.display()))
}

fn fixture(workspace: &str, file: &Path, verifier: &Path) -> Result<Fixture> {
    let (file, verifier) = (resolve(workspace.as_ref(), file)?, resolve(workspace.as_ref(), verifier)?);
    let Some(file) = params::inside(&file, workspace) else {
        bail!("The fixture {file} is outside the workspace {workspace}, so no job could change it.")
    };
    let mut fixture =
        Fixture { file, verifier: None, verify: Vec::new(), tools: node_home().into_iter().collect() };
    let run = |verifier: String| ["node".to_owned(), verifier, format!("./{}", fixture.file)];
    if let Some(inside) = params::inside(&verifier, workspace) {
        fixture.verify.extend(run(format!("./{inside}")));
        fixture.verifier = Some(inside);
    } else {
        let digest = Digest::of(fs::read(&verifier).map_err(files::at(verifier.as_ref()))?).hex();
        fixture.verify.extend(["sh", "-c", VERIFY_PINNED, &digest].map(str::to_owned));
        fixture.verify.extend(run(verifier.clone()));
        fixture.tools.push(verifier);
    }
    Ok(fixture)
}

/// Where Node is installed, if a sandbox would not see it by itself.
fn node_home() -> Option<String> {
    let path = std::env::var_os("PATH")?;
    let node = std::env::split_paths(&path).find_map(|dir| dir.join("node").canonicalize().ok())?;
    let home = node.parent()?.parent().filter(|home| !home.starts_with("/usr"))?;
    home.to_str().map(str::to_owned)
}

fn job(
    profile: &Profile,
    item: &Item,
    workspace: &str,
    fixture: Option<&Fixture>,
    notes: &mut Vec<String>,
) -> String {
    let id = &item.work_item_id;
    let seconds = |milliseconds: u64| milliseconds.div_ceil(1000);
    let mut job = Toml::default();
    job.comment("Imported from an OpenFunction work profile.");
    let criteria = &item.contract.acceptance_criteria;
    for criterion in criteria.as_array().map_or(std::slice::from_ref(criteria), Vec::as_slice) {
        if !criterion.is_null() {
            job.comment(&format!("Accepted when: {}", params::word(criterion)));
        }
    }
    job.set("id", id.as_str());
    job.set(
        "title",
        item.title.as_deref().or(criteria[0].as_str()).map_or(id.clone(), |title| text::clip(title, 100)),
    );
    job.set("workspace", workspace);
    let lifetime = profile.grant_ttl_ms.map(seconds);
    if lifetime > Some(MAX_LIFETIME) {
        notes.push(format!("{id}: the grant's life was cut to {}.", text::duration(MAX_LIFETIME)));
    }
    job.set("expires", lifetime.map(|seconds| text::duration(seconds.min(MAX_LIFETIME))));
    job.set("review", item.human_review_required.then_some(true));
    job.set("after", item.dependencies.clone());
    // Nothing but the fixture can be written, so an exclusion of what the steps read is not needed.
    let is_needed = |pattern: &&String| fixture.is_some_and(|fixture| fixture.reads(pattern));
    job.set(
        "hide",
        json!(item.contract.exclude.iter().filter(|pattern| !is_needed(pattern)).collect::<Vec<_>>()),
    );
    if let Some(fixture) = fixture {
        job.set("pin", fixture.verifier.as_deref().map(|path| vec![rules::literal(path)]));
        job.set("tools", fixture.tools.clone());
    } else {
        job.comment(&format!(
            "The contract included these. Allow what the steps need:\nwrite = {}",
            json!(item.contract.include)
        ));
    }

    job.table("limits");
    job.set("attempts", profile.limits.max_attempts);
    job.set("actions", profile.limits.max_actions);
    job.set("duration", profile.limits.max_duration_ms.map(seconds).map(text::duration));
    job.set("lease", profile.lease_seconds.map(text::duration));
    job.set("output", profile.limits.max_output_bytes);

    if let Some(fixture) = fixture {
        fixture_steps(&mut job, fixture);
    }
    let unplanned = (fixture.is_some() && item.plan.steps.iter().all(|step| step.id != FIXTURE_CHECK))
        .then(|| PlanStep { id: FIXTURE_CHECK.to_owned(), required: None, timeout_ms: None });
    for step in item.plan.steps.iter().chain(&unplanned) {
        if let Some(fixture) = fixture.filter(|_| step.id == FIXTURE_CHECK) {
            job.table(&format!("checks.{FIXTURE_CHECK}"));
            job.set("run", fixture.verify.clone());
        } else {
            // An empty `run` is a fault, so the job cannot be signed with part of its proof missing.
            notes.push(format!("{id}: the check {} needs its `run`.", text::quote(&step.id)));
            job.table(&format!("checks.{}", Toml::value(&json!(step.id))));
            job.0 += "run = []  # the command that this check runs\n";
        }
        job.set("timeout", step.timeout_ms.map(seconds).map(text::duration));
        job.set("required", step.required.filter(|required| !required));
    }
    job.0
}

fn fixture_steps(job: &mut Toml, fixture: &Fixture) {
    let file = format!("./{}", fixture.file);
    job.table("steps.inspect");
    job.set("description", "Show the fixture and its expectedDigest");
    job.set("run", json!(["node", "-e", format!("{READ_FIXTURE} {INSPECT}"), file]));
    job.table("steps.correct");
    job.set("description", "Mark the fixture as corrected, unless it changed since it was inspected");
    job.set("run", json!(["node", "-e", format!("{READ_FIXTURE} {CORRECT}"), file, "{expectedDigest}"]));
    job.0 += "params.expectedDigest = { type = \"string\", pattern = \"(sha256:)?[0-9a-f]{64}\" }\n";
    job.set("write", json!([rules::literal(&fixture.file)]));
}

/// Written line by line, because the `toml` crate writes no comments.
#[derive(Default)]
struct Toml(String);

impl Toml {
    fn comment(&mut self, lines: &str) {
        self.0.extend(lines.lines().map(|line| format!("# {}\n", text::visible(line))));
    }

    fn table(&mut self, name: &str) {
        self.0 += &format!("\n[{name}]\n");
    }

    /// Leaves out what is absent or empty.
    fn set(&mut self, key: &str, value: impl Into<Value>) {
        let value = value.into();
        if !value.is_null() && value != json!([]) {
            self.0 += &format!("{key} = {}\n", Self::value(&value));
        }
    }

    fn value(value: &Value) -> String {
        match value {
            Value::Array(items) => {
                format!("[{}]", items.iter().map(Self::value).collect::<Vec<_>>().join(", "))
            }
            // JSON's escapes are TOML's too, but TOML also forbids a bare DEL.
            _ => value.to_string().replace('\x7f', "\\u007f"),
        }
    }
}
