use super::*;

fn patched(text: &str, hunks: &str) -> Result<String, String> {
    apply(text, &parse(&format!("--- a/f\n+++ b/f\n{hunks}"))?[0])
}

#[test]
fn hunks_apply_as_models_write_them() {
    let cases = [
        ("wrong numbers", "a\nb\nc\n", "@@ -40,9 +40,2 @@\n a\n-b\n+B\n", "a\nB\nc\n"),
        ("counts too small", "a\nb\nc\n", "@@ -1 +1 @@\n-a\n+A\n b\n-c\n+C", "A\nb\nC\n"),
        ("no numbers", "a\nb\n", "@@ ... @@\n-b\n+B\n```\nDone.\n", "a\nB\n"),
        ("blank context", "a\n\nb\n", "@@\n a\n\n-b\n+B\n\n\n", "a\n\nB\n"),
        ("out of order", "a\nb\nc\n", "@@\n-c\n+C\n@@\n-a\n+A\n", "A\nb\nC\n"),
        ("shared context", "a\nb\nc\n", "@@\n-a\n+A\n b\n@@\n b\n-c\n+C\n", "A\nb\nC\n"),
        ("a number decides", "x\nx\n", "@@ -2 +2 @@\n-x\n+y\n", "x\ny\n"),
        ("a heading decides", "f\nx\ng\nx\n", "@@ g\n-x\n+y\n", "f\nx\ng\ny\n"),
        ("no context", "a\nb\n", "@@ -1,0 +2 @@\n+n\n", "a\nn\nb\n"),
        ("trailing space", "a \nb\n", "@@\n a\n-b\n+B\n", "a \nB\n"),
        ("lines like headers", "-- a\nz\n", "@@ -1,2 +1,2 @@\n--- a\n+++ b\n z\n", "++ b\nz\n"),
        ("and then a hunk", "-- a\nz\n", "@@ -1 +1 @@\n--- a\n+++ b\n@@ -2,0 +3 @@\n+n\n", "++ b\nz\nn\n"),
        ("a mail's signature", "a\n", "@@ -1 +1 @@\n-a\n+b\n-- \n2.39.5\n", "b\n"),
    ];
    for (case, text, hunks, expected) in cases {
        assert_eq!(patched(text, hunks).as_deref(), Ok(expected), "{case}");
    }
}

#[test]
fn line_ends_stay_unless_the_patch_spells_them_out() {
    let cases = [
        ("a\r\nb\r\n", "@@\n a\n-b\n+B\n+C\n", "a\r\nB\r\nC\r\n"),
        ("a\nb\n", "@@\r\n a\r\n-b\r\n+B\r\n", "a\nB\n"),
        ("a\r\n", "@@\n-a\r\n+a\n", "a\n"),
        ("a\r\nb", "@@\n b\n+c\n", "a\r\nb\r\nc"),
        ("a\nb", "@@\n-b\n+B\n", "a\nB"),
        ("a\nb", "@@\n-b\n\\ No newline at end of file\n+b\n", "a\nb\n"),
        ("a\nb\n", "@@\n-b\n+b\n\\ No newline at end of file\n", "a\nb"),
        ("a\nb", "@@\n a\n-b\n\\ No newline at end of file\n", "a\n"),
    ];
    for (text, hunks, expected) in cases {
        assert_eq!(patched(text, hunks).as_deref(), Ok(expected), "{hunks:?}");
    }
}

