//! Sizes, durations, SCNs and lists, read alike from flags, variables and TOML.

use std::{fmt, marker::PhantomData, str::FromStr, time::Duration};

use serde::{
    Deserialize, Deserializer,
    de::{self, IntoDeserializer, value::SeqAccessDeserializer},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval(pub Duration);

/// A decimal SCN, or an LSN as PostgreSQL prints it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scn(pub u64);

impl FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.trim().parse::<bytesize::ByteSize>().map(|size| Self(size.0)).map_err(|_| "write a size such as 256MiB")
    }
}

impl FromStr for Interval {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let span = || {
            let span: jiff::Span = text.trim().parse().ok()?;
            span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
        };
        let seconds = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        seconds.or_else(span).map(Self).ok_or("write a duration such as 500ms, 30s or 2h")
    }
}

impl FromStr for Scn {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let half = |digits| u32::from_str_radix(digits, 16).map(u64::from);
        match text.trim().split_once('/') {
            Some((high, low)) => half(high).and_then(|high| Ok(high << 32 | half(low)?)),
            None => text.trim().parse(),
        }
        .map(Self)
        .map_err(|_| "write an SCN such as 2267707, or an LSN such as 0/16B3748")
    }
}

/// Reads a string or a number as its flag would.
struct LikeFlag<T>(PhantomData<T>);

impl<T: FromStr<Err = &'static str>> de::Visitor<'_> for LikeFlag<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string or a whole number")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

macro_rules! deserialize_like_flag {
    ($($kind:ty),*) => {$(
        impl<'de> Deserialize<'de> for $kind {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any(LikeFlag(PhantomData))
            }
        }
    )*};
}
deserialize_like_flag!(Size, Interval, Scn);

/// The key of a repeatable flag takes one value or a list.
pub fn one_or_many<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    struct OneOrMany<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> de::Visitor<'de> for OneOrMany<T> {
        type Value = Vec<T>;

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str("a value or a list of values")
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
            Ok(vec![T::deserialize(text.into_deserializer())?])
        }

        fn visit_i64<E: de::Error>(self, number: i64) -> Result<Vec<T>, E> {
            Ok(vec![T::deserialize(number.into_deserializer())?])
        }

        fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<Vec<T>, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(list))
        }
    }

    deserializer.deserialize_any(OneOrMany(PhantomData))
}

/// Makes an `Option<bool>` flag that may be left out, given alone, or given as `--flag=false`.
pub trait Switch {
    fn switch(self, when_given: bool) -> Self;
}

impl Switch for clap::Arg {
    fn switch(self, when_given: bool) -> Self {
        self.num_args(0..=1)
            .require_equals(true)
            .default_missing_value(if when_given { "true" } else { "false" })
            .value_name("BOOL")
            .hide_possible_values(true)
            .value_parser(clap::builder::BoolishValueParser::new())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_people_write_them() {
        for (text, bytes) in [("256MiB", 256 << 20), (" 1 gib ", 1 << 30), ("512Mi", 512 << 20), ("1000", 1000)] {
            assert_eq!(text.parse(), Ok(Size(bytes)), "{text}");
        }
        for (text, millis) in [("500ms", 500), ("1.5", 1500), ("1h 30m", 5_400_000), ("1d", 86_400_000)] {
            assert_eq!(text.parse(), Ok(Interval(Duration::from_millis(millis))), "{text}");
        }
        assert_eq!(("1/A".parse(), "42".parse()), (Ok(Scn((1 << 32) + 10)), Ok(Scn(42))));
        assert!("-1s".parse::<Interval>().is_err() && "-1".parse::<Size>().is_err() && "1/2/3".parse::<Scn>().is_err());
    }
}
