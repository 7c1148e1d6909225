//! Patterns beside the files that they are meant for.

use crate::proposals::propose;
use crate::{assert_no_grants, prepare, unwrapped};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_name_that_reads_as_a_wildcard_is_refused_with_a_spelling_that_works,
        every_list_of_patterns_and_every_way_to_a_grant_is_checked,
        a_listing_finds_a_name_with_brackets,
        a_signed_grant_keeps_its_meaning_and_is_not_renewed_with_it,
        spellings_from_shells_and_gitignore_are_refused_with_the_right_one,
        a_planted_name_does_not_change_what_a_wildcard_hides,
        the_review_flags_patterns_that_match_nothing_or_miss_something,
        the_review_flags_a_pattern_that_another_cancels,
        the_review_of_a_job_from_init_notes_only_its_precautions,
    ]
}

fn job(lines: &str) -> String {
    format!("id = 'j'\nworkspace = '.'\n{lines}\nchecks.ok.run = ['true']\n")
}

fn review(writ: &Writ, lines: &str) -> String {
    writ.workspace.write("writ.toml", job(lines));
    unwrapped(&writ.run(&["prepare"]).ok().stdout)
}

#[track_caller]
fn assert_flags(writ: &Writ, lines: &str, words: &str) {
    let review = review(writ, lines);
    assert!(review.contains(words), "no {words:?} in {review}");
}

/// The first spelling that a refusal gives.
#[track_caller]
fn spelling(refusal: &Output) -> String {
    let text = refusal.stderr.replace("Write `", "write `");
    let Some((_, rest)) = text.split_once("write `") else { panic!("no spelling in {refusal}") };
    rest.split('`').next().unwrap().to_owned()
}

fn a_name_that_reads_as_a_wildcard_is_refused_with_a_spelling_that_works() {
    let writ = Writ::start();
    let mut agent = writ.mcp();
    // Each name stands beside one that it would match as a wildcard.
    let names = [
        ("[id]", "i"),
        ("[...slug]", "s"),
        ("[[...slug]]", "s]"),
        ("[user-id]", "u"),
        ("{{name}}", "name"),
        ("{a,b}", "a"),
        ("{}", "x"),
        ("[id]/[tab]", "i/t"),
        ("what?", "whats"),
        ("a*b", "ab"),
    ];
    for (name, other) in names {
        let (directory, keys) = (format!("app/{name}"), format!("app/{name}/keys.json"));
        writ.workspace.write(&keys, "secret").write(format!("app/{other}/page"), "");
        let write = spelling(&prepare(&writ, job(&format!("write = ['{directory}/**']"))).fails("`write"));
        // `?` and `*` match themselves too, so they hide what is meant.
        let hide = match prepare(&writ, job(&format!("hide = ['{keys}']"))) {
            _ if name.contains(['?', '*']) => keys.clone(),
            refusal => spelling(&refusal.fails("`hide")),
        };

        writ.grant(&job(&format!("write = ['{write}']\nhide = ['{hide}']")));
        agent.start("j").ok();
        let read = agent.step("j", "file.read", json!({ "path": keys })).has("ok", false);
        assert!(!read.to_string().contains("secret"), "{read}");
        let page = |directory: &str| json!({ "path": format!("{directory}/page"), "content": "new" });
        agent.step("j", "file.write", page(&directory)).ok();
        agent.step("j", "file.write", page(&format!("app/{other}"))).refused("path_denied");
    }
}

fn every_list_of_patterns_and_every_way_to_a_grant_is_checked() {
    let writ = Writ::start();
    writ.workspace.write("app/[id]/api/route.ts", "").write("pages/[id].tsx", "");
    let home = writ.home(writ.operator);
    home.write("kit/[v1]/key", "");
    for (lines, meant) in [
        ("pin = ['app/[id]']", "app/[[]id[]]"),
        ("hide = ['**/[id]/made-later']", "**/[[]id[]]/made-later"),
        ("hide = ['pages/[id].{ts,tsx}']", "pages/[[]id[]].{ts,tsx}"),
        ("hide = ['{app/[id],lib}/api']", "{app/[[]id[]],lib}/api"),
        ("hide = ['~/kit/[v1]/key']", "/kit/[[]v1[]]/key"),
        ("steps.s = { run = ['true'], write = ['app/[id]/'] }", "app/[[]id[]]/**"),
        ("checks.c = { run = ['true'], inputs = ['*/[id]/**'] }", "*/[[]id[]]/**"),
        ("cache = ['app/[[]id[]]/.next']", "app/[id]/.next"),
    ] {
        prepare(&writ, job(lines)).fails(&format!("{meant}`")).says("line 3: ");
        writ.run(&["try", "writ.toml"]).fails(meant);
    }

    let mut agent = writ.mcp();
    let mut proposed = |write: &str| {
        propose(&mut agent, &format!("id = 'j'\nworkspace = {:?}\nwrite = ['{write}']", writ.workspace.root))
    };
    writ.run(&["inbox", &proposed("app/[id]/**")]).fails("`app/[[]id[]]/**`");
    for wide in ["app/**", "app/[[]id[]]/**"] {
        let id = proposed(wide);
        writ.run(&["inbox", &id, "--write", "app/[id]/api"]).fails("`app/[[]id[]]/api");
        writ.run(&["inbox", &id, "--hide", "app/[id]/api"]).fails("`app/[[]id[]]/api`");
        let narrowed = writ.json(&["inbox", &id, "--write", "app/[[]id[]]/api"]);
        assert_eq!(narrowed["job"]["workspace"]["write"], json!(["app/[[]id[]]/api/**"]));
    }

    let digest = prepare(&writ, job("hide = ['new/[id]']")).ok().json()["digest"].take();
    writ.workspace.mkdir("new/[id]");
    let preview = home.path("preview").display().to_string();
    writ.run(&["authorize", "--preview", &preview, "--digest", digest.as_str().unwrap()]).fails("[[]id[]]");
    assert_no_grants(&writ);
}

