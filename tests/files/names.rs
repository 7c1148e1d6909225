//! Names that look alike, and names that do not print as they are.

use crate::job::Job;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_suggested_name_can_be_sent_back,
        no_step_makes_a_twin_of_a_file_or_a_directory,
        a_name_can_take_the_place_of_its_twin,
        every_printed_name_can_be_sent_back,
    ]
}

/// Each real name, and how a model asks for it.
const TWINS: [(&str, &str); 7] = [
    ("Shot at 9.41\u{202f}AM.txt", "Shot at 9.41 AM.txt"),
    ("cafe\u{301}", "caf\u{e9}"),
    ("th\u{e9}", "the\u{301}"),
    ("\u{1112}\u{1161}\u{11ab}", "\u{d55c}"),
    ("a\u{a0}b", "a b"),
    ("Capture d\u{2019}e\u{301}cran", "Capture d'\u{e9}cran"),
    ("\u{200e}plan", "plan"),
];

#[track_caller]
fn suggestion(reply: &Reply) -> String {
    let rest =
        reply.text("next").strip_prefix("Did you mean `").unwrap_or_else(|| panic!("no suggestion: {reply}"));
    rest.split('`').next().unwrap().to_owned()
}

fn a_suggested_name_can_be_sent_back() {
    let writ = Writ::start();
    let mut job = Job::start(&writ, "write = ['**']");
    let deep = "long/".repeat(50);
    for (real, asked) in TWINS {
        for (real, asked) in [
            (real.to_owned(), asked.to_owned()),
            (format!("{deep}{real}/{real}"), format!("{deep}{asked}/{asked}")),
            (format!("d/{real}/notes.txt"), format!("d/{asked}/ntoes.txt")),
        ] {
            writ.workspace.write(&real, "old");
            let name = suggestion(&job.step("file.read", json!({ "path": asked })).refused("not_found"));
            job.step("file.read", json!({ "path": name })).has("output", "old");
            job.step("file.edit", json!({ "path": name, "old": "old", "new": "new" }))
                .has("changed", json!([real]));
        }
    }
}

fn no_step_makes_a_twin_of_a_file_or_a_directory() {
    let writ = Writ::start();
    writ.workspace.write("other", "x\n");
    let mut job = Job::start(&writ, "write = ['**']");
    for (real, asked) in TWINS {
        writ.workspace.write(format!("files/{real}"), "old").mkdir(format!("folders/{real}"));
        for (real, asked) in [
            (format!("files/{real}"), format!("files/{asked}")),
            (format!("folders/{real}/d/new"), format!("folders/{asked}/d/new")),
        ] {
            let before = writ.workspace.snapshot();
            for (step, params) in [
                ("file.move", json!({ "from": "other", "to": asked })),
                ("file.patch", json!({ "patch": format!("*** Add File: {asked}\n+x\n") })),
                ("file.patch", json!({ "patch": format!("--- a/{asked}\n+++ b/{asked}\n@@\n+x\n") })),
                ("file.patch", json!({ "patch": format!("*** Move File: other -> {asked}\n") })),
            ] {
                job.step(step, params).refused("conflict").says("looks the same");
            }
            let refusal =
                job.step("file.write", json!({ "path": asked, "content": "new" })).refused("conflict");
            assert_eq!(writ.workspace.snapshot(), before);
            job.step("file.write", json!({ "path": suggestion(&refusal), "content": "new" })).ok();
            assert_eq!(writ.workspace.read(real), "new");
        }
    }
}

fn a_name_can_take_the_place_of_its_twin() {
    let writ = Writ::start();
    writ.workspace.write("cafe\u{301}", "x").write("a b", "1").write("a\u{a0}b", "2");
    let mut job = Job::start(&writ, "write = ['**']");
    job.step("file.move", json!({ "from": "cafe\u{301}", "to": "caf\u{e9}" })).ok();
    job.step("file.patch", json!({ "patch": "*** Move File: caf\u{e9} -> cafe\u{301}" })).ok();
    // Twins that are there already are each still reached by their own name.
    job.step("file.write", json!({ "path": "a b", "content": "3" })).has("changed", json!(["a b"]));
    job.step("file.read", json!({ "path": "a\u{a0}b" })).has("output", "2");
}

fn every_printed_name_can_be_sent_back() {
    let writ = Writ::start();
    let names =
        ["a\nb", "a\\nb", "a\\x0ab", "Icon\r", "t\tb", "\x1b[2J", "a\u{202f}b", "a\u{2028}b", "end\u{3000}"];
    for (number, name) in names.iter().enumerate() {
        writ.workspace.write(format!("d/{name}"), format!("{number}\n"));
    }
    let mut job = Job::start(&writ, "write = ['**']");
    let listed = job.step("file.list", json!({ "path": "d" })).text("output").to_owned();
    let mut found = Vec::new();
    for name in listed.lines() {
        let number = job.step("file.read", json!({ "path": name })).ok().text("output").trim().to_owned();
        job.step("file.search", json!({ "pattern": format!("^{number}$"), "path": "d" }))
            .has("output", format!("{name}:1:{number}\n"));
        let patched =
            job.step("file.patch", json!({ "patch": format!("--- {name}\n+++ {name}\n@@\n+x\n") })).ok();
        for printed in
            [patched.text("output").split('`').nth(1).unwrap(), patched["changed"][0].as_str().unwrap()]
        {
            job.step("file.read", json!({ "path": printed })).has("output", format!("{number}\nx\n"));
        }
        found.push(number.parse::<usize>().unwrap());
    }
    found.sort_unstable();
    assert_eq!(found, Vec::from_iter(0..names.len()));
}
