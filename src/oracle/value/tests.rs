use prost::Message;
use serde_json::Value as Json;

use super::*;
use crate::{
    oracle::dictionary::tests::corpus_file,
    proto::{Column, column::Value},
};

fn try_read(value_type: &ValueType, stored: &[u8]) -> Result<Value> {
    let mut out = vec![0x0A, 1, b'C'];
    let written = value_type.write(stored, &mut out);
    assert!(written.is_ok() || out.len() == 3, "an error left bytes behind");
    written.map(|()| Column::decode(&out[..]).unwrap().value.unwrap())
}

/// The value's kind and text.
fn read(value_type: &ValueType, stored: &str) -> String {
    match try_read(value_type, &hex::decode(stored.replace(' ', "")).unwrap()) {
        Ok(Value::Number(text) | Value::Text(text) | Value::Timestamp(text) | Value::Interval(text)) => text,
        Ok(Value::ZonedTimestamp(text)) => format!("zoned {text}"),
        Ok(Value::BinaryFloat(number)) => number.to_string(),
        Ok(Value::BinaryDouble(number)) => number.to_string(),
        Ok(Value::Boolean(truth)) => truth.to_string(),
        Ok(Value::Typed(typed)) => format!("{}: {}", typed.type_name, typed.text),
        Ok(Value::UndecodableText(text)) => format!("not {}: {}", text.character_set, hex::encode_upper(text.data)),
        Ok(other) => format!("{other:?}"),
        Err(error) => error.reason().to_string(),
    }
}

const MALFORMED: &str = "MALFORMED_VALUE";

#[track_caller]
fn check(value_type: ValueType, cases: &[(&str, &str)]) {
    for (stored, expected) in cases {
        assert_eq!(read(&value_type, stored), *expected, "{stored}");
    }
}

