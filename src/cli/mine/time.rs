//! The times of `--since` and `--until`.

use std::str::FromStr;

use jiff::{Timestamp, ZonedDateTime, fmt::temporal::Pieces, tz::TimeZone};

use crate::cli::spec::values::Interval;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Time(Timestamp);

impl Time {
    /// Commits are logged to the second.
    pub fn unix_seconds(self) -> i64 {
        self.0.as_second() + i64::from(self.0.subsec_nanosecond() > 0)
    }
}

impl FromStr for Time {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let words: Vec<&str> = text.split_whitespace().collect();
        let time = instant(&iso_8601(&words)).or_else(|| age(&words));
        time.map(Self).ok_or(
            "write a time such as 2026-03-09T09:00:00Z, '2026-03-09 10:00' or '2026-03-09 10:00 Europe/Berlin', or an \
             age such as 2h",
        )
    }
}

/// Oracle prints an offset or a region after a space, and people leave out an hour's first zero.
fn iso_8601(words: &[&str]) -> String {
    let mut text = String::new();
    for (index, word) in words.iter().enumerate() {
        text += &match word.find(':') {
            _ if index == 0 || word.starts_with(['+', '-', '[']) => (*word).to_owned(),
            _ if word.starts_with(char::is_alphabetic) => format!("[{word}]"),
            Some(1) => format!("T0{word}"),
            _ => format!("T{word}"),
        };
    }
    text
}

fn instant(text: &str) -> Option<Timestamp> {
    let pieces = Pieces::parse(text).ok()?;
    if pieces.time_zone_annotation().is_some() {
        text.parse::<ZonedDateTime>().ok().map(|time| time.timestamp())
    } else if pieces.offset().is_some() {
        text.parse().ok()
    } else {
        TimeZone::system().to_timestamp(text.parse().ok()?).ok()
    }
}

fn age(words: &[&str]) -> Option<Timestamp> {
    let text = words.join(" ").to_lowercase();
    // A bare number could as well be a year or a Unix time.
    let duration = Some(text.trim_end_matches("ago")).filter(|text| text.contains(char::is_alphabetic))?;
    Timestamp::now().checked_sub(duration.parse::<Interval>().ok()?.0).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zone_is_followed_or_refused_and_never_ignored() {
        let nine = Time("2026-03-09T09:00:00Z".parse().unwrap());
        for text in [
            "2026-03-09T10:00+01:00",
            " 2026-03-09  9:00 UTC ",
            "2026-03-09 04:00:00.000 -05:00",
            "2026-03-09 10:00[Europe/Berlin]",
            "2026-03-09 10:00 europe/berlin",
            "2026-03-09 10:00+01:00[Europe/Berlin]",
        ] {
            assert_eq!(text.parse(), Ok(nine), "{text}");
        }
        for text in ["2026-03-09 10:00[Mars/Gale]", "2026-03-09 9:00 PM", "2026-03-09 10:00+05[Europe/Berlin]", "7", ""]
        {
            assert!(text.parse::<Time>().is_err(), "{text}");
        }
    }

    #[test]
    fn an_age_is_read_in_any_case() {
        for text in ["2h", "2H", "2 Hours Ago", "120 min ago"] {
            let age = Timestamp::now().as_second() - text.parse::<Time>().unwrap().0.as_second();
            assert!((7100..7300).contains(&age), "{text}");
        }
    }
}