#[test]
fn a_hunk_that_fits_nowhere_or_twice_or_is_broken_is_refused() {
    let cases = [
        ("@@\n-q\n+r\n", "the line `q`"),
        ("@@ -9 +9 @@\n-x\n+y\n", "lines 1 and 3"),
        ("@@\n-a\n+b\n@@\n-a\n+c\n", "overlaps"),
        ("@@\n-a\n+b\nx\n+c\n", "line 7"),
        ("", "no hunk"),
    ];
    for (hunks, words) in cases {
        let error = patched("x\na\nx\n", hunks).unwrap_err();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn a_diff_from_git_is_held_to_its_bytes_and_to_the_ends_of_the_file() {
    let from_git = |text: &str, hunks: &str| {
        apply(text, &parse(&format!("diff --git a/f b/f\nindex 1..2 100644\n--- a/f\n+++ b/f\n{hunks}"))?[0])
    };
    let applied = [
        ("a\r\nb\r\n", "@@ -1,0 +2 @@\n+n\n", "a\r\nn\nb\r\n"),
        ("a\r\nb\r\n", "@@ -1,2 +1,2 @@\n a\n-b\n+B\n", "a\r\nB\r\n"),
        ("a\n", "@@ -1 +1 @@\n-a\n+a\r\n\\ No newline at end of file\n", "a\r"),
        ("a\nb\na\n", "@@ -1 +1,2 @@\n a\n+n\n", "a\nb\na\nn\n"),
        ("-- f\nz\n", "@@ -1 +1 @@\n--- f\n+++ f\n@@ -2,0 +3 @@\n+n\n", "++ f\nz\nn\n"),
    ];
    for (text, hunks, expected) in applied {
        assert_eq!(from_git(text, hunks).as_deref(), Ok(expected), "{hunks:?}");
    }
    let refused = [
        ("a\nb\n", "@@ -1 +1,2 @@\n a\n+n\n", "at the end of the file"),
        ("z\na\n", "@@ -1 +1,2 @@\n+n\n a\n", "at the start of the file"),
        ("a\na\n", "@@ -1 +1 @@\n-a\n+b\n\\ No newline at end of file\n", "lines 1 and 2"),
        ("a \n", "@@ -1 +1 @@\n-a\n+b\n", "trailing white space"),
        ("a\n", "@@ -7,0 +8 @@\n+n\n", "ends elsewhere"),
        ("z\na\nb\n", "@@ -1 +1 @@\n-a\n+A\n@@ -2,0 +3 @@\n+n\n", "no context"),
    ];
    for (text, hunks, words) in refused {
        let error = from_git(text, hunks).unwrap_err();
        assert!(error.contains(words), "{hunks:?}: {error}");
    }
    let fills =
        parse("diff --git a/f b/f\nindex e69de29..2 100644\n--- a/f\n+++ b/f\n@@ -0,0 +1 @@\n+n\n").unwrap();
    assert_eq!(apply("", &fills[0]).as_deref(), Ok("n\n"));
    assert!(apply("a\n", &fills[0]).unwrap_err().contains("empty file"));
}

#[test]
fn a_kind_of_diff_that_is_not_read_is_refused_and_not_passed_over() {
    let cases = [
        ("*** f\n--- f\n***************\n*** 1 ****\n! a\n--- 1 ----\n! b\n", "context diff"),
        ("diff a/f b/f\n1c1\n< a\n---\n> b\n", "diff -u"),
        ("diff --cc f\n", "combined"),
        ("diff --git a/f b/f\nindex 1..2 120000\n", "link"),
        ("*** Move File: f -> g\n@@\n-a\n+b\n", "no hunks"),
        ("*** Copy File: f -> g\n", "not a known directive"),
    ];
    for (part, words) in cases {
        let error = parse(&format!("--- a/e\n+++ b/e\n@@\n-a\n+b\n{part}")).unwrap_err();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn file_names_are_read_in_every_style() {
    let hunk = "@@\n-a\n+b\n";
    let cases = [
        (format!("--- f\t2026-01-01\n+++ f\t2026-01-02\n{hunk}"), Some("f"), Some("f")),
        (format!("--- f.orig\n+++ f\n{hunk}"), Some("f"), Some("f")),
        (format!("--- old/f\n+++ new/f\n{hunk}"), Some("f"), Some("f")),
        (format!("--- \"a/caf\\303\\251\"\n+++ \"b/caf\\303\\251\"\n{hunk}"), Some("café"), Some("café")),
        ("--- /dev/null\n+++ b/n\n@@\n+a\n".to_owned(), None, Some("n")),
        ("diff --git a/x y b/x y\ndeleted file mode 100644\n".to_owned(), Some("x y"), None),
        ("diff --git a/f b/a/g\nrename from f\nrename to a/g\n".to_owned(), Some("f"), Some("a/g")),
        (
            format!("*** Begin Patch\n*** Update File: f\n*** Move to: g\n{hunk}*** End Patch"),
            Some("f"),
            Some("g"),
        ),
    ];
    for (patch, from, to) in cases {
        assert_eq!(parse(&patch).unwrap()[0].paths(|path| path == "f"), (from, to), "{patch}");
    }
}

#[test]
fn a_replacement_needs_one_place_and_keeps_line_ends() {
    let replaced = |text, old, new| replace(text, old, new).map(|replaced| replaced.text);
    assert_eq!(replaced("a\r\nb\r\nc", "a\nb", "x\ny\nz").as_deref(), Ok("x\r\ny\r\nz\r\nc"));
    assert_eq!(replaced("a\nb\r\nc\n", "\nc", "").as_deref(), Ok("a\nb\n"));
    assert_eq!(replaced("a\r\n", "a\r\n", "a\n").as_deref(), Ok("a\n"));
    assert!(replaced("aaa", "aa", "").unwrap_err().contains("more than once"));
    assert!(replaced("a  b", "a b", "").unwrap_err().contains("other white space"));
}
