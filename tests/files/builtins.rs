//! The built-in file steps.

use crate::job::{Job, in_both_modes};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use writ_protocol::Digest;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    let mut tests = tests![
        a_long_file_is_read_in_pages_that_add_up,
        list_and_search_respect_gitignore_and_hide,
        list_and_search_are_bounded,
        changes_outside_write_are_refused_also_through_links,
        a_wrong_expected_digest_is_a_conflict,
        edit_and_patch_keep_line_ends_encodings_and_a_missing_last_newline,
        binary_files_and_names_that_are_not_utf8_are_handled,
        a_patch_of_several_files_applies_whole_or_not_at_all,
        a_diff_made_by_git_applies,
        a_wrong_path_or_text_gets_a_message_that_helps,
    ];
    tests.extend(in_both_modes(module_path!(), "a_directory_is_moved_and_deleted_whole", directories));
    tests
}

fn a_long_file_is_read_in_pages_that_add_up() {
    let writ = Writ::start();
    let content: String = (1..=3000).map(|number| format!("line \"{number}\"\n")).collect();
    writ.workspace.write("a", &content);
    let mut job = Job::start(&writ, "");
    let (mut read, mut offset) = (String::new(), json!(1));
    while !offset.is_null() {
        let page = job.step("file.read", json!({ "path": "a", "offset": offset })).has("lines", 3000);
        read += page.text("output");
        offset = page.has("digest", Digest::of(&content).to_string())["next_offset"].clone();
    }
    assert_eq!(read, content);
    job.step("file.read", json!({ "path": writ.workspace.path("a"), "offset": "2", "limit": 1 }))
        .has("output", "line \"2\"\n");
}

fn list_and_search_respect_gitignore_and_hide() {
    let writ = Writ::start();
    for name in [
        "src/a.rs",
        "src/b.txt",
        "src/out/c.rs",
        "src/.env",
        ".git/HEAD",
        "venv/pyvenv.cfg",
        "node_modules/x",
    ] {
        writ.workspace.write(name, "one\r\nneedle\r\n");
    }
    writ.workspace.write(".gitignore", "out/\n").write("src/blob", b"needle\0").symlink("etc", "/etc");
    let mut job = Job::start(&writ, "hide = ['**/.env']");
    job.step("file.list", json!({}))
        .has("output", ".gitignore\netc\njob.toml\nsrc/a.rs\nsrc/b.txt\nsrc/blob\n");
    job.step("file.list", json!({ "glob": "*.rs" })).has("output", "src/a.rs\n");
    job.step("file.list", json!({ "path": "src", "glob": "src/*.rs" })).has("output", "src/a.rs\n");
    job.step("file.list", json!({ "path": "src/out" })).has("output", "src/out/c.rs\n");
    job.step("file.search", json!({ "pattern": "^ne+dle$" }))
        .has("output", "src/a.rs:2:needle\nsrc/b.txt:2:needle\n");
    job.step("file.search", json!({ "pattern": "one", "path": "src/a.rs" })).has("matches", 1);
    job.step("file.read", json!({ "path": "src/.env" })).refused("not_found");
    job.step("file.read", json!({ "path": "etc/passwd" })).refused("path_denied");
}

fn list_and_search_are_bounded() {
    let writ = Writ::start();
    for number in 0..400 {
        writ.workspace.write(format!("a/b/{number:040}"), "needle\n");
    }
    writ.workspace.write("z", format!("{}pin{}", "é".repeat(50_000), "x".repeat(50_000)));
    let mut job = Job::start(&writ, "");
    job.step("file.list", json!({})).has("truncated", true).says("a/b/\\njob.toml\\nz\\n");
    job.step("file.search", json!({ "pattern": "needle" })).has("truncated", true).says("narrower");
    assert!(job.step("file.search", json!({ "pattern": "pin" })).says("épinx").text("output").len() < 400);
}

