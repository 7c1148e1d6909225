//! Rules for the parameters that a step declares.

use super::{Faults, MAX_DESCRIPTION};
use crate::builtin::MAX_CONTENT;
use crate::job::{Job, Step};
use crate::params::{Kind, Param, Piece, pieces};
use crate::text::{self, quote};
use regex_syntax::ast::{self, Ast, ClassSetItem};
use regex_syntax::hir::{Class, Hir, HirKind};

const MAX_PATTERN: usize = 1024;
/// The most [`weight`] of one pattern, which keeps it within what `params::whole` compiles.
const MAX_WEIGHT: u64 = 800_000;
/// The same for all of a job's patterns together.
const MAX_JOB_WEIGHT: u64 = 4 * MAX_WEIGHT;

pub(super) fn check(job: &Job, found: &mut Faults) {
    let mut budget = MAX_JOB_WEIGHT;
    for (name, step) in &job.steps {
        found.count(&format!("steps.{name}.params"), step.params.len());
        for (param_name, param) in &step.params {
            let key = format!("steps.{name}.params.{param_name}");
            if !param_name.starts_with('_') || !super::is_name(param_name.trim_start_matches('_')) {
                found.name(&key, param_name);
            }
            found.length(&format!("{key}.description"), &param.description, MAX_DESCRIPTION);
            let before = found.0.len();
            kind(job, &key, param, &mut budget, found);
            if found.0.len() == before {
                default(job, &key, param, found);
            }
        }
        programs(name, step, found);
    }
}

fn kind(job: &Job, key: &str, param: &Param, budget: &mut u64, found: &mut Faults) {
    match &param.kind {
        Kind::String { pattern: regex, max_length } => {
            found.range(&format!("{key}.max_length"), *max_length, 1, MAX_CONTENT, super::plain);
            if let Some(regex) = regex {
                pattern(&format!("{key}.pattern"), regex, budget, found);
            }
        }
        Kind::Integer { min: Some(min), max: Some(max) } if min > max => {
            found.add(format!("{key}.min"), format!("{min} is above `max`, {max}."), "Swap them.");
        }
        Kind::Enum { values } => {
            if values.is_empty() {
                found.add(format!("{key}.values"), "An enum needs values.", "Add values = [\"a\", \"b\"].");
            }
            for (key, value) in found.each(&format!("{key}.values"), values) {
                found.argument(&key, value);
            }
        }
        Kind::Path if job.workspace.is_none() => {
            found.add(key, "A path lies in the workspace, and the job has none.", "Use an enum or a string.");
        }
        Kind::Integer { .. } | Kind::Boolean | Kind::Path => {}
    }
}

fn pattern(key: &str, pattern: &str, budget: &mut u64, found: &mut Faults) {
    if pattern.len() > MAX_PATTERN {
        return found.add(
            key,
            format!("It is longer than {MAX_PATTERN} bytes."),
            "Shorten it, or use an enum.",
        );
    }
    if ast::parse::Parser::new()
        .parse(pattern)
        .is_ok_and(|parsed| ast::visit(&parsed, Folding::default()) == Ok(true))
    {
        let fix = "Remove the flag: `\\w` has both cases already, and `[a-zA-Z]` spells them out.";
        return found.add(key, "`(?i)` on a class that reaches beyond ASCII is too slow to compile.", fix);
    }
    match regex_syntax::parse(pattern).map(|parsed| weight(&parsed)) {
        Ok(weight) if weight <= MAX_WEIGHT.min(*budget) => *budget -= weight,
        Ok(_) => {
            let fix = "Bound the length with `max_length` and write `+` for a long `{1,N}`.";
            found.add(key, "The job's patterns would take too much memory to compile.", fix);
        }
        Err(error) => {
            // The last line of the error is its cause; those above draw the pattern.
            let error = error.to_string();
            let why = text::visible(error.lines().last().unwrap_or_default().trim_start_matches("error: "));
            let fix = "It is a regular expression with no look-around, and must match the whole value.";
            found.add(key, format!("{} is not a valid pattern: {why}.", quote(pattern)), fix);
        }
    }
}

/// Finds `(?i)` together with a large class. Folding one visits each of its characters, before any
/// weight is known.
#[derive(Default)]
struct Folding {
    ignores_case: bool,
    has_large_class: bool,
}

