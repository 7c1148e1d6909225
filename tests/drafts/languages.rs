//! A feature with a new test, on a real package in each language, under an unedited `writ init --shell`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_feature_lands_in_a_rust_crate,
        a_feature_lands_in_a_python_package_and_is_tried_on_a_server,
        a_feature_lands_in_a_node_package_with_a_new_dependency,
        a_feature_lands_in_a_go_module,
    ]
}

struct Project {
    agent: Mcp,
    job: String,
    writ: Writ,
}

impl Project {
    /// Runs `init` and signs once, as whoever runs the tests, since the toolchains are theirs.
    fn open(language: &str, registry: Option<(&str, &str)>) -> Self {
        let packages =
            std::env::var_os("WRIT_TEST_PACKAGES").map_or("/opt/writ-test-packages".into(), PathBuf::from);
        needs::that(packages.join(language).exists(), "needs tests/drafts/install.sh");
        let writ = Writ::start();
        let copy = format!(
            "cp -r '{}/.' .; git init -q; git add .; git -c user.name=n -c user.email=n@example.org commit -qm all",
            packages.join(language).display()
        );
        writ.sh(&writ.workspace, &copy);
        let as_tester = |args: &[&str]| {
            let mut command = writ.writ_as(rustix::process::geteuid().as_raw(), args);
            for name in ["HOME", "PATH", "CARGO_HOME", "RUSTUP_HOME", "PYENV_VERSION"] {
                command.envs(std::env::var_os(name).map(|value| (name, value)));
            }
            command.envs(registry).run().ok()
        };
        assert_eq!(
            as_tester(&["--json", "init", "--shell", "--title", "Add a feature"]).json()["template"],
            language
        );
        let review =
            as_tester(&["prepare"]).says("Add a feature").says("any command").says("may happen twice").stdout;
        assert!(
            review.lines().position(|line| line.contains("sha256:")).unwrap() < 40,
            "the review does not fit a screen:\n{review}"
        );
        let prepared = as_tester(&["--json", "prepare"]).json();
        as_tester(&["authorize", "--complete", "--digest", prepared["digest"].as_str().unwrap()]);
        let (job, mut agent) = (prepared["job"].as_str().unwrap().to_owned(), writ.mcp());
        agent.start(&job).ok();
        Self { agent, job, writ }
    }

    #[track_caller]
    fn sh(&mut self, line: &str) -> Reply {
        self.agent.step(&self.job, "shell", json!({ "command": line }))
    }

    #[track_caller]
    fn append(&mut self, path: &str, text: &str) {
        self.agent
            .step(&self.job, "shell", json!({ "command": format!("cat >> {path}"), "stdin": text }))
            .ok();
    }

    /// Lands the draft, and gives what git then says has changed.
    fn land(&mut self) -> String {
        let status = |writ: &Writ| writ.sh(&writ.workspace, "git status --short -- . ':!writ.toml'").stdout;
        self.agent.verify(&self.job).has("passed", true);
        assert_eq!(status(&self.writ), "");
        self.agent.finish(&self.job).has("state", "completed");
        assert_eq!(self.writ.json(&["grants", "list"]).as_array().unwrap().len(), 1);
        status(&self.writ)
    }
}

fn a_feature_lands_in_a_rust_crate() {
    needs::program("cargo");
    let mut project = Project::open("rust", None);
    project.append("src/lib.rs", "/// Whether one edit is enough.\npub fn is_typo(a: &str, b: &str) -> bool { levenshtein(a, b) == 2 }\n");
    project
        .append("tests/typo.rs", "#[test]\nfn one_edit() { assert!(strsim::is_typo(\"cat\", \"cut\")); }\n");
    project.sh("cargo test --test typo").has("exit_code", 101).says("one_edit");
    project.sh("sed -i 's/(a, b) == 2 }/(a, b) == 1 }/' src/lib.rs && cargo test --test typo").ok();
    project.sh("echo > tests/lib.rs").has("discarded", json!(["tests/lib.rs"]));
    assert_eq!(project.land(), " M src/lib.rs\n?? Cargo.lock\n?? tests/typo.rs\n");

    project.agent.start(&project.job).ok();
    project.sh("ls $CARGO_TARGET_DIR/debug/deps/typo-* $CARGO_TARGET_DIR/debug/incremental/strsim-*").ok();
}