fn a_listing_finds_a_name_with_brackets() {
    let writ = Writ::start();
    writ.workspace.write("app/[id]/page.tsx", "").write("app/[user-id]/page.tsx", "").write("app/x/a.ts", "");
    writ.grant(&job(""));
    let mut agent = writ.mcp();
    agent.start("j").ok();
    for (glob, listed) in [
        ("app/[id]/*", "app/[id]/page.tsx\n"),
        ("**/[user-id]/*.{ts,tsx}", "app/[user-id]/page.tsx\n"),
        ("app/[xy]/*", "app/x/a.ts\n"),
    ] {
        agent.step("j", "file.list", json!({ "glob": glob })).has("output", listed);
    }
}

fn a_signed_grant_keeps_its_meaning_and_is_not_renewed_with_it() {
    let writ = Writ::start();
    writ.workspace.mkdir("app/i");
    writ.grant(&job("write = ['app/[id]/**']"));
    writ.workspace.mkdir("app/[id]");
    writ.restart();
    let mut agent = writ.mcp();
    agent.start("j").ok();
    agent.step("j", "file.write", json!({ "path": "app/i/a", "content": "" })).ok();
    agent.step("j", "file.write", json!({ "path": "app/[id]/a", "content": "" })).refused("path_denied");
    writ.run(&["grants", "renew", "j", "--show"]).fails("`app/[[]id[]]/**`");
}

fn spellings_from_shells_and_gitignore_are_refused_with_the_right_one() {
    let writ = Writ::start();
    writ.workspace
        .write("private-keys/a", "")
        .write("back\\slash", "secret")
        .script("!odd\\.sh", "#!/bin/sh\n");
    for (pattern, words) in [
        (r"app/\[id\]/keys.json", "Write `app/[[]id[]]/keys.json`"),
        (r"src\lib", "Write `src/lib`"),
        (r"back\slash", r"`back[\]slash` if it is part of a name"),
        ("/private-keys", "Write `private-keys`"),
        (".env{,.local}", "empty alternative"),
        ("*.{pem, key}", "starts with a space"),
        ("/opt/{a/b,c}", "cannot hold a `/`"),
    ] {
        prepare(&writ, job(&format!("hide = ['{pattern}']"))).fails(words);
    }

    // The script is pinned by a pattern of writ's own making.
    writ.grant(&job("hide = ['back[\\]slash']\ncache = ['[user-id]']\nsteps.s.run = ['./!odd\\.sh']"));
    let mut agent = writ.mcp();
    agent.start("j").ok();
    agent.step("j", "file.read", json!({ "path": "back\\slash" })).has("ok", false);
    agent.step("j", "s", json!({})).ok();
    writ.workspace.write("!odd\\.sh", "#!/bin/sh\nexit\n");
    agent.step("j", "s", json!({})).has("code", "pin_changed");
}

fn a_planted_name_does_not_change_what_a_wildcard_hides() {
    let writ = Writ::start();
    writ.workspace.write("a.pem", "secret").write("*.pem", "").write("src/**", "").write("Makefile", "");
    writ.grant(&job("hide = ['*.pem']\nwrite = ['src/**', '[Mm]akefile']"));
    let mut agent = writ.mcp();
    agent.start("j").ok();
    agent.step("j", "file.read", json!({ "path": "a.pem" })).has("ok", false);
    agent.step("j", "file.write", json!({ "path": "Makefile", "content": "all:" })).ok();
}

