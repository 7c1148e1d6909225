//! The servers' sides of git, cargo and restic.

use crate::server::{Handler, Out, Request, reply};
use base64::{Engine, prelude::BASE64_STANDARD};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use writ_protocol::Digest;
use writ_testkit::{Workspace, Writ, json, needs};

pub fn files(root: PathBuf) -> impl Handler {
    move |request: &Request, out: Out| match std::fs::read(root.join(&request.path()[1..])) {
        Ok(bytes) => reply(out, 200, "", bytes),
        Err(_) => reply(out, 404, "", ""),
    }
}

/// A directory with `project.git` in it, whose `main` has one commit.
pub fn forge(writ: &Writ) -> Workspace {
    needs::program("git");
    let forge = writ.new_workspace("forge");
    forge.write("seed/src/answer", "41\n").write("seed/Makefile", "test:\n\tgrep 42 src/answer\n");
    let commit = "git -c user.name=t -c user.email=t@example.com commit -qm first";
    writ.sh(
        &forge,
        &format!("cd seed; git init -qb main; git add .; {commit}; git clone -q --bare . ../project.git"),
    );
    forge
}

/// The real `git http-backend`. With a token, it asks for that as the password of `git`.
pub fn git_backend(forge: &Workspace, token: Option<&str>) -> impl Handler + use<> {
    use std::os::unix::process::CommandExt;
    let (root, owner, git) = (forge.root.clone(), forge.owner, needs::program("git"));
    let login = token.map(|token| format!("Basic {}", BASE64_STANDARD.encode(format!("git:{token}"))));
    move |request: &Request, out: Out| {
        if login.as_ref().is_some_and(|login| request.header("authorization") != login) {
            return reply(out, 401, "WWW-Authenticate: Basic\r\n", "");
        }
        let mut backend = Command::new(&git);
        backend.arg("http-backend").env_clear().env("GIT_PROJECT_ROOT", &root).current_dir(&root).envs([
            ("GIT_HTTP_EXPORT_ALL", "1"),
            ("REMOTE_USER", "git"),
            ("REQUEST_METHOD", &request.method),
            ("PATH_INFO", request.path()),
            ("QUERY_STRING", request.target.split_once('?').unwrap_or_default().1),
            ("CONTENT_TYPE", request.header("content-type")),
            ("HTTP_CONTENT_ENCODING", request.header("content-encoding")),
            ("HTTP_GIT_PROTOCOL", request.header("git-protocol")),
        ]);
        if needs::is_root() {
            backend.uid(owner).gid(owner);
        }
        let mut backend = backend.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        backend.stdin.take().unwrap().write_all(&request.body)?;
        let answer = backend.wait_with_output()?.stdout;
        let end = answer.windows(4).position(|it| it == b"\r\n\r\n").unwrap();
        let headers = str::from_utf8(&answer[..end + 2]).unwrap();
        let status = headers.strip_prefix("Status: ").map_or(200, |it| it[..3].parse().unwrap());
        reply(out, status, headers, &answer[end + 4..])
    }
}

/// Adds a version of the crate `answer` to a sparse registry that is served at `url`.
pub fn publish(writ: &Writ, registry: &Workspace, url: &str, version: &str, answer: u32) {
    let folder = format!("answer-{version}");
    let manifest = format!("[package]\nname = 'answer'\nversion = '{version}'\nedition = '2021'\n");
    registry.write(format!("{folder}/Cargo.toml"), manifest);
    registry.write(format!("{folder}/src/lib.rs"), format!("pub const IT: u32 = {answer};"));
    writ.sh(registry, &format!("tar czf {version}.crate {folder}"));
    let checksum = Digest::of(std::fs::read(registry.path(format!("{version}.crate"))).unwrap()).hex();
    let entry = json!({ "name": "answer", "vers": version, "deps": [], "features": {}, "cksum": checksum });
    let earlier = std::fs::read_to_string(registry.path("an/sw/answer")).unwrap_or_default();
    registry.write("an/sw/answer", format!("{earlier}{entry}\n"));
    registry.write("config.json", json!({ "dl": format!("{url}/{{version}}.crate") }).to_string());
}

/// A crate whose one test wants `answer::IT` to be 42, with the registry at `url` in place of crates.io.
pub fn rust_project(workspace: &Workspace, url: &str, ca: &Path) {
    let manifest = "[package]\nname = 'app'\nversion = '0.1.0'\nedition = '2021'\n[lib]\ndoctest = false\n";
    workspace.write("Cargo.toml", format!("{manifest}[dependencies]\nanswer = '1'\n"));
    workspace.write("src/lib.rs", "#[test]\nfn it_is_right() { assert_eq!(answer::IT, 42); }");
    let source = format!("source.crates-io.replace-with = 'test'\nsource.test.registry = 'sparse+{url}/'");
    workspace.write(".cargo/config.toml", format!("{source}\nhttp.cainfo = {ca:?}\n"));
}

/// The reading half of restic's REST protocol, over a local repository.
pub fn restic_backend(root: PathBuf) -> impl Handler {
    move |request: &Request, out: Out| {
        let (kind, name) = request.path()[1..].split_once('/').unwrap_or(("", "config"));
        if name.is_empty() {
            let list =
                |directory: PathBuf| std::fs::read_dir(directory).unwrap().map(|it| it.unwrap().path());
            let files =
                list(root.join(kind)).flat_map(|it| if it.is_dir() { list(it).collect() } else { vec![it] });
            let entry = |it: PathBuf| json!({ "name": it.file_name().unwrap().to_str(), "size": it.metadata().unwrap().len() });
            let listing = json!(files.map(entry).collect::<Vec<_>>()).to_string();
            return reply(out, 200, "Content-Type: application/vnd.x.restic.rest.v2\r\n", listing);
        }
        let bytes =
            std::fs::read(root.join(kind).join(if kind == "data" { &name[..2] } else { "" }).join(name))?;
        let (from, to) =
            request.header("range").trim_start_matches("bytes=").split_once('-').unwrap_or_default();
        let range = from.parse().unwrap_or(0)..=to.parse().unwrap_or(bytes.len() - 1);
        reply(out, if from.is_empty() { 200 } else { 206 }, "", &bytes[range])
    }
}