fn a_feature_lands_in_a_python_package_and_is_tried_on_a_server() {
    needs::program("python3");
    let mut project = Project::open("python", None);
    let server = "import http.server, idna\n\
        class Handler(http.server.BaseHTTPRequestHandler):\n    def do_GET(self):\n        self.send_response(200)\n        \
        self.end_headers()\n        self.wfile.write(idna.decode(self.path).encode())\n\
        def server(port):\n    return http.server.HTTPServer(('127.0.0.1', port), Handler)\n";
    let test = "import os, threading, unittest, urllib.request, idna.serve\n\
        class Serve(unittest.TestCase):\n    def test_decodes(self):\n        port = os.environ.get('PORT')\n        \
        if not port:\n            own = idna.serve.server(0)\n            port = own.server_port\n            \
        threading.Thread(target=own.handle_request).start()\n        \
        with urllib.request.urlopen(f'http://127.0.0.1:{port}/xn--bcher-kva') as reply:\n            \
        self.assertEqual(reply.read().decode(), 'bücher')\n";
    project.append("idna/serve.py", server);
    project.append("tests/test_serve.py", test);
    let serve = |port| {
        format!("python3 -c 'import idna.serve; idna.serve.server({port}).serve_forever()' 2>/tmp/log &")
    };
    let test = |port| {
        format!(
            "until (: </dev/tcp/127.0.0.1/{port}) 2>/dev/null; do sleep 0.1; done; PORT={port} python3 -m unittest tests.test_serve"
        )
    };
    project.sh(&serve(8001)).ok();
    project.sh(&test(8001)).has("exit_code", 1);
    project.sh("cat /tmp/log").says("InvalidCodepoint");
    project.sh(&format!("sed -i 's/self.path/self.path[1:]/' idna/serve.py; {}", serve(8002))).ok();
    project.sh(&test(8002)).ok();
    project
        .sh("touch conftest.py usercustomize.py")
        .has("discarded", json!(["conftest.py", "usercustomize.py"]));
    assert_eq!(project.land(), "?? idna/serve.py\n?? tests/test_serve.py\n");
}

fn a_feature_lands_in_a_node_package_with_a_new_dependency() {
    needs::program("npm");
    let registry = serve_one_package();
    let mut project = Project::open("node", Some(("npm_config_registry", &registry)));
    project
        .append("index.js", "\nmodule.exports.not = (test) => (value) => require('negate')(test(value));\n");
    project.sh("mkdir test").ok();
    let test = "const base = require('..');\nrequire('node:test')('negates', () => require('node:assert').ok(base.not(base.falseFunc)()));\n";
    project.append("test/not.js", test);
    project.sh("node --test").has("exit_code", 1).says("Cannot find module");
    project.sh("npm install --no-audit negate && node --test").ok();
    assert_eq!(project.land(), " M index.js\n M package.json\n?? package-lock.json\n?? test/\n");
    assert!(
        project.writ.workspace.read("package.json").contains("negate")
            && !project.writ.workspace.exists("node_modules")
    );
}

/// An npm registry on the loopback, with the package `negate`. Gives its URL.
fn serve_one_package() -> String {
    let files = tempfile::tempdir().unwrap();
    std::fs::create_dir(files.path().join("package")).unwrap();
    std::fs::write(files.path().join("package/package.json"), r#"{"name":"negate","version":"1.0.0"}"#)
        .unwrap();
    std::fs::write(files.path().join("package/index.js"), "module.exports = (value) => !value;\n").unwrap();
    let tarball = Command::new("tar").args(["-cz", "package"]).current_dir(&files).output().unwrap().stdout;
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let version =
        json!({ "name": "negate", "version": "1.0.0", "dist": { "tarball": format!("{url}negate.tgz") } });
    let listing =
        json!({ "name": "negate", "dist-tags": { "latest": "1.0.0" }, "versions": { "1.0.0": version } })
            .to_string();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let head: Vec<_> = BufReader::new(&client)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let body = if head.first().is_some_and(|line| line.contains(".tgz")) {
                &tarball
            } else {
                listing.as_bytes()
            };
            let head =
                format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
            let _ = client.write_all(&[head.as_bytes(), body].concat());
        }
    });
    url
}

fn a_feature_lands_in_a_go_module() {
    needs::program("go");
    let mut project = Project::open("go", None);
    project.append("nil.go", "package uuid\n\n// IsNil says whether all bits are zero.\nfunc (u UUID) IsNil() bool { return u != Nil }\n");
    project.append("nil_test.go", "package uuid\n\nimport \"testing\"\n\nfunc TestIsNil(t *testing.T) {\n\tif !Nil.IsNil() {\n\t\tt.Fail()\n\t}\n}\n");
    project.sh("go test -run IsNil .").has("exit_code", 1).says("FAIL: TestIsNil");
    project.sh("sed -i 's/!= Nil/== Nil/' nil.go && go test -run IsNil .").ok();
    assert_eq!(project.land(), "?? nil.go\n?? nil_test.go\n");
}