fn changes_outside_write_are_refused_also_through_links() {
    let writ = Writ::start();
    writ.workspace.write("README", "a").write("src/a", "a").write("src/kept/t", "a").write("src/.env", "a");
    writ.workspace.symlink("src/readme", "../README").symlink("src/up", "..").symlink("src/tmp", "/tmp");
    let mut job = Job::start(&writ, "write = ['src/**']\npin = ['src/kept/t']\nhide = ['**/.env']");
    let before = writ.workspace.snapshot();
    for path in [
        "README",
        "src/../README",
        "../x",
        "/tmp/x",
        "src/readme",
        "src/up/README",
        "src/tmp/x",
        "src/kept/t",
        "src/.env",
    ] {
        job.step("file.write", json!({ "path": path, "content": "x" })).refused("path_denied");
        job.step("file.edit", json!({ "path": path, "old": "a", "new": "x" })).refused("path_denied");
        job.step("file.patch", json!({ "patch": format!("--- {path}\n+++ {path}\n@@\n-a\n+x\n") }))
            .refused("path_denied");
    }
    for path in ["README", "src/up/README", "src/kept", "."] {
        job.step("file.delete", json!({ "path": path })).refused("path_denied");
        job.step("file.move", json!({ "from": path, "to": "src/new" })).refused("path_denied");
    }
    job.step("file.move", json!({ "from": "src/a", "to": "src/up/a" })).refused("path_denied");
    assert_eq!(writ.workspace.snapshot(), before);
    job.step("file.delete", json!({ "path": "src/readme" })).ok().has("changed", json!(["src/readme"]));
}

fn a_wrong_expected_digest_is_a_conflict() {
    let writ = Writ::start();
    writ.workspace.write("a", "1\n");
    let mut job = Job::start(&writ, "write = ['**']");
    let mut digest = job.step("file.read", json!({ "path": "a" }))["digest"].clone();
    for (step, mut params) in [
        ("file.write", json!({ "path": "a", "content": "2\n" })),
        ("file.edit", json!({ "path": "a", "old": "2", "new": "3" })),
        ("file.patch", json!({ "patch": "--- a\n+++ a\n@@\n-3\n+4\n" })),
        ("file.move", json!({ "from": "a", "to": "b" })),
        ("file.delete", json!({ "path": "b" })),
    ] {
        params["expected_digest"] = json!(Digest::of("other"));
        job.step(step, params.clone()).refused("conflict");
        params["expected_digest"] = digest.clone();
        digest = job.step(step, params).ok().get("digest").cloned().unwrap_or(digest);
    }
    assert_eq!(writ.workspace.snapshot().len(), 1);
}

fn edit_and_patch_keep_line_ends_encodings_and_a_missing_last_newline() {
    type Encode = fn(&str) -> Vec<u8>;
    let styles: [(&str, Encode); 7] = [
        ("crlf", |text| text.replace('\n', "\r\n").into()),
        ("unended", |text| text.trim_end().into()),
        ("bom", |text| format!("\u{feff}{text}").into()),
        ("latin1", |text| text.chars().map(|c| c as u8).collect()),
        ("stray", |text| [text.as_bytes(), b"\xff\n"].concat()),
        ("utf16le", |text| {
            format!("\u{feff}{text}")
                .replace('\n', "\r\n")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect()
        }),
        ("utf16be", |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect()),
    ];
    let writ = Writ::start();
    let mut job = Job::start(&writ, "write = ['**']");
    for (name, encode) in styles {
        writ.workspace.write(name, encode("café\ntwo\nlast\n"));
        assert!(job.step("file.read", json!({ "path": name })).text("output").starts_with("café"), "{name}");
        job.step("file.search", json!({ "pattern": "^café$", "path": name })).has("matches", 1);
        job.step("file.edit", json!({ "path": name, "old": "café\ntwo", "new": "thé\n2\n3" })).ok();
        job.step(
            "file.patch",
            json!({ "patch": format!("--- a/{name}\n+++ b/{name}\n@@\n 3\n-last\n+à\n+end\n") }),
        )
        .ok();
        assert_eq!(fs::read(writ.workspace.path(name)).unwrap(), encode("thé\n2\n3\nà\nend\n"), "{name}");
    }
    job.step("file.edit", json!({ "path": "latin1", "old": "end", "new": "→" }))
        .refused("invalid_params")
        .says("encoding");
    job.step("file.write", json!({ "path": "new", "content": "\u{feff}a\r\nb\nc" })).ok();
    assert_eq!(writ.workspace.read("new"), "\u{feff}a\r\nb\nc");
}

