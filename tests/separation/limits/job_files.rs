//! Job files at each limit and past it, from an operator and from an agent.

use super::{JOB, assert_serving, capped};
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        each_part_of_a_job_is_taken_at_its_limit_and_refused_past_it,
        a_file_without_end_is_refused_by_each_command_that_reads_one,
        a_proposal_that_would_explode_is_refused,
    ]
}

fn prepare(writ: &Writ, job: &str) -> Output {
    writ.workspace.write("writ.toml", job);
    writ.run(&["--json", "prepare"])
}

fn x(length: usize) -> String {
    "x".repeat(length)
}

fn list(entries: usize, entry: impl Fn(usize) -> String) -> String {
    format!("{:?}", (0..entries).map(entry).collect::<Vec<_>>())
}

fn pattern(name: usize, pattern: &str) -> String {
    format!("steps.s{name} = {{ run = ['true'], params.a = {{ type = 'string', pattern = '{pattern}' }} }}\n")
}

fn each_part_of_a_job_is_taken_at_its_limit_and_refused_past_it() {
    let writ = capped();
    type Lines = fn(usize) -> String;
    let cases: [(usize, &str, Lines); 17] = [
        (256 * 1024, "at most 256 KiB", |n| "#".repeat(n - JOB.len())),
        (256, "at most 256", |n| format!("hide = {}", list(n, |it| format!("**/{it}/*")))),
        (256, "at most 256", |n| (0..n).map(|it| format!("env.V{it} = ''\n")).collect()),
        (64, "up to 64", |n| format!("steps.{}.run = ['true']", x(n))),
        (200, "200 characters", |n| format!("title = '{}'", x(n))),
        (1000, "1000 characters", |n| format!("checks.ok.description = '{}'", x(n))),
        (16 * 1024, "16 KiB", |n| format!("steps.s.run = ['true', '{}']", x(n))),
        (16 * 1024, "16 KiB", |n| format!("env.V = '{}'", x(n))),
        (1024, "1024 bytes", |n| format!("hide = ['{}']", "?".repeat(n))),
        (4096, "4096 bytes", |n| format!("checks.ok.cwd = '{}'", x(n))),
        (32, "32 of", |n| format!("hide = ['{}']", "{a,b}".repeat(n))),
        (1024, "1024 bytes", |n| pattern(0, &x(n))),
        (4, "too much memory", |n| (0..n).map(|it| pattern(it, r"\w{1,900}")).collect()),
        (16, "16 deep", |n| {
            let json = format!("{}0{}", "{ a = ".repeat(n), " }".repeat(n));
            format!(
                "services.s.url = 'https://example.com'\n\
                 steps.s.http = {{ service = 's', method = 'POST', path = '/', json = {json} }}"
            )
        }),
        (30, "to 30d", |n| format!("expires = '{n}d'")),
        (16, "to 16", |n| format!("approvers = {n}")),
        // Each step has its own copy of the job's `write`.
        (4, "larger than 1 MiB", |n| (0..n).map(|it| format!("steps.s{it}.run = ['true']\n")).collect()),
    ];
    for (limit, words, lines) in cases {
        let write = list(200, |it| format!("{it:01000}"));
        let job = if words.contains("1 MiB") { JOB.replace("['out']", &write) } else { JOB.to_owned() };
        prepare(&writ, &format!("{job}{}", lines(limit))).ok();
        prepare(&writ, &format!("{job}{}", lines(limit + 1))).fails(words);
        prepare(&writ, &format!("{job}{}", lines(limit * 4))).fails(words);
    }
    assert_serving(&writ, &mut writ.mcp());
}

fn a_file_without_end_is_refused_by_each_command_that_reads_one() {
    let writ = capped();
    writ.sh(&writ.workspace, "truncate -s 64G sparse");
    for file in ["/dev/zero", "sparse"] {
        let service = format!("{JOB}services.s = {{ url = 'https://example.com', ca = '{file}' }}");
        prepare(&writ, &service).fails("at most 512 KiB");
        for command in ["prepare", "authorize", "try"] {
            writ.run(&[command, file]).fails("at most 256 KiB");
        }
        writ.run(&["authorize", "--preview", file]).fails("not a preview");
        writ.run(&["audit", "verify", file]).fails("not the header");
        writ.run(&["audit", "verify", "--key", file]).fails("at most 1 MiB");
        writ.run(&["import", "openfunction", file]).fails("at most 1 MiB");
        let set = format!("writ secret set s --for https://example.com < {file}");
        writ.command_as(writ.operator, "sh").args(["-c", &set]).run().fails("16 KiB");
    }
    assert_serving(&writ, &mut writ.mcp());
}

fn a_proposal_that_would_explode_is_refused() {
    let writ = capped();
    let mut agent = writ.mcp();
    let cases = [
        (format!("a = {}{}", "[".repeat(81), "]".repeat(81)), "less deeply"),
        (format!("a = {}", "[".repeat(30_000)), "less deeply"),
        (format!("{}a = 1", "a.".repeat(15_000)), "less deeply"),
        (pattern(0, "((a{1000}){1000}){1000}"), "too much memory"),
        ((0..25).map(|it| pattern(it, &r"\pL\w".repeat(200))).collect(), "too much memory"),
        (pattern(0, &r"(?i)\p{Any}".repeat(90)), "too slow"),
        (format!("hide = ['{}{}']", "{a,".repeat(1000), "}".repeat(1000)), "32 of"),
        (format!("pin = ['{}']", "a/".repeat(15_000) + "a"), "4096"),
        ("=\n".repeat(15_000), "line "),
    ];
    for (lines, words) in cases {
        let job = format!("{}{lines}", JOB.replace("'.'", "'/srv/project'"));
        let proposal = json!({ "type": "external_action", "title": "t", "reason": "r", "job": job });
        agent.call("contract_propose", proposal).refused("invalid_job").says(words);
    }
    assert_serving(&writ, &mut agent);
}
