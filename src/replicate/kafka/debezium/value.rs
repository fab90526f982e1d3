//! A column's type in Kafka Connect, and its values as `JsonConverter` reads them.

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::civil::{Date, DateTime, Time};
use num_bigint::BigInt;
use serde_json::{Value as Json, json};

use crate::{
    proto::{ColumnDefinition, Dialect, ValueKind, column::Value},
    replicate::kafka::key,
};

pub const PLACEHOLDER: &str = "__debezium_unavailable_value";
const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
const NANOS_PER_DAY: i128 = 86_400_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Integer {
        bits: u32,
    },
    Decimal {
        precision: u32,
        scale: i32,
    },
    VariableDecimal,
    Float,
    Double,
    Boolean,
    String,
    Bytes,
    /// Units of 10⁻ᵈⁱᵍⁱᵗˢ seconds since 1970, counted as if the time were in UTC.
    Timestamp {
        digits: u32,
    },
    ZonedTimestamp,
    Interval,
    Date,
    Time,
    Uuid,
    Json,
    Xml,
}

impl Type {
    pub fn of(dialect: Dialect, column: &ColumnDefinition) -> Self {
        let postgres_name = if dialect.spec().tables.has_postgres_types { column.type_name.as_str() } else { "" };
        match column.kind() {
            ValueKind::Number => match (postgres_name, column.precision, column.scale) {
                ("smallint", ..) => Self::Integer { bits: 16 },
                ("integer", ..) => Self::Integer { bits: 32 },
                ("bigint", ..) => Self::Integer { bits: 64 },
                // The precision of a FLOAT is in bits.
                _ if column.type_name == "FLOAT" => Self::VariableDecimal,
                ("", Some(1..=4), Some(0)) => Self::Integer { bits: 16 },
                ("", Some(5..=9), Some(0)) => Self::Integer { bits: 32 },
                ("", Some(10..=18), Some(0)) => Self::Integer { bits: 64 },
                ("", None, Some(scale)) => Self::Decimal { precision: 38, scale },
                (_, Some(precision), Some(scale)) => Self::Decimal { precision, scale },
                _ => Self::VariableDecimal,
            },
            ValueKind::Timestamp => match column.scale {
                _ if column.type_name == "DATE" => Self::Timestamp { digits: 3 },
                Some(..=3) => Self::Timestamp { digits: 3 },
                Some(4..=6) | None => Self::Timestamp { digits: 6 },
                Some(_) => Self::Timestamp { digits: 9 },
            },
            ValueKind::ZonedTimestamp => Self::ZonedTimestamp,
            ValueKind::Interval => Self::Interval,
            ValueKind::Raw => Self::Bytes,
            ValueKind::BinaryFloat => Self::Float,
            ValueKind::BinaryDouble => Self::Double,
            ValueKind::Boolean => Self::Boolean,
            ValueKind::Text | ValueKind::Typed | ValueKind::Unspecified => match postgres_name {
                "date" => Self::Date,
                "uuid" => Self::Uuid,
                "json" | "jsonb" => Self::Json,
                name if name.starts_with("time") && name.ends_with(" without time zone") => Self::Time,
                "" if column.type_name == "JSON" => Self::Json,
                "" if column.type_name == "XMLTYPE" => Self::Xml,
                _ => Self::String,
            },
        }
    }

