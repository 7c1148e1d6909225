//! What a schedule means. The review and the broker both ask here, so they cannot disagree.

use super::{Faults, MAX_NAME};
use crate::Timestamp;
use crate::job::Schedule;
use crate::text::{self, quote};
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::tz::TimeZone;

/// Reads a schedule: five fields, or a word such as `@daily`.
pub fn cron(schedule: &str) -> Result<croner::Cron, String> {
    if schedule.len() > 200 || !schedule.is_ascii() {
        return Err("it must be at most 200 ASCII characters".to_owned());
    }
    let parser = CronParser::builder()
        .seconds(Seconds::Disallowed)
        .year(Year::Disallowed)
        .dom_and_dow(needs_both_days(schedule))
        // No time of day runs twice when daylight saving repeats an hour.
        .fixed_time_rule(FixedTimeRule::All)
        .build();
    parser.parse(schedule).map_err(|error| text::visible(error.to_string().trim_end_matches('.')))
}

/// In Vixie cron it is enough that the day of the month or the weekday matches, unless either field
/// starts with `*`. That includes `*/2`, which croner by itself treats as a list of days.
fn needs_both_days(schedule: &str) -> bool {
    match schedule.split_whitespace().collect::<Vec<_>>()[..] {
        [_, _, day, _, weekday] => day.starts_with(['*', '?']) || weekday.starts_with(['*', '?']),
        _ => false,
    }
}

/// The first occurrence after `time`. A time that daylight saving repeats comes once, and one
/// that it skips comes when the gap ends.
pub fn next_occurrence(schedule: &Schedule, time: Timestamp) -> Option<Timestamp> {
    let cron = cron(&schedule.cron).ok()?;
    let whole_second = Timestamp::from_second(time.as_second()).ok()?;
    let from = jiff::ZonedDateTime::new(whole_second, TimeZone::get(&schedule.timezone).ok()?);
    Some(cron.find_next_occurrence(&from, false).ok()?.timestamp())
}

pub(super) fn check(schedule: &Schedule, found: &mut Faults) {
    if let Err(why) = cron(&schedule.cron) {
        let fix = "Give minute, hour, day, month and weekday: \"0 3 * * *\" is every day at 03:00.";
        found.add("schedule", format!("{} is not a schedule: {why}.", quote(&schedule.cron)), fix);
    }
    check_zone(&schedule.timezone, found);
}