fn the_review_flags_patterns_that_match_nothing_or_miss_something() {
    let writ = Writ::start();
    for name in
        [".env", "api/.env", "api/a.pem", "Secrets/a", "caf\u{e9}/a", "src/deep/a.rs", "a.key", "B.KEY"]
    {
        writ.workspace.write(name, "");
    }
    writ.workspace.symlink("current", "api").mkdir("usr");
    for (lines, words) in [
        ("write = ['scr/**']", "`scr/**` in `write` matches nothing now"),
        ("write = ['new/[id]/**']", "write `new/[[]id[]]/**`"),
        ("write = ['a.key/']", "`a.key/**` in `write` matches nothing now"),
        ("steps.s = { run = ['true'], write = ['out'] }", "`out` in `steps.s.write` matches nothing now"),
        ("checks.c = { run = ['true'], inputs = ['lib'] }", "`lib` in `checks.c.inputs` matches nothing now"),
        ("pin = ['tests/**']", "tests/** (matches no file now"),
        ("hide = ['**/*.p12']", "`**/*.p12` in `hide` matches nothing now"),
        ("hide = ['~/.none']", "/.none` in `hide` matches nothing now"),
        ("hide = ['.env']", "for `api/.env`, write `**/.env`"),
        ("hide = ['*.pem']", "for `api/a.pem`, write `**/*.pem`"),
        ("pin = ['src/**.rs']", "for `src/deep/a.rs`, write `src/**/*.rs`"),
        ("hide = ['current/a.pem']", "does not follow links: write `api/a.pem`"),
        ("hide = ['/usr']", "for the workspace's `usr`, write `usr`"),
        ("hide = ['secrets']", "`Secrets` differs from it only in case"),
        ("hide = ['**/*.key']", "`B.KEY` differs from it only in case"),
        ("pin = ['cafe\u{301}/**']", "`caf\u{e9}` differs from it only in case, or in how its accents"),
    ] {
        assert_flags(&writ, lines, words);
    }
    let sound =
        review(&writ, "write = ['./src/', 'usr']\npin = ['src/deep/*.rs', 'a.key']\nhide = ['.env', 'api']");
    assert_eq!(
        sound.matches("` in `").count(),
        1,
        "only `src/**` is flagged, as all in it is pinned: {sound}"
    );
}

fn the_review_flags_a_pattern_that_another_cancels() {
    let writ = Writ::start();
    writ.workspace.write("tests/data/a", "").write("src/a.go", "").write("src/a_test.go", "");
    for (lines, words) in [
        ("write = ['tests/data']\npin = ['tests']", "`tests/data/**` in `write` is cancelled by `pin`"),
        (
            "write = ['tests/new/*.txt']\npin = ['tests']",
            "`tests/new/*.txt` in `write` is cancelled by `pin`",
        ),
        ("write = ['src/a.go']\nhide = ['**/*.go']", "`src/a.go` in `write` is cancelled by `hide`"),
        ("write = ['dist/**']\ncache = ['dist']", "`dist/**` in `write` is cancelled by `cache`"),
        (
            "pin = ['tests']\nsteps.s = { run = ['true'], write = ['tests'] }",
            "in `steps.s.write` is cancelled",
        ),
        (
            "hide = ['src']\nchecks.c = { run = ['true'], inputs = ['src'] }",
            "in `checks.c.inputs` is cancelled",
        ),
    ] {
        assert_flags(&writ, lines, words);
    }
    let carved = review(&writ, "write = ['**']\npin = ['tests', '**/*_test.go']");
    assert!(!carved.contains("cancelled"), "{carved}");
}

fn the_review_of_a_job_from_init_notes_only_its_precautions() {
    let writ = Writ::start();
    let home = writ.home(writ.operator);
    for program in ["cargo", "go", "node", "npm"] {
        home.script(format!(".cargo/bin/{program}"), "#!/bin/sh\n");
    }
    let projects: [(&str, &[&str]); 4] = [
        ("rust", &["Cargo.toml", "src/lib.rs", "tests/a.rs"]),
        ("go", &["go.mod", "a.go", "a_test.go"]),
        ("python", &["pyproject.toml", "app/__init__.py", "tests/test_a.py"]),
        ("node", &["package.json", ".npmrc", "src/a.js", "src/a.test.js", "node_modules/a/.npmrc"]),
    ];
    for (language, files) in projects {
        let project = writ.new_workspace(language);
        for file in files {
            project.write(file, "");
        }
        let run = |command| writ.writ_as(writ.operator, &[command]).current_dir(&project.root).run().ok();
        run("init").says(language);
        let review = unwrapped(&run("prepare").stdout);
        assert!(review.contains("in `hide` matches nothing now, and hides only"), "{review}");
        assert!(review.matches("` in `").count() == 1 && !review.contains("matches no file"), "{review}");
    }
}