    /// A field of a struct's schema.
    pub fn schema(self, field: &str, optional: bool) -> Json {
        let named = |base: &str, name: &str| json!({"type": base, "name": format!("io.debezium.{name}"), "version": 1});
        let mut schema = match self {
            Self::Integer { bits } => json!({"type": format!("int{bits}")}),
            Self::Decimal { precision, scale } => json!({
                "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "version": 1,
                "parameters": {"scale": scale.to_string(), "connect.decimal.precision": precision.to_string()},
            }),
            Self::VariableDecimal => {
                let mut schema = named("struct", "data.VariableScaleDecimal");
                schema["fields"] = json!([
                    {"type": "int32", "optional": false, "field": "scale"},
                    {"type": "bytes", "optional": false, "field": "value"},
                ]);
                schema
            }
            Self::Float => json!({"type": "float"}),
            Self::Double => json!({"type": "double"}),
            Self::Boolean => json!({"type": "boolean"}),
            Self::String | Self::Interval => json!({"type": "string"}),
            Self::Bytes => json!({"type": "bytes"}),
            Self::Timestamp { digits: 3 } => named("int64", "time.Timestamp"),
            Self::Timestamp { digits: 6 } => named("int64", "time.MicroTimestamp"),
            Self::Timestamp { .. } => named("int64", "time.NanoTimestamp"),
            Self::ZonedTimestamp => named("string", "time.ZonedTimestamp"),
            Self::Date => named("int32", "time.Date"),
            Self::Time => named("int64", "time.MicroTime"),
            Self::Uuid => named("string", "data.Uuid"),
            Self::Json => named("string", "data.Json"),
            Self::Xml => named("string", "data.Xml"),
        };
        schema["optional"] = optional.into();
        schema["field"] = field.into();
        schema
    }

    /// What stands for a value that the log does not hold, in the types that have room for it.
    pub fn placeholder(self) -> Option<Json> {
        match self {
            Self::String | Self::Json | Self::Xml => Some(PLACEHOLDER.into()),
            Self::Bytes => Some(BASE64_STANDARD.encode(PLACEHOLDER).into()),
            _ => None,
        }
    }

    /// A value that this type cannot hold exactly, such as NaN, gets one that can. `None` if there is no value.
    pub fn encode(self, value: &Value) -> Option<(Self, Json)> {
        match (self.exactly(value), value) {
            (Some(json), _) => Some((self, json)),
            (None, Value::Raw(bytes)) => Some((Self::Bytes, BASE64_STANDARD.encode(bytes).into())),
            (None, Value::UndecodableText(text)) => Some((Self::Bytes, BASE64_STANDARD.encode(&text.data).into())),
            (None, _) => Some((Self::String, key::text(value)?.into())),
        }
    }

    fn exactly(self, value: &Value) -> Option<Json> {
        Some(match (self, value) {
            (_, Value::Null(_)) => Json::Null,
            (Self::Integer { bits }, Value::Number(digits)) => {
                digits.parse::<i64>().ok().filter(|number| matches!(number >> (bits - 1), 0 | -1))?.into()
            }
            (Self::Decimal { scale, .. }, Value::Number(digits)) => unscaled(digits, scale)?.into(),
            (Self::VariableDecimal, Value::Number(digits)) => {
                let scale = i32::try_from(digits.split_once('.').map_or(0, |(_, fraction)| fraction.len())).ok()?;
                json!({"scale": scale, "value": unscaled(digits, scale)?})
            }
            (Self::Float, Value::BinaryFloat(number)) if number.is_finite() => float(*number),
            (Self::Double, Value::BinaryDouble(number)) if number.is_finite() => (*number).into(),
            (Self::Boolean, Value::Boolean(truth)) => (*truth).into(),
            (Self::Timestamp { digits }, Value::Timestamp(text)) => {
                since_epoch(text.parse().ok()?, 10_i128.pow(9 - digits))?
            }
            (Self::ZonedTimestamp, Value::ZonedTimestamp(text)) => text.split('[').next()?.into(),
            (Self::Interval, Value::Interval(text)) => text.as_str().into(),
            (Self::Date, Value::Typed(typed)) => since_epoch(typed.text.parse::<Date>().ok()?.into(), NANOS_PER_DAY)?,
            (Self::Time, Value::Typed(typed)) => {
                since_epoch(EPOCH.date().to_datetime(typed.text.parse::<Time>().ok()?), 1000)?
            }
            (Self::Uuid | Self::Json, Value::Typed(typed)) => typed.text.as_str().into(),
            (Self::Xml, Value::Text(text)) => text.as_str().into(),
            _ => return None,
        })
    }
}

/// It is read as a double and then narrowed, which can miss by a bit from the shortest digits.
pub fn float(number: f32) -> Json {
    let short = number.to_string().parse::<f64>().ok().filter(|short| *short as f32 == number);
    short.unwrap_or(f64::from(number)).into()
}

