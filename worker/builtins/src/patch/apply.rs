//! Finds where each change belongs, and makes it.

use super::{Hunk, Line};
use writ_protocol::text;

/// Replaces the one place that has `old`, and gives its line. `\n` stands for the file's own line end.
pub fn replace(text: &str, old: &str, new: &str) -> Result<(String, usize), String> {
    if old.is_empty() && !text.is_empty() {
        return Err("there is nothing to look for: `old` is empty".to_owned());
    }
    // Whoever writes `\r` in `old` means the very bytes, if they are there.
    let exact = old.contains('\r') && text.contains(old);
    let plain = |it: &str| if exact { it.to_owned() } else { it.replace("\r\n", "\n") };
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
    let real = |at: usize| at + returns.clone().take_while(|&it| it < at).count();
    let (from, to) = (real(start), real(start + old.len()));
    let nearest_end = text[from..].find('\n').map(|at| from + at).or_else(|| text.rfind('\n'));
    let crlf = nearest_end.is_some_and(|at| text[..at].ends_with('\r'));
    let new = if crlf && !exact { plain(new).replace('\n', "\r\n") } else { new.to_owned() };
    Ok(([&text[..from], &new, &text[to..]].concat(), line_of(start)))
}

fn absent(text: &str, old: &str) -> String {
    let squeezed = |it: &str| it.split_whitespace().collect::<String>();
    let hint = if squeezed(text).contains(&squeezed(old)) {
        ", though it is there with other white space"
    } else {
        ""
    };
    format!("`old` is not found{hint}")
}

/// Applies the hunks of one file, or says which does not fit.
pub fn apply(text: &str, hunks: &[Hunk]) -> Result<String, String> {
    let lines: Vec<&str> = text.split_inclusive('\n').collect();
    let mut placed: Vec<(usize, usize, &Hunk)> = Vec::new();
    let (mut drift, mut after) = (0, 0);
    for (number, hunk) in hunks.iter().enumerate() {
        let old: Vec<&str> =
            hunk.lines.iter().filter(|it| it.sign != '+').map(|it| it.text.as_str()).collect();
        // A hunk that only adds names the line before it.
        let stated = hunk.start.map(|start| start.saturating_sub(usize::from(!old.is_empty())));
        let hint = stated.map(|at| at.saturating_add_signed(drift));
        let at = place(&lines, &old, hint, after, &hunk.heading)
            .map_err(|why| format!("hunk {} {why}", number + 1))?;
        drift = stated.and_then(|stated| at.checked_signed_diff(stated)).unwrap_or(0);
        after = at + old.len();
        placed.push((at, number + 1, hunk));
    }
    placed.sort_by_key(|it| it.0);
    // Context may be shared between hunks, so only removals and additions are laid over the lines.
    let (mut out, mut done, mut unended) = (Output::default(), 0, !text.is_empty() && !text.ends_with('\n'));
    for (mut at, number, hunk) in placed {
        let near = &lines[at.saturating_sub(1).min(lines.len())..];
        let near =
            near.iter().skip(usize::from(at > 0)).take(1).chain(near.first()).find(|it| it.ends_with('\n'));
        let literal = is_literal(hunk, &lines[at..]);
        for line in &hunk.lines {
            if line.sign != ' ' {
                lines
                    .get(done..at)
                    .ok_or_else(|| format!("hunk {number} overlaps another"))?
                    .iter()
                    .for_each(|it| out.keep(it));
                done = at + usize::from(line.sign == '-');
            }
            if line.sign == '+' {
                let crlf = match near {
                    Some(near) if !literal => near.ends_with("\r\n"),
                    _ => line.text.ends_with('\r'),
                };
                out.add(line.text.strip_suffix('\r').unwrap_or(&line.text), if crlf { "\r\n" } else { "\n" });
            }
            at += usize::from(line.sign != '+');
        }
        if at == lines.len() && hunk.lines.iter().any(|it| it.unended) {
            unended = hunk.lines.iter().rfind(|it| it.sign != '-').is_some_and(|it| it.unended);
        }
    }
    lines[done..].iter().for_each(|it| out.keep(it));
    Ok(out.finish(unended))
}

/// Whether the hunk spells out carriage returns just as the file has them, and so means its own.
fn is_literal(hunk: &Hunk, lines: &[&str]) -> bool {
    let mut old = hunk.lines.iter().filter(|it| it.sign != '+').zip(lines);
    let has_return = |line: &Line| line.text.ends_with('\r');
    hunk.lines.iter().any(has_return) && old.all(|(line, real)| has_return(line) == real.ends_with("\r\n"))
}

#[derive(Default)]
struct Output {
    text: String,
    /// The length of the last line's ending; zero while it has none.
    ending: usize,
}

impl Output {
    fn keep(&mut self, line: &str) {
        let body = line.strip_suffix("\r\n").or(line.strip_suffix('\n')).unwrap_or(line);
        self.add(body, &line[body.len()..]);
    }

    fn add(&mut self, line: &str, ending: &str) {
        if self.ending == 0 && !self.text.is_empty() {
            self.text += ending;
        }
        self.text.extend([line, ending]);
        self.ending = ending.len();
    }

    fn finish(mut self, unended: bool) -> String {
        self.text.truncate(self.text.len() - if unended { self.ending } else { 0 });
        self.text
    }
}

/// The index of the line at which `old` starts. Trailing white space counts only if it settles the matter.
fn place(
    lines: &[&str],
    old: &[&str],
    hint: Option<usize>,
    after: usize,
    heading: &str,
) -> Result<usize, String> {
    let heading = (!heading.is_empty())
        .then(|| lines.iter().skip(after).position(|it| it.trim().starts_with(heading)))
        .flatten();
    let heading = heading.map(|at| after + at);
    if old.is_empty() {
        return Ok(hint.or(heading.map(|at| at + 1)).unwrap_or(lines.len()).min(lines.len()));
    }
    let trims: [fn(&str) -> &str; 2] =
        [|it| it.trim_end_matches(['\n', '\r']), |it| it.trim_end().trim_start_matches('\u{feff}')];
    for trim in trims {
        let fits = |at: &usize| {
            lines.get(*at..).is_some_and(|rest| {
                rest.len() >= old.len() && rest.iter().zip(old).all(|(a, b)| trim(a) == trim(b))
            })
        };
        if let Some(at) = hint.filter(fits) {
            return Ok(at);
        }
        let all: Vec<usize> = (0..lines.len()).filter(fits).collect();
        let later = &all[all.partition_point(|&at| at < heading.unwrap_or(after))..];
        match (later, &all[..]) {
            (_, []) => {}
            ([at], _) | (_, [at]) => return Ok(*at),
            ([at, ..], _) if heading.is_some() => return Ok(*at),
            (_, [first, second, ..]) => {
                return Err(format!(
                    "fits at lines {} and {}; give more context, or the right line number",
                    first + 1,
                    second + 1
                ));
            }
        }
    }
    let present: std::collections::HashSet<&str> = lines.iter().map(|it| it.trim_end()).collect();
    Err(match old.iter().find(|it| !present.contains(it.trim_end())) {
        Some(line) => format!("has the line {}, which the file lacks", text::quote(line)),
        None => format!("starts with {}, but its lines are not together in that order", text::quote(old[0])),
    })
}