impl ast::Visitor for Folding {
    type Output = bool;
    type Err = ();

    fn finish(self) -> Result<bool, ()> {
        Ok(self.ignores_case && self.has_large_class)
    }

    fn visit_pre(&mut self, ast: &Ast) -> Result<(), ()> {
        let flags = match ast {
            Ast::Flags(it) => Some(&it.flags),
            Ast::Group(it) => it.flags(),
            _ => None,
        };
        self.ignores_case |=
            flags.is_some_and(|flags| flags.flag_state(ast::Flag::CaseInsensitive) == Some(true));
        self.has_large_class |= matches!(ast, Ast::ClassUnicode(_));
        Ok(())
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<(), ()> {
        self.has_large_class |= match item {
            ClassSetItem::Range(range) => !range.end.c.is_ascii(),
            ClassSetItem::Ascii(class) => class.negated,
            ClassSetItem::Unicode(_) | ClassSetItem::Perl(_) | ClassSetItem::Bracketed(_) => true,
            ClassSetItem::Empty(_) | ClassSetItem::Literal(_) | ClassSetItem::Union(_) => false,
        };
        Ok(())
    }
}

/// Roughly the size of the compiled pattern. Compiling each, in every verification, would be too slow.
fn weight(hir: &Hir) -> u64 {
    match hir.kind() {
        HirKind::Empty | HirKind::Look(_) => 1,
        HirKind::Literal(literal) => literal.0.len() as u64,
        HirKind::Class(Class::Unicode(class)) if !class.is_ascii() => class.ranges().len() as u64 + 24,
        HirKind::Class(Class::Unicode(class)) => class.ranges().len() as u64 + 1,
        HirKind::Class(Class::Bytes(class)) => class.ranges().len() as u64 + 1,
        HirKind::Capture(capture) => weight(&capture.sub).saturating_add(2),
        HirKind::Repetition(it) => {
            weight(&it.sub).saturating_add(1).saturating_mul(it.max.unwrap_or(it.min).max(1).into())
        }
        HirKind::Concat(parts) | HirKind::Alternation(parts) => {
            parts.iter().map(weight).fold(1, u64::saturating_add)
        }
    }
}

fn default(job: &Job, key: &str, param: &Param, found: &mut Faults) {
    let workspace = job.workspace.as_ref().map(|workspace| workspace.root.path.as_str());
    match &param.default {
        Some(value) if param.kind.accept(value, workspace).is_none() => {
            let fix = format!("It must be {}.", text::visible(&param.kind.expected()));
            found.add(format!("{key}.default"), "The default does not fit its parameter.", fix);
        }
        None if param.optional => found.add(key, "An optional parameter needs a default.", "Add `default`."),
        _ => {}
    }
}

fn programs(name: &str, step: &Step, found: &mut Faults) {
    for (key, command) in [("run", step.action.work.command()), ("readback", step.readback.as_ref())] {
        let pieces = command.map(|command| pieces(&command.program, |name| step.params.contains_key(name)));
        if pieces.into_iter().flatten().any(|piece| matches!(piece, Piece::Slot(_))) {
            let cause = "A parameter cannot choose the program.";
            found.add(format!("steps.{name}.{key}[0]"), cause, "Write one step for each program.");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ignoring_case_is_refused_only_on_large_classes() {
        let passes = |value| {
            let mut found = Faults(Vec::new());
            pattern("p", value, &mut { MAX_JOB_WEIGHT }, &mut found);
            found.0.is_empty()
        };
        assert!([r"(?i)[a-z_]+\w", r"(?i)yes|[^x]", r"\p{Any}[\w ]"].into_iter().all(passes));
        assert!(
            ![r"(?i)\p{Any}", r"(?i:[\s\S])", r"(?i)[[^a]]", r"(?i)[a-\x{10ffff}]"].into_iter().any(passes)
        );
    }

    #[test]
    fn the_heaviest_patterns_that_pass_still_compile() {
        for atom in [r"\w", "."] {
            let each = weight(&regex_syntax::parse(atom).unwrap()) + 1;
            let heaviest = format!("{atom}{{1,{}}}", MAX_WEIGHT / each);
            assert!(crate::params::whole(&heaviest).is_ok(), "{heaviest}");
        }
    }
}
