//! No patch or replacement panics, and a correct diff of two texts turns the one into the other.
#![no_main]

use writ_builtins::patch;

// The input is a file, a NUL, and a patch for it.
libfuzzer_sys::fuzz_target!(|data: &str| {
    let (text, other) = data.split_once('\0').unwrap_or(("", data));
    for file in patch::parse(other).unwrap_or_default() {
        file.paths(|path| path.len() % 2 == 0);
        let _ = patch::apply(text, &file);
    }

    let (old, new) = other.split_once('\n').unwrap_or((other, ""));
    if let Ok(replaced) = patch::replace(text, old, new)
        && !data.contains('\r')
    {
        assert_eq!(replaced.text, text.replacen(old, new, 1));
    }

    // New lines take the file's own ending, so a diff does not always bring carriage returns.
    // And `-- x` changed to `++ x` can be read as the header of another file.
    if text != other && !data.contains('\r') && !(text.contains("-- ") && other.contains("++ ")) {
        let diff = similar::TextDiff::from_lines(text, other);
        let diff = diff.unified_diff().context_radius(data.len() % 4).header("a/f", "b/f").to_string();
        let files = patch::parse(&diff).unwrap();
        assert_eq!(files.len(), 1, "{diff}");
        assert_eq!(patch::apply(text, &files[0]).as_deref(), Ok(other), "{diff}");
    }

    // With git's header there are no such exceptions. `similar` also ends a line at a lone `\r`.
    let has_lone_return = |text: &str| text.replace("\r\n", "").contains('\r');
    if text != other && !has_lone_return(text) && !has_lone_return(other) {
        let diff = similar::TextDiff::from_lines(text, other);
        let diff = diff.unified_diff().context_radius(data.len() % 4).header("a/f", "b/f").to_string();
        let files = patch::parse(&format!("diff --git a/f b/f\nindex 1..2 100644\n{diff}")).unwrap();
        assert_eq!(files.len(), 1, "{diff}");
        assert_eq!(patch::apply(text, &files[0]).as_deref(), Ok(other), "{diff}");
    }
});