fn since_epoch(time: DateTime, unit_nanos: i128) -> Option<Json> {
    whole_units(time.duration_since(EPOCH).as_nanos(), unit_nanos)
}

/// `None` if a part of a unit is left over.
pub fn whole_units(nanos: i128, unit_nanos: i128) -> Option<Json> {
    if nanos % unit_nanos != 0 {
        return None;
    }
    i64::try_from(nanos / unit_nanos).ok().map(Json::from)
}

/// The number times 10^`scale`, in two's complement and base 64. `None` unless that is an integer.
pub fn unscaled(number: &str, scale: i32) -> Option<String> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: BigInt = format!("{whole}{fraction}").parse().ok()?;
    let shift = scale.checked_sub(i32::try_from(fraction.len()).ok()?)?;
    let factor = BigInt::from(10).pow(shift.unsigned_abs());
    let unscaled =
        if shift >= 0 { digits * factor } else { (&digits % &factor == BigInt::ZERO).then(|| digits / factor)? };
    Some(BASE64_STANDARD.encode(unscaled.to_signed_bytes_be()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn oracles_documents_are_strings_that_have_a_placeholder() {
        let typed = |text: &str| Value::Typed(crate::proto::TypedText { text: text.into(), ..Default::default() });
        for (type_name, kind, value, name) in [
            ("JSON", ValueKind::Typed, typed("[1]"), json!("io.debezium.data.Json")),
            ("XMLTYPE", ValueKind::Text, Value::Text("[1]".into()), json!("io.debezium.data.Xml")),
            ("VECTOR", ValueKind::Typed, typed("[1]"), Json::Null),
        ] {
            let column = ColumnDefinition { type_name: type_name.into(), kind: kind.into(), ..Default::default() };
            let field = Type::of(Dialect::Oracle, &column);
            assert_eq!(field.schema("V", true)["name"], name);
            assert_eq!(field.encode(&value), Some((field, json!("[1]"))));
            assert!(field.placeholder().is_some());
        }
    }

    #[test]
    fn a_value_is_exact_in_its_type_or_else_a_string() {
        let (number, time) = (|text: &str| Value::Number(text.into()), |text: &str| Value::Timestamp(text.into()));
        let decimal = |scale| Type::Decimal { precision: 9, scale };
        for (kind, value, expected) in [
            (decimal(2), number("1.28"), json!("AIA=")),
            (decimal(2), number("-1.28"), json!("gA==")),
            (decimal(2), number("0"), json!("AA==")),
            (decimal(-2), number("300"), json!("Aw==")),
            (Type::VariableDecimal, number("-0.010"), json!({"scale": 3, "value": "9g=="})),
            (Type::Integer { bits: 16 }, number("-32768"), json!(-32768)),
            (Type::Integer { bits: 64 }, number("9007199254740993"), json!(9_007_199_254_740_993_i64)),
            (Type::Timestamp { digits: 6 }, time("1969-12-31T23:59:59.999999"), json!(-1)),
            (Type::Timestamp { digits: 3 }, time("9999-12-31T23:59:59"), json!(253_402_300_799_000_i64)),
            (Type::Float, Value::BinaryFloat(0.1), json!(0.1)),
        ] {
            assert_eq!(kind.encode(&value), Some((kind, expected)));
        }
        for (kind, value, expected) in [
            (decimal(2), number("NaN"), "NaN"),
            (decimal(2), number("1.234"), "1.234"),
            (Type::VariableDecimal, number("-Infinity"), "-Infinity"),
            (Type::Integer { bits: 16 }, number("32768"), "32768"),
            (Type::Double, Value::BinaryDouble(f64::INFINITY), "Infinity"),
            (Type::Timestamp { digits: 9 }, time("9999-12-31T23:59:59"), "9999-12-31T23:59:59"),
            (Type::Timestamp { digits: 3 }, time("2000-01-01T00:00:00.0001"), "2000-01-01T00:00:00.0001"),
            (Type::Timestamp { digits: 3 }, time("1500-02-29T00:00:00"), "1500-02-29T00:00:00"),
        ] {
            assert_eq!(kind.encode(&value), Some((Type::String, expected.into())));
        }
    }
}
