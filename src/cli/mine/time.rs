//! The times of `--since` and `--until`.

use std::str::FromStr;

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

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
        let text = text.trim();
        let local = || TimeZone::system().to_timestamp(text.parse::<DateTime>().ok()?).ok();
        // A bare number could as well be a year or a Unix time.
        let ago = || {
            let duration = Some(text.trim_end_matches("ago")).filter(|text| text.contains(char::is_alphabetic))?;
            Timestamp::now().checked_sub(duration.parse::<Interval>().ok()?.0).ok()
        };
        let time = text.parse().ok().or_else(local).or_else(ago);
        time.map(Self).ok_or("write a time such as 2026-03-09T09:00:00Z or '2026-03-09 10:00', or an age such as 2h")
    }
}