fn binary_files_and_names_that_are_not_utf8_are_handled() {
    let writ = Writ::start();
    let odd = OsStr::from_bytes(b"d/caf\xe9");
    writ.workspace.write("d/blob", b"\x7fELF\0\xff").write(odd, "old");
    let mut job = Job::start(&writ, "write = ['**']");
    job.step("file.read", json!({ "path": "d/blob" })).has("binary", true).has("size", 6);
    job.step("file.edit", json!({ "path": "d/blob", "old": "ELF", "new": "x" }))
        .refused("invalid_params")
        .says("binary");
    job.step("file.list", json!({ "path": "d" })).has("output", "d/blob\nd/caf\\xe9\n");
    job.step("file.edit", json!({ "path": "d/caf\\xe9", "old": "old", "new": "new" }))
        .has("changed", json!(["d/caf\\xe9"]));
    assert_eq!(writ.workspace.read(odd), "new");
    job.step("file.move", json!({ "from": "d/blob", "to": "e/blob" })).ok();
    assert_eq!(fs::read(writ.workspace.path("e/blob")).unwrap(), b"\x7fELF\0\xff");
}

fn a_patch_of_several_files_applies_whole_or_not_at_all() {
    let writ = Writ::start();
    writ.workspace.write("a", "a\n").write("b", "b\n");
    let mut job = Job::start(&writ, "write = ['**']");
    let patch = |old| json!({ "patch": format!("```diff\n--- a/a\n+++ b/a\n@@ -1,7 +1,7 @@\n-a\n+A\n--- /dev/null\n+++ b/d/new\n@@\n+n\n--- a/b\n+++ b/b\n@@\n-{old}\n+B\n```") });
    let before = writ.workspace.snapshot();
    job.step("file.patch", patch("wrong")).refused("conflict").says("`wrong`");
    assert_eq!(writ.workspace.snapshot(), before);
    job.step("file.patch", patch("b")).ok().has("changed", json!(["a", "b", "d/new"]));
    assert_eq!(["a", "b", "d/new"].map(|it| writ.workspace.read(it)), ["A\n", "B\n", "n\n"]);
}

fn a_diff_made_by_git_applies() {
    needs::program("git");
    let writ = Writ::start();
    let (source, first) = (
        writ.new_workspace("source"),
        "seq 40 >long; seq 100 130 >moves; echo x >gone; echo x >'é x'; printf x >tool",
    );
    writ.sh(&writ.workspace, first);
    let change = "sed -i 's/^2$/-- two/; /^30$/d' long; mv moves moved; echo 1 >>moved; rm gone; echo y >'é x'; chmod +x tool; : >empty";
    let patch = writ.sh(&source, &format!("{first}; git init -q; git add .; old=$(git write-tree); {change}; git add -A; git diff --cached -M $old; rm -rf .git"));
    Job::start(&writ, "write = ['**']").step("file.patch", json!({ "patch": patch.stdout })).ok();
    fs::remove_file(writ.workspace.path("job.toml")).unwrap();
    assert_eq!(writ.workspace.snapshot(), source.snapshot());
}

fn a_wrong_path_or_text_gets_a_message_that_helps() {
    let writ = Writ::start();
    writ.workspace.write("src/main.rs", "x\nx\n").write("b", "b");
    let mut job = Job::start(&writ, "write = ['**']");
    job.step("file.read", json!({ "path": "src/mian.rs" })).refused("not_found").says("src/main.rs");
    job.step("file.read", json!({ "path": "src" })).refused("invalid_params").says("directory");
    job.step("file.edit", json!({ "path": "src/main.rs", "old": "x", "new": "y" }))
        .refused("invalid_params")
        .says("more than once");
    job.step("file.search", json!({ "pattern": "f(" })).refused("invalid_params").says("regular expression");
    job.step("file.move", json!({ "from": "b", "to": "src/main.rs" })).refused("conflict").says("exists");
    job.step("file.patch", json!({ "patch": "make it work" })).refused("invalid_params").says("unified diff");
}

fn directories(writ: &Writ) {
    writ.workspace.script("d/e/tool", "x").symlink("d/link", "e/tool").mkdir("d/empty");
    let mut job = Job::start(writ, "write = ['**']");
    job.step("file.move", json!({ "from": "d", "to": "x/y" })).ok();
    let found = writ.sh(&writ.workspace, "test ! -e d; test -x x/y/link; find x | sort");
    assert_eq!(found.stdout, "x\nx/y\nx/y/e\nx/y/e/tool\nx/y/empty\nx/y/link\n");
    job.step("file.delete", json!({ "path": "x" })).ok();
    assert_eq!(writ.workspace.snapshot().len(), 1);
}