/// A decimal, with or without an exponent, as LCRs spell it.
fn plain(decimal: &str) -> String {
    let (sign, decimal) = decimal.strip_prefix('-').map_or(("", decimal), |rest| ("-", rest));
    let (digits, exponent) = decimal.split_once(['e', 'E']).unwrap_or((decimal, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let padded = format!("{0}{whole}{fraction}{0}", "0".repeat(200));
    let (whole, fraction) = padded.split_at((200 + whole.len() as i32 + exponent.parse::<i32>().unwrap()) as usize);
    let text = format!("{sign}{:0>1}.{}", whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
    text.trim_end_matches('.').to_owned()
}

/// An interval in SQL's notation, as LCRs spell it.
fn duration(sql: &str) -> String {
    let (sign, sql) = sql.strip_prefix('-').map_or(("", sql), |rest| ("-", rest));
    let parts: Vec<_> = sql.split(['-', ' ', ':']).map(plain).collect();
    let unit = |index: usize, unit| if parts[index] == "0" { String::new() } else { format!("{}{unit}", parts[index]) };
    let text = match parts.len() {
        2 => format!("{}{}", unit(0, 'Y'), unit(1, 'M')),
        _ => format!("{}T{}{}{}", unit(0, 'D'), unit(1, 'H'), unit(2, 'M'), unit(3, 'S')),
    };
    format!("{sign}P{}", text.trim_end_matches('T'))
}

#[test]
#[cfg_attr(not(corpus), ignore = "no corpus in ../shared/corpus")]
fn values_that_oracle_stored_read_as_it_meant_them() {
    let file = corpus_file("values.jsonl");
    let mut checked = 0;
    for line in str::from_utf8(&file).unwrap().lines() {
        let case: Json = serde_json::from_str(line).unwrap();
        let text = |key: &str| case[key].as_str().unwrap_or_default();
        let number = |key: &str| case[key].as_u64().unwrap() as u32;
        let (value_type, expected) = match text("type") {
            "NUMBER" => (ValueType::Number, plain(text("value"))),
            "BINARY_FLOAT" => (ValueType::BinaryFloat, text("value").parse::<f32>().unwrap().to_string()),
            "BINARY_DOUBLE" => (ValueType::BinaryDouble, text("value").parse::<f64>().unwrap().to_string()),
            "INTERVAL_YM" => (ValueType::YearToMonth, duration(text("value"))),
            "INTERVAL_DS" => (ValueType::DayToSecond, duration(text("value"))),
            "CHAR" => (ValueType::Text(Charset::from_name(text("charset"))), text("value").to_owned()),
            "TIMESTAMP_TZ" => (ValueType::ZonedTimestamp, format!("zoned {}[{}]", text("value"), text("region"))),
            "UROWID" => (ValueType::UniversalRowId, format!("UROWID: {}", text("value"))),
            "ROWID_PARTS" => {
                let block = number("file") << 22 | number("block");
                let row_id = RowId { data_object: number("data_object"), block, slot: number("slot") as u16 };
                assert_eq!(row_id.to_string(), text("value"));
                assert_eq!(RowId::parse(text("value").as_bytes()), Some(row_id));
                continue;
            }
            // `real_bytes` has the tests of LOBs and of what they hold.
            other if other.contains("LOB_") || other == "OSON" || other == "VECTOR" => continue,
            other => panic!("no test for {other}"),
        };
        assert_eq!(read(&value_type, text("hex")), expected, "{}", text("id"));
        checked += 1;
    }
    assert!(checked >= 155, "{checked}");
}

#[test]
fn a_document_beyond_its_limits_or_of_an_unknown_form_is_refused() {
    assert_eq!(Document::Json.text(&vec![0; MAX_DOCUMENT_BYTES as usize + 1]), Err(DOCUMENT_TOO_LARGE));
    for (stored, words) in [
        ("DB 00 0000 04 00010000", "65,535"),
        ("DB 03 0000 04 00000001 01", "not known"),
        ("DB 00 0040 04 00000001 01", "not known"),
        ("DB 00 0000 06 00000001 01", "not known"),
        ("DB 00 0000 04 00000001 0102", "header states"),
        ("DB 02 0020 04 00000008 0001 00000008 01", "indexes"),
    ] {
        let flaw = Document::Vector.text(&hex::decode(stored.replace(' ', "")).unwrap()).unwrap_err();
        assert!(flaw.0.contains(words), "{stored}: {flaw:?}");
    }
}

#[test]
fn numbers_of_every_exponent_and_length_are_exact() {
    let mut random = fastrand::Rng::with_seed(2);
    for (exponent, length) in (-65..=62).flat_map(|exponent| (1..=20).map(move |length| (exponent, length))) {
        let digits: Vec<u8> = (1..=length).map(|at| random.u8(u8::from(at == 1 || at == length)..100)).collect();
        let decimal: String = digits.iter().map(|digit| format!("{digit:02}")).collect();
        let expected = plain(&format!("0.{decimal}e{}", 2 * exponent + 2));
        let positive = [vec![(193 + exponent) as u8], digits.iter().map(|digit| digit + 1).collect()].concat();
        let mut negative = [vec![(62 - exponent) as u8], digits.iter().map(|digit| 101 - digit).collect()].concat();
        negative.extend((length < 20).then_some(0x66));
        for (stored, expected) in [(negative, format!("-{expected}")), (positive, expected)] {
            assert_eq!(read(&ValueType::Number, &hex::encode(&stored)), expected);
            assert_eq!(integer(&stored), expected.parse().ok(), "{expected}");
        }
    }
}

#[test]
fn odd_numbers_are_right_or_refused() {
    let too_long = format!("C1{}", "02".repeat(21));
    check(ValueType::Number, &[("80", "0"), ("FF65", "Infinity"), ("00", "-Infinity")]);
    check(ValueType::Number, &[("C101", "0"), ("C10201", "1"), ("C20102", "1"), ("3E6566", "0")]);
    for stored in ["C1", "C100", "C165", "C10265", "3E64", "3E66", "3E0166", "3E646666", "FF66", &too_long] {
        check(ValueType::Number, &[(stored, MALFORMED)]);
    }
}

#[test]
fn dates_keep_their_fields() {
    check(
        ValueType::Date,
        &[
            ("787E0307022D27", "2026-03-07T01:44:38"),
            ("35580101010101", "-4711-01-01T00:00:00"),
            ("64630C1F183C3C", "0000-12-31T23:59:59"),
            ("6438030F0D0101", "-0043-03-15T12:00:00"),
            ("C7C70C1F183C3C", "9999-12-31T23:59:59"),
            ("7364021D010101", "1500-02-29T00:00:00"),
            ("7764021D010101", "DATE: 1900-02-29 00:00:00"),
            ("64640000010101", "DATE: 0000-00-00 00:00:00"),
            ("787C0101190101", "DATE: 2024-01-01 24:00:00"),
            ("00000000000000", "DATE: 0x00000000000000"),
            ("78630101010101", "DATE: 0x78630101010101"),
            ("787E0307022D", MALFORMED),
        ],
    );
    check(
        ValueType::Timestamp,
        &[
            ("787E010814142F38ACC618", "2026-01-08T19:19:46.950847"),
            ("787E010814142F00000001", "2026-01-08T19:19:46.000000001"),
            ("787E010814142F3B9AC9FF", "2026-01-08T19:19:46.999999999"),
            ("787E010814142F3B9ACA00", MALFORMED),
            ("787E010814142F38", MALFORMED),
        ],
    );
}

#[test]
fn zoned_times_keep_their_instant() {
    check(
        ValueType::ZonedTimestamp,
        &[
            ("787C060F0B1F01 00000000 195A", "zoned 2024-06-15T16:00:00+05:30"),
            ("787C060F101F01 00000000 111E", "zoned 2024-06-15T12:00:00-03:30"),
            ("787C0301010101 00000000 141E", "zoned 2024-02-29T23:30:00-00:30"),
            ("C7C70C1F180101 00000000 223C", "zoned +10000-01-01T13:00:00+14:00"),
            ("64650101010101 00000000 133C", "zoned 0000-12-31T23:00:00-01:00"),
            ("73B60A04181F01 00000000 153C", "zoned 1582-10-15T00:30:00+01:00"),
            ("787C060F111F01 00000000 8190", "zoned 2024-06-15T12:30:00-04:00[America/New_York]"),
            ("787C0B03061F01 00000000 8190", "zoned 2024-11-03T01:30:00-04:00[America/New_York]"),
            ("787C0B03071F01 00000000 8190", "zoned 2024-11-03T01:30:00-05:00[America/New_York]"),
            ("C7C70C1F183C3C 00000000 8190", "zoned 9999-12-31T18:59:59-05:00[America/New_York]"),
            ("76640101010101 00000000 8190", "zoned 1800-01-01T00:00:00Z[America/New_York]"),
            ("787C060F111F01 00000000 FFFC", "zoned 2024-06-15T16:30:00Z"),
            ("787C060F111F01 00000000 543C", MALFORMED),
            ("787C060F111F01 143C", MALFORMED),
        ],
    );
}

#[test]
fn local_times_are_in_the_database_zone() {
    let in_zone = |zone, stored| read(&ValueType::LocalTimestamp(DatabaseZone::parse(zone)), stored);
    assert_eq!(in_zone("-03:30", "787C060F0B1F01"), "zoned 2024-06-15T10:30:00-03:30");
    assert_eq!(in_zone("UTC", "787C060F0B1F01"), "zoned 2024-06-15T10:30:00+00:00");
    assert_eq!(in_zone("EUROPE/BERLIN", "787C060F0B1F01"), "zoned 2024-06-15T10:30:00+02:00[Europe/Berlin]");
    let typed = |text| format!("TIMESTAMP WITH LOCAL TIME ZONE: {text}");
    assert_eq!(in_zone("Europe/Berlin", "787C0A1B031F01"), typed("2024-10-27 02:30:00 Europe/Berlin"));
    assert_eq!(in_zone("Moon/Base", "787C060F0B1F01"), typed("2024-06-15 10:30:00 Moon/Base"));
}

#[test]
fn the_other_types_at_their_extremes() {
    let years = [("800000003C", "P0M"), ("7FFFFFFD35", "-P3Y7M"), ("BB9AC9FF47", "P999999999Y11M")];
    check(ValueType::YearToMonth, &years);
    check(ValueType::YearToMonth, &[("7FFFFFFD43", MALFORMED), ("8000000048", MALFORMED)]);
    check(
        ValueType::DayToSecond,
        &[
            ("80000000 3C3C3C 80000000", "PT0S"),
            ("80000002 3C3C3C 80000000", "P2D"),
            ("80000000 3C3C3C 7FFFFFFF", "-PT0.000000001S"),
            ("7FFFFFFF 3A3938 62329B00", "-P1DT2H3M4.5S"),
            ("BB9AC9FF 537777 BB9AC9FF", "P999999999DT23H59M59.999999999S"),
            ("00000000 3C3C3C 80000000", MALFORMED),
        ],
    );
    let floats = [("403FFFFF", "-1.5"), ("FF800000", "inf"), ("007FFFFF", "-inf"), ("FFC00000", "NaN")];
    check(ValueType::BinaryFloat, &floats);
    check(ValueType::BinaryDouble, &[("8000000000000001", &5e-324.to_string()), ("BFC00000", MALFORMED)]);
    check(ValueType::Boolean, &[("00", "false"), ("01", "true"), ("02", MALFORMED)]);
    check(ValueType::RowId, &[("FFFFFFFFFFFFFFFFFFFF", "ROWID: D/////AP/AAP///P//"), ("00", MALFORMED)]);
    check(ValueType::UniversalRowId, &[("01 00011C16 0005 0018 0000000E", "UROWID: AAARwWAAYAAAAAOAAF")]);
}

/// A character set, bytes, and their text; empty if they are undecodable.
const TEXTS: &[(&str, &str, &str)] = &[
    ("AL32UTF8", "EFBBBF41F09F9982C3A9", "\u{FEFF}A🙂é"),
    ("AL32UTF8", "EDA0BDEDB982", ""),
    ("UTF8", "41EDA0BDEDB982ED959C", "A🙂한"),
    ("UTF8", "EDA0BD41", ""),
    ("AL16UTF16", "FEFF4E2DD83DDE420041", "\u{FEFF}中🙂A"),
    ("AL16UTF16", "D83D0041", ""),
    ("AL16UTF16", "004100", ""),
    ("US7ASCII", "D6D0CEC4", ""),
    ("WE8ISO8859P1", "80E9", "\u{80}é"),
    ("WE8MSWIN1252", "FFFE80", "ÿþ€"),
    ("WE8ISO8859P9", "80FD", "\u{80}ı"),
    ("WE8ISO8859P15", "A4", "€"),
    ("EE8ISO8859P2", "B3", "ł"),
    ("CL8MSWIN1251", "C4E0", "Да"),
    ("CL8KOI8U", "A4AE", "є╝"),
    ("TH8TISASCII", "A1", "ก"),
    ("ZHS16GBK", "D6D0CEC441", "中文A"),
    ("ZHS16GBK", "9439FC36", ""),
    ("ZHS32GB18030", "D6D09439FC36", "中😀"),
    ("ZHT16MSWIN950", "A4A4B35C", "中許"),
    ("ZHT16BIG5", "8840", ""),
    ("ZHT16HKSCS", "8840", "㇀"),
    ("JA16SJIS", "955C8160B1", "表〜ｱ"),
    ("JA16SJISTILDE", "8160", "～"),
    ("JA16EUC", "C9BDA1C18EB18FB0A1", "表〜ｱ丂"),
    ("KO16KSC5601", "C7D1", "한"),
    ("KO16KSC5601", "8C63", ""),
    ("KO16MSWIN949", "8C63", "똠"),
];

#[test]
fn text_is_decoded_or_passed_on_as_stored() {
    for (name, stored, text) in TEXTS {
        let expected = if text.is_empty() { format!("not {name}: {stored}") } else { (*text).to_owned() };
        assert_eq!(read(&ValueType::Text(Charset::from_name(name)), stored), expected);
    }
    assert_eq!(read(&ValueType::Text(Charset::from_id(4)), "41"), "not NLS_CHARSET_NAME(4): 41");
    assert_eq!(Charset::from_name("zhs16gbk").decode_lossy(b"\xD6\xD0\xD6'"), "中\u{FFFD}'");
    assert_eq!(Charset::from_id(4).decode_escaping(b"A\xD6"), "A\\xD6");
    assert!(Charset::parse_override("GBK").unwrap_err().to_string().contains("ZHS16GBK"));
}

#[test]
fn text_cut_anywhere_ends_at_its_last_whole_character() {
    for (name, stored, _) in TEXTS.iter().filter(|case| !case.2.is_empty()) {
        let (charset, stored) = (Charset::from_name(name), hex::decode(stored).unwrap());
        for cut in 0..=stored.len() {
            let longest = (0..=cut).rev().find(|end| charset.decode(&stored[..*end]).is_some());
            assert_eq!(Some(charset.whole_characters(&stored[..cut])), longest, "{name} at {cut}");
        }
    }
}

#[test]
fn any_bytes_give_a_valid_column_or_an_error() {
    use ValueType::*;
    let mut types = vec![Number, Timestamp, ZonedTimestamp, YearToMonth, DayToSecond, RowId, UniversalRowId];
    types.push(LocalTimestamp(DatabaseZone::parse("Asia/Tokyo")));
    types.extend(TEXTS.iter().map(|case| Text(Charset::from_name(case.0))));
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..4000 {
        let mut stored = hex::decode("787C0C1F183C3C000000008190020304050607080910").unwrap();
        stored.truncate(random.choice([1, 2, 5, 7, 10, 11, 13, 13, 21, 22]).unwrap());
        for _ in 0..random.usize(1..6) {
            let at = random.usize(..stored.len());
            stored[at] = random.u8(..);
        }
        for value_type in &types {
            assert!(try_read(value_type, &stored).err().is_none_or(|error| error.reason().to_string() == MALFORMED));
            if let Text(charset) = value_type {
                assert!(!charset.decode_lossy(&stored).is_empty());
                assert!(stored.len() - charset.whole_characters(&stored) < 6);
            }
        }
    }
}
