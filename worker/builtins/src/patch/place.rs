//! Decides where each hunk belongs.

use super::anchors::{self, only};
use super::{Hunk, Line, Position};
use std::collections::HashSet;
use std::ops::Range;
use writ_protocol::text;

/// Whether a line of the file, with its ending, is a hunk's line.
type Comparison = fn(&str, &Line) -> bool;

const VERBATIM: &[Comparison] = &[|real, line| match real.strip_suffix('\n') {
    Some(real) => !line.unended && real == line.text,
    None => line.unended && real == line.text,
}];

/// Trailing white space is disregarded only if the hunk has no place otherwise.
const LENIENT: &[Comparison] = &[
    |real, line| real.trim_end_matches(['\n', '\r']) == line.text.trim_end_matches('\r'),
    |real, line| {
        real.trim_end().trim_start_matches('\u{feff}') == line.text.trim_end().trim_start_matches('\u{feff}')
    },
];

/// Places the hunks of one file, in their order. A place is the index of the hunk's first line.
pub struct Placer<'a> {
    lines: &'a [&'a str],
    verbatim: bool,
    /// Where the latest hunk ended.
    after: usize,
    /// How far the latest hunk was from its line number.
    drift: isize,
    /// How many lines the hunks so far remove.
    removed: usize,
    /// The places of the hunks so far.
    taken: HashSet<usize>,
}

/// Why none of the places where a hunk's lines are is its place.
enum Miss {
    /// It could be either of these.
    Ambiguous(usize, usize),
    /// Its header rules out all of them. The text says where it would have to be.
    NotThere(String),
}

