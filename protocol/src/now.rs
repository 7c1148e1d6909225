//! `{now:FORMAT}`: the start of the attempt, in the job's time zone, as `strftime` writes it.

use crate::job::Job;
use crate::params::{self, Piece};
use crate::{Timestamp, rules, text};
use jiff::ZonedDateTime;
use jiff::tz::TimeZone;

const SLOT: &str = "now:";

pub fn is_slot(name: &str) -> bool {
    name.starts_with(SLOT)
}

/// The slots in a template, such as `now:%F`.
pub fn slots(template: &str) -> impl Iterator<Item = &str> {
    let pieces = params::pieces(template, is_slot).into_iter();
    pieces.filter_map(|piece| if let Piece::Slot(slot) = piece { Some(slot) } else { None })
}

/// Whether any of the job's templates has the time in it.
pub fn is_used(job: &Job) -> bool {
    let arguments = job.commands().flat_map(|(_, command)| &command.args);
    let inputs = job.actions().filter_map(|(_, action)| action.stdin.as_ref());
    let outputs = job.steps.values().filter_map(|step| step.stdout.as_ref());
    arguments.chain(inputs).chain(outputs).any(|template| slots(template).next().is_some())
}

/// `time` where the job is. The error is the name of a zone that this machine does not know.
pub fn local(job: &Job, time: Timestamp) -> Result<ZonedDateTime, &str> {
    let name = job.schedule.as_ref().map(|schedule| &schedule.timezone).or(job.timezone.as_ref());
    let zone = name.map_or(Ok(TimeZone::UTC), |name| TimeZone::get(name).map_err(|_| name.as_str()))?;
    Ok(ZonedDateTime::new(time, zone))
}

/// What a slot stands for at `time`. `None` for any other slot, and for a wrong format.
pub fn word(slot: &str, time: &ZonedDateTime) -> Option<String> {
    format(slot.strip_prefix(SLOT)?, time).ok()
}

fn format(format: &str, time: &ZonedDateTime) -> Result<String, jiff::Error> {
    jiff::fmt::strtime::format(format, time)
}

fn some_time() -> ZonedDateTime {
    ZonedDateTime::new(Timestamp::UNIX_EPOCH, TimeZone::UTC)
}

/// Why a slot cannot be filled.
pub fn fault(slot: &str) -> Option<String> {
    match format(slot.strip_prefix(SLOT)?, &some_time()) {
        Ok(word) if word.is_empty() => Some("it is empty".to_owned()),
        Ok(_) => None,
        Err(error) => Some(text::visible(&text::clip(&error.to_string(), 200))),
    }
}

/// One of the paths that a template can become.
pub fn example(template: &str) -> String {
    params::fill(template, |slot| word(slot, &some_time()))
}

/// The pattern that matches each path that a template can become.
pub fn pattern(template: &str) -> String {
    if slots(template).next().is_none() {
        return rules::literal(template);
    }
    let mut pattern = String::new();
    for piece in params::pieces(template, is_slot) {
        match piece {
            Piece::Text(text) => pattern += &rules::literal(text),
            Piece::Slot(slot) => {
                let slashes = word(slot, &some_time()).unwrap_or_default().matches('/').count();
                // Two stars in a row would match across directories.
                if !pattern.ends_with('*') {
                    pattern.push('*');
                }
                pattern += &"/*".repeat(slashes);
            }
        }
    }
    pattern
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_templates_pattern_has_a_wildcard_for_each_part_of_the_time() {
        for (template, expected) in [
            ("dumps/app-{now:%F}.sql.gz", "dumps/app-*.sql.gz"),
            ("{now:%Y/%m}/{now:%d}{now:%H}", "*/*/*"),
            ("a[1]/{b}", "a[[]1[]]/[{]b[}]"),
        ] {
            assert_eq!(pattern(template), expected);
            assert!(rules::glob(expected).unwrap().compile_matcher().is_match(example(template)));
        }
    }

    #[test]
    fn a_format_that_cannot_be_filled_is_a_fault() {
        assert_eq!(fault("now:%F %T %Z"), None);
        assert!(["now:", "now:%", "now:%!"].iter().all(|slot| fault(slot).is_some()));
    }
}
