//! A column's type and values as Debezium 3 gives them with its default settings.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value as Json, json};

use super::text;
use crate::{
    proto::{ColumnDefinition, Dialect, ValueKind, column::Value},
    replicate::kafka::{
        debezium::value::{PLACEHOLDER, float, unscaled, whole_units},
        key,
    },
};

/// What PostgreSQL's JDBC driver takes `infinity` and `-infinity` for. Debezium gives them as microseconds.
const INFINITY_MICROS: i128 = 9_223_372_036_825_200_000;
const MINUS_INFINITY_MICROS: i128 = -9_223_372_036_832_400_000;
/// The name-based UUID of the placeholder.
const UUID_PLACEHOLDER: &str = "b68a35a7-17ad-35b3-af2a-ae46edb4545a";
const MONEY_SCALE: i32 = 2;
/// Little-endian, and of the type 1.
const WKB_POINT_HEADER: [u8; 5] = [1, 1, 0, 0, 0];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ColumnType {
    scalar: Scalar,
    is_array: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Scalar {
    Integer {
        bits: u32,
    },
    Decimal {
        precision: u32,
        scale: i32,
    },
    VariableDecimal,
    Money,
    Float,
    Double,
    Boolean,
    Bytes,
    Bits {
        length: i32,
    },
    String,
    /// A string whose schema has this name.
    Named(&'static str),
    Uuid,
    Hstore,
    Point,
    Date,
    /// Units of 10⁻ᵈⁱᵍⁱᵗˢ seconds since midnight.
    Time {
        digits: u32,
    },
    /// The same since 1970, counted as if the time were in UTC.
    Timestamp {
        digits: u32,
    },
    ZonedTime,
    /// Its fraction has at least this many digits.
    ZonedTimestamp {
        digits: usize,
    },
    Duration,
}

impl ColumnType {
    pub fn of(dialect: Dialect, column: &ColumnDefinition) -> Self {
        if !dialect.spec().tables.has_postgres_types {
            return Self { scalar: Scalar::of_oracle(column), is_array: false };
        }
        // Only an array of boxes has another delimiter than the comma.
        let element = column.type_name.strip_suffix("[]").filter(|element| *element != "box");
        Self { scalar: Scalar::of_postgres(element.unwrap_or(&column.type_name)), is_array: element.is_some() }
    }

    /// A field of a struct's schema.
    pub fn schema(self, field: &str, optional: bool) -> Json {
        let mut schema = match self.is_array {
            true => json!({"type": "array", "items": self.scalar.schema(true), "optional": optional}),
            false => self.scalar.schema(optional),
        };
        schema["field"] = field.into();
        schema
    }

    /// `None` if this type cannot hold the value.
    pub fn encode(self, value: &Value) -> Option<Json> {
        let text = match value {
            Value::Null(_) => return Some(Json::Null),
            Value::Raw(bytes) => return (self.scalar == Scalar::Bytes).then(|| BASE64_STANDARD.encode(bytes).into()),
            Value::UndecodableText(_) => return None,
            Value::Text(text) | Value::Number(text) => Cow::Borrowed(text),
            other => Cow::Owned(key::text(other)?),
        };
        if !self.is_array {
            return self.scalar.encode(&text);
        }
        let encode = |element: Option<String>| element.map_or(Some(Json::Null), |text| self.scalar.encode(&text));
        text::array(&text)?.into_iter().map(encode).collect()
    }

    /// What stands for a value that the log does not hold, in the types that have room for it.
    pub fn placeholder(self) -> Option<Json> {
        let placeholder = match self.scalar {
            Scalar::String | Scalar::Named(_) => PLACEHOLDER.into(),
            Scalar::Bytes => BASE64_STANDARD.encode(PLACEHOLDER).into(),
            Scalar::Hstore => json!({PLACEHOLDER: PLACEHOLDER}).to_string().into(),
            Scalar::Uuid if self.is_array => UUID_PLACEHOLDER.into(),
            Scalar::Integer { bits: 32 | 64 } if self.is_array => return Some(PLACEHOLDER.as_bytes().into()),
            _ => return None,
        };
        Some(if self.is_array { Json::Array(vec![placeholder]) } else { placeholder })
    }

    /// What a delete's `before` has for a NOT NULL column that the log lacks.
    pub fn zero(self) -> Json {
        match self.scalar {
            _ if self.is_array => json!([]),
            Scalar::Bytes | Scalar::Bits { .. } | Scalar::String | Scalar::Named(_) | Scalar::Uuid => "".into(),
            Scalar::Hstore => "{}".into(),
            Scalar::Point => point(0.0, 0.0),
            Scalar::Date | Scalar::Time { .. } | Scalar::Timestamp { .. } | Scalar::Duration => 0.into(),
            Scalar::ZonedTime => "00:00:00Z".into(),
            Scalar::ZonedTimestamp { .. } => "1970-01-01T00:00:00Z".into(),
            number_or_truth => number_or_truth.encode("0").unwrap_or_default(),
        }
    }
}

impl Scalar {
    /// From the name that `format_type` prints, which is all that is known of an array's elements.
    fn of_postgres(type_name: &str) -> Self {
        let (name, modifiers) = text::type_name(type_name);
        let first = modifiers.first().copied();
        let time_digits = if first.is_some_and(|digits| digits <= 3) { 3 } else { 6 };
        match name.as_str() {
            "smallint" => Self::Integer { bits: 16 },
            "integer" => Self::Integer { bits: 32 },
            "bigint" | "oid" => Self::Integer { bits: 64 },
            "numeric" => match modifiers[..] {
                [precision, scale] => Self::Decimal { precision: precision.unsigned_abs(), scale },
                _ => Self::VariableDecimal,
            },
            "money" => Self::Money,
            "real" => Self::Float,
            "double precision" => Self::Double,
            "boolean" => Self::Boolean,
            "bit" | "bit varying" if first == Some(1) => Self::Boolean,
            "bit" | "bit varying" => Self::Bits { length: first.unwrap_or(i32::MAX) },
            "bytea" => Self::Bytes,
            "json" | "jsonb" => Self::Named("data.Json"),
            "xml" => Self::Named("data.Xml"),
            "tsvector" => Self::Named("data.Tsvector"),
            "uuid" => Self::Uuid,
            "point" => Self::Point,
            "date" => Self::Date,
            "time without time zone" => Self::Time { digits: time_digits },
            "time with time zone" => Self::ZonedTime,
            "timestamp without time zone" => Self::Timestamp { digits: time_digits },
            "timestamp with time zone" => Self::ZonedTimestamp { digits: first.unwrap_or(6).unsigned_abs() as usize },
            name if name.split(' ').next() == Some("interval") => Self::Duration,
            // An extension can be in any schema.
            name => match name.rsplit('.').next() {
                Some("hstore") => Self::Hstore,
                Some("ltree") => Self::Named("data.Ltree"),
                _ => Self::String,
            },
        }
    }

    fn of_oracle(column: &ColumnDefinition) -> Self {
        const MOST_DIGITS: u32 = 38;
        let digits = column.scale.unwrap_or(6);
        match (column.kind(), column.type_name.as_str()) {
            (ValueKind::Number, name) => {
                // The precision of a FLOAT is in bits.
                let Some(scale) = column.scale.filter(|_| name != "FLOAT") else { return Self::VariableDecimal };
                let precision = column.precision.unwrap_or(MOST_DIGITS);
                match (scale, precision.saturating_add(scale.unsigned_abs())) {
                    (..=0, ..=2) => Self::Integer { bits: 8 },
                    (..=0, 3..=4) => Self::Integer { bits: 16 },
                    (..=0, 5..=9) => Self::Integer { bits: 32 },
                    (..=0, 10..=18) => Self::Integer { bits: 64 },
                    _ => Self::Decimal { precision, scale },
                }
            }
            (ValueKind::Timestamp, name) if name == "DATE" || digits <= 3 => Self::Timestamp { digits: 3 },
            (ValueKind::Timestamp, _) => Self::Timestamp { digits: if digits <= 6 { 6 } else { 9 } },
            (ValueKind::ZonedTimestamp, _) => Self::ZonedTimestamp { digits: digits.clamp(0, 9) as usize },
            (ValueKind::Interval, _) => Self::Duration,
            (ValueKind::Raw, _) => Self::Bytes,
            (ValueKind::BinaryFloat, _) => Self::Float,
            (ValueKind::BinaryDouble, _) => Self::Double,
            (ValueKind::Boolean, _) => Self::Boolean,
            (_, "JSON") => Self::Named("data.Json"),
            (_, "XMLTYPE") => Self::Named("data.Xml"),
            (ValueKind::Text | ValueKind::Typed | ValueKind::Unspecified, _) => Self::String,
        }
    }

    /// In `JsonConverter`'s order, so that a key has the same bytes as Debezium's, and so the same partition.
    fn schema(self, optional: bool) -> Json {
        let plain = |base: &str| json!({"type": base, "optional": optional});
        let named = |base: &str, name: &str| json!({"type": base, "optional": optional, "name": format!("io.debezium.{name}"), "version": 1});
        let decimal = |parameters: Json| {
            let name = "org.apache.kafka.connect.data.Decimal";
            json!({"type": "bytes", "optional": optional, "name": name, "version": 1, "parameters": parameters})
        };
        let structure = |name: &str, doc: &str, fields: &[(&str, &str, bool)]| {
            let fields = fields
                .iter()
                .map(|(field, base, optional)| json!({"type": base, "optional": optional, "field": field}));
            json!({
                "type": "struct", "fields": Vec::from_iter(fields), "optional": optional,
                "name": format!("io.debezium.{name}"), "version": 1, "doc": doc,
            })
        };
        match self {
            Self::Integer { bits } => plain(&format!("int{bits}")),
            Self::Decimal { precision, scale } => {
                decimal(json!({"scale": scale.to_string(), "connect.decimal.precision": precision.to_string()}))
            }
            Self::Money => decimal(json!({"scale": MONEY_SCALE.to_string()})),
            Self::VariableDecimal => {
                let fields = [("scale", "int32", false), ("value", "bytes", false)];
                structure("data.VariableScaleDecimal", "Variable scaled decimal", &fields)
            }
            Self::Float => plain("float"),
            Self::Double => plain("double"),
            Self::Boolean => plain("boolean"),
            Self::Bytes => plain("bytes"),
            Self::Bits { length } => {
                let mut schema = named("bytes", "data.Bits");
                schema["parameters"] = json!({"length": length.to_string()});
                schema
            }
            Self::String => plain("string"),
            Self::Named(name) => named("string", name),
            Self::Uuid => named("string", "data.Uuid"),
            Self::Hstore => named("string", "data.Json"),
            Self::Point => {
                let fields =
                    [("x", "double", false), ("y", "double", false), ("wkb", "bytes", true), ("srid", "int32", true)];
                structure("data.geometry.Point", "Geometry (POINT)", &fields)
            }
            Self::Date => named("int32", "time.Date"),
            Self::Time { digits: 3 } => named("int32", "time.Time"),
            Self::Time { .. } => named("int64", "time.MicroTime"),
            Self::Timestamp { digits: 3 } => named("int64", "time.Timestamp"),
            Self::Timestamp { digits: 6 } => named("int64", "time.MicroTimestamp"),
            Self::Timestamp { .. } => named("int64", "time.NanoTimestamp"),
            Self::ZonedTime => named("string", "time.ZonedTime"),
            Self::ZonedTimestamp { .. } => named("string", "time.ZonedTimestamp"),
            Self::Duration => named("int64", "time.MicroDuration"),
        }
    }

    /// `text` is as the stream spells a value, or as PostgreSQL spells an array's element.
    fn encode(self, text: &str) -> Option<Json> {
        Some(match (self, text) {
            (Self::Integer { bits }, _) => {
                text.parse::<i64>().ok().filter(|number| matches!(number >> (bits - 1), 0 | -1))?.into()
            }
            (Self::Decimal { scale, .. }, _) => unscaled(text, scale)?.into(),
            (Self::VariableDecimal, _) => {
                let fraction = text.split_once('.').map_or("", |(_, fraction)| fraction.trim_end_matches('0'));
                let scale = i32::try_from(fraction.len()).ok()?;
                json!({"scale": scale, "value": unscaled(text, scale)?})
            }
            (Self::Money, _) => unscaled(&text.replace(['$', ','], ""), MONEY_SCALE)?.into(),
            (Self::Float | Self::Double, "NaN" | "Infinity" | "-Infinity") => text.into(),
            (Self::Float, _) => float(text.parse().ok()?),
            (Self::Double, _) => text.parse::<f64>().ok()?.into(),
            (Self::Boolean, "true" | "t" | "1") => true.into(),
            (Self::Boolean, "false" | "f" | "0") => false.into(),
            (Self::Boolean, _) => return None,
            (Self::Bytes, _) => BASE64_STANDARD.encode(hex::decode(text.strip_prefix("\\x")?).ok()?).into(),
            (Self::Bits { .. }, _) => BASE64_STANDARD.encode(text::bits(text)).into(),
            (Self::String | Self::Named(_) | Self::Uuid, _) => text.into(),
            (Self::Hstore, _) => text::hstore(text)?.to_string().into(),
            (Self::Point, _) => {
                let (x, y) = text.trim_matches(['(', ')']).split_once(',')?;
                let finite = |text: &str| text.parse::<f64>().ok().filter(|number| number.is_finite());
                point(finite(x)?, finite(y)?)
            }
            // As PostgreSQL stores them. Debezium's numbers overflow, and differ between its snapshot and its stream.
            (Self::Date, "infinity") => i32::MAX.into(),
            (Self::Date, "-infinity") => i32::MIN.into(),
            (Self::Date, _) => i32::try_from(text::epoch_days(&text::iso(text)?)?).ok()?.into(),
            (Self::Time { digits }, _) => in_units(text::clock_nanos(text)?, digits)?,
            (Self::Timestamp { digits }, "infinity") => in_units(INFINITY_MICROS * 1000, digits)?,
            (Self::Timestamp { digits }, "-infinity") => in_units(MINUS_INFINITY_MICROS * 1000, digits)?,
            (Self::Timestamp { digits }, _) => in_units(text::epoch_nanos(&text::iso(text)?)?, digits)?,
            (Self::ZonedTime, _) => text::time_in_utc(text)?.into(),
            (Self::ZonedTimestamp { .. }, "infinity" | "-infinity") => text.into(),
            (Self::ZonedTimestamp { digits }, _) => text::with_fraction(&text::iso(text)?, digits)?.into(),
            (Self::Duration, _) => i64::try_from(text::duration_nanos(text)? / 1000).ok()?.into(),
        })
    }
}

/// `None` unless it is a whole number of 10⁻ᵈⁱᵍⁱᵗˢ seconds.
fn in_units(nanos: i128, digits: u32) -> Option<Json> {
    whole_units(nanos, 10_i128.pow(9 - digits))
}

fn point(x: f64, y: f64) -> Json {
    let wkb = [&WKB_POINT_HEADER[..], &x.to_le_bytes(), &y.to_le_bytes()].concat();
    json!({"x": x, "y": y, "wkb": BASE64_STANDARD.encode(wkb), "srid": null})
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::TypedText;

    fn encode(dialect: Dialect, column: &ColumnDefinition, text: &str) -> Option<Json> {
        let value = Value::Typed(TypedText { text: text.into(), ..Default::default() });
        ColumnType::of(dialect, column).encode(&value)
    }

    #[test]
    fn a_value_that_does_not_fit_its_type_is_never_passed_off_as_another() {
        for (type_name, text) in [
            ("numeric", "NaN"),
            ("numeric(9,2)[]", "{1,NaN}"),
            ("integer[]", "{{1},{2}}"),
            ("text[]", "{{a},{b}}"),
            ("interval", "P178000000Y"),
            ("interval", "infinity"),
            ("point", "(NaN,1)"),
            ("timestamp without time zone", "+294276-12-31T00:00:00"),
        ] {
            let column = ColumnDefinition { type_name: type_name.into(), ..Default::default() };
            assert_eq!(encode(Dialect::Postgresql, &column, text), None, "{text}");
        }
    }

    #[test]
    fn oracles_types_follow_their_precision_and_scale() {
        let zoned = "2024-06-15T12:30:00.5-04:00[US/Eastern]";
        for (kind, precision, scale, text, base, expected) in [
            (ValueKind::Number, Some(2), 0, "-99", "int8", Some(json!(-99))),
            (ValueKind::Number, Some(3), -2, "99900", "int32", Some(json!(99900))),
            (ValueKind::Number, None, 0, "1", "bytes", Some(json!("AQ=="))),
            (ValueKind::Timestamp, None, 9, "1970-01-01T00:00:00.000000001", "int64", Some(json!(1))),
            (ValueKind::Timestamp, None, 0, "1900-02-29 00:00:00", "int64", None),
            (ValueKind::ZonedTimestamp, None, 3, zoned, "string", Some(json!("2024-06-15T12:30:00.500-04:00"))),
            (ValueKind::Interval, None, 6, "-P1DT2H3M4.5S", "int64", Some(json!(-93_784_500_000_i64))),
        ] {
            let column = ColumnDefinition { kind: kind.into(), precision, scale: Some(scale), ..Default::default() };
            assert_eq!(ColumnType::of(Dialect::Oracle, &column).schema("C", true)["type"], base);
            assert_eq!(encode(Dialect::Oracle, &column, text), expected, "{text}");
        }
    }
}
