use fastrand::Rng;
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MessageDescriptor};
use serde_json::Value;

use super::*;
use crate::proto::descriptor_pool;

fn descriptor() -> MessageDescriptor {
    descriptor_pool().get_message_by_name("tailrace.v1.Lcr").unwrap()
}

fn any_text(random: &mut Rng) -> String {
    let longest = [0, 9, 9, 20, 20, 140][random.usize(..6)];
    let odd = ['"', '\\', '\n', '\r', '\t', '\0', '\u{1f}', ' ', '!', '#', ',', '\u{7f}', 'é', '¢', '語', '😀'];
    let oddness = [0, 0, 0, 10, 128][random.usize(..5)];
    (0..random.usize(..=longest))
        .map(|_| if random.u8(..) < oddness { odd[random.usize(..odd.len())] } else { random.alphanumeric() })
        .collect()
}

fn any_bytes(random: &mut Rng) -> Vec<u8> {
    let longest = [9, 9, 140][random.usize(..3)];
    (0..random.usize(..longest)).map(|_| random.u8(..)).collect()
}

fn put_any(random: &mut Rng, field: &FieldDescriptor, irregular: bool, out: &mut Vec<u8>) {
    let number = u8::try_from(field.number()).unwrap();
    let special = [0.0, -0.0, f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.1, 1e21, 3.0];
    let special = special.get(random.usize(..16)).copied();
    match field.kind() {
        Kind::String => wire::put_bytes(out, number, any_text(random).as_bytes()),
        Kind::Bytes => wire::put_bytes(out, number, &any_bytes(random)),
        Kind::Bool => wire::put_uint(out, number, random.u64(..2)),
        Kind::Enum(_) => wire::put_uint(out, number, random.i64(-1..13) as u64),
        Kind::Int32 => wire::put_uint(out, number, i64::from(random.i32(..) >> random.u32(..32)) as u64),
        Kind::Uint32 => wire::put_uint(out, number, random.u64(..1 << 32) >> random.u32(..40)),
        Kind::Uint64 => wire::put_uint(out, number, random.u64(..) >> random.u32(..64)),
        Kind::Float => wire::put_float(out, number, special.map_or(f32::from_bits(random.u32(..)), |wide| wide as f32)),
        Kind::Double => wire::put_double(out, number, special.unwrap_or(f64::from_bits(random.u64(..)))),
        Kind::Message(message) if message.name() == "Timestamp" => {
            let nanos = random.i32(0..1000) * [0, 1, 1000, 1_000_000][random.usize(..4)];
            let time = prost_types::Timestamp { seconds: random.i64(-62_135_596_800..253_402_300_800), nanos };
            wire::put_bytes(out, number, &time.encode_to_vec());
        }
        Kind::Message(message) => wire::put_bytes(out, number, &any_message(random, &message, irregular)),
        other => panic!("no generator for {other:?}"),
    }
}

/// An irregular message has its fields in any order, and some of them twice.
fn any_message(random: &mut Rng, message: &MessageDescriptor, irregular: bool) -> Vec<u8> {
    let mut fields: Vec<_> = message.fields().filter(|field| field.containing_oneof().is_none()).collect();
    for oneof in message.oneofs() {
        let reach = if random.bool() { oneof.fields().len() } else { oneof.fields().len().min(3) };
        fields.extend(oneof.fields().nth(random.usize(..reach)));
    }
    fields.retain(|_| random.u8(..8) > 0);
    if irregular && random.u8(..3) == 0 {
        fields.extend(random.choice(message.fields().collect::<Vec<_>>()));
        random.shuffle(&mut fields);
    }
    let mut out = Vec::new();
    for field in fields {
        for _ in 0..if field.is_list() { random.usize(..6) } else { 1 } {
            put_any(random, &field, irregular, &mut out);
        }
    }
    out
}

fn lines(lcrs: &[Vec<u8>]) -> Result<String, Malformed> {
    let (mut run, mut out) = (Vec::new(), b"before\n".to_vec());
    lcrs.iter().for_each(|lcr| wire::put_bytes(&mut run, field::RUN_LCR, lcr));
    write_lines(&run, &mut out)?;
    Ok(String::from_utf8(out).unwrap().strip_prefix("before\n").unwrap().to_owned())
}