pub(super) fn check_zone(timezone: &str, found: &mut Faults) {
    let is_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphabetic())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "_+-".contains(c))
    };
    if timezone.len() > MAX_NAME || !timezone.split('/').all(is_part) {
        let cause = format!("{} is not the name of a time zone.", quote(timezone));
        found.add("timezone", cause, "Use a name such as \"Europe/Paris\" or \"UTC\".");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn occurrences(cron: &str, timezone: &str, from: &str) -> impl Iterator<Item = Timestamp> {
        let schedule = Schedule { cron: cron.into(), timezone: timezone.into(), steps: Vec::new() };
        std::iter::successors(from.parse().ok(), move |&time| next_occurrence(&schedule, time)).skip(1)
    }

    #[test]
    fn a_repeated_hour_runs_once_and_a_skipped_one_runs_late() {
        let in_berlin = |cron, from| -> Vec<String> {
            occurrences(cron, "Europe/Berlin", from).take(3).map(|time| time.to_string()).collect()
        };
        assert_eq!(
            in_berlin("30 2,14 * * *", "2027-10-30T20:00:00.5Z"),
            ["2027-10-31T00:30:00Z", "2027-10-31T13:30:00Z", "2027-11-01T01:30:00Z"]
        );
        assert_eq!(
            in_berlin("30 2 * * *", "2027-03-27T00:00:00Z"),
            ["2027-03-27T01:30:00Z", "2027-03-28T01:00:00Z", "2027-03-29T00:30:00Z"]
        );
    }

    /// Each field stands beside the values that Vixie cron gives it.
    #[test]
    fn every_pair_of_day_fields_picks_the_days_that_vixie_cron_does() {
        let days: [(&str, Vec<u32>); 9] = [
            ("*", (1..=31).collect()),
            ("*/1", (1..=31).collect()),
            ("1-31", (1..=31).collect()),
            ("*/2", (1..=31).step_by(2).collect()),
            ("*/10,5", vec![1, 5, 11, 21, 31]),
            ("5,*/10", vec![1, 5, 11, 21, 31]),
            ("*/40", vec![1]),
            ("2-20/9", vec![2, 11, 20]),
            ("01,31", vec![1, 31]),
        ];
        let weekdays: [(&str, Vec<u32>); 11] = [
            ("*", (0..=6).collect()),
            ("*,1", (0..=6).collect()),
            ("1,*", (0..=6).collect()),
            ("0-7", (0..=6).collect()),
            ("*/2", vec![0, 2, 4, 6]),
            ("*/7", vec![0]),
            ("1", vec![1]),
            ("7", vec![0]),
            ("5-7", vec![0, 5, 6]),
            ("1-7/3", vec![0, 1, 4]),
            ("Mon-FRI/2,sun", vec![0, 1, 3, 5]),
        ];
        let first: Timestamp = "2027-01-01T03:00:00Z".parse().unwrap();
        let year: Vec<Timestamp> = (0..365).map(|day| crate::later(first, day * 86_400)).collect();
        for (day_field, day_values) in &days {
            for (weekday_field, weekday_values) in &weekdays {
                let is_due = |time: &Timestamp| {
                    let date = TimeZone::UTC.to_datetime(*time);
                    let number = |format| date.strftime(format).to_string().parse::<u32>().unwrap();
                    let day = day_values.contains(&number("%d"));
                    let weekday = weekday_values.contains(&number("%w"));
                    if day_field.starts_with('*') || weekday_field.starts_with('*') {
                        day && weekday
                    } else {
                        day || weekday
                    }
                };
                let cron = format!("0 3 {day_field} * {weekday_field}");
                let found: Vec<_> = occurrences(&cron, "UTC", "2027-01-01T00:00:00Z")
                    .take_while(|time| *time <= year[364])
                    .collect();
                assert_eq!(found, year.iter().copied().filter(is_due).collect::<Vec<_>>(), "{cron}");
            }
        }
    }

    #[test]
    fn steps_names_and_words_mean_what_they_do_in_vixie_cron() {
        for (cron, first, second) in [
            ("*/45 * * * *", "2027-01-01T00:45", "2027-01-01T01:00"),
            ("*/90 * * * *", "2027-01-01T01:00", "2027-01-01T02:00"),
            ("0 */23 * * *", "2027-01-01T23:00", "2027-01-02T00:00"),
            ("0 0 1 */5 *", "2027-06-01T00:00", "2027-11-01T00:00"),
            ("0 0 1 feb-Dec/9 *", "2027-02-01T00:00", "2027-11-01T00:00"),
            ("0 0 29 2 *", "2028-02-29T00:00", "2032-02-29T00:00"),
            ("@weekly", "2027-01-03T00:00", "2027-01-10T00:00"),
            ("@midnight", "2027-01-02T00:00", "2027-01-03T00:00"),
            ("@annually", "2028-01-01T00:00", "2029-01-01T00:00"),
        ] {
            let times = occurrences(cron, "UTC", "2027-01-01T00:00:00Z").take(2);
            let found: Vec<_> = times.map(|time| time.to_string()).collect();
            assert_eq!(found, [format!("{first}:00Z"), format!("{second}:00Z")], "{cron}");
        }
        for refused in ["5/10 * * * *", "*/0 * * * *", "5-64/30 * * * *", "0 0 0 * *", "0 0 * * 8"] {
            assert!(cron(refused).is_err(), "{refused}");
        }
    }
}
