//! Replaces one piece of text by another.

pub struct Replaced {
    pub text: String,
    /// Where the change starts: its line, from 1, and its offset in the text.
    pub line: usize,
    pub offset: usize,
}

/// Replaces the one place that has `old`. `\n` stands for the file's own line end.
pub fn replace(text: &str, old: &str, new: &str) -> Result<Replaced, String> {
    if old.is_empty() && !text.is_empty() {
        return Err("there is nothing to look for: `old` is empty".to_owned());
    }
    // Whoever writes `\r` in `old` means the very bytes, if they are there.
    let exact = old.contains('\r') && text.contains(old);
    let plain = |text: &str| if exact { text.to_owned() } else { text.replace("\r\n", "\n") };
    let (searched, old) = (plain(text), plain(old));
    let line_of = |at: usize| searched[..at].matches('\n').count() + 1;
    let start = searched.find(&old).ok_or_else(|| absent(&searched, &old))?;
    if let Some(last) = searched.rfind(&old).filter(|&last| last != start) {
        let (first, last) = (line_of(start), line_of(last));
        return Err(format!(
            "`old` is found more than once, first at line {first} and last at {last}; give more of the text around it"
        ));
    }
    let returns =
        text.match_indices("\r\n").filter(|_| !exact).enumerate().map(|(before, (at, _))| at - before);
    let real = |at: usize| at + returns.clone().take_while(|&offset| offset < at).count();
    let (from, to) = (real(start), real(start + old.len()));
    let nearest_end = text[from..].find('\n').map(|at| from + at).or_else(|| text.rfind('\n'));
    let crlf = nearest_end.is_some_and(|at| text[..at].ends_with('\r'));
    let new = if crlf && !exact { plain(new).replace('\n', "\r\n") } else { new.to_owned() };
    Ok(Replaced { text: [&text[..from], &new, &text[to..]].concat(), line: line_of(start), offset: from })
}

fn absent(text: &str, old: &str) -> String {
    let squeezed = |text: &str| text.split_whitespace().collect::<String>();
    let hint = if squeezed(text).contains(&squeezed(old)) {
        ", though it is there with other white space"
    } else {
        ""
    };
    format!("`old` is not found{hint}")
}