fn assert_standard(descriptor: &MessageDescriptor, lcrs: &[Vec<u8>], seed: u64) {
    let text = lines(lcrs).unwrap();
    assert_eq!(text.lines().count(), lcrs.len(), "seed {seed}");
    for (line, lcr) in text.lines().zip(lcrs) {
        let expected = serde_json::to_string(&DynamicMessage::decode(descriptor.clone(), &lcr[..]).unwrap()).unwrap();
        let parse = |text: &str| serde_json::from_str::<Value>(text).unwrap();
        assert_eq!(parse(line), parse(&expected), "seed {seed}");
        // Parsing hides a key that is written twice.
        assert_eq!(line.matches("\":").count(), expected.matches("\":").count(), "seed {seed}");
    }
}

#[test]
fn any_lcr_reads_as_prost_reflect_writes_it() {
    let descriptor = descriptor();
    for seed in 0..400 {
        let random = &mut Rng::with_seed(seed);
        let lcrs: Vec<_> = (0..8).map(|index| any_message(random, &descriptor, index % 4 == 1)).collect();
        assert_standard(&descriptor, &lcrs, seed);
    }
}

#[test]
fn a_header_is_reused_only_where_it_is_the_same() {
    let descriptor = descriptor();
    let field = |number| descriptor.get_field(number).unwrap();
    for seed in 0..200 {
        let random = &mut Rng::with_seed(seed);
        let header: Vec<Vec<u8>> = (2..9)
            .map(|number| {
                let mut encoded = Vec::new();
                put_any(random, &field(number), false, &mut encoded);
                encoded
            })
            .collect();
        let mut any_lcr = || {
            let mut lcr = Vec::new();
            put_any(random, &field(1), false, &mut lcr);
            lcr.extend(header[..random.usize(..24).min(7)].concat());
            put_any(random, &field(9), false, &mut lcr);
            if random.u8(..6) == 0 {
                let again = field(random.u32(1..9));
                put_any(random, &again, false, &mut lcr);
            }
            lcr
        };
        assert_standard(&descriptor, &(0..10).map(|_| any_lcr()).collect::<Vec<_>>(), seed);
    }
}

#[test]
fn columns_of_every_length_around_the_short_ones_are_standard() {
    use crate::proto::{Column, RowLcr, column::Value, lcr::Kind};

    let descriptor = descriptor();
    for name_length in [1, 31, 32, 33, 100, 123, 124] {
        let values = (0..130).flat_map(|length| {
            let text = |last: &str| Value::Text("x".repeat(length) + last);
            [text(""), text("é"), text("\""), Value::Raw(vec![0xFB; length]), Value::Null(true)]
        });
        let new_values = values.map(|value| Column { name: "N".repeat(name_length), value: Some(value) }).collect();
        let lcr = Lcr { kind: Some(Kind::Row(RowLcr { new_values, ..Default::default() })), ..Default::default() };
        assert_standard(&descriptor, &[lcr.encode_to_vec()], name_length as u64);
    }
}

#[test]
fn damaged_bytes_give_an_error_or_valid_json() {
    let descriptor = descriptor();
    let mut refused = 0;
    for seed in 0..3000 {
        let random = &mut Rng::with_seed(seed);
        let mut lcr = any_message(random, &descriptor, false);
        let place = random.usize(..lcr.len());
        lcr[place] ^= 1 << random.u32(..8);
        match lines(&[lcr]) {
            Ok(line) => assert!(serde_json::from_str::<Value>(&line).is_ok(), "seed {seed}: {line}"),
            Err(Malformed) => refused += 1,
        }
    }
    assert!(refused > 100);
}

/// Here, because these are the messages that it needs.
#[test]
fn any_bytes_decode_as_prost_decodes_them() {
    let descriptor = descriptor();
    let mut rows = 0;
    let mut decoder = crate::lcr::decode::Decoder::default();
    let mut lcr = Lcr::default();
    for seed in 0..6000 {
        let random = &mut Rng::with_seed(seed);
        let mut bytes = any_message(random, &descriptor, seed % 3 == 1);
        if seed % 3 == 2 {
            let place = random.usize(..bytes.len());
            bytes[place] ^= 1 << random.u32(..8);
        }
        let expected = Lcr::decode(&bytes[..]).ok();
        rows += usize::from(matches!(expected, Some(Lcr { kind: Some(crate::proto::lcr::Kind::Row(_)), .. })));
        // As bytes, since NaN equals nothing.
        let found = decoder.decode(&bytes, bytes.len(), &mut lcr).map(|()| &lcr);
        assert_eq!(found.map(Lcr::encode_to_vec), expected.as_ref().map(Lcr::encode_to_vec), "seed {seed}");
    }
    assert!(rows > 500, "{rows}");
}
