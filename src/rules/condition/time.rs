//! Dates and times as ordered numbers. Written by hand because columns hold years and days that date libraries refuse.

const NANOSECONDS: i128 = 1_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Time {
    /// Orders as the wall clock does, in the Julian calendar too.
    Local(i128),
    /// Nanoseconds from a fixed instant.
    Zoned(i128),
    /// PostgreSQL's `infinity` and `-infinity`, beyond all times of either kind.
    Infinite(i128),
}

impl Time {
    /// Reads `2024-03-01`, then optionally a time of day, then optionally `Z` or an offset, and a region.
    pub fn parse(text: &[u8]) -> Option<Self> {
        match text {
            b"infinity" => return Some(Self::Infinite(i128::MAX)),
            b"-infinity" => return Some(Self::Infinite(i128::MIN)),
            _ => {}
        }
        let before_christ = text.strip_suffix(b" BC");
        let mut text = Cursor(before_christ.unwrap_or(text));
        let year = text.sign().unwrap_or(1) * text.number(4, 9)?;
        let year = if before_christ.is_some() { 1 - year } else { year };
        let month = text.part(b"-")?;
        let day = text.part(b"-")?;
        if !(1..=12).contains(&month) || !(1..=days_in_month(year, month)).contains(&day) {
            return None;
        }
        let clock = if text.0.is_empty() { 0 } else { text.clock()? };
        if text.0.is_empty() {
            return Some(Self::Local(i128::from((year * 12 + month) * 31 + day) * 86_400 * NANOSECONDS + clock));
        }
        let seconds = day_number(year, month, day) * 86_400 - text.offset()?;
        let has_region = text.0.starts_with(b"[") && text.0.ends_with(b"]");
        (text.0.is_empty() || has_region).then_some(Self::Zoned(i128::from(seconds) * NANOSECONDS + clock))
    }

    pub fn is_date(self) -> bool {
        match self {
            Self::Local(ordinal) => ordinal % (86_400 * NANOSECONDS) == 0,
            Self::Zoned(_) => false,
            Self::Infinite(_) => true,
        }
    }

    pub fn ordinal(self) -> i128 {
        let (Self::Local(ordinal) | Self::Zoned(ordinal) | Self::Infinite(ordinal)) = self;
        ordinal
    }
}

fn days_in_month(year: i64, month: i64) -> i64 {
    match month {
        // Oracle's early years are Julian, and it counts leap years before Christ its own way.
        2 if year <= 0 || year % 4 == 0 && (year < 1583 || year % 100 != 0 || year % 400 == 0) => 29,
        2 => 28,
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

/// Days in the Gregorian calendar, with years that start in March so that the leap day comes last.
fn day_number(year: i64, month: i64, day: i64) -> i64 {
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    365 * year + year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400) + (153 * month + 2) / 5 + day
}

struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    fn take(&mut self, any_of: &[u8]) -> Option<u8> {
        let (first, rest) = self.0.split_first().filter(|(first, _)| any_of.contains(first))?;
        self.0 = rest;
        Some(*first)
    }

    fn sign(&mut self) -> Option<i64> {
        self.take(b"+-").map(|sign| if sign == b'-' { -1 } else { 1 })
    }

    fn number(&mut self, fewest_digits: usize, most_digits: usize) -> Option<i64> {
        let length = self.0.iter().take(most_digits).take_while(|byte| byte.is_ascii_digit()).count();
        let (digits, rest) = self.0.split_at(length);
        self.0 = rest;
        (length >= fewest_digits).then(|| digits.iter().fold(0, |number, digit| number * 10 + i64::from(digit - b'0')))
    }

    fn part(&mut self, separators: &[u8]) -> Option<i64> {
        self.take(separators)?;
        self.number(1, 2)
    }

    fn seconds(&mut self) -> Option<i64> {
        if self.0.starts_with(b":") { self.part(b":").filter(|seconds| *seconds < 60) } else { Some(0) }
    }

    /// Nanoseconds since midnight.
    fn clock(&mut self) -> Option<i128> {
        let hour = self.part(b"T ")?;
        let minute = self.part(b":")?;
        let second = self.seconds()?;
        let mut fraction = 0;
        if self.take(b".").is_some() {
            let before = self.0.len();
            fraction = self.number(1, 9)? * 10_i64.pow((9 - (before - self.0.len())) as u32);
        }
        let seconds = i128::from((hour * 60 + minute) * 60 + second);
        (hour < 24 && minute < 60).then_some(seconds * NANOSECONDS + i128::from(fraction))
    }

    /// Seconds ahead of UTC.
    fn offset(&mut self) -> Option<i64> {
        self.take(b" ");
        if let Some(rest) = self.0.strip_prefix(b"Z").or(self.0.strip_prefix(b"UTC")) {
            self.0 = rest;
            return Some(0);
        }
        let sign = self.sign()?;
        let hours = self.number(1, 2)?;
        let has_minutes = self.take(b":").is_some() || self.0.first().is_some_and(u8::is_ascii_digit);
        let minutes = if has_minutes { self.number(2, 2)? } else { 0 };
        (hours < 24 && minutes < 60).then_some(sign * ((hours * 60 + minutes) * 60 + self.seconds()?))
    }
}
