//! Changes to files that are not UTF-8.

use crate::job::Job;
use std::fs;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        only_ascii_is_added_to_a_file_of_unknown_encoding,
        an_edit_does_not_start_inside_a_character,
        a_byte_order_mark_is_never_doubled,
    ]
}

fn iconv(writ: &Writ, encoding: &str, text: &str) -> Vec<u8> {
    needs::program("iconv");
    let source = writ.new_workspace("source");
    source.write("text", text);
    writ.sh(&source, &format!("iconv -f UTF-8 -t {encoding} text >encoded"));
    fs::read(source.path("encoded")).unwrap()
}

fn only_ascii_is_added_to_a_file_of_unknown_encoding() {
    let writ = Writ::start();
    let mut job = Job::start(&writ, "write = ['**']");
    for (encoding, words) in [
        // Some of the bytes of the first happen to be UTF-8.
        ("SHIFT_JIS", "これは日本語の設定です。繧繝、珈琲"),
        ("SHIFT_JIS", "テスト"),
        ("EUC-JP", "これは日本語の設定です"),
        ("ISO-2022-JP", "日本語"),
        ("GBK", "联通中文"),
        ("BIG5", "中文"),
        ("EUC-KR", "한국어 설정"),
        ("CP1251", "и привет"),
        ("KOI8-R", "привет"),
    ] {
        let text = |value: &str| format!("x = {value} # {words}\nlast\n");
        writ.workspace.write(encoding, iconv(&writ, encoding, &text("1")));
        for added in ["追加", "é", "è"] {
            let edit = json!({ "path": encoding, "old": "last", "new": added });
            let replace =
                json!({ "patch": format!("--- {encoding}\n+++ {encoding}\n@@\n-last\n+{added}\n") });
            let append = json!({ "patch": format!("*** Update File: {encoding}\n+{added}\n") });
            for (step, params) in [("file.edit", edit), ("file.patch", replace), ("file.patch", append)] {
                job.step(step, params)
                    .refused("invalid_params")
                    .says("not UTF-8")
                    .says("encoding")
                    .says(added);
            }
        }
        job.step("file.edit", json!({ "path": encoding, "old": words, "new": "x" }))
            .refused("invalid_params")
            .says("encoding");

        job.step("file.edit", json!({ "path": encoding, "old": "x = 1", "new": "x = 2" })).ok();
        // A line that is sent back as it was shown keeps its bytes.
        let shown = job.step("file.read", json!({ "path": encoding, "limit": 1 })).text("output").to_owned();
        let patch = format!("--- {encoding}\n+++ {encoding}\n@@\n-{shown}+{}", shown.replacen('2', "3", 1));
        job.step("file.patch", json!({ "patch": patch })).ok();
        assert_eq!(fs::read(writ.workspace.path(encoding)).unwrap(), iconv(&writ, encoding, &text("3")));
    }
}

fn an_edit_does_not_start_inside_a_character() {
    let writ = Writ::start();
    // The second byte of 表 is a backslash.
    writ.workspace.write("f", iconv(&writ, "SHIFT_JIS", "表n あfoo\n"));
    let mut job = Job::start(&writ, "write = ['**']");
    job.step("file.edit", json!({ "path": "f", "old": "\\n", "new": "" }))
        .refused("invalid_params")
        .says("middle of a character");
    job.step("file.edit", json!({ "path": "f", "old": "foo", "new": "bar" })).ok();
    assert_eq!(fs::read(writ.workspace.path("f")).unwrap(), iconv(&writ, "SHIFT_JIS", "表n あbar\n"));
}

fn a_byte_order_mark_is_never_doubled() {
    let writ = Writ::start();
    let mut job = Job::start(&writ, "write = ['**']");
    for (hunk, expected) in [
        ("-\u{feff}a\n+\u{feff}b\n", "\u{feff}b\n"),
        ("-a\n+\u{feff}b\n", "\u{feff}b\n"),
        ("-\u{feff}a\n+a\n", "a\n"),
    ] {
        writ.workspace.write("f", "\u{feff}a\n");
        job.step("file.patch", json!({ "patch": format!("--- f\n+++ f\n@@\n{hunk}") })).ok();
        assert_eq!(writ.workspace.read("f"), expected);
    }
}
