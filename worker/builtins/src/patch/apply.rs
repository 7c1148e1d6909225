//! Makes the changes of a file's hunks, once each has its place.

use super::place::Placer;
use super::{FilePatch, Hunk, Line, Position};

/// Applies the hunks of one file, or says which does not fit.
pub fn apply(text: &str, file: &FilePatch) -> Result<String, String> {
    if file.was_empty && file.is_verbatim() && !text.is_empty() {
        return Err("it was made for an empty file, and this one is not empty".to_owned());
    }
    let verbatim = file.is_verbatim() && !is_converted_checkout(text, file);
    let numbered: Vec<(usize, &Hunk)> = (1..).zip(&file.hunks).collect();
    // Hunks are placed in the text as it was. Only an insertion at a hint sees the work of those
    // before it, as it does in Hermes.
    let inserts_at_hint = |hunk: &Hunk| matches!(hunk.position, Position::Hint(_)) && hunk.only_adds();
    let mut text = text.to_owned();
    for batch in numbered.chunk_by(|(_, one), (_, next)| !inserts_at_hint(one) && !inserts_at_hint(next)) {
        text = apply_together(&text, batch, verbatim)?;
    }
    Ok(text)
}

/// Git's diffs have LF line ends even where it checks files out with CRLF.
fn is_converted_checkout(text: &str, file: &FilePatch) -> bool {
    let lines = || file.hunks.iter().flat_map(|hunk| &hunk.lines);
    text.contains("\r\n")
        && text.matches('\n').count() == text.matches("\r\n").count()
        && !lines().any(Line::has_return)
        && lines().any(|line| line.sign != '+' && !line.unended)
}

fn apply_together(text: &str, hunks: &[(usize, &Hunk)], verbatim: bool) -> Result<String, String> {
    let lines: Vec<&str> = text.split_inclusive('\n').collect();
    let mut placer = Placer::new(&lines, verbatim);
    let mut placed = Vec::new();
    for &(number, hunk) in hunks {
        let at = placer.place(hunk).map_err(|why| format!("hunk {number} {why}"))?;
        placed.push((at, number, hunk));
    }
    placed.sort_by_key(|&(at, ..)| at);

    // Context may be shared between hunks, so only removals and additions are laid over the lines.
    let (mut out, mut done) = (Output::default(), 0);
    let mut unended = !text.is_empty() && !text.ends_with('\n');
    for (mut at, number, hunk) in placed {
        let own_ending =
            if verbatim || spells_returns(hunk, &lines[at..]) { None } else { ending_near(&lines, at) };
        for line in &hunk.lines {
            if line.sign != ' ' {
                for kept in lines.get(done..at).ok_or_else(|| format!("hunk {number} overlaps another"))? {
                    out.keep(kept);
                }
                done = at + usize::from(line.sign == '-');
            }
            if line.sign != '+' {
                at += 1;
            } else if verbatim {
                out.add(&line.text, "\n");
            } else {
                let spelled = if line.has_return() { "\r\n" } else { "\n" };
                out.add(line.text.strip_suffix('\r').unwrap_or(&line.text), own_ending.unwrap_or(spelled));
            }
        }
        if at == lines.len() && hunk.lines.iter().any(|line| line.unended) {
            unended = hunk.lines.iter().rfind(|line| line.sign != '-').is_some_and(|line| line.unended);
        }
    }
    for kept in &lines[done..] {
        out.keep(kept);
    }
    Ok(out.finish(unended))
}

/// The ending of the line at `at`, or else of the one before it.
fn ending_near(lines: &[&str], at: usize) -> Option<&'static str> {
    let near = lines.iter().take(at + 1).rfind(|line| line.ends_with('\n'))?;
    Some(if near.ends_with("\r\n") { "\r\n" } else { "\n" })
}

/// Whether the hunk spells out carriage returns just as the file has them, and so means its own.
fn spells_returns(hunk: &Hunk, lines: &[&str]) -> bool {
    hunk.lines.iter().any(Line::has_return)
        && hunk.old_lines().zip(lines).all(|(line, real)| line.has_return() == real.ends_with("\r\n"))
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