impl<'a> Placer<'a> {
    pub fn new(lines: &'a [&'a str], verbatim: bool) -> Self {
        Self { lines, verbatim, after: 0, drift: 0, removed: 0, taken: HashSet::new() }
    }

    /// An error finishes the sentence "hunk 2 …".
    pub fn place(&mut self, hunk: &Hunk) -> Result<usize, String> {
        let old: Vec<&Line> = hunk.old_lines().collect();
        let at = if old.is_empty() { self.insertion(hunk)? } else { self.search(hunk, &old)? };
        if self.verbatim && at < self.after {
            return Err(format!("fits only at line {}, which is not after the hunk before it", at + 1));
        }
        self.drift = stated(hunk).and_then(|stated| at.checked_signed_diff(stated)).unwrap_or(0);
        self.after = at + old.len();
        self.removed += old.iter().filter(|line| line.sign == '-').count();
        self.taken.insert(at);
        Ok(at)
    }

    /// The place of a hunk that has no lines to look for.
    fn insertion(&self, hunk: &Hunk) -> Result<usize, String> {
        let end = self.lines.len();
        if let Some(stated) = stated(hunk) {
            return self.numbered_insertion(hunk, stated);
        }
        let (name, found) = match &hunk.position {
            _ if hunk.ends_file => return Ok(end),
            Position::Unstated | Position::Numbered { .. } => return Ok(end),
            Position::Anchor(anchor) => (anchor, anchors::find(self.lines, 0..end, anchor)),
            Position::Hint(hint) => (hint, (0..end).filter(|&at| self.lines[at].contains(hint)).collect()),
            Position::Nested(path) => {
                let blocks = anchors::nested(self.lines, path)?;
                (&path[path.len() - 1], blocks.into_iter().map(|block| block.start).collect())
            }
        };
        let name = text::quote(name.trim());
        match self.only_or_only_later(&found) {
            Ok(at) => Ok(at + 1),
            Err(Miss::Ambiguous(first, second)) => Err(format!(
                "adds lines after {name}, which is at lines {} and {}; give it lines of context",
                first + 1,
                second + 1
            )),
            Err(Miss::NotThere(_)) => {
                Err(format!("adds lines after {name}, which is not one line of the file"))
            }
        }
    }

    fn numbered_insertion(&self, hunk: &Hunk, stated: usize) -> Result<usize, String> {
        let end = self.lines.len();
        // Patch would move it along with the hunk before it, and git would not.
        if hunk.is_counted() && self.drift != 0 {
            return Err("has no context, and the hunk before it was not at its line number".to_owned());
        }
        let at = stated.saturating_add_signed(self.drift);
        let joins_lines = if at == end {
            self.lines.last().is_some_and(|last| !last.ends_with('\n'))
        } else {
            hunk.lines.iter().any(|line| line.unended)
        };
        if self.verbatim && (at > end || joins_lines) {
            return Err("has no context, and was made for a file that ends elsewhere".to_owned());
        }
        Ok(at.min(end))
    }

    fn search(&self, hunk: &Hunk, old: &[&Line]) -> Result<usize, String> {
        let mut ruled_out = None;
        for same in if self.verbatim { VERBATIM } else { LENIENT } {
            let fits_here = |window: &[&str]| window.iter().zip(old).all(|(real, line)| same(real, line));
            let windows = self.lines.windows(old.len()).enumerate();
            let fits: Vec<usize> =
                windows.filter(|(_, window)| fits_here(window)).map(|(at, _)| at).collect();
            let Some(&first) = fits.first() else { continue };
            let blocks = match &hunk.position {
                Position::Nested(path) => anchors::nested(self.lines, path)?,
                _ => Vec::new(),
            };
            match self.choose(hunk, &Fits { places: &fits, length: old.len() }, &blocks) {
                Ok(at) => return Ok(at),
                Err(Miss::Ambiguous(one, other)) => {
                    let (one, other) = (one.min(other) + 1, one.max(other) + 1);
                    return Err(format!(
                        "fits at lines {one} and {other}; give more context, or the right line number"
                    ));
                }
                Err(Miss::NotThere(place)) => {
                    ruled_out = Some(format!("fits at line {}, but belongs {place}", first + 1));
                }
            }
        }
        Err(ruled_out.unwrap_or_else(|| self.why_absent(old)))
    }

    fn choose(&self, hunk: &Hunk, fits: &Fits<'_>, blocks: &[Range<usize>]) -> Result<usize, Miss> {
        let last = self.lines.len() - fits.length;
        if hunk.ends_file {
            let at = if fits.has(last) { Some(last) } else { only(fits.places).copied() };
            let at = at.ok_or_else(|| Miss::NotThere("at the end of the file".to_owned()))?;
            let rest = Hunk { ends_file: false, ..hunk.clone() };
            return self.choose(&rest, &Fits { places: &[at], ..*fits }, blocks);
        }
        match &hunk.position {
            Position::Unstated => self.only_or_only_later(fits.places),
            Position::Numbered { start, heading, .. } => {
                self.by_number(hunk, fits, start.saturating_sub(1), heading)
            }
            Position::Anchor(anchor) => self.by_anchor(fits, anchor),
            Position::Hint(hint) => self.by_hint(fits, hint),
            Position::Nested(path) => {
                let found: Vec<usize> =
                    blocks.iter().filter_map(|block| self.first_in(fits, block)).collect();
                if found.is_empty() {
                    return Err(under(&path[path.len() - 1]));
                }
                self.only_or_only_later(&found)
            }
        }
    }

    fn by_number(&self, hunk: &Hunk, fits: &Fits<'_>, stated: usize, heading: &str) -> Result<usize, Miss> {
        let last = self.lines.len() - fits.length;
        let (leading, trailing) = hunk.context();
        // Git and diff give less context on one side only where the file has no more.
        if self.verbatim {
            if (leading > 0 && trailing == 0) || hunk.lines.iter().any(|line| line.unended) {
                let is_whole = stated == 0 && leading < trailing;
                let fits_at_end = fits.has(last) && (last == 0 || !is_whole);
                // With no context, patch goes by the line number, though the new lines end the file.
                if fits_at_end && leading == 0 && last != stated && fits.places[0] != last {
                    return Err(Miss::Ambiguous(fits.places[0], last));
                }
                return fits_at_end
                    .then_some(last)
                    .ok_or(Miss::NotThere("at the end of the file".to_owned()));
            }
            if stated == 0 && leading < trailing {
                return fits.has(0).then_some(0).ok_or(Miss::NotThere("at the start of the file".to_owned()));
            }
        }

        let expected = stated.saturating_add_signed(self.drift);
        let heading =
            self.lines.iter().position(|line| !heading.is_empty() && line.trim().starts_with(heading));
        let under_heading = heading.and_then(|heading| fits.first_from(heading.max(self.after)));
        let at = match under_heading {
            Some(other) if fits.has(expected) && heading >= Some(expected + fits.length) => {
                return Err(Miss::Ambiguous(expected, other));
            }
            _ if fits.has(expected) => expected,
            Some(at) => at,
            None => self.only_or_only_later(fits.places)?,
        };
        if !hunk.is_counted() {
            return Ok(at);
        }

        // Git takes the place nearest to the line number, which it counts in the text as patched so
        // far. Patch first moves the number by the drift. Both may hold the hunk to the file's end.
        let is_preferred = |other: usize| {
            let is_as_near = |number: usize, slack: usize| {
                at != number && other.abs_diff(number) <= at.abs_diff(number).saturating_add(slack)
            };
            let slack = 2 + if other < self.after { self.removed } else { 0 };
            is_as_near(stated, slack) || is_as_near(expected, 0) || (other == last && trailing < leading)
        };
        match fits.places.iter().find(|&&other| other != at && is_preferred(other)) {
            Some(&other) => Err(Miss::Ambiguous(at, other)),
            None => Ok(at),
        }
    }

    /// As in Codex, the anchor is looked for after the hunk before, and the first place after it counts.
    fn by_anchor(&self, fits: &Fits<'_>, anchor: &str) -> Result<usize, Miss> {
        let found = anchors::find(self.lines, 0..self.lines.len(), anchor);
        let later = || found.iter().copied().filter(|&at| at >= self.after);
        let with_its_indent = later().find(|&at| self.lines[at].trim_end() == anchor);
        let at = match (with_its_indent.or_else(|| later().next()), &found[..]) {
            (Some(line), _) => match (fits.has(line), fits.first_from(line + 1)) {
                (true, Some(other)) => return Err(Miss::Ambiguous(line, other)),
                (true, None) => Some(line),
                (false, next) => next,
            },
            (None, &[line]) => self.first_in(fits, &anchors::block(self.lines, line)),
            (None, _) => return self.only_or_only_later(fits.places),
        };
        let reaches_anchor = |at: &usize| at + fits.length > found[0];
        at.or(only(fits.places).copied().filter(reaches_anchor)).ok_or_else(|| under(anchor))
    }

    /// As in Hermes, a hunk that has one place needs no hint.
    fn by_hint(&self, fits: &Fits<'_>, hint: &str) -> Result<usize, Miss> {
        match (fits.places, anchors::containing(self.lines, 0..self.lines.len(), hint)) {
            (&[first, second, ..], Some(line)) => {
                self.first_in(fits, &anchors::block(self.lines, line)).ok_or(Miss::Ambiguous(first, second))
            }
            _ => self.only_or_only_later(fits.places),
        }
    }

    /// The first place in a block that no hunk has taken. One after the latest hunk is preferred, and
    /// one whose context starts above the block comes last.
    fn first_in(&self, fits: &Fits<'_>, block: &Range<usize>) -> Option<usize> {
        let free = || fits.places.iter().copied().filter(|at| *at < block.end && !self.taken.contains(at));
        free()
            .find(|&at| at >= block.start.max(self.after))
            .or_else(|| free().find(|&at| at >= block.start))
            .or_else(|| free().find(|&at| at + fits.length > block.start))
    }

    /// The one place, or the one that comes after the latest hunk.
    fn only_or_only_later(&self, places: &[usize]) -> Result<usize, Miss> {
        match (places, only(places.iter().filter(|&&at| at >= self.after))) {
            (&[at], _) | (_, Some(&at)) => Ok(at),
            (&[first, second, ..], None) => Err(Miss::Ambiguous(first, second)),
            ([], None) => Err(Miss::NotThere("nowhere".to_owned())),
        }
    }

    fn why_absent(&self, old: &[&Line]) -> String {
        let present: HashSet<&str> = self.lines.iter().map(|line| line.trim_end()).collect();
        if let Some(line) = old.iter().find(|line| !present.contains(line.text.trim_end())) {
            return format!("has the line {}, which the file lacks", text::quote(&line.text));
        }
        let is_alike = |window: &[&str]| {
            window.iter().zip(old).all(|(real, line)| real.trim_end() == line.text.trim_end())
        };
        match self.lines.windows(old.len()).position(is_alike) {
            Some(at) => format!("differs from the lines at {} in their ends or trailing white space", at + 1),
            None => {
                format!(
                    "starts with {}, but its lines are not together in that order",
                    text::quote(&old[0].text)
                )
            }
        }
    }
}

/// The places where a hunk's lines are, in order. There is at least one.
struct Fits<'a> {
    places: &'a [usize],
    /// How many lines of the file the hunk covers.
    length: usize,
}

impl Fits<'_> {
    fn has(&self, at: usize) -> bool {
        self.places.binary_search(&at).is_ok()
    }

    fn first_from(&self, from: usize) -> Option<usize> {
        self.places.iter().copied().find(|&at| at >= from)
    }
}

/// The place that a hunk's line number gives. A hunk that only adds names the line before it.
fn stated(hunk: &Hunk) -> Option<usize> {
    let Position::Numbered { start, .. } = hunk.position else { return None };
    Some(if hunk.only_adds() { start } else { start.saturating_sub(1) })
}

fn under(anchor: &str) -> Miss {
    Miss::NotThere(format!("under {}", text::quote(anchor.trim())))
}
