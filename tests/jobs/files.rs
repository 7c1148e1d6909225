//! Job files that are wrong, and job files as people save them.

use crate::{SIMPLE, assert_no_grants, prepare, resolved};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        every_fault_is_reported_at_once_with_its_line_cause_and_fix,
        each_broken_rule_names_its_cause,
        a_wrong_file_leaves_the_live_grant_and_the_workspace_alone,
        every_way_of_saving_a_job_gives_the_same_grant,
        spaces_and_accents_in_paths_are_granted_as_written,
        huge_deep_and_binary_files_are_refused_under_a_memory_cap,
        every_template_is_a_valid_job_file,
    ]
}

fn every_fault_is_reported_at_once_with_its_line_cause_and_fix() {
    let writ = Setup::default().stopped();
    let job = r#"id = "fix tests"
workspace = "."
wirte = ["src/**"]
expires = "soon"
pin = [
  "tests/**",
  "../other",
]
[steps.test]
run = "cargo test"
requires = ["suit"]
params.n = { type = "int" }
hide = [".env"]
[checks.suite]
timeout = "0s"
"#;
    let expected = [
        (1, "not a valid name", "a-z"),
        (3, "Unknown key", "Did you mean `write`?"),
        (4, "`soon` cannot be read", "\"1h30m\""),
        (7, "outside the workspace", "with no `..`"),
        (10, "not a shell line", r#"["cargo", "test"]"#),
        (11, "no check or step `suit`", "Did you mean `suite`?"),
        (12, "no type `int`", "Did you mean `integer`?"),
        (13, "Unknown key", "move it above the first [table]"),
        (14, "`checks.suite.run`: It is missing", "run = ["),
        (15, "out of range", "from 1s to 30d"),
    ];
    let output = prepare(&writ, job).fails("writ.toml cannot be granted");
    assert_eq!(output.json()["code"], "invalid_job");
    let faults: Vec<_> = output.stderr.lines().filter(|it| it.starts_with("  line ")).collect();
    assert_eq!(faults.len(), expected.len(), "{output}");
    for (fault, (line, cause, fix)) in faults.iter().zip(expected) {
        assert!(
            fault.starts_with(&format!("  line {line}: ")) && fault.contains(cause) && fault.contains(fix),
            "{fault}"
        );
    }
}

fn each_broken_rule_names_its_cause() {
    let writ = Writ::start();
    let cases = [
        ("expires = '31d'", "out of range"),
        ("expires = 8", "a number and a unit"),
        ("title = “Curly”", "straight quotes"),
        ("title\u{a0}= 'x'", "no-break"),
        ("title = \"\\w\"", "Double each backslash"),
        ("id = 'again'", "duplicate"),
        ("review = 'yes'", "true or false"),
        ("attempts = 3", "under [limits]"),
        ("limits.attempts = -1", "out of range"),
        ("limits.memory = 'lots'", "\"64MiB\""),
        ("hide = ['src\\lib']", "backslash"),
        ("hide = ['!src']", "negated"),
        ("hide = ['[a']", "not a valid pattern"),
        ("pin = ['/etc/passwd']", "outside the workspace"),
        ("cache = ['.git']", "cannot be a cache"),
        ("tools = ['/']", "whole file system"),
        ("tools = ['/proc/self']", "a step has its own"),
        ("tools = ['/no/such']", "No such file"),
        ("env = { 'A=B' = 'c' }", "not a valid name for a variable"),
        ("agent = 'nobody-here'", "There is no agent"),
        ("after = ['j']", "wait for itself"),
        ("schedule = '0 25 * * *'", "not a schedule"),
        ("schedule = '* * * * * *'", "not a schedule"),
        ("timezone = 'Mars/Olympus'\nschedule = '@daily'", "knows no time zone"),
        ("timezone = '../../etc'\nschedule = '@daily'", "not the name of a time zone"),
        ("on_schedule = ['s']", "no schedule"),
        ("on_failure = ['undo', 'nope']", "no step `nope`"),
        (
            "on_failure = ['s']\nsteps.s = { run = ['echo', '{x}'], params.x.type = 'string' }",
            "no agent is there",
        ),
        ("steps.'file.read'.run = ['true']", "built in"),
        ("steps.'../x'.run = ['true']", "not a valid name"),
        (
            "steps.s = { run = ['true'], env.A = '{p}', params.p.type = 'string' }",
            "cannot go into the environment",
        ),
        ("steps.s.run = []", "names no program"),
        ("steps.s.run = ['no-such-program']", "no program"),
        ("steps.s.run = [\"echo\", \"a\\u0000\"]", "NUL"),
        ("steps.s = { run = ['{p}'], params.p.type = 'string' }", "cannot choose the program"),
        ("steps.s = { run = ['echo', '{nmae}'], params.name.type = 'string' }", "Did you mean `{name}`?"),
        (
            "steps.s = { run = ['true'], params.p = { type = 'string', pattern = 'a)|(b' } }",
            "not a valid pattern",
        ),
        (
            "steps.s = { run = ['true'], params.p = { type = 'string', pattern = '(\\w{99}){99}' } }",
            "too much memory",
        ),
        (
            "steps.s = { run = ['true'], params.p = { type = 'integer', max = 3, default = 4 } }",
            "does not fit",
        ),
        ("steps.s = { run = ['true'], params.p = { type = 'enum' } }", "needs values"),
        ("steps.s = { run = ['true'], requires = ['s'] }", "requires itself"),
        ("steps.s = { run = ['true'], rate = '0/1h' }", "out of range"),
        ("steps.s = { run = ['true'], user = 'root' }", "only with `system`"),
        ("steps.s = { run = ['true'], secrets = { A = 'a' } }", "in a job with `write`"),
        ("steps.s = { run = ['true'], net = ['example.com'] }", "example.com:443"),
        ("steps.s = { run = ['true'], cwd = '../up' }", "outside the workspace"),
        ("steps.s = { run = ['true'], ok_exit = [256] }", "from 0 to 255"),
        ("steps.s.http = { service = 'chat', method = 'GET' }", "no service `chat`"),
        ("checks.c = { run = ['true'], write = ['a'] }", "belongs to a step"),
        ("[[steps]]", "must be a table"),
    ];
    for (line, cause) in cases {
        prepare(&writ, format!("{SIMPLE}{line}\n")).fails(cause).says("line 5: ");
    }
    prepare(&writ, "id = 'j'\nwrite = ['src']").fails("line 2: `write`: The job has no workspace");
    prepare(&writ, "").fails("`id`: It is missing");
    assert_no_grants(&writ);
}

fn a_wrong_file_leaves_the_live_grant_and_the_workspace_alone() {
    let writ = Writ::start();
    let granted = writ.grant(SIMPLE);
    let file = writ
        .workspace
        .job_file(&format!("{SIMPLE}steps.s = {{ run = ['touch', 'src/ran'], tiemout = '1s' }}"));
    let before = writ.workspace.snapshot();
    writ.authorize(writ.operator, &file, true).fails("Did you mean `timeout`?");
    writ.run(&["try", "j.toml", "s"]).fails("Did you mean `timeout`?");
    let grants = writ.json(&["grants", "list"]);
    assert_eq!((grants.as_array().unwrap().len(), &grants[0]["id"]), (1, &granted["grant"]));
    assert_eq!(grants[0]["state"], "live");
    assert_eq!(writ.workspace.snapshot(), before);
}

fn every_way_of_saving_a_job_gives_the_same_grant() {
    let writ = Writ::start();
    writ.workspace.write("src/a", "").write("tests/t", "");
    let job = "id = \"j\"\ntitle = \"\"\"Café\nau lait\"\"\"\nworkspace = \".\"\nexpires = \"8h\"\nwrite = [\"src/**\"]\n\
        pin = [\"tests/**\"]\ncache = [\"target\"]\n[limits]\nmemory = \"64MiB\"\n[checks.ok]\nrun = [\"true\"]\ntimeout = \"90m\"\n";
    let expected = resolved(&writ, job);
    assert_eq!((&expected["lifetime"], &expected["limits"]["memory"]), (&json!(8 * 3600), &json!(64 << 20)));
    assert_eq!(expected["checks"]["ok"]["action"]["timeout"], 5400);

    let marked = format!("\u{feff}{}", job.replace('\n', "\r\n"));
    let mut saved: Vec<Vec<u8>> = vec![
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        marked.into(),
        job.trim_end().into(),
        format!("```toml\n{job}```\n").into(),
        job.replace("[limits]", "[limits]\nattempts = '3'").into(),
        job.replace('\n', "\r").into(),
    ];
    let spellings: [(&str, &[&str]); 7] = [
        ("\"8h\"", &["\"8 hours\"", "\"480m\"", "'8H'"]),
        ("\"90m\"", &["\"1h30m\"", "\"1.5 hours\"", "5400"]),
        ("\"64MiB\"", &["\"64MB\"", "\"64 MiB\"", "67108864"]),
        ("[\"src/**\"]", &["['src']", "['src/']", "['./src']", "['./src/**']", "['src//**/']", "'src/**'"]),
        ("[\"tests/**\"]", &["['tests']", "['./tests/']"]),
        ("[\"target\"]", &["['./target/']", "['target/**']"]),
        ("\".\"", &["'./'", "'src/..'", &format!("'{}/'", writ.workspace.root.display())]),
    ];
    saved.extend(
        spellings.iter().flat_map(|(old, new)| new.iter().map(move |new| job.replace(old, new).into())),
    );
    for bytes in saved {
        assert_eq!(resolved(&writ, &bytes), expected, "{}", String::from_utf8_lossy(&bytes));
    }
    let latin1: Vec<u8> = job.chars().map(|it| it as u8).collect();
    prepare(&writ, latin1).fails("line 2: This is not UTF-8 text. Save the file as UTF-8.");
}

fn spaces_and_accents_in_paths_are_granted_as_written() {
    let writ = Writ::start();
    let workspace = writ.new_workspace("mon café [1]");
    workspace
        .write("mes données/é.txt", "old")
        .script("à faire [2].sh", "#!/bin/sh\ngrep -q new 'mes données/é.txt'");
    writ.grant_in(
        &workspace,
        "id = 'j'\nworkspace = '.'\nwrite = ['mes données']\nchecks.ok.run = ['./à faire [2].sh']",
    );
    let mut agent = writ.mcp();
    agent.start("j").ok();
    agent.step("j", "file.write", json!({ "path": "mes données/é.txt", "content": "new" })).ok();
    agent.verify("j").has("passed", true);
    workspace.script("à faire [2].sh", "#!/bin/sh\n");
    agent.finish("j").refused("pin_changed");

    let decomposed = workspace.job_file("id = 'j'\nworkspace = '.'\nhide = ['mes donne\u{301}es']");
    writ.run(&["prepare", decomposed.to_str().unwrap()]).ok().says("matches nothing now");
}

fn huge_deep_and_binary_files_are_refused_under_a_memory_cap() {
    let writ = Setup::default().stopped();
    let many = |line: fn(usize) -> String, count| (0..count).map(line).collect::<String>();
    let cases = [
        (format!("{SIMPLE}# {}", "x".repeat(300_000)), "at most 256 KiB"),
        (format!("a = {}", "[".repeat(100_000)), "less deeply"),
        (format!("a = {}", "{a=".repeat(50_000)), "less deeply"),
        (format!("{}a = 1", "a.".repeat(100_000)), "less deeply"),
        (format!("{SIMPLE}steps.s.http.json = {}{}", "[".repeat(40), "]".repeat(40)), "at most 16 deep"),
        (many(|it| format!("k{it}=1\n"), 25_000), "more faults follow"),
        (many(|_| "=\n".to_owned(), 100_000), "more faults follow"),
        (format!("{SIMPLE}{}", many(|it| format!("steps.s{it}.run=['x']\n"), 5_000)), "at most 256"),
        (
            format!("{SIMPLE}[steps.{}]\nrun = [{}]", "s".repeat(100_000), "1,".repeat(60_000)),
            "not a valid name",
        ),
        (
            format!(
                "id='j'\nworkspace='.'\nwrite=['{}']\n{}",
                "a".repeat(100_000),
                many(|it| format!("steps.{it}.run=[]\n"), 7_000)
            ),
            "at most 4096 bytes",
        ),
        ("\0\u{1}\u{2}".to_owned(), "not UTF-8 text"),
    ];
    let capped = |file: &str| {
        let line = format!("ulimit -v 400000; exec writ prepare {file}");
        writ.command_as(writ.operator, "/bin/sh").args(["-c", &line]).run()
    };
    for (job, cause) in cases {
        writ.workspace.write("writ.toml", job);
        let output = capped("writ.toml").fails(cause);
        assert!(output.stderr.len() < 64 * 1024, "{cause}: {} bytes", output.stderr.len());
    }
    capped("/dev/zero").fails("at most 256 KiB");
}

fn every_template_is_a_valid_job_file() {
    let writ = Setup::default().stopped();
    let examples = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples")).unwrap();
    let examples =
        examples.map(|it| it.unwrap().path()).filter(|it| it.extension().is_some_and(|it| it == "toml"));
    let examples: Vec<_> = examples.collect();
    assert!(!examples.is_empty());
    for example in examples {
        let name = example.file_stem().unwrap().to_str().unwrap();
        writ.run(&["init", name, "--out", name]).ok();
        assert_eq!(writ.workspace.read(name), std::fs::read_to_string(&example).unwrap());
        writ_protocol::jobfile::parse(writ.workspace.read(name).as_bytes()).unwrap();
    }
}
