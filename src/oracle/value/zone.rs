//! Time zone regions, and the database's own zone.

use std::{
    fmt,
    sync::{Arc, LazyLock, OnceLock},
};

use jiff::{
    civil::DateTime,
    tz::{AmbiguousOffset, Offset, TimeZone},
};

/// Sorted by id.
static REGIONS: LazyLock<Vec<Region>> = LazyLock::new(|| {
    let region = |line: &'static str| {
        let (id, name) = line.split_once(' ')?;
        Some(Region { id: id.parse().ok()?, name, rules: OnceLock::new() })
    };
    include_str!("regions.txt").lines().filter_map(region).collect()
});

#[derive(Debug)]
pub struct Region {
    id: u16,
    pub name: &'static str,
    /// `None` if the host's time zone database lacks the region.
    rules: OnceLock<Option<TimeZone>>,
}

impl PartialEq for Region {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Region {
    pub fn by_id(id: u16) -> Option<&'static Self> {
        REGIONS.get(REGIONS.binary_search_by_key(&id, |region| region.id).ok()?)
    }

    fn rules(&self) -> Option<&TimeZone> {
        self.rules.get_or_init(|| TimeZone::get(self.name).ok()).as_ref()
    }

    /// In minutes.
    pub fn offset_at_utc(&self, utc: DateTime) -> Option<i32> {
        whole_minutes(self.rules()?.to_offset(Offset::UTC.to_timestamp(utc).ok()?))
    }

    /// In minutes; `None` also for a time that the clocks showed twice, or never.
    pub fn offset_at_local(&self, local: DateTime) -> Option<i32> {
        match self.rules()?.to_ambiguous_timestamp(local).offset() {
            AmbiguousOffset::Unambiguous { offset } => whole_minutes(offset),
            _ => None,
        }
    }
}

/// ISO 8601 has no way to write the seconds of a local mean time's offset.
fn whole_minutes(offset: Offset) -> Option<i32> {
    let seconds = offset.seconds();
    (seconds % 60 == 0 && seconds.abs() < 24 * 3600).then_some(seconds / 60)
}

/// DBTIMEZONE.
#[derive(Clone, Debug, PartialEq)]
pub enum DatabaseZone {
    /// In minutes.
    Offset(i32),
    Region(&'static Region),
    Unknown(Arc<str>),
}

impl DatabaseZone {
    pub fn parse(text: &str) -> Self {
        let text = text.trim();
        let offset = || {
            let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
            let (hours, minutes) = unsigned.split_once(':')?;
            let hours = hours.parse::<u8>().ok()?;
            let minutes = minutes.parse::<u8>().ok()?;
            let sign = if text.starts_with('-') { -1 } else { 1 };
            (hours < 16 && minutes < 60).then(|| Self::Offset(sign * (i32::from(hours) * 60 + i32::from(minutes))))
        };
        let utc = || ["UTC", "GMT"].iter().any(|name| name.eq_ignore_ascii_case(text)).then_some(Self::Offset(0));
        let region = || REGIONS.iter().find(|region| region.name.eq_ignore_ascii_case(text)).map(Self::Region);
        offset().or_else(utc).or_else(region).unwrap_or_else(|| Self::Unknown(text.into()))
    }
}

impl fmt::Display for DatabaseZone {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Offset(minutes) => {
                let sign = if *minutes < 0 { '-' } else { '+' };
                write!(formatter, "{sign}{:02}:{:02}", minutes.abs() / 60, minutes.abs() % 60)
            }
            Self::Region(region) => formatter.write_str(region.name),
            Self::Unknown(name) => formatter.write_str(name),
        }
    }
}
